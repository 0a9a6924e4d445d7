//! From an `openAPIV3Schema` to nodes.

use std::collections::HashMap;
use std::sync::Arc;

use muster_model::FieldError;
use serde_json::Value;

use super::rules::RuleCompiler;
use super::structure::{self, EMBEDDED, INT_OR_STRING, LIST_KEYS, LIST_TYPE, MAP_TYPE, PRESERVE, Place, RULES};
use super::{Constraints, Counts, Extra, Limit, validate};
use crate::json::{self, text};
use crate::node::{Empty, Field, Identity, Link, List, Node, Record, Scalar, Shape, Strategy};
use crate::normalize::Normalizer;
use crate::path::Path;
use crate::pattern::Pattern;
use crate::table;

const EXTRA_KEYWORDS: [&str; 16] = [
    "enum",
    "minimum",
    "maximum",
    "multipleOf",
    "minLength",
    "maxLength",
    "minItems",
    "maxItems",
    "minProperties",
    "maxProperties",
    "pattern",
    "allOf",
    "anyOf",
    "oneOf",
    "not",
    RULES,
];

pub(super) fn root(schema: &Value, path: &Path) -> Result<Link, Vec<FieldError>> {
    let mut builder = Builder::default();
    let root = builder.node(schema, path, Place::Root, true);
    if builder.errors.is_empty() { Ok(root) } else { Err(builder.errors) }
}

#[derive(Default)]
struct Builder {
    errors: Vec<FieldError>,
    patterns: HashMap<String, Arc<Pattern>>,
    rules: RuleCompiler,
    /// Most fields of a large CRD are plain strings, numbers and flags, which can share a node.
    plain: HashMap<(String, String), Link>,
}

impl Builder {
    /// `has_old_self` is false inside a list whose items cannot be matched with their earlier selves.
    fn node(&mut self, schema: &Value, path: &Path, place: Place, has_old_self: bool) -> Link {
        if self.errors.len() >= validate::MAX_ERRORS {
            return Shape::Any.into();
        }
        structure::check(schema, path, place, &mut self.errors);
        let is_plain = place != Place::Root
            && json::entries(schema).all(|(keyword, _)| ["type", "format", "description"].contains(&keyword.as_str()));
        let plain_key = is_plain.then(|| (text(&schema["type"]).to_owned(), text(&schema["format"]).to_owned()));
        if let Some(shared) = plain_key.as_ref().and_then(|key| self.plain.get(key)) {
            return shared.clone();
        }

        let mut shape = self.shape(schema, path, place, has_old_self);
        let has_extra = json::entries(schema).any(|(keyword, _)| EXTRA_KEYWORDS.contains(&keyword.as_str()));
        let mut extra = has_extra.then(|| self.extra(schema, path));
        let embedded = schema[EMBEDDED] == true;
        if let Shape::Record(record) = &mut shape
            && (embedded || place == Place::Root)
        {
            extra.get_or_insert_default().metadata = make_resource(record);
        }
        let children: Vec<&Link> = match &shape {
            Shape::Record(record) => record.fields.iter().map(|field| &field.node).chain(&record.others).collect(),
            Shape::List(list) => vec![&list.items],
            _ => Vec::new(),
        };
        let children = children.into_iter().chain(extra.iter().flat_map(|extra| &extra.metadata));
        let children: Vec<_> = children.filter_map(|child| child.constraints.as_deref()).collect();
        let default = schema.get("default").filter(|default| !default.is_null()).cloned();
        let constraints = Constraints {
            kind: text(&schema["type"]).into(),
            format: text(&schema["format"]).into(),
            nullable: schema["nullable"] == true,
            int_or_string: schema[INT_OR_STRING] == true,
            embedded,
            required: json::items(&schema["required"]).iter().map(|name| text(name).into()).collect(),
            has_rules_within: schema.get(RULES).is_some() || children.iter().any(|child| child.has_rules_within),
            has_defaults_within: default.is_some() || children.iter().any(|child| child.has_defaults_within),
            default,
            extra,
        };
        let mut node = Node { shape, constraints: Some(Box::new(constraints)) };

        let rules = self.rules.compile(&schema[RULES], &node, has_old_self, &path.field(RULES), &mut self.errors);
        if let Some(extra) = node.constraints.as_mut().and_then(|constraints| constraints.extra.as_mut()) {
            extra.rules = rules;
        }
        self.check_default(&node, &path.field("default"));
        let link = Link::Owned(Arc::new(node));
        self.plain.extend(plain_key.map(|key| (key, link.clone())));
        link
    }

    fn shape(&mut self, schema: &Value, path: &Path, place: Place, has_old_self: bool) -> Shape {
        let inner = |place_within| if place == Place::Junctor { Place::Junctor } else { place_within };
        if schema["items"].is_object() {
            let identity = match text(&schema[LIST_TYPE]) {
                "set" => Identity::Set,
                "map" => Identity::Keys(json::items(&schema[LIST_KEYS]).iter().map(|key| text(key).into()).collect()),
                _ => Identity::Atomic,
            };
            let has_old_self = has_old_self && matches!(identity, Identity::Keys(_));
            let items = self.node(&schema["items"], &path.field("items"), inner(Place::Item), has_old_self);
            return Shape::List(List { items, identity });
        }
        if schema["type"] != "object" && schema.get("properties").is_none() {
            return Shape::Any;
        }
        let properties = path.field("properties");
        let fields = json::entries(&schema["properties"]).map(|(name, property)| {
            field(name, self.node(property, &properties.key(name), inner(Place::Field), has_old_self))
        });
        let fields = fields.collect();
        let others = match &schema["additionalProperties"] {
            values @ Value::Object(_) => {
                Some(self.node(values, &path.field("additionalProperties"), inner(Place::Field), has_old_self))
            }
            allowed => (*allowed == true || schema[PRESERVE] == true).then(|| Shape::Any.into()),
        };
        Shape::Record(Record { fields, others, atomic: schema[MAP_TYPE] == "atomic" })
    }

    fn extra(&mut self, schema: &Value, path: &Path) -> Box<Extra> {
        let limit = |keyword, exclusive| {
            let value = schema.get(keyword).filter(|value| value.is_number())?.clone();
            Some(Limit { value, is_exclusive: schema[exclusive] == true })
        };
        let counts = |least, most| Counts { least: schema[least].as_u64(), most: schema[most].as_u64() };
        let mut branches = |keyword| {
            let (branches, path) = (json::items(&schema[keyword]).iter().enumerate(), path.field(keyword));
            branches.map(|(index, branch)| self.node(branch, &path.index(index), Place::Junctor, false)).collect()
        };
        Box::new(Extra {
            all_of: branches("allOf"),
            any_of: branches("anyOf"),
            one_of: branches("oneOf"),
            not: schema.get("not").map(|branch| self.node(branch, &path.field("not"), Place::Junctor, false)),
            allowed: json::items(&schema["enum"]).to_vec(),
            minimum: limit("minimum", "exclusiveMinimum"),
            maximum: limit("maximum", "exclusiveMaximum"),
            multiple_of: schema["multipleOf"].as_f64(),
            length: counts("minLength", "maxLength"),
            items: counts("minItems", "maxItems"),
            properties: counts("minProperties", "maxProperties"),
            pattern: schema["pattern"].as_str().and_then(|source| self.pattern(source, &path.field("pattern"))),
            ..Extra::default()
        })
    }

    fn pattern(&mut self, source: &str, path: &Path) -> Option<Arc<Pattern>> {
        if !self.patterns.contains_key(source) {
            match Pattern::new(source) {
                Ok(pattern) => drop(self.patterns.insert(source.to_owned(), Arc::new(pattern))),
                Err(why) => {
                    let detail = format!("must be a valid regular expression, but isn't: {why}");
                    self.errors.push(FieldError::invalid(path, source, detail));
                }
            }
        }
        self.patterns.get(source).cloned()
    }

    fn check_default(&mut self, node: &Node, path: &Path) {
        let Some(default) = node.constraints.as_ref().and_then(|constraints| constraints.default.as_ref()) else {
            return;
        };
        let mut normalizer = Normalizer::default();
        match normalizer.walk(node, &mut default.clone(), &Path::ROOT, 0) {
            Err(fault) => self.errors.push(FieldError::invalid(path, default.clone(), fault)),
            Ok(()) if !normalizer.unknown.is_empty() => {
                self.errors.push(FieldError::invalid(path, default.clone(), "must not have unknown fields"));
            }
            Ok(()) => self.errors.extend(validate::check(node, default, None, path)),
        }
    }
}

fn field(name: &str, node: Link) -> Field {
    let default = node.constraints.as_ref().and_then(|constraints| constraints.default.clone());
    Field { name: name.into(), node, empty: Empty::Keep, default, numbers: Box::default(), strategy: Strategy::Usual }
}

/// Gives a record the fields that every resource has, and returns what it declared for `metadata`.
fn make_resource(record: &mut Record) -> Option<Link> {
    let mut fields = std::mem::take(&mut record.fields).into_vec();
    let declared = fields.extract_if(.., |field| field.name == "metadata").next().map(|field| field.node);
    let default = declared.as_ref().and_then(|declared| declared.constraints.as_ref()?.default.clone());
    fields.push(Field { default, ..field("metadata", Link::Named(table::named(table::OBJECT_META))) });
    for name in ["apiVersion", "kind"] {
        if !fields.iter().any(|field| field.name == name) {
            fields.push(field(name, Shape::Scalar(Scalar::String).into()));
        }
    }
    fields.sort_by(|one, other| one.name.cmp(&other.name));
    record.fields = fields.into();
    declared
}
