//! A Service's addresses and ports: what an update keeps, and what goes with a change of type.
//! The registry then allocates those that are still missing.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::defaults::is_reachable_from_outside;
use crate::json::{Edit, Read};

fn has_address(spec: &Value) -> bool {
    spec["type"] != "ExternalName"
}

fn is_balanced(spec: &Value) -> bool {
    spec["type"] == "LoadBalancer"
}

fn has_node_ports(spec: &Value) -> bool {
    spec["type"] == "NodePort" || is_balanced(spec)
}

fn has_health_port(spec: &Value) -> bool {
    is_balanced(spec) && spec["externalTrafficPolicy"] == "Local"
}

pub fn service(new: &mut Value, old: Option<&Value>, subresource: &str) {
    if !subresource.is_empty() {
        return;
    }
    let spec = new.child("spec");
    if let Some(old) = old.map(|old| &old["spec"]) {
        keep_allocations(spec, old);
        if spec["clusterIP"] != old["clusterIP"] && spec["clusterIPs"] == old["clusterIPs"] {
            spec.remove("clusterIPs");
        }
    }
    if !spec["clusterIP"].is_blank() {
        spec.fill("clusterIPs", json!([spec["clusterIP"]]));
    }
    if let Some(old) = old {
        drop_what_the_type_lost(spec, &old["spec"]);
    }
    if has_address(spec) {
        // Without an address or a selector, nothing ties the Service to the cluster's one family.
        let any_family = spec["clusterIP"] == "None" && spec["selector"].is_blank();
        spec.fill("ipFamilyPolicy", if any_family { "RequireDualStack" } else { "SingleStack" });
        spec.fill("ipFamilies", json!(["IPv4"]));
        if any_family && spec["ipFamilyPolicy"] != "SingleStack" && spec["ipFamilies"].list().len() == 1 {
            let first = spec["ipFamilies"][0].clone();
            spec.set("ipFamilies", json!([first, if first == "IPv4" { "IPv6" } else { "IPv4" }]));
        }
    } else {
        spec.remove("internalTrafficPolicy");
    }
    if !is_balanced(spec) {
        new.child("status").set("loadBalancer", json!({}));
    }
}

fn node_ports(spec: &Value) -> BTreeSet<i64> {
    spec["ports"].list().iter().filter_map(|port| port["nodePort"].as_i64()).collect()
}

/// A client that sends its manifest again names none of what was allocated.
fn keep_allocations(spec: &mut Value, old: &Value) {
    if has_address(spec) && has_address(old) {
        for key in ["clusterIP", "clusterIPs", "ipFamilies", "ipFamilyPolicy"] {
            spec.fill(key, old[key].clone());
        }
    }
    if has_node_ports(spec) && has_node_ports(old) && spec["allocateLoadBalancerNodePorts"] != false {
        let taken = node_ports(spec);
        let before = old["ports"].by_name();
        spec.visit("ports", |port| {
            let kept = before.get(port["name"].text()).and_then(|before| before["nodePort"].as_i64());
            port.fill("nodePort", kept.filter(|number| !taken.contains(number)));
        });
    }
    if has_health_port(spec) && has_health_port(old) {
        spec.fill("healthCheckNodePort", old["healthCheckNodePort"].clone());
    }
}

/// Only values left as they were go: one that the client changed is for validation to refuse.
fn drop_what_the_type_lost(spec: &mut Value, old: &Value) {
    let mut drop_unchanged = |applies: fn(&Value) -> bool, keys: &[&str]| {
        if applies(old) && !applies(spec) {
            for key in keys {
                if spec[key] == old[key] {
                    spec.remove(key);
                }
            }
        }
    };
    drop_unchanged(has_address, &["clusterIP", "clusterIPs", "ipFamilies", "ipFamilyPolicy"]);
    drop_unchanged(has_health_port, &["healthCheckNodePort"]);
    drop_unchanged(is_balanced, &["allocateLoadBalancerNodePorts", "loadBalancerClass"]);
    drop_unchanged(is_reachable_from_outside, &["externalTrafficPolicy"]);
    if has_node_ports(old) && !has_node_ports(spec) && node_ports(spec).is_subset(&node_ports(old)) {
        spec.visit("ports", |port| _ = port.remove("nodePort"));
    }
}
