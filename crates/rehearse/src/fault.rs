//! Faults of nodes. Those of the app are part of its script.

use std::collections::BTreeMap;
use std::time::Duration;

use muster_engine::Sandbox;
use muster_model::well_known::ZONE_LABEL;
use muster_model::{Key, Ref, Resource, State, Text, Time};
use muster_registry::Action;
use serde_json::json;

use crate::options::Fault;
use crate::render::words::counted;
use crate::report::Placement;
use crate::stage::Stage;

/// As `kubectl drain` waits after a refusal.
const RETRY: Duration = Duration::from_secs(5);

pub fn placement<'a>(pods: impl Iterator<Item = &'a Ref>, state: &State) -> Placement {
    let mut placement = Placement::default();
    for pod in pods.filter(|pod| muster_model::pod::is_active(pod) && !pod.node.is_empty()) {
        *placement.nodes.entry(pod.node.clone()).or_default() += 1;
    }
    for (node, count) in &placement.nodes {
        if let Some(zone) = state.find(Resource::Nodes, "", node).and_then(|node| node.meta.labels.get(ZONE_LABEL)) {
            *placement.zones.entry(zone.into()).or_default() += count;
        }
    }
    placement
}

/// Strikes where `placement` has the most pods, and says what happened.
pub fn strike(fault: Fault, placement: &Placement, stage: &mut Stage) -> Option<String> {
    let fullest = |counts: &BTreeMap<Text, i64>| {
        counts.iter().rev().max_by_key(|(_, count)| **count).map(|(name, _)| name.clone())
    };
    let (lost, what): (Vec<Text>, _) = match fault {
        Fault::NeverReady | Fault::BadImage => return None,
        Fault::Drain => {
            let node = fullest(&placement.nodes)?;
            let what = format!("the drain of node {node} begins");
            stage.drain = Some(Drain::begin(node, &mut stage.sandbox));
            return Some(what);
        }
        Fault::NodeLoss => fullest(&placement.nodes).map(|node| (vec![node.clone()], format!("node {node} dies")))?,
        Fault::ZoneLoss => {
            // Nodes without the label make one zone.
            let zone = fullest(&placement.zones);
            let nodes =
                stage.state().all(Resource::Nodes).filter(|node| node.meta.labels.get(ZONE_LABEL) == zone.as_deref());
            let nodes: Vec<_> = nodes.map(|node| node.key.name.clone()).collect();
            let what =
                format!("{} dies, with {}", zone.as_deref().unwrap_or("the only zone"), counted(nodes.len(), "node"));
            (nodes, what)
        }
    };
    for node in &lost {
        stage.fleet.set_silent(node, true);
        stage.watch.lose(node, stage.sandbox.state(), stage.sandbox.now());
    }
    Some(what)
}

/// `kubectl drain --ignore-daemonsets --force`.
pub struct Drain {
    pub node: Text,
    /// `None` once every eviction has been granted.
    retry_at: Option<Time>,
}

impl Drain {
    fn begin(node: Text, sandbox: &mut Sandbox) -> Self {
        _ = sandbox.patch(&Key::new(Resource::Nodes, "", node.clone()), json!({"spec": {"unschedulable": true}}));
        let mut drain = Self { node, retry_at: Some(sandbox.now()) };
        drain.go_on(sandbox);
        drain
    }

    pub fn next_attempt(&self) -> Option<Time> {
        self.retry_at
    }

    pub fn go_on(&mut self, sandbox: &mut Sandbox) {
        if self.retry_at.take_if(|time| *time <= sandbox.now()).is_none() {
            return;
        }
        let pods: Vec<Ref> = self.staying(sandbox.state()).cloned().collect();
        for pod in pods {
            let metadata = json!({"name": pod.name(), "namespace": pod.namespace()});
            let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": metadata});
            if sandbox.act(&pod.key, "eviction", Action::Create(eviction)).is_err() {
                self.retry_at = Some(sandbox.now() + RETRY);
            }
        }
    }

    /// The pods that are still to be evicted.
    pub fn staying<'a>(&self, state: &'a State) -> impl Iterator<Item = &'a Ref> + use<'a> {
        state.pods_on(&self.node).filter(|pod| Self::evicts(pod))
    }

    pub fn evicts(pod: &Ref) -> bool {
        !pod.meta.is_deleting() && pod.meta.controller().is_none_or(|owner| owner.kind != "DaemonSet")
    }
}
