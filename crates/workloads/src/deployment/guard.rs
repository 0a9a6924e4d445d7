//! Automatic rollback, as it applies to a Deployment.

use muster_model::{Change, Key, Plan, Ref, Resource, World};

use super::Deployment;
use super::sets::{Sets, revision};
use super::status::Report;
use crate::ownership::controller_of;
use crate::replica_set::ReplicaSet;
use crate::rollback;

/// A pod that turns out hopeless changes no count, so its set's status would not tell.
pub fn alarmed_by(change: &Change, world: &World) -> Option<Key> {
    let pod = change.after().filter(|pod| pod.key.resource == Resource::Pods && !pod.node.is_empty())?;
    let set = controller_of(&Resource::ReplicaSets, pod, world.state)?;
    let deployment = controller_of(&Resource::Deployments, set, world.state)?;
    (rollback::is_on(deployment, world) && rollback::hopeless(pod).is_some()).then(|| deployment.key.clone())
}

/// Keeps the label on the last set that ran in full, and gives that set.
pub fn last_good<'a>(sets: &Sets<'a>, world: &World, plan: &mut Plan) -> Option<&'a Ref> {
    let replicas = Deployment::of(sets.deployment).spec.replicas;
    let is_proven = |set: &&Ref| {
        let ReplicaSet { spec, status } = ReplicaSet::of(set);
        replicas > 0 && spec.replicas == replicas && status.available_replicas >= replicas
    };
    let is_on = rollback::is_on(sets.deployment, world);
    let candidates = || sets.all().filter(move |_| is_on);
    let good =
        candidates().filter(is_proven).last().or_else(|| candidates().filter(|set| rollback::is_last_good(set)).last());
    // Under a RolloutPolicy a full set proves nothing until it has passed its steps.
    let good = sets.stable().filter(|_| is_on).or(good);
    rollback::mark_good(sets.all(), good, plan);
    good
}

/// Writes the report; and if the rollout has failed, says so there first and then returns to `good`.
pub fn conclude(sets: &Sets, good: Option<&Ref>, mut report: Report, world: &World, plan: &mut Plan) {
    let is_rolling = !Deployment::of(sets.deployment).spec.paused;
    let Some((new, good)) = sets.new.zip(good).filter(|(new, good)| is_rolling && new.key != good.key) else {
        return report.write(plan);
    };
    let hopeless = world.state.controlled_by(Resource::Pods, new).find_map(|pod| rollback::hopeless(pod));
    if let Some(cause) = &hopeless {
        report.note_given_up(cause);
    }
    let cause = hopeless.or_else(|| sets.aborted_because().map(String::from));
    let cause = cause.or_else(|| report.has_timed_out().then(|| "the progress deadline has passed".into()));
    report.write(plan);
    if let Some(cause) = cause {
        rollback::restore(sets.deployment, good, revision(good), &cause, plan);
    }
}
