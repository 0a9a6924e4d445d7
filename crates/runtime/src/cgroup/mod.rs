//! Control groups, version 1 (alone or hybrid) and version 2: `muster-HASH/pod-ID/run-NAME` in each hierarchy.

mod devices;
mod limits;

use std::fs::{self, File};
use std::io::{self, ErrorKind::NotFound, ErrorKind::ResourceBusy, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::Context;
use muster_rootless::ids;
use rustix::process::{Pid, Signal, kill_process};
use serde::{Deserialize, Serialize};

use crate::layout::Layout;
use crate::{ContainerId, Resources};

pub const MOUNT: &str = "/sys/fs/cgroup";
const V1_CONTROLLERS: [&str; 3] = ["memory", "cpu", "cpuacct"];
/// Where the processes of an apparent root go; see `delegate_from_root`.
const ROOT_LEAF: &str = "init";
/// How long killed processes may take to go.
const REMOVAL_TIMEOUT: Duration = Duration::from_secs(10);

fn is_unified() -> bool {
    Path::new(MOUNT).join("cgroup.controllers").exists()
}

pub fn obstacle() -> Option<String> {
    let needed = if is_unified() { vec![""] } else { [&V1_CONTROLLERS[..], &["devices"]].concat() };
    let mut files = needed.iter().map(|controller| Path::new(MOUNT).join(controller).join("cgroup.procs"));
    let file = files.find(|file| rustix::fs::access(file, rustix::fs::Access::WRITE_OK).is_err())?;
    Some(format!("{} is not a writable cgroup file system: mount one there", file.parent()?.display()))
}

/// Without root, a node has only the version 2 controllers that were delegated to its user.
pub fn is_withheld(controller: &str) -> bool {
    let is_delegated = || {
        let list = fs::read_to_string(Path::new(MOUNT).join("cgroup.controllers")).unwrap_or_default();
        obstacle().is_none() && list.split_whitespace().any(|name| name == controller)
    };
    ids::own().are_confined() && !is_delegated()
}

/// All the groups of one node.
pub struct Cgroups {
    top: Group,
    /// In version 1, the one group of the devices hierarchy, for all containers that are not privileged.
    confined: Option<PathBuf>,
}

#[derive(Clone, Serialize, Deserialize)]
pub enum Group {
    Unified(PathBuf),
    /// In the order of `V1_CONTROLLERS`. Controllers that are mounted together have the same folder.
    Split([PathBuf; 3]),
    /// The node's user may make no group.
    Absent,
}

/// How a new process gets into its groups without the kernel's slow, global lock.
#[derive(Clone, Serialize, Deserialize)]
pub struct Placement {
    pub group: Group,
    devices: Option<PathBuf>,
}

impl Cgroups {
    pub fn find(layout: &Layout) -> anyhow::Result<Self> {
        if ids::own().are_confined() && (!is_unified() || obstacle().is_some()) {
            return Ok(Self { top: Group::Absent, confined: None });
        }
        // Cgroups are shared by the whole machine, and the inode tells apart even equal paths in two mount namespaces.
        let folder = fs::metadata(layout.root())?;
        let name = format!("muster-{:x}-{:x}", folder.dev(), folder.ino());
        if is_unified() {
            return Ok(Self { top: Group::Unified(Path::new(MOUNT).join(name)), confined: None });
        }
        let top = |controller: &str| {
            let mount = Path::new(MOUNT).join(controller);
            mount.canonicalize().unwrap_or(mount).join(&name)
        };
        Ok(Self { top: Group::Split(V1_CONTROLLERS.map(top)), confined: Some(top("devices")) })
    }

    pub fn create_top(&self) -> anyhow::Result<()> {
        if let Group::Unified(_) = self.top {
            delegate_from_root()?;
        }
        self.top.create_parent()?;
        self.confined.as_deref().map_or(Ok(()), devices::confine_v1)
    }

    /// Leaves the group of the service that started us, whose manager would kill us with it. Only version 2 needs it.
    pub fn shelter(&self, pids: &[i32]) -> anyhow::Result<()> {
        let Group::Unified(top) = &self.top else { return Ok(()) };
        let folder = top.join("supervisor");
        fs::create_dir_all(&folder)?;
        pids.iter().try_for_each(|pid| write(&folder.join("cgroup.procs"), &pid.to_string()))
    }

    /// Kills every container, and removes all groups but the supervisor's.
    pub fn remove_pods(&self) -> anyhow::Result<()> {
        let is_pod =
            |folder: &PathBuf| folder.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"pod-"));
        self.top.folders().into_iter().flat_map(|top| subfolders(top)).filter(is_pod).try_for_each(|pod| remove(&pod))
    }

    /// For the supervisor, which cannot remove the group that it is in.
    pub fn leave_shelter(&self) -> anyhow::Result<()> {
        let Group::Unified(_) = self.top else { return Ok(()) };
        let join = |group: &str| write(&Path::new(MOUNT).join(group).join("cgroup.procs"), "0");
        join("").or_else(|_| join(ROOT_LEAF))
    }

    pub fn remove_all(&self) -> anyhow::Result<()> {
        self.top.remove()?;
        self.confined.as_deref().map_or(Ok(()), remove)
    }

    pub fn pod(&self, sandbox: &str) -> Group {
        self.top.child(&format!("pod-{sandbox}"))
    }

    pub fn container(&self, id: &ContainerId) -> Group {
        self.pod(&id.sandbox).child(&format!("run-{}", id.name))
    }

    /// Makes a group for processes.
    pub fn create_leaf(&self, group: Group, resources: &Resources, privileged: bool) -> anyhow::Result<Placement> {
        group.create()?;
        group.limit_new(resources)?;
        if let Group::Unified(folder) = &group {
            write_if_present(&folder.join("memory.oom.group"), "1")?;
            // Only real root may attach a filter, and only real root's containers could make a device.
            if !privileged && !ids::own().are_confined() {
                devices::confine_v2(folder).context("cannot attach the device filter")?;
            }
        }
        Ok(Placement { group, devices: self.confined.clone().filter(|_| !privileged) })
    }

    pub fn resize(&self, sandbox: &str, total: &Resources, containers: &[(String, Resources)]) -> anyhow::Result<()> {
        // Version 1 refuses a child more than its parent has, so the pod's limit is lifted meanwhile.
        let pod = self.pod(crate::layout::file_name(sandbox)?);
        pod.limit(&Resources { cpu_request_millis: total.cpu_request_millis, ..Resources::default() })?;
        let resized = containers.iter().try_for_each(|(name, resources)| {
            let name = crate::layout::file_name(name)?.into();
            let group = self.container(&ContainerId { sandbox: sandbox.into(), name });
            if group.exists() { group.limit(resources) } else { Ok(()) }
        });
        resized.and(pod.limit(total))
    }
}

impl Group {
    pub fn child(&self, name: &str) -> Self {
        match self {
            Self::Unified(folder) => Self::Unified(folder.join(name)),
            Self::Split(folders) => Self::Split(folders.each_ref().map(|folder| folder.join(name))),
            Self::Absent => Self::Absent,
        }
    }

    fn folders(&self) -> Vec<&PathBuf> {
        let mut folders = match self {
            Self::Unified(folder) => vec![folder],
            Self::Split(folders) => folders.iter().collect(),
            Self::Absent => Vec::new(),
        };
        folders.dedup();
        folders
    }

    fn exists(&self) -> bool {
        self.folders().first().is_some_and(|folder| folder.exists())
    }

    fn create(&self) -> anyhow::Result<()> {
        let create = |folder: &PathBuf| {
            fs::create_dir_all(folder).with_context(|| format!("cannot create {}", folder.display()))
        };
        self.folders().into_iter().try_for_each(create)
    }

    /// Makes a group for other groups.
    pub fn create_parent(&self) -> anyhow::Result<()> {
        self.create()?;
        if let Self::Unified(folder) = self { delegate(folder) } else { Ok(()) }
    }

    /// Kills what is in it or below it. Succeeds if it is already gone.
    pub fn remove(&self) -> anyhow::Result<()> {
        self.folders().into_iter().try_for_each(|folder| remove(folder))
    }

    /// The folders that a container sees, by their names under its `/sys/fs/cgroup`.
    pub fn views(&self) -> Vec<(&'static str, PathBuf)> {
        let folders = match self {
            Self::Unified(folder) => return vec![("", folder.clone())],
            Self::Split(folders) => folders.clone(),
            Self::Absent => return Vec::new(),
        };
        // Java reads no limit at all unless it also finds this one.
        let own = fs::read_to_string("/proc/self/cpuset").unwrap_or_default();
        let cpuset = Path::new(MOUNT).join("cpuset").join(own.trim().trim_start_matches('/'));
        V1_CONTROLLERS.into_iter().zip(folders).chain(cpuset.is_dir().then_some(("cpuset", cpuset))).collect()
    }
}

impl Placement {
    /// Moves the calling thread, the only one of its process, into version 1 groups.
    /// For version 2 it returns the folder to fork into.
    pub fn enter(&self) -> anyhow::Result<Option<File>> {
        if let Group::Unified(folder) = &self.group {
            return Ok(Some(File::open(folder).with_context(|| format!("cannot open {}", folder.display()))?));
        }
        let mut folders = self.group.folders().into_iter().chain(&self.devices);
        folders.try_for_each(|folder| write(&folder.join("tasks"), "0")).map(|()| None)
    }
}

/// Hands the controllers that the folder has on to its children.
fn delegate(folder: &Path) -> anyhow::Result<()> {
    let available = fs::read_to_string(folder.join("cgroup.controllers"))?;
    let wanted = available.split_whitespace().filter(|name| ["cpu", "memory", "pids"].contains(name));
    write(&folder.join("cgroup.subtree_control"), &wanted.map(|name| format!("+{name} ")).collect::<String>())
}

/// Inside a container the apparent root is an ordinary group, which cannot delegate until its processes move to a leaf.
fn delegate_from_root() -> anyhow::Result<()> {
    let (root, leaf) = (Path::new(MOUNT), Path::new(MOUNT).join(ROOT_LEAF));
    for _ in 0..10 {
        match delegate(root) {
            Err(error) if error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == ResourceBusy) => {}
            delegated => return delegated,
        }
        fs::create_dir_all(&leaf)?;
        for pid in members(root) {
            // It may have ended meanwhile.
            let _ = write(&leaf.join("cgroup.procs"), &pid.as_raw_nonzero().to_string());
        }
    }
    delegate(root)
}

fn members(folder: &Path) -> Vec<Pid> {
    let list = fs::read_to_string(folder.join("cgroup.procs")).unwrap_or_default();
    list.lines().filter_map(|line| Pid::from_raw(line.parse().ok()?)).collect()
}

fn subfolders(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir())).map(|entry| entry.path()).collect()
}

/// Version 1 gives no notice when a group has emptied, so this tries again at growing intervals.
fn remove(folder: &Path) -> anyhow::Result<()> {
    let (started, mut pause) = (Instant::now(), Duration::ZERO);
    loop {
        match fs::remove_dir(folder) {
            Err(error) if error.kind() == ResourceBusy && started.elapsed() < REMOVAL_TIMEOUT => {}
            Err(error) if error.kind() == NotFound => return Ok(()),
            removed => return removed.with_context(|| format!("cannot remove {}", folder.display())),
        }
        kill_below(folder);
        subfolders(folder).iter().try_for_each(|child| remove(child))?;
        std::thread::sleep(pause);
        pause = (pause * 2).clamp(Duration::from_micros(500), Duration::from_millis(50));
    }
}

/// All at once, since the first process of a PID namespace cannot end before the others.
fn kill_below(folder: &Path) {
    if write(&folder.join("cgroup.kill"), "1").is_err() {
        for pid in members(folder) {
            let _ = kill_process(pid, Signal::KILL);
        }
        subfolders(folder).iter().for_each(|child| kill_below(child));
    }
}

fn write(file: &Path, value: &str) -> anyhow::Result<()> {
    let written = File::options().write(true).open(file).and_then(|mut file| file.write_all(value.as_bytes()));
    written.with_context(|| format!("cannot write {value:?} to {}", file.display()))
}

fn write_if_present(file: &Path, value: &str) -> anyhow::Result<()> {
    if file.exists() { write(file, value) } else { Ok(()) }
}
