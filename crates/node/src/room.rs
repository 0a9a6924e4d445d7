//! Admission: a pod that is bound to a node without the scheduler may not fit there.

use std::collections::BTreeMap;
use std::sync::Arc;

use muster_model::{Object, Quantity, Text};
use muster_placement::fit::NodeRules;
use muster_placement::resources::{HostPort, PodResources};
use serde::Deserialize;

use crate::protocol::Refusal;
use crate::status::NodeStatus;

/// What one node has set aside, by pod uid.
#[derive(Default)]
pub struct Room {
    claims: BTreeMap<Text, Arc<Claim>>,
}

#[derive(Default, Deserialize)]
#[serde(from = "PodResources")]
struct Claim {
    requests: Box<[(Text, Quantity)]>,
    host_ports: Box<[HostPort]>,
}

impl From<PodResources> for Claim {
    fn from(resources: PodResources) -> Self {
        let requests = resources.requests().into_iter().filter(|(_, amount)| !amount.is_zero());
        Self { requests: requests.collect(), host_ports: resources.host_ports().cloned().collect() }
    }
}

impl Claim {
    fn of(pod: &Object) -> Arc<Self> {
        pod.spec::<Arc<Self>>().clone()
    }

    fn amount(&self, resource: &str) -> Quantity {
        self.requests.iter().find(|(name, _)| name == resource).map_or(Quantity::ZERO, |(_, amount)| *amount)
    }
}

impl Room {
    /// Takes a pod that was admitted before a restart, whether or not it fits.
    pub fn keep(&mut self, pod: &Object) {
        self.claims.insert(pod.meta.uid.clone(), Claim::of(pod));
    }

    pub fn free(&mut self, pod: &Object) {
        self.claims.remove(&pod.meta.uid);
        if self.claims.is_empty() {
            // An emptied map keeps a block, and with it a whole page that pods have left.
            *self = Self::default();
        }
    }

    pub fn holds(&self, pod: &Object) -> bool {
        self.claims.contains_key(&pod.meta.uid)
    }

    /// Admits a pod, or gives one that is here already its new size.
    pub fn reserve(&mut self, pod: &Object, node: &Object) -> Result<(), Refusal> {
        let claim = Claim::of(pod);
        let allocatable = &NodeStatus::of(node).allocatable;
        let capacity = |name: &str| allocatable.get(name).copied().unwrap_or_default();
        let resizing = self.holds(pod);
        let others =
            || self.claims.iter().filter(|(uid, _)| !resizing || **uid != pod.meta.uid).map(|(_, claim)| claim);
        if !resizing {
            check_rules(pod, node)?;
            let clashes =
                |port: &HostPort| others().flat_map(|other| &other.host_ports).any(|held| held.clashes_with(port));
            if claim.host_ports.iter().any(clashes) {
                return Err(failed_predicate(
                    "NodePorts",
                    "node(s) didn't have free ports for the requested pod ports",
                ));
            }
            let count = Quantity::from_units(self.claims.len() as i64);
            check_amount("pods", Quantity::from_units(1), count, capacity("pods"), false)?;
        }
        for (name, amount) in &claim.requests {
            check_amount(name, *amount, others().map(|other| other.amount(name)).sum(), capacity(name), resizing)?;
        }
        self.claims.insert(pod.meta.uid.clone(), claim);
        Ok(())
    }
}

fn check_rules(pod: &Object, node: &Object) -> Result<(), Refusal> {
    let rules = pod.spec::<NodeRules>();
    if !rules.selects(node) {
        return Err(failed_predicate("NodeAffinity", "node(s) didn't match Pod's node affinity/selector"));
    }
    match rules.evicting_taint(node) {
        Some(_) => Err(failed_predicate("TaintToleration", "node(s) had taints that the pod didn't tolerate")),
        None => Ok(()),
    }
}

fn failed_predicate(reason: &'static str, why: &str) -> Refusal {
    Refusal { reason, message: format!("Predicate {reason} failed: {why}"), hopeless: true }
}

fn check_amount(
    name: &str,
    asked: Quantity,
    used: Quantity,
    capacity: Quantity,
    resizing: bool,
) -> Result<(), Refusal> {
    if used + asked <= capacity {
        return Ok(());
    }
    let hopeless = asked > capacity;
    let [asked, used, capacity] =
        [asked, used, capacity].map(if name == "cpu" { Quantity::millis } else { Quantity::units });
    let message = if resizing && hopeless {
        format!("Node didn't have enough capacity: {name}, requested: {asked}, capacity: {capacity}")
    } else {
        format!("Node didn't have enough resource: {name}, requested: {asked}, used: {used}, capacity: {capacity}")
    };
    let reason = match name {
        "cpu" => "OutOfcpu",
        "memory" => "OutOfmemory",
        "pods" => "OutOfpods",
        "ephemeral-storage" => "OutOfephemeral-storage",
        _ => "UnexpectedAdmissionError",
    };
    Err(Refusal { reason, message, hopeless })
}
