//! Accepts connections, and speaks TLS and HTTP on them.

use std::convert::Infallible;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use hyper::server::conn::{http1, http2};
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use rustix::net::sockopt;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;

use crate::credentials::Cause;
use crate::identity::Certified;
use crate::{LINK_PROTOCOL, NODES_GROUP, Server, dispatch};

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// For a request's headers, and so also for an HTTP/1 connection that sits idle.
const IDLE_TIMEOUT: Duration = Duration::from_secs(90);
const MOST_CERTIFICATES: usize = 64;
const MOST_HEADER_BYTES: usize = 1 << 20;
/// Beyond this, client-go opens another connection.
const STREAMS_PER_CONNECTION: u32 = 1000;
/// Accepting fails when descriptors run out, and would fail again at once.
const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(100);

/// The client at the other end of a connection.
pub(crate) struct Peer {
    pub address: SocketAddr,
    /// Where it reached us.
    pub local: SocketAddr,
    pub certified: Option<Certified>,
    /// Closes an HTTP/1 connection whose client has stopped reading. HTTP/2 resets just that stream.
    pub hang_up: Notify,
}

impl Server {
    /// A certificate is made when first needed, so a listener on every address needs no list of them.
    fn acceptor(&self, local: IpAddr) -> Result<TlsAcceptor, Cause> {
        let mut made = self.tls.lock();
        if let Some(acceptor) = made.get(&local) {
            return Ok(acceptor.clone());
        }
        if made.len() >= MOST_CERTIFICATES {
            made.clear();
        }
        let addresses = self.standbys.lock().clone().into_iter().chain([local]);
        let names = self.names.iter().cloned().chain(addresses.map(|address| address.to_string()));
        let config = self.credentials.tls(names, self.cluster.now())?;
        Ok(made.entry(local).or_insert(Arc::new(config).into()).clone())
    }

    /// Names these addresses too in its certificates from now on.
    pub fn answer_for(&self, standbys: Vec<IpAddr>) {
        *self.standbys.lock() = standbys;
        self.tls.lock().clear();
    }

    /// Serves the API on a listener until the future is dropped. Any number of them can run at once.
    pub async fn serve(self: Arc<Self>, listener: TcpListener) {
        loop {
            match listener.accept().await {
                Ok((socket, address)) => {
                    let Some(seat) = self.connections.take(&address.ip(), 1) else { continue };
                    let server = self.clone();
                    tokio::spawn(async move {
                        if let Err(error) = converse(server, socket, address).await {
                            tracing::debug!(%address, %error, "connection ended");
                        }
                        drop(seat);
                    });
                }
                Err(error) => {
                    tracing::warn!(%error, "cannot accept a connection");
                    sleep(PAUSE_AFTER_FAILURE).await;
                }
            }
        }
    }
}

async fn converse(server: Arc<Server>, socket: TcpStream, address: SocketAddr) -> Result<(), Cause> {
    socket.set_nodelay(true)?;
    // A quiet watch or log would never notice that its client has vanished.
    sockopt::set_socket_keepalive(&socket, true)?;
    sockopt::set_tcp_keepidle(&socket, IDLE_TIMEOUT)?;
    let local = socket.local_addr()?;
    let stream = timeout(HANDSHAKE_TIMEOUT, server.acceptor(local.ip().to_canonical())?.accept(socket)).await??;
    let session = stream.get_ref().1;
    let certified = session.peer_certificates().and_then(|chain| Certified::read(chain.first()?));
    if session.alpn_protocol() == Some(LINK_PROTOCOL) {
        let user = certified.and_then(|certified| certified.user(server.cluster.now()));
        return Ok(server.links.clone().serve(stream.into(), user).await?);
    }
    // A node has no rights here, so that deleting its Node leaves it none at all.
    let certified = certified.filter(|certified| !certified.is_in(NODES_GROUP));
    let is_http2 = session.alpn_protocol() == Some(b"h2");
    let peer = Arc::new(Peer { address, local, certified, hang_up: Notify::new() });
    let service = service_fn(|request| {
        let (server, peer) = (server.clone(), peer.clone());
        async move { Ok::<_, Infallible>(dispatch::answer(server, peer, request).await) }
    });
    if is_http2 {
        let mut builder = http2::Builder::new(TokioExecutor::new());
        builder.timer(TokioTimer::new()).keep_alive_interval(IDLE_TIMEOUT);
        builder.max_concurrent_streams(STREAMS_PER_CONNECTION).max_header_list_size(MOST_HEADER_BYTES as u32);
        return Ok(builder.serve_connection(TokioIo::new(stream), service).await?);
    }
    let mut builder = http1::Builder::new();
    builder.timer(TokioTimer::new()).header_read_timeout(IDLE_TIMEOUT).max_buf_size(MOST_HEADER_BYTES);
    // Some clients compare the headers of an upgrade by their usual spelling.
    builder.title_case_headers(true);
    tokio::select! {
        biased;
        ended = builder.serve_connection(TokioIo::new(stream), service).with_upgrades() => Ok(ended?),
        () = peer.hang_up.notified() => Err("the client stopped reading".into()),
    }
}
