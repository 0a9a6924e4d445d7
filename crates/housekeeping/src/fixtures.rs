use std::collections::BTreeMap;

use muster_model::{Change, Controller, Key, Plan, Resource, World};
use serde_json::Value;

/// With the value `false`, a user's edits to a fixture stay.
const AUTO_UPDATE: &str = "rbac.authorization.kubernetes.io/autoupdate";

/// Keeps objects that are part of muster in place: they come back when deleted, and follow an upgrade.
///
/// It wakes only once the namespace `default` exists, so whoever founds a cluster creates that.
pub struct Fixtures(BTreeMap<Key, Value>);

impl Fixtures {
    pub fn new(objects: impl IntoIterator<Item = (Resource, Value)>) -> Self {
        Self(objects.into_iter().map(|(resource, object)| (Key::of(resource, &object), object)).collect())
    }
}

/// Whether `found` has all that `wanted` has; defaults and users may have added more.
fn covers(found: &Value, wanted: &Value) -> bool {
    match (found, wanted) {
        (_, Value::Object(fields)) => fields.iter().all(|(name, wanted)| covers(&found[name], wanted)),
        (Value::Array(found), Value::Array(items)) => {
            items.iter().all(|wanted| found.iter().any(|item| covers(item, wanted)))
        }
        (Value::Null, Value::Array(items)) => items.is_empty(),
        (Value::Null, Value::String(text)) => text.is_empty(),
        _ => found == wanted,
    }
}

impl Controller for Fixtures {
    fn name(&self) -> &'static str {
        "fixture-keeper"
    }

    fn notice(&mut self, change: &Change, _: &World, wake: &mut Vec<Key>) {
        if change.before.is_none() && *change.resource() == Resource::Namespaces && change.key().name == "default" {
            wake.extend(self.0.keys().cloned());
        } else if self.0.contains_key(change.key()) {
            wake.push(change.key().clone());
        }
    }

    fn plan(&mut self, key: &Key, world: &World) -> Plan {
        let mut plan = Plan::default();
        match (self.0.get(key), world.state.get(key)) {
            (Some(wanted), None) => plan.create(key.resource.clone(), wanted.clone()),
            (Some(wanted), Some(found))
                if found.meta.annotations.get(AUTO_UPDATE) != Some("false") && !covers(&found.to_value(), wanted) =>
            {
                plan.patch(found, wanted.clone());
            }
            _ => {}
        }
        plan
    }
}
