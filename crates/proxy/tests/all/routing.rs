use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use muster_gateway::table::{Filter, Listener, Matcher, Rule, Test};
use muster_proxy::Update;
use muster_services::{Route, Share, Shares};
use serde_json::{from_value, json};
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;

use crate::bench::*;

#[tokio::test]
async fn a_kept_connection_moves_to_the_new_pod_and_the_old_one_is_let_go() {
    let (closed, mut was_closed) = tokio::sync::mpsc::channel(1);
    let old = raw_pod(move |mut stream| {
        let closed = closed.clone();
        async move {
            head(&mut stream).await;
            stream.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 3\r\n\r\nold").await.unwrap();
            closed.send(rest(&mut stream).await).await.unwrap();
        }
    });
    let mut bench = Bench::new(route(&[old.await])).await;
    let mut client = Client::new(bench.service).await;
    assert_eq!(client.text(get("/")).await, "old");
    bench.serve(route(&[pod("new").await])).await;
    assert_eq!(client.text(get("/")).await, "new");
    assert_eq!(was_closed.recv().await.unwrap(), "");
    bench.proxy.apply(Vec::new(), true).await;
    assert!(TcpStream::connect(bench.service).await.is_err());
    assert_eq!(client.send(get("/"), "").await.headers()["connection"], "close");
}

#[tokio::test]
async fn only_a_request_that_never_left_is_tried_again() {
    let mut bench = Bench::new(route(&[reserve(), reserve(), pod("a").await])).await;
    let mut client = Client::new(bench.service).await;
    for _ in 0..20 {
        assert!(client.send(get("/echo").method("POST"), "order").await.body().ends_with("order"));
    }
    bench.serve(route(&[reserve()])).await;
    assert_eq!(client.send(get("/"), "").await.status(), 503);

    let arrivals = Arc::new(AtomicUsize::new(0));
    let mut crashing = Vec::new();
    for arrivals in [arrivals.clone(), arrivals.clone()] {
        crashing.push(
            raw_pod(move |mut stream| {
                let arrivals = arrivals.clone();
                async move {
                    head(&mut stream).await;
                    arrivals.fetch_add(1, SeqCst);
                }
            })
            .await,
        );
    }
    bench.serve(route(&crashing)).await;
    assert_eq!((client.send(get("/"), "").await.status().as_u16(), arrivals.load(SeqCst)), (502, 1));
}

#[tokio::test]
async fn a_split_is_exact_follows_its_match_and_is_counted() {
    let (stable, canary) = (pod("stable").await, pod("broken").await);
    let shares = [("old", 98, stable), ("new", 2, canary)].map(|(hash, weight, own)| Share {
        hash: hash.into(),
        weight,
        backends: vec![own],
    });
    let matched = from_value(json!({"cookie": {"name": "beta", "value": "1"}, "podTemplateHash": "new"})).unwrap();
    let split = Some(Arc::new(Shares { policy: "p".into(), shares: shares.into(), matched }));
    let mut bench = Bench::new(Route { split, ..route(&[stable, canary]) }).await;
    bench.proxy.apply(vec![Update::Serials([("p".into(), 7)].into())], false).await;
    let mut broken = 0;
    for _ in 0..200 {
        broken += usize::from(
            Client::new(bench.service).await.text(get("/").header("cookie", "xbeta=1; beta=11")).await == "broken",
        );
    }
    assert_eq!(broken, 4);
    assert_eq!(Client::new(bench.service).await.text(get("/").header("cookie", "a=b; beta=1")).await, "broken");
    // Every thread has finished what it was doing once it takes an order.
    bench.proxy.apply(vec![Update::Serials([("p".into(), 7)].into())], false).await;
    let applied = &bench.proxy.status().traffic["p"];
    let counts = ["old", "new"].map(|hash| (applied.counts[hash].requests, applied.counts[hash].errors));
    assert_eq!((applied.serial, counts), (7, [(196, 0), (5, 5)]));
    bench.proxy.apply(vec![Update::Serials([("p".into(), 8)].into())], false).await;
    assert!(bench.proxy.status().traffic["p"].counts.is_empty());
}

#[tokio::test]
async fn a_request_to_a_pod_that_hangs_never_counts_as_a_success() {
    let (arrived, mut arrivals) = tokio::sync::mpsc::channel(1);
    let hanging = raw_pod(move |mut stream| {
        let arrived = arrived.clone();
        async move {
            head(&mut stream).await;
            arrived.send(stream).await.unwrap();
        }
    });
    let mut bench = Bench::counting(hanging.await).await;
    for patience in [Duration::ZERO, Duration::from_millis(1100)] {
        let client = say(bench.service, "GET / HTTP/1.1\r\nHost: x\r\n\r\n").await;
        let mut at_pod = arrivals.recv().await.unwrap();
        tokio::time::sleep(patience).await;
        drop(client);
        rest(&mut at_pod).await;
    }
    let before = bench.counts().await;
    assert!(before.latency.count() == 2 && before.errors > 0 && before.errors == before.requests, "{before:?}");

    let timed = Rule { timeout: Some(Duration::from_millis(50)), ..rule(&[("web", 1)]) };
    bench.listen(Listener { hosts: [("".into(), vec![timed])].into(), ..Listener::default() }).await;
    assert_eq!(Client::new(bench.front).await.send(get("/"), "").await.status(), 504);
    assert_eq!(bench.counts().await.errors, before.errors + 1);
}

#[tokio::test]
async fn a_listener_routes_rewrites_redirects_and_times_out() {
    let mut bench = Bench::new(route(&[pod("a").await])).await;
    let silent = raw_pod(async |mut stream| _ = rest(&mut stream).await).await;
    bench.proxy.apply(vec![Update::Pool("silent".into(), Some(route(&[silent])))], false).await;
    let under = |path, filters, rule| Rule {
        matcher: Matcher { path: Test::prefix(path), ..Matcher::default() },
        filters,
        ..rule
    };
    let prefix = json!({"path": {"replacePrefixMatch": "/new"}});
    let changes = json!({"set": [{"name": "X-Set", "value": "1"}], "remove": ["x-gone"]});
    let filters = vec![
        Filter::Rewrite(from_value(prefix.clone()).unwrap()),
        Filter::RequestHeaders(from_value(changes.clone()).unwrap()),
        Filter::ResponseHeaders(from_value(changes).unwrap()),
    ];
    let rules = vec![
        under("/old", filters, rule(&[("web", 1)])),
        under("/moved", vec![Filter::Redirect(from_value(prefix).unwrap())], Rule::default()),
        under("/slow", Vec::new(), Rule { timeout: Some(Duration::from_millis(50)), ..rule(&[("silent", 1)]) }),
        under("/invalid", Vec::new(), Rule::default()),
    ];
    bench.listen(Listener { hosts: [("*.test".into(), rules)].into(), ..Listener::default() }).await;
    let mut client = Client::new(bench.front).await;
    let lying =
        get("/old/a?b").header("x-forwarded-for", "192.0.2.1").header("x-real-ip", "192.0.2.1").header("x-gone", "1");
    let answer = client.send(lying.header("connection", "x-forwarded-for, x-hop").header("x-hop", "1"), "").await;
    assert_eq!(
        answer.body(),
        "HTTP/1.1 /new/a?b\nhost: shop.test\nx-forwarded-for: 127.0.0.1\nx-forwarded-proto: http\nx-set: 1\n"
    );
    assert_eq!(answer.headers()["x-set"], "1");
    let moved = client.send(get("/moved/a?b"), "").await;
    assert_eq!(moved.headers()["location"], format!("http://shop.test:{}/new/a?b", bench.front.port()));
    for (path, status) in
        [("/older", 404), ("/old/%2e%2E/admin", 404), ("/slow", 504), ("/invalid", 500), ("/old/..%2fadmin", 400)]
    {
        assert_eq!(client.send(get(path), "").await.status(), status, "{path}");
    }
}
