use muster_model::Time;
use muster_schema::JsonPath;
use serde_json::Value;

use super::{Column, age, plain, time};
use crate::json::Read;

/// An entry of a definition's `additionalPrinterColumns`.
pub struct PrinterColumn {
    pub(super) column: Column,
    path: Option<JsonPath>,
}

impl PrinterColumn {
    pub fn new(spec: &Value) -> Self {
        let column = Column {
            name: spec["name"].text().into(),
            kind: spec["type"].text().into(),
            format: spec["format"].text().into(),
            description: spec["description"].text().into(),
            priority: spec["priority"].int(),
        };
        Self { column, path: JsonPath::parse(spec["jsonPath"].text()).ok() }
    }

    /// Null if the object has nothing there, or something of another type.
    pub(super) fn read(&self, object: &Value, now: Time) -> Value {
        let Some(found) = self.path.as_ref().and_then(|path| path.first(object)) else { return Value::Null };
        match (self.column.kind.as_str(), found) {
            (_, Value::Null) => Value::Null,
            ("string", _) => plain(found).into(),
            ("integer", Value::Number(number)) => number.as_i64().or(number.as_f64().map(|real| real as i64)).into(),
            ("number", Value::Number(_)) | ("boolean", Value::Bool(_)) => found.clone(),
            ("date", Value::String(_)) if time(found).is_none() => "<invalid>".into(),
            ("date", Value::String(_)) => age(found, now).into(),
            _ => Value::Null,
        }
    }
}
