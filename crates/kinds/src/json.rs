//! Reading and editing JSON by dotted paths. A value of an unexpected shape reads as empty and is left alone.

use std::collections::BTreeMap;

use muster_model::Quantity;
use serde::Deserialize;
use serde_json::{Map, Value};

pub static NULL: Value = Value::Null;

pub trait Read {
    fn at(&self, path: &str) -> &Value;
    fn text(&self) -> &str;
    fn int(&self) -> i64;
    fn list(&self) -> &[Value];
    fn entries(&self) -> impl Iterator<Item = (&str, &Value)>;
    fn quantity(&self) -> Option<Quantity>;
    /// Absent, or an empty string, list or map.
    fn is_blank(&self) -> bool;

    fn texts(&self) -> impl Iterator<Item = &str> {
        self.list().iter().map(Value::text)
    }

    fn lists(&self, text: &str) -> bool {
        self.texts().any(|listed| listed == text)
    }

    /// The entry of a list whose `key` is `wanted`.
    fn find(&self, key: &str, wanted: &str) -> &Value {
        self.list().iter().find(|item| item[key] == wanted).unwrap_or(&NULL)
    }

    /// What [`Self::find`] would give for each name, for a loop that asks about many.
    fn by_name(&self) -> BTreeMap<&str, &Value> {
        self.list().iter().rev().map(|item| (item["name"].text(), item)).collect()
    }
}

impl Read for Value {
    fn at(&self, path: &str) -> &Value {
        let (mut value, mut rest) = (self, path);
        while let Value::Object(map) = value {
            let Some(dot) = rest.bytes().position(|byte| byte == b'.') else { return map.get(rest).unwrap_or(&NULL) };
            (value, rest) = (map.get(&rest[..dot]).unwrap_or(&NULL), &rest[dot + 1..]);
        }
        &NULL
    }

    fn text(&self) -> &str {
        self.as_str().unwrap_or_default()
    }

    fn int(&self) -> i64 {
        self.as_i64().unwrap_or_default()
    }

    fn list(&self) -> &[Value] {
        self.as_array().map_or(&[], Vec::as_slice)
    }

    fn entries(&self) -> impl Iterator<Item = (&str, &Value)> {
        self.as_object().into_iter().flatten().map(|(key, value)| (key.as_str(), value))
    }

    fn quantity(&self) -> Option<Quantity> {
        if self.is_null() { None } else { Quantity::deserialize(self).ok() }
    }

    fn is_blank(&self) -> bool {
        match self {
            Value::Null => true,
            Value::String(text) => text.is_empty(),
            Value::Array(items) => items.is_empty(),
            Value::Object(map) => map.is_empty(),
            _ => false,
        }
    }
}

/// Calls `visit` on whatever is at `path`, going through every item of each list on the way.
pub fn each_at(value: &Value, path: &str, visit: &mut dyn FnMut(&Value)) {
    match value {
        Value::Null => {}
        Value::Array(items) => items.iter().for_each(|item| each_at(item, path, visit)),
        _ if path.is_empty() => visit(value),
        _ => {
            let (first, rest) = path.split_once('.').unwrap_or((path, ""));
            each_at(&value[first], rest, visit);
        }
    }
}

pub trait Edit {
    /// Calls `edit` on whatever is at `path`, going through every item of each list on the way.
    fn visit(&mut self, path: &str, edit: impl FnMut(&mut Value));
    /// The object at `path`, made if need be.
    fn child(&mut self, path: &str) -> &mut Value;
    /// Sets one key, which may hold dots. Null removes it.
    fn set(&mut self, key: &str, value: impl Into<Value>);
    fn remove(&mut self, key: &str) -> Value;
    /// Sets a key that is absent.
    fn fill(&mut self, key: &str, value: impl Into<Value>);
    /// Sets a key that is absent, empty or zero.
    fn fill_zero(&mut self, key: &str, value: impl Into<Value>);

    /// Makes `key` what it is in `source`.
    fn copy(&mut self, key: &str, source: &Value) {
        self.set(key, source[key].clone());
    }
}

fn visit(value: &mut Value, path: &str, edit: &mut dyn FnMut(&mut Value)) {
    match value {
        Value::Null => {}
        Value::Array(items) => items.iter_mut().for_each(|item| visit(item, path, edit)),
        _ if path.is_empty() => edit(value),
        _ => {
            let (first, rest) = path.split_once('.').unwrap_or((path, ""));
            if let Some(child) = value.get_mut(first) {
                visit(child, rest, edit);
            }
        }
    }
}

impl Edit for Value {
    fn visit(&mut self, path: &str, mut edit: impl FnMut(&mut Value)) {
        visit(self, path, &mut edit);
    }

    fn child(&mut self, path: &str) -> &mut Value {
        fn object(value: &mut Value) -> &mut Value {
            if !value.is_object() {
                *value = Map::new().into();
            }
            value
        }
        path.split('.').fold(object(self), |parent, key| object(&mut parent[key]))
    }

    fn set(&mut self, key: &str, value: impl Into<Value>) {
        match (self, value.into()) {
            (Value::Object(map), Value::Null) => _ = map.remove(key),
            (Value::Object(map), value) => _ = map.insert(key.to_owned(), value),
            _ => {}
        }
    }

    fn remove(&mut self, key: &str) -> Value {
        self.as_object_mut().and_then(|map| map.remove(key)).unwrap_or_default()
    }

    fn fill(&mut self, key: &str, value: impl Into<Value>) {
        if self[key].is_null() {
            self.set(key, value);
        }
    }

    fn fill_zero(&mut self, key: &str, value: impl Into<Value>) {
        if self[key].is_blank() || self[key] == 0 {
            self.set(key, value);
        }
    }
}

/// Equal as Kubernetes compares: an absent list or map is an empty one.
pub fn same(left: &Value, right: &Value) -> bool {
    left == right || (left.is_blank() && right.is_blank() && !left.is_string() && !right.is_string())
}

/// Whether two objects are equal but for the listed keys.
pub fn same_except(left: &Value, right: &Value, ignored: &[&str]) -> bool {
    let kept = |(key, _): &(&str, &Value)| !ignored.contains(key);
    left.entries().filter(kept).eq(right.entries().filter(kept))
}
