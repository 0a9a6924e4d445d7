//! Pod links, Service rules and DNS on Linux.
//!
//! [`Network`] is the node's side: one thread follows the cluster's state and programs the kernel over netlink.
//! [`serve_resident`] is what must outlive `muster up`, and runs in the supervisor.

mod attached;
mod error;
mod firewall;
mod host;
mod inbox;
mod kernel;
mod links;
mod network;
mod overlay;
mod ports;
mod proxying;
mod resident;
mod rules;
mod sharing;
mod sockets;
#[cfg(test)]
mod tests;
mod worker;

pub use error::Error;
pub use host::{check, machine_address, tear_down};
pub use muster_gateway::PORTS_ANNOTATION;
pub use muster_proxy::Status as TrafficStatus;
pub use muster_services::BALANCER_LABEL;
pub use muster_services::addresses::*;
pub use network::{Network, Settings, Withdrawal};
pub use resident::serve_resident;
pub use sharing::{borrow_address, watch_machine};
pub use sockets::Connection;
