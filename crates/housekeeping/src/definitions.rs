//! Establishes a CustomResourceDefinition once its names are free, and deletes its objects before it goes.

use muster_model::{Change, Condition, Controller, Key, Plan, Ref, Resource, Text, World};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::delete_some;

const FINALIZER: &str = "customresourcecleanup.apiextensions.k8s.io";
const DEFINITIONS: Resource = Resource::CustomResourceDefinitions;

pub(crate) struct Definitions;

#[derive(Default, Deserialize)]
#[serde(default)]
struct Definition {
    spec: Spec,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Spec {
    group: Text,
    names: Value,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    accepted_names: Value,
    conditions: Option<Vec<Condition>>,
    stored_versions: Option<Vec<Text>>,
}

/// Each name with the reason for a clash on it. Resource names and kind names cannot clash with each other.
fn claims(names: &Value) -> impl Iterator<Item = (bool, &str, &'static str)> {
    let single = [
        (false, "plural", "PluralConflict"),
        (false, "singular", "SingularConflict"),
        (true, "kind", "KindConflict"),
        (true, "listKind", "ListKindConflict"),
    ];
    let short = names["shortNames"].as_array().into_iter().flatten().map(|name| (false, name, "ShortNamesConflict"));
    let all = single.into_iter().map(|(is_kind, field, reason)| (is_kind, &names[field], reason)).chain(short);
    all.filter_map(|(is_kind, name, reason)| Some((is_kind, name.as_str().filter(|name| !name.is_empty())?, reason)))
}

fn in_group<'a>(definition: &'a Ref, world: &World<'a>) -> impl Iterator<Item = &'a Ref> + use<'a> {
    let group = &definition.view::<Definition>().spec.group;
    let all = world.state.all(DEFINITIONS);
    all.filter(move |other| other.key != definition.key && other.view::<Definition>().spec.group == *group)
}

fn next_status(definition: &Ref, world: &World) -> Status {
    let Definition { spec, status } = definition.view();
    let taken: Vec<_> = in_group(definition, world)
        .flat_map(|other| claims(&other.view::<Definition>().status.accepted_names))
        .collect();
    let clash = claims(&spec.names).find(|own| taken.iter().any(|other| (other.0, other.1) == (own.0, own.1)));

    let mut status = status.clone();
    let conditions = status.conditions.get_or_insert_default();
    let established = Condition::find(conditions, "Established").is_some_and(Condition::holds);
    let mut set =
        |kind, holds, reason, message: &str| Condition::new(kind, holds, reason, message, world.now).set_in(conditions);
    match clash {
        None => {
            status.accepted_names = spec.names.clone();
            set("NamesAccepted", true, "NoConflicts", "no conflicts found");
            set("Established", true, "InitialNamesAccepted", "the initial names have been accepted");
        }
        Some((_, name, reason)) => {
            set("NamesAccepted", false, reason, &format!("{name:?} is already in use"));
            if !established {
                set("Established", false, "NotAccepted", "not all names are accepted");
            }
        }
    }
    if definition.meta.is_deleting() {
        set("Terminating", true, "InstanceDeletionInProgress", "its objects are being deleted");
    }
    status
}

impl Controller for Definitions {
    fn name(&self) -> &'static str {
        "definition-controller"
    }

    fn notice(&mut self, change: &Change, world: &World, wake: &mut Vec<Key>) {
        match change.resource() {
            Resource::CustomResourceDefinitions => {
                wake.push(change.key().clone());
                // It may have given up a name that another is waiting for.
                if let Some(before) = &change.before {
                    let waiting = in_group(before, world).filter(|other| {
                        let Definition { spec, status } = other.view();
                        spec.names != status.accepted_names
                    });
                    wake.extend(waiting.map(|other| other.key.clone()));
                }
            }
            resource if resource.as_str().contains('.') => {
                let definition = world.state.find(DEFINITIONS, "", resource.as_str());
                wake.extend(definition.filter(|found| found.meta.is_deleting()).map(|found| found.key.clone()));
            }
            _ => {}
        }
    }

    fn plan(&mut self, key: &Key, world: &World) -> Plan {
        let mut plan = Plan::default();
        let Some(definition) = world.state.get(key) else { return plan };
        let status = next_status(definition, world);
        if status != definition.view::<Definition>().status {
            plan.status(definition, status);
        }
        if definition.meta.is_deleting() && definition.meta.has_finalizer(FINALIZER) {
            // A definition that takes a built-in kind's name is never served, and owns none of that kind's objects.
            let resource = Resource::named(&key.name);
            let is_custom =
                |object: &&Ref| (world.locate)(&object.api_version, &object.kind).is_none_or(|kind| kind.custom);
            let mut objects = world.state.all(resource).take_while(is_custom).peekable();
            if objects.peek().is_none() {
                plan.set_finalizer(definition, FINALIZER, false);
            }
            delete_some(&mut plan, objects);
        }
        plan
    }
}
