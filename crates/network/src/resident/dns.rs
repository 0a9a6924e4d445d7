//! The name server's sockets, and its limits.

use std::io;
use std::net::{SocketAddr, SocketAddrV4};
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;

use hickory_proto::op::ResponseCode;
use muster_services::addresses::{DNS_LISTEN_PORT, GATEWAY, POD_RANGE};
use rustix::net::{self, AddressFamily, SocketFlags, SocketType, sockopt};
use tokio::net::{TcpListener, TcpStream, UdpSocket};
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::answers::Resolver;
use super::upstream::{LARGEST_DATAGRAM, Transport, read_framed, write_framed};

/// Queries beyond this many at the host's resolvers get SERVFAIL; the cluster's own names never wait.
const MOST_FORWARDED: usize = 256;
const MOST_CONNECTIONS: usize = 128;
/// Nothing announces that a port has become free.
const PORT_CHECK: Duration = Duration::from_secs(1);
const CONNECTION_PATIENCE: Duration = Duration::from_secs(10);

struct Server {
    resolver: Arc<Resolver>,
    udp: Arc<UdpSocket>,
    tcp: TcpListener,
}

fn bind(kind: SocketType) -> io::Result<OwnedFd> {
    let socket = net::socket_with(AddressFamily::INET, kind, SocketFlags::CLOEXEC | SocketFlags::NONBLOCK, None)?;
    // The supervisor may be up before the gateway has its address.
    sockopt::set_ip_freebind(&socket, true)?;
    sockopt::set_socket_reuseaddr(&socket, kind == SocketType::STREAM)?;
    net::bind(&socket, &SocketAddrV4::new(GATEWAY, DNS_LISTEN_PORT))?;
    Ok(socket)
}

/// A machine that routes to the gateway does not get a resolver by that.
fn is_in_cluster(client: SocketAddr) -> bool {
    matches!(client, SocketAddr::V4(client) if POD_RANGE.contains(client.ip()))
}

fn has_room(tasks: &mut JoinSet<()>, most: usize) -> bool {
    while tasks.try_join_next().is_some() {}
    tasks.len() < most
}

/// Waits for its port if another program has that.
pub async fn serve(resolver: Arc<Resolver>) {
    let mut has_complained = false;
    let server = loop {
        match Server::bind(resolver.clone()) {
            Ok(server) => break server,
            Err(_) if std::mem::replace(&mut has_complained, true) => {}
            Err(error) => tracing::error!("cluster DNS waits for {GATEWAY}:{DNS_LISTEN_PORT}: {error}"),
        }
        tokio::time::sleep(PORT_CHECK).await;
    };
    tokio::join!(server.serve_udp(), server.serve_tcp());
}

impl Server {
    fn bind(resolver: Arc<Resolver>) -> io::Result<Self> {
        let tcp = bind(SocketType::STREAM)?;
        net::listen(&tcp, MOST_CONNECTIONS as i32)?;
        let udp = Arc::new(UdpSocket::from_std(bind(SocketType::DGRAM)?.into())?);
        Ok(Self { resolver, udp, tcp: TcpListener::from_std(tcp.into())? })
    }

    async fn serve_udp(&self) {
        let (mut buffer, mut forwarded) = (vec![0; LARGEST_DATAGRAM], JoinSet::new());
        loop {
            let Ok((length, client)) = self.udp.recv_from(&mut buffer).await else { continue };
            let request = &buffer[..length];
            let Some(draft) = self.resolver.draft(request, Transport::Udp).filter(|_| is_in_cluster(client)) else {
                continue;
            };
            let reply = if !draft.needs_upstream() {
                draft.encode()
            } else if has_room(&mut forwarded, MOST_FORWARDED) {
                let (resolver, udp, request) = (self.resolver.clone(), self.udp.clone(), request.to_vec());
                forwarded.spawn(async move {
                    if let Some(reply) = resolver.complete(&request, draft).await {
                        udp.send_to(&reply, client).await.ok();
                    }
                });
                None
            } else {
                draft.fail(ResponseCode::ServFail)
            };
            if let Some(reply) = reply {
                self.udp.send_to(&reply, client).await.ok();
            }
        }
    }

    async fn serve_tcp(&self) {
        let mut connections = JoinSet::new();
        loop {
            match self.tcp.accept().await {
                Ok((stream, client)) if is_in_cluster(client) && has_room(&mut connections, MOST_CONNECTIONS) => {
                    let resolver = self.resolver.clone();
                    connections.spawn(async move { _ = converse(stream, &resolver).await });
                }
                Ok(_) => {}
                // Out of descriptors.
                Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
            }
        }
    }
}

async fn converse(mut stream: TcpStream, resolver: &Resolver) -> Option<()> {
    loop {
        let request = timeout(CONNECTION_PATIENCE, read_framed(&mut stream)).await.ok()?.ok()?;
        let reply = resolver.complete(&request, resolver.draft(&request, Transport::Tcp)?).await?;
        timeout(CONNECTION_PATIENCE, write_framed(&mut stream, &reply)).await.ok()?.ok()?;
    }
}
