//! Joined nodes share the API's port, and speak a protocol of their own on it.

use std::io;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use muster_model::User;
use tokio::net::TcpStream;

/// What a node asks for in the TLS handshake. A change that older nodes cannot follow gets a new number.
pub const LINK_PROTOCOL: &[u8] = b"muster-node/1";
/// The group in a node's certificate.
pub const NODES_GROUP: &str = "system:nodes";

pub type Link = tokio_rustls::TlsStream<TcpStream>;

pub trait Links: Send + Sync {
    /// `user` is whom the client's certificate names.
    fn serve(self: Arc<Self>, link: Link, user: Option<Arc<User>>) -> BoxFuture<'static, io::Result<()>>;
}
