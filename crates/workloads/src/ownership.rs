//! Which dependents belong to which workload: adoption and release by label.

use std::collections::BTreeSet;

use muster_model::{Change, Key, Object, Owner, Plan, Ref, Resource, State};
use muster_placement::workload::selector_of;
use serde_json::json;

/// The reference to the controller of `dependent`, if that is a built-in workload of this resource.
pub fn controller_in<'a>(resource: &Resource, dependent: &'a Object) -> Option<&'a Owner> {
    let (api_version, kind) = match resource {
        Resource::ReplicationControllers => ("v1", "ReplicationController"),
        Resource::ReplicaSets => ("apps/v1", "ReplicaSet"),
        Resource::Deployments => ("apps/v1", "Deployment"),
        Resource::StatefulSets => ("apps/v1", "StatefulSet"),
        Resource::DaemonSets => ("apps/v1", "DaemonSet"),
        Resource::Jobs => ("batch/v1", "Job"),
        Resource::CronJobs => ("batch/v1", "CronJob"),
        _ => return None,
    };
    dependent.meta.controller().filter(|owner| owner.kind == kind && owner.api_version == api_version)
}

pub fn controller_key(resource: &Resource, dependent: &Object) -> Option<Key> {
    controller_in(resource, dependent).map(|owner| dependent.key.sibling(resource.clone(), owner.name.clone()))
}

pub fn controller_of<'a>(resource: &Resource, dependent: &Object, state: &'a State) -> Option<&'a Ref> {
    state.get(&controller_key(resource, dependent)?).filter(|owner| dependent.is_controlled_by(owner))
}

/// Follows one kind of workload and one kind of dependent, so that labels are searched only when it can matter.
pub struct Claims {
    owners: Resource,
    dependents: Resource,
    /// Workloads that may have something to adopt or release.
    in_doubt: BTreeSet<Key>,
}

impl Claims {
    pub fn new(owners: Resource, dependents: Resource) -> Self {
        Self { owners, dependents, in_doubt: BTreeSet::new() }
    }

    /// Wakes a workload that changed, and those that a changed dependent has, had or could have.
    pub fn notice(&mut self, change: &Change, state: &State, wake: &mut Vec<Key>) {
        if *change.resource() == self.owners {
            wake.push(change.key().clone());
            self.notice_owner(change);
        } else if *change.resource() == self.dependents {
            wake.extend(change.sides().filter_map(|side| controller_key(&self.owners, side)));
            self.notice_dependent(change, state, wake);
        }
    }

    fn notice_owner(&mut self, change: &Change) {
        let Some(after) = change.after() else {
            self.in_doubt.remove(change.key());
            return;
        };
        let reselects =
            |before: &Ref| before.meta.generation != after.meta.generation && selector_of(before) != selector_of(after);
        if change.before.as_ref().is_none_or(reselects) {
            self.in_doubt.insert(after.key.clone());
        }
    }

    fn notice_dependent(&mut self, change: &Change, state: &State, wake: &mut Vec<Key>) {
        let Some(after) = change.after() else { return };
        let same = |before: &Ref| before.meta.labels == after.meta.labels && before.meta.owners == after.meta.owners;
        if change.before.as_ref().is_some_and(same) {
            return;
        }
        let selects = |owner: &&Ref| selector_of(owner).matches(&after.meta.labels);
        if after.meta.controller().is_none() {
            for owner in state.in_namespace(self.owners.clone(), after.namespace()).filter(selects) {
                self.in_doubt.insert(owner.key.clone());
                wake.push(owner.key.clone());
            }
        } else if let Some(owner) = controller_of(&self.owners, after, state).filter(|owner| !selects(owner)) {
            self.in_doubt.insert(owner.key.clone());
        }
    }

    /// The adoptions and releases that must come before any other decision about `owner`, if there are any.
    pub fn settle(&mut self, owner: &Ref, state: &State) -> Option<Plan> {
        self.settle_among(owner, state, |_| true)
    }

    /// As [`Self::settle`], where a dependent must also pass `belongs`.
    pub fn settle_among(&mut self, owner: &Ref, state: &State, belongs: impl Fn(&Object) -> bool) -> Option<Plan> {
        if !self.in_doubt.contains(&owner.key) || owner.meta.is_deleting() {
            return None;
        }
        let selector = selector_of(owner);
        let strays = state
            .controlled_by(self.dependents.clone(), owner)
            .filter(|dependent| !(selector.matches(&dependent.meta.labels) && belongs(dependent)))
            .map(|dependent| (dependent, None));
        let matching = if selector.is_empty() {
            Vec::new()
        } else {
            state.select(self.dependents.clone(), owner.namespace(), selector)
        };
        let orphans = matching
            .into_iter()
            .filter(|dependent| dependent.meta.controller().is_none() && belongs(dependent))
            .map(|dependent| (dependent, Some(owner.as_controller())));

        let mut plan = Plan::default();
        let moves = strays.chain(orphans).filter(|(dependent, _)| !dependent.meta.is_deleting());
        for (dependent, reference) in moves.take(Plan::BATCH) {
            let others = dependent.meta.owners.iter().filter(|other| other.uid != owner.meta.uid).cloned();
            set_owners(dependent, others.chain(reference).collect(), &mut plan);
        }
        if plan.steps.is_empty() {
            self.in_doubt.remove(&owner.key);
            return None;
        }
        Some(plan)
    }
}

pub fn set_owners(dependent: &Ref, owners: Vec<Owner>, plan: &mut Plan) {
    let owners = Some(owners).filter(|owners| !owners.is_empty());
    plan.patch(dependent, json!({"metadata": {"ownerReferences": owners}}));
}
