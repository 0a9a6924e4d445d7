//! Where pods end up, and whether they can be moved.

use std::collections::{BTreeMap, BTreeSet};

use muster_model::well_known::{HASH_LABEL, HOSTNAME_LABEL, ZONE_LABEL};
use muster_model::{IntOrString, Key, Ref, Resource, Selector, State, World};
use muster_placement::budget::{self, Budget, surge};
use muster_placement::fit::NodeSpec;
use serde::Deserialize;

use super::{Examiner, Severity, Subject};
use crate::fault::Drain;
use crate::json::{items, text};
use crate::render::words::counted;
use crate::report::Outcome;
use crate::workload::{self, Workload};

/// How many of `pods` there are at full strength, which a stuck rollout may be above or below.
fn full_strength(pods: &[&Ref], state: &State) -> i64 {
    let owners: Vec<_> = pods.iter().map(|pod| workload::owning(pod).and_then(|key| state.get(&key))).collect();
    let workloads: BTreeMap<&Key, i64> =
        owners.iter().flatten().map(|own| (&own.key, Workload::of(own).replicas())).collect();
    workloads.values().sum::<i64>() + owners.iter().filter(|owner| owner.is_none()).count() as i64
}

impl Examiner<'_> {
    pub(super) fn examine_placement(&mut self, subject: &Subject) {
        let state = self.evidence.after;
        let constraints = items(&subject.template["spec"]["topologySpreadConstraints"]);
        for (index, constraint) in constraints.iter().enumerate() {
            let selector = Option::<Selector>::deserialize(&constraint["labelSelector"]).ok().flatten();
            // For a spread, an empty selector counts no pod.
            let selector = selector.filter(|own| !own.is_empty() || !items(&constraint["matchLabelKeys"]).is_empty());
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

        // Pods that a fault has pushed together, or that a stuck rollout has left, say nothing about the manifest.
        let placement = &subject.rollout.placement;
        let pods: i64 = placement.nodes.values().sum();
        let is_undisturbed = self.evidence.options.fault.is_none() && subject.rollout.outcome == Outcome::Complete;
        if pods.min(subject.rollout.replicas) < 2 || !is_undisturbed || subject.workload.is(Resource::DaemonSets) {
            return;
        }
        let nodes: Vec<_> = state.all(Resource::Nodes).filter(|node| !NodeSpec::of(node).unschedulable).collect();
        let zones: BTreeSet<_> = nodes.iter().filter_map(|node| node.meta.labels.get(ZONE_LABEL)).collect();
        let levels = [
            ("single-node", "on node", HOSTNAME_LABEL, &placement.nodes, nodes.len()),
            ("single-zone", "in zone", ZONE_LABEL, &placement.zones, zones.len()),
        ];
        for (code, within, key, used, existing) in levels {
            if let Some((name, _)) = used.iter().find(|(_, count)| **count == pods && existing > 1) {
                let cause = format!("All {pods} pods run {within} {name}, and are lost with it.");
                let counts_old_pods = subject.is_revised
                    && subject.workload.is(Resource::Deployments)
                    && constraints.iter().any(|own| own["topologyKey"] == key && own["matchLabelKeys"].is_null());
                let remedy = match counts_old_pods {
                    true => format!("Add matchLabelKeys: [{HASH_LABEL}] to its spread, which counts old pods with new"),
                    false => format!("Require a spread over {key} with topologySpreadConstraints"),
                };
                let fix = format!("{remedy}, and loosen any selector, affinity or volume that ties them there.");
                return self.warn(code, subject.at("spec.template.spec"), cause, fix);
            }
        }
    }

    pub(super) fn examine_budgets(&mut self, subjects: &[Subject]) {
        let (state, stage) = (self.evidence.after, self.evidence.stage);
        let (behaviour, registry) = (self.evidence.platform.behaviour(), stage.sandbox.registry());
        let locate = |api_version: &str, kind: &str| registry.locate(api_version, kind);
        let world = World { state, now: stage.now(), behaviour: &behaviour, locate: &locate };
        let drain = stage.drain.as_ref().filter(|drain| drain.next_attempt().is_some());
        let examined: BTreeSet<&Key> = subjects.iter().map(|subject| subject.key).collect();
        for budget in state.all(Resource::PodDisruptionBudgets) {
            let Budget { spec, status } = Budget::of(budget);
            let mut pods = Budget::pods(budget, state);
            pods.retain(|pod| muster_model::pod::is_active(pod));
            // A drain leaves a DaemonSet's pods alone. Those of one owner fare alike.
            let mut owners = BTreeSet::new();
            let evicted = pods.iter().filter(|pod| Drain::evicts(pod));
            let holds = drain.is_some_and(|drain| evicted.clone().any(|pod| pod.node == drain.node));
            let samples: Vec<_> = evicted
                .filter(|pod| owners.insert(&pod.meta.controller().map_or(&pod.meta.uid, |own| &own.uid)[..]))
                .collect();
            let is_examined = |pod: &&&Ref| workload::owning(pod).is_some_and(|key| examined.contains(&key));
            let is_concerned =
                holds || self.evidence.new.manifests.contains_key(&budget.key) || samples.iter().any(is_examined);
            if samples.is_empty() || !is_concerned {
                continue;
            }
            let rival =
                samples.iter().flat_map(|pod| budget::covering(pod, state)).find(|other| other.key != budget.key);
            if rival.is_some_and(|rival| rival.key > budget.key) {
                continue;
            }
            let is_absolute = matches!(spec.min_available, Some(IntOrString::Int(_)));
            let expected = if is_absolute { full_strength(&pods, state) } else { status.expected_pods };
            let is_relieved =
                status.desired_healthy == expected && samples.iter().all(|pod| surge::is_possible(pod, &world));
            let (cause, fix) = if let Some(rival) = rival {
                (
                    format!(
                        "It covers the same pods as {}, and a pod under two budgets cannot be evicted.",
                        rival.name()
                    ),
                    "Keep one budget for each pod.",
                )
            } else if expected > 0 && status.desired_healthy >= expected && !is_relieved {
                let cause = format!(
                    "It demands {} of {}, so no drain can evict any, and node upgrades hang.",
                    status.desired_healthy,
                    counted(expected, "pod")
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
