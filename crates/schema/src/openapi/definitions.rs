//! The schemas of a document.

use serde_json::{Value, json};

use super::{Dialect, Served, group_version_kind};
use crate::json::{self, Map};
use crate::node::{Scalar, Shape};
use crate::table::{self, Entry, Row};

const KINDS: &str = "x-kubernetes-group-version-kind";
const LIST_META: &str = "apimachinery.pkg.apis.meta.v1.ListMeta";

pub(super) struct Definitions<'a> {
    pub dialect: Dialect,
    descriptions: &'a Value,
    done: Map,
    /// Built-in types that something refers to.
    wanted: Vec<&'static Entry>,
}

impl<'a> Definitions<'a> {
    pub fn new(descriptions: &'a Value, dialect: Dialect) -> Self {
        Self { dialect, descriptions, done: Map::new(), wanted: Vec::new() }
    }

    pub fn finish(mut self) -> Value {
        while let Some(entry) = self.wanted.pop() {
            let name = full_name(entry);
            if !self.done.contains_key(&name) {
                let definition = self.built_in(entry, &self.descriptions[&name]);
                self.done.insert(name, definition);
            }
        }
        self.done.into()
    }

    /// A reference to a built-in type, which the document then defines.
    pub fn refer_to(&mut self, entry: &'static Entry) -> Value {
        self.wanted.push(entry);
        self.reference(&full_name(entry))
    }

    fn reference(&self, name: &str) -> Value {
        let section = if self.dialect == Dialect::V3 { "components/schemas" } else { "definitions" };
        json!({"$ref": format!("#/{section}/{name}")})
    }

    /// In version 3 a reference hides the keywords beside it.
    fn annotatable(&self, reference: Value) -> Value {
        if self.dialect == Dialect::V3 { json!({"allOf": [reference]}) } else { reference }
    }

    fn built_in(&mut self, entry: &'static Entry, descriptions: &Value) -> Value {
        let is_v3 = self.dialect == Dialect::V3;
        let mut definition = match entry.node().shape {
            Shape::Scalar(Scalar::Time | Scalar::MicroTime) => json!({"type": "string", "format": "date-time"}),
            Shape::Scalar(Scalar::Quantity) if is_v3 => json!({"oneOf": [{"type": "string"}, {"type": "number"}]}),
            Shape::Scalar(Scalar::Quantity) => json!({"type": "string"}),
            Shape::Scalar(Scalar::IntOrString) if is_v3 => {
                json!({"format": "int-or-string", "oneOf": [{"type": "integer"}, {"type": "string"}]})
            }
            Shape::Scalar(Scalar::IntOrString) => json!({"type": "string", "format": "int-or-string"}),
            _ if entry.kind.starts_with("JSON") && entry.rows().next().is_none() => json!({}),
            _ => json!({"type": "object"}),
        };
        for row in entry.rows() {
            definition["properties"][row.name] = described(self.property(&row), &descriptions[row.name]);
        }
        let required: Vec<_> = entry.rows().filter(|row| row.flags.has("required")).map(|row| row.name).collect();
        if !required.is_empty() {
            definition["required"] = required.into();
        }
        if let Some(api_version) = entry.flags.get("serves") {
            definition[KINDS] = json!([group_version_kind(api_version, entry.kind)]);
        }
        if entry.flags.has("atomic") {
            definition["x-kubernetes-map-type"] = "atomic".into();
        }
        described(definition, &descriptions[""])
    }

    fn property(&mut self, row: &Row) -> Value {
        let (mut property, flags) = (self.of_type(row.type_name), row.flags);
        if row.type_name.starts_with("[]") {
            let keys = flags.get("keys").map(|keys| keys.split(',').collect::<Value>());
            let plain = if flags.has("set") { "set" } else { "atomic" };
            property["x-kubernetes-list-type"] = if keys.is_some() { "map" } else { plain }.into();
            if let Some(keys) = keys {
                property["x-kubernetes-list-map-keys"] = keys;
            }
        }
        let json_flag = |keyword| flags.get(keyword).and_then(|json| serde_json::from_str(json).ok());
        let keywords = [
            ("x-kubernetes-map-type", ["atomic", "granular"].into_iter().find(|it| flags.has(it)).map(Value::from)),
            ("x-kubernetes-patch-strategy", flags.get("patch").map(Value::from)),
            ("x-kubernetes-patch-merge-key", flags.get("by").map(Value::from)),
            ("enum", json_flag("enum")),
            ("default", json_flag("default").filter(|_| self.dialect == Dialect::V3)),
        ];
        for (keyword, value) in keywords {
            if let Some(value) = value {
                property[keyword] = value;
            }
        }
        property
    }

    fn of_type(&mut self, type_name: &str) -> Value {
        match type_name {
            "boolean" | "string" => json!({"type": type_name}),
            "int32" | "int64" => json!({"type": "integer", "format": type_name}),
            "double" => json!({"type": "number", "format": type_name}),
            "byte" => json!({"type": "string", "format": type_name}),
            _ if let Some(item) = type_name.strip_prefix("[]") => json!({"type": "array", "items": self.of_type(item)}),
            _ if let Some(value) = type_name.strip_prefix("{}") => {
                json!({"type": "object", "additionalProperties": self.of_type(value)})
            }
            _ => {
                let reference = self.refer_to(table::named(type_name));
                self.annotatable(reference)
            }
        }
    }

    /// Defines a custom kind and its list, and returns references to them.
    pub fn custom(&mut self, served: &Served, schema: Value) -> [Value; 2] {
        let (group, version) = served.api_version.split_once('/').unwrap_or_default();
        let package: Vec<_> = group.rsplit('.').chain([version]).collect();
        let [name, list_name] = [served.kind, served.list_kind].map(|kind| format!("{}.{kind}", package.join(".")));
        let references = [self.reference(&name), self.reference(&list_name)];

        let mut object = if schema.is_object() { schema } else { json!({"type": "object"}) };
        self.add_resource_fields(&mut object, table::OBJECT_META);
        self.publish(&mut object);
        let items = json!({"type": "array", "items": references[0]});
        let mut list = json!({"type": "object", "required": ["items"], "properties": {"items": items}});
        self.add_resource_fields(&mut list, LIST_META);
        for (name, kind, mut definition) in [(name, served.kind, object), (list_name, served.list_kind, list)] {
            definition[KINDS] = json!([group_version_kind(served.api_version, kind)]);
            self.done.entry(name).or_insert(definition);
        }
        references
    }

    fn add_resource_fields(&mut self, schema: &mut Value, metadata: &str) {
        // Every kind describes these three alike.
        let descriptions = &self.descriptions["io.k8s.api.core.v1.Pod"];
        for (name, type_name) in [("apiVersion", "string"), ("kind", "string"), ("metadata", metadata)] {
            schema["properties"][name] = described(self.of_type(type_name), &descriptions[name]);
        }
    }

    /// Spells out embedded resources. Version 2 cannot say "or null" or "and any other field", so it says less there.
    fn publish(&mut self, schema: &mut Value) {
        if schema["x-kubernetes-embedded-resource"] == true {
            self.add_resource_fields(schema, table::OBJECT_META);
        }
        let is_loose = schema["nullable"] == true || schema["x-kubernetes-preserve-unknown-fields"] == true;
        let keeps_type = schema["nullable"] != true && schema["type"] == "object";
        let Value::Object(keywords) = schema else { return };
        if self.dialect == Dialect::V2 {
            keywords.retain(|keyword, _| match keyword.as_str() {
                "allOf" | "anyOf" | "oneOf" | "not" | "nullable" => false,
                "properties" | "items" => !is_loose,
                "type" => !is_loose || keeps_type,
                _ => true,
            });
        }
        for (keyword, value) in keywords {
            match (keyword.as_str(), value) {
                ("properties", Value::Object(properties)) => properties.values_mut().for_each(|it| self.publish(it)),
                ("items" | "additionalProperties", value) => self.publish(value),
                _ => {}
            }
        }
    }
}

fn full_name(entry: &Entry) -> String {
    format!("io.k8s.{}", entry.name)
}

fn described(mut schema: Value, description: &Value) -> Value {
    if !json::text(description).is_empty() {
        schema["description"] = description.clone();
    }
    schema
}
