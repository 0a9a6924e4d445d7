//! Messages on a Unix stream: a length, that much JSON, and descriptors alongside.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::io::retry_on_intr;
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage, SendFlags,
    recvmsg, sendmsg,
};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::Interest;
use tokio::net::UnixStream;

const HEADER_BYTES: usize = 4;
const MAX_MESSAGE_BYTES: usize = 256 << 20;
const CONTROL_BYTES: usize = rustix::cmsg_space!(ScmRights(8));

/// For blocking sockets.
pub fn send(socket: impl AsFd, message: &impl Serialize, descriptors: &[BorrowedFd<'_>]) -> io::Result<()> {
    Outgoing::new(message, descriptors)?.advance(socket.as_fd())
}

/// For blocking sockets. A closed one gives `UnexpectedEof`.
pub fn receive<T: DeserializeOwned>(socket: impl AsFd) -> io::Result<(T, Vec<OwnedFd>)> {
    Incoming::default().advance(socket.as_fd())
}

pub struct Connection(pub UnixStream);

impl Connection {
    pub async fn send(&self, message: &(impl Serialize + Sync), descriptors: &[BorrowedFd<'_>]) -> io::Result<()> {
        let mut outgoing = Outgoing::new(message, descriptors)?;
        self.0.async_io(Interest::WRITABLE, || outgoing.advance(self.0.as_fd())).await
    }

    pub async fn receive<T: DeserializeOwned>(&self) -> io::Result<(T, Vec<OwnedFd>)> {
        let mut incoming = Incoming::default();
        self.0.async_io(Interest::READABLE, || incoming.advance(self.0.as_fd())).await
    }

    /// For a peer that has nothing more to say.
    pub async fn closed(&self) {
        let _ = self.receive::<()>().await;
    }
}

struct Outgoing<'a> {
    bytes: Vec<u8>,
    sent: usize,
    descriptors: &'a [BorrowedFd<'a>],
}

impl<'a> Outgoing<'a> {
    fn new(message: &impl Serialize, descriptors: &'a [BorrowedFd<'a>]) -> io::Result<Self> {
        let body = serde_json::to_vec(message)?;
        let length = u32::try_from(body.len()).map_err(io::Error::other)?;
        Ok(Self { bytes: [&length.to_le_bytes()[..], &body].concat(), sent: 0, descriptors })
    }

    /// Can be called again after `WouldBlock`.
    fn advance(&mut self, socket: BorrowedFd<'_>) -> io::Result<()> {
        while self.sent < self.bytes.len() {
            let mut space = [MaybeUninit::uninit(); CONTROL_BYTES];
            let mut control = SendAncillaryBuffer::new(&mut space);
            if self.sent == 0
                && !self.descriptors.is_empty()
                && !control.push(SendAncillaryMessage::ScmRights(self.descriptors))
            {
                return Err(io::Error::other("too many descriptors for one message"));
            }
            let rest = [IoSlice::new(&self.bytes[self.sent..])];
            self.sent += retry_on_intr(|| sendmsg(socket, &rest, &mut control, SendFlags::NOSIGNAL))?;
        }
        Ok(())
    }
}

#[derive(Default)]
struct Incoming {
    bytes: Vec<u8>,
    received: usize,
    descriptors: Vec<OwnedFd>,
}

impl Incoming {
    /// Reads no further than this message. Can be called again after `WouldBlock`.
    fn advance<T: DeserializeOwned>(&mut self, socket: BorrowedFd<'_>) -> io::Result<(T, Vec<OwnedFd>)> {
        loop {
            let length =
                self.bytes[..self.received].first_chunk().map_or(0, |header| u32::from_le_bytes(*header)) as usize;
            if length > MAX_MESSAGE_BYTES {
                return Err(io::Error::other("the message is too large"));
            }
            if self.received == HEADER_BYTES + length {
                return Ok((
                    serde_json::from_slice(&self.bytes[HEADER_BYTES..])?,
                    std::mem::take(&mut self.descriptors),
                ));
            }
            self.bytes.resize(HEADER_BYTES + length, 0);
            let mut space = [MaybeUninit::uninit(); CONTROL_BYTES];
            let mut control = RecvAncillaryBuffer::new(&mut space);
            let mut rest = [IoSliceMut::new(&mut self.bytes[self.received..])];
            match retry_on_intr(|| recvmsg(socket, &mut rest, &mut control, RecvFlags::CMSG_CLOEXEC))?.bytes {
                0 => return Err(io::ErrorKind::UnexpectedEof.into()),
                count => self.received += count,
            }
            for message in control.drain() {
                if let RecvAncillaryMessage::ScmRights(descriptors) = message {
                    self.descriptors.extend(descriptors);
                }
            }
        }
    }
}
