//! What must hold after every write, worked out from the stored objects alone.

mod batch;
mod daemon_sets;
mod deployments;
mod placement;
mod policies;
mod stateful_sets;

use muster_model::{Change, ChangeKind, Object, Ref, Resource, State, Time};
use muster_node::simulated::Fleet;

pub use self::placement::check_eviction;
use crate::{Verdict, scenario, seen};

pub const USER: &str = "user";

macro_rules! ensure {
    ($holds:expr, $($problem:tt)*) => {
        let holds: bool = $holds;
        if !holds {
            return Err(format!($($problem)*));
        }
    };
}
pub(crate) use ensure;

/// One plan or one request.
pub struct Moment<'a> {
    /// A controller's name, or [`USER`].
    pub actor: &'a str,
    pub before: &'a State,
    pub state: &'a State,
    pub now: Time,
    pub fleet: &'a Fleet,
}

#[derive(Default)]
pub struct Invariants {
    deployments: deployments::Deployments,
    stateful_sets: stateful_sets::StatefulSets,
    jobs: batch::Jobs,
    policies: policies::Policies,
}

impl Invariants {
    pub fn check(&mut self, change: &Change, moment: &Moment) -> Verdict {
        self.deployments.check(change, moment)?;
        self.jobs.check(change, moment)?;
        self.policies.check(change, moment)?;
        placement::check(change, moment)?;
        if *change.resource() == Resource::Pods {
            self.stateful_sets.check(change, moment)?;
            daemon_sets::check(change, moment)?;
        }
        if *change.resource() == Resource::PersistentVolumeClaims {
            stateful_sets::check_claim(change, moment)?;
        }
        if let Some(pod) = started(change) {
            let has_owner = seen::owner(pod, moment.state).is_some_and(|owner| !owner.meta.is_deleting());
            ensure!(has_owner, "{} was born an orphan", pod.key);
            // The copy may have gone with a Deployment whose ReplicaSet has yet to follow.
            let top = std::iter::successors(Some(pod), |object| seen::owner(object, moment.state)).last();
            if top.is_some_and(|top| top.meta.controller().is_none() && !top.meta.is_deleting()) {
                check_config(pod, moment.state)?;
            }
        }
        Ok(())
    }
}

/// The pod that this change created.
fn started(change: &Change) -> Option<&Ref> {
    (change.kind == ChangeKind::Added && *change.resource() == Resource::Pods).then_some(&change.object)
}

/// The pod that this change told to stop, as it was before.
fn stopped(change: &Change) -> Option<&Ref> {
    let stops = change.after().is_none_or(|after| after.meta.is_deleting());
    change.before.as_ref().filter(|pod| pod.key.resource == Resource::Pods && stops && seen::is_active(pod))
}

fn check_steps(workload: &Ref, state: &State) -> Verdict {
    let step = workload.meta.annotations.get("muster.dev/scale-down-step").and_then(|step| step.parse().ok());
    let pods = seen::pods_of(workload, state);
    let stopping = pods.iter().filter(|pod| pod.meta.is_deleting() && !seen::has_ended(pod)).count();
    ensure!(stopping <= step.unwrap_or(usize::MAX), "{} stops {stopping} pods at once", workload.key);
    Ok(())
}

/// The ConfigMap that a pod names exists, and cannot change under it unless it is the user's own.
pub fn check_config(pod: &Object, state: &State) -> Verdict {
    for source in seen::pod(pod).spec.containers.iter().flat_map(|container| &container.env_from) {
        let name = &source.config_map_ref.name;
        let is_fixed = |config: &Ref| name == scenario::CONFIG || config.to_value()["immutable"] == true;
        let found = state.find(Resource::ConfigMaps, pod.namespace(), name);
        ensure!(found.is_some_and(is_fixed), "{} names the missing or mutable ConfigMap {name}", pod.key);
    }
    Ok(())
}
