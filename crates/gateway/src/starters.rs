//! Muster's classes, and its own compact definitions of the Gateway API's kinds.

use muster_housekeeping::Starter;
use serde_json::{Value, json};

use crate::{GATEWAY_CONTROLLER, GROUP, INGRESS_CONTROLLER};

const DEFINITIONS: &str = "customresourcedefinitions.apiextensions.k8s.io";

pub const STARTERS: [Starter; 6] = [
    Starter { resource: DEFINITIONS, name: "gatewayclasses.gateway.networking.k8s.io", build: class_definition },
    Starter { resource: DEFINITIONS, name: "gateways.gateway.networking.k8s.io", build: gateway_definition },
    Starter { resource: DEFINITIONS, name: "httproutes.gateway.networking.k8s.io", build: route_definition },
    Starter { resource: DEFINITIONS, name: "referencegrants.gateway.networking.k8s.io", build: grant_definition },
    Starter { resource: "gatewayclasses.gateway.networking.k8s.io", name: "muster", build: gateway_class },
    Starter { resource: "ingressclasses.networking.k8s.io", name: "muster", build: ingress_class },
];

fn gateway_class() -> Value {
    json!({"apiVersion": format!("{GROUP}/v1"), "kind": "GatewayClass", "spec": {"controllerName": GATEWAY_CONTROLLER}})
}

fn ingress_class() -> Value {
    json!({
        "apiVersion": "networking.k8s.io/v1",
        "kind": "IngressClass",
        "metadata": {"annotations": {"ingressclass.kubernetes.io/is-default-class": "true"}},
        "spec": {"controller": INGRESS_CONTROLLER},
    })
}

fn with(mut schema: Value, keyword: &str, value: impl Into<Value>) -> Value {
    schema[keyword] = value.into();
    schema
}

fn about(description: &str, schema: Value) -> Value {
    with(schema, "description", description)
}

fn text() -> Value {
    json!({"type": "string"})
}

fn text_or(default: &str) -> Value {
    with(text(), "default", default)
}

fn matching(pattern: &str, longest: u32) -> Value {
    json!({"type": "string", "pattern": pattern, "maxLength": longest})
}

fn one_of(values: &[&str]) -> Value {
    with(text(), "enum", values)
}

fn first_of(values: &[&str]) -> Value {
    with(one_of(values), "default", values[0])
}

fn hostname() -> Value {
    matching(r"^(\*\.)?[a-z0-9]([a-z0-9.-]*[a-z0-9])?$", 253)
}

fn header_name() -> Value {
    matching(r"^[\w!#$%&'*+.^`|~-]+$", 256)
}

fn number(least: u32, most: u32) -> Value {
    json!({"type": "integer", "minimum": least, "maximum": most})
}

fn list(most: u32, items: Value) -> Value {
    json!({"type": "array", "maxItems": most, "items": items})
}

fn object(required: &[&str], properties: Value) -> Value {
    json!({"type": "object", "required": required, "properties": properties})
}

/// An object that muster stores without looking inside.
fn open() -> Value {
    json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true})
}

fn reference(group: &str, kind: &str) -> Value {
    object(&["name"], json!({"group": text_or(group), "kind": text_or(kind), "name": text(), "namespace": text()}))
}

fn extended(mut schema: Value, name: &str, property: Value) -> Value {
    schema["properties"][name] = property;
    schema
}

fn condition_column(kind: &str) -> Value {
    json!({"name": kind, "type": "string", "jsonPath": format!(".status.conditions[?(@.type==\"{kind}\")].status")})
}

fn column(name: &str, path: &str) -> Value {
    json!({"name": name, "type": "string", "jsonPath": path})
}

fn definition(kind: &str, plural: &str, short_names: &[&str], mut columns: Vec<Value>, spec: Value) -> Value {
    columns.push(json!({"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}));
    let is_grant = kind == "ReferenceGrant";
    let mut version = json!({"served": true, "additionalPrinterColumns": columns});
    let mut schema = object(&["spec"], json!({"spec": spec}));
    if !is_grant {
        schema = extended(schema, "status", about("What the controller made of the spec.", open()));
        version["subresources"] = json!({"status": {}});
    }
    version["schema"] = json!({"openAPIV3Schema": schema});
    // The stored versions are those of the Gateway API's own definitions, which can therefore replace these.
    let stored = if is_grant { "v1beta1" } else { "v1" };
    let versions = ["v1", "v1beta1"].map(|name| with(with(version.clone(), "name", name), "storage", name == stored));
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"annotations": {"api-approved.kubernetes.io": "unapproved, muster's compact edition"}},
        "spec": {
            "group": GROUP,
            "scope": if kind == "GatewayClass" { "Cluster" } else { "Namespaced" },
            "names": {"kind": kind, "plural": plural, "shortNames": short_names, "categories": ["gateway-api"]},
            "versions": versions,
        },
    })
}

fn class_definition() -> Value {
    let controller = about("Muster serves the classes of muster.dev/gateway.", text());
    let spec = json!({"controllerName": controller, "description": text(), "parametersRef": open()});
    let columns = vec![column("Controller", ".spec.controllerName"), condition_column("Accepted")];
    definition("GatewayClass", "gatewayclasses", &["gc"], columns, object(&["controllerName"], spec))
}

fn selector() -> Value {
    let operator = one_of(&["In", "NotIn", "Exists", "DoesNotExist"]);
    let expression = json!({"key": text(), "operator": operator, "values": list(256, text())});
    let labels = json!({"type": "object", "additionalProperties": text()});
    object(&[], json!({"matchLabels": labels, "matchExpressions": list(64, object(&["key", "operator"], expression))}))
}

fn gateway_definition() -> Value {
    let namespaces = object(&[], json!({"from": first_of(&["Same", "All", "Selector"]), "selector": selector()}));
    let allowed = json!({
        "namespaces": with(namespaces, "default", json!({})),
        "kinds": list(8, object(&["kind"], json!({"group": text_or(GROUP), "kind": text()}))),
    });
    let tls = json!({
        "mode": first_of(&["Terminate", "Passthrough"]),
        "certificateRefs": about("Secrets with tls.crt and tls.key.", list(64, reference("", "Secret"))),
        "options": open(),
    });
    let listener = json!({
        "name": text(),
        "hostname": about("The hosts to serve, such as *.example.com; all if left out.", hostname()),
        "port": about("Opened on every node.", number(1, 65535)),
        "protocol": about("Muster serves HTTP and HTTPS.", text()),
        "tls": object(&[], tls),
        "allowedRoutes": about("Whose routes may attach.", with(object(&[], allowed), "default", json!({}))),
    });
    let listeners = with(list(64, object(&["name", "port", "protocol"], listener)), "minItems", 1);
    let listeners = with(with(listeners, "x-kubernetes-list-type", "map"), "x-kubernetes-list-map-keys", ["name"]);
    let spec = json!({
        "gatewayClassName": text(),
        "listeners": listeners,
        "addresses": list(16, object(&[], json!({"type": text_or("IPAddress"), "value": text()}))),
        "infrastructure": open(),
        "tls": open(),
    });
    let columns = vec![
        column("Class", ".spec.gatewayClassName"),
        column("Address", ".status.addresses[*].value"),
        condition_column("Programmed"),
    ];
    definition("Gateway", "gateways", &["gtw"], columns, object(&["gatewayClassName", "listeners"], spec))
}

fn matches() -> Value {
    let pair = json!({"type": first_of(&["Exact", "RegularExpression"]), "name": header_name(), "value": text()});
    let pairs = list(16, object(&["name", "value"], pair));
    let path = json!({"type": first_of(&["PathPrefix", "Exact", "RegularExpression"]), "value": text_or("/")});
    let methods = ["GET", "HEAD", "POST", "PUT", "DELETE", "CONNECT", "OPTIONS", "TRACE", "PATCH"];
    let path = with(object(&[], path), "default", json!({}));
    let one = object(&[], json!({"path": path, "headers": pairs, "queryParams": pairs, "method": one_of(&methods)}));
    about("A request must fit all parts of one match.", with(list(64, one), "default", json!([{}])))
}

fn filters() -> Value {
    let headers = list(16, object(&["name", "value"], json!({"name": header_name(), "value": text()})));
    let modifier = object(&[], json!({"set": headers, "add": headers, "remove": list(16, text())}));
    let kind = one_of(&["ReplaceFullPath", "ReplacePrefixMatch"]);
    let path = object(&["type"], json!({"type": kind, "replaceFullPath": text(), "replacePrefixMatch": text()}));
    let redirect = json!({
        "scheme": one_of(&["http", "https"]),
        "hostname": hostname(),
        "port": number(1, 65535),
        "path": path,
        "statusCode": {"type": "integer", "enum": [301, 302, 303, 307, 308], "default": 302},
    });
    let kinds =
        "RequestHeaderModifier ResponseHeaderModifier RequestRedirect URLRewrite RequestMirror ExtensionRef CORS";
    let filter = json!({
        "type": one_of(&Vec::from_iter(kinds.split(' '))),
        "requestHeaderModifier": modifier,
        "responseHeaderModifier": modifier,
        "requestRedirect": object(&[], redirect),
        "urlRewrite": object(&[], json!({"hostname": hostname(), "path": path})),
        "requestMirror": open(),
        "extensionRef": open(),
        "cors": open(),
    });
    list(16, object(&["type"], filter))
}

fn route_definition() -> Value {
    let with_port = |reference| extended(reference, "port", number(1, 65535));
    let weight = about("An exact share of the sum of weights.", with(number(0, 1_000_000), "default", 1));
    let backend = extended(extended(with_port(reference("", "Service")), "weight", weight), "filters", filters());
    let duration = matching(r"^(\d{1,5}(ms|s|m|h)){1,4}$", 28);
    let rule = json!({
        "name": text(),
        "matches": matches(),
        "filters": filters(),
        "backendRefs": list(16, backend),
        "timeouts": object(&[], json!({"request": duration, "backendRequest": duration})),
    });
    let parent = extended(with_port(reference(GROUP, "Gateway")), "sectionName", text());
    let spec = json!({
        "parentRefs": about("The Gateways to attach to.", list(32, parent)),
        "hostnames": list(16, hostname()),
        "rules": with(list(16, object(&[], rule)), "default", json!([{}])),
    });
    definition("HTTPRoute", "httproutes", &[], vec![column("Hostnames", ".spec.hostnames")], object(&[], spec))
}

fn grant_definition() -> Value {
    let side =
        |required, last: &str| list(16, object(required, json!({"group": text(), "kind": text(), last: text()})));
    let spec = json!({
        "from": about("Who, in other namespaces, may refer.", side(&["group", "kind", "namespace"], "namespace")),
        "to": about("What they may refer to in this namespace.", side(&["group", "kind"], "name")),
    });
    definition("ReferenceGrant", "referencegrants", &["refgrant"], Vec::new(), object(&["from", "to"], spec))
}
