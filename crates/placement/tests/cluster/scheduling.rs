use std::collections::BTreeSet;

use muster_model::Key;
use muster_model::Resource::{Deployments, Namespaces, Nodes, Pods};
use serde_json::json;

use crate::fixture::*;

#[test]
fn a_refusal_counts_nodes_by_reason_and_a_change_brings_the_retry() {
    let mut cluster = Cluster::with_nodes("a b c");
    cluster.patch(Nodes, "b", json!({"spec": {"taints": [{"key": "team", "effect": "NoSchedule"}]}}));
    cluster.cordon("c", true);
    cluster.apply(pod("big-1", "1500m", json!({})));
    cluster.apply(pod("big-2", "1500m", json!({})));
    assert_eq!(
        cluster.refusal("big-2"),
        "0/3 nodes are available: 1 Insufficient cpu, 1 node(s) had untolerated taint(s), 1 node(s) were \
         unschedulable. no new claims to deallocate, preemption: 0/3 nodes are available: 1 No preemption victims \
         found for incoming pod, 2 Preemption is not helpful for scheduling."
    );
    let mut tolerations = cluster.get(Pods, "big-2")["spec"]["tolerations"].take();
    tolerations.as_array_mut().unwrap().push(json!({"key": "team", "operator": "Exists"}));
    cluster.patch(Pods, "big-2", json!({"spec": {"tolerations": tolerations}}));
    assert_eq!(cluster.nodes_of("big"), "a b");
}

#[test]
fn a_workload_spreads_over_zones_and_hosts_unasked() {
    let mut cluster = Cluster::with_nodes("a1 a2 a3 b1");
    cluster.apply(deployment("web", 2, "0", json!({})));
    assert_eq!(cluster.nodes_of("web"), "a1 b1");
    cluster.patch(Deployments, "web", json!({"spec": {"replicas": 4}}));
    assert_eq!(cluster.nodes_of("web"), "a1 a2 a3 b1");
}

#[test]
fn gates_and_other_schedulers_are_left_alone() {
    let mut cluster = Cluster::with_nodes("a");
    cluster.apply(pod("web-1", "0", json!({"schedulingGates": [{"name": "wait"}]})));
    cluster.apply(pod("web-2", "0", json!({"schedulerName": "other"})));
    assert_eq!(cluster.nodes_of("web"), "- -");
    cluster.patch(Pods, "web-1", json!({"spec": {"schedulingGates": null}}));
    assert_eq!(cluster.nodes_of("web"), "- a");
}

#[test]
fn host_ports_and_extended_resources_run_out() {
    let mut cluster = Cluster::with_nodes("a");
    for (name, protocol) in [("web-1", "TCP"), ("web-2", "UDP"), ("web-3", "TCP")] {
        let mut web = pod(name, "0", json!({}));
        web["spec"]["containers"][0]["ports"] = json!([{"containerPort": 80, "hostPort": 80, "protocol": protocol}]);
        cluster.apply(web);
    }
    assert!(cluster.refusal("web-3").contains("1 node(s) didn't have free ports"));
    cluster.delete(Pods, "web-1");
    assert_eq!(cluster.nodes_of("web"), "a a");

    let mut model = pod("model", "0", json!({}));
    model["spec"]["containers"][0]["resources"]["limits"] = json!({"example.com/gpu": 1});
    cluster.apply(model);
    assert!(cluster.refusal("model").contains("1 Insufficient example.com/gpu"));
}

#[test]
fn affinity_waits_for_its_company_even_from_a_selected_namespace() {
    let mut cluster = Cluster::with_nodes("a b");
    let mut rule = affinity("podAffinity", "db", HOST);
    rule["podAffinity"][REQUIRED][0]["namespaceSelector"] = json!({"matchLabels": {"team": "data"}});
    cluster.apply(pod("web", "0", json!({"affinity": rule})));
    cluster.apply(pod("db", "0", json!({"nodeName": "b"})));
    assert_eq!(cluster.nodes_of("web"), "-");
    let labels = json!({"metadata": {"labels": {"team": "data"}}});
    cluster.sandbox.patch(&Key::new(Namespaces, "", "default"), labels).unwrap();
    cluster.settle();
    assert_eq!(cluster.nodes_of("web"), "b");
}

#[test]
fn preemption_takes_the_fewest_and_spares_a_budget() {
    let mut cluster = Cluster::with_nodes("a b");
    for (name, node) in [("db-1", "a"), ("db-2", "a"), ("batch-1", "b"), ("batch-2", "b")] {
        cluster.apply(pod(name, "1", json!({"nodeName": node})));
    }
    let budget = json!({"selector": selector("db"), "minAvailable": 2});
    cluster.apply(object("policy/v1", "PodDisruptionBudget", "db", budget));
    cluster.apply(pod("urgent", "1", json!({"priorityClassName": "high"})));
    assert_eq!(["db", "batch", "urgent"].map(|app| cluster.nodes_of(app)), ["a a", "b", "b"]);
}

#[test]
fn a_preemptor_keeps_its_place_against_the_victims_replacement() {
    let mut cluster = Cluster::with_nodes("a");
    cluster.apply(deployment("web", 1, "0", json!({})));
    cluster.silent.insert("a".into());
    cluster.apply(pod(
        "loner",
        "0",
        json!({"priorityClassName": "high", "affinity": affinity("podAntiAffinity", "web", HOST)}),
    ));
    assert_eq!(cluster.get(Pods, "loner")["status"]["nominatedNodeName"], "a");
    cluster.restart();
    cluster.silent.clear();
    cluster.settle();
    assert_eq!(["loner", "web"].map(|app| cluster.nodes_of(app)), ["a", "-"]);
}

#[test]
fn waiting_pods_come_to_share_the_latest_refusal() {
    let mut cluster = Cluster::with_nodes("a");
    cluster.apply(deployment("huge", 3, "3", json!({})));
    cluster.add_node("b");
    cluster.wait(3);
    assert!(cluster.pods("huge").iter().all(|pod| cluster.refusal(pod.name()).starts_with("0/2 nodes")));
}

#[test]
fn a_search_goes_past_its_window_to_the_last_free_node() {
    let names: Vec<_> = (0..130).map(|index| format!("{}{index}", ["a", "b"][index % 2])).collect();
    let mut cluster = Cluster::with_nodes(&names.join(" "));
    let rules = json!({"affinity": affinity("podAntiAffinity", "web", HOST),
                       "topologySpreadConstraints": spread("web", ZONE, "DoNotSchedule")});
    cluster.apply(deployment("web", 131, "0", rules));
    assert_eq!(cluster.pods("web").iter().map(|pod| &pod.node).collect::<BTreeSet<_>>().len(), 131);
}

#[test]
fn spread_holds_after_rollouts_and_scale_downs() {
    let mut rng = fastrand::Rng::with_seed(6);
    for when in ["DoNotSchedule", "ScheduleAnyway"] {
        let mut cluster = Cluster::with_nodes("a1 b1 b2 c1 c2 c3 c4");
        let mut web = deployment("web", 12, "0", json!({"topologySpreadConstraints": spread("web", ZONE, when)}));
        for round in 0..8 {
            let budget = json!({"maxSurge": rng.u8(1..6), "maxUnavailable": rng.u8(..4)});
            web["spec"]["strategy"] = json!({"rollingUpdate": budget});
            match round % 2 {
                0 => web["spec"]["replicas"] = rng.u8(3..16).into(),
                _ => web["spec"]["template"]["spec"]["containers"][0]["image"] = format!("web:{round}").into(),
            }
            cluster.apply(web.clone());
            let counts = ['a', 'b', 'c'].map(|zone| cluster.nodes_of("web").matches(zone).count());
            assert!(
                counts.iter().max().unwrap() - counts.iter().min().unwrap() <= 1,
                "{when}, round {round}: {counts:?}"
            );
        }
    }
}
