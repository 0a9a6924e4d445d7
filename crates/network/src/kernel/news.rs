//! What the kernel announces over netlink.

use std::io;

use rustix::net::Protocol;
use rustix::net::netlink::SocketAddrNetlink;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

use super::netlink::{Socket, messages};

pub struct News(AsyncFd<Socket>);

impl News {
    #[allow(unsafe_code)]
    pub fn subscribe(family: Option<Protocol>, groups: u32) -> io::Result<Self> {
        let socket = Socket::open(family)?;
        rustix::net::bind(&socket, &SocketAddrNetlink::new(0, groups))?;
        // SAFETY: the socket owns its descriptor, and never replaces it.
        Ok(Self(unsafe { AsyncFd::register_with_interest(socket, Interest::READABLE) }?))
    }

    /// Resolves at a message whose type and body matter, or when news was lost.
    pub async fn next(&self, matters: impl Fn(u16, &[u8]) -> bool) {
        while let Ok(packet) = self.0.async_io(Interest::READABLE, Socket::receive).await {
            if messages(&packet).any(|(kind, body)| matters(kind, body)) {
                return;
            }
        }
    }

    /// Drops what has piled up.
    pub fn skip(&self) {
        while self.0.get_ref().receive().is_ok() {}
    }
}
