use muster_gateway::table::Listener;

use crate::bench::*;

#[tokio::test]
async fn ambiguous_and_oversized_requests_are_refused_and_end_the_connection() {
    let bench = Bench::new(route(&[pod("a").await])).await;
    let cases = [
        ("Content-Length: 5\r\nTransfer-Encoding: chunked\r\n".into(), 400),
        ("Transfer-Encoding: chunked\r\nContent-Length: 5\r\n".into(), 400),
        ("Transfer-Encoding: chunked\r\nTransfer-Encoding: chunked\r\n".into(), 400),
        ("Transfer-Encoding: identity, chunked\r\n".into(), 400),
        ("Transfer-Encoding : chunked\r\n".into(), 400),
        ("Content-Length: 5\r\nContent-Length: 6\r\n".into(), 400),
        ("Content-Length: +5\r\n".into(), 400),
        ("Host: other\r\n".into(), 400),
        ("A: b\r\n".repeat(101), 431),
        (format!("A: {}\r\n", "b".repeat(66_000)), 431),
        (format!("A: {}\r\n", "b".repeat(140_000)), 431),
    ];
    for (headers, status) in cases {
        let request = format!("POST / HTTP/1.1\r\nHost: x\r\n{headers}\r\n0\r\n\r\nGET / HTTP/1.1\r\nHost: x\r\n\r\n");
        let answer = rest(&mut say(bench.service, &request).await).await;
        assert!(
            answer.starts_with(&format!("HTTP/1.1 {status}")) && !answer.contains("200 OK"),
            "{headers:.80}: {answer}"
        );
    }
    let chunked = "POST /echo HTTP/1.1\r\nHost: x\r\nConnection: close\r\nTransfer-Encoding: chunked\r\n\r\n11\r\ncontent-length: 1\r\n0\r\n\r\n";
    assert!(rest(&mut say(bench.service, chunked).await).await.ends_with("content-length: 1"));
}

#[tokio::test]
async fn an_endpoint_that_is_the_proxy_itself_makes_no_loop() {
    let mut bench = Bench::new(route(&[])).await;
    bench.listen(Listener { hosts: [("".into(), vec![rule(&[("web", 1)])])].into(), ..Listener::default() }).await;
    for own in [bench.service, bench.front] {
        bench.serve(route(&[own])).await;
        assert_eq!(Client::new(own).await.send(get("/"), "").await.status(), 508);
    }
}
