use std::io::{ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpListener};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::SystemTime;

use muster_model::Time;
use serde_json::json;

use super::bench::{Bench, NODE, PATIENCE, Pod, eventually, new_namespace};
use crate::kernel::netlink::{Requests, Socket};
use crate::kernel::routing::LOOPBACK;
use crate::{Connection, Error, GATEWAY, Withdrawal, host, tear_down};

const WEB: &str = "10.96.0.50:80";

fn link_names() -> Vec<String> {
    Socket::open(None).unwrap().links().unwrap().into_iter().map(|link| link.name).collect()
}

fn connections(bench: &Bench, pod: &Pod) -> Vec<Connection> {
    bench.runtime.block_on(bench.network().connections(&pod.object.meta.uid)).unwrap()
}

fn withdraw(bench: &Bench, pod: &Pod) -> Withdrawal {
    bench.runtime.block_on(bench.network().withdraw(&pod.object))
}

#[test]
fn a_restart_keeps_addresses_and_traffic_and_forgets_deleted_pods() {
    let mut bench = Bench::new();
    assert_eq!(bench.network().node_address(), NODE);
    let (server, client, deleted) = (bench.pod("server"), bench.pod("client"), bench.pod("deleted"));
    bench.service("web", json!({}));
    bench.endpoints("web", [server.endpoint()]);
    let listener = server.run(|| TcpListener::bind("0.0.0.0:81")).unwrap();
    let mut open = client.connect(&server.at(81), PATIENCE).unwrap();
    bench.network = None;
    assert_eq!(client.servers(WEB), "server");
    bench.ledger.remove(&deleted.object);
    bench.restart();

    open.write_all(b"!").unwrap();
    assert_eq!(listener.accept().unwrap().0.read(&mut [0]).unwrap(), 1);
    assert_eq!(client.servers(WEB), "server");
    let known = [&client, &server].map(|pod| (pod.object.meta.uid.clone(), pod.address));
    assert_eq!(bench.network().attached(), known);
    assert_eq!(bench.attach(server.object.clone(), server.namespace.clone()).address, server.address);
    assert_eq!(bench.network().listening(&server.object.meta.uid).unwrap(), [81, 8080].into());
    eventually(|| link_names().len() == 4);
    assert!(bench.pod("new").address > deleted.address);

    let moved = bench.attach(client.object.clone(), new_namespace());
    assert_eq!(moved.ask(WEB), Ok(format!("server {}", moved.address)));
}

#[test]
fn tearing_down_leaves_nothing_and_spares_another_cluster() {
    let mut bench = Bench::bare();
    let read = |file: &str| std::fs::read_to_string(format!("/proc/{file}")).unwrap();
    let snapshot = || (link_names(), read("thread-self/net/fib_trie"), read("sys/net/ipv4/ip_forward"));
    let before = snapshot();
    bench.restart();
    let pod = bench.pod("pod");

    let other = tempfile::tempdir().unwrap();
    assert!(matches!(bench.start(&other), Err(Error::OtherCluster(folder)) if folder == bench.folder.path()));
    tear_down(other.path()).unwrap();
    assert_eq!(bench.node.servers(&pod.at(8080)), "pod");

    bench.network = None;
    for _ in 0..2 {
        tear_down(bench.folder.path()).unwrap();
        assert_eq!(snapshot(), before);
        assert!(!host::open_rules(other.path()).unwrap().exist().unwrap());
    }
}

#[test]
fn the_cluster_ranges_never_reach_the_default_route() {
    let mut bench = Bench::new();
    let pod = bench.pod("pod");
    for client in [&bench.node, &pod] {
        assert_eq!(client.ask("10.96.7.7:80"), Err(ErrorKind::ConnectionRefused));
        assert_eq!(client.ask("10.244.9.9:80"), Err(ErrorKind::HostUnreachable));
    }
}

#[test]
fn a_pod_cannot_take_another_address() {
    let mut bench = Bench::new();
    let pod = bench.pod("pod");
    let server = std::net::UdpSocket::bind((GATEWAY, 9)).unwrap();
    let borrowed = [10, 244, 0, 77].into();
    let send = || {
        Socket::open(None)?.execute(Requests::default().add_address(LOOPBACK, borrowed, libc::RT_SCOPE_UNIVERSE))?;
        [borrowed, pod.address]
            .iter()
            .try_for_each(|own| std::net::UdpSocket::bind((*own, 0))?.send_to(b"", (GATEWAY, 9)).map(drop))
    };
    pod.run(send).unwrap();
    assert_eq!(server.recv_from(&mut [0]).unwrap().1.ip(), pod.address);
}

#[test]
fn rules_that_someone_flushed_come_back() {
    let mut bench = Bench::new();
    let pod = bench.pod("pod");
    bench.service("web", json!({}));
    bench.endpoints("web", [pod.endpoint()]);
    let mut intruder = host::open_rules(bench.folder.path()).unwrap();
    intruder.remove().unwrap();
    eventually(|| intruder.exist().unwrap());
    assert_eq!(bench.node.servers(WEB), "pod");
}

#[test]
fn a_young_pod_gets_traffic_only_once_its_port_listens() {
    let mut bench = Bench::new();
    // It stays young however slowly the test runs.
    let started = Time::from(SystemTime::now()).plus_seconds(600);
    let status = json!({"containerStatuses": [{"state": {"running": {"startedAt": started}}}]});
    let (old, young) = (bench.pod("a"), bench.pod_with("b", json!({"spec": {"containers": [{}]}, "status": status})));
    let local_only = young.run(|| TcpListener::bind("127.0.0.1:8080")).unwrap();
    bench.service("web", json!({}));
    bench.endpoints("web", [old.endpoint(), young.endpoint()]);
    assert_eq!(bench.node.servers(WEB), "a");
    drop(local_only);
    young.serve(8080, "b");
    eventually(|| bench.node.servers(WEB) == "ab");
}

#[test]
fn a_withdrawn_pod_gets_nothing_new_unless_it_is_the_last() {
    let mut bench = Bench::new();
    let [a, b] = ["a", "b"].map(|name| bench.pod(name));
    bench.service("web", json!({}));
    bench.endpoints("web", [a.endpoint(), b.endpoint()]);
    assert_eq!(withdraw(&bench, &a), Withdrawal::Complete);
    assert_eq!(bench.node.servers(WEB), "b");
    bench.network().detach(&a.object.meta.uid);
    assert_eq!(withdraw(&bench, &b), Withdrawal::LastEndpoint);
    assert_eq!(bench.node.servers(WEB), "b");
}

#[test]
fn connections_say_who_spoke_last() {
    let mut bench = Bench::new();
    let pod = bench.pod("pod");
    bench.node.serve(9000, "node");
    let _outbound = pod.connect(&format!("{GATEWAY}:9000"), PATIENCE).unwrap();
    let listener = pod.run(|| TcpListener::bind("[::]:81").or_else(|_| TcpListener::bind("0.0.0.0:81"))).unwrap();
    let mut client = bench.node.connect(&pod.at(81), PATIENCE).unwrap();
    let SocketAddr::V4(peer) = client.local_addr().unwrap() else { unreachable!() };
    let owing = [Connection { peer, port: 81, idle: None }];
    assert_eq!(connections(&bench, &pod), owing);

    let mut server = listener.accept().unwrap().0;
    drop(listener);
    server.write_all(b"!").unwrap();
    client.read_exact(&mut [0]).unwrap();
    eventually(|| connections(&bench, &pod)[0].idle.is_some_and(|idle| idle.as_millis() > 20));
    client.write_all(b"?").unwrap();
    server.read_exact(&mut [0]).unwrap();
    assert_eq!(connections(&bench, &pod), owing);
    drop(server);
    eventually(|| connections(&bench, &pod).is_empty());
}

#[test]
fn a_connection_that_a_full_backlog_dropped_still_counts() {
    let mut bench = Bench::new();
    let (pod, other) = (bench.pod_with("pod", json!({})), bench.pod("other"));
    let listener = pod.run(|| TcpListener::bind("0.0.0.0:8080")).unwrap();
    rustix::net::listen(&listener, 0).unwrap();
    bench.service("web", json!({}));
    bench.endpoints("web", [pod.endpoint()]);
    let _queued = bench.node.connect(WEB, PATIENCE).unwrap();
    eventually(|| bench.node.is_ignored_by(WEB));
    bench.endpoints("web", [pod.endpoint(), other.endpoint()]);
    assert_eq!(withdraw(&bench, &pod), Withdrawal::Complete);
    assert!(connections(&bench, &pod).len() >= 2);
}

#[test]
fn no_connection_is_lost_while_pods_that_stop_at_once_are_replaced() {
    let mut bench = Bench::new();
    let steady = bench.pod("steady");
    bench.service("web", json!({}));
    bench.endpoints("web", [steady.endpoint()]);
    let (client, is_over) = (bench.node.clone(), AtomicBool::new(false));
    std::thread::scope(|scope| {
        let load = scope.spawn(|| {
            let answers = std::iter::from_fn(|| (!is_over.load(Ordering::Relaxed)).then(|| client.ask(WEB)));
            answers.filter(|answer| !answer.as_ref().is_ok_and(|text| text.contains(' '))).collect::<Vec<_>>()
        });
        let replace = std::panic::AssertUnwindSafe(|| {
            for round in 0..15 {
                let pod = bench.pod(&format!("p{round}"));
                bench.endpoints("web", [steady.endpoint(), pod.endpoint()]);
                assert_eq!(withdraw(&bench, &pod), Withdrawal::Complete);
                eventually(|| connections(&bench, &pod).is_empty());
                bench.network().detach(&pod.object.meta.uid);
            }
        });
        let replaced = std::panic::catch_unwind(replace);
        is_over.store(true, Ordering::Relaxed);
        assert_eq!(load.join().unwrap(), []);
        replaced.unwrap();
    });
}
