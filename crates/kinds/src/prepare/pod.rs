use std::collections::{BTreeMap, BTreeSet};

use muster_model::Quantity;
use serde_json::{Value, json};

use super::keep_only;
use crate::defaults::{APP_ARMOR_ANNOTATION, CONTAINER_LISTS};
use crate::json::{Edit, Read};

pub fn pod(new: &mut Value, old: Option<&Value>, subresource: &str) {
    new.visit("spec", drop_disabled_fields);
    let Some(old) = old else { return created(new) };
    let only_spec = |new: &mut Value| keep_only(new, old, "spec", &["managedFields", "resourceVersion"]);
    match subresource {
        "status" => {
            new.child("metadata").copy("ownerReferences", &old["metadata"]);
            new.child("status").fill("qosClass", old.at("status.qosClass").clone());
        }
        "ephemeralcontainers" => {
            only_spec(new);
            let sent = new.remove("spec");
            new.copy("spec", old);
            new.child("spec").copy("ephemeralContainers", &sent);
        }
        "resize" => {
            only_spec(new);
            resized(new.child("spec"), &old["spec"]);
        }
        _ => {}
    }
}

/// Takes only the containers' sizes from `spec`. If it has other containers, validation says so.
fn resized(spec: &mut Value, old: &Value) {
    const LISTS: [&str; 2] = ["containers", "initContainers"];
    let names = |list: &Value| list.list().iter().map(|container| container["name"].clone()).collect::<Vec<_>>();
    if LISTS.iter().any(|list| names(&spec[list]) != names(&old[list])) {
        return;
    }
    let sent = std::mem::replace(spec, old.clone());
    for list in LISTS {
        let mut wanted = sent[list].list().iter();
        spec.visit(list, |container| {
            if let Some(wanted) = wanted.next() {
                container.copy("resources", wanted);
                container.copy("resizePolicy", wanted);
            }
        });
    }
}

fn created(pod: &mut Value) {
    let mut status = json!({"phase": "Pending", "qosClass": qos_class(&pod["spec"])});
    if !pod.at("spec.schedulingGates").is_blank() {
        status["conditions"] = json!([{
            "type": "PodScheduled", "status": "False", "reason": "SchedulingGated",
            "message": "Scheduling is blocked due to non-empty scheduling gates",
            "lastProbeTime": null, "lastTransitionTime": pod.at("metadata.creationTimestamp"),
        }]);
    }
    pod.set("status", status);
    if pod.at("spec.affinity").is_object() || pod.at("spec.topologySpreadConstraints").is_array() {
        let labels = pod.at("metadata.labels").clone();
        let select = |term: &mut Value| select_by_own_labels(term, &labels);
        pod.visit("spec.topologySpreadConstraints", select);
        for affinity in ["spec.affinity.podAffinity", "spec.affinity.podAntiAffinity"] {
            pod.visit(affinity, |affinity| {
                affinity.visit("requiredDuringSchedulingIgnoredDuringExecution", select);
                affinity.visit("preferredDuringSchedulingIgnoredDuringExecution.podAffinityTerm", select);
            });
        }
    }
    app_armor_from_annotations(pod);
}

/// Turns `matchLabelKeys` and `mismatchLabelKeys` into requirements on the values that the pod has now.
fn select_by_own_labels(term: &mut Value, labels: &Value) {
    let mut requirements = term.at("labelSelector.matchExpressions").list().to_vec();
    for (keys, operator) in [("matchLabelKeys", "In"), ("mismatchLabelKeys", "NotIn")] {
        let present = term[keys].texts().filter(|key| !labels[key].is_null());
        requirements.extend(present.map(|key| json!({"key": key, "operator": operator, "values": [labels[key]]})));
    }
    if !requirements.is_empty() && term["labelSelector"].is_object() {
        term["labelSelector"].set("matchExpressions", requirements);
    }
}

fn app_armor_from_annotations(pod: &mut Value) {
    let annotations = pod.at("metadata.annotations").entries();
    let profiles = annotations.filter_map(|(key, value)| {
        let container = key.strip_prefix(APP_ARMOR_ANNOTATION)?;
        let profile = match value.text() {
            "unconfined" => json!({"type": "Unconfined"}),
            "runtime/default" => json!({"type": "RuntimeDefault"}),
            other => json!({"type": "Localhost", "localhostProfile": other.strip_prefix("localhost/")?}),
        };
        (profile != *pod.at("spec.securityContext.appArmorProfile")).then(|| (container.to_owned(), profile))
    });
    let profiles: BTreeMap<_, _> = profiles.collect();
    for list in CONTAINER_LISTS {
        pod["spec"].visit(list, |container| {
            if let Some(profile) = profiles.get(container["name"].text()) {
                container.child("securityContext").fill("appArmorProfile", profile.clone());
            }
        });
    }
}

/// Fields of features that Kubernetes 1.34 has switched off.
pub fn drop_disabled_fields(spec: &mut Value) {
    spec.remove("hostnameOverride");
    let images = spec["volumes"].list().iter().filter(|volume| volume["image"].is_object());
    let images: BTreeSet<_> = images.map(|volume| volume["name"].text().to_owned()).collect();
    let drop_images = |holder: &mut Value, list: &str| {
        if !images.is_empty() {
            let kept = holder[list].list().iter().filter(|item| !images.contains(item["name"].text()));
            let kept: Vec<_> = kept.cloned().collect();
            holder.set(list, (!kept.is_empty()).then_some(kept));
        }
    };
    drop_images(spec, "volumes");
    for list in CONTAINER_LISTS {
        spec.visit(list, |container| {
            drop_images(container, "volumeMounts");
            container.remove("restartPolicyRules");
            if list != "initContainers" || container["restartPolicy"] != "Always" {
                container.remove("restartPolicy");
            }
            if !container.at("lifecycle.stopSignal").is_null() {
                let mut lifecycle = container.remove("lifecycle");
                lifecycle.remove("stopSignal");
                container.set("lifecycle", (!lifecycle.is_blank()).then_some(lifecycle));
            }
            container.visit("env.valueFrom", |source| _ = source.remove("fileKeyRef"));
        });
    }
    spec.visit("volumes.projected.sources", |source| {
        source.remove("clusterTrustBundle");
        source.remove("podCertificate");
    });
}

/// `Guaranteed`, `Burstable` or `BestEffort`, from a pod's `spec`.
pub fn qos_class(spec: &Value) -> &'static str {
    let (mut any, mut guaranteed) = (false, true);
    let mut count = |resources: &Value| {
        for name in ["cpu", "memory"] {
            let amount = |side: &str| resources[side][name].quantity().filter(|amount| *amount > Quantity::ZERO);
            let (request, limit) = (amount("requests"), amount("limits"));
            any |= request.or(limit).is_some();
            guaranteed &= limit.is_some() && request == limit;
        }
    };
    if spec.at("resources.requests").is_blank() && spec.at("resources.limits").is_blank() {
        let containers = spec["containers"].list().iter().chain(spec["initContainers"].list());
        containers.for_each(|container| count(&container["resources"]));
    } else {
        count(&spec["resources"]);
    }
    match (any, guaranteed) {
        (false, _) => "BestEffort",
        (true, true) => "Guaranteed",
        (true, false) => "Burstable",
    }
}
