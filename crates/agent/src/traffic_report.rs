//! Publishes what the node's proxy has applied and counted, in a Lease that exists only while there is something.

use std::sync::Arc;
use std::time::Duration;

use muster_model::{DeleteOptions, Resource, Write};
use muster_network::{PORTS_ANNOTATION, TrafficStatus};
use muster_services::split::{REPORT_ANNOTATION, lease_key};
use serde_json::json;

use crate::host::Host;
use crate::registration;

const RETRY: Duration = Duration::from_millis(200);

fn write(host: &Host, status: &TrafficStatus) -> Option<Write> {
    let key = lease_key(&host.machine.name);
    let stored = host.control.state().get(&key).cloned();
    if *status == TrafficStatus::default() {
        return stored.map(|object| Write::Delete { object, options: DeleteOptions::default() });
    }
    let owner = registration::stored(host).map(|node| node.as_controller());
    let annotations = json!({
        REPORT_ANNOTATION: json!(status.traffic).to_string(),
        PORTS_ANNOTATION: json!(status.ports).to_string(),
    });
    let metadata = json!({
        "namespace": key.namespace, "name": key.name, "annotations": annotations, "ownerReferences": Vec::from_iter(owner),
    });
    Some(match stored {
        Some(object) => Write::Patch { object, patch: json!({"metadata": metadata}) },
        None => Write::Create { resource: Resource::Leases, object: json!({"metadata": metadata}) },
    })
}

pub async fn run(host: Arc<Host>) {
    let mut statuses = host.network.traffic();
    loop {
        let due = statuses.borrow_and_update().as_ref().and_then(|status| write(&host, status));
        if let Some(due) = due
            && let Err(error) = host.control.submit(due).await
        {
            tracing::debug!("cannot report the node's traffic: {error}");
            tokio::time::sleep(RETRY).await;
        } else if statuses.changed().await.is_err() {
            return;
        }
    }
}
