//! Listens for each node's heartbeat, and decides which nodes to give up on.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use muster_model::pod::Health;
use muster_model::well_known::{NODE_LEASE_NAMESPACE, ZONE_LABEL};
use muster_model::{Change, Condition, Controller, Key, Object, Plan, Ref, Resource, Text, Time, World};

use super::taints::{self, is_evacuating};
use super::{condition, status_of};
use crate::status::StatusEdit;

/// A node that has been silent for this long is unreachable.
const GRACE: Duration = Duration::from_secs(50);
/// One that has missed its heartbeats for this long already counts towards a mass failure.
const DOUBT: Duration = Duration::from_secs(30);
/// A check that comes this late shows that the server was not running, and so could not have heard anyone.
const OVERSLEPT: Duration = Duration::from_secs(15);
const EVACUATION_INTERVAL: Duration = Duration::from_secs(10);
/// The pace while most nodes of a zone larger than [`SMALL_ZONE`] are down. A smaller one stops.
const SLOW_EVACUATION_INTERVAL: Duration = Duration::from_secs(100);
const SMALL_ZONE: usize = 50;

#[derive(Default)]
pub struct NodeHealth {
    /// By this server's clock, and never before its start: a node's own clock and earlier silence prove nothing.
    heard: BTreeMap<Text, Time>,
    /// Nodes that stopped being ready, and may have pods that still claim to be.
    fallen: BTreeSet<Text>,
    /// By zone, for as long as it can hold up the next one.
    last_evacuation: BTreeMap<Text, Time>,
}

/// The decision about evacuations, which concerns all nodes at once.
fn cluster_key() -> Key {
    Key::new(Resource::Nodes, "", "")
}

fn is_down(node: &Object) -> bool {
    matches!(status_of(node, "Ready"), "False" | "Unknown")
}

impl Controller for NodeHealth {
    fn name(&self) -> &'static str {
        "node-controller"
    }

    fn notice(&mut self, change: &Change, world: &World, wake: &mut Vec<Key>) {
        let name = &change.key().name;
        match (change.resource(), change.after()) {
            (Resource::Leases, Some(lease)) if lease.namespace() == NODE_LEASE_NAMESPACE => {
                self.heard.entry(name.clone()).and_modify(|heard| *heard = world.now);
            }
            (Resource::Nodes, None) => {
                self.heard.remove(name);
                self.fallen.remove(name);
                wake.extend([change.key().clone(), cluster_key()]);
            }
            (Resource::Nodes, Some(node)) => {
                let pulse = |node| condition(node, "Ready").map(|ready| (ready.last_heartbeat_time, &ready.status));
                let is_alive = status_of(node, "Ready") != "Unknown";
                if change.before.as_ref().is_none_or(|before| is_alive && pulse(before) != pulse(node)) {
                    self.heard.insert(name.clone(), world.now);
                }
                let was_down = change.before.as_ref().map(|before| is_down(before));
                if is_down(node) && was_down != Some(true) {
                    self.fallen.insert(name.clone());
                }
                wake.push(node.key.clone());
                wake.extend((was_down != Some(is_down(node))).then(cluster_key));
            }
            _ => {}
        }
    }

    fn plan(&mut self, key: &Key, world: &World) -> Plan {
        let mut plan = Plan::default();
        if *key == cluster_key() {
            self.plan_evacuations(world, &mut plan);
        } else if let Some(node) = world.state.get(key) {
            self.check_silence(node, world.now, &mut plan);
            taints::plan(node, is_evacuating(node), world.now, &mut plan);
            self.doubt_pods(node, world, &mut plan);
        }
        plan
    }
}

impl NodeHealth {
    fn check_silence(&mut self, node: &Ref, now: Time, plan: &mut Plan) {
        let Some(heard) = self.heard.get_mut(node.name()).filter(|_| status_of(node, "Ready") != "Unknown") else {
            return;
        };
        if now.since(*heard) > GRACE + OVERSLEPT {
            *heard = now;
        }
        if now < *heard + GRACE {
            return plan.wake_by(*heard + GRACE);
        }
        let mut status = StatusEdit::of(node);
        for kind in ["Ready", "MemoryPressure", "DiskPressure", "PIDPressure"] {
            let last = condition(node, kind);
            let (reason, message) = match last {
                Some(_) => ("NodeStatusUnknown", "Kubelet stopped posting node status."),
                None => ("NodeStatusNeverUpdated", "Kubelet never posted node status."),
            };
            status.set_condition(Condition {
                status: "Unknown".into(),
                last_heartbeat_time: last.and_then(|last| last.last_heartbeat_time).or(Some(node.meta.created)),
                ..Condition::new(kind, false, reason, message, now)
            });
        }
        status.write(node, plan);
        plan.normal(node, "NodeNotReady", format!("Node {} status is now: NodeNotReady", node.name()));
    }

    /// Takes a fallen node's pods out of their Services.
    fn doubt_pods(&mut self, node: &Ref, world: &World, plan: &mut Plan) {
        if !self.fallen.remove(node.name()) || !is_down(node) {
            return;
        }
        for pod in world.state.pods_on(node.name()).filter(|pod| Health::of(pod).is_ready()) {
            if plan.steps.len() >= 2 * Plan::BATCH {
                self.fallen.insert(node.key.name.clone());
                return plan.wake_by(world.now);
            }
            let mut status = StatusEdit::of(pod);
            status.set_pod_condition(Condition::new("Ready", false, "", "", world.now));
            status.write(pod, plan);
            plan.warning(pod, "NodeNotReady", "Node is not ready");
        }
    }

    fn plan_evacuations(&mut self, world: &World, plan: &mut Plan) {
        let (mut zones, now) = (BTreeMap::<&str, Zone>::new(), world.now);
        let mut first_doubted = None::<Time>;
        for node in world.state.all(Resource::Nodes) {
            let name = node.meta.labels.get(ZONE_LABEL).filter(|_| !world.behaviour.cluster_wide_caution);
            let zone = zones.entry(name.unwrap_or_default()).or_default();
            zone.nodes += 1;
            if is_down(node) {
                zone.down.push(node);
            } else if let Some(heard) = self.heard.get(node.name()).filter(|heard| now.since(**heard) >= DOUBT) {
                zone.doubted += 1;
                first_doubted = Some(first_doubted.map_or(*heard, |first| first.min(*heard)));
            }
        }
        let is_blackout = zones.values().all(Zone::is_lost);
        zones.retain(|_, zone| !zone.down.is_empty());
        self.last_evacuation.retain(|_, last| now < *last + SLOW_EVACUATION_INTERVAL);
        if let Some(heard) = first_doubted.filter(|_| !zones.is_empty()) {
            plan.wake_by((heard + GRACE).max(now + Duration::from_secs(1)));
        }
        for (name, zone) in zones {
            let Some(interval) = zone.evacuation_interval().filter(|_| !is_blackout) else {
                zone.down
                    .iter()
                    .filter(|node| is_evacuating(node))
                    .for_each(|node| taints::plan(node, false, now, plan));
                continue;
            };
            let Some(next) = zone.down.iter().find(|node| !is_evacuating(node)) else { continue };
            let last = self.last_evacuation.entry(name.into()).or_insert(Time::EPOCH);
            if *last + interval <= now {
                taints::plan(next, true, now, plan);
                *last = now;
            }
            plan.wake_by(*last + interval);
        }
    }
}

/// Nodes that are judged together: on Kubernetes those of one zone, and on muster all.
#[derive(Default)]
struct Zone<'a> {
    nodes: usize,
    down: Vec<&'a Ref>,
    doubted: usize,
}

impl Zone<'_> {
    fn is_lost(&self) -> bool {
        self.down.len() + self.doubted == self.nodes
    }

    /// When most of a zone fails at once, the fault is more likely the network's. "Most" is at least three and 55%: 5 of
    /// 10 are evacuated one by one, and 6 of 10 not at all. All 10 are a lost zone, whose pods the others must take.
    fn evacuation_interval(&self) -> Option<Duration> {
        let failing = self.down.len() + self.doubted;
        if !self.is_lost() && failing >= 3 && failing * 100 >= self.nodes * 55 {
            (self.nodes > SMALL_ZONE).then_some(SLOW_EVACUATION_INTERVAL)
        } else {
            Some(EVACUATION_INTERVAL)
        }
    }
}
