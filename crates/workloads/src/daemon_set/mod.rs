//! Keeps one pod of a DaemonSet on each node that it is for.

mod fleet;
mod pod;

use muster_model::pod::{Health, Phase};
use muster_model::{ApiError, Change, Condition, Controller, Key, Object, Plan, Ref, Resource, World, Write};
use muster_placement::fit::NodeSpec;
use serde::{Deserialize, Serialize};

use self::fleet::Fleet;
use crate::back_off::BackOff;
use crate::config::{self, Versioning};
use crate::deployment::Strategy;
use crate::history::{History, Latest, REVISION_LABEL};
use crate::ownership::Claims;
use crate::pods::{self, Maker};
use crate::status::{is_zero, wake_when_available, write_if_changed};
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
}

impl DaemonSets {
    pub fn new() -> Self {
        Self {
            pods: Claims::new(Resource::DaemonSets, Resource::Pods),
            revisions: Claims::new(Resource::DaemonSets, Resource::ControllerRevisions),
            versioning: Versioning::new(Resource::DaemonSets),
            back_off: BackOff::new(Resource::DaemonSets),
        }
    }

    fn advance(&self, set: &Ref, fleet: &Fleet, hash: &str, world: &World, plan: &mut Plan) {
        let mut moves = fleet.next_moves();
        for pod in moves.stop.into_iter().take(Plan::BATCH) {
            if Health::of(pod).phase == Phase::Failed {
                let (namespace, name, node) = (pod.namespace(), pod.name(), &pod.node);
                let message = format!("Found failed daemon pod {namespace}/{name} on node {node}, will try to kill it");
                plan.warning(set, "FailedDaemonPod", message);
            }
            pods::delete(set, pod, plan);
        }
        moves.start_on.retain(|node| {
            self.back_off.holds_until(&set.key, node, world.now).inspect(|time| plan.wake_by(*time)).is_none()
        });
        if !moves.start_on.is_empty() {
            let (pod, mut maker) = (pod::from_template(set, hash, world), Maker::new(set, world.state));
            for node in moves.start_on.into_iter().take(Plan::BATCH) {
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
        self.back_off.notice(change, world.now);
        if *change.resource() == Resource::Nodes && world.state.count(Resource::DaemonSets) > 0 {
            let is_alike = |(before, after): (&Ref, &Ref)| {
                before.meta.labels == after.meta.labels && NodeSpec::of(before).taints == NodeSpec::of(after).taints
            };
            if !change.before.as_ref().zip(change.after()).is_some_and(is_alike) {
                wake.extend(world.state.all(Resource::DaemonSets).map(|set| set.key.clone()));
            }
        }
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
                let fleet = Fleet::of(set, hash_of(latest), world);
                self.advance(set, &fleet, hash_of(latest), world, &mut plan);
                if plan.steps.is_empty() {
                    report(set, &fleet, world, &mut plan);
                    let in_use = |revision: &Object| {
                        revision.key == latest.key
                            || fleet.pods().any(|pod| pod.meta.labels.get(REVISION_LABEL) == Some(hash_of(revision)))
                    };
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
            report(set, &Fleet::of(set, hash_of(latest), world), world, &mut plan);
        }
        plan
    }
}

fn report(set: &Ref, fleet: &Fleet, world: &World, plan: &mut Plan) {
    let stored = &DaemonSet::of(set).status;
    wake_when_available(fleet.pods(), fleet.min_ready(), world.now, plan);
    write_if_changed(plan, set, stored, fleet.status(stored, set.meta.generation));
}
