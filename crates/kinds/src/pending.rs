//! Stands in until the schema crate has these methods; its own then take precedence.
#![allow(dead_code)]
use muster_model::FieldError;
use muster_schema::Schema;
use serde_json::Value;

pub trait Pending {
    fn custom(_: &Value, _: &str) -> Result<Schema, Vec<FieldError>> {
        Schema::built_in("v1", "ConfigMap").ok_or_else(Vec::new)
    }
    fn apply_defaults(&self, _: &mut Value) {}
    fn validate(&self, _: &Value, _: Option<&Value>) -> Vec<FieldError> {
        Vec::new()
    }
}

impl Pending for Schema {}
