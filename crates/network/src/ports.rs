//! Keeps frontends and the machine's own processes off each other's ports.
//!
//! A translation comes before any socket, so it would silently take a process's traffic. Muster therefore binds the
//! port first, and keeps it bound: whoever comes second is refused.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddrV4;
use std::os::fd::OwnedFd;

use muster_services::addresses::SERVICE_RANGE;
use muster_services::{Frontend, Protocol};
use rustix::io::Errno;
use rustix::net::{self, AddressFamily, SocketFlags, SocketType, sockopt};

#[derive(Default)]
pub struct Ports {
    held: BTreeMap<Frontend, OwnedFd>,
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

impl Ports {
    pub fn hold(&mut self, frontend: Frontend) -> Result<(), Errno> {
        if SERVICE_RANGE.contains(&frontend.address) || self.held.contains_key(&frontend) {
            return Ok(());
        }
        match bind(frontend) {
            Ok(socket) => _ = self.held.insert(frontend, socket),
            // The address is not this machine's, or no process here can speak the protocol.
            Err(Errno::ADDRNOTAVAIL | Errno::PROTONOSUPPORT | Errno::SOCKTNOSUPPORT) => {}
            Err(error) => {
                self.refused.insert(frontend);
                return Err(error);
            }
        }
        self.refused.remove(&frontend);
        Ok(())
    }

    pub fn release(&mut self, frontend: &Frontend) {
        self.held.remove(frontend);
        self.refused.remove(frontend);
    }

    pub fn frontends(&self) -> impl Iterator<Item = Frontend> {
        self.held.keys().chain(&self.refused).copied()
    }
}
