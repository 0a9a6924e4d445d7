//! Keeps frontends and the machine's own processes off each other's ports.
//!
//! A translation comes before any socket, so it would silently take a process's traffic. Muster therefore binds the
//! port first, and keeps it bound: whoever comes second is refused.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::net::SocketAddrV4;
use std::os::fd::OwnedFd;

use muster_rootless::Port;
use muster_services::addresses::{GATEWAY, SERVICE_RANGE};
use muster_services::{Frontend, Protocol};
use rustix::io::Errno;
use rustix::net::{self, AddressFamily, SocketFlags, SocketType, sockopt};

#[derive(Default)]
pub struct Ports {
    /// Without a socket where the address is not the node's.
    held: BTreeMap<Frontend, Option<OwnedFd>>,
    /// To be tried again: nothing announces that a port has become free.
    pub refused: BTreeSet<Frontend>,
}

fn bind(frontend: Frontend) -> Result<OwnedFd, Errno> {
    let (kind, protocol) = match frontend.protocol {
        Protocol::Tcp => (SocketType::STREAM, None),
        Protocol::Udp => (SocketType::DGRAM, None),
        Protocol::Sctp => (SocketType::STREAM, Some(net::ipproto::SCTP)),
    };
    let socket = net::socket_with(AddressFamily::INET, kind, SocketFlags::CLOEXEC, protocol)?;
    // Set while binding, it overlooks a former server's closed connections; cleared, it keeps later servers out.
    sockopt::set_socket_reuseaddr(&socket, kind == SocketType::STREAM)?;
    net::bind(&socket, &SocketAddrV4::new(frontend.address, frontend.port))?;
    sockopt::set_socket_reuseaddr(&socket, false)?;
    Ok(socket)
}

/// What a node without root needs relayed from the machine.
fn on_the_machine(Frontend { address, protocol, port }: Frontend) -> Option<Port> {
    let inner = SocketAddrV4::new(if address.is_unspecified() { GATEWAY } else { address }, port);
    let relayed = Port { udp: protocol == Protocol::Udp, outer: SocketAddrV4::new(address, port), inner };
    (protocol != Protocol::Sctp && address != GATEWAY).then_some(relayed)
}

impl Ports {
    pub fn hold(&mut self, frontend: Frontend) -> io::Result<()> {
        if SERVICE_RANGE.contains(&frontend.address) || self.held.get(&frontend).is_some_and(Option::is_some) {
            return Ok(());
        }
        let publish = || on_the_machine(frontend).map_or(Ok(()), muster_rootless::publish);
        let held = match bind(frontend) {
            Ok(socket) => publish().map(|()| _ = self.held.insert(frontend, Some(socket))),
            // Without root, the node has only the first of the machine's addresses.
            Err(Errno::ADDRNOTAVAIL) => match publish() {
                Err(error) if error.kind() == io::ErrorKind::AddrNotAvailable => Ok(()),
                published => published.map(|()| _ = self.held.insert(frontend, None)),
            },
            // No process here can speak the protocol.
            Err(Errno::PROTONOSUPPORT | Errno::SOCKTNOSUPPORT) => Ok(()),
            Err(error) => Err(error.into()),
        };
        held.inspect(|()| _ = self.refused.remove(&frontend)).inspect_err(|_| _ = self.refused.insert(frontend))
    }

    pub fn release(&mut self, frontend: &Frontend) {
        if let Some(port) = self.held.remove(frontend).and(on_the_machine(*frontend)) {
            muster_rootless::unpublish(port);
        }
        self.refused.remove(frontend);
    }

    pub fn frontends(&self) -> impl Iterator<Item = Frontend> {
        self.held.keys().chain(&self.refused).copied()
    }
}
