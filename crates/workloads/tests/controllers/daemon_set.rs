use muster_model::{Key, Resource};
use serde_json::{Value, json};

use crate::fixture::*;

fn on_three_nodes(rolling_update: Value) -> Cluster {
    let mut cluster = Cluster::new(manifest("DaemonSet", json!({"updateStrategy": {"rollingUpdate": rolling_update}})));
    for name in ["a", "b", "c"] {
        let node = cluster.apply(json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": name}}));
        cluster.patch(&node.key, json!({"spec": {"taints": null}}));
    }
    cluster.run_pods();
    cluster
}

#[test]
fn without_a_surge_a_pod_is_gone_before_its_successor_starts() {
    let mut cluster = on_three_nodes(json!({"maxUnavailable": "50%"}));
    cluster.set_image("v2");
    assert_eq!(cluster.pods(), "v1 v1(stopping) v1(stopping)");
    cluster.run_pods();
    assert_eq!(cluster.pods(), "v2 v2 v2");
}

#[test]
fn with_a_surge_a_pod_stays_until_its_successor_is_available() {
    let mut cluster = on_three_nodes(json!({"maxSurge": 1, "maxUnavailable": 0}));
    cluster.roll("bad");
    assert_eq!(cluster.pods(), "bad(unready) v1 v1 v1");
    cluster.roll("v2");
    assert_eq!(cluster.pods(), "v2 v2 v2");
}

#[test]
fn no_schedule_keeps_a_pod_and_no_execute_removes_it() {
    let mut cluster = on_three_nodes(json!({}));
    for (node, effect) in [("a", "NoSchedule"), ("b", "NoExecute")] {
        cluster
            .patch(&Key::new(Resource::Nodes, "", node), json!({"spec": {"taints": [{"key": "k", "effect": effect}]}}));
    }
    cluster.run_pods();
    assert_eq!(cluster.pods(), "v1 v1");
    assert_eq!([&cluster.status()["desiredNumberScheduled"], &cluster.status()["numberMisscheduled"]], [1, 1]);
}

#[test]
fn a_failed_pod_is_replaced_after_a_delay() {
    let mut cluster = on_three_nodes(json!({}));
    cluster.exit(&cluster.active()[0], 1);
    assert_eq!((cluster.pods().as_str(), cluster.events("FailedDaemonPod").len()), ("v1 v1", 1));
    cluster.wait(1);
    assert_eq!(cluster.pods(), "v1 v1 v1(unready)");
}

#[test]
fn follows_nodes_and_time_without_a_change_of_its_own() {
    let mut cluster = on_three_nodes(json!({}));
    cluster.edit(json!({"minReadySeconds": 5}));
    let counts =
        |cluster: &Cluster| ["desiredNumberScheduled", "numberAvailable"].map(|name| cluster.status()[name].as_i64());
    assert_eq!(counts(&cluster), [Some(3), None]);
    cluster.wait(5);
    assert_eq!(counts(&cluster), [Some(3), Some(3)]);
    cluster.delete(&cluster.sandbox.state().find(Resource::Nodes, "", "b").unwrap().clone());
    assert_eq!((counts(&cluster), cluster.pods().as_str()), ([Some(2), Some(2)], "v1 v1 v1(stopping)"));
}
