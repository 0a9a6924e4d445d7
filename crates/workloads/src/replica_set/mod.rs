//! Keeps the number of pods that a ReplicaSet or a ReplicationController asks for.

mod census;
mod scale_down;

use std::time::Duration;

use muster_model::{ApiError, Change, Condition, Controller, Key, Object, Plan, Ref, Resource, State, World, Write};
use serde::{Deserialize, Serialize};

use self::census::Census;
use crate::back_off::BackOff;
use crate::ownership::{Claims, controller_of};
use crate::pods::{self, Maker};
use crate::status::{is_zero, write_if_changed};
use crate::steps;
use crate::template::{self, Digest};

pub const REPLICA_FAILURE: &str = "ReplicaFailure";

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct ReplicaSet {
    pub spec: Spec,
    pub status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Spec {
    pub replicas: i64,
    pub min_ready_seconds: u64,
    pub template: Digest,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Status {
    pub replicas: i64,
    #[serde(skip_serializing_if = "is_zero")]
    pub fully_labeled_replicas: i64,
    #[serde(skip_serializing_if = "is_zero")]
    pub ready_replicas: i64,
    #[serde(skip_serializing_if = "is_zero")]
    pub available_replicas: i64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub terminating_replicas: Option<i64>,
    #[serde(skip_serializing_if = "is_zero")]
    pub observed_generation: i64,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,
}

impl ReplicaSet {
    pub fn of(set: &Object) -> &Self {
        set.view()
    }

    fn min_ready(&self) -> Duration {
        Duration::from_secs(self.spec.min_ready_seconds)
    }
}

/// `set` and the other ReplicaSets of its Deployment.
fn family<'a>(set: &'a Ref, state: &'a State) -> Vec<&'a Ref> {
    match controller_of(&Resource::Deployments, set, state) {
        Some(deployment) => state.controlled_by(set.key.resource.clone(), deployment).collect(),
        None => vec![set],
    }
}

pub struct ReplicaSets {
    name: &'static str,
    resource: Resource,
    claims: Claims,
    census: Census,
    back_off: BackOff,
}

impl ReplicaSets {
    pub fn new() -> Self {
        Self::named("replicaset-controller", Resource::ReplicaSets)
    }

    pub fn for_replication_controllers() -> Self {
        Self::named("replication-controller", Resource::ReplicationControllers)
    }

    fn named(name: &'static str, resource: Resource) -> Self {
        let claims = Claims::new(resource.clone(), Resource::Pods);
        Self { name, claims, census: Census::default(), back_off: BackOff::new(resource.clone()), resource }
    }

    fn resize(&mut self, set: &Ref, world: &World, plan: &mut Plan) {
        let missing = ReplicaSet::of(set).spec.replicas + self.surge(set, world) - self.census.of(set).active;
        if missing > 0 {
            self.grow(set, missing as usize, world, plan);
        } else if missing < 0 {
            let workload = controller_of(&Resource::Deployments, set, world.state).unwrap_or(set);
            let stopping = || family(set, world.state).iter().map(|set| self.census.of(set).terminating).sum();
            let count = steps::allowance(workload, stopping, world, plan).min(Plan::BATCH).min(-missing as usize);
            if let Some(tally) = self.census.of_mut(set).filter(|_| count > 0) {
                scale_down::next(set, tally, count, world).iter().for_each(|pod| pods::delete(set, pod, plan));
            }
        }
    }

    /// The pods that stand by for those on a node that is being drained.
    fn surge(&self, set: &Ref, world: &World) -> i64 {
        if world.behaviour.drain_surge { self.census.of(set).surging.min(ReplicaSet::of(set).spec.replicas) } else { 0 }
    }

    fn grow(&self, set: &Ref, missing: usize, world: &World, plan: &mut Plan) {
        if world.behaviour.replacement_back_off
            && let Some(time) = self.back_off.holds_until(&set.key, "", world.now)
        {
            return plan.wake_by(time);
        }
        let pod = pods::from_template(set, template::decode(set), world);
        let mut maker = Maker::new(set, world.state);
        for pod in std::iter::repeat_n(pod, missing.min(Plan::BATCH)) {
            maker.create(pod, plan);
        }
    }

    fn report(&self, set: &Ref, failure: Option<Condition>, world: &World, plan: &mut Plan) {
        let (view, tally) = (ReplicaSet::of(set), self.census.of(set));
        let (mut available_replicas, next_available) = tally.available(view.min_ready(), world.now);
        if self.surge(set, world) > 0 {
            // A surge can be withdrawn at any moment, so a rollout must not count on it.
            available_replicas = available_replicas.min(view.spec.replicas);
        }
        if let Some(time) = next_available {
            plan.wake_by(time);
        }
        let mut conditions = view.status.conditions.clone();
        match failure {
            Some(failure) if Condition::find(&conditions, REPLICA_FAILURE).is_none() => conditions.push(failure),
            Some(_) => {}
            None => conditions.retain(|condition| condition.kind != REPLICA_FAILURE),
        }
        let status = Status {
            replicas: tally.active,
            fully_labeled_replicas: tally.labelled(&view.spec.template.labels),
            ready_replicas: tally.ready,
            available_replicas,
            terminating_replicas: (self.resource == Resource::ReplicaSets).then_some(tally.terminating),
            observed_generation: set.meta.generation,
            conditions,
        };
        write_if_changed(plan, set, &view.status, status);
    }
}

impl Controller for ReplicaSets {
    fn name(&self) -> &'static str {
        self.name
    }

    fn notice(&mut self, change: &Change, world: &World, wake: &mut Vec<Key>) {
        self.claims.notice(change, world.state, wake);
        self.back_off.notice(change, world);
        if *change.resource() == Resource::Pods {
            self.census.notice(&self.resource, change);
        } else if matches!(change.resource(), Resource::ResourceQuotas | Resource::LimitRanges) {
            let sets = world.state.in_namespace(self.resource.clone(), &change.key().namespace);
            let failing =
                sets.filter(|set| Condition::find(&ReplicaSet::of(set).status.conditions, REPLICA_FAILURE).is_some());
            wake.extend(failing.map(|set| set.key.clone()));
        } else if *change.resource() == Resource::Deployments && change.sides().any(|side| steps::are_asked_for(side)) {
            // Its sets share one allowance, and its status changes whenever a pod of any of them has stopped.
            wake.extend(world.state.controlled_by(self.resource.clone(), &change.object).map(|set| set.key.clone()));
        }
    }

    fn plan(&mut self, key: &Key, world: &World) -> Plan {
        let mut plan = Plan::default();
        let Some(set) = world.state.get(key) else { return plan };
        if let Some(claims) = self.claims.settle(set, world.state) {
            return claims;
        }
        if !set.meta.is_deleting() {
            self.resize(set, world, &mut plan);
        }
        // The status waits for the pods' writes, so one that has observed a generation also shows its effect.
        if plan.steps.is_empty() {
            self.report(set, None, world, &mut plan);
        }
        plan
    }

    fn refused(&mut self, key: &Key, write: &Write, error: &ApiError, world: &World) -> Plan {
        let mut plan = Plan::default();
        let Some(set) = world.state.get(key) else { return plan };
        let failure = pods::report_refusal(set, write, error, &mut plan)
            .map(|reason| Condition::new(REPLICA_FAILURE, true, reason, pods::refusal_text(write, error), world.now));
        self.report(set, failure, world, &mut plan);
        plan
    }
}
