//! What scheduling needs to know of a pod. Pods of one template share one decoded copy.

use std::collections::HashMap;
use std::sync::Arc;

use muster_model::{Ref, Selector, Text};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::crowd::Crowd;
use crate::fit::{NodeRules, PodAffinity, PodTerm};
use crate::resources::{HostPort, PodResources};
use crate::volumes::{ClaimUse, PodVolume};

/// A pod that has a node or wants one.
#[derive(Clone)]
pub struct Tenant {
    pub pod: Ref,
    pub shape: Arc<Shape>,
    pub claims: Box<[ClaimUse]>,
    /// `status.nominatedNodeName`.
    pub nominated: Text,
}

pub struct Shape {
    pub id: u64,
    /// For this scheduler, and not held back by a gate.
    pub schedulable: bool,
    pub priority: i64,
    pub may_preempt: bool,
    pub cpu_millis: i64,
    pub memory: i64,
    /// Ephemeral storage, huge pages and extended resources.
    pub other_requests: Vec<(Text, i64)>,
    pub ports: Vec<HostPort>,
    /// Without pod affinity, which is in `terms`.
    pub rules: Arc<NodeRules>,
    pub terms: Vec<Arc<Term>>,
    /// The pods that match every required affinity term: only they count for any of them.
    pub companions: Option<Arc<Crowd>>,
    pub spreads: Vec<Spread>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Pull {
    Requires,
    Forbids,
    /// Negative for anti-affinity.
    Prefers(i64),
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Term {
    pub crowd: Arc<Crowd>,
    pub topology: Text,
    pub pull: Pull,
}

pub struct Spread {
    pub crowd: Arc<Crowd>,
    pub topology: Text,
    pub scope: Arc<Scope>,
    pub hard: bool,
    pub max_skew: i64,
    pub min_domains: usize,
}

/// The nodes whose domains and pods count for a spread constraint.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Scope {
    pub rules: Arc<NodeRules>,
    pub honours_affinity: bool,
    pub honours_taints: bool,
    /// A node must have all of these labels.
    pub keys: Vec<Text>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Constraint {
    pub topology_key: Text,
    pub label_selector: Option<Selector>,
    when_unsatisfiable: Text,
    max_skew: i64,
    min_domains: usize,
    node_affinity_policy: Text,
    node_taints_policy: Text,
}

impl Constraint {
    pub fn is_hard(&self) -> bool {
        self.when_unsatisfiable != "ScheduleAnyway"
    }

    /// An empty selector counts no pod.
    pub fn crowd(&self, namespace: &str) -> Crowd {
        Crowd::in_namespace(namespace, self.label_selector.as_ref().filter(|selector| !selector.is_empty()))
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Wishes {
    pub topology_spread_constraints: Vec<Constraint>,
    scheduler_name: Text,
    scheduling_gates: Vec<serde::de::IgnoredAny>,
    priority: i64,
    preemption_policy: Text,
}

impl Shape {
    fn decode(id: u64, namespace: &str, spec: &[u8]) -> Self {
        let resources: PodResources = serde_json::from_slice(spec).unwrap_or_default();
        let mut rules: NodeRules = serde_json::from_slice(spec).unwrap_or_default();
        let wishes: Wishes = serde_json::from_slice(spec).unwrap_or_default();

        let together = std::mem::take(&mut rules.affinity.pod_affinity);
        let apart = std::mem::take(&mut rules.affinity.pod_anti_affinity);
        let rules = Arc::new(rules);
        let constraints = &wishes.topology_spread_constraints;
        let spread = |constraint: &Constraint| {
            let alike = constraints.iter().filter(|other| other.is_hard() == constraint.is_hard());
            Spread {
                crowd: Arc::new(constraint.crowd(namespace)),
                topology: constraint.topology_key.clone(),
                scope: Arc::new(Scope {
                    rules: rules.clone(),
                    honours_affinity: constraint.node_affinity_policy != "Ignore",
                    honours_taints: constraint.node_taints_policy == "Honor",
                    keys: alike.map(|other| other.topology_key.clone()).collect(),
                }),
                hard: constraint.is_hard(),
                max_skew: constraint.max_skew,
                min_domains: constraint.min_domains,
            }
        };

        let mut requests = resources.requests();
        let companions = together.required.iter().map(|term| Crowd::of_term(term, namespace)).reduce(Crowd::and);
        Self {
            id,
            schedulable: matches!(wishes.scheduler_name.as_str(), "" | super::NAME)
                && wishes.scheduling_gates.is_empty(),
            priority: wishes.priority,
            may_preempt: wishes.preemption_policy != "Never",
            cpu_millis: requests.remove("cpu").unwrap_or_default().millis(),
            memory: requests.remove("memory").unwrap_or_default().units(),
            other_requests: requests.into_iter().map(|(name, amount)| (name, amount.units())).collect(),
            ports: resources.host_ports().cloned().collect(),
            terms: [terms(&together, Pull::Requires, 1, namespace), terms(&apart, Pull::Forbids, -1, namespace)]
                .concat(),
            companions: companions.map(Arc::new),
            spreads: constraints.iter().map(spread).collect(),
            rules,
        }
    }
}

fn terms(affinity: &PodAffinity, required: Pull, sign: i64, namespace: &str) -> Vec<Arc<Term>> {
    let term = |term: &PodTerm, pull| {
        Arc::new(Term { crowd: Arc::new(Crowd::of_term(term, namespace)), topology: term.topology_key.clone(), pull })
    };
    let preferred = affinity.preferred.iter().map(|one| term(&one.pod_affinity_term, Pull::Prefers(sign * one.weight)));
    affinity.required.iter().map(|one| term(one, required)).chain(preferred).collect()
}

/// A struct of undecoded fields that serializes to just those that were there.
macro_rules! outline {
    ($name:ident { $($raw:ident),* ; $($rest:tt)* }) => {
        #[derive(Default, Serialize, Deserialize)]
        #[serde(default, rename_all = "camelCase")]
        struct $name<'a> {
            $(#[serde(borrow, skip_serializing_if = "Option::is_none")] $raw: Option<&'a RawValue>,)*
            $($rest)*
        }
    };
}

outline!(ContainerOutline { resources, ports, restart_policy; });
outline!(SpecOutline {
    affinity, node_selector, tolerations, topology_spread_constraints, overhead, resources, priority,
    preemption_policy, scheduler_name, scheduling_gates;
    containers: Vec<ContainerOutline<'a>>,
    init_containers: Vec<ContainerOutline<'a>>,
    #[serde(skip_serializing)]
    volumes: Vec<PodVolume>,
});

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Nomination {
    nominated_node_name: Text,
}

/// Shapes by their namespace and the text that they were decoded from.
#[derive(Default)]
pub struct Shapes {
    known: HashMap<(Text, Vec<u8>), Arc<Shape>>,
    made: u64,
    sweep_at: usize,
}

impl Shapes {
    #[cfg(test)]
    pub fn len(&self) -> usize {
        self.known.len()
    }

    /// Drops those that no pod has.
    pub fn sweep(&mut self) {
        self.known.retain(|_, shape| Arc::strong_count(shape) > 1);
        self.known.shrink_to_fit();
        self.sweep_at = 2 * self.known.len() + 64;
    }

    pub fn tenant(&mut self, pod: &Ref) -> Tenant {
        if self.known.len() > self.sweep_at {
            self.sweep();
        }
        let spec: SpecOutline = serde_json::from_slice(pod.spec_json()).unwrap_or_default();
        let status = pod.parse_status::<Nomination>();
        let text = serde_json::to_vec(&spec).unwrap_or_default();
        let shape = self.known.entry((pod.key.namespace.clone(), text)).or_insert_with_key(|(namespace, text)| {
            self.made += 1;
            Arc::new(Shape::decode(self.made, namespace, text))
        });
        Tenant {
            pod: pod.clone(),
            shape: shape.clone(),
            claims: spec.volumes.iter().filter_map(|volume| volume.claim(pod)).collect(),
            nominated: status.nominated_node_name,
        }
    }
}
