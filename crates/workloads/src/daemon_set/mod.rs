//! Keeps one pod of a DaemonSet on each node that it is for.

mod fleet;
mod pod;
mod post;

use std::collections::BTreeMap;

use muster_model::pod::{Health, Phase};
use muster_model::well_known::REVISION_LABEL;
use muster_model::{ApiError, Change, Condition, Controller, Key, Object, Plan, Ref, Resource, Text, World, Write};
use muster_placement::fit::NodeSpec;
use muster_placement::workload::Strategy;
use serde::{Deserialize, Serialize};

use self::fleet::Fleet;
use crate::back_off::BackOff;
use crate::config::{self, Versioning};
use crate::history::{History, Latest};
use crate::ownership::{Claims, controller_key};
use crate::pods::{self, Maker};
use crate::status::{is_zero, write_if_changed};
use crate::template::Digest;

#[derive(Default, Deserialize)]
#[serde(default)]
struct DaemonSet {
    spec: Spec,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    template: Digest,
    update_strategy: Strategy,
    min_ready_seconds: u64,
    revision_history_limit: Option<i64>,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    current_number_scheduled: i64,
    number_misscheduled: i64,
    desired_number_scheduled: i64,
    number_ready: i64,
    #[serde(skip_serializing_if = "is_zero")]
    observed_generation: i64,
    #[serde(skip_serializing_if = "is_zero")]
    updated_number_scheduled: i64,
    #[serde(skip_serializing_if = "is_zero")]
    number_available: i64,
    #[serde(skip_serializing_if = "is_zero")]
    number_unavailable: i64,
    #[serde(skip_serializing_if = "is_zero")]
    collision_count: i64,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    conditions: Vec<Condition>,
}

impl DaemonSet {
    fn of(set: &Object) -> &Self {
        set.view()
    }
}

/// What the pods of a revision are labelled with.
fn hash_of(revision: &Object) -> &str {
    let end_of_name = || revision.name().rsplit('-').next().unwrap_or_default();
    revision.meta.labels.get(REVISION_LABEL).unwrap_or_else(end_of_name)
}

pub struct DaemonSets {
    pods: Claims,
    revisions: Claims,
    versioning: Versioning,
    back_off: BackOff,
    fleets: BTreeMap<Key, Fleet>,
}

impl DaemonSets {
    pub fn new() -> Self {
        Self {
            pods: Claims::new(Resource::DaemonSets, Resource::Pods),
            revisions: Claims::new(Resource::DaemonSets, Resource::ControllerRevisions),
            versioning: Versioning::new(Resource::DaemonSets),
            back_off: BackOff::new(Resource::DaemonSets),
            fleets: BTreeMap::new(),
        }
    }

    fn follow(&mut self, change: &Change, world: &World, wake: &mut Vec<Key>) {
        let both = change.before.as_ref().zip(change.after());
        match change.resource() {
            Resource::DaemonSets if both.is_none_or(|(old, new)| old.meta.generation != new.meta.generation) => {
                self.fleets.remove(change.key());
            }
            Resource::Pods => {
                let mut sets: Vec<_> =
                    change.sides().filter_map(|pod| controller_key(&Resource::DaemonSets, pod)).collect();
                sets.dedup();
                for set in sets {
                    self.fleets.entry(set).and_modify(|fleet| fleet.notice_pod(change));
                }
            }
            Resource::Nodes if world.state.count(Resource::DaemonSets) > 0 => {
                let is_alike = |(before, after): (&Ref, &Ref)| {
                    before.meta.labels == after.meta.labels && NodeSpec::of(before).taints == NodeSpec::of(after).taints
                };
                if !both.is_some_and(is_alike) {
                    self.fleets.values_mut().for_each(|fleet| fleet.notice_node(&change.key().name));
                    wake.extend(world.state.all(Resource::DaemonSets).map(|set| set.key.clone()));
                }
            }
            _ => {}
        }
    }

    /// Brings the set's fleet up to date, with `latest` as the revision to run.
    fn survey(&mut self, set: &Ref, latest: &Object, world: &World) {
        let known = self.fleets.remove(&set.key).filter(|fleet| fleet.hash() == hash_of(latest));
        let mut fleet = known.unwrap_or_else(|| Fleet::new(set, hash_of(latest), world.state));
        fleet.catch_up(world);
        self.fleets.insert(set.key.clone(), fleet);
    }

    fn advance(&self, set: &Ref, fleet: &Fleet, world: &World, plan: &mut Plan) {
        for pod in fleet.pods_to_stop().take(Plan::BATCH) {
            if Health::of(pod).phase == Phase::Failed {
                let (namespace, name, node) = (pod.namespace(), pod.name(), &pod.node);
                let message = format!("Found failed daemon pod {namespace}/{name} on node {node}, will try to kill it");
                plan.warning(set, "FailedDaemonPod", message);
            }
            pods::delete(set, pod, plan);
        }
        let is_due = |node: &&Text| {
            self.back_off.holds_until(&set.key, node, world.now).inspect(|time| plan.wake_by(*time)).is_none()
        };
        let nodes: Vec<_> = fleet.nodes_to_start_on().filter(is_due).take(Plan::BATCH).collect();
        if !nodes.is_empty() {
            let (pod, mut maker) = (pod::from_template(set, fleet.hash(), world), Maker::new(set, world.state));
            for node in nodes {
                maker.create(pod::tied_to(node, pod.clone()), plan);
            }
        }
    }
}

impl Controller for DaemonSets {
    fn name(&self) -> &'static str {
        "daemonset-controller"
    }

    fn notice(&mut self, change: &Change, world: &World, wake: &mut Vec<Key>) {
        self.pods.notice(change, world.state, wake);
        self.revisions.notice(change, world.state, wake);
        self.versioning.notice(change, wake);
        self.back_off.notice(change, world);
        self.follow(change, world, wake);
    }

    fn plan(&mut self, key: &Key, world: &World) -> Plan {
        let mut plan = Plan::default();
        let Some(set) = world.state.get(key).filter(|set| !set.meta.is_deleting()) else { return plan };
        let DaemonSet { spec, status } = DaemonSet::of(set);
        let history = History::of(set, world.state);
        let groundwork = (self.revisions.settle(set, world.state))
            .or_else(|| self.pods.settle(set, world.state))
            .or_else(|| config::settle(set, &spec.template, &history.templates(), world));
        if let Some(groundwork) = groundwork {
            return groundwork;
        }
        match history.record(&spec.template, status.collision_count, world.state, &mut plan) {
            Latest::Planned => {}
            Latest::Collision => {
                plan.status(set, Status { collision_count: status.collision_count + 1, ..status.clone() })
            }
            Latest::Stored(latest) => {
                self.survey(set, latest, world);
                let fleet = &self.fleets[key];
                self.advance(set, fleet, world, &mut plan);
                if plan.steps.is_empty() {
                    report(set, fleet, &mut plan);
                    let in_use = |revision: &Object| revision.key == latest.key || fleet.runs(hash_of(revision));
                    history.prune(spec.revision_history_limit, in_use, &mut plan);
                }
            }
        }
        plan
    }

    fn refused(&mut self, key: &Key, write: &Write, error: &ApiError, world: &World) -> Plan {
        let mut plan = Plan::default();
        let Some(set) = world.state.get(key) else { return plan };
        pods::report_refusal(set, write, error, &mut plan);
        config::report_refusal(set, write, error, &mut plan);
        if let Some(latest) = History::of(set, world.state).holding(&DaemonSet::of(set).spec.template) {
            self.survey(set, latest, world);
            report(set, &self.fleets[key], &mut plan);
        }
        plan
    }
}

fn report(set: &Ref, fleet: &Fleet, plan: &mut Plan) {
    let stored = &DaemonSet::of(set).status;
    fleet.next_change().into_iter().for_each(|time| plan.wake_by(time));
    write_if_changed(plan, set, stored, fleet.status(stored));
}
