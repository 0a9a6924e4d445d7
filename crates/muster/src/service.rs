//! Life as a long-running process: telling a service manager of the start, and starting over.

use std::env;
use std::os::unix::net::UnixDatagram;

/// Set when muster has replaced its own process.
pub const RESTARTED: &str = "MUSTER_RESTARTED";

/// Lets systemd start the units that come after this one.
pub fn notify_ready() {
    let Some(socket) = env::var_os("NOTIFY_SOCKET") else { return };
    if let Err(error) = UnixDatagram::unbound().and_then(|own| own.send_to(b"READY=1", socket)) {
        tracing::warn!("cannot tell the service manager that muster is up: {error}");
    }
}

pub fn has_restarted() -> bool {
    env::var_os(RESTARTED).is_some()
}
