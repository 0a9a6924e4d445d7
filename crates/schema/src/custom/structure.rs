//! What makes one level of a CRD's schema structural: its shape is known without looking at any object.

use std::collections::HashSet;

use muster_model::{FieldError, Problem};
use serde_json::Value;

use super::validate::MAX_ERRORS;
use crate::json::{self, text};
use crate::path::Path;

pub(super) const EMBEDDED: &str = "x-kubernetes-embedded-resource";
pub(super) const INT_OR_STRING: &str = "x-kubernetes-int-or-string";
pub(super) const LIST_KEYS: &str = "x-kubernetes-list-map-keys";
pub(super) const LIST_TYPE: &str = "x-kubernetes-list-type";
pub(super) const MAP_TYPE: &str = "x-kubernetes-map-type";
pub(super) const PRESERVE: &str = "x-kubernetes-preserve-unknown-fields";
pub(super) const RULES: &str = "x-kubernetes-validations";

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Place {
    Root,
    Field,
    Item,
    /// Anywhere under `allOf`, `anyOf`, `oneOf` or `not`.
    Junctor,
}

pub(super) fn check(schema: &Value, path: &Path, place: Place, errors: &mut Vec<FieldError>) {
    let mut level = Level { schema, path, errors };
    level.keywords();
    if place == Place::Junctor {
        return level.junctor();
    }
    level.types(place);
    level.lists();
    if place == Place::Root || schema[EMBEDDED] == true {
        level.resource(place);
    }
}

pub(super) fn unsupported(path: Path, value: &Value, supported: &[Value]) -> FieldError {
    let supported: Vec<_> =
        supported.iter().map(|it| if it.is_string() { it.to_string() } else { format!("\"{it}\"") }).collect();
    FieldError::new(path, Problem::NotSupported(value.clone()), format!("supported values: {}", supported.join(", ")))
}

struct Level<'a> {
    schema: &'a Value,
    path: &'a Path<'a>,
    errors: &'a mut Vec<FieldError>,
}

impl Level<'_> {
    fn forbid(&mut self, keyword: &str, detail: impl Into<String>) {
        self.errors.push(FieldError::forbidden(self.path.field(keyword), detail));
    }

    /// A missing keyword is required; one that is there is invalid.
    fn refuse(&mut self, keyword: &str, detail: &str) {
        let path = self.path.field(keyword);
        self.errors.push(match self.schema.get(keyword) {
            None => FieldError::required(path, detail),
            Some(value) => FieldError::invalid(path, value.clone(), detail),
        });
    }

    fn one_of(&mut self, keyword: &str, supported: &[&str]) {
        if let Some(value) = self.schema.get(keyword).filter(|value| !supported.contains(&text(value))) {
            let supported: Vec<Value> = supported.iter().map(|&name| name.into()).collect();
            self.errors.push(unsupported(self.path.field(keyword), value, &supported));
        }
    }

    fn keywords(&mut self) {
        let schema = self.schema;
        for (keyword, value) in json::entries(schema) {
            match keyword.as_str() {
                "$ref" | "$schema" | "id" | "definitions" | "dependencies" | "patternProperties"
                | "additionalItems" => {
                    self.forbid(keyword, format!("{keyword} is not supported"));
                }
                "uniqueItems" if *value == true => {
                    self.forbid(
                        keyword,
                        "uniqueItems cannot be set to true since the runtime complexity becomes quadratic",
                    );
                }
                "items" if value.is_array() => self.forbid(keyword, "items must be a schema object and not an array"),
                "additionalProperties" if *value != true && json::entries(&schema["properties"]).next().is_some() => {
                    self.forbid(keyword, "additionalProperties and properties are mutual exclusive");
                }
                "type" => self.one_of(keyword, &["array", "boolean", "integer", "number", "object", "string"]),
                LIST_TYPE => self.one_of(keyword, &["atomic", "set", "map"]),
                MAP_TYPE => self.one_of(keyword, &["atomic", "granular"]),
                PRESERVE if *value == false => self.refuse(keyword, "must be true or undefined"),
                _ => {}
            }
        }
    }

    fn junctor(&mut self) {
        // `anyOf: [{type: integer}, {type: string}]` is how int-or-string is spelled out.
        let is_int_or_string =
            json::entries(self.schema).count() == 1 && ["integer", "string"].contains(&text(&self.schema["type"]));
        for (keyword, _) in json::entries(self.schema).filter(|_| !is_int_or_string) {
            match keyword.as_str() {
                "type" | "description" | "title" | RULES => self.forbid(keyword, "must be empty to be structural"),
                "default" | "additionalProperties" | LIST_TYPE | MAP_TYPE => {
                    self.forbid(keyword, "must be undefined to be structural");
                }
                "nullable" | EMBEDDED | INT_OR_STRING | PRESERVE => {
                    self.forbid(keyword, "must be false to be structural")
                }
                _ => {}
            }
        }
    }

    fn types(&mut self, place: Place) {
        let schema = self.schema;
        let kind = text(&schema["type"]);
        if schema[EMBEDDED] == true && kind != "object" {
            self.refuse("type", "must be object if x-kubernetes-embedded-resource is true");
        } else if kind.is_empty() && schema[INT_OR_STRING] != true && schema[PRESERVE] != true {
            let detail = match place {
                Place::Root => "must not be empty at the root",
                Place::Item => "must not be empty for specified array items",
                _ => "must not be empty for specified object fields",
            };
            self.refuse("type", detail);
        } else if place == Place::Root && !["", "object"].contains(&kind) {
            self.refuse("type", "must be object at the root");
        }
        if kind == "array" && schema.get("items").is_none() {
            self.refuse("items", "must be specified");
        }
        if schema.get(MAP_TYPE).is_some() && kind != "object" {
            self.refuse("type", "must be object if x-kubernetes-map-type is specified");
        }
        if schema.get(LIST_TYPE).is_some() && kind != "array" {
            self.refuse("type", "must be array if x-kubernetes-list-type is specified");
        }
    }

    fn lists(&mut self) {
        let (items, keys) = (&self.schema["items"], json::items(&self.schema[LIST_KEYS]));
        let items_path = self.path.field("items");
        let mut item_level = Level { schema: items, path: &items_path, errors: self.errors };
        match text(&self.schema[LIST_TYPE]) {
            "map" if items["type"] != "object" => {
                item_level.refuse("type", "must be object if parent array's x-kubernetes-list-type is map");
            }
            "map" if keys.is_empty() => self.refuse(LIST_KEYS, "must not be empty if x-kubernetes-list-type is map"),
            "map" if keys.iter().any(|key| items["properties"].get(text(key)).is_none()) => {
                self.refuse(LIST_KEYS, "entries must all be names of item properties");
            }
            "map" => {
                let required = json::items(&items["required"]).iter().collect::<HashSet<_>>();
                for key in keys {
                    if item_level.errors.len() < MAX_ERRORS {
                        item_level.key(key, required.contains(key));
                    }
                }
            }
            "set" if items["type"] == "object" && items[MAP_TYPE] != "atomic" => {
                let detail = "must be atomic as item of a list with x-kubernetes-list-type=set";
                self.errors.push(FieldError::invalid(items_path.field(MAP_TYPE), items[MAP_TYPE].clone(), detail));
            }
            _ if !keys.is_empty() => self.refuse(LIST_TYPE, "must be map if x-kubernetes-list-map-keys is non-empty"),
            _ => {}
        }
    }

    fn key(&mut self, key: &Value, is_required: bool) {
        let properties = self.path.field("properties");
        let (schema, path) = (&self.schema["properties"][text(key)], &properties.key(text(key)));
        let mut property = Level { schema, path, errors: self.errors };
        if ["array", "object"].contains(&text(&schema["type"])) {
            property.refuse("type", "must be a scalar type if parent array's x-kubernetes-list-type is map");
        }
        if schema.get("default").is_none() && !is_required {
            let detail =
                "this property is in x-kubernetes-list-map-keys, so it must have a default or be a required property";
            property.refuse("default", detail);
        }
    }

    fn resource(&mut self, place: Place) {
        let (declared, properties) = (&self.schema["properties"], self.path.field("properties"));
        if self.schema.get("additionalProperties").is_some() {
            let whereabouts =
                if place == Place::Root { "at the root" } else { "if x-kubernetes-embedded-resource is set" };
            self.forbid("additionalProperties", format!("must not be used {whereabouts}"));
        }
        if place != Place::Root && declared.is_null() && self.schema[PRESERVE] != true {
            let detail = "must not be empty if x-kubernetes-embedded-resource is true without x-kubernetes-preserve-unknown-fields";
            self.refuse("properties", detail);
        }
        for (name, kind) in [("apiVersion", "string"), ("kind", "string"), ("metadata", "object")] {
            if let Some(property) = declared.get(name).filter(|property| property["type"] != kind) {
                let found = text(&property["type"]);
                self.errors.push(FieldError::invalid(
                    properties.key(name).field("type"),
                    found,
                    format!("must be {kind}"),
                ));
            }
        }
        let says_too_much = json::entries(&declared["metadata"]).any(|(keyword, value)| match keyword.as_str() {
            "properties" => json::entries(value).any(|(name, _)| name != "name" && name != "generateName"),
            other => other != "type" && other != "default",
        });
        if place == Place::Root && says_too_much {
            let detail =
                "must not specify anything other than name and generateName, but metadata is implicitly specified";
            self.errors.push(FieldError::forbidden(properties.key("metadata"), detail));
        }
    }
}
