//! Keeps each budget's status current, and withdraws surges that are no longer wanted.

use std::collections::BTreeMap;

use muster_model::{Change, Condition, Controller, Key, Object, Plan, Ref, Resource, State, World};

use super::assessment::{Assessment, Census};
use super::{Budget, BudgetStatus, is_healthy, surge};
use crate::crowd::{Crowd, CrowdIndex};
use crate::workload::{is_built_in, scale_of};

#[derive(Default)]
pub struct Budgets {
    index: CrowdIndex<Key>,
    /// Taken at a budget's first plan, and from then on kept up one pod at a time.
    censuses: BTreeMap<Key, (Crowd, Census)>,
    surges: surge::Surges,
}

fn crowd(budget: &Object) -> Crowd {
    Crowd::in_namespace(budget.namespace(), Budget::of(budget).spec.selector.as_ref())
}

impl Budgets {
    fn count(&mut self, pod: &Object, step: i64, state: &State, wake: &mut Vec<Key>) {
        for budget in self.index.candidates(pod) {
            if let Some((_, census)) = self.censuses.get_mut(budget).filter(|(crowd, _)| crowd.contains(pod, state)) {
                census.count(pod, step);
                wake.push(budget.clone());
            }
        }
    }
}

impl Controller for Budgets {
    fn name(&self) -> &'static str {
        "disruption-controller"
    }

    fn notice(&mut self, change: &Change, world: &World, wake: &mut Vec<Key>) {
        self.surges.notice(change, wake);
        let (key, state) = (change.key(), world.state);
        let both = change.before.as_ref().zip(change.after());
        match change.resource() {
            Resource::PodDisruptionBudgets => {
                change.before.iter().for_each(|before| self.index.remove(&crowd(before), key));
                change.after().iter().for_each(|after| self.index.insert(&crowd(after), key.clone()));
                if both.is_none_or(|(old, new)| crowd(old) != crowd(new)) {
                    self.censuses.remove(key);
                }
                wake.push(key.clone());
            }
            _ if state.count(Resource::PodDisruptionBudgets) == 0 => {}
            Resource::Pods => {
                let counts_alike = |(old, new): (&Ref, &Ref)| {
                    (&old.meta.labels, &old.meta.owners, is_healthy(old))
                        == (&new.meta.labels, &new.meta.owners, is_healthy(new))
                };
                if !both.is_some_and(counts_alike) {
                    change.before.iter().for_each(|pod| self.count(pod, -1, state, wake));
                    change.after().iter().for_each(|pod| self.count(pod, 1, state, wake));
                }
            }
            resource if is_built_in(resource) || matches!(resource, Resource::Other(_)) => {
                let replicas = |workload: &Ref| Some(scale_of(workload, state)?.replicas);
                if change.before.as_ref().and_then(replicas) != change.after().and_then(replicas) {
                    let budgets = state.in_namespace(Resource::PodDisruptionBudgets, &key.namespace);
                    wake.extend(budgets.map(|budget| budget.key.clone()));
                }
            }
            _ => {}
        }
    }

    fn plan(&mut self, key: &Key, world: &World) -> Plan {
        let mut plan = Plan::default();
        match world.state.get(key) {
            Some(pod) if key.resource == Resource::Pods => surge::review(pod, world, &mut plan),
            Some(budget) => {
                let take = || (crowd(budget), Census::take(budget, world.state));
                report(budget, &self.censuses.entry(key.clone()).or_insert_with(take).1, world, &mut plan);
            }
            None => {}
        }
        plan
    }
}

fn report(budget: &Ref, census: &Census, world: &World, plan: &mut Plan) {
    let (found, old) = (Assessment::of(budget, census, world), &Budget::of(budget).status);
    let (reason, message) = match &found.failure {
        Some(why) => ("SyncFailed", why.as_str()),
        None if found.allowed() > 0 => ("SufficientPods", ""),
        None => ("InsufficientPods", ""),
    };
    let mut status = BudgetStatus {
        observed_generation: budget.meta.generation,
        current_healthy: found.healthy,
        desired_healthy: found.desired,
        disruptions_allowed: found.allowed(),
        expected_pods: found.expected,
        conditions: old.conditions.clone(),
    };
    let condition = Condition::new("DisruptionAllowed", found.allowed() > 0, reason, message, world.now);
    Condition { observed_generation: Some(budget.meta.generation), ..condition }.set_in(&mut status.conditions);
    if status == *old {
        return;
    }
    // This kind of condition shows its message even when that is empty.
    let mut status = serde_json::json!(status);
    for condition in status["conditions"].as_array_mut().into_iter().flatten() {
        condition["message"] = condition["message"].as_str().unwrap_or_default().to_owned().into();
    }
    plan.status(budget, status);
    if let Some(why) = found.failure {
        let message = format!("Failed to calculate the number of expected pods: {why}");
        plan.warning(budget, "CalculateExpectedPodCountFailed", message);
    } else if found.has_unmanaged {
        let message = "Some selected pods have no controller, so the expected count leaves them out. To cover them, \
                       set spec.minAvailable to a number.";
        plan.warning(budget, "UnmanagedPods", message);
    } else if census.selected == 0 {
        plan.normal(budget, "NoPods", "No matching pods found");
    }
}
