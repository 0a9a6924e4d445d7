use std::time::Duration;

use bytes::Bytes;
use h2::client::{ResponseFuture, SendRequest};
use http::{Request, Response};
use muster_proxy::Settings;
use muster_services::{Http, Route};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpSocket, TcpStream};
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};

use crate::bench::*;

const GRPC: &str = "application/grpc";
const PATIENCE: Duration = Duration::from_secs(60);

#[tokio::test]
async fn slow_clients_are_cut_off_and_a_slow_pod_is_not() {
    let tick = Duration::from_millis(40);
    let backend = raw_pod(move |mut stream| async move {
        if head(&mut stream).await.starts_with("GET") {
            tokio::time::sleep(tick * 20).await;
            stream.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n").await.unwrap();
        }
        rest(&mut stream).await;
    });
    let bench = Bench::with(route(&[backend.await]), Settings { tick, ..Settings::default() }).await;
    let mut patient = say(bench.service, "GET / HTTP/1.1\r\nHost: x\r\n\r\n").await;
    let stalled = [
        say(bench.service, "").await,
        say(bench.service, "POST / HTTP/1.1\r\nHost: x\r\nContent-Length: 9\r\n\r\nhalf").await,
    ];
    let mut dripping = say(bench.service, "GET / HTTP/1.1\r\nA: ").await;
    let drip = async {
        while dripping.write_all(b"b").await.is_ok() {
            tokio::time::sleep(tick / 4).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(60), drip).await.expect("the head may take for ever");
    for mut stream in stalled {
        assert_eq!(rest(&mut stream).await, "");
    }
    assert!(head(&mut patient).await.starts_with("HTTP/1.1 200"));
}

/// An HTTP/2 server, which tells the path of each stream that was reset. `/large` gets more than a window at once,
/// `/talk` gets a head at once, and any other is answered after its body.
async fn http2_pod(most_streams: u32) -> (Route, mpsc::UnboundedReceiver<String>) {
    let (tell, resets) = mpsc::unbounded_channel();
    let backend = raw_pod(move |stream| {
        let tell = tell.clone();
        async move {
            let mut builder = h2::server::Builder::new();
            let mut connection = builder.max_concurrent_streams(most_streams).handshake(stream).await.unwrap();
            while let Some(Ok((mut request, mut respond))) = connection.accept().await {
                let (tell, path) = (tell.clone(), request.uri().path().to_owned());
                tokio::spawn(async move {
                    let mut begin = || respond.send_response(Response::new(()), false).unwrap();
                    let mut answer = matches!(&*path, "/large" | "/talk").then(&mut begin);
                    if let ("/large", Some(answer)) = (&*path, &mut answer) {
                        answer.send_data(Bytes::from(vec![0; 1 << 20]), false).unwrap();
                    }
                    while let Some(data) = request.body_mut().data().await {
                        if data.is_err() {
                            tell.send(path).ok();
                            return;
                        }
                    }
                    answer.unwrap_or_else(begin).send_data("done".into(), true).unwrap();
                });
            }
        }
    });
    (Route { http: Some(Http { is_h2c: true, service: "uid".into() }), ..route(&[backend.await]) }, resets)
}

/// A client that decides for itself when to read.
async fn connect(bench: &Bench) -> SendRequest<Bytes> {
    let stream = TcpStream::connect(bench.service).await.unwrap();
    let (sender, connection) =
        h2::client::Builder::new().initial_connection_window_size(1 << 24).handshake(stream).await.unwrap();
    tokio::spawn(connection);
    sender
}

/// A stream whose body has yet to end.
struct Call(ResponseFuture, h2::SendStream<Bytes>);

impl Call {
    async fn open(client: &SendRequest<Bytes>, path: &str, kind: &str) -> Self {
        let request = Request::post(format!("http://shop.test{path}")).header("content-type", kind).body(()).unwrap();
        let (answer, body) = client.clone().ready().await.unwrap().send_request(request, false).unwrap();
        Self(answer, body)
    }

    /// Gives the size of the answer.
    async fn finish(mut self) -> usize {
        self.1.send_data(Bytes::new(), true).unwrap();
        let (mut answer, mut size) = (timeout(PATIENCE, self.0).await.unwrap().unwrap().into_body(), 0);
        while let Some(data) = answer.data().await {
            let length = data.unwrap().len();
            answer.flow_control().release_capacity(length).unwrap();
            size += length;
        }
        size
    }

    async fn was_reset(&mut self) {
        timeout(PATIENCE, std::future::poll_fn(|context| self.1.poll_reset(context))).await.unwrap().unwrap();
    }
}

#[tokio::test]
async fn a_stalled_stream_is_reset_at_both_ends_and_a_quiet_conversation_is_not() {
    let (route, mut resets) = http2_pod(100).await;
    let tick = Duration::from_millis(40);
    let bench = Bench::with(route, Settings { tick, ..Settings::default() }).await;
    let client = connect(&bench).await;
    let quiet = [Call::open(&client, "/upload", GRPC).await, Call::open(&client, "/talk", "text/plain").await];
    let mut unread_grpc = Call::open(&client, "/large", GRPC).await;
    let mut stalled = [Call::open(&client, "/upload", "text/plain").await, Call::open(&client, "/large", "a/b").await];
    for call in &mut stalled {
        call.was_reset().await;
    }
    let mut paths = [(); 2].map(|()| String::new());
    for path in &mut paths {
        *path = timeout(PATIENCE, resets.recv()).await.unwrap().unwrap();
    }
    paths.sort();
    assert_eq!(paths, ["/large", "/upload"]);
    sleep(tick * 4).await;
    assert!(resets.is_empty(), "gRPC has longer to read");
    unread_grpc.was_reset().await;
    for call in quiet {
        assert_eq!(call.finish().await, 4);
    }
    assert_eq!(Call::open(&client, "/large", GRPC).await.finish().await, (1 << 20) + 4);
}

#[tokio::test]
async fn no_stream_waits_for_others_that_fill_a_pods_connection() {
    let bench = Bench::new(http2_pod(2).await.0).await;
    let (client, mut held) = (connect(&bench).await, Vec::new());
    for _ in 0..7 {
        let Call(answer, body) = Call::open(&client, "/talk", GRPC).await;
        held.push((timeout(PATIENCE, answer).await.expect("it waits for another stream").unwrap(), body));
    }
}

#[tokio::test]
async fn an_address_that_takes_all_it_can_leaves_room_for_others() {
    let backend = raw_pod(async |mut stream| {
        if head(&mut stream).await.starts_with("GET") {
            stream.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok").await.unwrap();
        }
        rest(&mut stream).await;
    });
    let (route, settings) = (route(&[backend.await]), Settings { places: 40, ..Settings::default() });
    let is_served_from_elsewhere = async |bench: &Bench| {
        let socket = TcpSocket::new_v4().unwrap();
        socket.bind(([127, 0, 0, 2], 0).into()).unwrap();
        Client::over(socket.connect(bench.service.into()).await.unwrap()).await.text(get("/")).await == "ok"
    };

    let bench = Bench::with(route.clone(), settings).await;
    let mut held = Vec::new();
    for _ in 0..settings.places {
        held.push(say(bench.service, "").await);
    }
    let closed = held.iter_mut().map(|stream| Box::pin(stream.read_u8()));
    assert!(timeout(PATIENCE / 2, futures_util::future::select_all(closed)).await.unwrap().0.is_err());
    assert!(is_served_from_elsewhere(&bench).await);

    let bench = Bench::with(route, settings).await;
    let (client, mut held) = (connect(&bench).await, Vec::new());
    for _ in 0..settings.places {
        held.push(Call::open(&client, "/", "text/plain").await);
    }
    assert_eq!((&mut held.last_mut().unwrap().0).await.unwrap().status(), 503);
    assert!(is_served_from_elsewhere(&bench).await);
}

#[tokio::test]
async fn a_tunnel_keeps_the_places_of_both_its_connections() {
    let backend = raw_pod(async |mut stream| {
        head(&mut stream).await;
        stream.write_all(b"HTTP/1.1 101 Switching Protocols\r\nUpgrade: websocket\r\n\r\n").await.unwrap();
        rest(&mut stream).await;
    });
    let bench = Bench::with(route(&[backend.await]), Settings { places: 20, ..Settings::default() }).await;
    let mut tunnels = Vec::new();
    loop {
        let mut stream = say(bench.service, "GET / HTTP/1.1\r\nHost: x\r\nUpgrade: websocket\r\n\r\n").await;
        let mut start = [0; 12];
        if stream.read_exact(&mut start).await.is_err() || &start != b"HTTP/1.1 101" {
            break;
        }
        tunnels.push(stream);
    }
    assert!((8..=10).contains(&tunnels.len()), "{}", tunnels.len());
}

#[tokio::test]
async fn a_slow_or_broken_upload_is_not_counted_against_the_pod() {
    let mut bench = Bench::counting(pod("a").await).await;
    let start = "POST / HTTP/1.1\r\nHost: x\r\nConnection: close\r\nTransfer-Encoding: chunked\r\n\r\n1\r\na\r\n";
    let broken = rest(&mut say(bench.service, &format!("{start}no size\r\n")).await).await;
    assert!(broken.starts_with("HTTP/1.1 400"), "{broken}");

    let (mut slow, mut abandoned) = (say(bench.service, start).await, say(bench.service, start).await);
    let pause = Duration::from_secs(3);
    sleep(pause).await;
    slow.write_all(b"0\r\n\r\n").await.unwrap();
    abandoned.shutdown().await.unwrap();
    assert!(rest(&mut slow).await.starts_with("HTTP/1.1 200"));
    rest(&mut abandoned).await;
    let counts = bench.counts().await;
    assert_eq!((counts.requests, counts.errors), (1, 0));
    assert!(counts.latency.p99().unwrap() < pause / 2, "{counts:?}");
}
