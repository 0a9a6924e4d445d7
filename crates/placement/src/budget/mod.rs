//! PodDisruptionBudgets: how many of a group's pods may be evicted now.

mod controller;
mod eviction;
pub mod surge;

use std::collections::BTreeSet;

use muster_model::pod::Health;
use muster_model::{Condition, IntOrString, Object, Ref, Resource, Selector, State, Text, World};
use serde::{Deserialize, Serialize};

pub(crate) use self::controller::Budgets;
pub use self::eviction::{Denial, permit_eviction};
use crate::workload::{controller_of, scale_of};

#[derive(Default, Deserialize)]
#[serde(default)]
struct Budget {
    spec: BudgetSpec,
    status: BudgetStatus,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct BudgetSpec {
    /// `None` selects no pod, and an empty one all.
    selector: Option<Selector>,
    min_available: Option<IntOrString>,
    max_unavailable: Option<IntOrString>,
    unhealthy_pod_eviction_policy: Text,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct BudgetStatus {
    observed_generation: i64,
    current_healthy: i64,
    desired_healthy: i64,
    disruptions_allowed: i64,
    expected_pods: i64,
    conditions: Vec<Condition>,
}

impl Budget {
    fn of(budget: &Object) -> &Self {
        budget.view()
    }

    fn selects(&self, pod: &Object) -> bool {
        self.spec.selector.as_ref().is_some_and(|selector| selector.matches(&pod.meta.labels))
    }
}

pub(crate) fn covering<'a>(pod: &'a Object, state: &'a State) -> impl Iterator<Item = &'a Ref> {
    let budgets = state.in_namespace(Resource::PodDisruptionBudgets, pod.namespace());
    budgets.filter(|budget| Budget::of(budget).selects(pod))
}

/// As last reported.
pub(crate) fn allowance(budget: &Object) -> i64 {
    Budget::of(budget).status.disruptions_allowed
}

fn is_healthy(pod: &Object) -> bool {
    !pod.meta.is_deleting() && Health::of(pod).is_ready()
}

#[derive(Default)]
struct Assessment {
    selected: usize,
    healthy: i64,
    desired: i64,
    expected: i64,
    /// Some pods have no controller, though the budget is relative to a replica count.
    has_unmanaged: bool,
    /// Why the replica count is unknown.
    failure: Option<String>,
}

impl Assessment {
    /// Percentages round up: of 5 replicas, `maxUnavailable: 25%` keeps 3 and `minAvailable: 25%` keeps 2.
    fn of(budget: &Object, world: &World) -> Self {
        let spec = &Budget::of(budget).spec;
        let select = |selector| world.state.select(Resource::Pods, budget.namespace(), selector);
        let pods = spec.selector.as_ref().map(select).unwrap_or_default();
        let healthy = pods.iter().filter(|pod| is_healthy(pod)).count() as i64;
        let mut found = Self { selected: pods.len(), healthy, ..Self::default() };
        match (&spec.max_unavailable, &spec.min_available) {
            (Some(unavailable), _) => {
                found.count_replicas(&pods, world);
                found.desired = (found.expected - unavailable.of_rounded_up(found.expected)).max(0);
            }
            (None, Some(IntOrString::Int(available))) => {
                (found.desired, found.expected) = (*available, pods.len() as i64)
            }
            (None, Some(share)) => {
                found.count_replicas(&pods, world);
                found.desired = share.of_rounded_up(found.expected);
            }
            (None, None) => {}
        }
        found
    }

    fn count_replicas(&mut self, pods: &[&Ref], world: &World) {
        let (mut owners, mut workloads) = (BTreeSet::new(), BTreeSet::new());
        for pod in pods {
            let Some(owner) = pod.meta.controller() else {
                self.has_unmanaged = true;
                continue;
            };
            if !owners.insert(&owner.uid) {
                continue;
            }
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

    fn allowed(&self) -> i64 {
        if self.expected > 0 && self.failure.is_none() { (self.healthy - self.desired).max(0) } else { 0 }
    }
}
