//! Empties a deleted namespace and then lets it go.

use std::collections::{BTreeMap, BTreeSet};

use muster_model::{Change, Condition, Controller, Key, Plan, Ref, Resource, Text, World};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::delete_some;

const FINALIZER: &str = "kubernetes";

#[derive(Default)]
pub(crate) struct Namespaces {
    /// Each with whether all its pods have been told to stop, which spares a pass over them for each one that goes.
    terminating: BTreeMap<Text, bool>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Namespace {
    spec: Spec,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Spec {
    finalizers: Vec<Text>,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct Status {
    phase: Text,
    conditions: Vec<Condition>,
}

impl Controller for Namespaces {
    fn name(&self) -> &'static str {
        "namespace-controller"
    }

    fn notice(&mut self, change: &Change, _: &World, wake: &mut Vec<Key>) {
        let key = change.key();
        if key.resource == Resource::Namespaces {
            if change.after().is_some_and(|namespace| namespace.meta.is_deleting()) {
                self.terminating.entry(key.name.clone()).or_default();
                wake.push(key.clone());
            } else {
                self.terminating.remove(&key.name);
            }
        } else if let Some(are_pods_stopping) = self.terminating.get_mut(&key.namespace) {
            *are_pods_stopping &= change.before.is_some();
            wake.push(Key::new(Resource::Namespaces, "", key.namespace.clone()));
        }
    }

    fn plan(&mut self, key: &Key, world: &World) -> Plan {
        let mut plan = Plan::default();
        let Some(namespace) = world.state.get(key).filter(|namespace| namespace.meta.is_deleting()) else {
            return plan;
        };
        let contents = |resource: &Resource| world.state.in_namespace(resource.clone(), &key.name);
        let left: Vec<_> = world.state.resources().filter(|resource| contents(resource).next().is_some()).collect();
        // Pods go first: until they have stopped, they need their Services, policies and Secrets.
        let has_pods = left.contains(&&Resource::Pods);
        let due = if has_pods { vec![&Resource::Pods] } else { left };
        let are_pods_stopping = self.terminating.entry(key.name.clone()).or_default();
        if !(has_pods && *are_pods_stopping) {
            delete_some(&mut plan, due.iter().flat_map(|resource| contents(resource)));
            *are_pods_stopping = plan.steps.is_empty();
        }

        let finalizers = &namespace.view::<Namespace>().spec.finalizers;
        if plan.steps.is_empty() && finalizers.iter().any(|name| name == FINALIZER) {
            if due.is_empty() {
                let rest: Vec<_> = finalizers.iter().filter(|name| *name != FINALIZER).collect();
                plan.patch(namespace, json!({"spec": {"finalizers": rest}}));
            } else {
                let held = due.iter().flat_map(|resource| contents(resource).take(Plan::BATCH));
                explain(&mut plan, namespace, held, world);
            }
        }
        plan
    }
}

/// Says in the namespace's conditions what it is waiting for.
fn explain<'a>(plan: &mut Plan, namespace: &Ref, held: impl Iterator<Item = &'a Ref>, world: &World) {
    let (mut resources, mut finalizers) = (BTreeSet::new(), BTreeSet::new());
    for object in held {
        resources.insert(object.key.resource.as_str());
        finalizers.extend(object.meta.finalizers.iter().map(Text::as_str));
    }
    let current = &namespace.view::<Namespace>().status;
    let mut status = current.clone();
    for (kind, names, reasons, what) in [
        ("NamespaceContentRemaining", resources, ["ContentRemoved", "SomeResourcesRemain"], "Resources"),
        ("NamespaceFinalizersRemaining", finalizers, ["ContentHasNoFinalizers", "SomeFinalizersRemain"], "Finalizers"),
    ] {
        let any = !names.is_empty();
        let listed = if any { Vec::from_iter(names).join(", ") } else { "none".into() };
        Condition::new(kind, any, reasons[usize::from(any)], format!("{what} remaining: {listed}"), world.now)
            .set_in(&mut status.conditions);
    }
    if status != *current {
        plan.status(namespace, status);
    }
}
