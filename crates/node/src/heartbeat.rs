//! How a node tells the cluster that it is alive and well.

use std::time::Duration;

use muster_model::well_known::NODE_LEASE_NAMESPACE;
use muster_model::{Condition, Ref, Resource, State, Time, Write};
use serde_json::json;

use crate::status::NodeStatus;

pub const PERIOD: Duration = Duration::from_secs(10);
/// What a Node gives as its `kubeletVersion`.
pub const VERSION: &str = "v1.34.3+muster";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Pressure {
    pub memory: bool,
    pub disk: bool,
}

pub fn renew_lease(node: &Ref, state: &State, now: Time) -> Write {
    let spec = json!({"holderIdentity": node.name(), "leaseDurationSeconds": 40, "renewTime": now.with_micros()});
    let owners = json!([{"apiVersion": "v1", "kind": "Node", "name": node.name(), "uid": node.meta.uid}]);
    match state.find(Resource::Leases, NODE_LEASE_NAMESPACE, node.name()) {
        Some(lease) => Write::Patch {
            object: lease.clone(),
            patch: json!({"metadata": {"ownerReferences": owners}, "spec": spec}),
        },
        None => {
            let metadata = json!({"name": node.name(), "namespace": NODE_LEASE_NAMESPACE, "ownerReferences": owners});
            Write::Create { resource: Resource::Leases, object: json!({"metadata": metadata, "spec": spec}) }
        }
    }
}

/// The node's conditions as they should be. One that is right already is left alone, and so are other writers'.
pub fn conditions(node: Option<&Ref>, pressure: Pressure, now: Time) -> Vec<Condition> {
    let memory = match pressure.memory {
        true => ("KubeletHasInsufficientMemory", "the node is short of memory"),
        false => ("KubeletHasSufficientMemory", "the node has enough memory"),
    };
    let disk = match pressure.disk {
        true => ("KubeletHasDiskPressure", "the node is short of disk space"),
        false => ("KubeletHasNoDiskPressure", "the node has enough disk space"),
    };
    let mut conditions = node.map(|node| NodeStatus::of(node).conditions.clone()).unwrap_or_default();
    for (kind, holds, (reason, message)) in [
        ("MemoryPressure", pressure.memory, memory),
        ("DiskPressure", pressure.disk, disk),
        ("PIDPressure", false, ("KubeletHasSufficientPID", "the node has enough process ids")),
        ("Ready", true, ("KubeletReady", "the node is ready for pods")),
    ] {
        let last_heartbeat_time = Some(now.whole_seconds());
        let condition = Condition { last_heartbeat_time, ..Condition::new(kind, holds, reason, message, now) };
        if Condition::find(&conditions, kind).is_none_or(|stored| stored.status != condition.status) {
            condition.set_in(&mut conditions);
        }
    }
    conditions
}
