use muster_model::Resource::{self, Deployments, HorizontalPodAutoscalers};
use muster_registry::Action;
use serde_json::{Value, json};

use crate::fixture::*;

fn cpu_at_half() -> Value {
    let target = json!({"type": "Utilization", "averageUtilization": 50});
    json!({"type": "Resource", "resource": {"name": "cpu", "target": target}})
}

/// Each pod asks for 100m.
fn autoscaled(replicas: i64, mut spec: Value) -> Cluster {
    let mut cluster = Cluster::with_nodes("a");
    cluster.apply(deployment("web", replicas, "100m", json!({})));
    spec["scaleTargetRef"] = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"});
    spec["maxReplicas"] = 12.into();
    cluster.apply(object("autoscaling/v2", "HorizontalPodAutoscaler", "web", spec));
    cluster
}

fn replicas_after(cluster: &mut Cluster, seconds: u64) -> usize {
    cluster.wait(seconds);
    cluster.pods("web").len()
}

fn reason(cluster: &Cluster, condition: &str) -> Value {
    let autoscaler = cluster.get(HorizontalPodAutoscalers, "web");
    let conditions = autoscaler["status"]["conditions"].as_array().unwrap();
    conditions.iter().find(|one| one["type"] == condition).unwrap()["reason"].clone()
}

#[test]
fn follows_the_load_up_at_once_and_down_after_the_window() {
    let mut cluster = autoscaled(1, json!({"metrics": [cpu_at_half()]}));
    cluster.set_load(400);
    assert_eq!(replicas_after(&mut cluster, 15), 1, "the first reading includes the start");
    assert_eq!(replicas_after(&mut cluster, 15), 4);
    assert_eq!(reason(&cluster, "ScalingLimited"), "ScaleUpLimit");
    assert_eq!(replicas_after(&mut cluster, 60), 8);
    cluster.set_load(90);
    assert_eq!(replicas_after(&mut cluster, 280), 8);
    assert_eq!(reason(&cluster, "AbleToScale"), "ScaleDownStabilized");
    assert_eq!(replicas_after(&mut cluster, 45), 2);
}

#[test]
fn a_policy_paces_the_way_down() {
    let down =
        json!({"stabilizationWindowSeconds": 0, "policies": [{"type": "Pods", "value": 2, "periodSeconds": 60}]});
    let mut cluster = autoscaled(6, json!({"metrics": [cpu_at_half()], "behavior": {"scaleDown": down}}));
    assert_eq!([30, 45, 15, 60].map(|seconds| replicas_after(&mut cluster, seconds)), [4, 4, 2, 1]);
}

#[test]
fn a_metric_that_cannot_be_read_stops_the_way_down_but_not_up() {
    let queue = json!({"metric": {"name": "queue"}, "target": {"type": "Value", "value": "1"}});
    let memory =
        json!({"name": "memory", "container": "app", "target": {"type": "AverageValue", "averageValue": "1Gi"}});
    let metrics = json!([cpu_at_half(), {"type": "External", "external": queue},
                         {"type": "ContainerResource", "containerResource": memory}]);
    let mut cluster =
        autoscaled(3, json!({"metrics": metrics, "behavior": {"scaleDown": {"stabilizationWindowSeconds": 0}}}));
    assert_eq!(replicas_after(&mut cluster, 45), 3);
    assert_eq!(reason(&cluster, "ScalingActive"), "FailedGetExternalMetric");
    cluster.set_load(240);
    assert_eq!(replicas_after(&mut cluster, 15), 5);
}

#[test]
fn scales_a_custom_kind_by_the_paths_of_its_definition() {
    let mut cluster = Cluster::with_nodes("a");
    let version = json!({
        "name": "v1", "served": true, "storage": true,
        "schema": {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}},
        "subresources": {"scale": {"specReplicasPath": ".spec.size", "statusReplicasPath": ".status.size",
                                   "labelSelectorPath": ".spec.pods"}},
    });
    let definition = json!({"group": "example.com", "scope": "Namespaced", "versions": [version],
                            "names": {"plural": "pools", "kind": "Pool"}});
    cluster.apply(object("apiextensions.k8s.io/v1", "CustomResourceDefinition", "pools.example.com", definition));
    cluster.apply(object("example.com/v1", "Pool", "web", json!({"size": 1, "pods": "app in (web)"})));
    cluster.apply(pod("web", "100m", json!({})));
    let target = json!({"apiVersion": "example.com/v1", "kind": "Pool", "name": "web"});
    let spec = json!({"scaleTargetRef": target, "maxReplicas": 9, "metrics": [cpu_at_half()]});
    cluster.apply(object("autoscaling/v2", "HorizontalPodAutoscaler", "web", spec));
    cluster.set_load(140);
    cluster.wait(30);
    assert_eq!(cluster.get(Resource::named("pools.example.com"), "web")["spec"]["size"], 3);
}

#[test]
fn dropping_replicas_keeps_the_count_and_writing_it_warns() {
    let mut cluster = autoscaled(6, json!({}));
    let mut web = deployment("web", 0, "100m", json!({}));
    web["spec"].as_object_mut().unwrap().remove("replicas");
    cluster.apply(web);
    cluster.patch(Deployments, "web", json!({"spec": {"replicas": null}}));
    assert_eq!(cluster.pods("web").len(), 6);
    let scale = json!({"metadata": {"name": "web"}, "spec": {"replicas": 2}});
    let outcome = cluster.sandbox.act(&key(Deployments, "web"), "scale", Action::Update(scale)).unwrap();
    assert!(outcome.warnings[0].contains("HorizontalPodAutoscaler \"web\""));
}
