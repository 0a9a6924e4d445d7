//! Netlink's framing, and a socket that sends any number of requests in one write.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};

use rustix::io::{Errno, retry_on_intr};
use rustix::net::{self, AddressFamily, Protocol, RecvFlags, SendFlags, SocketFlags, SocketType, sockopt};

pub const CREATE: u16 = libc::NLM_F_CREATE as u16;
pub const EXCLUSIVE: u16 = libc::NLM_F_EXCL as u16;
pub const REPLACE: u16 = libc::NLM_F_REPLACE as u16;
pub const APPEND: u16 = libc::NLM_F_APPEND as u16;
pub const DUMP: u16 = libc::NLM_F_DUMP as u16;

const HEADER: usize = 16;
const NESTED: u16 = libc::NLA_F_NESTED as u16;
/// The kernel fills a dump's packets up to this size.
const LARGEST_PACKET: usize = 32 * 1024;

/// Requests being written, one after the other.
#[derive(Default)]
pub struct Requests(Vec<u8>);

impl Requests {
    /// `header` is the family's fixed part; `fill` adds the attributes.
    pub fn add(&mut self, kind: u16, flags: u16, header: &[u8], fill: impl FnOnce(&mut Self)) -> &mut Self {
        let start = self.0.len();
        let flags = flags | libc::NLM_F_REQUEST as u16;
        self.raw(&[0; 4]).raw(&kind.to_ne_bytes()).raw(&flags.to_ne_bytes()).raw(&[0; 8]).raw(header);
        fill(self);
        let length = (self.0.len() - start) as u32;
        self.0[start..start + 4].copy_from_slice(&length.to_ne_bytes());
        self
    }

    pub fn raw(&mut self, bytes: &[u8]) -> &mut Self {
        self.0.extend_from_slice(bytes);
        self
    }

    fn attribute(&mut self, kind: u16, fill: impl FnOnce(&mut Self)) -> &mut Self {
        let start = self.0.len();
        self.raw(&[0; 2]).raw(&kind.to_ne_bytes());
        fill(self);
        let length = (self.0.len() - start) as u16;
        self.0[start..start + 2].copy_from_slice(&length.to_ne_bytes());
        self.0.resize(self.0.len().next_multiple_of(4), 0);
        self
    }

    pub fn nested(&mut self, kind: u16, fill: impl FnOnce(&mut Self) -> &mut Self) -> &mut Self {
        self.attribute(kind | NESTED, |inner| _ = fill(inner))
    }

    pub fn bytes(&mut self, kind: u16, value: &[u8]) -> &mut Self {
        self.attribute(kind, |inner| _ = inner.raw(value))
    }

    pub fn text(&mut self, kind: u16, value: &str) -> &mut Self {
        self.attribute(kind, |inner| _ = inner.raw(value.as_bytes()).raw(&[0]))
    }

    /// In the machine's byte order, as routing has its numbers.
    pub fn native(&mut self, kind: u16, value: u32) -> &mut Self {
        self.bytes(kind, &value.to_ne_bytes())
    }

    /// In network byte order, as netfilter has them.
    pub fn big(&mut self, kind: u16, value: u32) -> &mut Self {
        self.bytes(kind, &value.to_be_bytes())
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }
}

pub fn array<const N: usize>(bytes: &[u8], offset: usize) -> Option<[u8; N]> {
    bytes.get(offset..)?.first_chunk().copied()
}

/// Cuts `bytes` into aligned records, each of which starts with its own length.
fn records(mut bytes: &[u8], header: usize, length: fn(&[u8]) -> Option<usize>) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let record = bytes.get(..length(bytes).filter(|length| *length >= header)?)?;
        bytes = bytes.get(record.len().next_multiple_of(4)..).unwrap_or_default();
        Some(record)
    })
}

/// The type and body of each message in a packet.
pub fn messages(packet: &[u8]) -> impl Iterator<Item = (u16, &[u8])> {
    let messages = records(packet, HEADER, |bytes| Some(u32::from_ne_bytes(array(bytes, 0)?) as usize));
    messages.map(|message| (u16::from_ne_bytes([message[4], message[5]]), &message[HEADER..]))
}

#[derive(Clone, Copy, Default)]
pub struct Attributes<'a>(pub &'a [u8]);

impl<'a> Attributes<'a> {
    /// Those that follow a fixed header of this size.
    pub fn after(header: usize, message: &'a [u8]) -> Self {
        Self(message.get(header..).unwrap_or_default())
    }

    pub fn iter(self) -> impl Iterator<Item = (u16, &'a [u8])> {
        let attributes = records(self.0, 4, |bytes| Some(u16::from_ne_bytes(array(bytes, 0)?).into()));
        attributes.map(|record| (u16::from_ne_bytes([record[2], record[3]]) & libc::NLA_TYPE_MASK as u16, &record[4..]))
    }

    pub fn get(self, kind: u16) -> Option<&'a [u8]> {
        self.iter().find(|(own, _)| *own == kind).map(|(_, value)| value)
    }

    pub fn nested(self, kind: u16) -> Self {
        Self(self.get(kind).unwrap_or_default())
    }

    pub fn array<const N: usize>(self, kind: u16) -> Option<[u8; N]> {
        array(self.get(kind)?, 0)
    }

    pub fn native(self, kind: u16) -> Option<u32> {
        self.array(kind).map(u32::from_ne_bytes)
    }

    pub fn text(self, kind: u16) -> Option<&'a str> {
        Some(str::from_utf8(self.get(kind)?).ok()?.trim_end_matches('\0'))
    }
}

/// Belongs to the network namespace of the thread that opened it.
pub struct Socket(OwnedFd);

impl Socket {
    /// `None` is the routing family.
    pub fn open(family: Option<Protocol>) -> io::Result<Self> {
        Ok(Self(net::socket_with(AddressFamily::NETLINK, SocketType::RAW, SocketFlags::CLOEXEC, family)?))
    }

    /// Hands the body of each reply to `take`, and returns the first refusal.
    ///
    /// The kernel handles requests during the write, and prepares a dump's next packet during each read. So once
    /// there is nothing to read, everything is done and no acknowledgement is needed.
    pub fn exchange(&mut self, requests: &Requests, mut take: impl FnMut(&[u8])) -> io::Result<()> {
        let send = || retry_on_intr(|| net::send(&self.0, &requests.0, SendFlags::empty()));
        if let Err(error) = send() {
            if error != Errno::MSGSIZE {
                return Err(error.into());
            }
            // Without real root, `net.core.wmem_max` is the bound.
            sockopt::set_socket_send_buffer_size_force(&self.0, requests.len())
                .or_else(|_| sockopt::set_socket_send_buffer_size(&self.0, requests.len()))?;
            send()?;
        }
        let mut refusal = None;
        loop {
            let packet = match self.receive() {
                Ok(packet) => packet,
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => return refusal.map_or(Ok(()), Err),
                // More refusals than the socket holds.
                Err(error) if error.raw_os_error() == Some(libc::ENOBUFS) => {
                    refusal.get_or_insert(error);
                    continue;
                }
                Err(error) => return Err(error),
            };
            for (kind, body) in messages(&packet) {
                if ![libc::NLMSG_ERROR, libc::NLMSG_DONE].contains(&kind.into()) {
                    take(body);
                } else if let Some(code @ ..0) = array(body, 0).map(i32::from_ne_bytes) {
                    refusal.get_or_insert(io::Error::from_raw_os_error(-code));
                }
            }
        }
    }

    pub fn execute(&mut self, requests: &Requests) -> io::Result<()> {
        self.exchange(requests, |_| {})
    }

    /// The replies that `read` makes something of.
    pub fn collect<T>(&mut self, requests: &Requests, read: impl Fn(&[u8]) -> Option<T>) -> io::Result<Vec<T>> {
        let mut found = Vec::new();
        self.exchange(requests, |body| found.extend(read(body)))?;
        Ok(found)
    }

    /// Never waits.
    pub fn receive(&self) -> io::Result<Vec<u8>> {
        let mut packet = Vec::with_capacity(LARGEST_PACKET);
        net::recv(&self.0, rustix::buffer::spare_capacity(&mut packet), RecvFlags::DONTWAIT)?;
        Ok(packet)
    }
}

impl AsFd for Socket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl AsRawFd for Socket {
    fn as_raw_fd(&self) -> RawFd {
        self.0.as_raw_fd()
    }
}

/// Treats these refusals as success: the kernel already was as the request wanted it.
pub fn tolerate(result: io::Result<()>, codes: &[i32]) -> io::Result<()> {
    result.or_else(|error| if codes.contains(&error.raw_os_error().unwrap_or(0)) { Ok(()) } else { Err(error) })
}
