use std::collections::HashMap;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

use super::{Datum, functions};
use crate::json;
use crate::node::{ANY, Node};

pub fn from_json(value: &Value) -> Datum {
    from_typed_json(&ANY, value)
}

/// A custom schema tells which numbers are doubles and which strings are times, durations or bytes.
pub(crate) fn from_typed_json(node: &Node, value: &Value) -> Datum {
    let (kind, format) = node.constraints.as_ref().map_or(("", ""), |it| (it.kind.as_str(), it.format.as_str()));
    match value {
        Value::Null => Datum::Null,
        Value::Bool(flag) => Datum::Bool(*flag),
        Value::Number(number) => match json::integer(value).filter(|_| kind != "number") {
            Some(integer) => Datum::Int(integer),
            None => Datum::Float(number.as_f64().unwrap_or_default()),
        },
        Value::String(text) => {
            let parsed = |function, text: String| functions::library(function, false, vec![text.into()]).ok();
            let typed = match format {
                "date-time" => parsed("timestamp", text.clone()),
                "date" => parsed("timestamp", format!("{text}T00:00:00Z")),
                "duration" => parsed("duration", text.clone()),
                "byte" => BASE64_STANDARD.decode(text).ok().map(|bytes| Datum::Bytes(Arc::new(bytes))),
                _ => None,
            };
            typed.unwrap_or_else(|| text.as_str().into())
        }
        Value::Array(items) => {
            Datum::List(Arc::new(items.iter().map(|item| from_typed_json(node.items(), item)).collect()))
        }
        Value::Object(map) => {
            let present = map.iter().filter(|(name, value)| !value.is_null() || node.field(name).is_none());
            let entries = present.map(|(name, value)| (name.as_str(), from_typed_json(node.child(name), value)));
            entries.collect::<HashMap<_, _>>().into()
        }
    }
}

/// The property that an identifier stands for: `x__dash__y` is `x-y`, and `__namespace__` is `namespace`.
pub(crate) fn unescaped(identifier: &str) -> String {
    const ESCAPES: [(&str, &str); 4] = [("dot", "."), ("dash", "-"), ("slash", "/"), ("underscores", "__")];
    let mut pieces = identifier.split("__");
    let mut name = pieces.next().unwrap_or_default().to_owned();
    while let Some(word) = pieces.next() {
        name += ESCAPES.iter().find(|(escape, _)| *escape == word).map_or(word, |(_, meaning)| meaning);
        name += pieces.next().unwrap_or_default();
    }
    name
}
