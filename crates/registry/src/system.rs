use muster_model::Resource;
use muster_model::well_known::NODE_LEASE_NAMESPACE;
use serde_json::{Value, json};

/// What every cluster has from the start.
pub fn system_objects() -> Vec<(Resource, Value)> {
    let namespaces = ["default", "kube-system", "kube-public", NODE_LEASE_NAMESPACE]
        .map(|name| (Resource::Namespaces, json!({"metadata": {"name": name}})));
    let priorities = [("cluster", 2_000_000_000), ("node", 2_000_001_000)].map(|(scope, value)| {
        let name = format!("system-{scope}-critical");
        let description = format!("For pods that the {scope} cannot do without.");
        (Resource::PriorityClasses, json!({"metadata": {"name": name}, "value": value, "description": description}))
    });
    namespaces.into_iter().chain(priorities).collect()
}
