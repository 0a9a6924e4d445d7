//! The admission that is always on: what a write needs from, or may not do to, other objects.

mod autoscaled;
mod capacity;
mod classes;
mod lifecycle;
mod pod_security;
mod priority;
mod service_account;
mod tolerations;

use muster_model::{ApiError, Resource};
use muster_placement::limit_range;
use muster_placement::volumes::{CLAIM_PROTECTION, VOLUME_PROTECTION};
use serde_json::Value;

use crate::transaction::Transaction;

impl Transaction<'_> {
    /// Completes a new object, before webhooks see it.
    pub fn admit_new(&mut self, object: &mut Value) -> Result<(), ApiError> {
        self.check_open()?;
        match self.key.resource {
            Resource::Pods => {
                limit_range::fill_in(object, &self.key.namespace, self.state());
                self.attach_service_account(object)?;
                self.resolve_priority(object)?;
                tolerations::add_defaults(object);
                self.apply_runtime_class(object)?;
            }
            Resource::PersistentVolumeClaims => {
                self.default_class(object);
                protect(object, CLAIM_PROTECTION);
            }
            Resource::PersistentVolumes => protect(object, VOLUME_PROTECTION),
            Resource::Ingresses => self.default_class(object),
            _ => {}
        }
        Ok(())
    }

    /// Completes a changed object, before webhooks see it.
    pub fn admit_changed(&mut self, object: &mut Value, old: &Value) -> Result<(), ApiError> {
        if self.key.resource == Resource::Pods && self.subresource.is_empty() {
            priority::keep(object, old);
            tolerations::add_defaults(object);
        }
        Ok(())
    }

    /// The last word on a valid object, with nothing written between it and the commit.
    pub fn permit(&mut self, object: &Value, old: Option<&Value>) -> Result<(), ApiError> {
        muster_access::prevent_escalation(self.state(), self.user, &self.key.resource, object, old)?;
        self.check_pod_security(object, old)?;
        match self.key.resource {
            Resource::PriorityClasses => self.check_single_default(object),
            _ => self.claim_capacity(object, old),
        }
    }
}

fn protect(object: &mut Value, finalizer: &str) {
    if !items(&object["metadata"]["finalizers"]).iter().any(|present| present == finalizer) {
        push(&mut object["metadata"], "finalizers", finalizer.into());
    }
}

/// The items of a list that may be absent.
fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

/// Appends to a list that may be absent.
fn push(object: &mut Value, field: &str, item: Value) {
    match object.get_mut(field).and_then(Value::as_array_mut) {
        Some(list) => list.push(item),
        None => object[field] = Value::Array(vec![item]),
    }
}
