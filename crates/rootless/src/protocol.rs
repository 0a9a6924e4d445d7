//! What commands ask of the keeper. A keeper outlives upgrades, so these forms never change.

use std::fs::File;
use std::net::SocketAddrV4;
use std::os::fd::AsRawFd;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

/// In the data folder.
pub const FOLDER: &str = "rootless";
pub const RESOLV_CONF: &str = "resolv.conf";
/// Exists if a node has started since the keeper did.
pub const CLAIMED: &str = "claimed";

/// A port of the machine, and where it leads in the node's network.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Port {
    pub udp: bool,
    pub outer: SocketAddrV4,
    pub inner: SocketAddrV4,
}

/// One for each connection, answered by an `errno` or 0.
#[derive(Serialize, Deserialize)]
pub enum Request {
    Open(Port),
    Close(Port),
    End,
    /// Refused by the keeper of version 0.1.0, whose relays connect as the node.
    ShowsClients,
}

/// By way of the open folder, whose own path may be too long for a socket address.
pub fn socket_path(folder: &File) -> PathBuf {
    format!("/proc/self/fd/{}/socket", folder.as_raw_fd()).into()
}
