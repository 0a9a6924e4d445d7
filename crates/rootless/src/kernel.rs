//! The calls for which neither rustix nor socket2 has a safe form.
#![allow(unsafe_code)]

use std::io;
use std::net::{Ipv4Addr, SocketAddrV4};
use std::os::fd::{AsFd, AsRawFd};
use std::{mem, ptr};

use rustix::thread::UnshareFlags;

pub fn unshare(namespaces: UnshareFlags) -> io::Result<()> {
    // SAFETY: the callers name only namespaces, so the descriptor table stays shared.
    Ok(unsafe { rustix::thread::unshare_unsafe(namespaces) }?)
}

/// A UDP client, and which of the machine's addresses it speaks to.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ends {
    pub client: SocketAddrV4,
    pub asked: Ipv4Addr,
    /// The same, unless that was a broadcast. The client takes a reply from no other.
    own: Ipv4Addr,
}

/// An `IP_PKTINFO` control message.
#[repr(C)]
struct PacketInfo {
    header: libc::cmsghdr,
    body: libc::in_pktinfo,
}

fn checked(result: isize) -> io::Result<usize> {
    result.try_into().map_err(|_| io::Error::last_os_error())
}

/// Makes the kernel tell [`receive`] the address that each datagram came to.
pub fn report_destinations(socket: impl AsFd) -> io::Result<()> {
    let (socket, on, size) = (socket.as_fd().as_raw_fd(), &1_i32, size_of::<i32>() as _);
    // SAFETY: the value has the size given, and outlives the call.
    let set = unsafe { libc::setsockopt(socket, libc::IPPROTO_IP, libc::IP_PKTINFO, ptr::from_ref(on).cast(), size) };
    checked(set as isize).map(drop)
}

fn message(peer: &mut libc::sockaddr_in, data: &mut libc::iovec, info: &mut PacketInfo) -> libc::msghdr {
    // SAFETY: it holds only numbers and pointers, for which zeroes are valid.
    let mut message: libc::msghdr = unsafe { mem::zeroed() };
    (message.msg_namelen, message.msg_name) = (size_of_val(peer) as _, ptr::from_mut(peer).cast());
    (message.msg_iovlen, message.msg_iov) = (1, data);
    (message.msg_controllen, message.msg_control) = (size_of_val(info) as _, ptr::from_mut(info).cast());
    message
}

fn blanks() -> (libc::sockaddr_in, PacketInfo) {
    // SAFETY: both hold only numbers.
    unsafe { mem::zeroed() }
}

pub fn receive(socket: impl AsFd, buffer: &mut [u8]) -> io::Result<(usize, Ends)> {
    let (mut peer, mut info) = blanks();
    let mut data = libc::iovec { iov_base: buffer.as_mut_ptr().cast(), iov_len: buffer.len() };
    let mut message = message(&mut peer, &mut data, &mut info);
    // SAFETY: all that the message points to has the size given, and outlives the call.
    let length = checked(unsafe { libc::recvmsg(socket.as_fd().as_raw_fd(), &mut message, 0) })?;
    let address = |address: libc::in_addr| Ipv4Addr::from(u32::from_be(address.s_addr));
    let client = SocketAddrV4::new(address(peer.sin_addr), u16::from_be(peer.sin_port));
    Ok((length, Ends { client, asked: address(info.body.ipi_addr), own: address(info.body.ipi_spec_dst) }))
}

pub fn reply(socket: impl AsFd, datagram: &[u8], Ends { client, own, .. }: Ends) -> io::Result<()> {
    let (mut peer, mut info) = blanks();
    (peer.sin_family, peer.sin_port) = (libc::AF_INET as _, client.port().to_be());
    (peer.sin_addr.s_addr, info.body.ipi_spec_dst.s_addr) = (client.ip().to_bits().to_be(), own.to_bits().to_be());
    (info.header.cmsg_level, info.header.cmsg_type) = (libc::IPPROTO_IP, libc::IP_PKTINFO);
    info.header.cmsg_len = (size_of::<libc::cmsghdr>() + size_of::<libc::in_pktinfo>()) as _;
    let mut data = libc::iovec { iov_base: datagram.as_ptr().cast_mut().cast(), iov_len: datagram.len() };
    let message = message(&mut peer, &mut data, &mut info);
    // SAFETY: as above, and the kernel only reads the datagram.
    checked(unsafe { libc::sendmsg(socket.as_fd().as_raw_fd(), &message, 0) }).map(drop)
}
