//! What one node may write.

use muster_model::well_known::NODE_LEASE_NAMESPACE;
use muster_model::{ApiError, Key, Labels, Object, Ref, Resource, Revision, State, Write};
use muster_schema::{MAX_BODY_BYTES, Schema};
use serde_json::{Value, json};

use super::KEY_ANNOTATION;
use crate::wire::{Edit, Target};

/// Labels with this prefix are for admins to place pods by, so a node cannot give them to itself.
const RESTRICTED_LABELS: &str = "node-restriction.kubernetes.io/";

/// Its heartbeat, and reports such as `NODE.traffic`, unless that is another node's name.
pub fn owns_lease(node: &str, lease: &Key, state: &State) -> bool {
    let is_report = || {
        lease.name.rsplit_once('.').is_some_and(|(owner, _)| owner == node)
            && state.find(Resource::Nodes, "", &lease.name).is_none()
    };
    lease.resource == Resource::Leases && lease.namespace == NODE_LEASE_NAMESPACE && (lease.name == node || is_report())
}

pub fn owns_volume(node: &str, volume: &Object) -> bool {
    volume.meta.annotations.get("muster.dev/node") == Some(node)
}

fn forbidden(node: &str, key: &Key) -> ApiError {
    ApiError::forbidden(&key.resource, &key.name, format!("node {node} may not do this"))
}

pub fn own_pod<'a>(node: &str, pod: &Target, state: &'a State) -> Result<&'a Ref, ApiError> {
    let found = pod.find(state)?;
    if found.node == node { Ok(found) } else { Err(forbidden(node, &found.key)) }
}

pub fn may_report_on(node: &str, object: &Object) -> bool {
    match object.key.resource {
        Resource::Pods => object.node == node,
        Resource::Nodes => object.name() == node,
        Resource::PersistentVolumes => owns_volume(node, object),
        Resource::Services | Resource::Ingresses | Resource::Gateways => true,
        _ => false,
    }
}

pub fn create(node: &str, resource: Resource, object: Value, state: &State) -> Result<Write, ApiError> {
    let key = Key::of(resource.clone(), &object);
    if owns_lease(node, &key, state) { Ok(Write::Create { resource, object }) } else { Err(forbidden(node, &key)) }
}

pub fn edit(node: &str, target: &Target, version: Revision, edit: Edit, state: &State) -> Result<Write, ApiError> {
    let object = target.find(state)?.clone();
    let key = &object.key;
    let allowed = match (&key.resource, &edit) {
        (Resource::Leases, Edit::Status(_)) => false,
        (Resource::Leases, _) => owns_lease(node, key, state),
        (Resource::Pods, Edit::Status(_)) => object.node == node,
        (Resource::Pods, Edit::Delete(_)) => object.node == node && object.meta.is_deleting(),
        (Resource::Nodes, Edit::Status(_)) => key.name == node,
        (Resource::Nodes, Edit::Patch(patch)) => key.name == node && only_describes(&object, patch),
        (Resource::PersistentVolumes, Edit::Patch(patch)) => {
            owns_volume(node, &object) && object.meta.is_deleting() && only_sets(patch, &["finalizers"])
        }
        _ => false,
    };
    if !allowed {
        return Err(forbidden(node, key));
    }
    Ok(match edit {
        Edit::Delete(options) => Write::Delete { object, options },
        _ if version != object.meta.resource_version => {
            return Err(ApiError::conflict(&key.resource, &key.name, "the object has been modified"));
        }
        Edit::Update(replacement) => Write::Update { object, replacement },
        Edit::Patch(patch) => Write::Patch { object, patch },
        Edit::Status(status) => {
            // The registry takes a status on trust.
            let schema = Schema::built_in("v1", &object.kind).ok_or_else(|| forbidden(node, key))?;
            if status.to_string().len() > MAX_BODY_BYTES {
                return Err(ApiError::too_large(format!("the status of {key} is over {MAX_BODY_BYTES} bytes")));
            }
            schema.normalize(&mut json!({"status": status}))?;
            Write::status(&object, status)
        }
    })
}

/// Whether a patch touches nothing but these fields of the metadata.
fn only_sets(patch: &Value, fields: &[&str]) -> bool {
    let only = |value: &Value, keys: &[&str]| {
        value.as_object().is_some_and(|map| map.keys().all(|key| keys.contains(&&**key)))
    };
    only(patch, &["metadata"]) && only(&patch["metadata"], fields)
}

fn only_describes(node: &Object, patch: &Value) -> bool {
    let keeps = |field: &str, stored: &Labels, guarded: &str| match patch["metadata"].get(field) {
        Some(Value::Object(given)) => {
            given.iter().all(|(key, value)| !key.contains(guarded) || stored.get(key) == value.as_str())
        }
        other => other.is_none(),
    };
    only_sets(patch, &["name", "labels", "annotations"])
        && keeps("labels", &node.meta.labels, RESTRICTED_LABELS)
        && keeps("annotations", &node.meta.annotations, KEY_ANNOTATION)
}

/// Refuses at once what [`edit`] would refuse of a joining node later.
pub fn check_labels(labels: &Labels) -> Result<(), ApiError> {
    match labels.iter().find(|(key, _)| key.contains(RESTRICTED_LABELS)) {
        Some((key, _)) => {
            Err(ApiError::bad_request(format!("a node cannot give itself the label {key}; use kubectl label")))
        }
        None => Ok(()),
    }
}
