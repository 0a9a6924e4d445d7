//! What the server decides about an object being written, whatever the client sent.

mod pod;
mod service;

use muster_model::well_known::REVISION_ANNOTATION;
use serde_json::{Value, json};

pub use self::pod::{pod, qos_class};
pub use self::service::service;
use crate::Kind;
use crate::json::{Edit, Read, same, same_except};

pub fn object(kind: &Kind, new: &mut Value, old: Option<&Value>, subresource: &str) {
    let has_status = kind.has_subresource("status");
    match old {
        None if has_status && kind.is_custom() => _ = new.remove("status"),
        None if has_status && !kind.row.first_status.is_empty() => {
            new.set("status", serde_json::from_str::<Value>(kind.row.first_status).unwrap_or_default());
        }
        Some(old) if subresource == "status" => {
            // A built-in kind's controller may annotate along with the status; a custom kind's may not.
            let metadata = if kind.is_custom() { &["managedFields", "resourceVersion"][..] } else { &[] };
            keep_only(new, old, "status", metadata);
        }
        Some(old) if has_status => new.copy("status", old),
        _ => {}
    }
    if let Some(old) = old {
        new.child("metadata").copy("generation", &old["metadata"]);
    }
    (kind.row.prepare)(new, old, subresource);
    if kind.row.generations {
        let ignored = &["metadata", "apiVersion", "kind", "status"][..if has_status { 4 } else { 3 }];
        match old {
            None => new.child("metadata").set("generation", 1),
            Some(old) if !same_except(new, old, ignored) => next_generation(new, old),
            Some(_) => {}
        }
    }
}

/// Makes `new` the old object but for `part` and the listed fields of its metadata: all of them, if none is listed.
fn keep_only(new: &mut Value, old: &Value, part: &str, metadata: &[&str]) {
    let mut sent = new.take();
    *new = old.entries().filter(|(key, _)| *key != part).map(|(key, value)| (key, value.clone())).collect();
    new.set(part, sent.remove(part));
    for key in metadata {
        new.child("metadata").copy(key, &sent["metadata"]);
    }
    if metadata.is_empty() {
        new.set("metadata", sent.remove("metadata"));
    }
}

fn next_generation(new: &mut Value, old: &Value) {
    new.child("metadata").set("generation", old.at("metadata.generation").int().saturating_add(1));
}

/// Prepares the template under `spec`.
pub fn workload(new: &mut Value, _: Option<&Value>, _: &str) {
    new.visit("spec.template.spec", pod::drop_disabled_fields);
}

pub fn pod_template(new: &mut Value, _: Option<&Value>, _: &str) {
    new.visit("template.spec", pod::drop_disabled_fields);
}

pub fn cron_job(new: &mut Value, _: Option<&Value>, _: &str) {
    new.visit("spec.jobTemplate.spec.template.spec", pod::drop_disabled_fields);
}

pub fn deployment(new: &mut Value, old: Option<&Value>, subresource: &str) {
    // The controller's own note, which asks for nothing.
    let ignored = [REVISION_ANNOTATION];
    workload(new, old, subresource);
    match old {
        Some(old) if subresource == "status" => new.child("metadata").copy("labels", &old["metadata"]),
        // Its annotations are copied to its ReplicaSets, so a change to them must be observed.
        Some(old) if !same_except(new.at("metadata.annotations"), old.at("metadata.annotations"), &ignored) => {
            next_generation(new, old);
        }
        _ => {}
    }
}

pub fn stateful_set(new: &mut Value, old: Option<&Value>, subresource: &str) {
    workload(new, old, subresource);
    new.visit("spec.updateStrategy.rollingUpdate", |rolling| _ = rolling.remove("maxUnavailable"));
}

pub fn daemon_set(new: &mut Value, old: Option<&Value>, subresource: &str) {
    const TEMPLATE_GENERATION: &str = "deprecated.daemonset.template.generation";
    workload(new, old, subresource);
    let read = |set: &Value| set.at("metadata.annotations")[TEMPLATE_GENERATION].text().parse::<i64>().unwrap_or(0);
    let generation = match old {
        Some(old) => read(old).saturating_add((new.at("spec.template") != old.at("spec.template")).into()),
        None => read(new).max(1),
    };
    new.child("metadata.annotations").set(TEMPLATE_GENERATION, generation.to_string());
}

pub fn job(new: &mut Value, old: Option<&Value>, subresource: &str) {
    workload(new, old, subresource);
    if old.is_some() || new.at("spec.manualSelector") == true {
        return;
    }
    let (name, uid) = (new.at("metadata.name").clone(), new.at("metadata.uid").clone());
    let inherited = same(new.at("metadata.labels"), new.at("spec.template.metadata.labels"));
    let labels = new.child("spec.template.metadata.labels");
    for prefix in ["", "batch.kubernetes.io/"] {
        labels.fill(&format!("{prefix}job-name"), name.clone());
        labels.fill(&format!("{prefix}controller-uid"), uid.clone());
    }
    if inherited {
        let labels = labels.clone();
        new.child("metadata").set("labels", labels);
    }
    new.child("spec.selector.matchLabels").fill("batch.kubernetes.io/controller-uid", uid);
}

pub fn autoscaler(new: &mut Value, _: Option<&Value>, _: &str) {
    for direction in ["spec.behavior.scaleUp", "spec.behavior.scaleDown"] {
        new.visit(direction, |rules| _ = rules.remove("tolerance"));
    }
}

pub fn namespace(new: &mut Value, old: Option<&Value>, subresource: &str) {
    crate::defaults::name_label(new);
    match old {
        None if !new.at("spec.finalizers").lists("kubernetes") => {
            let finalizers: Value = new.at("spec.finalizers").texts().chain(["kubernetes"]).collect();
            new.child("spec").set("finalizers", finalizers);
        }
        Some(old) if subresource != "finalize" => new.child("spec").copy("finalizers", &old["spec"]),
        _ => {}
    }
}

pub fn service_account(new: &mut Value, _: Option<&Value>, _: &str) {
    new.visit("secrets", |secret| {
        let name = secret.remove("name");
        *secret = json!({});
        secret.set("name", name);
    });
}

pub fn claim(new: &mut Value, _: Option<&Value>, _: &str) {
    let spec = new.child("spec");
    if !spec.at("dataSourceRef.namespace").is_blank() {
        spec.remove("dataSourceRef");
    }
    let source = (spec.at("dataSource.apiGroup").text(), spec.at("dataSource.kind").text());
    let known = matches!(source, ("", "PersistentVolumeClaim") | ("snapshot.storage.k8s.io", "VolumeSnapshot"));
    if !known && spec["dataSourceRef"].is_null() {
        spec.remove("dataSource");
    }
    spec.fill("dataSourceRef", spec["dataSource"].clone());
    spec.fill("dataSource", spec["dataSourceRef"].clone());
}

pub fn persistent_volume(new: &mut Value, old: Option<&Value>, _: &str) {
    let since =
        old.map_or(new.at("metadata.creationTimestamp"), |old| old.at("status.lastPhaseTransitionTime")).clone();
    new.child("status").fill("lastPhaseTransitionTime", since);
}

pub fn endpoint_slice(new: &mut Value, old: Option<&Value>, _: &str) {
    new.visit("endpoints", |endpoint| _ = endpoint.remove("deprecatedTopology"));
    if let Some(old) = old.filter(|old| !same(new.at("metadata.labels"), old.at("metadata.labels"))) {
        next_generation(new, old);
    }
}

pub fn definition(new: &mut Value, _: Option<&Value>, subresource: &str) {
    let storage = new.at("spec.versions").list().iter().find(|version| version["storage"] == true);
    let stored = new.at("status.storedVersions");
    if let Some(name) = storage.map(|version| version["name"].text())
        && subresource.is_empty()
        && !stored.lists(name)
    {
        let stored: Value = stored.texts().chain([name]).collect();
        new.child("status").set("storedVersions", stored);
    }
}
