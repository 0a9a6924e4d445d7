//! OpenAPI documents, which kubectl reads to explain fields, to compute patches and to learn what a kind supports.

mod definitions;
mod paths;
mod protobuf;

use serde_json::{Value, json};

use self::definitions::Definitions;
pub use self::protobuf::v2_protobuf;
use crate::json::Map;

/// One served version of a kind.
pub struct Served<'a> {
    pub api_version: &'a str,
    pub kind: &'a str,
    pub list_kind: &'a str,
    pub plural: &'a str,
    pub namespaced: bool,
    pub verbs: &'a [&'a str],
    pub subresources: Vec<ServedSubresource<'a>>,
    /// The `openAPIV3Schema` of a custom kind.
    pub custom: Option<Value>,
}

pub struct ServedSubresource<'a> {
    pub name: &'a str,
    /// The API version and kind that it takes, unless they are its parent's.
    pub body: Option<(&'a str, &'a str)>,
    pub verbs: &'a [&'a str],
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Dialect {
    V2,
    V3,
}

/// The document of one group and version. `descriptions` maps the OpenAPI name of each built-in type to the texts of
/// its fields, with its own under `""`; any that it lacks are left out.
pub fn v3<'a>(kinds: impl IntoIterator<Item = Served<'a>>, descriptions: &Value) -> Value {
    let (paths, schemas) = describe(kinds, descriptions, Dialect::V3);
    object([
        ("openapi", "3.0.0".into()),
        ("info", info()),
        ("paths", paths),
        ("components", object([("schemas", schemas)])),
    ])
}

/// The document of all kinds.
pub fn v2<'a>(kinds: impl IntoIterator<Item = Served<'a>>, descriptions: &Value) -> Value {
    let (paths, definitions) = describe(kinds, descriptions, Dialect::V2);
    object([("swagger", "2.0".into()), ("info", info()), ("paths", paths), ("definitions", definitions)])
}

fn describe<'a>(kinds: impl IntoIterator<Item = Served<'a>>, descriptions: &Value, dialect: Dialect) -> (Value, Value) {
    let mut definitions = Definitions::new(descriptions, dialect);
    let mut paths = Map::new();
    for kind in kinds {
        paths::add(&mut paths, &mut definitions, kind);
    }
    (paths.into(), definitions.finish())
}

/// Unlike `json!`, this moves its values.
fn object<const N: usize>(entries: [(&str, Value); N]) -> Value {
    entries.into_iter().collect()
}

fn info() -> Value {
    json!({"title": "Kubernetes", "version": "v1.34"})
}

fn group_version_kind(api_version: &str, kind: &str) -> Value {
    let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
    json!({"group": group, "version": version, "kind": kind})
}

#[cfg(test)]
mod tests {
    use super::*;

    fn kinds() -> [Served<'static>; 2] {
        let deployments = || Served {
            api_version: "apps/v1",
            kind: "Deployment",
            list_kind: "DeploymentList",
            plural: "deployments",
            namespaced: true,
            verbs: &["create", "delete", "get", "list", "patch", "update"],
            subresources: vec![ServedSubresource {
                name: "scale",
                body: Some(("autoscaling/v1", "Scale")),
                verbs: &["get"],
            }],
            custom: None,
        };
        let schema = json!({"type": "object", "properties": {
            "sizes": {"type": "array", "nullable": true, "items": {"type": "integer"}},
        }});
        let (api_version, kind, list_kind, plural) = ("example.com/v1", "Widget", "WidgetList", "widgets");
        [deployments(), Served { api_version, kind, list_kind, plural, custom: Some(schema), ..deployments() }]
    }

    #[test]
    fn every_reference_resolves() {
        for document in [v2(kinds(), &Value::Null), v3(kinds(), &Value::Null)] {
            let text = document.to_string();
            let references: Vec<_> =
                text.split("\"$ref\":\"#").skip(1).filter_map(|rest| rest.split('"').next()).collect();
            assert!(references.len() > 100);
            assert!(references.iter().all(|reference| document.pointer(reference).is_some()));
        }
    }

    #[test]
    fn tells_kubectl_how_to_patch() {
        let descriptions = json!({"io.k8s.api.core.v1.PodSpec": {"containers": "What runs."}});
        let document = v3(kinds(), &descriptions);
        let containers = &document["components"]["schemas"]["io.k8s.api.core.v1.PodSpec"]["properties"]["containers"];
        assert_eq!(
            (&containers["x-kubernetes-patch-merge-key"], &containers["description"]),
            (&json!("name"), &json!("What runs."))
        );
        for (path, is_strategic) in [
            ("apps/v1/namespaces/{namespace}/deployments", true),
            ("example.com/v1/namespaces/{namespace}/widgets", false),
        ] {
            let patch = &document["paths"][format!("/apis/{path}/{{name}}")]["patch"];
            assert!(crate::json::items(&patch["parameters"]).iter().any(|it| it["name"] == "fieldValidation"));
            assert_eq!(
                patch["requestBody"]["content"].get("application/strategic-merge-patch+json").is_some(),
                is_strategic
            );
        }
    }

    #[test]
    fn version_2_says_nothing_about_what_may_be_null() {
        assert_eq!(v2(kinds(), &Value::Null)["definitions"]["com.example.v1.Widget"]["properties"]["sizes"], json!({}));
    }
}
