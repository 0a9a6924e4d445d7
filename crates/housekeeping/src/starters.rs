use std::collections::BTreeMap;

use muster_model::{Change, Controller, Key, Plan, Resource, World};
use serde_json::{Value, json};

/// An object that every cluster starts with. It is built only when it must be written, so it costs no memory.
#[derive(Clone, Copy)]
pub struct Starter {
    /// As `plural.group`.
    pub resource: &'static str,
    /// Starters have no namespace.
    pub name: &'static str,
    /// Gives the object, which may leave out its name.
    pub build: fn() -> Value,
}

/// Creates [`Starter`]s while they are missing. A user may replace them with another edition, as charts do with the
/// Gateway API's definitions; one that nobody has changed follows an upgrade.
pub struct Starters(BTreeMap<Key, Starter>);

/// The version of muster that wrote a starter, and the generation that this gave it.
const WRITTEN: &str = "muster.dev/starter";

fn stamp(generation: i64) -> String {
    format!("{} {generation}", env!("CARGO_PKG_VERSION"))
}

impl Starter {
    fn key(&self) -> Key {
        Key::new(Resource::named(self.resource), "", self.name)
    }

    fn object(&self) -> Value {
        let mut object = (self.build)();
        let metadata = &mut object["metadata"];
        metadata["name"] = self.name.into();
        metadata["annotations"][WRITTEN] = stamp(1).into();
        // Owning one annotation keeps the other fields free: a server-side apply meets no conflict.
        let fields = json!({"f:metadata": {"f:annotations": {format!("f:{WRITTEN}"): {}}}});
        let api_version = object["apiVersion"].clone();
        object["metadata"]["managedFields"] = json!([{
            "manager": "muster", "operation": "Update", "apiVersion": api_version,
            "fieldsType": "FieldsV1", "fieldsV1": fields,
        }]);
        object
    }
}

impl Starters {
    pub fn new(starters: impl IntoIterator<Item = Starter>) -> Self {
        Self(starters.into_iter().map(|starter| (starter.key(), starter)).collect())
    }
}

impl Controller for Starters {
    fn name(&self) -> &'static str {
        "starter-keeper"
    }

    fn notice(&mut self, change: &Change, _: &World, wake: &mut Vec<Key>) {
        let changed = change.key();
        let is_founding =
            change.before.is_none() && changed.resource == Resource::Namespaces && changed.name == "default";
        let is_definition = changed.resource == Resource::CustomResourceDefinitions;
        if is_founding || is_definition || self.0.contains_key(changed) {
            let concerned = |key: &&Key| is_founding || *key == changed || key.resource.as_str() == changed.name;
            wake.extend(self.0.keys().filter(concerned).cloned());
        }
    }

    fn plan(&mut self, key: &Key, world: &World) -> Plan {
        let mut plan = Plan::default();
        let Some(starter) = self.0.get(key) else { return plan };
        let Some(found) = world.state.get(key) else {
            let object = starter.object();
            let text = |field: &str| object[field].as_str().unwrap_or_default();
            let definition = world.state.find(Resource::CustomResourceDefinitions, "", starter.resource);
            if (world.locate)(text("apiVersion"), text("kind")).is_some()
                && definition.is_none_or(|definition| !definition.meta.is_deleting())
            {
                plan.create(key.resource.clone(), object);
            }
            return plan;
        };
        let (written, generation) = (found.meta.annotations.get(WRITTEN).unwrap_or_default(), found.meta.generation);
        if written.ends_with(&format!(" {generation}")) && written != stamp(generation) {
            // The stamp is corrected by the next plan, once the new generation is known.
            plan.patch(
                found,
                json!({"metadata": {"annotations": {WRITTEN: stamp(0)}}, "spec": starter.object()["spec"]}),
            );
        } else if written == stamp(0) {
            plan.patch(found, json!({"metadata": {"annotations": {WRITTEN: stamp(generation)}}}));
        }
        plan
    }
}
