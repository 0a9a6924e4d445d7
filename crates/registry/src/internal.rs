//! Muster's own writes. All but statuses and events become requests like any other.

use muster_model::{ApiError, Ledger, Object, Ref, Resource, State, Time, Write};
use muster_schema::Patch;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use crate::transaction::{stale, take};
use crate::{Action, Effect, FieldValidation, Halt, Options, Outcome, Registry, Request};

impl Registry {
    /// Makes a write that was decided on the current state.
    pub fn perform(&mut self, ledger: &mut Ledger, write: Write, now: Time) -> Result<Outcome, Halt> {
        let target = write.target().map(|object| stored(ledger.state(), object).cloned()).transpose()?;
        let key = write.key();
        let named = || json!({"name": key.name});
        let (subresource, action) = match write {
            Write::Status { object, status } => return Ok(self.set_status(ledger, target.unwrap_or(object), &status)),
            Write::Create { object, .. } => ("", Action::Create(object)),
            Write::Update { mut replacement, .. } => {
                replacement.get_mut("metadata").map(|metadata| take(metadata, "resourceVersion"));
                ("", Action::Update(replacement))
            }
            // A namespace's spec holds only its finalizers, which have a subresource of their own.
            Write::Patch { patch, .. } if key.resource == Resource::Namespaces && patch.get("spec").is_some() => {
                ("finalize", Action::Patch(Patch::Merge(patch)))
            }
            Write::Patch { patch, .. } => ("", Action::Patch(Patch::Merge(patch))),
            Write::Scale { replicas, .. } => {
                ("scale", Action::Update(json!({"metadata": named(), "spec": {"replicas": replicas}})))
            }
            Write::Bind { node, .. } => {
                ("binding", Action::Create(json!({"metadata": named(), "target": {"name": node}})))
            }
            Write::Delete { options, .. } => ("", Action::Delete(options)),
        };
        let kind = self.catalog().stored(&key.resource).ok_or_else(|| ApiError::not_found(&key.resource, &key.name))?;
        let request = Request {
            kind: kind.clone(),
            namespace: key.namespace,
            name: key.name,
            subresource: subresource.into(),
            action,
            user: self.own_user.clone(),
            options: Options { field_validation: FieldValidation::Ignore, ..Options::default() },
        };
        self.write(ledger, request, now)
    }

    /// Makes a write that was decided on an earlier state. One that builds on its object's content is refused if that
    /// has changed since.
    pub fn perform_if_fresh(&mut self, ledger: &mut Ledger, write: Write, now: Time) -> Result<Outcome, Halt> {
        if let Write::Status { object, .. } | Write::Update { object, .. } | Write::Patch { object, .. } = &write
            && stored(ledger.state(), object)?.meta.resource_version != object.meta.resource_version
        {
            return Err(stale(&object.key).into());
        }
        self.perform(ledger, write, now)
    }

    /// Stores an event that muster made itself, unless that would only get in the way.
    pub fn record(&mut self, ledger: &mut Ledger, mut event: Value) {
        let namespace = crate::transaction::text(&event, "namespace");
        let open =
            ledger.state().find(Resource::Namespaces, "", namespace).is_some_and(|found| !found.meta.is_deleting());
        if open && self.has_room() {
            if event["metadata"].get("uid").is_none() {
                event["metadata"]["uid"] = crate::create::new_uid(&mut self.rng).into();
            }
            ledger.put(Resource::Events, event);
        }
    }

    /// Statuses are most of what muster writes, and come from typed code, so they skip decoding and validation.
    fn set_status(&mut self, ledger: &mut Ledger, object: Ref, status: &RawValue) -> Outcome {
        if is_same_json(object.status_json(), status.get().as_bytes()) {
            return Outcome { object, effect: Effect::Unchanged, warnings: Vec::new() };
        }
        let object = ledger.put_status(&object, status);
        self.written(ledger.state(), &object.key.resource);
        Outcome { object, effect: Effect::Updated, warnings: Vec::new() }
    }
}

/// The stored version of `object`; a successor with the same name does not count.
fn stored<'a>(state: &'a State, object: &Object) -> Result<&'a Ref, ApiError> {
    let found = state.get(&object.key).filter(|stored| stored.meta.uid == object.meta.uid);
    found.ok_or_else(|| ApiError::not_found(&object.key.resource, object.name()))
}

/// A client's write leaves the fields in another order than muster's. The sums spare decoding all but such a pair.
fn is_same_json(one: &[u8], other: &[u8]) -> bool {
    let sum = |json: &[u8]| json.iter().map(|byte| usize::from(*byte)).sum::<usize>();
    let value = |json| serde_json::from_slice::<Value>(json).ok();
    one == other || (one.len() == other.len() && sum(one) == sum(other) && value(one) == value(other))
}
