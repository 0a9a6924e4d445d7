//! When a node is short of memory or disk, and which pod has to go.

use std::cmp::Reverse;

use muster_model::{Object, Quantity, Ref};
use muster_placement::resources::PodResources;
use serde::Deserialize;

/// The priority of `system-cluster-critical`. Such pods are never evicted.
const CRITICAL: i64 = 2_000_000_000;
const LEAST_MEMORY: u64 = 100 << 20;
const LEAST_DISK: u64 = 1 << 30;
/// A pod with less than this on disk did not fill it, and its going would not help.
const NOTABLE_DISK_USE: u64 = 32 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scarce {
    Memory,
    Disk,
}

/// In bytes.
#[derive(Clone, Copy, Debug, Default)]
pub struct Supply {
    pub total: u64,
    pub available: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
enum Qos {
    #[default]
    BestEffort,
    Burstable,
    #[serde(other)]
    Guaranteed,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Standing {
    spec: Priority,
    status: Class,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Priority {
    priority: i64,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Class {
    qos_class: Qos,
}

impl Scarce {
    fn resource(self) -> &'static str {
        match self {
            Self::Memory => "memory",
            Self::Disk => "ephemeral-storage",
        }
    }

    /// 100 MiB of memory. Of a disk, a tenth but at most 1 GiB: 500 MiB of 5 GiB, and 1 GiB of 2 TiB.
    pub fn threshold(self, supply: Supply) -> u64 {
        match self {
            Self::Memory => LEAST_MEMORY,
            Self::Disk => LEAST_DISK.min(supply.total / 10),
        }
    }

    pub fn is_short(self, supply: Supply) -> bool {
        supply.available < self.threshold(supply)
    }

    /// Of pods and the bytes that they use: first those above their request, then by QoS class, then the lowest
    /// priority, then the one furthest above its request. Gives the message for its status too.
    pub fn victim(self, supply: Supply, uses: &[(Ref, u64)]) -> Option<(&Ref, String)> {
        let ranked = uses.iter().filter_map(|(pod, used)| {
            let Standing { spec: Priority { priority }, status: Class { qos_class } } = pod.parse();
            let request = PodResources::of(pod).requests().get(self.resource()).map_or(0, |amount| amount.units());
            let excess = i128::from(*used) - i128::from(request);
            let spared = priority >= CRITICAL || (self == Self::Disk && (excess <= 0 || *used < NOTABLE_DISK_USE));
            (!spared).then_some(((excess <= 0, qos_class, priority, Reverse(excess)), pod, *used))
        });
        let (_, pod, used) = ranked.min_by_key(|(rank, ..)| *rank)?;
        let [threshold, available, used] = [self.threshold(supply), supply.available, used].map(kibibytes);
        let figures = format!("Threshold quantity: {threshold}, available: {available}. The pod was using {used}.");
        Some((pod, format!("The node was low on resource: {}. {figures}", self.resource())))
    }
}

fn kibibytes(bytes: u64) -> Quantity {
    Quantity::from_bytes((bytes & !1023).try_into().unwrap_or(i64::MAX))
}

/// The order in which the kernel kills, should it run out of memory first. A Burstable container that requests a
/// quarter of the node's memory gets 750.
pub fn oom_score_adjustment(pod: &Object, request: u64, node_memory: u64) -> i32 {
    let Standing { spec: Priority { priority }, status: Class { qos_class } } = pod.parse();
    match qos_class {
        _ if priority > CRITICAL => -997,
        Qos::Guaranteed => -997,
        Qos::BestEffort => 1000,
        Qos::Burstable => 1000 - (request.saturating_mul(1000) / node_memory.max(1)).clamp(1, 997) as i32,
    }
}

#[cfg(test)]
mod tests {
    use muster_model::Resource;
    use serde_json::json;

    use super::*;

    fn pod(name: &str, class: &str, priority: i64, request: &str, mebibytes: u64) -> (Ref, u64) {
        let spec = json!({"priority": priority, "containers": [{"resources": {"requests": {"memory": request}}}]});
        let pod = json!({"metadata": {"name": name}, "spec": spec, "status": {"qosClass": class}});
        (Object::encode(Resource::Pods, pod, 1), mebibytes << 20)
    }

    fn order(scarce: Scarce, mut uses: Vec<(Ref, u64)>) -> String {
        let mut order = String::new();
        while let Some(victim) = scarce.victim(Supply::default(), &uses).map(|(pod, _)| pod.clone()) {
            order.push_str(victim.name());
            uses.retain(|(pod, _)| pod.key != victim.key);
        }
        order
    }

    #[test]
    fn pods_go_by_excess_class_and_priority_and_a_full_disk_spares_the_innocent() {
        let uses = vec![
            pod("f", "Guaranteed", 0, "1Gi", 900),
            pod("e", "Burstable", 0, "1Gi", 800),
            pod("d", "Burstable", 0, "10Mi", 700),
            pod("c", "BestEffort", 5, "0", 600),
            pod("b", "BestEffort", 0, "0", 1),
            pod("a", "BestEffort", 0, "0", 50),
            pod("x", "BestEffort", CRITICAL, "0", 999),
        ];
        assert_eq!(order(Scarce::Memory, uses.clone()), "abcdef");
        assert_eq!(order(Scarce::Disk, uses.clone()), "acedf");
        assert_eq!(oom_score_adjustment(&uses[1].0, 1, 4), 750);
    }
}
