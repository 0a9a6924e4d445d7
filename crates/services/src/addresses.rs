//! The cluster's address plan.

use std::net::Ipv4Addr;

use ipnet::Ipv4Net;

/// The pods of every node.
pub const POD_RANGE: Ipv4Net = Ipv4Net::new_assert(Ipv4Addr::new(10, 244, 0, 0), 14);
/// The first node's share of [`POD_RANGE`].
pub const FIRST_SHARE: Ipv4Net = Ipv4Net::new_assert(Ipv4Addr::new(10, 244, 0, 0), 22);
/// A node, as its own pods see it. Every node has this address, and it never leaves the machine.
pub const GATEWAY: Ipv4Addr = Ipv4Addr::new(10, 244, 0, 1);
pub const SERVICE_RANGE: Ipv4Net = Ipv4Net::new_assert(Ipv4Addr::new(10, 96, 0, 0), 16);
/// The name server of a pod's `resolv.conf`.
pub const DNS_ADDRESS: Ipv4Addr = Ipv4Addr::new(10, 96, 0, 10);
/// Where on the gateway the name server really listens. A resolver of the host may hold port 53 of every address.
pub const DNS_LISTEN_PORT: u16 = 10053;
/// Where on the gateway the proxy takes the connections of Service ports.
pub const PROXY_LISTEN_PORT: u16 = 10054;
pub const CLUSTER_DOMAIN: &str = "cluster.local";
