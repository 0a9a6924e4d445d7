//! Gives an object the form that it would have after a round trip through Kubernetes' Go types.

use base64::Engine;
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};
use muster_model::{Quantity, Time};
use serde::Deserialize;
use serde_json::Value;

use crate::MAX_DEPTH;
use crate::json::{self, Map};
use crate::node::{Empty, Node, Record, Scalar, Shape};
use crate::path::Path;
use crate::table;

const MAX_UNKNOWN_FIELDS: usize = 100;
/// Each takes at least 9 bytes (`"name":""`), so an object that needs more could not be stored anyway.
const MAX_FILLED_FIELDS: usize = crate::MAX_BODY_BYTES / 9;
/// As lenient as Go about the unused bits of the last character.
const BASE64: GeneralPurpose = GeneralPurpose::new(
    &base64::alphabet::STANDARD,
    GeneralPurposeConfig::new()
        .with_decode_allow_trailing_bits(true)
        .with_decode_padding_mode(DecodePaddingMode::RequireCanonical),
);

/// Names the field and the cause, and never the value, which may be a secret.
pub(crate) type Fault = String;

#[derive(Default)]
pub(crate) struct Normalizer {
    pub unknown: Vec<String>,
    /// For an applied configuration, which claims the fields it names: nothing is added, and nothing empty is dropped.
    pub as_written: bool,
    pub filled: usize,
}

impl Normalizer {
    pub fn walk(&mut self, node: &Node, value: &mut Value, path: &Path, depth: usize) -> Result<(), Fault> {
        if depth > MAX_DEPTH {
            return Err(too_deep(path));
        }
        match (&node.shape, &mut *value) {
            (Shape::Record(record), Value::Object(map)) => self.record(record, map, path, depth + 1),
            (Shape::List(list), Value::Array(items)) => items
                .iter_mut()
                .enumerate()
                .try_for_each(|(index, item)| self.walk(&list.items, item, &path.index(index), depth + 1)),
            (Shape::Any, _) => check_free_form(value, path, MAX_DEPTH - depth),
            _ if node.constraints.is_some() => check_free_form(value, path, MAX_DEPTH - depth),
            (_, Value::Null) if self.as_written => Ok(()),
            (_, Value::Null) => {
                *value = zero(node);
                Ok(())
            }
            (Shape::Scalar(scalar), _) => self.scalar(*scalar, value, path, depth),
            (Shape::Record(_), _) => Err(mismatch(path, value, "object")),
            (Shape::List(_), _) => Err(mismatch(path, value, "array")),
        }
    }

    fn record(&mut self, record: &Record, map: &mut Map, path: &Path, depth: usize) -> Result<(), Fault> {
        let mut outcome = Ok(());
        map.retain(|key, value| {
            outcome.is_err()
                || self.entry(record, key, value, &path.field(key), depth).unwrap_or_else(|fault| {
                    outcome = Err(fault);
                    true
                })
        });
        for field in record.fields.iter().filter(|field| field.empty == Empty::Fill && !self.as_written) {
            if !map.contains_key(field.name.as_str()) {
                let zero = zero(&field.node);
                if !zero.is_null() {
                    self.filled += 1;
                    map.insert(field.name.to_string(), zero);
                }
            }
        }
        if self.filled > MAX_FILLED_FIELDS {
            outcome.and(Err(format!("{path}: the object is too large")))
        } else {
            outcome
        }
    }

    /// Whether the entry stays.
    fn entry(
        &mut self,
        record: &Record,
        key: &str,
        value: &mut Value,
        path: &Path,
        depth: usize,
    ) -> Result<bool, Fault> {
        let field = record.field(key);
        let Some(node) = field.map(|field| &*field.node).or(record.others.as_deref()) else {
            if self.unknown.len() < MAX_UNKNOWN_FIELDS {
                self.unknown.push(path.to_string());
            }
            return Ok(false);
        };
        if json::is_reserved(key) {
            return Err(json::reserved(path));
        }
        if value.is_null() {
            if self.as_written {
                return Ok(true);
            }
            match &node.constraints {
                Some(constraints) => return Ok(constraints.keeps_null()),
                None if field.is_some() => return Ok(false),
                None => {}
            }
        }
        self.walk(node, value, path, depth)?;
        Ok(self.as_written
            || field.is_none_or(|field| !value.is_null() && (field.empty != Empty::Drop || !is_empty(value))))
    }

    fn scalar(&mut self, scalar: Scalar, value: &mut Value, path: &Path, depth: usize) -> Result<(), Fault> {
        match (scalar, &mut *value) {
            (Scalar::Bool | Scalar::SchemaOrBool, Value::Bool(_))
            | (Scalar::Double, Value::Number(_))
            | (Scalar::String | Scalar::IntOrString, Value::String(_)) => {}
            (Scalar::Int32 | Scalar::IntOrString | Scalar::Int64, Value::Number(_)) => {
                let fits = |number: &i64| scalar == Scalar::Int64 || i32::try_from(*number).is_ok();
                let number = json::integer(value).filter(fits);
                *value = number.ok_or_else(|| mismatch(path, value, go_name(scalar)))?.into();
            }
            (Scalar::Bytes, Value::String(text)) => {
                if text.contains(['\r', '\n']) {
                    text.retain(|character| !matches!(character, '\r' | '\n'));
                }
                *text = BASE64.encode(BASE64.decode(&text).map_err(|_| format!("{path}: illegal base64 data"))?);
            }
            (Scalar::Time | Scalar::MicroTime, Value::String(text)) => {
                let time: Time = text.parse().map_err(|_| format!("{path}: cannot parse it as an RFC 3339 time"))?;
                *value = match scalar {
                    _ if text.starts_with("0001-01-01T00:00:00") => Value::Null,
                    Scalar::Time => time.whole_seconds().to_string().into(),
                    _ => time.with_micros().into(),
                };
            }
            (Scalar::Quantity, Value::String(_) | Value::Number(_)) => {
                *value = Quantity::deserialize(&*value).map_err(|why| format!("{path}: {why}"))?.to_string().into();
            }
            (Scalar::Json, _) => check_free_form(value, path, MAX_DEPTH - depth)?,
            // A manager's fields mirror the whole object, in which each leaf becomes `{}`.
            (Scalar::FieldSet, _) => check_free_form(value, path, MAX_DEPTH + 1)?,
            (Scalar::SchemaOrBool | Scalar::SchemaOrSchemas | Scalar::SchemaOrStrings, Value::Object(_)) => {
                self.walk(table::named(table::CRD_SCHEMA).node(), value, path, depth)?;
            }
            (Scalar::SchemaOrSchemas | Scalar::SchemaOrStrings, Value::Array(_)) => {
                check_free_form(value, path, MAX_DEPTH - depth)?
            }
            _ => return Err(mismatch(path, value, go_name(scalar))),
        }
        Ok(())
    }
}

/// Go's zero value, as it is written.
pub(crate) fn zero(node: &Node) -> Value {
    match &node.shape {
        Shape::Scalar(Scalar::Bool) => false.into(),
        Shape::Scalar(Scalar::Int32 | Scalar::Int64 | Scalar::Double | Scalar::IntOrString) => 0.into(),
        Shape::Scalar(Scalar::String | Scalar::Bytes) => "".into(),
        Shape::Scalar(Scalar::Quantity) => "0".into(),
        Shape::Scalar(_) | Shape::Any => Value::Null,
        Shape::List(_) => Value::Array(Vec::new()),
        Shape::Record(record) => {
            let filled = record.fields.iter().filter(|field| field.empty == Empty::Fill);
            let zeros = filled.map(|field| (field.name.to_string(), zero(&field.node)));
            Value::Object(zeros.filter(|(_, zero)| !zero.is_null()).collect())
        }
    }
}

fn is_empty(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::Bool(flag) => !flag,
        Value::Number(number) => number.as_f64() == Some(0.0),
        Value::String(text) => text.is_empty(),
        Value::Array(items) => items.is_empty(),
        Value::Object(map) => map.is_empty(),
    }
}

/// For a value of which the schema says nothing.
fn check_free_form(value: &Value, path: &Path, most_levels: usize) -> Result<(), Fault> {
    if json::depth(value) > most_levels {
        return Err(too_deep(path));
    }
    if json::has_reserved_key(value) { Err(json::reserved(path)) } else { Ok(()) }
}

fn too_deep(path: &Path) -> Fault {
    format!("{path}: exceeded max depth of {MAX_DEPTH}")
}

fn mismatch(path: &Path, value: &Value, expected: &str) -> Fault {
    let found = if value.is_number() { "number" } else { json::type_name(value) };
    match path {
        Path::Root(_) => format!("cannot unmarshal {found} into a value of type {expected}"),
        _ => format!("cannot unmarshal {found} into field {path} of type {expected}"),
    }
}

fn go_name(scalar: Scalar) -> &'static str {
    match scalar {
        Scalar::Bool => "bool",
        Scalar::Int32 => "int32",
        Scalar::Int64 => "int64",
        Scalar::Double => "float64",
        Scalar::String | Scalar::Bytes | Scalar::Time | Scalar::MicroTime => "string",
        Scalar::Quantity => "quantity",
        Scalar::IntOrString => "int32 or string",
        _ => "object",
    }
}
