use serde_json::Value;
use serde_json::value::RawValue;

use crate::{Key, Object, Ref, Resource, Revision, State};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ChangeKind {
    Added,
    Modified,
    Deleted,
}

/// One object written.
#[derive(Clone, Debug)]
pub struct Change {
    pub kind: ChangeKind,
    /// The object as written. After a deletion: its last state, at the revision of the deletion.
    pub object: Ref,
    /// What was stored before; `None` for an addition.
    pub before: Option<Ref>,
}

impl Change {
    pub fn added(object: Ref) -> Self {
        Self { kind: ChangeKind::Added, object, before: None }
    }

    pub fn revision(&self) -> Revision {
        self.object.meta.resource_version
    }

    pub fn key(&self) -> &Key {
        &self.object.key
    }

    pub fn resource(&self) -> &Resource {
        &self.object.key.resource
    }

    /// What is stored now; `None` after a deletion.
    pub fn after(&self) -> Option<&Ref> {
        (self.kind != ChangeKind::Deleted).then_some(&self.object)
    }

    /// The states before and after, as far as they exist.
    pub fn sides(&self) -> impl Iterator<Item = &Ref> {
        self.before.iter().chain(self.after())
    }
}

/// A state that is being written to, with the changes that nobody has collected yet.
#[derive(Debug, Default)]
pub struct Ledger {
    state: State,
    changes: Vec<Change>,
}

impl Ledger {
    pub fn new(state: State) -> Self {
        Self { state, changes: Vec::new() }
    }

    pub fn state(&self) -> &State {
        &self.state
    }

    /// Stores `value` as it is, under the next revision. Only the registry and tests write this way.
    pub fn put(&mut self, resource: Resource, value: Value) -> Ref {
        self.put_object(Object::encode(resource, value, self.state.revision() + 1))
    }

    /// Stores `object` with another status, without decoding the rest.
    pub fn put_status(&mut self, object: &Object, status: &RawValue) -> Ref {
        let mut draft = object.draft();
        draft.set_status(status);
        self.put_object(draft.finish(self.state.revision() + 1))
    }

    /// Removes an object; watchers see `last` as its final state.
    pub fn remove(&mut self, last: &Object) -> Ref {
        let object = last.draft().finish(self.state.revision() + 1);
        let before = self.state.remove(&object.key, object.meta.resource_version);
        self.changes.push(Change { kind: ChangeKind::Deleted, object: object.clone(), before });
        object
    }

    pub fn take_changes(&mut self) -> Vec<Change> {
        std::mem::take(&mut self.changes)
    }

    /// The changes that nobody has collected yet, oldest first.
    pub fn changes(&self) -> &[Change] {
        &self.changes
    }

    /// Stores an object that was encoded for the next revision.
    pub fn put_object(&mut self, object: Ref) -> Ref {
        debug_assert_eq!(object.meta.resource_version, self.state.revision() + 1);
        let (object, before) = self.state.insert(object);
        let kind = if before.is_some() { ChangeKind::Modified } else { ChangeKind::Added };
        self.changes.push(Change { kind, object: object.clone(), before });
        object
    }
}
