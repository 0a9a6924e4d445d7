//! PodDisruptionBudgets: how many of a group's pods may be evicted now.

mod assessment;
mod controller;
mod eviction;
pub mod surge;

use muster_model::pod::Health;
use muster_model::{Condition, IntOrString, Object, Ref, Resource, Selector, State, Text};
use serde::{Deserialize, Serialize};

pub(crate) use self::controller::Budgets;
pub use self::eviction::{Denial, permit_eviction};

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Budget {
    pub spec: BudgetSpec,
    pub status: BudgetStatus,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct BudgetSpec {
    /// `None` selects no pod, and an empty one all.
    selector: Option<Selector>,
    pub min_available: Option<IntOrString>,
    pub max_unavailable: Option<IntOrString>,
    unhealthy_pod_eviction_policy: Text,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct BudgetStatus {
    observed_generation: i64,
    current_healthy: i64,
    pub desired_healthy: i64,
    disruptions_allowed: i64,
    pub expected_pods: i64,
    conditions: Vec<Condition>,
}

impl Budget {
    pub fn of(budget: &Object) -> &Self {
        budget.view()
    }

    /// The pods that `budget` selects.
    pub fn pods<'a>(budget: &Object, state: &'a State) -> Vec<&'a Ref> {
        let select = |selector| state.select(Resource::Pods, budget.namespace(), selector);
        Self::of(budget).spec.selector.as_ref().map(select).unwrap_or_default()
    }

    fn selects(&self, pod: &Object) -> bool {
        self.spec.selector.as_ref().is_some_and(|selector| selector.matches(&pod.meta.labels))
    }
}

pub fn covering<'a>(pod: &'a Object, state: &'a State) -> impl Iterator<Item = &'a Ref> {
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
