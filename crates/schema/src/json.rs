//! Small questions about JSON values.

use serde_json::Value;

use crate::path::Path;

pub(crate) type Map = serde_json::Map<String, Value>;

/// serde_json gives such keys a meaning of its own, so an object that was stored with one could not be read back.
const RESERVED_PREFIX: &str = "$serde_json::private::";

pub(crate) fn is_reserved(key: &str) -> bool {
    key.starts_with(RESERVED_PREFIX)
}

pub(crate) fn has_reserved_key(value: &Value) -> bool {
    items(value).iter().any(has_reserved_key)
        || entries(value).any(|(key, child)| is_reserved(key) || has_reserved_key(child))
}

/// The refusal of a reserved key somewhere under `path`.
pub(crate) fn reserved(path: &Path) -> String {
    format!("{}: a key may not start with {RESERVED_PREFIX}", path.shown())
}

pub(crate) fn type_name(value: &Value) -> &'static str {
    match value {
        Value::Null => "null",
        Value::Bool(_) => "boolean",
        Value::Number(number) if number.is_f64() => "number",
        Value::Number(_) => "integer",
        Value::String(_) => "string",
        Value::Array(_) => "array",
        Value::Object(_) => "object",
    }
}

/// The items of an array; none for any other value.
pub(crate) fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// The entries of an object; none for any other value.
pub(crate) fn entries(value: &Value) -> impl Iterator<Item = (&String, &Value)> {
    value.as_object().into_iter().flatten()
}

pub(crate) fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// A scalar has depth 0, `[[1]]` has 2.
pub(crate) fn depth(value: &Value) -> usize {
    match value {
        Value::Array(items) => 1 + items.iter().map(depth).max().unwrap_or(0),
        Value::Object(map) => 1 + map.values().map(depth).max().unwrap_or(0),
        _ => 0,
    }
}

/// Roughly the length of the value's JSON.
pub(crate) fn size(value: &Value) -> usize {
    2 + match value {
        Value::String(text) => text.len(),
        Value::Array(items) => items.iter().map(size).sum(),
        Value::Object(map) => map.iter().map(|(key, value)| key.len() + 3 + size(value)).sum(),
        _ => 0,
    }
}

/// The integer that a number stands for, also when it was written `3.0` or `1e3`.
pub(crate) fn integer(value: &Value) -> Option<i64> {
    const EXACT: f64 = (1_u64 << 53) as f64;
    value.as_i64().or_else(|| value.as_f64().filter(|n| n.fract() == 0.0 && n.abs() <= EXACT).map(|n| n as i64))
}
