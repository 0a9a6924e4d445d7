//! The taints that follow from a node's conditions.

use muster_model::{Object, Plan, Ref, Time};
use serde_json::json;

use super::status_of;
use crate::fit::{Effect, NodeSpec, Taint};

pub const UNSCHEDULABLE: &str = "node.kubernetes.io/unschedulable";
/// A condition, its status and the taint that it brings. The first two also evict.
const BY_CONDITION: [(&str, &str, &str); 6] = [
    ("Ready", "False", "node.kubernetes.io/not-ready"),
    ("Ready", "Unknown", "node.kubernetes.io/unreachable"),
    ("MemoryPressure", "True", "node.kubernetes.io/memory-pressure"),
    ("DiskPressure", "True", "node.kubernetes.io/disk-pressure"),
    ("PIDPressure", "True", "node.kubernetes.io/pid-pressure"),
    ("NetworkUnavailable", "True", "node.kubernetes.io/network-unavailable"),
];

/// Whether the node has a taint that drives pods off it for not being ready.
pub fn is_evacuating(node: &Object) -> bool {
    let is_ours = |taint: &Taint| BY_CONDITION[..2].iter().any(|(.., key)| taint.key == *key);
    NodeSpec::of(node).taints.iter().any(|taint| taint.effect == Effect::NoExecute && is_ours(taint))
}

pub fn plan(node: &Ref, evacuate: bool, now: Time, plan: &mut Plan) {
    let spec = NodeSpec::of(node);
    let mut managed = vec![(UNSCHEDULABLE, Effect::NoSchedule, spec.unschedulable)];
    for (kind, status, key) in BY_CONDITION {
        let holds = status_of(node, kind) == status;
        managed.push((key, Effect::NoSchedule, holds));
        managed.extend((kind == "Ready").then_some((key, Effect::NoExecute, holds && evacuate)));
    }
    let mut taints = spec.taints.clone();
    for (key, effect, wanted) in managed {
        let is_this = |taint: &Taint| taint.key == key && taint.effect == effect;
        if !wanted {
            taints.retain(|taint| !is_this(taint));
        } else if !taints.iter().any(is_this) {
            taints.push(Taint { key: key.into(), effect, time_added: Some(now), ..Taint::default() });
        }
    }
    if taints != spec.taints {
        plan.patch(node, json!({"spec": {"taints": taints}}));
    }
}
