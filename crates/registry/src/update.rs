use muster_model::{ApiError, FieldError, Object, Ref};
use muster_schema::{Patch, keep_times_if_unchanged};
use serde_json::Value;

use crate::delete::is_released;
use crate::transaction::{Transaction, Written, stale, take, text};
use crate::{Effect, Operation};

/// A stored object, and its form in the version of the request.
pub(crate) struct Old {
    pub stored: Ref,
    pub value: Value,
}

impl Transaction<'_> {
    pub fn old(&self) -> Result<Old, ApiError> {
        self.existing().map(|stored| Old { value: self.kind.from_stored(&stored), stored })
    }

    fn may_create(&self) -> bool {
        !self.options.only_existing && self.subresource.is_empty() && self.state().get(&self.key).is_none()
    }

    pub fn replace(&mut self, mut object: Value) -> Written {
        self.receive(&mut object)?;
        self.check_name(&object)?;
        if self.kind.create_on_update && self.may_create() {
            take(&mut object["metadata"], "resourceVersion");
            return self.create(object);
        }
        let old = self.old()?;
        self.check_uid(text(&object, "uid"), &old.stored)?;
        if text(&object, "resourceVersion").is_empty() && !self.kind.unconditional_update && !self.is_own() {
            let missing = FieldError::invalid("metadata.resourceVersion", 0, "must be specified for an update");
            return Err(self.invalid(&[missing]).into());
        }
        self.track_and_revise(object, &old)
    }

    pub fn patch(&mut self, patch: Patch) -> Written {
        if let Patch::Apply(configuration) = patch {
            return self.apply(configuration);
        }
        let old = self.old()?;
        let mut object = self.kind.schema().patch(old.value.clone(), &patch)?;
        self.receive(&mut object).map_err(|error| match error.code {
            400 => self.invalid(&[FieldError::invalid("patch", "", error.message)]),
            _ => error,
        })?;
        self.check_name(&object)?;
        self.track_and_revise(object, &old)
    }

    fn apply(&mut self, mut configuration: Value) -> Written {
        let fields =
            configuration.as_object_mut().ok_or_else(|| ApiError::bad_request("the body must be an object"))?;
        let metadata = fields.entry("metadata").or_insert_with(|| Value::Object(Default::default()));
        if let Some(metadata) = metadata.as_object_mut() {
            metadata.entry("name").or_insert_with(|| self.key.name.as_str().into());
        }
        self.check_name(&configuration)?;
        let old = if self.may_create() { None } else { Some(self.old()?) };
        let live = old.as_ref().map(|old| &old.value);
        let sets_replicas = !configuration["spec"]["replicas"].is_null();
        let mut object = self.kind.schema().apply(live, configuration, &self.manager(), self.options.force)?;
        self.receive(&mut object)?;
        if let Some(live) = live {
            self.keep_autoscaled_replicas(&mut object, live, sets_replicas);
        }
        self.kind.apply_defaults(&mut object);
        match old {
            Some(old) => self.revise_reviewed(object, &old),
            None if !text(&object, "uid").is_empty() => {
                let uid = text(&object, "uid");
                let why =
                    format!("uid mismatch: the provided object specified UID {uid}, and no existing object was found");
                Err(self.conflict(why).into())
            }
            None => {
                take(&mut object["metadata"], "resourceVersion");
                self.insert(object)
            }
        }
    }

    fn track_and_revise(&mut self, mut object: Value, old: &Old) -> Written {
        self.keep_autoscaled_replicas(&mut object, &old.value, false);
        self.kind.apply_defaults(&mut object);
        self.kind.schema().track_update(Some(&old.value), &mut object, &self.manager());
        self.revise_reviewed(object, old)
    }

    fn revise_reviewed(&mut self, mut object: Value, old: &Old) -> Written {
        self.check_version(text(&object, "resourceVersion"), &old.stored)?;
        self.admit_changed(&mut object, &old.value)?;
        self.mutate(Operation::Update, &mut object, Some(&old.value))?;
        self.complete(&mut object, old)?;
        self.judge(Operation::Update, Some(&object), Some(&old.value))?;
        self.commit_update(object, old)
    }

    /// Restores what a client cannot change, and validates the result.
    pub fn complete(&mut self, object: &mut Value, old: &Old) -> Result<(), ApiError> {
        // A write to the status takes the rest of the metadata from the old object, but has its own managed fields.
        let managed = take(&mut object["metadata"], "managedFields");
        let (metadata, before) = (&mut object["metadata"], &old.value["metadata"]);
        for field in ["resourceVersion", "generation", "creationTimestamp", "deletionTimestamp"] {
            if let Some(value) = before.get(field) {
                metadata[field] = value.clone();
            }
        }
        for field in ["uid", "deletionGracePeriodSeconds"] {
            if let (None, Some(value)) = (metadata.get(field), before.get(field)) {
                metadata[field] = value.clone();
            }
        }
        self.kind.prepare(object, Some(&old.value), self.rules());
        match managed {
            Some(managed) => object["metadata"]["managedFields"] = managed,
            None => _ = take(&mut object["metadata"], "managedFields"),
        }
        if self.subresource.is_empty() {
            self.allocate(object, Some(&old.value))?;
        }
        let errors = self.kind.validate(object, Some(&old.value), self.rules());
        if errors.is_empty() { Ok(()) } else { Err(self.invalid(&errors)) }
    }

    /// The subresource whose rules apply: scaling is an ordinary update of one field.
    fn rules(&self) -> &str {
        if self.subresource == "scale" { "" } else { self.subresource }
    }

    pub fn commit_update(&mut self, mut object: Value, old: &Old) -> Written {
        self.permit(&object, Some(&old.value))?;
        if !self.is_own() && self.subresource.is_empty() {
            self.warnings.extend(self.kind.warnings(&object));
        }
        keep_times_if_unchanged(&old.value, &mut object);
        if object == old.value && !is_released(&old.stored) {
            return Ok((old.stored.clone(), Effect::Unchanged));
        }
        let object = self.encode(object);
        if is_released(&object) {
            return Ok((self.remove(object).0, Effect::Updated));
        }
        Ok((self.store(object, Some(&old.stored))?, Effect::Updated))
    }

    /// An empty `version` sets no condition.
    pub fn check_version(&self, version: &str, stored: &Object) -> Result<(), ApiError> {
        match version.parse::<u64>() {
            _ if version.is_empty() => Ok(()),
            Ok(revision) if revision == 0 || revision == stored.meta.resource_version => Ok(()),
            Ok(_) => Err(stale(&self.key)),
            Err(_) => {
                Err(self.invalid(&[FieldError::invalid("metadata.resourceVersion", version, "must be a number")]))
            }
        }
    }

    /// An empty `uid` sets no condition.
    pub fn check_uid(&self, uid: &str, stored: &Object) -> Result<(), ApiError> {
        if uid.is_empty() || uid == stored.meta.uid {
            return Ok(());
        }
        Err(self.conflict(format!(
            "Precondition failed: UID in precondition: {uid}, UID in object meta: {}",
            stored.meta.uid
        )))
    }
}
