//! The kernel's table of tracked connections.

use std::io;
use std::net::SocketAddrV4;

use muster_services::Protocol;

use super::netlink::{Attributes, DUMP, Requests, Socket, tolerate};
use super::protocol_number;

const HEADER: [u8; 4] = [libc::AF_INET as u8, 0, 0, 0];
const GET: u16 = 0x101;
const DELETE: u16 = 0x102;
const ORIGINAL: u16 = 1;
const REPLY: u16 = 2;
const STATUS: u16 = 3;
const PROTOCOL_INFO: u16 = 4;
const FILTER: u16 = 25;
const STATUS_MASK: u16 = 26;
const ASSURED: u32 = 1 << 2;
const TUPLE_ADDRESSES: u16 = 1;
const TUPLE_PORTS: u16 = 2;
const PROTOCOL_NUMBER: u16 = 1;
const BY_PROTOCOL: u32 = 1 << 3;
const TCP_INFO: u16 = 1;
const TCP_STATE: u16 = 1;
const SYN_SENT: u8 = 1;
const SYN_RECEIVED: u8 = 2;

pub struct Flow {
    /// What the client connected to.
    pub destination: SocketAddrV4,
    /// Where that was translated to.
    pub server: SocketAddrV4,
    /// The client, as the server sees it.
    pub peer: SocketAddrV4,
    pub in_handshake: bool,
    identity: Vec<u8>,
}

/// A tuple's source and destination.
fn ends(tuple: Attributes) -> Option<[SocketAddrV4; 2]> {
    let end = |address, port| {
        let port = u16::from_be_bytes(tuple.nested(TUPLE_PORTS).array(port)?);
        Some(SocketAddrV4::new(tuple.nested(TUPLE_ADDRESSES).array::<4>(address)?.into(), port))
    };
    Some([end(1, 2)?, end(2, 3)?])
}

impl Socket {
    /// It walks the whole machine's table, which takes milliseconds however few flows there are.
    /// With `only_young`, the kernel may leave out the flows that are fully established.
    pub fn flows(&mut self, protocol: Protocol, only_young: bool) -> io::Result<Vec<Flow>> {
        let number = [protocol_number(protocol)];
        let mut request = Requests::default();
        request.add(GET, DUMP, &HEADER, |request| {
            request.nested(ORIGINAL, |tuple| tuple.nested(TUPLE_PORTS, |ports| ports.bytes(PROTOCOL_NUMBER, &number)));
            request.nested(FILTER, |filter| filter.native(ORIGINAL, BY_PROTOCOL));
            if only_young {
                request.big(STATUS, 0).big(STATUS_MASK, ASSURED);
            }
        });
        self.collect(&request, |message| {
            let attributes = Attributes::after(HEADER.len(), message);
            let original = attributes.nested(ORIGINAL);
            let ([_, destination], [server, peer]) = (ends(original)?, ends(attributes.nested(REPLY))?);
            let state = attributes.nested(PROTOCOL_INFO).nested(TCP_INFO).array(TCP_STATE);
            let in_handshake = matches!(state, Some([SYN_SENT | SYN_RECEIVED]));
            Some(Flow { destination, server, peer, in_handshake, identity: original.0.to_vec() })
        })
    }

    /// The next packet of each flow is translated afresh.
    pub fn forget(&mut self, flows: &[Flow]) -> io::Result<()> {
        flows.chunks(64).try_for_each(|flows| {
            let mut requests = Requests::default();
            for flow in flows {
                requests
                    .add(DELETE, 0, &HEADER, |request| _ = request.nested(ORIGINAL, |tuple| tuple.raw(&flow.identity)));
            }
            tolerate(self.execute(&requests), &[libc::ENOENT])
        })
    }
}
