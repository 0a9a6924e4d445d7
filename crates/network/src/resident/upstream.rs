//! Passes queries on to the host's own resolvers.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::time::Duration;

use muster_services::addresses::DNS_ADDRESS;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpStream, UdpSocket};
use tokio::time::timeout;

const PATIENCE: Duration = Duration::from_secs(2);
/// As many as the C library uses.
const MOST_SERVERS: usize = 3;
pub const LARGEST_DATAGRAM: usize = 4096;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Transport {
    Udp,
    Tcp,
}

pub async fn read_framed(stream: &mut TcpStream) -> io::Result<Vec<u8>> {
    let mut message = vec![0; stream.read_u16().await?.into()];
    stream.read_exact(&mut message).await?;
    Ok(message)
}

pub async fn write_framed(stream: &mut TcpStream, message: &[u8]) -> io::Result<()> {
    let length = u16::try_from(message.len()).map_err(io::Error::other)?;
    stream.write_all(&[&length.to_be_bytes(), message].concat()).await
}

/// Without any, the C library asks this machine. The cluster's own server would be a loop.
fn name_servers(resolv_conf: &str) -> Vec<IpAddr> {
    let listed =
        resolv_conf.lines().filter_map(|line| line.strip_prefix("nameserver")?.split_whitespace().next()?.parse().ok());
    let servers: Vec<IpAddr> =
        listed.filter(|server| *server != IpAddr::from(DNS_ADDRESS)).take(MOST_SERVERS).collect();
    if servers.is_empty() { vec![Ipv4Addr::LOCALHOST.into()] } else { servers }
}

async fn ask_one(server: SocketAddr, query: &[u8], transport: Transport) -> io::Result<Vec<u8>> {
    if transport == Transport::Tcp {
        let mut stream = TcpStream::connect(server).await?;
        write_framed(&mut stream, query).await?;
        return read_framed(&mut stream).await;
    }
    let any: IpAddr = if server.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    let socket = UdpSocket::bind((any, 0)).await?;
    socket.connect(server).await?;
    socket.send(query).await?;
    loop {
        let mut reply = Vec::with_capacity(LARGEST_DATAGRAM);
        socket.recv_buf(&mut reply).await?;
        if reply.get(..2) == query.get(..2) {
            return Ok(reply);
        }
    }
}

pub struct Upstream {
    resolv_conf: PathBuf,
}

impl Upstream {
    pub fn new(resolv_conf: &Path) -> Self {
        Self { resolv_conf: resolv_conf.into() }
    }

    /// The file is read each time, as a laptop's changes with its network.
    pub async fn ask(&self, query: &[u8], transport: Transport) -> Option<Vec<u8>> {
        let mut refusal = None;
        for server in name_servers(&String::from_utf8_lossy(&std::fs::read(&self.resolv_conf).unwrap_or_default())) {
            let Ok(Ok(reply)) = timeout(PATIENCE, ask_one((server, 53).into(), query, transport)).await else {
                continue;
            };
            // The response code is SERVFAIL or REFUSED: the next server may do better.
            if !matches!(reply.get(3).map(|flags| flags & 0xf), Some(2 | 5)) {
                return Some(reply);
            }
            refusal = Some(reply);
        }
        refusal
    }
}
