//! Gives each namespace its default ServiceAccount and the cluster's CA certificate.

use muster_model::{Change, Controller, Key, Plan, Resource, World};
use serde_json::{Value, json};

const ACCOUNT: &str = "default";
const CA: &str = "kube-root-ca.crt";

pub(crate) struct Furnishing {
    ca_data: Value,
}

impl Furnishing {
    pub fn new(root_ca: &str) -> Self {
        Self { ca_data: json!({"ca.crt": root_ca}) }
    }
}

impl Controller for Furnishing {
    fn name(&self) -> &'static str {
        "namespace-furnisher"
    }

    fn notice(&mut self, change: &Change, _: &World, wake: &mut Vec<Key>) {
        let key = change.key();
        match (&key.resource, key.name.as_str()) {
            (Resource::Namespaces, _) => wake.push(key.clone()),
            (Resource::ServiceAccounts, ACCOUNT) | (Resource::ConfigMaps, CA) => {
                wake.push(Key::new(Resource::Namespaces, "", key.namespace.clone()));
            }
            _ => {}
        }
    }

    fn plan(&mut self, key: &Key, world: &World) -> Plan {
        let mut plan = Plan::default();
        if world.state.get(key).is_none_or(|namespace| namespace.meta.is_deleting()) {
            return plan;
        }
        if world.state.find(Resource::ServiceAccounts, &key.name, ACCOUNT).is_none() {
            plan.create(Resource::ServiceAccounts, json!({"metadata": {"namespace": key.name, "name": ACCOUNT}}));
        }
        let wanted = json!({"metadata": {"namespace": key.name, "name": CA}, "data": self.ca_data});
        match world.state.find(Resource::ConfigMaps, &key.name, CA) {
            None => plan.create(Resource::ConfigMaps, wanted),
            Some(found) if found.to_value()["data"] != self.ca_data => plan.update(found, wanted),
            Some(_) => {}
        }
        plan
    }
}
