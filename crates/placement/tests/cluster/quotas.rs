use muster_model::Resource::{Pods, ResourceQuotas};
use serde_json::json;

use crate::fixture::*;

#[test]
fn a_quota_is_exact_before_any_controller_has_run_and_is_given_back() {
    let mut cluster = Cluster::with_nodes("a");
    cluster.apply(pod("web-0", "300m", json!({})));
    cluster.sandbox.apply(object("v1", "ResourceQuota", "team", json!({"hard": {"cpu": "1", "pods": "9"}}))).unwrap();
    let mut create = |index| cluster.sandbox.apply(pod(&format!("web-{index}"), "300m", json!({})));
    let refusals: Vec<_> = (1..4).filter_map(|index| create(index).err()).map(|error| error.message).collect();
    let why = "exceeded quota: team, requested: cpu=300m, used: cpu=900m, limited: cpu=1";
    assert_eq!(refusals, [format!("pods \"web-3\" is forbidden: {why}")]);
    cluster.settle();
    cluster.delete(Pods, "web-1");
    assert_eq!(cluster.get(ResourceQuotas, "team")["status"]["used"], json!({"cpu": "600m", "pods": "2"}));
}

#[test]
fn a_scoped_quota_counts_only_its_own_and_a_raise_lets_a_workload_grow() {
    let mut cluster = Cluster::with_nodes("a");
    let scope = json!({"matchExpressions": [{"scopeName": "PriorityClass", "operator": "In", "values": ["high"]}]});
    let quota = |pods| object("v1", "ResourceQuota", "team", json!({"hard": {"pods": pods}, "scopeSelector": scope}));
    cluster.apply(quota("1"));
    cluster.apply(deployment("low", 2, "0", json!({})));
    cluster.apply(deployment("high", 2, "0", json!({"priorityClassName": "high"})));
    assert_eq!(["low", "high"].map(|app| cluster.pods(app).len()), [2, 1]);
    cluster.apply(quota("2"));
    assert_eq!(cluster.pods("high").len(), 2);
}

#[test]
fn a_pod_that_is_stuck_terminating_stops_counting() {
    let mut cluster = Cluster::with_nodes("a");
    cluster.apply(object("v1", "ResourceQuota", "team", json!({"hard": {"pods": "1", "count/pods": "5"}})));
    cluster.apply(pod("web", "0", json!({"terminationGracePeriodSeconds": 5})));
    cluster.silent.insert("a".into());
    cluster.delete(Pods, "web");
    assert_eq!(cluster.get(ResourceQuotas, "team")["status"]["used"]["pods"], "1");
    cluster.wait(10);
    assert_eq!(cluster.get(ResourceQuotas, "team")["status"]["used"], json!({"pods": "0", "count/pods": "1"}));
}

#[test]
fn a_limit_range_fills_in_and_refuses_but_leaves_older_pods_editable() {
    let mut cluster = Cluster::with_nodes("a");
    cluster.apply(pod("old", "10m", json!({})));
    let bounds = json!({"type": "Container", "min": {"cpu": "50m"}, "default": {"memory": "1Gi"}});
    cluster.apply(object("v1", "LimitRange", "bounds", json!({"limits": [bounds]})));
    let refusal = cluster.sandbox.apply(pod("tiny", "10m", json!({}))).unwrap_err().message;
    assert!(refusal.ends_with("minimum cpu usage per Container is 50m, but request is 10m"), "{refusal}");
    cluster.apply(pod("new", "50m", json!({})));
    let resources = json!({"requests": {"cpu": "50m", "memory": "1Gi"}, "limits": {"memory": "1Gi"}});
    assert_eq!(cluster.get(Pods, "new")["spec"]["containers"][0]["resources"], resources);
    cluster.patch(Pods, "old", json!({"metadata": {"labels": {"edited": "yes"}}}));
}
