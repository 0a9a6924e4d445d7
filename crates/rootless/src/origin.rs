//! As whom the keeper connects to the node, so that the node's rules judge the client and not the keeper.

use std::io;
use std::net::{Ipv4Addr, SocketAddrV4, UdpSocket};

use ipnet::Ipv4Net;
use socket2::{Domain, Socket, Type};

use crate::uplink;

/// The firewall mark of a socket that has a client's address. No reply finds it without the node's rules for this mark.
pub const MARK_RELAYED: u32 = 0x6d00_0004;

/// The address ranges that mean something else inside the node's network.
pub type InnerRanges = &'static [Ipv4Net];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    Node,
    Client(Ipv4Addr),
}

impl Origin {
    /// For a client that has come to the machine's address `asked`. Call it in the node's network.
    pub fn of(client: Ipv4Addr, asked: Ipv4Addr, inner: InnerRanges) -> Self {
        Self::choose(client, asked, inner, UdpSocket::bind((client, 0)).is_ok())
    }

    /// A client that would wrongly pass for a pod or the node gets a stand-in. A pod that goes out to a second address
    /// of the machine comes back from the first, which the node has too.
    fn choose(client: Ipv4Addr, asked: Ipv4Addr, inner: InnerRanges, is_the_nodes: bool) -> Self {
        let is_taken = inner.iter().chain([&uplink::RANGE]).any(|range| range.contains(&client));
        match client {
            _ if client.is_loopback() => Self::Node,
            _ if is_taken || (is_the_nodes && client != asked) => Self::Client(uplink::STAND_IN),
            _ => Self::Client(client),
        }
    }

    /// Not blocking, and ready to connect.
    pub fn socket(self, kind: Type) -> io::Result<Socket> {
        let socket = Socket::new(Domain::IPV4, kind.nonblocking(), None)?;
        if let Self::Client(address) = self {
            socket.set_ip_transparent_v4(true)?;
            socket.set_mark(MARK_RELAYED)?;
            socket.bind(&SocketAddrV4::new(address, 0).into())?;
        }
        Ok(socket)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PODS: InnerRanges = &[Ipv4Net::new_assert(Ipv4Addr::new(10, 244, 0, 0), 14)];
    const NODE: &str = "192.0.2.1";

    fn origin(client: &str, asked: &str) -> Origin {
        Origin::choose(client.parse().unwrap(), asked.parse().unwrap(), PODS, [NODE, "0.0.0.0"].contains(&client))
    }

    #[test]
    fn no_client_wrongly_passes_for_a_pod_or_the_node() {
        assert_eq!(origin("127.0.0.1", "127.0.0.1"), Origin::Node);
        for client in ["192.0.2.9", NODE] {
            assert_eq!(origin(client, NODE), Origin::Client(client.parse().unwrap()));
        }
        for client in ["10.244.0.1", "10.247.3.4", "169.254.77.100", "0.0.0.0", NODE] {
            assert_eq!(origin(client, "192.0.2.2"), Origin::Client(uplink::STAND_IN), "{client}");
        }
    }
}
