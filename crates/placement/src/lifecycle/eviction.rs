//! Removes the pods that may not stay: from a node with a `NoExecute` taint, and from one that no longer exists.

use std::collections::BTreeMap;
use std::time::Duration;

use muster_model::pod::Health;
use muster_model::{Change, Controller, Key, Object, Plan, Ref, Resource, Time, World};

use super::status_of;
use crate::fit::{Effect, NodeRules, NodeSpec, Taint};
use crate::status::disrupted;

/// Set by an administrator who knows that the machine is off.
const OUT_OF_SERVICE: &str = "node.kubernetes.io/out-of-service";
/// How long a pod waits for its node to register, or to register again.
const MISSING_NODE_GRACE: Duration = Duration::from_secs(40);

#[derive(Clone, Copy, PartialEq)]
enum Threat {
    Taint,
    MissingNode,
}

#[derive(Default)]
pub struct Evictions {
    /// When each countdown began. A restart starts them afresh, so time that the server was down does not count.
    countdowns: BTreeMap<Key, (Threat, Time)>,
}

fn evicting_taints(node: &Object) -> impl Iterator<Item = &Taint> {
    NodeSpec::of(node).taints.iter().filter(|taint| taint.effect == Effect::NoExecute || taint.key == OUT_OF_SERVICE)
}

fn is_safe(node: Option<&Ref>) -> bool {
    node.is_some_and(|node| evicting_taints(node).next().is_none())
}

impl Controller for Evictions {
    fn name(&self) -> &'static str {
        "taint-eviction-controller"
    }

    fn notice(&mut self, change: &Change, world: &World, wake: &mut Vec<Key>) {
        match change.resource() {
            Resource::Nodes if !(is_safe(change.before.as_ref()) && is_safe(change.after())) => {
                wake.extend(world.state.pods_on(&change.key().name).map(|pod| pod.key.clone()));
            }
            Resource::Pods if change.after().is_none() => _ = self.countdowns.remove(change.key()),
            Resource::Pods if !change.object.node.is_empty() => {
                let is_safe = is_safe(world.state.find(Resource::Nodes, "", &change.object.node));
                wake.extend((!is_safe).then(|| change.key().clone()));
            }
            _ => {}
        }
    }

    fn plan(&mut self, key: &Key, world: &World) -> Plan {
        let (mut plan, now) = (Plan::default(), world.now);
        let running = self.countdowns.remove(key);
        let Some(pod) = world.state.get(key).filter(|pod| !pod.node.is_empty()) else { return plan };
        let node = world.state.find(Resource::Nodes, "", &pod.node);
        let (threat, patience) = match node {
            _ if pod.meta.deletion_grace_period_seconds == Some(0) => return plan,
            None => (Threat::MissingNode, MISSING_NODE_GRACE),
            Some(node) if pod.meta.is_deleting() => {
                if status_of(node, "Ready") != "True" && evicting_taints(node).any(|taint| taint.key == OUT_OF_SERVICE)
                {
                    plan.delete_now(pod);
                }
                return plan;
            }
            Some(node) => match tolerated_for(pod, node) {
                Some(patience) => (Threat::Taint, patience),
                None => return plan,
            },
        };
        let since = running.filter(|(running, _)| *running == threat).map_or(now, |(_, since)| since);
        self.countdowns.insert(key.clone(), (threat, since));
        if now < since + patience {
            plan.wake_by(since + patience);
        } else if threat == Threat::Taint {
            let message = "Taint manager: deleting due to NoExecute taint";
            disrupted(pod, "DeletionByTaintManager", message, now).write(pod, &mut plan);
            plan.delete(pod);
            plan.normal(
                pod,
                "TaintManagerEviction",
                format!("Marking for deletion Pod {}/{}", key.namespace, key.name),
            );
        } else {
            if !Health::of(pod).has_ended() {
                let mut status = disrupted(pod, "DeletionByPodGC", "PodGC: node no longer exists", now);
                status.set("phase", "Failed");
                status.write(pod, &mut plan);
            }
            plan.delete_now(pod);
        }
        plan
    }
}

/// `None` is for ever. Of several tolerations for one taint, the first counts.
fn tolerated_for(pod: &Object, node: &Object) -> Option<Duration> {
    let mut taints = evicting_taints(node).filter(|taint| taint.effect == Effect::NoExecute).peekable();
    taints.peek()?;
    let tolerations = NodeRules::of(pod).tolerations;
    let seconds = taints.filter_map(|taint| {
        let toleration = tolerations.iter().find(|toleration| toleration.tolerates(taint));
        toleration.map_or(Some(0), |toleration| toleration.toleration_seconds)
    });
    Some(Duration::from_secs(seconds.min()?.try_into().unwrap_or(0)))
}
