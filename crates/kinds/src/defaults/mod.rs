//! What a built-in kind gets where its manifest is silent.

mod pod;
mod workloads;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

pub use self::pod::*;
pub use self::workloads::*;
use crate::json::{Edit, Read};

pub const RBAC_GROUP: &str = "rbac.authorization.k8s.io";

/// A list of resources counts in thousandths at the finest.
fn round_amounts(amounts: &mut Value) {
    for amount in amounts.as_object_mut().into_iter().flat_map(|map| map.values_mut()) {
        // In canonical form, only these can stand for less than a thousandth.
        if amount.text().contains(['u', 'n', 'e'])
            && let Some(exact) = amount.quantity()
        {
            *amount = exact.rounded_to_millis().to_string().into();
        }
    }
}

fn round_requirements(resources: &mut Value) {
    resources.visit("limits", round_amounts);
    resources.visit("requests", round_amounts);
}

pub fn namespace(namespace: &mut Value) {
    name_label(namespace);
    namespace.child("status").fill("phase", "Active");
}

pub fn name_label(namespace: &mut Value) {
    let name = namespace.at("metadata.name").clone();
    if !name.is_blank() {
        namespace.child("metadata.labels").set("kubernetes.io/metadata.name", name);
    }
}

pub fn node(node: &mut Value) {
    node.visit("status", |status| {
        status.fill("allocatable", status["capacity"].clone());
        status.visit("capacity", round_amounts);
        status.visit("allocatable", round_amounts);
    });
    let spec = node.child("spec");
    if !spec["podCIDR"].is_blank() && spec["podCIDR"] != spec["podCIDRs"][0] {
        spec.set("podCIDRs", json!([spec["podCIDR"]]));
    }
    spec.fill("podCIDR", spec["podCIDRs"][0].clone());
}

pub fn secret(secret: &mut Value) {
    secret.fill("type", "Opaque");
    for (key, text) in secret.remove("stringData").entries() {
        secret.child("data").set(key, BASE64_STANDARD.encode(text.text()));
    }
}

pub fn is_reachable_from_outside(spec: &Value) -> bool {
    match spec["type"].text() {
        "LoadBalancer" | "NodePort" => true,
        "ClusterIP" => !spec["externalIPs"].is_blank(),
        _ => false,
    }
}

pub fn service(service: &mut Value) {
    let spec = service.child("spec");
    spec.fill("type", "ClusterIP");
    spec.fill("sessionAffinity", "None");
    match spec["sessionAffinity"].text() {
        "None" => _ = spec.remove("sessionAffinityConfig"),
        "ClientIP" => spec.child("sessionAffinityConfig.clientIP").fill("timeoutSeconds", 10_800),
        _ => {}
    }
    spec.visit("ports", |port| {
        port.fill("protocol", "TCP");
        port.fill_zero("targetPort", port["port"].clone());
    });
    if is_reachable_from_outside(spec) {
        spec.fill("externalTrafficPolicy", "Cluster");
    }
    if spec["type"] != "ExternalName" {
        spec.fill("internalTrafficPolicy", "Cluster");
    }
    if spec["type"] == "LoadBalancer" {
        spec.fill("allocateLoadBalancerNodePorts", true);
        service.visit("status.loadBalancer.ingress", |ingress| {
            ingress.fill("ipMode", (!ingress["ip"].is_blank()).then_some("VIP"));
        });
    }
}

pub fn endpoints(endpoints: &mut Value) {
    endpoints.visit("subsets.ports", |port| port.fill("protocol", "TCP"));
}

pub fn endpoint_slice(slice: &mut Value) {
    slice.visit("ports", |port| {
        port.fill("name", "");
        port.fill("protocol", "TCP");
    });
}

pub fn network_policy(policy: &mut Value) {
    let spec = policy.child("spec");
    spec.visit("ingress.ports", |port| port.fill("protocol", "TCP"));
    spec.visit("egress.ports", |port| port.fill("protocol", "TCP"));
    spec.fill("policyTypes", if spec["egress"].is_blank() { json!(["Ingress"]) } else { json!(["Ingress", "Egress"]) });
}

pub fn ingress_class(class: &mut Value) {
    class.visit("spec.parameters", |parameters| parameters.fill("scope", "Cluster"));
}

pub fn limit_range(range: &mut Value) {
    range.visit("spec.limits", |limit| {
        if limit["type"] == "Container" {
            for (from, to) in [("max", "default"), ("default", "defaultRequest"), ("min", "defaultRequest")] {
                for (name, amount) in limit[from].clone().entries() {
                    limit.child(to).fill(name, amount.clone());
                }
            }
        }
        for amounts in ["max", "min", "default", "defaultRequest", "maxLimitRequestRatio"] {
            limit.visit(amounts, round_amounts);
        }
    });
}

pub fn resource_quota(quota: &mut Value) {
    for amounts in ["spec.hard", "status.hard", "status.used"] {
        quota.visit(amounts, round_amounts);
    }
}

fn claim_spec(spec: &mut Value) {
    spec.fill("volumeMode", "Filesystem");
    spec.visit("resources", round_requirements);
}

pub fn claim(claim: &mut Value) {
    claim_spec(claim.child("spec"));
    claim.child("status").fill("phase", "Pending");
}

pub fn persistent_volume(volume: &mut Value) {
    volume_spec(volume.child("spec"));
    volume.child("status").fill("phase", "Pending");
}

fn volume_spec(spec: &mut Value) {
    spec.fill("persistentVolumeReclaimPolicy", "Retain");
    spec.fill("volumeMode", "Filesystem");
    spec.visit("capacity", round_amounts);
    storage_source(spec);
}

pub fn storage_class(class: &mut Value) {
    class.fill("reclaimPolicy", "Delete");
    class.fill("volumeBindingMode", "Immediate");
}

pub fn csi_driver(driver: &mut Value) {
    let spec = driver.child("spec");
    spec.fill("attachRequired", true);
    spec.fill("fsGroupPolicy", "ReadWriteOnceWithFSType");
    spec.fill("volumeLifecycleModes", json!(["Persistent"]));
    for switch in ["podInfoOnMount", "storageCapacity", "requiresRepublish", "seLinuxMount"] {
        spec.fill(switch, false);
    }
}

pub fn priority_class(class: &mut Value) {
    class.fill("preemptionPolicy", "PreemptLowerPriority");
}

/// Writes an absent or empty field as null, as Kubernetes does for these few.
fn spell_out_null(object: &mut Value, keys: &[&str]) {
    for key in keys {
        if object[key].is_blank() && object.is_object() {
            object[*key] = Value::Null;
        }
    }
}

pub fn event(event: &mut Value) {
    let times = ["firstTimestamp", "lastTimestamp", "deprecatedFirstTimestamp", "deprecatedLastTimestamp"];
    spell_out_null(event, if event["apiVersion"] == "v1" { &times[..2] } else { &times[2..] });
    spell_out_null(event, &["eventTime"]);
}

pub fn role(role: &mut Value) {
    spell_out_null(role, &["rules"]);
}

pub fn role_binding(binding: &mut Value) {
    binding.child("roleRef").fill_zero("apiGroup", RBAC_GROUP);
    binding.visit("subjects", |subject| {
        if matches!(subject["kind"].text(), "User" | "Group") {
            subject.fill("apiGroup", RBAC_GROUP);
        }
    });
}

fn matching(matcher: &mut Value) {
    matcher.fill("matchPolicy", "Equivalent");
    matcher.fill("namespaceSelector", json!({}));
    matcher.fill("objectSelector", json!({}));
    for rules in ["rules", "resourceRules", "excludeResourceRules"] {
        matcher.visit(rules, |rule| rule.fill("scope", "*"));
    }
}

pub fn validating_webhooks(configuration: &mut Value) {
    configuration.visit("webhooks", |webhook| {
        matching(webhook);
        webhook.fill("failurePolicy", "Fail");
        webhook.fill("timeoutSeconds", 10);
        webhook.visit("clientConfig.service", |service| service.fill("port", 443));
    });
}

pub fn mutating_webhooks(configuration: &mut Value) {
    validating_webhooks(configuration);
    configuration.visit("webhooks", |webhook| webhook.fill("reinvocationPolicy", "Never"));
}

pub fn admission_policy(policy: &mut Value) {
    policy.child("spec").fill("failurePolicy", "Fail");
    policy.visit("spec.matchConstraints", matching);
}

pub fn policy_binding(binding: &mut Value) {
    binding.visit("spec.matchResources", matching);
}

pub fn definition(definition: &mut Value) {
    let spec = definition.child("spec");
    let names = spec.child("names");
    let kind = names["kind"].text().to_owned();
    if !kind.is_empty() {
        names.fill("singular", kind.to_lowercase());
        names.fill("listKind", format!("{kind}List"));
    }
    spec.fill("conversion", json!({"strategy": "None"}));
    spec.visit("conversion.webhook.clientConfig.service", |service| service.fill("port", 443));
}
