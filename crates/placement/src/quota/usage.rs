//! What one object counts for in a quota.

use muster_model::{Quantity, Requirement, Resource, Text};
use serde::Deserialize;
use serde_json::Value;

use crate::fit::{Affinity, PodTerm};
use crate::resources::{Amounts, PodResources, Requirements};

const CLASS_DOMAIN: &str = ".storageclass.storage.k8s.io/";

/// The kind of object that counts towards the quota entry `name`.
pub fn source(name: &str) -> Resource {
    match name {
        _ if name.starts_with("count/") => Resource::named(&name["count/".len()..]),
        _ if name == "requests.storage" || name.contains(CLASS_DOMAIN) => Resource::PersistentVolumeClaims,
        "services.nodeports" | "services.loadbalancers" => Resource::Services,
        "configmaps"
        | "secrets"
        | "services"
        | "replicationcontrollers"
        | "resourcequotas"
        | "persistentvolumeclaims" => Resource::named(name),
        _ => Resource::Pods,
    }
}

/// Under every name that a quota could limit.
pub fn usage(resource: &Resource, object: &Value) -> Amounts {
    let (one, spec) = (Quantity::from_units(1), &object["spec"]);
    let mut used = Amounts::from([(format!("count/{resource}").into(), one)]);
    if matches!(object["status"]["phase"].as_str(), Some("Succeeded" | "Failed")) && *resource == Resource::Pods {
        return used;
    }
    let mut count = |name: String, amount| used.insert(name.into(), amount);
    count(resource.to_string(), one);
    match resource {
        Resource::Pods => {
            let resources = PodResources::deserialize(spec).unwrap_or_default();
            for (name, amount) in resources.requests() {
                count(format!("requests.{name}"), amount);
                if !name.contains('/') {
                    count(name.into(), amount);
                }
            }
            for (name, amount) in resources.limits() {
                count(format!("limits.{name}"), amount);
            }
        }
        Resource::Services => {
            let is_balancer = spec["type"] == "LoadBalancer";
            let allocates =
                spec["type"] == "NodePort" || (is_balancer && spec["allocateLoadBalancerNodePorts"] != false);
            let ports = spec["ports"].as_array().into_iter().flatten();
            let node_ports = ports.filter(|port| allocates || port.get("nodePort").is_some()).count();
            count("services.nodeports".into(), Quantity::from_units(node_ports as i64));
            count("services.loadbalancers".into(), Quantity::from_units(is_balancer.into()));
        }
        Resource::PersistentVolumeClaims => {
            let size = Quantity::deserialize(&spec["resources"]["requests"]["storage"]).unwrap_or_default();
            count("requests.storage".into(), size);
            if let Some(class) = spec["storageClassName"].as_str() {
                count(format!("{class}{CLASS_DOMAIN}requests.storage"), size);
                count(format!("{class}{CLASS_DOMAIN}persistentvolumeclaims"), one);
            }
        }
        _ => {}
    }
    used
}

/// `scope.key` is the scope's name.
pub fn is_in_scope(scope: &Requirement, resource: &Resource, object: &Value) -> bool {
    let spec = &object["spec"];
    let named = |field: &str| scope.admits(spec[field].as_str().filter(|name| !name.is_empty()));
    match (resource, scope.key.as_str()) {
        (Resource::Pods, "Terminating") => spec.get("activeDeadlineSeconds").is_some(),
        (Resource::Pods, "NotTerminating") => spec.get("activeDeadlineSeconds").is_none(),
        (Resource::Pods, "BestEffort") => object["status"]["qosClass"] == "BestEffort",
        (Resource::Pods, "NotBestEffort") => object["status"]["qosClass"] != "BestEffort",
        (Resource::Pods, "PriorityClass") => named("priorityClassName"),
        (Resource::Pods, "CrossNamespacePodAffinity") => {
            let affinity = Affinity::deserialize(&spec["affinity"]).unwrap_or_default();
            let crosses = |term: &PodTerm| !term.namespaces.is_empty() || term.namespace_selector.is_some();
            [affinity.pod_affinity, affinity.pod_anti_affinity].iter().any(|rules| {
                rules.required.iter().chain(rules.preferred.iter().map(|one| &one.pod_affinity_term)).any(crosses)
            })
        }
        (Resource::PersistentVolumeClaims, "VolumeAttributesClass") => named("volumeAttributesClassName"),
        _ => false,
    }
}

/// A quota on CPU or memory needs every container to state it. This lists those that do not.
pub fn unstated(hard: &Amounts, pod: &Value) -> Vec<String> {
    let pod = PodResources::deserialize(&pod["spec"]).unwrap_or_default();
    let complaint = |entry: &Text| {
        let (side, name) = entry.split_once('.').unwrap_or(("requests", entry));
        let states = |own: &Requirements| if side == "limits" { &own.limits } else { &own.requests }.contains_key(name);
        let containers = pod.containers.iter().chain(&pod.init_containers);
        let mut silent: Vec<_> =
            containers.filter(|one| !states(&one.resources)).map(|one| one.name.as_str()).collect();
        silent.sort_unstable();
        let is_needed = matches!(name, "cpu" | "memory") && !states(&pod.resources);
        (is_needed && !silent.is_empty()).then(|| format!("{entry} for: {}", silent.join(",")))
    };
    hard.keys().filter_map(complaint).collect()
}
