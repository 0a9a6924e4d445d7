//! Surge and availability budgets, and no overlap under Recreate.

use std::collections::BTreeMap;

use muster_model::{Change, Object, Ref, Resource, Text, Time};

use super::policies::governing;
use super::{Moment, check_steps, ensure, started, stopped};
use crate::Verdict;
use crate::seen::{self, SURGE_MARK};

const REPLICA_SETS: &str = "replicaset-controller";

#[derive(Default)]
pub struct Deployments {
    /// By app: when a pod was last lost or a budget moved. A decision made in that same instant could not know of it.
    disturbed: BTreeMap<Text, Time>,
}

/// The most pods, and the fewest available ones.
fn limits(deployment: &Object) -> (i64, i64) {
    let (replicas, rolling) = (seen::spec(deployment).replicas, &seen::spec(deployment).strategy.rolling_update);
    let surge = seen::share(&rolling.max_surge, replicas).ceil() as i64;
    let unavailable = seen::share(&rolling.max_unavailable, replicas).floor() as i64;
    (replicas + surge, replicas - if surge == 0 && unavailable == 0 { 1 } else { unavailable })
}

fn recreates(deployment: &Object) -> bool {
    seen::spec(deployment).strategy.r#type == "Recreate"
}

fn is_marked(pod: &Object) -> bool {
    pod.meta.annotations.get(SURGE_MARK).is_some()
}

/// A pod that a drain is replacing does not count against its set's size.
fn counted_pods(set: &Ref, moment: &Moment) -> i64 {
    seen::pods_of(set, moment.state).iter().filter(|pod| seen::is_active(pod) && !is_marked(pod)).count() as i64
}

impl Deployments {
    pub fn check(&mut self, change: &Change, moment: &Moment) -> Verdict {
        self.note_disturbance(change, moment);
        if *change.resource() == Resource::ReplicaSets && moment.actor == "deployment-controller" {
            return self.check_growth(change, moment);
        }
        let pod = started(change).or(stopped(change)).filter(|_| moment.actor == REPLICA_SETS);
        let Some((pod, set)) = pod.and_then(|pod| Some((pod, seen::owner(pod, moment.state)?))) else { return Ok(()) };
        let deployment = seen::owner(set, moment.state);
        if started(change).is_none() {
            return deployment.map_or(Ok(()), |deployment| self.check_stop(pod, deployment, moment));
        }
        ensure!(counted_pods(set, moment) <= seen::spec(set).replicas, "{} has too many pods", set.key);
        for other in deployment.filter(|it| recreates(it)).into_iter().flat_map(|it| seen::pods_of(it, moment.state)) {
            ensure!(other.is_controlled_by(set) || seen::has_ended(other), "{} overlaps {}", pod.key, other.key);
        }
        Ok(())
    }

    fn note_disturbance(&mut self, change: &Change, moment: &Moment) {
        let (object, after) = (&change.object, change.after());
        let app = match (change.resource(), &change.before) {
            (Resource::Pods, Some(before)) => {
                let is_kept =
                    after.is_some_and(|after| seen::is_serving(after) && after.meta.labels == before.meta.labels);
                let is_lost = seen::is_serving(before) && !is_kept && moment.actor != REPLICA_SETS;
                (is_lost || is_marked(before)).then(|| seen::app(before))
            }
            (Resource::Deployments, before) => {
                let terms = |it: &Ref| (limits(it), seen::spec(it).replicas, seen::spec(it).paused);
                (before.as_ref().map(terms) != after.map(terms)).then(|| object.name())
            }
            (Resource::RolloutPolicies, _) => Some(object.name()),
            _ => None,
        };
        self.disturbed.extend(app.map(|app| (app.into(), moment.now)));
    }

    fn is_disturbed(&self, deployment: &Object, moment: &Moment) -> bool {
        self.disturbed.get(deployment.name()) == Some(&moment.now)
    }

    fn check_growth(&self, change: &Change, moment: &Moment) -> Verdict {
        let size = |set: &Ref| seen::spec(set).replicas;
        let grown = change.after().filter(|set| size(set) > change.before.as_ref().map_or(0, size));
        let Some(deployment) = grown.and_then(|set| seen::owner(set, moment.state)) else { return Ok(()) };
        if governing(deployment, moment.before).is_some() {
            return Ok(());
        }
        // Scaling shares the new size out among the sets, whatever pods they still have to stop.
        let by_size = self.is_disturbed(deployment, moment) || seen::spec(deployment).paused;
        let sets = moment.state.controlled_by(Resource::ReplicaSets, deployment);
        let total: i64 =
            sets.map(|set| if by_size { size(set) } else { size(set).max(counted_pods(set, moment)) }).sum();
        ensure!(
            total <= limits(deployment).0,
            "{} surges to {total} pods, past {}",
            deployment.key,
            limits(deployment).0
        );
        Ok(())
    }

    fn check_stop(&self, pod: &Object, deployment: &Ref, moment: &Moment) -> Verdict {
        if deployment.meta.annotations.get("muster.dev/scale-down-step").is_some() {
            // A stop then comes well after its decision, and pods may be lost in between.
            return check_steps(deployment, moment.state);
        }
        if governing(deployment, moment.state).is_some() {
            return Ok(());
        }
        let is_available = |pod: &Object| seen::is_available(pod, deployment, moment.now);
        if is_available(pod) && !recreates(deployment) && !self.is_disturbed(deployment, moment) {
            let left =
                seen::pods_of(deployment, moment.state).into_iter().filter(|pod| is_available(pod)).count() as i64;
            let floor = limits(deployment).1;
            ensure!(left >= floor, "stopping {} leaves {left} available, under {floor}", pod.key);
        }
        Ok(())
    }
}
