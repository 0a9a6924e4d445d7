//! The Node object of this machine.

use muster_model::well_known::HOSTNAME_LABEL;
use muster_model::{ApiError, Ref, Resource, Write};
use muster_node::heartbeat::{self, Pressure};
use serde_json::{Value, json};

use crate::host::{Host, now};

const VOLUMES_PATH: &str = "muster.dev/volumes-path";

/// Writes whatever is missing or wrong, and nothing else. Labels, taints and resources that others added stay.
pub async fn register(host: &Host, pressure: Pressure) -> Result<(), ApiError> {
    // The metadata and the status are two writes, and either may meet another writer's.
    for _ in 0..5 {
        let Some(write) = correction(host, stored(host).as_ref(), pressure) else { break };
        match host.control.submit(write).await {
            Err(error) if error.code != 409 => return Err(error),
            _ => {}
        }
    }
    Ok(())
}

pub fn stored(host: &Host) -> Option<Ref> {
    host.control.state().find(Resource::Nodes, "", &host.machine.name).cloned()
}

fn correction(host: &Host, node: Option<&Ref>, pressure: Pressure) -> Option<Write> {
    let machine = &host.machine;
    let mut metadata = json!({
        "name": machine.name,
        "annotations": {VOLUMES_PATH: host.volumes_path().to_string_lossy()},
        "labels": {
            "beta.kubernetes.io/arch": machine.architecture,
            "beta.kubernetes.io/os": "linux",
            "kubernetes.io/arch": machine.architecture,
            HOSTNAME_LABEL: machine.name,
            "kubernetes.io/os": "linux",
            muster_network::BALANCER_LABEL: "true",
        },
    });
    overlay(&mut metadata["labels"], json!(host.labels));
    let spec = json!({"podCIDR": host.network.share(), "podCIDRs": [host.network.share()]});
    let status = json!({
        "addresses": [{"type": "InternalIP", "address": host.ip}, {"type": "Hostname", "address": machine.name}],
        "allocatable": machine.allocatable,
        "capacity": machine.capacity,
        "conditions": heartbeat::conditions(node, pressure, now()),
        "nodeInfo": machine.info,
    });
    let Some(node) = node else {
        return Some(Write::Create {
            resource: Resource::Nodes,
            object: json!({"metadata": metadata, "spec": spec, "status": status}),
        });
    };
    let mut stored = node.to_value();
    if overlay(&mut stored["status"], status) {
        return Some(Write::status(node, &stored["status"]));
    }
    if stored["spec"].get("podCIDR").is_none() {
        return Some(Write::Patch { object: node.clone(), patch: json!({"metadata": metadata, "spec": spec}) });
    }
    let patch = json!({"metadata": metadata});
    overlay(&mut stored["metadata"], metadata).then(|| Write::Patch { object: node.clone(), patch })
}

/// Lays `own` over `stored`, key by key, and tells whether that changed anything.
fn overlay(stored: &mut Value, own: Value) -> bool {
    match (stored, own) {
        (Value::Object(stored), Value::Object(own)) => {
            let changes = own.into_iter().map(|(key, value)| overlay(stored.entry(key).or_insert(Value::Null), value));
            changes.filter(|changed| *changed).count() > 0
        }
        (stored, own) => std::mem::replace(stored, own) != *stored,
    }
}
