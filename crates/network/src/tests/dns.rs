use std::io::{Read, Write};
use std::net::UdpSocket;
use std::time::Duration;

use hickory_proto::op::{Message, Query, ResponseCode};
use hickory_proto::rr::RecordType::{self, A, AAAA, PTR, SRV};
use hickory_proto::rr::{Name, RData, Record};
use serde_json::json;
use tokio::task::JoinHandle;

use super::bench::{Bench, Host, PATIENCE, eventually};

const SERVER: &str = "10.96.0.10:53";
const WEB: &str = "web.default.svc.cluster.local.";

fn start_resident(bench: &Bench) -> JoinHandle<()> {
    let (folder, resolv_conf) = (bench.folder.path().to_owned(), bench.folder.path().join("resolv.conf"));
    std::fs::write(
        &resolv_conf,
        "# stub\r\nnameserver 10.96.0.10\r\nnameserver 127.0.0.9\r\nnameserver\t127.0.0.53\r\n",
    )
    .unwrap();
    bench.runtime.spawn(async move { crate::resident::serve(&folder, &resolv_conf).await.unwrap() })
}

fn question(name: &str, kind: RecordType) -> Vec<u8> {
    Message::query().add_query(Query::query(Name::from_ascii(name).unwrap(), kind)).to_vec().unwrap()
}

fn over_udp(client: &Host, request: &[u8]) -> Option<Message> {
    let socket = client.run(|| UdpSocket::bind("0.0.0.0:0")).unwrap();
    socket.set_read_timeout(Some(Duration::from_millis(500))).unwrap();
    socket.connect(SERVER).and_then(|()| socket.send(request)).ok()?;
    let mut reply = [0; 512];
    socket.recv(&mut reply).ok().map(|length| Message::from_vec(&reply[..length]).unwrap())
}

/// Waits for an answer that reads as `expected`: its records, or else its response code.
#[track_caller]
fn resolves(client: &Host, name: &str, kind: RecordType, expected: &str) {
    eventually(|| {
        over_udp(client, &question(name, kind)).is_some_and(|reply| {
            let records: Vec<String> = reply.answers.iter().map(|record| record.data.to_string()).collect();
            expected
                == if records.is_empty() { format!("{:?}", reply.metadata.response_code) } else { records.join(", ") }
        })
    });
}

#[test]
fn names_are_served_while_either_end_restarts() {
    let mut bench = Bench::new();
    let client = bench.pod("client");
    let service = bench.service("web", json!({"ports": [{"name": "http", "port": 80}]}));
    let resident = start_resident(&bench);
    resolves(&client, "Web.Default.svc.cluster.local.", A, "10.96.0.50");
    resolves(&bench.node, WEB, AAAA, "NoError");
    resolves(&client, &format!("_http._tcp.{WEB}"), SRV, &format!("0 100 80 {WEB}"));
    resolves(&client, "50.0.96.10.in-addr.arpa.", PTR, WEB);

    bench.network = None;
    resolves(&client, WEB, A, "10.96.0.50");
    bench.ledger.remove(&service);
    bench.restart();
    resolves(&client, WEB, A, "NXDomain");
    bench.service("web", json!({"clusterIP": "10.96.0.51"}));
    resolves(&client, WEB, A, "10.96.0.51");

    resident.abort();
    bench.runtime.block_on(resident).unwrap_err();
    start_resident(&bench);
    resolves(&client, WEB, A, "10.96.0.51");
}

#[test]
fn other_names_go_to_the_hosts_resolver_and_aliases_are_followed() {
    let mut bench = Bench::new();
    let client = bench.pod("client");
    start_resident(&bench);
    for (name, target) in
        [("out", "example.test"), ("web", "out.default.svc.cluster.local."), ("loop", "loop.default.svc.cluster.local")]
    {
        bench.service(name, json!({"type": "ExternalName", "externalName": target, "clusterIP": ""}));
    }
    resolves(&client, "out.default.svc.cluster.local.", A, "example.test.");
    resolves(&client, "example.test.", A, "ServFail");
    let stub = UdpSocket::bind("127.0.0.53:53").unwrap();
    std::thread::spawn(move || {
        let mut request = [0; 512];
        while let Ok((length, asker)) = stub.recv_from(&mut request) {
            let mut reply = Message::from_vec(&request[..length]).unwrap().into_response();
            reply.add_answer(Record::from_rdata(
                reply.queries[0].name.clone(),
                1,
                RData::A("198.51.100.1".parse().unwrap()),
            ));
            stub.send_to(&reply.to_vec().unwrap(), asker).unwrap();
        }
    });
    resolves(&client, "example.test.", A, "198.51.100.1");
    resolves(&client, WEB, A, "out.default.svc.cluster.local., example.test., 198.51.100.1");
    let looping = question("loop.default.svc.cluster.local.", A);
    eventually(|| {
        over_udp(&client, &looping).is_some_and(|reply| reply.metadata.response_code == ResponseCode::ServFail)
    });
}

#[test]
fn a_long_answer_is_truncated_over_udp_and_whole_over_tcp_and_garbage_does_no_harm() {
    let mut bench = Bench::new();
    start_resident(&bench);
    bench.service("web", json!({"clusterIP": "None"}));
    bench.endpoints("web", (1..=100).map(|last| json!({"addresses": [format!("10.244.8.{last}")]})));
    let request = question(WEB, A);
    let (mut rng, noise) = (fastrand::Rng::with_seed(4), UdpSocket::bind("0.0.0.0:0").unwrap());
    eventually(|| {
        over_udp(&bench.node, &request).is_some_and(|reply| reply.metadata.truncation && reply.answers.len() > 20)
    });
    for _ in 0..150 {
        let mut broken = request.clone();
        (0..3).for_each(|_| broken[rng.usize(..request.len())] = rng.u8(..));
        noise.send_to(&broken[..rng.usize(10..request.len() + 20).min(request.len())], SERVER).unwrap();
    }

    let mut stream = bench.node.connect(SERVER, PATIENCE).unwrap();
    for _ in 0..2 {
        stream.write_all(&[&[0, request.len() as u8], &request[..]].concat()).unwrap();
        let mut length = [0; 2];
        stream.read_exact(&mut length).unwrap();
        let mut reply = vec![0; u16::from_be_bytes(length).into()];
        stream.read_exact(&mut reply).unwrap();
        assert_eq!(Message::from_vec(&reply).unwrap().answers.len(), 100);
    }
    resolves(&bench.node, &format!("10-244-8-7.{WEB}"), A, "10.244.8.7");
}

#[test]
fn a_port_that_is_taken_at_the_start_is_served_once_it_is_free() {
    let mut bench = Bench::new();
    let holder = std::net::TcpListener::bind(("0.0.0.0", crate::DNS_LISTEN_PORT)).unwrap();
    start_resident(&bench);
    bench.service("web", json!({}));
    eventually(|| bench.network().traffic().borrow().is_some());
    drop(holder);
    resolves(&bench.node, WEB, A, "10.96.0.50");
}
