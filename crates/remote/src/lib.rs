//! Joined nodes: the link between a node and the servers, and both of its ends.
//!
//! A node keeps one TLS connection to the active server. Down it come, in the order of the store, the objects that the
//! node may see; up it go the node's writes. The [`Hub`] is the server's end, and [`Remote`] the node's, over which the
//! same agent runs as on the server's own machine. A node listens on no port: for a log or an exec it calls back.
// Both ends share the wire's types and the dialer.
#![cfg_attr(not(feature = "node"), allow(dead_code, unused_imports))]

mod dial;
mod hub;
#[cfg(feature = "node")]
mod node;
mod relay;
mod token;
mod wire;

pub use dial::invite;
pub use hub::{Hub, LocalNode, Roster};
#[cfg(feature = "node")]
pub use node::{Identity, Remote, Revoked, forget_view, saved_view};
pub use token::Token;

/// The ConfigMap in `kube-public` whose entry `servers` lists every server's address, separated by commas.
pub const SERVER_LIST: &str = "muster-servers";
