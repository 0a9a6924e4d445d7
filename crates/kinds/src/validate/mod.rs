use muster_model::FieldError;
use serde_json::Value;

use crate::Kind;
use crate::pending::Pending;

pub type Field<'a> = &'a Value;

pub fn object(kind: &Kind, new: &Value, old: Option<&Value>, subresource: &str) -> Vec<FieldError> {
    let name = new["metadata"]["name"].as_str().unwrap_or_default();
    (if subresource == "status" { kind.row.validate_status } else { kind.row.validate })(new);
    let mut errors = kind.schema().validate(new, old);
    errors.extend((kind.row.name)(name).map(|why| FieldError::invalid("metadata.name", name, why)));
    errors
}
