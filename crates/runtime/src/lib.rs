//! Containers, cgroups, volumes and logs on Linux. Knows nothing of Kubernetes objects.
//!
//! [`Runtime`] is a client of the node's supervisor, a process that outlives it and holds the namespaces, pipes and
//! exit statuses. The supervisor starts processes through a single-threaded spawner (`launch`).

mod cgroup;
mod client;
mod error;
mod kernel;
mod launch;
mod layout;
mod log;
mod mounts;
mod preflight;
mod protocol;
mod shortfalls;
mod spec;
mod supervisor;
mod volumes;
mod wire;

pub use client::{Events, Output, Runtime, Session, Settings, Terminal};
pub use error::{Error, ErrorKind, Result};
pub use kernel::{bring_loopback_up, raise_file_limit, signal_number};
pub use muster_images::{Credentials, Image, ImageConfig, ImageError, Images, Mirror, architecture, repository_of};
pub use preflight::preflight;
pub use shortfalls::{shortfall_of, shortfalls};
pub use spec::*;
pub use supervisor::{SUPERVISOR_COMMAND, supervise};
pub use volumes::{File, HostPathKind, Medium, Volumes};
