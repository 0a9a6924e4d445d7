//! How many of a budget's pods are healthy, and how many must be.

use std::collections::{BTreeMap, BTreeSet};

use muster_model::{IntOrString, Object, Resource, State, Text, World};

use super::{Budget, is_healthy};
use crate::workload::{controller_of, scale_of};

/// Running counts of the pods that a budget selects.
#[derive(Default)]
pub struct Census {
    pub selected: i64,
    healthy: i64,
    unmanaged: i64,
    /// By the controller's uid; none of the counts is zero.
    managed: BTreeMap<Text, i64>,
}

impl Census {
    pub fn take(budget: &Object, state: &State) -> Self {
        let mut census = Self::default();
        Budget::pods(budget, state).into_iter().for_each(|pod| census.count(pod, 1));
        census
    }

    /// `step` is 1 for a pod that comes, and -1 for one that goes.
    pub fn count(&mut self, pod: &Object, step: i64) {
        self.selected += step;
        self.healthy += step * i64::from(is_healthy(pod));
        let Some(owner) = pod.meta.controller() else { return self.unmanaged += step };
        let pods = self.managed.entry(owner.uid.clone()).or_default();
        *pods += step;
        if *pods == 0 {
            self.managed.remove(&owner.uid);
        }
    }
}

#[derive(Default)]
pub struct Assessment {
    pub healthy: i64,
    pub desired: i64,
    pub expected: i64,
    /// Some pods have no controller, though the budget is relative to a replica count.
    pub has_unmanaged: bool,
    /// Why the replica count is unknown.
    pub failure: Option<String>,
}

impl Assessment {
    /// Percentages round up: of 5 replicas, `maxUnavailable: 25%` keeps 3 and `minAvailable: 25%` keeps 2.
    pub fn of(budget: &Object, census: &Census, world: &World) -> Self {
        let spec = &Budget::of(budget).spec;
        let mut found = Self { healthy: census.healthy, ..Self::default() };
        match (&spec.max_unavailable, &spec.min_available) {
            (Some(unavailable), _) => {
                found.count_replicas(budget, census, world);
                found.desired = (found.expected - unavailable.of_rounded_up(found.expected)).max(0);
            }
            (None, Some(IntOrString::Int(available))) => {
                (found.desired, found.expected) = (*available, census.selected)
            }
            (None, Some(share)) => {
                found.count_replicas(budget, census, world);
                found.desired = share.of_rounded_up(found.expected);
            }
            (None, None) => {}
        }
        found
    }

    fn count_replicas(&mut self, budget: &Object, census: &Census, world: &World) {
        self.has_unmanaged = census.unmanaged > 0;
        let one_pod_of = |uid: &Text| {
            let mut owned = world.state.owned_by(Resource::Pods, uid);
            owned.find(|pod| {
                pod.namespace() == budget.namespace() && pod.meta.controller().is_some_and(|owner| owner.uid == *uid)
            })
        };
        let mut workloads = BTreeSet::new();
        for pod in census.managed.keys().filter_map(one_pod_of) {
            let workload = controller_of(pod, world).map(|set| {
                controller_of(set, world).filter(|above| above.key.resource == Resource::Deployments).unwrap_or(set)
            });
            match workload.and_then(|workload| Some((workload, scale_of(workload, world.state)?))) {
                Some((workload, scale)) if workloads.insert(&workload.key) => self.expected += scale.replicas,
                Some(_) => {}
                None => {
                    self.failure = Some(match workload {
                        Some(workload) => format!("{} does not implement the scale subresource", workload.key.resource),
                        None => format!("found no controllers for pod {:?}", pod.name()),
                    });
                }
            }
        }
    }

    pub fn allowed(&self) -> i64 {
        if self.expected > 0 && self.failure.is_none() { (self.healthy - self.desired).max(0) } else { 0 }
    }
}
