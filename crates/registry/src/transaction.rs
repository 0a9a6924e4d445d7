//! The steps that every kind of write shares. Nothing is stored until all checks have passed.

use muster_kinds::{Catalog, Kind};
use muster_model::{ApiError, FieldError, Key, Ledger, Object, Ref, Revision, State, Time, User};
use muster_schema::{Manager, Schema};
use serde_json::Value;

use crate::{Calls, Effect, Extension, FieldValidation, Interrupt, Operation, Options, Review, Settings};

/// As much as a request may carry. Without this, patches could grow an object without end.
const MAX_OBJECT_BYTES: usize = 3 << 20;

pub(crate) type Written = Result<(Ref, Effect), Interrupt>;

/// One run of one write.
pub(crate) struct Transaction<'a> {
    pub key: Key,
    pub kind: &'a Kind,
    pub subresource: &'a str,
    pub user: &'a User,
    pub options: &'a Options,
    pub ledger: &'a mut Ledger,
    pub catalog: &'a Catalog,
    pub settings: &'a Settings,
    pub has_room: bool,
    pub now: Time,
    pub seed: u64,
    pub rng: fastrand::Rng,
    pub extension: Option<&'a mut (dyn Extension + 'static)>,
    pub calls: &'a mut Calls,
    pub warnings: Vec<String>,
}

pub(crate) fn stale(key: &Key) -> ApiError {
    let why = "the object has been modified; please apply your changes to the latest version and try again";
    ApiError::conflict(&key.resource, &key.name, why)
}

pub(crate) fn text<'v>(object: &'v Value, field: &str) -> &'v str {
    object["metadata"][field].as_str().unwrap_or_default()
}

/// Removes a field of an object, and does nothing to any other value.
pub(crate) fn take(object: &mut Value, field: &str) -> Option<Value> {
    object.as_object_mut()?.remove(field)
}

impl<'a> Transaction<'a> {
    pub fn state(&self) -> &State {
        self.ledger.state()
    }

    /// Whether muster itself is writing, rather than a client.
    pub fn is_own(&self) -> bool {
        self.options.field_manager.is_empty()
    }

    pub fn existing(&self) -> Result<Ref, ApiError> {
        self.state().get(&self.key).cloned().ok_or_else(|| ApiError::not_found(&self.key.resource, &self.key.name))
    }

    pub fn forbidden(&self, why: impl std::fmt::Display) -> ApiError {
        ApiError::forbidden(&self.key.resource, &self.key.name, why)
    }

    pub fn conflict(&self, why: impl std::fmt::Display) -> ApiError {
        ApiError::conflict(&self.key.resource, &self.key.name, why)
    }

    pub fn invalid(&self, errors: &[FieldError]) -> ApiError {
        ApiError::invalid(&self.kind.group, &self.kind.kind, &self.key.name, errors)
    }

    /// Checks a body against its schema, and deals with unknown fields as the client asked. Afterwards it is an
    /// object with an object as its `metadata`.
    pub fn decode(&mut self, schema: &Schema, api_version: &str, kind: &str, body: &mut Value) -> Result<(), ApiError> {
        let fields = body.as_object_mut().ok_or_else(|| ApiError::bad_request("the body must be an object"))?;
        for (field, expected) in [("apiVersion", api_version), ("kind", kind)] {
            match fields.get(field) {
                Some(given) if given == expected => {}
                Some(given) if given != "" && !given.is_null() => {
                    let what = if field == "kind" { "kind" } else { "API version" };
                    let given = given.as_str().map_or_else(|| given.to_string(), str::to_owned);
                    let message =
                        format!("the {what} in the data ({given}) does not match the expected {what} ({expected})");
                    return Err(ApiError::bad_request(message));
                }
                _ => _ = fields.insert(field.into(), expected.into()),
            }
        }
        let unknown = schema.normalize(body)?;
        if !body["metadata"].is_object() {
            body["metadata"] = Value::Object(Default::default());
        }
        let duplicates = self.options.duplicates.iter().map(|path| format!("duplicate field {path:?}"));
        let complaints = duplicates.chain(unknown.iter().map(|path| format!("unknown field {path:?}")));
        match self.options.field_validation {
            FieldValidation::Strict if !unknown.is_empty() || !self.options.duplicates.is_empty() => {
                let version = api_version.rsplit('/').next().unwrap_or_default();
                let complaints = complaints.collect::<Vec<_>>().join(", ");
                return Err(ApiError::bad_request(format!(
                    "{kind} in version {version:?} cannot be handled as a {kind}: strict decoding error: {complaints}"
                )));
            }
            FieldValidation::Warn => self.warnings.extend(complaints),
            _ => {}
        }
        Ok(())
    }

    /// Decodes an object of the request's kind, and places it in the request's namespace.
    pub fn receive(&mut self, object: &mut Value) -> Result<(), ApiError> {
        let kind = self.kind;
        self.decode(kind.schema(), &kind.api_version, &kind.kind, object)?;
        if !kind.namespaced {
            take(&mut object["metadata"], "namespace");
        } else if text(object, "namespace").is_empty() {
            object["metadata"]["namespace"] = self.key.namespace.as_str().into();
        } else if text(object, "namespace") != self.key.namespace {
            let why = "the namespace of the provided object does not match the namespace sent on the request";
            return Err(ApiError::bad_request(why));
        }
        Ok(())
    }

    pub fn check_name(&self, object: &Value) -> Result<(), ApiError> {
        let (given, asked) = (text(object, "name"), &self.key.name);
        if given == asked {
            return Ok(());
        }
        Err(ApiError::bad_request(format!(
            "the name of the object ({given}) does not match the name on the URL ({asked})"
        )))
    }

    pub fn manager(&self) -> Manager<'a> {
        let ignored: &[&str] = match self.subresource {
            "status" => &["spec"],
            _ if self.kind.has_subresource("status") => &["status"],
            _ => &[],
        };
        let name = if self.is_own() { "muster" } else { &self.options.field_manager };
        Manager { name, api_version: &self.kind.api_version, subresource: self.subresource, now: self.now, ignored }
    }

    /// Lets webhooks change an object of the request's kind.
    pub fn mutate(&mut self, operation: Operation, object: &mut Value, old: Option<&Value>) -> Result<(), Interrupt> {
        if self.review(operation, old, |extension, review| extension.mutate(review, Some(object)))? {
            let warned = self.warnings.len();
            self.receive(object).map_err(|error| ApiError::internal(format!("after a mutating webhook: {error}")))?;
            self.warnings.truncate(warned);
            self.kind.apply_defaults(object);
        }
        Ok(())
    }

    /// Lets policies and webhooks refuse the write.
    pub fn judge(
        &mut self,
        operation: Operation,
        object: Option<&Value>,
        old: Option<&Value>,
    ) -> Result<(), Interrupt> {
        self.review(operation, old, |extension, review| extension.validate(review, object))
    }

    pub fn review<T: Default>(
        &mut self,
        operation: Operation,
        old: Option<&Value>,
        ask: impl FnOnce(&mut dyn Extension, &mut Review) -> Result<T, Interrupt>,
    ) -> Result<T, Interrupt> {
        let Some(extension) = self.extension.as_deref_mut() else { return Ok(T::default()) };
        let mut review = Review {
            state: self.ledger.state(),
            catalog: self.catalog,
            kind: self.kind,
            key: &self.key,
            subresource: self.subresource,
            operation,
            user: self.user,
            dry_run: self.options.dry_run,
            old,
            seed: self.seed,
            calls: self.calls,
            warnings: &mut self.warnings,
        };
        ask(extension, &mut review)
    }

    /// The revision that this write gives its object; a dry run gives none.
    pub fn revision(&self) -> Revision {
        if self.options.dry_run { 0 } else { self.state().revision() + 1 }
    }

    /// Takes an object in the version of the request.
    pub fn encode(&self, object: Value) -> Ref {
        Object::encode(self.key.resource.clone(), self.kind.to_stored(object), self.revision())
    }

    /// A dry run only checks its size.
    pub fn store(&mut self, object: Ref, old: Option<&Ref>) -> Result<Ref, ApiError> {
        let (size, before) = (object.size(), old.map_or(0, |old| old.size()));
        // Deletion adds a few fields, and must always get through.
        if size > before && !(object.meta.is_deleting() && size < before + 1024) {
            if size > MAX_OBJECT_BYTES {
                return Err(ApiError::too_large(format!(
                    "the object would take {size} bytes; the limit is {MAX_OBJECT_BYTES}"
                )));
            }
            if !self.has_room && (old.is_none() || size > before + 1024) {
                let why = "the disk of muster's data folder is full; delete something or free space, and try again";
                return Err(ApiError::new(507, "InsufficientStorage", why));
            }
        }
        Ok(if self.options.dry_run { object } else { self.ledger.put_object(object) })
    }

    pub fn remove(&mut self, last: Ref) -> (Ref, Effect) {
        (if self.options.dry_run { last } else { self.ledger.remove(&last) }, Effect::Deleted)
    }
}
