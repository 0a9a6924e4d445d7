//! What callers ask for, and what they are told.

use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::SystemTime;

use muster_images::Image;
use serde::{Deserialize, Serialize};

/// What the containers of one pod share.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct SandboxSpec {
    /// Usable as a file name, such as the pod's UID. Volumes and containers are filed under it.
    pub id: String,
    /// Ignored with `host_network`, which keeps the host's name.
    pub hostname: String,
    pub host_network: bool,
    pub host_ipc: bool,
    pub processes: Processes,
    /// Any but the safe ones are refused with [`ErrorKind::Forbidden`](crate::ErrorKind::Forbidden).
    pub sysctls: Vec<(String, String)>,
    /// For all its containers together.
    pub resources: Resources,
    /// The caller's own notes, returned by `list`. Stored on disk.
    pub record: String,
}

/// Which processes a container sees.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Processes {
    #[default]
    Container,
    Pod,
    Host,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Resources {
    pub cpu_request_millis: u64,
    pub cpu_limit_millis: Option<u64>,
    pub memory_limit_bytes: Option<u64>,
}

#[derive(Clone, Debug)]
pub struct Sandbox {
    pub id: String,
    /// Empty if the pod has volumes but never had a sandbox.
    pub record: String,
    /// False after `stop_sandbox`, `muster down`, a reboot or the supervisor's death: the namespaces are gone, while
    /// volumes on disk, logs and exits remain. `create_sandbox` makes it alive again, with a new network namespace.
    pub alive: bool,
    /// The network namespace, unless it is the host's. It lasts at least as long as this handle.
    pub network: Option<Arc<OwnedFd>>,
    pub containers: Vec<Container>,
}

/// One run of a container. Each restart takes a new name, such as `app-0` and `app-1`.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ContainerId {
    pub sandbox: String,
    /// Usable as a file name.
    pub name: String,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ContainerSpec {
    pub id: ContainerId,
    pub image: Image,
    /// Replaces the image's entrypoint, and drops its arguments.
    pub command: Vec<String>,
    /// Replaces the image's arguments.
    pub args: Vec<String>,
    /// On top of the image's, `PATH`, `HOME` and `HOSTNAME`; the last of a name wins. Never stored on disk.
    pub env: Vec<(String, String)>,
    pub working_dir: Option<String>,
    /// In any order. `/etc/hosts` and `/etc/resolv.conf` are the caller's to add: see `Volumes::file`.
    pub mounts: Vec<Mount>,
    pub resources: Resources,
    pub oom_score_adjust: i32,
    pub security: Security,
    pub stdin: bool,
    /// Closes the input when the first attachment ends.
    pub stdin_once: bool,
    pub tty: bool,
    /// Where the container can leave [`Exit::message`].
    pub termination_message_path: Option<String>,
    /// Joins the PID namespace of this running container of the same sandbox.
    pub target: Option<String>,
    /// The caller's own notes, returned by `list`. Stored on disk.
    pub record: String,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Mount {
    /// A path on the host, as [`Volumes`](crate::Volumes) returns them.
    pub source: PathBuf,
    /// A part of `source`, which it cannot leave. Made as a folder if it is missing.
    pub sub_path: String,
    pub target: String,
    pub read_only: bool,
    /// Makes the mounts below a read-only `source` read-only too.
    pub recursive_read_only: bool,
    pub propagation: Propagation,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Propagation {
    #[default]
    None,
    HostToContainer,
    Bidirectional,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Security {
    /// The image's by default.
    pub user: Option<u32>,
    pub group: Option<u32>,
    /// `supplementalGroups` and `fsGroup`.
    pub extra_groups: Vec<u32>,
    /// Leaves out the groups that the image's `/etc/group` gives the user.
    pub strict_groups: bool,
    /// Refuses, with [`ErrorKind::Config`](crate::ErrorKind::Config), to run as user 0.
    pub non_root: bool,
    pub privileged: bool,
    /// Names such as `NET_ADMIN`, `CAP_CHOWN` or `ALL`.
    pub add_capabilities: Vec<String>,
    pub drop_capabilities: Vec<String>,
    pub no_new_privileges: bool,
    pub read_only_root: bool,
    /// The `RuntimeDefault` profile.
    pub seccomp: bool,
    pub unmasked_proc: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Container {
    pub id: ContainerId,
    pub record: String,
    /// The main process, as the host numbers it.
    pub pid: i32,
    pub user: User,
    pub started_at: SystemTime,
    /// `None` while it runs.
    pub exit: Option<Exit>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct User {
    pub uid: u32,
    pub gid: u32,
    pub groups: Vec<u32>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Exit {
    /// 128 plus the signal's number if one ended it.
    pub code: i32,
    pub at: SystemTime,
    pub out_of_memory: bool,
    /// Nobody saw it end, as in a reboot. The code is then 137.
    pub lost: bool,
    /// The end of the termination message file, 4 KiB at most.
    pub message: String,
}

#[derive(Clone, Debug)]
pub enum Event {
    /// All of its output is in its log by now. May repeat what `list` showed, and may overtake the reply to
    /// `start_container`.
    Exited(ContainerId, Exit),
    /// Events were missed, or the supervisor died and took every sandbox with it. Call `list` again.
    Reset,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    /// Since the start.
    pub cpu_nanos: u64,
    pub working_set_bytes: u64,
}

/// Which streams an exec or an attachment carries. A terminal has no separate `stderr`.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Stdio {
    pub stdin: bool,
    pub stdout: bool,
    pub stderr: bool,
    pub tty: bool,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct LogOptions {
    /// Goes on until the container has ended.
    pub follow: bool,
    pub tail_lines: Option<u64>,
    pub since: Option<SystemTime>,
    pub timestamps: bool,
}
