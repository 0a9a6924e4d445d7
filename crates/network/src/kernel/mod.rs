//! The kernel's netlink interfaces, as far as muster uses them. Nothing here knows of Services or pods.

pub mod conntrack;
pub mod diag;
pub mod expression;
pub mod foreign;
pub mod netlink;
pub mod news;
pub mod nftables;
pub mod routing;

use std::io;
use std::os::fd::BorrowedFd;

use muster_services::Protocol;
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

pub fn protocol_number(protocol: Protocol) -> u8 {
    match protocol {
        Protocol::Tcp => 6,
        Protocol::Udp => 17,
        Protocol::Sctp => 132,
    }
}

/// Runs `work` in another network namespace. The sockets it opens stay there.
pub fn inside<T: Send>(namespace: BorrowedFd, work: impl FnOnce() -> io::Result<T> + Send) -> io::Result<T> {
    std::thread::scope(|scope| {
        let visitor = std::thread::Builder::new().spawn_scoped(scope, || {
            move_into_link_name_space(namespace, Some(LinkNameSpaceType::Network))?;
            work()
        })?;
        visitor.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}
