//! What client and supervisor say to each other. A connection carries one request and its `Result`.
//!
//! `Hello`, `Upgrade` and `ShutDown` keep their form in every version: a client speaks the rest only to a supervisor
//! that runs its own executable.

use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;
use std::{fs, io};

use serde::{Deserialize, Serialize};

use crate::log::Position;
use crate::{Container, ContainerId, ContainerSpec, Sandbox, SandboxSpec, Stdio};

/// Of the state that an upgrade hands over. A supervisor can be replaced by the same version or a later one.
pub const VERSION: u32 = 1;
pub const SOCKET: &str = "socket";

#[derive(Serialize, Deserialize)]
pub enum Request {
    /// Answered by a [`Greeting`], and then by a `(ContainerId, Exit)` for every exit.
    Hello,
    /// Comes with the new executable. The connection closes when that has taken over.
    Upgrade,
    ShutDown,
    List,
    LayersInUse,
    /// The answer comes with the network namespace, as does that of `Network`.
    CreateSandbox(SandboxSpec),
    Network(String),
    StopSandbox(String),
    RemoveSandbox(String),
    StartContainer(Box<ContainerSpec>),
    SetContainerRecord(ContainerId, String),
    Signal(ContainerId, i32),
    RemoveContainer(ContainerId),
    /// The answer comes with the terminal or the pipes, and is followed by the exit code.
    Exec(ContainerId, Vec<String>, Stdio),
    /// With whether input is wanted. The answer comes with the terminal or the input, and is followed by the exit code.
    Attach(ContainerId, bool),
    /// Answered, with whether the container still runs, once its log has grown past the position.
    AwaitOutput(ContainerId, Position),
}

#[derive(Serialize, Deserialize)]
pub struct Greeting {
    pub version: u32,
    /// Empty if the supervisor wants to be replaced.
    pub executable: String,
    pub namespaces: String,
}

#[derive(Serialize, Deserialize)]
pub struct SandboxEntry {
    pub id: String,
    pub record: String,
    pub alive: bool,
    pub containers: Vec<Container>,
}

impl SandboxEntry {
    pub fn with_network(self, network: Option<OwnedFd>) -> Sandbox {
        let Self { id, record, alive, containers } = self;
        Sandbox { id, record, alive, network: network.map(Arc::new), containers }
    }
}

#[derive(Serialize, Deserialize)]
pub struct Attachment {
    pub from: Position,
    pub tty: bool,
    pub stdin: bool,
}

pub fn executable_identity(path: &Path) -> io::Result<String> {
    fs::metadata(path).map(|file| format!("{}:{}:{}.{}", file.dev(), file.ino(), file.mtime(), file.mtime_nsec()))
}

/// Client and supervisor must see the same mounts and links.
pub fn namespace_identity() -> io::Result<String> {
    let inode = |kind| fs::metadata(format!("/proc/thread-self/ns/{kind}")).map(|namespace| namespace.ino());
    Ok(format!("{}:{}", inode("mnt")?, inode("net")?))
}
