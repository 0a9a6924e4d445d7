//! Keeps a StatefulSet's pods, each with its own name and storage, and updates them in order.

mod members;
mod memory;
mod roster;
mod status;
mod storage;

use std::collections::BTreeMap;

use muster_model::{ApiError, Change, Controller, Key, Object, Plan, Ref, Resource, Text, World, Write};
use muster_placement::workload::Strategy;
use serde::Deserialize;

use self::members::{Backlog, Members};
use self::memory::Memory;
use self::roster::Roster;
use self::status::Status;
use self::storage::{ClaimTemplate, Retention};
use crate::back_off::BackOff;
use crate::config::{self, Versioning};
use crate::history::{History, Latest};
use crate::ownership::Claims;
use crate::pods;
use crate::template::Digest;

#[derive(Default, Deserialize)]
#[serde(default)]
struct StatefulSet {
    spec: Spec,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    replicas: i64,
    ordinals: Ordinals,
    template: Digest,
    service_name: Text,
    pod_management_policy: Text,
    update_strategy: Strategy,
    min_ready_seconds: u64,
    revision_history_limit: Option<i64>,
    volume_claim_templates: Vec<ClaimTemplate>,
    persistent_volume_claim_retention_policy: Retention,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Ordinals {
    start: i64,
}

impl StatefulSet {
    fn of(set: &Object) -> &Self {
        set.view()
    }
}

/// `web-2` is pod 2 of `web`; `web-02` is nobody's.
fn split_name(pod: &str) -> Option<(&str, i64)> {
    let (set, digits) = pod.rsplit_once('-').filter(|(_, digits)| *digits == "0" || !digits.starts_with('0'))?;
    Some((set, digits.parse::<u32>().ok()?.into()))
}

pub struct StatefulSets {
    pods: Claims,
    revisions: Claims,
    versioning: Versioning,
    back_off: BackOff,
    memory: Memory,
    /// Made at a set's first plan, and from then on kept up one pod at a time.
    rosters: BTreeMap<Key, (Roster, Backlog)>,
}

impl StatefulSets {
    pub fn new() -> Self {
        Self {
            pods: Claims::new(Resource::StatefulSets, Resource::Pods),
            revisions: Claims::new(Resource::StatefulSets, Resource::ControllerRevisions),
            versioning: Versioning::new(Resource::StatefulSets),
            back_off: BackOff::new(Resource::StatefulSets),
            memory: Memory::default(),
            rosters: BTreeMap::new(),
        }
    }

    /// Brings the status up to date, and nothing else.
    fn report(&mut self, set: &Ref, world: &World, plan: &mut Plan) {
        let history = History::of(set, world.state);
        if let Some(update) = history.holding(&StatefulSet::of(set).spec.template) {
            Members::of(set, &roster_of(set, &mut self.rosters, world).0, &history, update, world).report(plan);
        }
    }
}

fn roster_of<'a>(
    set: &Object,
    rosters: &'a mut BTreeMap<Key, (Roster, Backlog)>,
    world: &World,
) -> &'a mut (Roster, Backlog) {
    rosters.entry(set.key.clone()).or_insert_with(|| (Roster::new(set, world.state), Backlog::default()))
}

impl Controller for StatefulSets {
    fn name(&self) -> &'static str {
        "statefulset-controller"
    }

    fn notice(&mut self, change: &Change, world: &World, wake: &mut Vec<Key>) {
        self.pods.notice(change, world.state, wake);
        self.revisions.notice(change, world.state, wake);
        self.versioning.notice(change, wake);
        self.back_off.notice(change, world);
        let key = change.key();
        match (&key.resource, change.after()) {
            (Resource::StatefulSets, None) => _ = self.rosters.remove(key),
            (Resource::Pods, after) => {
                self.memory.notice(change, world.now);
                let Some((set, ordinal)) = split_name(&key.name) else { return };
                let set = key.sibling(Resource::StatefulSets, set);
                if let Some((roster, backlog)) = self.rosters.get_mut(&set) {
                    roster.notice(change);
                    backlog.ordinals.extend(roster.pods.contains_key(&ordinal).then_some(ordinal));
                }
                // The pod may be another's that held a name which the set needs.
                wake.extend(after.is_none().then_some(set));
            }
            (Resource::PersistentVolumeClaims, _) => {
                // `data-my-db-0` may belong to `my-db` or to `db`.
                let Some((stem, ordinal)) = split_name(&key.name) else { return };
                for set in
                    stem.match_indices('-').map(|(dash, _)| key.sibling(Resource::StatefulSets, &stem[dash + 1..]))
                {
                    self.rosters.entry(set.clone()).and_modify(|(_, backlog)| _ = backlog.ordinals.insert(ordinal));
                    wake.push(set);
                }
            }
            _ => {}
        }
    }

    fn plan(&mut self, key: &Key, world: &World) -> Plan {
        let mut plan = Plan::default();
        let Some(set) = world.state.get(key) else { return plan };
        let StatefulSet { spec, status } = StatefulSet::of(set);
        let history = History::of(set, world.state);
        let is_member = |pod: &Object| split_name(pod.name()).is_some_and(|(parent, _)| parent == set.name());
        let groundwork = (self.revisions.settle(set, world.state))
            .or_else(|| self.pods.settle_among(set, world.state, is_member))
            .or_else(|| config::settle(set, &spec.template, &history.templates(), world));
        if let Some(groundwork) = groundwork {
            return groundwork;
        }
        if set.meta.is_deleting() {
            self.report(set, world, &mut plan);
            return plan;
        }
        let update = match history.record(&spec.template, status.collision_count, world.state, &mut plan) {
            Latest::Stored(update) => update,
            Latest::Planned => return plan,
            Latest::Collision => {
                status::report_collision(set, &mut plan);
                return plan;
            }
        };

        let (roster, backlog) = roster_of(set, &mut self.rosters, world);
        let members = Members::of(set, roster, &history, update, world);
        members.guard(&history, &mut plan);
        if plan.steps.is_empty() {
            members.advance(backlog, &self.memory, &self.back_off, &mut plan);
        }
        for write in plan.writes() {
            if let Write::Delete { object, .. } = write {
                self.memory.note_dismissed(object);
            }
        }
        if plan.writes().next().is_none() {
            members.report(&mut plan);
            let in_use = |revision: &Object| {
                [members.current, update].iter().any(|kept| kept.key == revision.key) || roster.has_pods_of(revision)
            };
            history.prune(spec.revision_history_limit, in_use, &mut plan);
        }
        plan
    }

    fn refused(&mut self, key: &Key, write: &Write, error: &ApiError, world: &World) -> Plan {
        let mut plan = Plan::default();
        let Some(set) = world.state.get(key) else { return plan };
        let attempt = match write {
            Write::Create { resource, object } if pods::is_worth_reporting(error) => {
                Some(("FailedCreate", "create", Key::of(resource.clone(), object)))
            }
            Write::Delete { object, .. } => Some(("FailedDelete", "delete", object.key.clone())),
            _ => None,
        };
        if let Some((
            reason,
            verb,
            Key { resource: resource @ (Resource::Pods | Resource::PersistentVolumeClaims), name, .. },
        )) = attempt
        {
            let kind = if resource == Resource::Pods { "Pod" } else { "Claim" };
            plan.warning(
                set,
                reason,
                format!("{verb} {kind} {name} in StatefulSet {} failed error: {}", set.name(), error.message),
            );
        }
        config::report_refusal(set, write, error, &mut plan);
        self.report(set, world, &mut plan);
        plan
    }
}
