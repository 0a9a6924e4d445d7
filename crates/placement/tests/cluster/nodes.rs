use muster_model::Resource::{Nodes, Pods};
use muster_model::pod::Health;
use serde_json::json;

use crate::fixture::*;

fn effects(cluster: &Cluster, node: &str) -> Vec<String> {
    let taints = cluster.get(Nodes, node)["spec"]["taints"].as_array().cloned().unwrap_or_default();
    taints.iter().map(|taint| taint["effect"].as_str().unwrap().to_owned()).collect()
}

#[test]
fn a_silent_node_is_tainted_and_loses_its_pods_when_their_toleration_ends() {
    let mut cluster = Cluster::with_nodes("a");
    cluster.apply(deployment("web", 1, "0", json!({})));
    cluster.add_node("b");
    cluster.silent.insert("a".into());
    cluster.wait(49);
    assert!(effects(&cluster, "a").is_empty());
    cluster.wait(1);
    assert_eq!(effects(&cluster, "a"), ["NoSchedule", "NoExecute"]);
    assert!(!Health::of(&cluster.pods("web")[0]).is_ready());
    cluster.wait(299);
    assert_eq!(cluster.nodes_of("web"), "a");
    cluster.wait(1);
    assert_eq!(cluster.nodes_of("web"), "b");
}

#[test]
fn nothing_is_evicted_when_most_nodes_fall_silent() {
    let mut cluster = Cluster::with_nodes("a b c d");
    let hasty = json!({"tolerations": [{"operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 1}]});
    cluster.apply(deployment("web", 4, "0", hasty));
    for node in ["a", "b", "c"] {
        cluster.silent.insert(node.into());
        cluster.wait(5);
    }
    cluster.wait(120);
    assert_eq!(cluster.nodes_of("web"), "a b c d");
    assert_eq!(effects(&cluster, "a"), ["NoSchedule"]);
}

#[test]
fn time_that_the_server_was_down_or_frozen_is_not_held_against_a_node() {
    for restarted in [true, false] {
        let mut cluster = Cluster::with_nodes("a b");
        cluster.sandbox.advance_to(cluster.sandbox.now().plus_seconds(3600));
        if restarted {
            cluster.restart()
        } else {
            cluster.settle()
        }
        cluster.wait(60);
        assert_eq!(cluster.get(Nodes, "a")["status"]["conditions"][0]["status"], "True");
    }
}

#[test]
fn pods_of_a_deleted_node_go_unless_it_registers_again() {
    let mut cluster = Cluster::with_nodes("a b");
    for node in ["a", "b"] {
        cluster.apply(pod(&format!("web-{node}"), "0", json!({"nodeName": node})));
        cluster.delete(Nodes, node);
    }
    cluster.silent.insert("a".into());
    cluster.wait(5);
    cluster.add_node("b");
    cluster.wait(40);
    assert!(cluster.get(Pods, "web-a").is_null());
    assert_eq!(cluster.nodes_of("web"), "b");
}

#[test]
fn the_next_node_waits_its_turn_even_if_the_one_given_up_before_it_is_gone() {
    let mut cluster = Cluster::with_nodes("a b c d");
    cluster.silent.insert("a".into());
    cluster.wait(3);
    cluster.wait(1);
    cluster.silent.insert("b".into());
    cluster.wait(46);
    assert_eq!(effects(&cluster, "a"), ["NoSchedule", "NoExecute"]);
    cluster.delete(Nodes, "a");
    cluster.wait(9);
    assert_eq!(effects(&cluster, "b"), ["NoSchedule"]);
    cluster.wait(1);
    assert_eq!(effects(&cluster, "b"), ["NoSchedule", "NoExecute"]);
}
