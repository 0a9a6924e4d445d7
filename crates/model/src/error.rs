//! Refusals, in the shape and wording that Kubernetes clients match on.

use std::fmt::{self, Display};

use serde::Serialize;
use serde_json::{Value, json};

use crate::{Resource, Text};

/// What is wrong with a field.
#[derive(Clone, Debug, PartialEq)]
pub enum Problem {
    Required,
    Invalid(Value),
    TypeInvalid(Value),
    NotSupported(Value),
    Duplicate(Value),
    NotFound(Value),
    Forbidden,
    TooLong,
    TooMany(usize),
    Internal,
}

/// One reason why an object is invalid.
#[derive(Clone, Debug, PartialEq)]
pub struct FieldError {
    pub field: String,
    pub problem: Problem,
    pub detail: String,
}

impl FieldError {
    pub fn new(field: impl Display, problem: Problem, detail: impl Into<String>) -> Self {
        Self { field: field.to_string(), problem, detail: detail.into() }
    }

    pub fn invalid(field: impl Display, value: impl Into<Value>, detail: impl Into<String>) -> Self {
        Self::new(field, Problem::Invalid(value.into()), detail)
    }

    pub fn required(field: impl Display, detail: impl Into<String>) -> Self {
        Self::new(field, Problem::Required, detail)
    }

    pub fn forbidden(field: impl Display, detail: impl Into<String>) -> Self {
        Self::new(field, Problem::Forbidden, detail)
    }

    fn cause(&self) -> Cause {
        let (reason, mut message) = match &self.problem {
            Problem::Required => ("FieldValueRequired", "Required value".to_owned()),
            Problem::Invalid(value) => ("FieldValueInvalid", format!("Invalid value: {value}")),
            Problem::TypeInvalid(value) => ("FieldValueTypeInvalid", format!("Invalid value: {value}")),
            Problem::NotSupported(value) => ("FieldValueNotSupported", format!("Unsupported value: {value}")),
            Problem::Duplicate(value) => ("FieldValueDuplicate", format!("Duplicate value: {value}")),
            Problem::NotFound(value) => ("FieldValueNotFound", format!("Not found: {value}")),
            Problem::Forbidden => ("FieldValueForbidden", "Forbidden".to_owned()),
            Problem::TooLong => ("FieldValueTooLong", "Too long".to_owned()),
            Problem::TooMany(count) => ("FieldValueTooMany", format!("Too many: {count}")),
            Problem::Internal => ("InternalError", "Internal error".to_owned()),
        };
        if !self.detail.is_empty() {
            message = format!("{message}: {}", self.detail);
        }
        Cause { reason: reason.into(), message, field: self.field.clone() }
    }
}

impl Display for FieldError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.field, self.cause().message)
    }
}

/// An entry of a `Status`'s `details.causes`.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Cause {
    #[serde(skip_serializing_if = "str::is_empty")]
    pub reason: Text,
    pub message: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub field: String,
}

/// A refused request; clients get it as a `Status`.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{message}")]
pub struct ApiError {
    pub code: u16,
    pub reason: Text,
    pub message: String,
    /// Becomes `details`, unless null.
    pub details: Value,
}

impl ApiError {
    pub fn new(code: u16, reason: &str, message: impl Into<String>) -> Self {
        Self { code, reason: reason.into(), message: message.into(), details: Value::Null }
    }

    pub fn bad_request(message: impl Into<String>) -> Self {
        Self::new(400, "BadRequest", message)
    }

    pub fn too_large(message: impl Into<String>) -> Self {
        Self::new(413, "RequestEntityTooLarge", message)
    }

    pub fn internal(cause: impl Display) -> Self {
        Self::new(500, "InternalError", format!("Internal error occurred: {cause}"))
    }

    pub fn not_found(resource: &Resource, name: &str) -> Self {
        Self::new(404, "NotFound", format!("{resource} {name:?} not found")).about(resource, name)
    }

    pub fn already_exists(resource: &Resource, name: &str) -> Self {
        Self::new(409, "AlreadyExists", format!("{resource} {name:?} already exists")).about(resource, name)
    }

    pub fn conflict(resource: &Resource, name: &str, why: impl Display) -> Self {
        Self::new(409, "Conflict", format!("Operation cannot be fulfilled on {resource} {name:?}: {why}"))
            .about(resource, name)
    }

    pub fn forbidden(resource: &Resource, name: &str, why: impl Display) -> Self {
        let subject = if name.is_empty() { resource.to_string() } else { format!("{resource} {name:?}") };
        Self::new(403, "Forbidden", format!("{subject} is forbidden: {why}")).about(resource, name)
    }

    pub fn invalid(group: &str, kind: &str, name: &str, errors: &[FieldError]) -> Self {
        let listed = errors.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ");
        let listed = if errors.len() > 1 { format!("[{listed}]") } else { listed };
        let dot = if group.is_empty() { "" } else { "." };
        let mut error = Self::new(422, "Invalid", format!("{kind}{dot}{group} {name:?} is invalid: {listed}"));
        error.describe(group, kind, name);
        error.with_causes(errors.iter().map(FieldError::cause).collect())
    }

    pub fn with_causes(mut self, causes: Vec<Cause>) -> Self {
        self.details["causes"] = json!(causes);
        self
    }

    pub fn retry_after(mut self, seconds: u32) -> Self {
        self.details["retryAfterSeconds"] = seconds.into();
        self
    }

    pub fn has_cause(&self, reason: &str) -> bool {
        self.details["causes"].as_array().is_some_and(|causes| causes.iter().any(|cause| cause["reason"] == reason))
    }

    pub fn to_status(&self) -> Value {
        let mut status = json!({
            "kind": "Status", "apiVersion": "v1", "metadata": {}, "status": "Failure",
            "message": self.message, "code": self.code,
        });
        if !self.reason.is_empty() {
            status["reason"] = self.reason.as_str().into();
        }
        if !self.details.is_null() {
            status["details"] = self.details.clone();
        }
        status
    }

    fn about(mut self, resource: &Resource, name: &str) -> Self {
        self.describe(resource.group(), resource.plural(), name);
        self
    }

    fn describe(&mut self, group: &str, kind: &str, name: &str) {
        for (key, value) in [("group", group), ("kind", kind), ("name", name)] {
            if !value.is_empty() {
                self.details[key] = value.into();
            }
        }
    }
}
