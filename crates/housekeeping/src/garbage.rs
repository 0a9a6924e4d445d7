//! Deletes what has lost its last owner, and carries out orphaning and foreground deletion.

use std::collections::{BTreeMap, BTreeSet};

use muster_model::well_known::{FOREGROUND_FINALIZER, ORPHAN_FINALIZER};
use muster_model::{Change, Controller, DeleteOptions, Key, Object, Owner, Plan, Propagation, Ref, Text, World, Write};
use serde_json::json;

#[derive(Default)]
pub(crate) struct GarbageCollector {
    /// Owners seen deleted, until their dependent's next plan. By then their kind may be gone too.
    bereaved: BTreeMap<Key, Vec<Text>>,
}

enum Standing<'a> {
    Present(&'a Ref),
    /// Being deleted in the foreground, so it waits for its dependents.
    Waiting(&'a Ref),
    Gone,
    /// Of a kind that is not served, or that this dependent cannot have as an owner. Nothing is deleted on a guess.
    Unknown,
}

fn waits_for_dependents(object: &Object) -> bool {
    object.meta.is_deleting() && object.meta.has_finalizer(FOREGROUND_FINALIZER)
}

fn orphans_dependents(object: &Object) -> bool {
    object.meta.is_deleting() && object.meta.has_finalizer(ORPHAN_FINALIZER)
}

fn standing<'a>(owner: &Owner, dependent: &Object, world: &World<'a>) -> Standing<'a> {
    let located = (world.locate)(&owner.api_version, &owner.kind);
    let Some(located) = located.filter(|located| !located.namespaced || !dependent.namespace().is_empty()) else {
        return Standing::Unknown;
    };
    let namespace = if located.namespaced { dependent.namespace() } else { "" };
    match world.state.find(located.resource, namespace, &owner.name).filter(|found| found.meta.uid == owner.uid) {
        None => Standing::Gone,
        Some(found) if waits_for_dependents(found) => Standing::Waiting(found),
        Some(found) => Standing::Present(found),
    }
}

fn dependents<'a>(owner: &'a Object, world: &World<'a>) -> impl Iterator<Item = &'a Ref> + use<'a> {
    let in_reach = |dependent: &&Ref| owner.namespace().is_empty() || dependent.namespace() == owner.namespace();
    world.state.dependents(&owner.meta.uid).filter(in_reach)
}

/// The uids of all that wait, directly or through others, for `object` to go.
fn waiting_for(object: &Object, world: &World) -> BTreeSet<Text> {
    let (mut found, mut frontier) = (BTreeSet::new(), vec![object]);
    while let Some(dependent) = frontier.pop() {
        for owner in dependent.meta.owners.iter() {
            if let Standing::Waiting(owner) = standing(owner, dependent, world)
                && found.insert(owner.meta.uid.clone())
            {
                frontier.push(owner);
            }
        }
    }
    found
}

fn keep_owners(plan: &mut Plan, object: &Ref, keep: impl Fn(&Owner) -> bool) {
    let kept: Vec<_> = object.meta.owners.iter().filter(|owner| keep(owner)).collect();
    if kept.len() < object.meta.owners.len() {
        plan.patch(object, json!({"metadata": {"ownerReferences": kept}}));
    }
}

impl Controller for GarbageCollector {
    fn name(&self) -> &'static str {
        "garbage-collector"
    }

    fn notice(&mut self, change: &Change, world: &World, wake: &mut Vec<Key>) {
        let (object, before) = (&change.object, change.before.as_ref());
        let relinked = before.zip(change.after()).is_none_or(|(before, after)| before.meta.owners != after.meta.owners);
        if relinked {
            for (side, owner) in change.sides().flat_map(|side| side.meta.owners.iter().map(move |owner| (side, owner)))
            {
                match standing(owner, side, world) {
                    Standing::Present(owner) if orphans_dependents(owner) => wake.push(owner.key.clone()),
                    Standing::Waiting(owner) => wake.extend([object.key.clone(), owner.key.clone()]),
                    Standing::Gone if change.after().is_some() => wake.push(object.key.clone()),
                    _ => {}
                }
            }
        }
        if change.after().is_none() {
            for dependent in dependents(object, world) {
                self.bereaved.entry(dependent.key.clone()).or_default().push(object.meta.uid.clone());
                wake.push(dependent.key.clone());
            }
        } else if waits_for_dependents(object) || orphans_dependents(object) {
            if waits_for_dependents(object) && !before.is_some_and(|before| waits_for_dependents(before)) {
                wake.extend(dependents(object, world).map(|dependent| dependent.key.clone()));
            }
            wake.push(object.key.clone());
        }
    }

    fn plan(&mut self, key: &Key, world: &World) -> Plan {
        let (mut plan, deleted) = (Plan::default(), self.bereaved.remove(key).unwrap_or_default());
        let Some(object) = world.state.get(key) else { return plan };
        let uid = &object.meta.uid;
        if orphans_dependents(object) {
            for dependent in dependents(object, world).take(Plan::BATCH) {
                keep_owners(&mut plan, dependent, |owner| owner.uid != *uid);
            }
            if plan.steps.is_empty() {
                plan.set_finalizer(object, ORPHAN_FINALIZER, false);
            }
        } else if waits_for_dependents(object) {
            // Objects that own each other would wait for each other for ever.
            let cycle = waiting_for(object, world);
            let blocks = |dependent: &Ref| {
                !cycle.contains(&dependent.meta.uid)
                    && dependent
                        .meta
                        .owners
                        .iter()
                        .any(|owner| owner.uid == *uid && owner.block_owner_deletion == Some(true))
            };
            if !dependents(object, world).any(blocks) {
                plan.set_finalizer(object, FOREGROUND_FINALIZER, false);
            }
        } else if !object.meta.is_deleting() && !object.meta.owners.is_empty() {
            let standing = |owner: &Owner| {
                if deleted.contains(&owner.uid) { Standing::Gone } else { standing(owner, object, world) }
            };
            let holds = |owner: &Owner| matches!(standing(owner), Standing::Present(_) | Standing::Unknown);
            if object.meta.owners.iter().any(holds) {
                keep_owners(&mut plan, object, holds);
                return plan;
            }
            let awaited = object.meta.owners.iter().any(|owner| matches!(standing(owner), Standing::Waiting(_)));
            let policy = if object.meta.has_finalizer(ORPHAN_FINALIZER) {
                Propagation::Orphan
            } else if object.meta.has_finalizer(FOREGROUND_FINALIZER)
                || awaited && dependents(object, world).next().is_some()
            {
                Propagation::Foreground
            } else {
                Propagation::Background
            };
            let options = DeleteOptions { propagation_policy: Some(policy), ..Default::default() };
            plan.write(Write::Delete { object: object.clone(), options });
        }
        plan
    }
}
