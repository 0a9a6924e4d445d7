//! The operations of a document.

use serde_json::{Value, json};

use super::definitions::Definitions;
use super::{Dialect, Served, group_version_kind};
use crate::json::Map;
use crate::patch::MEDIA_TYPES;
use crate::table;

const PATCH: &str = "apimachinery.pkg.apis.meta.v1.Patch";
const WRITE_OPTIONS: &[&str] = &["dryRun", "fieldManager", "fieldValidation"];
const PATCH_OPTIONS: &[&str] = &["dryRun", "fieldManager", "fieldValidation", "force"];
const DELETE_OPTIONS: &[&str] = &["dryRun", "gracePeriodSeconds", "propagationPolicy"];
const LIST_OPTIONS: &[&str] = &[
    "allowWatchBookmarks",
    "continue",
    "fieldSelector",
    "labelSelector",
    "limit",
    "resourceVersion",
    "timeoutSeconds",
    "watch",
];

/// What an operation takes and returns.
struct Subject {
    kind: Value,
    object: Value,
    list: Value,
    is_custom: bool,
}

pub(super) fn add(paths: &mut Map, definitions: &mut Definitions, mut served: Served) {
    let custom = served.custom.take().map(|schema| definitions.custom(&served, schema));
    let is_custom = custom.is_some();
    let [object, list] = custom
        .unwrap_or_else(|| [served.kind, served.list_kind].map(|kind| built_in(definitions, served.api_version, kind)));
    let subject = Subject { kind: group_version_kind(served.api_version, served.kind), object, list, is_custom };

    let root = format!("/{}/{}", if served.api_version.contains('/') { "apis" } else { "api" }, served.api_version);
    let scope = if served.namespaced { "/namespaces/{namespace}" } else { "" };
    let collection = format!("{root}{scope}/{}", served.plural);
    let mut add = |definitions: &mut Definitions, path: &str, verb: &str, subject: &Subject| {
        if let Some((method, operation)) = operation(definitions, verb, subject) {
            let names = ["name", "namespace"].into_iter().filter(|name| path.contains(&format!("{{{name}}}")));
            let parameters = || names.map(|name| parameter(definitions.dialect, name, "path")).collect::<Value>();
            paths.entry(path).or_insert_with(|| json!({"parameters": parameters()}))[method] = operation;
        }
    };
    for &verb in served.verbs {
        match verb {
            "create" | "list" | "deletecollection" => add(definitions, &collection, verb, &subject),
            _ => add(definitions, &format!("{collection}/{{name}}"), verb, &subject),
        }
        if verb == "list" && served.namespaced {
            add(definitions, &format!("{root}/{}", served.plural), verb, &subject);
        }
    }
    for subresource in &served.subresources {
        let own = subresource.body.map(|(api_version, kind)| Subject {
            kind: group_version_kind(api_version, kind),
            object: built_in(definitions, api_version, kind),
            list: Value::Null,
            is_custom,
        });
        for verb in subresource.verbs {
            add(
                definitions,
                &format!("{collection}/{{name}}/{}", subresource.name),
                verb,
                own.as_ref().unwrap_or(&subject),
            );
        }
    }
}

/// Streams such as `exec` have no type in the table.
fn built_in(definitions: &mut Definitions, api_version: &str, kind: &str) -> Value {
    table::serving(api_version, kind).map_or_else(|| json!({"type": "string"}), |entry| definitions.refer_to(entry))
}

fn operation(definitions: &mut Definitions, verb: &str, subject: &Subject) -> Option<(&'static str, Value)> {
    let (method, action, options) = match verb {
        "get" => ("get", "get", &[][..]),
        "list" => ("get", "list", LIST_OPTIONS),
        "create" => ("post", "post", WRITE_OPTIONS),
        "update" => ("put", "put", WRITE_OPTIONS),
        "patch" => ("patch", "patch", PATCH_OPTIONS),
        "delete" | "deletecollection" => ("delete", verb, DELETE_OPTIONS),
        _ => return None,
    };
    let body = match method {
        "get" => None,
        "delete" => Some(definitions.refer_to(table::named(table::DELETE_OPTIONS))),
        "patch" => Some(definitions.refer_to(table::named(PATCH))),
        _ => Some(subject.object.clone()),
    };
    let consumes =
        if method == "patch" { &MEDIA_TYPES[usize::from(subject.is_custom)..] } else { &["application/json"] };
    let reply = if verb == "list" { &subject.list } else { &subject.object };
    let mut parameters: Vec<_> = options.iter().map(|name| parameter(definitions.dialect, name, "query")).collect();

    let mut operation = json!({"x-kubernetes-action": action, "x-kubernetes-group-version-kind": subject.kind});
    if definitions.dialect == Dialect::V3 {
        operation["responses"]["200"] =
            json!({"description": "OK", "content": {"application/json": {"schema": reply}}});
        if let Some(body) = body {
            operation["requestBody"]["content"] = consumes.iter().map(|&it| (it, json!({"schema": body}))).collect();
        }
    } else {
        operation["responses"]["200"] = json!({"description": "OK", "schema": reply});
        operation["consumes"] = consumes.into();
        parameters.extend(body.map(|body| json!({"name": "body", "in": "body", "schema": body})));
    }
    operation["parameters"] = parameters.into();
    Some((method, operation))
}

fn parameter(dialect: Dialect, name: &str, place: &str) -> Value {
    let kind = match name {
        "force" | "watch" | "allowWatchBookmarks" => "boolean",
        "limit" | "timeoutSeconds" | "gracePeriodSeconds" => "integer",
        _ => "string",
    };
    match dialect {
        Dialect::V2 => json!({"name": name, "in": place, "required": place == "path", "type": kind}),
        Dialect::V3 => json!({"name": name, "in": place, "required": place == "path", "schema": {"type": kind}}),
    }
}
