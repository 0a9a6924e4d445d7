//! Writes the table whose format `crates/schema/src/table.rs` describes.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use serde_json::Value;

use super::go_types::{GoField, Structs};

pub fn write(schemas: &BTreeMap<String, Value>, structs: &Structs) -> Result<String> {
    let mut blocks = Vec::new();
    for (name, schema) in schemas {
        let mut header = vec![short(name).to_owned()];
        if let [only] = list(&schema["x-kubernetes-group-version-kind"]) {
            let api_version = format!("{}/{}", text(&only["group"]), text(&only["version"]));
            header.push(format!("serves={}", api_version.trim_start_matches('/')));
        }
        header.extend(schema["x-kubernetes-map-type"].as_str().map(str::to_owned));
        let mut lines = vec![header.join(" ")];
        for (field, property) in schema["properties"].as_object().into_iter().flatten() {
            let go = structs.get(name).and_then(|fields| fields.get(field));
            let go = go.with_context(|| format!("the executable does not declare {name}.{field}"))?;
            let number = if go.numbers.is_empty() { "0".to_owned() } else { go.numbers.join(".") };
            let mut words = vec![field.clone(), number, type_of(property)];
            if list(&schema["required"]).iter().any(|required| required == field) {
                words.push("required".to_owned());
            }
            words.extend(flags(property, go));
            lines.push(words.join(" "));
        }
        blocks.push(lines.join("\n"));
    }
    Ok(blocks.join("\n\n") + "\n")
}

fn type_of(property: &Value) -> String {
    if let Some(reference) = property["$ref"].as_str().or(property["allOf"][0]["$ref"].as_str()) {
        return short(reference.trim_start_matches("#/components/schemas/")).to_owned();
    }
    match (text(&property["type"]), text(&property["format"])) {
        ("array", _) => format!("[]{}", type_of(&property["items"])),
        ("object", _) => format!("{{}}{}", type_of(&property["additionalProperties"])),
        (plain, "") | (_, plain) => plain.to_owned(),
    }
}

fn flags(property: &Value, go: &GoField) -> Vec<String> {
    let mut flags = Vec::new();
    let is_collection = matches!(text(&property["type"]), "array" | "object") || property["format"] == "byte";
    if go.is_pointer || (is_collection && !go.omit_empty) {
        flags.push("keep".to_owned());
    } else if go.is_struct || !go.omit_empty {
        flags.push("fill".to_owned());
    }
    flags.extend(property["x-kubernetes-map-type"].as_str().map(str::to_owned));
    match text(&property["x-kubernetes-list-type"]) {
        "set" => flags.push("set".to_owned()),
        "map" => {
            let keys: Vec<_> = list(&property["x-kubernetes-list-map-keys"]).iter().map(text).collect();
            flags.push(format!("keys={}", keys.join(",")));
        }
        _ => {}
    }
    for (flag, extension) in [("patch", "x-kubernetes-patch-strategy"), ("by", "x-kubernetes-patch-merge-key")] {
        flags.extend(property[extension].as_str().map(|value| format!("{flag}={value}")));
    }
    for keyword in ["default", "enum"] {
        flags
            .extend(property.get(keyword).filter(|value| !value.is_object()).map(|value| format!("{keyword}={value}")));
    }
    flags
}

fn short(name: &str) -> &str {
    name.trim_start_matches("io.k8s.")
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}
