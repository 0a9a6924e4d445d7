//! Where pods end up, and whether they can be moved.

use std::collections::BTreeSet;

use muster_model::{IntOrString, Object, Resource, Selector};
use muster_placement::fit::NodeSpec;
use serde::Deserialize;

use super::{Examiner, Severity, Subject};
use crate::json::{items, text};
use crate::nodes::ZONE;
use crate::options::Platform;
use crate::render::words::counted;

#[derive(Default, Deserialize)]
#[serde(default)]
struct Budget {
    spec: BudgetSpec,
    status: BudgetStatus,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct BudgetSpec {
    selector: Option<Selector>,
    max_unavailable: Option<IntOrString>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct BudgetStatus {
    desired_healthy: i64,
    expected_pods: i64,
}

impl Budget {
    fn of(budget: &Object) -> &Self {
        budget.view()
    }

    fn covers(budget: &Object, subject: &Subject) -> bool {
        let selector = Self::of(budget).spec.selector.as_ref();
        budget.key.namespace == subject.key.namespace && selector.is_some_and(|own| own.matches(&subject.labels))
    }
}

impl Examiner<'_> {
    pub(super) fn examine_placement(&mut self, subject: &Subject) {
        let state = self.evidence.after;
        for (index, constraint) in items(&subject.template["spec"]["topologySpreadConstraints"]).iter().enumerate() {
            let selector = Option::<Selector>::deserialize(&constraint["labelSelector"]).ok().flatten();
            let matches = |own: &Selector| {
                own.matches(&subject.labels) || !state.select(Resource::Pods, &subject.key.namespace, own).is_empty()
            };
            if !selector.as_ref().is_some_and(matches) {
                let cause = format!(
                    "The spread over {} counts no pod, so it spreads nothing.",
                    text(&constraint["topologyKey"])
                );
                let fix =
                    format!("Make its labelSelector match the pods' labels: {}.", Selector::from(&subject.labels));
                let field = format!("spec.template.spec.topologySpreadConstraints[{index}].labelSelector");
                self.warn("spread-matches-nothing", subject.at(&field), cause, fix);
            }
        }

        // Pods that a fault has pushed together say nothing about the manifest.
        let placement = &subject.rollout.placement;
        let pods: i64 = placement.nodes.values().sum();
        if pods < 2 || self.evidence.options.fault.is_some() || subject.workload.is(Resource::DaemonSets) {
            return;
        }
        let nodes: Vec<_> = state.all(Resource::Nodes).filter(|node| !NodeSpec::of(node).unschedulable).collect();
        let zones: BTreeSet<_> = nodes.iter().filter_map(|node| node.meta.labels.get(ZONE)).collect();
        let levels = [
            ("single-node", "on node", "kubernetes.io/hostname", &placement.nodes, nodes.len()),
            ("single-zone", "in zone", ZONE, &placement.zones, zones.len()),
        ];
        for (code, within, key, used, existing) in levels {
            if let Some((name, _)) = used.iter().find(|(_, count)| **count == pods && existing > 1) {
                let cause = format!("All {pods} pods run {within} {name}, and are lost with it.");
                let fix = format!(
                    "Add a topologySpreadConstraint on {key}, and loosen any selector, affinity or volume that ties them there."
                );
                return self.warn(code, subject.at("spec.template.spec"), cause, fix);
            }
        }
    }

    pub(super) fn examine_budgets(&mut self, subjects: &[Subject]) {
        let (state, stage) = (self.evidence.after, self.evidence.stage);
        let drain = stage.drain.as_ref().filter(|drain| drain.next_attempt().is_some());
        let held: Vec<_> = drain.into_iter().flat_map(|drain| drain.staying(state)).collect();
        for budget in state.all(Resource::PodDisruptionBudgets) {
            let Budget { spec, status } = Budget::of(budget);
            let covered: Vec<_> = subjects.iter().filter(|subject| Budget::covers(budget, subject)).collect();
            let holds = held.iter().any(|pod| {
                pod.key.namespace == budget.key.namespace
                    && spec.selector.as_ref().is_some_and(|own| own.matches(&pod.meta.labels))
            });
            if covered.is_empty() && !holds && !self.evidence.new.manifests.contains_key(&budget.key) {
                continue;
            }
            let mut others = state
                .in_namespace(Resource::PodDisruptionBudgets, budget.namespace())
                .filter(|other| other.key < budget.key);
            let rival = others.find(|other| covered.iter().any(|subject| Budget::covers(other, subject)));
            // Muster starts a spare pod for a drain, where the workload can have one.
            let can_surge = |subject: &&Subject| {
                subject.workload.is(Resource::Deployments) && subject.workload.spec.strategy.kind != "Recreate"
            };
            let is_relieved = self.evidence.platform == Platform::Muster
                && spec.max_unavailable.is_none()
                && status.desired_healthy == status.expected_pods
                && covered.iter().all(can_surge);
            let (cause, fix) = if let Some(rival) = rival {
                (
                    format!(
                        "It covers the same pods as {}, and a pod under two budgets cannot be evicted.",
                        rival.name()
                    ),
                    "Keep one budget for each pod.",
                )
            } else if status.expected_pods > 0 && status.desired_healthy >= status.expected_pods && !is_relieved {
                let cause = format!(
                    "It demands {} of {}, so no drain can evict any, and node upgrades hang.",
                    status.desired_healthy,
                    counted(status.expected_pods, "pod")
                );
                (cause, "Use maxUnavailable: 1, or run one more replica than minAvailable.")
            } else if holds {
                (
                    "The drain never ends: too few of the pods are healthy to spare another.".into(),
                    "Leave room on other nodes for the pods that a drain evicts.",
                )
            } else {
                continue;
            };
            let field = if spec.max_unavailable.is_some() { "spec.maxUnavailable" } else { "spec.minAvailable" };
            let severity = if holds { Severity::Error } else { Severity::Warning };
            self.add(severity, "drain-blocked", (&budget.key, field), cause, fix.into());
        }
    }
}
