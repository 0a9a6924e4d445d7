use std::fmt::Display;
use std::io;
use std::path::PathBuf;

use ipnet::Ipv4Net;

/// Each reads as one line, with the remedy where there is one.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot {action}: {cause}; run as root, or pass --no-node")]
    NotPermitted { action: String, cause: String },
    #[error(
        "cannot {action}: {cause}; use a kernel with veth, vxlan, conntrack, inet_diag and nftables with NAT, fib, numgen and reject"
    )]
    Unsupported { action: String, cause: String },
    #[error("another muster has this machine's network; remove it with `muster down --data-dir {}`, or run this one with --no-node or as an ordinary user", .0.display())]
    OtherCluster(PathBuf),
    #[error(
        "this machine has a route to {route}, inside the cluster's range {range}; stop what made it, run `ip route del {route}`, or run muster as an ordinary user, which gives it a network of its own"
    )]
    RangeInUse { route: Ipv4Net, range: Ipv4Net },
    #[error("every pod address in {0} is taken")]
    NoAddress(Ipv4Net),
    #[error("the node's network has stopped")]
    Stopped,
    #[error("cannot {action}: {cause}")]
    Failed { action: String, cause: String },
}

pub(crate) type Result<T> = std::result::Result<T, Error>;

pub(crate) trait Context<T> {
    /// `action` completes "cannot …".
    fn doing(self, action: impl Display) -> Result<T>;
}

impl<T, E: Into<io::Error>> Context<T> for std::result::Result<T, E> {
    fn doing(self, action: impl Display) -> Result<T> {
        self.map_err(|error| {
            let error: io::Error = error.into();
            let (action, cause) = (action.to_string(), error.to_string());
            match error.raw_os_error() {
                Some(libc::EPERM | libc::EACCES) => Error::NotPermitted { action, cause },
                Some(libc::EOPNOTSUPP | libc::EPROTONOSUPPORT | libc::EAFNOSUPPORT) => {
                    Error::Unsupported { action, cause }
                }
                _ => Error::Failed { action, cause },
            }
        })
    }
}
