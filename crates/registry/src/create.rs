use muster_model::{ApiError, name_suffix};
use serde_json::Value;

use crate::transaction::{Transaction, Written, take, text};
use crate::{Effect, Operation};

/// With five characters more, a generated name still fits a DNS label.
const MAX_NAME_PREFIX: usize = 58;

impl Transaction<'_> {
    pub fn create(&mut self, mut object: Value) -> Written {
        self.receive(&mut object)?;
        self.kind.apply_defaults(&mut object);
        self.forget_identity(&mut object);
        if !self.is_own() {
            self.kind.schema().track_update(None, &mut object, &self.manager());
        }
        self.insert(object)
    }

    /// An exported object still carries what the server gave its original.
    pub fn forget_identity(&self, object: &mut Value) {
        for field in ["uid", "creationTimestamp", "deletionTimestamp", "deletionGracePeriodSeconds", "selfLink"] {
            take(&mut object["metadata"], field);
        }
    }

    /// Takes an object that has its defaults and managed fields.
    pub fn insert(&mut self, mut object: Value) -> Written {
        self.key.name = text(&object, "name").into();
        self.admit_new(&mut object)?;
        self.mutate(Operation::Create, &mut object, None)?;

        self.choose_name(&mut object);
        self.forget_identity(&mut object);
        object["metadata"]["uid"] = new_uid(&mut self.rng).into();
        object["metadata"]["creationTimestamp"] = self.now.to_string().into();
        self.kind.prepare(&mut object, None, "");
        self.allocate(&mut object, None)?;
        let errors = self.kind.validate(&object, None, "");
        if !errors.is_empty() {
            return Err(self.invalid(&errors).into());
        }
        if !matches!(text(&object, "resourceVersion"), "" | "0") {
            return Err(ApiError::internal("resourceVersion should not be set on objects to be created").into());
        }
        take(&mut object["metadata"], "resourceVersion");
        if let Some(taken) = self.state().get(&self.key) {
            let mut error = ApiError::already_exists(&self.key.resource, &self.key.name);
            if taken.meta.is_deleting() {
                error.message = format!("object is being deleted: {}", error.message);
            }
            return Err(error.into());
        }
        self.judge(Operation::Create, Some(&object), None)?;
        self.permit(&object, None)?;

        if !self.is_own() {
            self.warnings.extend(self.kind.warnings(&object));
        }
        Ok((self.store(self.encode(object), None)?, Effect::Created))
    }

    fn choose_name(&mut self, object: &mut Value) {
        self.key.name = text(object, "name").into();
        let prefix = text(object, "generateName");
        if !self.key.name.is_empty() || prefix.is_empty() {
            return;
        }
        let prefix = &prefix[..prefix.floor_char_boundary(MAX_NAME_PREFIX)];
        // There are 14 million suffixes, so eight draws that are all taken are not a matter of chance.
        for _ in 0..8 {
            self.key.name = format!("{prefix}{}", name_suffix(self.rng.u64(..), 5)).into();
            if self.state().get(&self.key).is_none() {
                break;
            }
        }
        object["metadata"]["name"] = self.key.name.as_str().into();
    }
}

pub(crate) fn new_uid(rng: &mut fastrand::Rng) -> String {
    uuid::Builder::from_random_bytes(rng.u128(..).to_le_bytes()).into_uuid().to_string()
}
