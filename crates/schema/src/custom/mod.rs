//! The schemas of custom resources.

mod build;
mod formats;
mod rule_check;
mod rules;
mod structure;
mod validate;

use std::collections::HashMap;
use std::sync::Arc;

use muster_model::{FieldError, Text};
use serde_json::Value;

use self::rules::Rule;
use crate::node::{Identity, Link, List, Node, Shape};
use crate::path::Path;
use crate::pattern::Pattern;
use crate::{Schema, json};

/// What a custom schema demands of one value.
#[derive(Default)]
pub(crate) struct Constraints {
    /// The `type`; empty if any will do.
    pub kind: Text,
    pub format: Text,
    nullable: bool,
    int_or_string: bool,
    /// Whether it is an object with `apiVersion`, `kind` and `metadata` inside the resource.
    embedded: bool,
    default: Option<Value>,
    required: Box<[Text]>,
    /// Most values have none of these, and a large CRD has thousands of values.
    extra: Option<Box<Extra>>,
    has_rules_within: bool,
    has_defaults_within: bool,
}

#[derive(Default)]
struct Extra {
    allowed: Vec<Value>,
    minimum: Option<Limit>,
    maximum: Option<Limit>,
    multiple_of: Option<f64>,
    length: Counts,
    items: Counts,
    properties: Counts,
    pattern: Option<Arc<Pattern>>,
    all_of: Vec<Link>,
    any_of: Vec<Link>,
    one_of: Vec<Link>,
    not: Option<Link>,
    /// What the CRD says about a resource's `metadata`, whose shape is always `ObjectMeta`.
    metadata: Option<Link>,
    rules: Vec<Rule>,
}

struct Limit {
    value: Value,
    is_exclusive: bool,
}

#[derive(Default)]
struct Counts {
    least: Option<u64>,
    most: Option<u64>,
}

impl Constraints {
    /// A null that has a default stays until the default replaces it.
    pub fn keeps_null(&self) -> bool {
        self.nullable || self.default.is_some()
    }
}

impl Node {
    fn extra(&self) -> Option<&Extra> {
        self.constraints.as_ref()?.extra.as_deref()
    }

    /// Like `child`, but for `metadata` it is what the CRD declares.
    fn declared_child(&self, name: &str) -> &Self {
        let metadata = self.extra().filter(|_| name == "metadata").and_then(|extra| extra.metadata.as_deref());
        metadata.unwrap_or_else(|| self.child(name))
    }
}

impl Schema {
    /// Compiles a CRD version's `openAPIV3Schema`, whose own path is `field_path`.
    pub fn custom(open_api_v3: &Value, field_path: &str) -> Result<Self, Vec<FieldError>> {
        build::root(open_api_v3, &Path::Root(field_path)).map(|root| Self { root })
    }

    /// Fills in the defaults of a custom schema.
    pub fn apply_defaults(&self, object: &mut Value) {
        apply_defaults(&self.root, object, &mut { crate::MAX_BODY_BYTES });
    }

    /// What a custom schema and its CEL rules find wrong. A part that an update leaves as it was may stay invalid.
    pub fn validate(&self, object: &Value, old: Option<&Value>) -> Vec<FieldError> {
        let mut errors = validate::check(&self.root, object, old, &Path::ROOT);
        rules::check(&self.root, object, old, &mut errors);
        errors
    }
}

/// `room` is how many more bytes defaults may add. Once they have overrun it, the object is too large to be stored.
fn apply_defaults(node: &Node, value: &mut Value, room: &mut usize) {
    let Some(constraints) = node.constraints.as_ref().filter(|it| it.has_defaults_within && *room > 0) else { return };
    let mut take = |default: &Value| {
        *room = room.saturating_sub(json::size(default));
        default.clone()
    };
    if let Some(default) = constraints.default.as_ref().filter(|_| value.is_null() && !constraints.nullable) {
        *value = take(default);
    }
    match (&node.shape, value) {
        (Shape::Record(record), Value::Object(map)) => {
            for field in &record.fields {
                if let Some(default) = field.default.as_ref().filter(|_| !map.contains_key(field.name.as_str())) {
                    map.insert(field.name.to_string(), take(default));
                }
            }
            map.iter_mut().for_each(|(name, value)| apply_defaults(node.declared_child(name), value, room));
        }
        (Shape::List(list), Value::Array(items)) => {
            items.iter_mut().for_each(|item| apply_defaults(&list.items, item, room))
        }
        _ => {}
    }
}

/// What identifies an item of a set or of a list with keys.
fn identity_of(list: &List, item: &Value) -> Value {
    match &list.identity {
        Identity::Keys(keys) => {
            keys.iter().filter_map(|key| Some((key.as_str(), item.get(key.as_str())?.clone()))).collect()
        }
        _ => item.clone(),
    }
}

/// Each item with its earlier self. Only a list with keys can tell which that is.
fn with_old_items<'a>(list: &List, items: &'a [Value], old: Option<&'a Value>) -> Vec<(&'a Value, Option<&'a Value>)> {
    let Some(old) = old.filter(|_| matches!(list.identity, Identity::Keys(_))) else {
        return items.iter().map(|item| (item, None)).collect();
    };
    let old: HashMap<_, _> = json::items(old).iter().map(|item| (identity_of(list, item), item)).collect();
    items.iter().map(|item| (item, old.get(&identity_of(list, item)).copied())).collect()
}
