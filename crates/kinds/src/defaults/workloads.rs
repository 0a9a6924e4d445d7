//! Defaults for the kinds that make pods.

use serde_json::{Value, json};

use super::{claim, pod_spec};
use crate::convert::cpu_metric;
use crate::json::{Edit, Read};

pub fn pod_template(holder: &mut Value) {
    holder.visit("template.spec", pod_spec);
}

pub fn replica_set(set: &mut Value) {
    let spec = set.child("spec");
    spec.fill("replicas", 1);
    pod_template(spec);
}

fn inherit_template_labels(object: &mut Value) {
    let labels = object.at("spec.template.metadata.labels").clone();
    object.child("metadata").fill_zero("labels", labels);
}

pub fn replication_controller(controller: &mut Value) {
    replica_set(controller);
    inherit_template_labels(controller);
    let spec = controller.child("spec");
    spec.fill_zero("selector", spec.at("template.metadata.labels").clone());
}

fn rolling_update(strategy: &mut Value, max_unavailable: Value, max_surge: Value) {
    strategy.fill("type", "RollingUpdate");
    if strategy["type"] == "RollingUpdate" {
        let rolling = strategy.child("rollingUpdate");
        rolling.fill("maxUnavailable", max_unavailable);
        rolling.fill("maxSurge", max_surge);
    }
}

pub fn deployment(deployment: &mut Value) {
    replica_set(deployment);
    let spec = deployment.child("spec");
    rolling_update(spec.child("strategy"), "25%".into(), "25%".into());
    spec.fill("revisionHistoryLimit", 10);
    spec.fill("progressDeadlineSeconds", 600);
}

pub fn daemon_set(set: &mut Value) {
    let spec = set.child("spec");
    rolling_update(spec.child("updateStrategy"), 1.into(), 0.into());
    spec.fill("revisionHistoryLimit", 10);
    pod_template(spec);
}

pub fn stateful_set(set: &mut Value) {
    replica_set(set);
    let spec = set.child("spec");
    spec.fill("podManagementPolicy", "OrderedReady");
    spec.fill("revisionHistoryLimit", 10);
    let strategy = spec.child("updateStrategy");
    if strategy["type"].is_blank() {
        strategy.set("type", "RollingUpdate");
        strategy.child("rollingUpdate");
    }
    if strategy["type"] == "RollingUpdate" {
        strategy.visit("rollingUpdate", |rolling| rolling.fill("partition", 0));
    }
    let retention = spec.child("persistentVolumeClaimRetentionPolicy");
    retention.fill("whenDeleted", "Retain");
    retention.fill("whenScaled", "Retain");
    spec.visit("volumeClaimTemplates", |template| {
        template.set("apiVersion", "v1");
        template.set("kind", "PersistentVolumeClaim");
        claim(template);
    });
}

/// What a Job and a CronJob's template share.
fn job_spec(spec: &mut Value) {
    spec.visit("podFailurePolicy.rules.onPodConditions", |pattern| pattern.fill_zero("status", "True"));
    pod_template(spec);
}

pub fn job(job: &mut Value) {
    inherit_template_labels(job);
    let spec = job.child("spec");
    if spec["parallelism"].is_null() {
        spec.fill("completions", 1);
        spec.set("parallelism", 1);
    }
    spec.fill("backoffLimit", if spec["backoffLimitPerIndex"].is_null() { 6 } else { i32::MAX });
    spec.fill("completionMode", "NonIndexed");
    spec.fill("suspend", false);
    spec.fill("manualSelector", false);
    spec.fill(
        "podReplacementPolicy",
        if spec["podFailurePolicy"].is_null() { "TerminatingOrFailed" } else { "Failed" },
    );
    job_spec(spec);
}

pub fn cron_job(cron_job: &mut Value) {
    let spec = cron_job.child("spec");
    spec.fill("concurrencyPolicy", "Allow");
    spec.fill("suspend", false);
    spec.fill("successfulJobsHistoryLimit", 3);
    spec.fill("failedJobsHistoryLimit", 1);
    spec.visit("jobTemplate.spec", job_spec);
}

pub fn autoscaler_v1(autoscaler: &mut Value) {
    autoscaler.child("spec").fill("minReplicas", 1);
}

pub fn autoscaler(autoscaler: &mut Value) {
    autoscaler_v1(autoscaler);
    let spec = autoscaler.child("spec");
    spec.fill_zero("metrics", json!([cpu_metric(80)]));
    spec.visit("behavior", |behavior| {
        let policy = |unit: &str, value: i64| json!({"type": unit, "value": value, "periodSeconds": 15});
        let up = behavior.child("scaleUp");
        up.fill("stabilizationWindowSeconds", 0);
        up.fill("selectPolicy", "Max");
        up.fill("policies", json!([policy("Pods", 4), policy("Percent", 100)]));
        let down = behavior.child("scaleDown");
        down.fill("selectPolicy", "Max");
        down.fill("policies", json!([policy("Percent", 100)]));
    });
}
