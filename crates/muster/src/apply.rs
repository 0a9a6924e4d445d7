//! `muster up --apply`.

use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use muster_cluster::Cluster;
use muster_engine::Sandbox;
use muster_model::{Object, Resource, User};
use muster_registry::{Registry, Request, Settings};

use crate::manifests::Manifest;

/// The trial has seen each definition established, so this only bounds the wait on a busy machine.
const DEFINITION_WAIT: Duration = Duration::from_secs(30);

/// The name that `kubectl apply --server-side` uses, so that it can take over from here without conflicts.
const MANAGER: &str = "kubectl";

/// Applies everything to a copy of the state, so that one bad manifest keeps all the others from being applied.
pub fn try_out(cluster: &Cluster, manifests: &[Manifest]) -> Result<()> {
    if manifests.is_empty() {
        return Ok(());
    }
    let registry = Registry::new(Settings::default(), 0);
    let mut sandbox = Sandbox::with(registry, cluster.state(), cluster.now(), vec![muster_housekeeping::definitions()]);
    for manifest in manifests {
        sandbox.apply(manifest.value.clone()).map_err(|error| manifest.blame(&error))?;
        sandbox.settle();
    }
    Ok(())
}

/// Prints a line for each object, with the addresses where a Service answers.
pub async fn apply(cluster: &Cluster, manifests: &[Manifest], node: Option<Ipv4Addr>) -> Result<()> {
    let user = Arc::new(User::master("admin"));
    for manifest in manifests {
        let (_, mut definitions) = cluster.follow(&[Resource::CustomResourceDefinitions]);
        let request = loop {
            match Request::apply(&cluster.catalog(), manifest.value.clone(), "default", user.clone(), MANAGER) {
                Ok(request) => break request,
                Err(_) if matches!(tokio::time::timeout(DEFINITION_WAIT, definitions.next()).await, Ok(Some(_))) => {}
                Err(error) => return Err(manifest.blame(&error)),
            }
        };
        let outcome = cluster.write(request).await.map_err(|error| manifest.blame(&error))?;
        for warning in &outcome.warnings {
            eprintln!("Warning: {}: {}", manifest.place(""), warning.escape_debug());
        }
        let object = &outcome.object;
        let urls = node.map(|node| urls(object, node)).unwrap_or_default();
        let answers = if urls.is_empty() { String::new() } else { format!(", and answers at {}", urls.join(" and ")) };
        println!("{}/{} is applied{answers}", object.kind.to_lowercase(), object.name().escape_debug());
    }
    Ok(())
}

fn urls(object: &Object, node: Ipv4Addr) -> Vec<String> {
    if object.key.resource != Resource::Services {
        return Vec::new();
    }
    let spec = &object.to_value()["spec"];
    let cluster_ip = spec["clusterIP"].as_str().and_then(|address| address.parse::<Ipv4Addr>().ok());
    let ports = spec["ports"].as_array().into_iter().flatten().filter(|port| port["protocol"] == "TCP");
    let address = |port: &serde_json::Value| match port["nodePort"].as_i64() {
        Some(node_port) => Some(format!("http://{node}:{node_port}")),
        None => Some(format!("http://{}:{}", cluster_ip?, port["port"])),
    };
    ports.filter_map(address).collect()
}
