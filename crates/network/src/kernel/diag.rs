//! The TCP sockets of a network namespace, read without touching them.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddrV4};
use std::time::Duration;

use super::netlink::{Attributes, DUMP, Requests, Socket, array};

const BY_FAMILY: u16 = 20;
const TCP_INFO: u16 = 2;
const IPV6_ONLY: u16 = 11;

/// The kernel's numbers for the states of a TCP socket.
pub mod state {
    pub const ESTABLISHED: u8 = 1;
    pub const SYN_RECEIVED: u8 = 3;
    pub const FIN_WAIT_1: u8 = 4;
    pub const CLOSE_WAIT: u8 = 8;
    pub const LAST_ACK: u8 = 9;
    pub const LISTEN: u8 = 10;
    pub const CLOSING: u8 = 11;
}

/// A socket that IPv4 reaches, whichever family it has.
pub struct TcpSocket {
    pub state: u8,
    pub local: SocketAddrV4,
    pub peer: SocketAddrV4,
    pub unread: u32,
    pub unacknowledged: u32,
    /// How long ago it sent data, if it has and none came in since.
    pub spoke_last: Option<Duration>,
}

/// Offsets are those of `struct inet_diag_msg` and `struct tcp_info`.
fn read(message: &[u8]) -> Option<TcpSocket> {
    let [family, state] = array(message, 0)?;
    let attributes = Attributes::after(72, message);
    let end = |port, address| {
        let address = if i32::from(family) == libc::AF_INET {
            Ipv4Addr::from(array::<4>(message, address)?)
        } else {
            let address = Ipv6Addr::from(array::<16>(message, address)?);
            let both_families = address.is_unspecified() && attributes.array(IPV6_ONLY) != Some([1]);
            if both_families { Ipv4Addr::UNSPECIFIED } else { address.to_ipv4_mapped()? }
        };
        Some(SocketAddrV4::new(address, u16::from_be_bytes(array(message, port)?)))
    };
    let number = |bytes, offset| array(bytes, offset).map(u32::from_ne_bytes);
    let spoke_last = attributes.get(TCP_INFO).and_then(|info| {
        let (since_sent, since_received, segments_sent) = (number(info, 44)?, number(info, 52)?, number(info, 156)?);
        (segments_sent > 0 && since_sent <= since_received).then(|| Duration::from_millis(since_sent.into()))
    });
    let (unread, unacknowledged) = (number(message, 56)?, number(message, 60)?);
    Some(TcpSocket { state, local: end(4, 8)?, peer: end(6, 24)?, unread, unacknowledged, spoke_last })
}

impl Socket {
    pub fn tcp_sockets(&mut self, states: &[u8]) -> io::Result<Vec<TcpSocket>> {
        let states = states.iter().fold(0u32, |mask, state| mask | 1 << state);
        let mut sockets = Vec::new();
        for family in [libc::AF_INET, libc::AF_INET6] {
            let wanted = [family as u8, libc::IPPROTO_TCP as u8, 1 << (TCP_INFO - 1), 0];
            let header = [&wanted[..], &states.to_ne_bytes(), &[0; 48]].concat();
            match self.collect(Requests::default().add(BY_FAMILY, DUMP, &header, |_| {}), read) {
                Ok(found) => sockets.extend(found),
                // The kernel has no IPv6.
                Err(error) if family == libc::AF_INET6 && error.kind() == io::ErrorKind::NotFound => {}
                Err(error) => return Err(error),
            }
        }
        Ok(sockets)
    }
}
