//! What a pod listens on, and who is talking to it.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::net::{Ipv4Addr, SocketAddrV4};
use std::time::{Duration, Instant};

use muster_services::Protocol;
use parking_lot::Mutex;

use crate::kernel::conntrack::Flow;
use crate::kernel::diag::{TcpSocket, state};
use crate::kernel::netlink::Socket;

/// A SYN that a full backlog dropped comes again after one second, and at the latest after three.
const HANDSHAKE_PATIENCE: Duration = Duration::from_millis(3500);

/// An open inbound TCP connection of a pod.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Connection {
    pub peer: SocketAddrV4,
    /// The pod's port.
    pub port: u16,
    /// How long ago the pod spoke, if it spoke last. `None` while it owes the peer something.
    pub idle: Option<Duration>,
}

pub struct Sockets {
    diag: Socket,
    address: Ipv4Addr,
    /// An app may close its listener and go on with the connections it has.
    ever_listened: BTreeSet<u16>,
    stragglers: Option<Stragglers>,
}

/// When to look for connections that were sent to the pod and have not reached a socket.
#[derive(Clone, Copy)]
struct Stragglers {
    since: Instant,
    until: Instant,
}

/// The node's TCP connections that are still in handshake. Pods that leave together share one reading.
pub struct Handshakes {
    conntrack: Socket,
    read_at: Option<Instant>,
    flows: Vec<Flow>,
}

impl Handshakes {
    pub fn new(conntrack: Socket) -> Self {
        Self { conntrack, read_at: None, flows: Vec::new() }
    }

    fn after(&mut self, since: Instant) -> io::Result<&[Flow]> {
        if self.read_at.is_none_or(|read_at| read_at <= since) {
            let now = Instant::now();
            self.flows =
                self.conntrack.flows(Protocol::Tcp, true)?.into_iter().filter(|flow| flow.in_handshake).collect();
            self.read_at = Some(now);
        }
        Ok(&self.flows)
    }
}

fn inbound(socket: &TcpSocket) -> Option<Connection> {
    let has_closed = [state::FIN_WAIT_1, state::LAST_ACK, state::CLOSING].contains(&socket.state);
    // The FIN counts as one byte.
    if has_closed && socket.unacknowledged <= 1 {
        return None;
    }
    let idle = socket.spoke_last.filter(|_| socket.unread == 0 && socket.unacknowledged == 0);
    Some(Connection { peer: socket.peer, port: socket.local.port(), idle })
}

/// Returns once every processor has finished with the packets that it began under earlier rules.
pub fn await_packets_in_flight() {
    // The barrier waits for an RCU grace period. A kernel with tickless processors refuses it.
    if rustix::thread::membarrier(rustix::thread::MembarrierCommand::Global).is_err() {
        std::thread::sleep(Duration::from_millis(10));
    }
}

impl Sockets {
    pub fn new(diag: Socket, address: Ipv4Addr) -> Self {
        Self { diag, address, ever_listened: BTreeSet::new(), stragglers: None }
    }

    pub fn listening(&mut self) -> io::Result<BTreeSet<u16>> {
        let sockets = self.diag.tcp_sockets(&[state::LISTEN])?.into_iter().map(|socket| socket.local);
        let reachable = sockets.filter(|local| local.ip().is_unspecified() || *local.ip() == self.address);
        let ports: BTreeSet<u16> = reachable.map(|local| local.port()).collect();
        self.ever_listened.extend(&ports);
        Ok(ports)
    }

    /// The rules have just stopped sending the pod new connections.
    pub fn expect_stragglers(&mut self) {
        let since = Instant::now();
        self.stragglers = Some(Stragglers { since, until: since + HANDSHAKE_PATIENCE });
    }

    pub fn connections(&mut self, handshakes: &Mutex<Handshakes>) -> io::Result<Vec<Connection>> {
        // Handshakes are read first, so that one which completes meanwhile is among the sockets.
        let mut found = BTreeMap::new();
        if let Some(Stragglers { since, until }) = self.stragglers.filter(|own| Instant::now() < own.until) {
            for flow in handshakes.lock().after(since)?.iter().filter(|flow| *flow.server.ip() == self.address) {
                let (peer, port) = (flow.peer, flow.server.port());
                found.insert((peer, port), Connection { peer, port, idle: None });
            }
            self.stragglers = (!found.is_empty()).then(|| Stragglers { since: Instant::now(), until });
        }
        self.listening()?;
        use state::*;
        let sockets = self.diag.tcp_sockets(&[SYN_RECEIVED, ESTABLISHED, CLOSE_WAIT, FIN_WAIT_1, LAST_ACK, CLOSING])?;
        let from_outside =
            |socket: &&TcpSocket| *socket.local.ip() == self.address && *socket.peer.ip() != self.address;
        let accepted =
            sockets.iter().filter(from_outside).filter(|socket| self.ever_listened.contains(&socket.local.port()));
        found.extend(accepted.filter_map(inbound).map(|connection| ((connection.peer, connection.port), connection)));
        Ok(found.into_values().collect())
    }
}
