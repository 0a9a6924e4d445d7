use muster_model::{Ref, Resource};
use serde_json::{Value, json};

use super::bench::{Bench, Host, OUTSIDE};
use crate::GATEWAY;

fn policy(bench: &mut Bench, app: &str, direction: &str, rules: Value) -> Ref {
    let spec = json!({"podSelector": {"matchLabels": {"app": app}}, "policyTypes": [direction], direction.to_lowercase(): rules});
    bench.put(Resource::NetworkPolicies, &format!("{app}-{direction}"), json!({"spec": spec}))
}

#[track_caller]
fn check(client: &Host, to: &str, is_allowed: bool) {
    assert!(if is_allowed { client.ask(to).is_ok() } else { client.is_ignored_by(to) });
}

#[test]
fn ingress_holds_from_the_first_packet_and_follows_labels() {
    let mut bench = Bench::new();
    let rule = json!({"from": [{"podSelector": {"matchLabels": {"app": "friend"}}}], "ports": [{"port": 8080}]});
    let guard = policy(&mut bench, "server", "Ingress", json!([rule]));
    let (stranger, server, friend) = (bench.pod("stranger"), bench.pod("server"), bench.pod("friend"));
    server.serve(9090, "server");
    check(&friend, &server.at(8080), true);
    check(&friend, &server.at(9090), false);
    check(&stranger, &server.at(8080), false);
    check(&bench.node, &server.at(9090), true);
    check(&server, &stranger.at(8080), true);

    bench.service("web", json!({}));
    bench.endpoints("web", [server.endpoint()]);
    bench.restart();
    for (client, is_allowed) in [(&friend, true), (&stranger, false), (&server, true)] {
        check(client, "10.96.0.50:80", is_allowed);
    }
    bench.put(Resource::Pods, "friend", json!({"spec": {"nodeName": "node"}}));
    check(&friend, &server.at(8080), false);
    bench.remove(&guard);
    check(&stranger, &server.at(9090), true);
}

#[test]
fn a_namespace_selector_follows_the_namespaces_labels() {
    let mut bench = Bench::new();
    let (server, client) = (bench.pod("server"), bench.pod("other/client"));
    policy(&mut bench, "server", "Ingress", json!([{"from": [{"namespaceSelector": {"matchLabels": {"team": "a"}}}]}]));
    for (team, is_allowed) in [("b", false), ("a", true), ("b", false)] {
        bench.put(Resource::Namespaces, "/other", json!({"metadata": {"labels": {"team": team}}}));
        check(&client, &server.at(8080), is_allowed);
    }
}

#[test]
fn egress_knows_blocks_port_ranges_and_each_peers_named_port() {
    let mut bench = Bench::new();
    let client = bench.pod("client");
    let server =
        bench.pod_with("server", json!({"spec": {"containers": [{"ports": [{"name": "api", "containerPort": 81}]}]}}));
    [81, 82].into_iter().for_each(|port| server.serve(port, "server"));
    [81, 85, 86].into_iter().for_each(|port| bench.outside.serve(port, "outside"));
    bench.node.serve(85, "node");
    let except: Vec<String> = (0..100).map(|third| format!("10.244.{third}.0/24")).collect();
    let block =
        json!({"to": [{"ipBlock": {"cidr": "0.0.0.0/0", "except": except}}], "ports": [{"port": 82, "endPort": 85}]});
    policy(&mut bench, "client", "Egress", json!([{"ports": [{"port": "api"}]}, block]));
    check(&client, &server.at(81), true);
    check(&client, &server.at(82), false);
    check(&client, &format!("{GATEWAY}:85"), false);
    for (port, is_allowed) in [(81, false), (85, true), (86, false)] {
        check(&client, &format!("{OUTSIDE}:{port}"), is_allowed);
    }
    check(&server, &client.at(8080), true);
}

#[test]
fn egress_to_the_name_server_is_allowed_as_on_kubernetes() {
    let mut bench = Bench::new();
    let client = bench.pod("client");
    bench.node.serve(crate::DNS_LISTEN_PORT, "dns");
    bench.put(Resource::Namespaces, "/kube-system", json!({"metadata": {"labels": {"name": "kube-system"}}}));
    let peer = |app| json!({"namespaceSelector": {"matchLabels": {"name": "kube-system"}}, "podSelector": {"matchLabels": {"k8s-app": app}}});
    for (rules, is_allowed) in [
        (json!([]), false),
        (json!([{"ports": [{"port": 53}]}]), true),
        (json!([{"ports": [{"port": 53, "protocol": "UDP"}]}]), false),
        (json!([{"to": [peer("kube-dns")]}]), true),
        (json!([{"to": [peer("other")]}]), false),
    ] {
        policy(&mut bench, "client", "Egress", rules);
        check(&client, "10.96.0.10:53", is_allowed);
    }
}
