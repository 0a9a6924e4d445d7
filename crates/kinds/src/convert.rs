//! Versions that are another view of a stored object.

use serde_json::{Value, json};

use crate::json::{Edit, Read};

#[derive(Clone, Copy)]
pub struct View {
    pub to_stored: fn(&mut Value),
    pub from_stored: fn(&mut Value),
}

/// Each field's name in `events.k8s.io/v1`, then in `v1`.
const EVENT_FIELDS: [(&str, &str); 7] = [
    ("regarding", "involvedObject"),
    ("note", "message"),
    ("reportingController", "reportingComponent"),
    ("deprecatedSource", "source"),
    ("deprecatedFirstTimestamp", "firstTimestamp"),
    ("deprecatedLastTimestamp", "lastTimestamp"),
    ("deprecatedCount", "count"),
];

fn rename(object: &mut Value, from: &str, to: &str) {
    if let Some(map) = object.as_object_mut()
        && let Some(value) = map.remove(from)
    {
        map.insert(to.to_owned(), value);
    }
}

pub const EVENT: View = View {
    to_stored: |event| {
        event.set("apiVersion", "v1");
        EVENT_FIELDS.iter().for_each(|(new, core)| rename(event, new, core));
        event.fill("reportingComponent", "");
        event.fill("reportingInstance", "");
    },
    from_stored: |event| {
        event.set("apiVersion", "events.k8s.io/v1");
        EVENT_FIELDS.iter().for_each(|(new, core)| rename(event, core, new));
        for key in ["reportingController", "reportingInstance"] {
            if event[key] == "" {
                event.remove(key);
            }
        }
    },
};

/// What `autoscaling/v1` has no field for travels in these annotations, so that an update through it loses nothing.
const CARRIED: [(&str, &str, &str); 4] = [
    ("spec", "metrics", "autoscaling.alpha.kubernetes.io/metrics"),
    ("spec", "behavior", "autoscaling.alpha.kubernetes.io/behavior"),
    ("status", "currentMetrics", "autoscaling.alpha.kubernetes.io/current-metrics"),
    ("status", "conditions", "autoscaling.alpha.kubernetes.io/conditions"),
];

pub const AUTOSCALER_V1: View = View { to_stored: autoscaler_to_v2, from_stored: autoscaler_to_v1 };

pub fn cpu_metric(utilization: i64) -> Value {
    let target = json!({"type": "Utilization", "averageUtilization": utilization});
    json!({"type": "Resource", "resource": {"name": "cpu", "target": target}})
}

fn cpu_utilization(metric: &Value, side: &str) -> Option<i64> {
    metric["resource"][side]["averageUtilization"].as_i64().filter(|_| metric["resource"]["name"] == "cpu")
}

fn autoscaler_to_v2(autoscaler: &mut Value) {
    autoscaler.set("apiVersion", "autoscaling/v2");
    let schema = muster_schema::Schema::built_in("autoscaling/v2", "HorizontalPodAutoscaler");
    let mut annotations = autoscaler.child("metadata").remove("annotations");
    for (part, field, annotation) in CARRIED {
        let Ok(value) = muster_schema::decode::json(annotations.remove(annotation).text()) else { continue };
        // An annotation is free text: only what fits the schema is taken from it.
        let mut carried = json!({part: {field: value}});
        if schema.as_ref().is_some_and(|schema| schema.normalize(&mut carried).is_ok()) {
            autoscaler.child(part).copy(field, &carried[part]);
        }
    }
    autoscaler["metadata"].set("annotations", (!annotations.is_blank()).then_some(annotations));

    let spec = autoscaler.child("spec");
    let mut metrics = spec["metrics"].list().to_vec();
    metrics.extend(spec.remove("targetCPUUtilizationPercentage").as_i64().map(cpu_metric));
    spec.set("metrics", metrics);
    let status = autoscaler.child("status");
    if let Some(utilization) = status.remove("currentCPUUtilizationPercentage").as_i64() {
        let resource = json!({"name": "cpu", "current": {"averageUtilization": utilization}});
        status.fill("currentMetrics", json!([{"type": "Resource", "resource": resource}]));
    }
    if status["currentReplicas"] == 0 {
        status.remove("currentReplicas");
    }
    status["currentMetrics"] = status.remove("currentMetrics");
    crate::defaults::autoscaler(autoscaler);
}

fn autoscaler_to_v1(autoscaler: &mut Value) {
    autoscaler.set("apiVersion", "autoscaling/v1");
    let spec = autoscaler.child("spec");
    let mut metrics = spec["metrics"].list().to_vec();
    let cpu = metrics.iter().position(|metric| cpu_utilization(metric, "target").is_some());
    spec.set("targetCPUUtilizationPercentage", cpu.and_then(|cpu| cpu_utilization(&metrics.remove(cpu), "target")));
    spec.set("metrics", metrics);
    let status = autoscaler.child("status");
    let current = status["currentMetrics"].list().iter().find_map(|metric| cpu_utilization(metric, "current"));
    status.set("currentCPUUtilizationPercentage", current);
    status.fill("currentReplicas", 0);
    for (part, field, annotation) in CARRIED {
        let value = autoscaler[part].remove(field);
        if !value.is_blank() {
            autoscaler.child("metadata.annotations").set(annotation, value.to_string());
        }
    }
}
