//! A proxy, pods and clients for tests.

use std::convert::Infallible;
use std::net::{Ipv4Addr, SocketAddr, SocketAddrV4};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::{BodyExt, Full};
use hyper::body::{Body, Incoming};
use hyper::client::conn::{http1, http2};
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use muster_gateway::table::{Backend, Listener, Rule};
use muster_proxy::{Proxy, Settings, Update};
use muster_services::split::Counts;
use muster_services::{Http, Route, Share, Shares};
use socket2::{Domain, Socket, Type};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

/// An address that refuses connections, and that only the proxy can listen on.
pub fn reserve() -> SocketAddrV4 {
    let socket = Box::leak(Box::new(Socket::new(Domain::IPV4, Type::STREAM, None).unwrap()));
    socket.bind(&SocketAddrV4::new(Ipv4Addr::LOCALHOST, 0).into()).unwrap();
    socket.set_reuse_port(true).unwrap();
    socket.local_addr().unwrap().as_socket_ipv4().unwrap()
}

pub fn route(backends: &[SocketAddrV4]) -> Route {
    let mut backends = backends.to_vec();
    backends.sort();
    Route { backends: backends.into(), http: Some(Http { is_h2c: false, service: "uid".into() }), ..Route::default() }
}

pub fn rule(pools: &[(&str, u32)]) -> Rule {
    let backends =
        pools.iter().map(|(pool, weight)| Backend { pool: Some((*pool).into()), weight: *weight, filters: Vec::new() });
    Rule { backends: backends.collect(), ..Rule::default() }
}

pub struct Bench {
    pub proxy: Proxy,
    /// A Service's port, and a listener's.
    pub service: SocketAddrV4,
    pub front: SocketAddrV4,
}

impl Bench {
    /// The address of `settings` is replaced by a free one.
    pub async fn with(route: Route, settings: Settings) -> Self {
        let service = reserve();
        let mut bench =
            Self { proxy: Proxy::new(Settings { service_address: service, ..settings }), service, front: reserve() };
        bench.serve(route).await;
        bench
    }

    pub async fn new(route: Route) -> Self {
        Self::with(route, Settings::default()).await
    }

    /// With one revision, whose requests are counted.
    pub async fn counting(backend: SocketAddrV4) -> Self {
        let shares = vec![Share { hash: "new".into(), weight: 1, backends: vec![backend] }];
        let split = Some(Arc::new(Shares { policy: "p".into(), shares, matched: None }));
        let mut bench = Self::new(Route { split, ..route(&[backend]) }).await;
        bench.counts().await;
        bench
    }

    /// Every thread has finished what it was doing once it takes an order.
    pub async fn counts(&mut self) -> Counts {
        self.proxy.apply(vec![Update::Serials([("p".into(), 1)].into())], false).await;
        self.proxy.status().traffic["p"].counts.get("new").cloned().unwrap_or_default()
    }

    /// It is also the pool `web`.
    pub async fn serve(&mut self, route: Route) {
        self.proxy
            .apply(
                vec![Update::Frontend(self.service, Some(route.clone())), Update::Pool("web".into(), Some(route))],
                false,
            )
            .await;
    }

    pub async fn listen(&mut self, listener: Listener) {
        self.proxy.apply(vec![Update::Listeners([(self.front.port(), Arc::new(listener))].into())], false).await;
    }
}

/// A server that hands each connection to `serve`.
pub async fn raw_pod<F: Future<Output = ()> + Send + 'static>(
    serve: impl Fn(TcpStream) -> F + Send + 'static,
) -> SocketAddrV4 {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let SocketAddr::V4(address) = listener.local_addr().unwrap() else { unreachable!() };
    tokio::spawn(async move {
        loop {
            let (stream, _) = listener.accept().await.unwrap();
            tokio::spawn(serve(stream));
        }
    });
    address
}

/// Answers with its name, or on any path but `/` with the request as it saw it.
pub async fn pod(name: &'static str) -> SocketAddrV4 {
    let answer = move |request: Request<Incoming>| async move {
        let (head, body) = request.into_parts();
        let body = body.collect().await.map(|body| body.to_bytes()).unwrap_or_default();
        let mut lines =
            Vec::from_iter(head.headers.iter().map(|(name, value)| format!("{name}: {}\n", value.to_str().unwrap())));
        lines.sort();
        let seen = format!("{:?} {}\n{}{}", head.version, head.uri, lines.concat(), str::from_utf8(&body).unwrap());
        let response = Response::builder().status(if name == "broken" { 500 } else { 200 });
        Ok::<_, Infallible>(response.body(if head.uri == "/" { name.into() } else { seen }).unwrap())
    };
    raw_pod(move |stream| async move {
        auto::Builder::new(TokioExecutor::new()).serve_connection(TokioIo::new(stream), service_fn(answer)).await.ok();
    })
    .await
}

pub fn get(uri: &str) -> http::request::Builder {
    Request::get(uri).header("host", "shop.test")
}

/// One keep-alive connection.
pub struct Client(http1::SendRequest<Full<Bytes>>);

impl Client {
    pub async fn new(address: SocketAddrV4) -> Self {
        Self::over(TcpStream::connect(address).await.unwrap()).await
    }

    pub async fn over(stream: TcpStream) -> Self {
        let (sender, connection) = http1::handshake(TokioIo::new(stream)).await.unwrap();
        tokio::spawn(connection);
        Self(sender)
    }

    pub async fn send(&mut self, request: http::request::Builder, body: &str) -> Response<String> {
        self.0.ready().await.unwrap();
        read(self.0.send_request(request.body(body.to_owned().into()).unwrap()).await.unwrap()).await
    }

    pub async fn text(&mut self, request: http::request::Builder) -> String {
        self.send(request, "").await.into_body()
    }
}

pub async fn read(response: Response<Incoming>) -> Response<String> {
    let (head, body) = response.into_parts();
    Response::from_parts(head, String::from_utf8(body.collect().await.unwrap().to_bytes().into()).unwrap())
}

pub async fn http2_client<B>(stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static) -> http2::SendRequest<B>
where
    B: Body<Data = Bytes, Error = Infallible> + Send + Unpin + 'static,
{
    let (sender, connection) = http2::handshake(TokioExecutor::new(), TokioIo::new(stream)).await.unwrap();
    tokio::spawn(connection);
    sender
}

/// All that comes until the connection ends.
pub async fn rest(stream: &mut TcpStream) -> String {
    let mut bytes = Vec::new();
    tokio::time::timeout(Duration::from_secs(60), stream.read_to_end(&mut bytes)).await.expect("it stays open").ok();
    String::from_utf8_lossy(&bytes).into()
}

pub async fn say(address: SocketAddrV4, text: &str) -> TcpStream {
    let mut stream = TcpStream::connect(address).await.unwrap();
    stream.write_all(text.as_bytes()).await.ok();
    stream
}

pub async fn head(stream: &mut TcpStream) -> String {
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        head.push(stream.read_u8().await.unwrap().into());
    }
    head
}
