//! Reading JSON that may lack any field.

use serde_json::Value;

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

pub fn entries(value: &Value) -> impl Iterator<Item = (&String, &Value)> {
    value.as_object().into_iter().flatten()
}

/// Takes a field out of the object at `pointer`.
pub fn remove(value: &mut Value, pointer: &str, field: &str) -> Option<Value> {
    value.pointer_mut(pointer)?.as_object_mut()?.remove(field)
}

/// Where the kinds that describe pods keep that description.
const TEMPLATES: [&str; 3] = ["/spec/template", "/spec/jobTemplate/spec/template", "/data/spec/template"];

/// The pointer to the pod that `object` is or describes.
pub fn pod_pointer(object: &Value) -> Option<&'static str> {
    match object["kind"] == "Pod" {
        true => Some(""),
        false => TEMPLATES.into_iter().find(|pointer| object.pointer(pointer).is_some_and(Value::is_object)),
    }
}

pub fn pod_of(object: &Value) -> Option<&Value> {
    object.pointer(pod_pointer(object)?)
}
