//! Small dealings with the kernel that the rest of the crate shares.
#![allow(unsafe_code)]

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::path::PathBuf;
use std::sync::Arc;
use std::{io, mem, ptr};

use anyhow::Context;
use rustix::io::{FdFlags, fcntl_setfd};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use tokio::io::unix::AsyncFd;

/// Containers inherit it, and some programs size tables by it or close each possible descriptor.
const MAX_OPEN_FILES: u64 = 1 << 20;
const LAST_SIGNAL: i32 = 64;

/// Takes `SIGTERM`, `term`, `15` or `SIGRTMIN+3`.
pub fn signal_number(name: &str) -> Option<i32> {
    const NAMES: &str = "HUP INT QUIT ILL TRAP ABRT BUS FPE KILL USR1 SEGV USR2 PIPE ALRM TERM STKFLT CHLD CONT STOP \
        TSTP TTIN TTOU URG XCPU XFSZ VTALRM PROF WINCH IO PWR SYS";
    let name = name.to_ascii_uppercase();
    let name = name.strip_prefix("SIG").unwrap_or(&name);
    let from = |base: i32, offset: &str| base.checked_add(if offset.is_empty() { 0 } else { offset.parse().ok()? });
    let number = match name.split_at_checked(5) {
        Some(("RTMIN", offset)) => from(34, offset),
        Some(("RTMAX", offset)) => from(LAST_SIGNAL, offset),
        _ => {
            NAMES.split(' ').zip(1..).find(|(known, _)| *known == name).map(|(_, number)| number).or(name.parse().ok())
        }
    };
    number.filter(|number| (1..=LAST_SIGNAL).contains(number))
}

pub async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> anyhow::Result<T> + Send + 'static,
) -> anyhow::Result<T> {
    tokio::task::spawn_blocking(work).await?
}

/// For work that changes its thread's namespaces, which must not go back into a pool.
pub async fn on_own_thread<T: Send + 'static>(
    work: impl FnOnce() -> anyhow::Result<T> + Send + 'static,
) -> anyhow::Result<T> {
    let (sender, receiver) = tokio::sync::oneshot::channel();
    std::thread::Builder::new().spawn(move || sender.send(work()).is_ok()).context("cannot start a thread")?;
    receiver.await?
}

/// Also makes it non-blocking.
pub fn watch_descriptor(descriptor: impl Into<Arc<OwnedFd>>) -> io::Result<AsyncFd<Arc<OwnedFd>>> {
    let descriptor = descriptor.into();
    rustix::io::ioctl_fionbio(&descriptor, true)?;
    // SAFETY: the `AsyncFd` shares in owning the descriptor, which therefore stays open and the same.
    Ok(unsafe { AsyncFd::register(descriptor) }?)
}

pub fn descriptor_path(descriptor: impl AsFd) -> PathBuf {
    format!("/proc/self/fd/{}", descriptor.as_fd().as_raw_fd()).into()
}

pub fn raise_file_limit() {
    let limit = Some(getrlimit(Resource::Nofile).maximum.map_or(MAX_OPEN_FILES, |most| most.min(MAX_OPEN_FILES)));
    // Staying within the hard limit cannot fail.
    let _ = setrlimit(Resource::Nofile, Rlimit { current: limit, maximum: limit });
}

pub fn checked(result: libc::c_long) -> io::Result<libc::c_long> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}

/// Takes any signal number, where rustix has only the named ones. A process that is gone counts as signalled.
pub fn send_signal(process: impl AsFd, signal: i32) -> io::Result<()> {
    // SAFETY: the call takes no memory, since its information pointer is null.
    let sent =
        checked(unsafe { libc::syscall(libc::SYS_pidfd_send_signal, process.as_fd().as_raw_fd(), signal, 0usize, 0) });
    sent.map(drop).or_else(|error| if error.raw_os_error() == Some(libc::ESRCH) { Ok(()) } else { Err(error) })
}

/// Undoes what the shell, the C library and Rust's runtime left ignored or blocked. Call it before there are threads.
pub fn reset_signals() {
    // The C library refuses to set the two signals of its own, so this is the kernel's `sigaction`.
    let default_action = [0u64; 4];
    // SAFETY: default dispositions and an empty mask run no code of ours; numbers that cannot be set just fail.
    unsafe {
        for signal in 1..=LAST_SIGNAL {
            libc::syscall(libc::SYS_rt_sigaction, signal, default_action.as_ptr(), 0usize, size_of::<u64>());
        }
        libc::sigprocmask(libc::SIG_SETMASK, &mem::zeroed(), ptr::null_mut());
    }
}

pub fn ignore_signal(signal: i32) {
    // SAFETY: ignoring runs no code of ours.
    unsafe { libc::signal(signal, libc::SIG_IGN) };
}

/// Closes every descriptor but the standard three and `kept`.
///
/// # Safety
/// No owner of a closed descriptor may use or drop it afterwards.
pub unsafe fn close_all_but(kept: Option<BorrowedFd<'_>>) -> io::Result<()> {
    let kept = kept.map_or(2, |kept| kept.as_raw_fd() as u32);
    for (first, last) in [(3, kept - 1), (kept + 1, u32::MAX)].into_iter().filter(|(first, last)| first <= last) {
        // SAFETY: the caller answers for the owners.
        checked(unsafe { libc::syscall(libc::SYS_close_range, first, last, 0) })?;
    }
    Ok(())
}

/// Forks a sibling, so that the supervisor is the parent of everything. Returns its pid, or `None` in the new process.
///
/// # Safety
/// The process must have a single thread.
pub unsafe fn fork_sibling(flags: i32, cgroup: Option<BorrowedFd<'_>>) -> io::Result<Option<i32>> {
    const CLONE_INTO_CGROUP: u64 = 1 << 33;
    // The kernel's `clone_args`: flags come first, the cgroup last.
    let mut arguments = [0u64; 11];
    arguments[0] = (flags | libc::CLONE_PARENT) as u64 | cgroup.map_or(0, |_| CLONE_INTO_CGROUP);
    arguments[10] = cgroup.map_or(0, |cgroup| cgroup.as_raw_fd() as u64);
    // SAFETY: without CLONE_VM the child gets a copy of memory, in which no other thread holds a lock.
    let pid = checked(unsafe { libc::syscall(libc::SYS_clone3, arguments.as_ptr(), size_of_val(&arguments)) })?;
    Ok((pid != 0).then_some(pid as i32))
}

/// Ends a forked process without running the destructors and exit handlers that it shares with its origin.
pub fn exit_now(code: i32) -> ! {
    // SAFETY: ends the process.
    unsafe { libc::_exit(code) }
}

pub fn unshare(flags: rustix::thread::UnshareFlags) -> io::Result<()> {
    assert!(!flags.contains(rustix::thread::UnshareFlags::FILES));
    // SAFETY: only a descriptor table of its own would make descriptors mean different things in different threads.
    Ok(unsafe { rustix::thread::unshare_unsafe(flags) }?)
}

/// Sets `MOUNT_ATTR_*` flags and, unless it is 0, an `MS_*` propagation.
pub fn set_mount_attributes(mount: impl AsFd, set: u64, propagation: u64, recursive: bool) -> io::Result<()> {
    let attributes = libc::mount_attr { attr_set: set, attr_clr: 0, propagation, userns_fd: 0 };
    let flags = libc::AT_EMPTY_PATH | if recursive { libc::AT_RECURSIVE } else { 0 };
    let (mount, size) = (mount.as_fd().as_raw_fd(), size_of_val(&attributes));
    // SAFETY: the path and the attributes, whose size is given, outlive the call.
    checked(unsafe { libc::syscall(libc::SYS_mount_setattr, mount, c"".as_ptr(), flags, &attributes, size) }).map(drop)
}

pub fn bring_loopback_up() -> io::Result<()> {
    let socket = std::os::unix::net::UnixDatagram::unbound()?;
    // SAFETY: zeroes are a valid request, and the kernel reads just the name and the flags from it.
    unsafe {
        let mut request: libc::ifreq = mem::zeroed();
        request.ifr_name[..2].copy_from_slice(&[b'l' as _, b'o' as _]);
        request.ifr_ifru.ifru_flags = libc::IFF_UP as _;
        checked(libc::ioctl(socket.as_raw_fd(), libc::SIOCSIFFLAGS as _, &request).into()).map(drop)
    }
}

/// A descriptor that survives the supervisor's upgrade: it is serialized as its number, and left open across `exec`.
#[derive(Clone)]
pub struct Held(pub Arc<OwnedFd>);

impl From<OwnedFd> for Held {
    fn from(descriptor: OwnedFd) -> Self {
        Self(Arc::new(descriptor))
    }
}

impl AsFd for Held {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl Serialize for Held {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        fcntl_setfd(self, FdFlags::empty()).map_err(serde::ser::Error::custom)?;
        self.0.as_raw_fd().serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Held {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        // SAFETY: the previous image of this process left it open and named it once, so it has no other owner.
        let descriptor = unsafe { OwnedFd::from_raw_fd(RawFd::deserialize(deserializer)?) };
        fcntl_setfd(&descriptor, FdFlags::CLOEXEC).map_err(serde::de::Error::custom)?;
        Ok(descriptor.into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn signals_are_known_by_name_and_number() {
        let numbers = ["SIGUSR1", "quit", "15", "SIGTSTP", "SIGSYS", "SIGRTMIN+3", "RTMAX-1"].map(signal_number);
        assert_eq!(numbers, [libc::SIGUSR1, libc::SIGQUIT, 15, libc::SIGTSTP, libc::SIGSYS, 37, 63].map(Some));
        assert_eq!(["", "0", "65", "SIGNOPE", "RTMAX+1"].map(signal_number), [None; 5]);
    }
}
