//! Life as a long-running process: telling a service manager of the start, and starting over.

use std::os::unix::net::UnixDatagram;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::{env, io};

const RESTARTED: &str = "MUSTER_RESTARTED";

/// Lets systemd start the units that come after this one.
pub fn notify_ready() {
    let Some(socket) = env::var_os("NOTIFY_SOCKET") else { return };
    if let Err(error) = UnixDatagram::unbound().and_then(|own| own.send_to(b"READY=1", socket)) {
        tracing::warn!("cannot tell the service manager that muster is up: {error}");
    }
}

/// Replaces this process by a new run of the same command, and returns only if that fails.
pub fn restart() -> io::Error {
    let mut arguments = env::args_os();
    Command::new("/proc/self/exe").arg0(arguments.next().unwrap_or_default()).args(arguments).env(RESTARTED, "1").exec()
}

pub fn has_restarted() -> bool {
    env::var_os(RESTARTED).is_some()
}
