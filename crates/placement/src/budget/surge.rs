//! When a budget blocks a drain, a replacement starts elsewhere first.
//!
//! A refused eviction marks the pod, and its ReplicaSet runs one pod more for each mark. Once that one is ready the
//! budget allows the next attempt. The mark goes with the pod, and with it the surge.

use std::collections::BTreeSet;
use std::time::Duration;

use muster_model::pod::is_active;
use muster_model::{Change, Key, Object, Plan, Ref, Resource, Time, World};
use serde::Deserialize;
use serde_json::json;

use super::{Budget, covering, is_healthy};
use crate::fit::NodeSpec;
use crate::volumes::{Claim, ClaimUse, local};
use crate::workload::{Strategy, controller_of, scale_of};

const MARK: &str = "muster.dev/surge-until";
/// How long a surge outlasts the latest refused eviction.
const PATIENCE: Duration = Duration::from_secs(60);

/// Whether the pod's ReplicaSet should run one more.
pub fn is_marked(pod: &Object) -> bool {
    pod.meta.annotations.get(MARK).is_some()
}

pub(super) fn request(pod: &Object, world: &World) -> Option<(&'static str, Time)> {
    is_wanted(pod, world).then(|| (MARK, world.now + PATIENCE))
}

pub(super) fn review(pod: &Ref, world: &World, plan: &mut Plan) {
    let Some(until) = pod.meta.annotations.get(MARK).filter(|_| is_active(pod)) else { return };
    match until.parse::<Time>() {
        Ok(until) if world.now < until && is_wanted(pod, world) => plan.wake_by(until),
        _ => {
            plan.patch(pod, json!({"metadata": {"annotations": {MARK: null}}}));
            stand_in(pod, world).into_iter().for_each(|extra| plan.delete(extra));
        }
    }
}

/// The pod to remove when `pod`'s surge is withdrawn. The ReplicaSet's own choice could be `pod`, which nobody evicted.
fn stand_in<'a>(pod: &Object, world: &World<'a>) -> Option<&'a Ref> {
    let set = surging_set(pod, world).filter(|_| is_healthy(pod))?;
    let active = world.state.controlled_by(Resource::Pods, set).filter(|other| is_active(other));
    let unmarked: Vec<_> = active.filter(|other| !is_marked(other)).collect();
    let is_spare = unmarked.len() as i64 >= scale_of(set, world.state)?.replicas;
    let newest =
        unmarked.into_iter().max_by_key(|other| (!is_healthy(other), other.meta.created, other.node != pod.node));
    newest.filter(|_| is_spare)
}

fn surging_set<'a>(pod: &Object, world: &World<'a>) -> Option<&'a Ref> {
    let is_set = |set: &&Ref| matches!(set.key.resource, Resource::ReplicaSets | Resource::ReplicationControllers);
    controller_of(pod, world).filter(is_set)
}

fn is_wanted(pod: &Object, world: &World) -> bool {
    let node = world.state.find(Resource::Nodes, "", &pod.node);
    node.is_some_and(|node| NodeSpec::of(node).unschedulable) && is_possible(pod, world)
}

/// Whether the pod would get a replacement first, if its budget held up a drain.
pub fn is_possible(pod: &Object, world: &World) -> bool {
    // `maxUnavailable: 0` means that these pods are not to be evicted at all.
    let forbids_all = |budget: &Ref| {
        Budget::of(budget).spec.max_unavailable.as_ref().is_some_and(|unavailable| unavailable.of_rounded_up(100) == 0)
    };
    let budgets: Vec<_> = covering(pod, world.state).collect();
    world.behaviour.drain_surge
        && matches!(budgets[..], [budget] if !forbids_all(budget))
        && may_run_twice(pod, world)
        && !has_single_node_volume(pod, world)
}

fn may_run_twice(pod: &Object, world: &World) -> bool {
    #[derive(Default, Deserialize)]
    #[serde(default)]
    struct Deployment {
        strategy: Strategy,
    }
    let Some(set) = surging_set(pod, world) else { return false };
    let Some(deployment) = controller_of(set, world).filter(|above| above.key.resource == Resource::Deployments) else {
        return true;
    };
    // A rollout has a surge limit of its own, and moves the pods anyway.
    let sets = world.state.controlled_by(Resource::ReplicaSets, deployment);
    let in_use = sets.filter(|set| scale_of(set, world.state).is_some_and(|scale| scale.replicas > 0));
    !deployment.spec::<Deployment>().strategy.recreates() && in_use.count() == 1
}

fn has_single_node_volume(pod: &Object, world: &World) -> bool {
    let is_shared = |claim: &Ref| Claim::of(claim).spec.access_modes.iter().any(|mode| mode.ends_with("Many"));
    let is_local = |claim: &Ref| {
        let volume = world.state.find(Resource::PersistentVolumes, "", &Claim::of(claim).spec.volume_name);
        volume.is_some_and(|volume| local::has_made(volume))
    };
    let mut claims = ClaimUse::all_of(pod).into_iter().filter(|used| !used.ephemeral);
    claims.any(|used| world.state.get(&used.key(pod)).is_none_or(|claim| !is_shared(claim) || is_local(claim)))
}

/// The marked pods. They are few, so any change that could end a surge has all of them reviewed.
#[derive(Default)]
pub(super) struct Surges(BTreeSet<Key>);

impl Surges {
    pub fn notice(&mut self, change: &Change, wake: &mut Vec<Key>) {
        match change.resource() {
            Resource::Pods if change.after().is_some_and(|pod| is_marked(pod)) => {
                self.0.insert(change.key().clone());
                wake.push(change.key().clone());
            }
            Resource::Pods => _ = self.0.remove(change.key()),
            Resource::Nodes => wake.extend(self.0.iter().cloned()),
            Resource::PodDisruptionBudgets | Resource::Deployments | Resource::ReplicaSets
                if change.before.as_ref().map(|old| old.meta.generation)
                    != change.after().map(|new| new.meta.generation) =>
            {
                wake.extend(self.0.iter().filter(|pod| pod.namespace == change.key().namespace).cloned());
            }
            _ => {}
        }
    }
}
