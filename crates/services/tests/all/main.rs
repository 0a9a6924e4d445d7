//! The controllers and tables against the real write path.

mod controllers;
mod tables;

use muster_engine::Sandbox;
use muster_model::{Ref, Resource, Write};
use serde_json::{Value, json};

fn sandbox() -> Sandbox {
    Sandbox::new(muster_services::controllers())
}

/// Selects `app=NAME` and has port 80, as far as `extra` does not say otherwise.
fn service(cluster: &mut Sandbox, name: &str, extra: Value) -> Ref {
    let mut spec = json!({"selector": {"app": name}, "ports": [{"port": 80}]});
    extra.as_object().unwrap().iter().for_each(|(field, value)| spec[field] = value.clone());
    spec.as_object_mut().unwrap().retain(|_, value| !value.is_null());
    cluster.apply(json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": name}, "spec": spec})).unwrap()
}

/// Pod `pN` has the address 10.244.1.N. It calls its port `http`, and the host name `pN` in the subdomain `web`.
fn pod(cluster: &mut Sandbox, number: u8, app: &str, port: u16, is_ready: bool) -> Ref {
    let name = format!("p{number}");
    let container = json!({"name": "app", "image": "app", "ports": [{"name": "http", "containerPort": port}]});
    let spec = json!({"nodeName": "node", "hostname": name, "subdomain": "web", "containers": [container]});
    let metadata = json!({"name": name, "labels": {"app": app}});
    let object = cluster.apply(json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})).unwrap();
    let conditions = json!([{"type": "Ready", "status": if is_ready { "True" } else { "False" }}]);
    let status = json!({"phase": "Running", "podIP": format!("10.244.1.{number}"), "conditions": conditions});
    cluster.perform(Write::status(&object, status)).unwrap().object
}

fn delete(cluster: &mut Sandbox, object: &Ref, grace: i64) {
    let options = muster_model::DeleteOptions { grace_period_seconds: Some(grace), ..Default::default() };
    cluster.perform(Write::Delete { object: object.clone(), options }).unwrap();
}

/// Once the controllers are done.
fn all(cluster: &mut Sandbox, resource: Resource) -> Vec<Value> {
    cluster.run_for(2);
    cluster.state().all(resource).map(|object| object.to_value()).collect()
}
