use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use base64::prelude::*;
use bytes::Bytes;
use http::{HeaderMap, Request, Response};
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::Frame;
use muster_gateway::table::Listener;
use muster_services::{Http, Route};
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::bench::*;

#[tokio::test]
async fn a_service_port_changes_no_header() {
    let mirror = raw_pod(async |mut stream| {
        let seen = head(&mut stream).await;
        let answer = format!("HTTP/1.0 200 OK\r\nETag: x\r\nContent-Length: {}\r\n\r\n{seen}", seen.len());
        stream.write_all(answer.as_bytes()).await.unwrap();
    });
    let bench = Bench::new(route(&[mirror.await])).await;
    let request = "GET /a/../b?c HTTP/1.1\r\nHost: x\r\nX-API-key: 1\r\nX-Forwarded-For: 192.0.2.1\r\n\r\n";
    let mut stream = say(bench.service, &request.repeat(2)).await;
    for _ in 0..2 {
        assert_eq!(
            head(&mut stream).await,
            format!("HTTP/1.1 200 OK\r\nETag: x\r\nContent-Length: {}\r\n\r\n", request.len())
        );
        assert_eq!(head(&mut stream).await, request);
    }
}

#[tokio::test]
async fn large_bodies_pass_between_any_two_versions() {
    let (backend, body) = (pod("a").await, "0123456789".repeat(100_000));
    for (is_h2c, line) in [(false, "HTTP/1.1 /echo"), (true, "HTTP/2.0 http://shop.test/echo")] {
        let bench = Bench::new(Route { http: Some(Http { is_h2c, service: "uid".into() }), ..route(&[backend]) }).await;
        let old = Client::new(bench.service).await.send(get("/echo").method("POST"), &body).await.into_body();
        let mut client = http2_client(TcpStream::connect(bench.service).await.unwrap()).await;
        let request = Request::post("http://shop.test/echo").header("cookie", "a=1").header("cookie", "b=2");
        let new =
            read(client.send_request(request.body(Full::from(body.clone())).unwrap()).await.unwrap()).await.into_body();
        assert!([&old, &new].iter().all(|seen| seen.starts_with(line) && seen.ends_with(&body)));
        assert_eq!(new.contains("cookie: a=1; b=2\nhost: shop.test\n"), !is_h2c);
    }
}

/// The first stream is refused after its first message has been sent.
#[tokio::test]
async fn grpc_streams_both_ways_with_trailers_and_survives_a_refused_stream() {
    let streams = Arc::new(AtomicUsize::new(0));
    let backend = raw_pod(move |stream| {
        let streams = streams.clone();
        async move {
            let mut connection = h2::server::handshake(stream).await.unwrap();
            while let Some(Ok((request, mut respond))) = connection.accept().await {
                let is_first = streams.fetch_add(1, SeqCst) == 0;
                tokio::spawn(async move {
                    let mut body = request.into_body();
                    let first = body.data().await.unwrap().unwrap();
                    if is_first {
                        return respond.send_reset(h2::Reason::REFUSED_STREAM);
                    }
                    let mut answer = respond.send_response(Response::new(()), false).unwrap();
                    answer.send_data(first, false).unwrap();
                    while let Some(Ok(data)) = body.data().await {
                        answer.send_data(data, false).unwrap();
                    }
                    answer.send_trailers(HeaderMap::from_iter([("grpc-status".parse().unwrap(), 5.into())])).unwrap();
                });
            }
        }
    });
    let bench = Bench::new(route(&[backend.await])).await;
    let (messages, mut outbox) = tokio::sync::mpsc::channel(1);
    let body = futures_util::stream::poll_fn(move |context| outbox.poll_recv(context));
    let request =
        Request::post("http://shop.test/Echo").header("content-type", "application/grpc").body(StreamBody::new(body));
    let mut client = http2_client(TcpStream::connect(bench.service).await.unwrap()).await;
    messages.send(Ok::<_, Infallible>(Frame::data(Bytes::from("one")))).await.unwrap();
    let mut answer = client.send_request(request.unwrap()).await.unwrap().into_body();
    assert_eq!(answer.frame().await.unwrap().unwrap().into_data().unwrap(), "one");
    messages.send(Ok(Frame::data("two".into()))).await.unwrap();
    drop(messages);
    let rest = answer.collect().await.unwrap();
    assert_eq!(rest.trailers().unwrap()["grpc-status"], "5");
    assert_eq!(rest.to_bytes(), "two");
}

#[tokio::test]
async fn a_websocket_becomes_a_tunnel() {
    let backend = raw_pod(async |mut stream| {
        assert!(head(&mut stream).await.contains("Upgrade: websocket"));
        stream
            .write_all(b"HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\nhi ")
            .await
            .unwrap();
        let (mut reader, mut writer) = stream.split();
        tokio::io::copy(&mut reader, &mut writer).await.unwrap();
    });
    let bench = Bench::new(route(&[backend.await])).await;
    let mut stream = say(
        bench.service,
        "GET / HTTP/1.1\r\nHost: x\r\nConnection: keep-alive, Upgrade\r\nUpgrade: websocket\r\n\r\n",
    )
    .await;
    assert!(head(&mut stream).await.starts_with("HTTP/1.1 101"));
    assert_eq!(stream.read_u8().await.unwrap(), b'h');
    stream.write_all(b"there").await.unwrap();
    stream.shutdown().await.unwrap();
    assert_eq!(rest(&mut stream).await, "i there");
}

#[tokio::test]
async fn tls_takes_the_certificate_of_the_name_asked_for() {
    let mut listener =
        Listener { is_tls: true, hosts: [("".into(), vec![rule(&[("web", 1)])])].into(), ..Listener::default() };
    let mut roots = rustls::RootCertStore::empty();
    for name in ["shop.test", "*.wild.test"] {
        let made = rcgen::generate_simple_self_signed([name.to_owned()]).unwrap();
        roots.add(made.cert.der().clone()).unwrap();
        let [chain, key] = [made.cert.pem(), made.signing_key.serialize_pem()].map(|pem| BASE64_STANDARD.encode(pem));
        listener
            .certificates
            .insert(name.into(), serde_json::from_value(json!({"tls.crt": chain, "tls.key": key})).unwrap());
    }
    let mut bench = Bench::new(route(&[pod("a").await])).await;
    bench.listen(listener).await;
    let config = rustls::ClientConfig::builder_with_provider(muster_gateway::crypto_provider().into());
    let mut config =
        config.with_safe_default_protocol_versions().unwrap().with_root_certificates(roots).with_no_client_auth();
    config.alpn_protocols = vec![b"h2".into()];
    let connector = tokio_rustls::TlsConnector::from(Arc::new(config));
    let connect = async |name: &'static str| {
        connector.connect(name.try_into().unwrap(), TcpStream::connect(bench.front).await?).await
    };
    for name in ["shop.test", "a.wild.test"] {
        let mut client = http2_client(connect(name).await.unwrap()).await;
        let request = Request::get(format!("https://{name}/echo")).body(Full::<Bytes>::default()).unwrap();
        assert!(read(client.send_request(request).await.unwrap()).await.body().contains("x-forwarded-proto: https"));
    }
    assert!(connect("other.test").await.is_err());
}
