//! Making and deleting a workload's pods, with the events that say so.

use std::collections::BTreeSet;

use muster_model::{ApiError, Object, Plan, Ref, Resource, State, World, Write, name_suffix, stable_hash};
use serde_json::{Value, json};

use crate::{config, template};

const SUFFIX_LENGTH: usize = 5;
/// A pod's name is also its host name.
pub const LONGEST_PREFIX: usize = 63 - SUFFIX_LENGTH;

/// A pod of `owner` as `template` describes it, still without a name.
pub fn from_template(owner: &Object, mut template: Value, world: &World) -> Value {
    if world.behaviour.versioned_config {
        config::use_copies(&mut template);
    }
    let mut metadata = json!({
        "generateName": template::derived_name(owner.name(), ""),
        "namespace": owner.namespace(),
        "ownerReferences": [owner.as_controller()],
    });
    for field in ["labels", "annotations", "finalizers"] {
        if let Some(value) = template["metadata"].get_mut(field) {
            metadata[field] = value.take();
        }
    }
    json!({"metadata": metadata, "spec": template["spec"].take()})
}

/// Creates the pods of one plan. It names them itself, so that events can.
pub struct Maker<'a> {
    owner: &'a Ref,
    state: &'a State,
    tried: BTreeSet<String>,
}

impl<'a> Maker<'a> {
    pub fn new(owner: &'a Ref, state: &'a State) -> Self {
        Self { owner, state, tried: BTreeSet::new() }
    }

    pub fn create(&mut self, mut pod: Value, plan: &mut Plan) {
        let name = self.free_name(pod["metadata"]["generateName"].as_str().unwrap_or_default());
        let message = format!("Created pod: {name}");
        pod["metadata"]["name"] = name.into();
        plan.create(Resource::Pods, pod);
        plan.normal(self.owner, "SuccessfulCreate", message);
    }

    fn free_name(&mut self, prefix: &str) -> String {
        let prefix = template::shortened(prefix, LONGEST_PREFIX);
        let mut bits = stable_hash((&self.owner.meta.uid, self.state.revision(), self.tried.len()));
        loop {
            let name = format!("{prefix}{}", name_suffix(bits, SUFFIX_LENGTH));
            if self.tried.insert(name.clone())
                && self.state.find(Resource::Pods, self.owner.namespace(), &name).is_none()
            {
                return name;
            }
            bits = stable_hash(bits);
        }
    }
}

pub fn delete(owner: &Ref, pod: &Ref, plan: &mut Plan) {
    plan.delete(pod);
    plan.normal(owner, "SuccessfulDelete", format!("Deleted pod: {}", pod.name()));
}

/// Nothing can be created in a namespace that is going away, and nobody needs to be told.
pub fn is_worth_reporting(error: &ApiError) -> bool {
    !error.has_cause("NamespaceTerminating")
}

/// Records the refusal to create or delete a pod, and gives the event's reason.
pub fn report_refusal(owner: &Ref, write: &Write, error: &ApiError, plan: &mut Plan) -> Option<&'static str> {
    let (reason, doing) = match write {
        Write::Create { resource: Resource::Pods, .. } if is_worth_reporting(error) => ("FailedCreate", "creating"),
        Write::Delete { object, .. } if object.key.resource == Resource::Pods => ("FailedDelete", "deleting"),
        _ => return None,
    };
    plan.warning(owner, reason, format!("Error {doing}: {}", refusal_text(write, error)));
    Some(reason)
}

/// Names a refused pod by its prefix. Each attempt draws another name, and the report should not change with it.
pub fn refusal_text(write: &Write, error: &ApiError) -> String {
    let Write::Create { object, .. } = write else { return error.message.clone() };
    let name = object["metadata"]["name"].as_str().unwrap_or_default();
    error.message.replace(name, template::shortened(name, name.len().saturating_sub(SUFFIX_LENGTH)))
}
