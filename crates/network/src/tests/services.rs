use std::io::ErrorKind::{AddrInUse, ConnectionRefused};
use std::net::{TcpListener, UdpSocket};
use std::time::Duration;

use muster_model::Resource;
use serde_json::json;

use super::bench::{Bench, NODE, OUTSIDE, Pod, eventually};
use crate::GATEWAY;

const WEB: &str = "10.96.0.50:80";

#[test]
fn a_cluster_ip_follows_its_endpoints_and_refuses_without_any() {
    let mut bench = Bench::new();
    let pods = ["a", "b", "c", "d"].map(|name| bench.pod(name));
    let service = bench.service("web", json!({}));
    let mut rng = fastrand::Rng::with_seed(3);
    for _ in 0..12 {
        let chosen: Vec<&Pod> = pods.iter().filter(|_| rng.bool()).collect();
        bench.endpoints("web", chosen.iter().map(|pod| pod.endpoint()));
        let client = if rng.bool() { &bench.node } else { &pods[0] };
        if chosen.is_empty() {
            assert_eq!(client.ask(WEB), Err(ConnectionRefused));
        } else {
            assert_eq!(client.servers(WEB), chosen.iter().map(|pod| pod.object.name()).collect::<String>());
        }
    }
    bench.endpoints("web", []);
    assert_eq!([bench.node.ask(WEB), pods[0].ask(WEB)], [Err(ConnectionRefused), Err(ConnectionRefused)]);
    bench.endpoints("web", [pods[1].endpoint()]);
    bench.remove(&service);
    assert_eq!([bench.node.ask(WEB), pods[0].ask(WEB)], [Err(ConnectionRefused), Err(ConnectionRefused)]);
}

#[test]
fn the_source_address_changes_only_where_it_must() {
    let mut bench = Bench::new();
    let (server, client) = (bench.pod("server"), bench.pod("client"));
    bench.outside.serve(8080, "outside");
    let ports = json!([{"port": 80, "nodePort": 30080}]);
    bench.service("web", json!({"type": "NodePort", "ports": ports}));
    bench.endpoints("web", [server.endpoint()]);
    let node_port = format!("{NODE}:30080");
    assert_eq!(client.ask(WEB), Ok(format!("server {}", client.address)));
    assert_eq!(client.ask(&server.at(8080)), Ok(format!("server {}", client.address)));
    assert_eq!(client.ask(&format!("{OUTSIDE}:8080")), Ok(format!("outside {NODE}")));
    for answer in [server.ask(WEB), bench.node.ask(WEB), bench.outside.ask(&node_port), bench.node.ask(&node_port)] {
        assert_eq!(answer, Ok(format!("server {GATEWAY}")));
    }
    assert_eq!(bench.node.ask("127.0.0.1:30080"), Err(ConnectionRefused));

    bench.service("web", json!({"type": "NodePort", "ports": ports, "externalTrafficPolicy": "Local"}));
    assert_eq!(bench.outside.ask(&node_port), Ok(format!("server {OUTSIDE}")));
    bench.endpoints("web", [json!({"addresses": [OUTSIDE], "nodeName": "other"})]);
    assert!(bench.outside.is_ignored_by(&node_port));
    assert_eq!(client.ask(WEB), Ok(format!("outside {NODE}")));
}

#[test]
fn affinity_lasts_through_changes_and_restarts_until_its_backend_leaves() {
    let mut bench = Bench::new();
    let pods = ["a", "b", "c"].map(|name| bench.pod(name));
    bench.service("web", json!({"sessionAffinity": "ClientIP"}));
    bench.endpoints("web", pods[..2].iter().map(Pod::endpoint));
    let mut chosen = bench.node.servers(WEB);
    for _ in 0..6 {
        assert_eq!(chosen.len(), 1);
        bench.endpoints("web", pods.iter().map(Pod::endpoint));
        assert_eq!(bench.node.servers(WEB), chosen);
        bench.restart();
        assert_eq!(bench.node.servers(WEB), chosen);
        bench.endpoints("web", pods.iter().filter(|pod| pod.object.name() != chosen).map(Pod::endpoint));
        let next = bench.node.servers(WEB);
        assert_ne!(next, chosen);
        chosen = next;
    }
}

#[test]
fn a_udp_client_that_keeps_sending_moves_with_the_endpoints() {
    let mut bench = Bench::new();
    let pods = ["a", "b"].map(|name| bench.pod(name));
    let servers = pods.each_ref().map(|pod| pod.run(|| UdpSocket::bind("0.0.0.0:8080")).unwrap());
    let client = bench.outside.run(|| UdpSocket::bind("0.0.0.0:0")).unwrap();
    client.send_to(b"early", (NODE, 30053)).unwrap();
    bench.service("web", json!({"ports": [{"name": "udp", "protocol": "UDP", "port": 53, "nodePort": 30053}]}));
    for (pod, server) in pods.iter().zip(&servers) {
        bench.endpoints("web", [pod.endpoint()]);
        server.set_read_timeout(Some(Duration::from_millis(20))).unwrap();
        for destination in [NODE, [10, 96, 0, 50].into()].into_iter().zip([30053, 53u16]) {
            eventually(|| {
                let mut received = [0; 2];
                client.send_to(&destination.1.to_be_bytes(), destination).unwrap();
                server.recv(&mut received).is_ok() && received == destination.1.to_be_bytes()
            });
        }
    }
}

#[test]
fn a_load_balancer_waits_for_a_port_that_a_process_holds_and_then_keeps_it() {
    let mut bench = Bench::new();
    let pod = bench.pod("pod");
    let held = TcpListener::bind("0.0.0.0:80").unwrap();
    let service = bench.service("web", json!({"type": "LoadBalancer"}));
    bench.endpoints("web", [pod.endpoint()]);
    let address = format!("{NODE}:80");
    let _client = bench.outside.connect(&address, super::bench::PATIENCE).unwrap();
    assert_eq!(held.accept().unwrap().1.ip(), OUTSIDE);
    let reported: Vec<_> = bench.events.lock().iter().map(|event| (event.about.key.clone(), event.reason)).collect();
    assert_eq!(reported, [(service.key.clone(), "PortInUse")]);

    drop(held);
    eventually(|| bench.outside.ask(&address).is_ok());
    assert_eq!(TcpListener::bind("0.0.0.0:80").unwrap_err().kind(), AddrInUse);
    bench.remove(&service);
    TcpListener::bind("0.0.0.0:80").unwrap();
}

#[test]
fn source_ranges_guard_the_load_balancer_and_external_addresses_need_not_be_the_nodes() {
    let mut bench = Bench::new();
    let pod = bench.pod("pod");
    bench.endpoints("web", [pod.endpoint()]);
    for (range, is_let_in) in [("198.51.100.0/24", false), (" 192.0.2.2/32", true), ("2001:db8::/32", false)] {
        let spec = json!({"type": "LoadBalancer", "loadBalancerSourceRanges": [range], "externalIPs": ["203.0.113.7"]});
        bench.service("web", spec);
        let address = format!("{NODE}:80");
        assert!(if is_let_in { bench.outside.ask(&address).is_ok() } else { bench.outside.is_ignored_by(&address) });
        assert_eq!(bench.outside.servers("203.0.113.7:80"), "pod");
    }
    bench.service("web", json!({"type": "LoadBalancer"}));
    assert_eq!(bench.outside.servers(&format!("{NODE}:80")), "pod");
}

#[test]
fn a_host_port_leads_to_its_pod_until_that_is_detached() {
    let mut bench = Bench::new();
    let pod =
        bench.pod_with("pod", json!({"spec": {"containers": [{"ports": [{"containerPort": 80, "hostPort": 8000}]}]}}));
    pod.serve(80, "pod");
    let address = format!("{NODE}:8000");
    assert_eq!(bench.outside.ask(&address), Ok(format!("pod {OUTSIDE}")));
    bench.restart();
    assert_eq!([&bench.node, &pod].map(|client| client.servers(&address)), ["pod", "pod"]);
    bench.network().detach(&pod.object.meta.uid);
    bench.settle();
    assert_eq!(bench.outside.ask(&address), Err(ConnectionRefused));
}

#[test]
fn two_thousand_services_go_in_at_once() {
    let mut bench = Bench::new();
    let pod = bench.pod("pod");
    for number in 256..2256 {
        let name = format!("s{number}");
        let spec = json!({"clusterIP": format!("10.96.{}.{}", number / 256, number % 256), "ports": [{"port": 80}]});
        bench.store(Resource::Services, &name, json!({"spec": spec}));
    }
    bench.endpoints("s2255", [pod.endpoint()]);
    assert_eq!(bench.node.servers("10.96.8.207:80"), "pod");
    assert_eq!(bench.node.ask("10.96.8.206:80"), Err(ConnectionRefused));
}

#[test]
fn a_rollout_splits_connections_among_the_revisions_that_it_names() {
    let mut bench = Bench::new();
    let endpoints = ["a", "b", "c"].map(|name| {
        let pod = bench.pod_with(name, json!({"metadata": {"labels": {"pod-template-hash": name}}}));
        pod.serve(8080, name);
        (json!({"addresses": [pod.address], "targetRef": {"name": name}}), pod)
    });
    bench.service("web", json!({}));
    bench.endpoints("web", endpoints.iter().map(|own| own.0.clone()));
    let split = |bench: &mut Bench, weights: [u32; 2]| {
        let groups = [("a", weights[0]), ("b", weights[1])]
            .map(|(hash, weight)| json!({"podTemplateHash": hash, "weight": weight}));
        let routing = json!({"serial": 1, "services": [{"name": "web", "groups": groups}]});
        bench.put(Resource::RolloutPolicies, "web", json!({"status": {"routing": routing}}))
    };
    split(&mut bench, [90, 10]);
    // 60 are expected, and the bounds are over five standard deviations away.
    let to_b = (0..600).filter(|_| bench.node.ask(WEB).unwrap().starts_with('b')).count();
    assert!((20..110).contains(&to_b), "{to_b}");
    let policy = split(&mut bench, [0, 100]);
    assert_eq!(bench.node.servers(WEB), "b");
    bench.endpoints("web", [&endpoints[0], &endpoints[2]].map(|own| own.0.clone()));
    assert_eq!(bench.node.servers(WEB), "a");
    bench.remove(&policy);
    assert_eq!(bench.node.servers(WEB), "ac");
}
