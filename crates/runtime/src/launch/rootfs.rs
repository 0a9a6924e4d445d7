//! Builds a container's file tree.
//!
//! Whatever comes from the host is first picked up as a detached mount. Then the process changes its root and lets go
//! of the host's, and only then does it follow any path that the image has a say in.

use std::ffi::{CStr, CString};
use std::fs;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::{FileTypeExt, MetadataExt, chown, symlink};
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use muster_rootless::ids;
use rustix::fs::{CWD, FileType, Mode, OFlags, ResolveFlags, makedev};
use rustix::io::Errno;
use rustix::mount::{
    self, FsMountFlags, FsOpenFlags, MountAttrFlags, MountFlags, MountPropagationFlags, MoveMountFlags, OpenTreeFlags,
    UnmountFlags,
};
use rustix::process::{chdir, pivot_root};
use rustix::thread::UnshareFlags;
use serde::{Deserialize, Serialize};

use crate::cgroup::{self, Group};
use crate::kernel::{set_mount_attributes, unshare};
use crate::{ErrorKind, Mount, Propagation};

const HARMLESS: MountFlags = MountFlags::NOSUID.union(MountFlags::NODEV).union(MountFlags::NOEXEC);
const WHOLE_TREE: OpenTreeFlags = OpenTreeFlags::OPEN_TREE_CLONE
    .union(OpenTreeFlags::OPEN_TREE_CLOEXEC)
    .union(OpenTreeFlags::AT_RECURSIVE)
    .union(OpenTreeFlags::AT_EMPTY_PATH);
const DEVICES: [(&str, u32, u32); 6] =
    [("null", 1, 3), ("zero", 1, 5), ("full", 1, 7), ("random", 1, 8), ("urandom", 1, 9), ("tty", 5, 0)];
const DEVICE_LINKS: [(&str, &str); 5] = [
    ("ptmx", "pts/ptmx"),
    ("fd", "/proc/self/fd"),
    ("stdin", "/proc/self/fd/0"),
    ("stdout", "/proc/self/fd/1"),
    ("stderr", "/proc/self/fd/2"),
];
const MASKED_IN_SYS: &str = "firmware devices/virtual/powercap";
const MASKED_IN_PROC: &str = "acpi asound interrupts kcore keys latency_stats sched_debug scsi timer_list timer_stats";
const READ_ONLY_IN_PROC: &str = "bus fs irq sys sysrq-trigger";
/// Bounds the folders and dangling links on the way to a mount point.
const MAX_PATH_STEPS: u32 = 256;

#[derive(Serialize, Deserialize)]
pub struct Root {
    /// The container's own, which gets its changes.
    pub folder: PathBuf,
    /// Topmost first.
    pub layers: Vec<PathBuf>,
    pub mounts: Vec<Mount>,
    /// The volumes that the image declares. Each is mounted on itself, which keeps it writable.
    pub image_volumes: Vec<String>,
    pub cgroup: Group,
    pub read_only: bool,
    pub privileged: bool,
    pub masked: bool,
}

/// Inside the image, with nothing mounted on it yet.
pub struct Entered<'a> {
    root: &'a Root,
    volumes: Vec<(&'a Mount, OwnedFd)>,
    cgroups: Vec<(&'static str, OwnedFd)>,
    host_devices: Vec<(PathBuf, fs::Metadata)>,
    /// The host's files for `DEVICES`, where none can be made.
    lent_devices: Vec<OwnedFd>,
    proc: OwnedFd,
    sys: OwnedFd,
}

pub fn enter(root: &Root) -> anyhow::Result<Entered<'_>> {
    let mut volumes = Vec::new();
    for mount in &root.mounts {
        let tree = pick_up(mount).with_context(|| format!("cannot mount {:?}", mount.target));
        volumes.push((mount, tree.map_err(|error| ErrorKind::Config.wrap(error))?));
    }
    volumes.sort_by_key(|(mount, _)| Path::new("/").join(&mount.target).components().count());
    let mut cgroups = Vec::new();
    for (name, folder) in root.cgroup.views() {
        let tree = mount::open_tree(CWD, folder, OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC)?;
        set_mount_attributes(
            &tree,
            if root.privileged { 0 } else { libc::MOUNT_ATTR_RDONLY },
            libc::MS_PRIVATE,
            false,
        )?;
        cgroups.push((name, tree));
    }
    let is_confined = ids::own().are_confined();
    let host_devices = if root.privileged && !is_confined { devices_below(Path::new("/dev")) } else { Vec::new() };
    let lend = |name| mount::open_tree(CWD, format!("/dev/{name}"), WHOLE_TREE);
    let lent_devices = DEVICES.iter().filter(|_| is_confined).map(|(name, ..)| lend(name)).collect::<Result<_, _>>()?;
    let (proc, sys) = (make_detached("proc", false)?, make_detached("sysfs", !root.privileged)?);
    leave_host_mounts()?;
    mount_overlay(root).context("cannot mount the image (the data folder needs a file system such as ext4 or XFS)")?;
    change_root(&root.folder)?;
    Ok(Entered { root, volumes, cgroups, host_devices, lent_devices, proc, sys })
}

/// In a user namespace, the kernel makes these only while the host's are in view.
fn make_detached(kind: &str, read_only: bool) -> anyhow::Result<OwnedFd> {
    let mut flags =
        MountAttrFlags::MOUNT_ATTR_NOSUID | MountAttrFlags::MOUNT_ATTR_NODEV | MountAttrFlags::MOUNT_ATTR_NOEXEC;
    flags.set(MountAttrFlags::MOUNT_ATTR_RDONLY, read_only);
    let make = || {
        let system = mount::fsopen(kind, FsOpenFlags::FSOPEN_CLOEXEC)?;
        mount::fsconfig_set_string(&system, "source", kind).and_then(|()| mount::fsconfig_create(&system))?;
        mount::fsmount(&system, FsMountFlags::FSMOUNT_CLOEXEC, flags)
    };
    let remedy =
        if ids::own().are_confined() { " (hostPID, and a partly hidden /proc or /sys, need root)" } else { "" };
    make().with_context(|| format!("cannot mount {kind}{remedy}"))
}

pub fn enter_empty() -> anyhow::Result<()> {
    leave_host_mounts()?;
    mount::mount("tmpfs", "/proc", "tmpfs", HARMLESS | MountFlags::RDONLY, None)?;
    change_root(Path::new("/proc"))
}

fn leave_host_mounts() -> anyhow::Result<()> {
    unshare(UnshareFlags::NEWNS | UnshareFlags::NEWCGROUP).context("cannot make a mount namespace")?;
    Ok(mount::mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC)?)
}

fn change_root(folder: &Path) -> anyhow::Result<()> {
    // The old root ends up on top of the new one, from where it can be unmounted.
    chdir(folder)
        .and_then(|()| pivot_root(".", "."))
        .and_then(|()| mount::unmount(".", UnmountFlags::DETACH))
        .and_then(|()| chdir("/"))
        .context("cannot change the root")
}

/// Folders are named by descriptor, so that hundreds fit in the one page of options, whatever their paths.
fn mount_overlay(root: &Root) -> anyhow::Result<()> {
    let own = |name: &str| {
        let path = root.folder.join(name);
        rustix::fs::mkdir(&path, Mode::from_raw_mode(0o755)).map(|()| path)
    };
    let mut folders = vec![own("upper")?, own("work")?];
    folders.extend(if root.layers.is_empty() { vec![own("empty")?] } else { root.layers.clone() });
    let opened = folders.iter().map(|folder| open(folder, OFlags::PATH)).collect::<Result<Vec<_>, _>>()?;
    let names: Vec<_> = opened.iter().map(|folder| folder.as_raw_fd().to_string()).collect();
    // The changes end with the container, and without `volatile` its exit would sync the whole disk.
    let marks = if ids::own().are_confined() { ",userxattr" } else { "" };
    let options = format!(
        "upperdir={},workdir={},lowerdir={},index=off,volatile{marks}",
        names[0],
        names[1],
        names[2..].join(":")
    );
    chdir("/proc/self/fd")?;
    Ok(mount::mount("overlay", &root.folder, "overlay", MountFlags::empty(), &*CString::new(options)?)?)
}

fn pick_up(mount: &Mount) -> anyhow::Result<OwnedFd> {
    let source = rustix::fs::open(&mount.source, OFlags::PATH | OFlags::CLOEXEC, Mode::empty());
    let mut source = source.with_context(|| format!("cannot open {}", mount.source.display()))?;
    if !mount.sub_path.is_empty() {
        let mode = Mode::from_raw_mode(rustix::fs::fstat(&source)?.st_mode);
        let scope = Scope { start: source.as_fd(), resolve: ResolveFlags::BENEATH, folder_mode: mode };
        source = match scope.ensure(Path::new(&mount.sub_path), true, MAX_PATH_STEPS) {
            Err(Errno::XDEV) => anyhow::bail!("subPath {:?} leads out of its volume", mount.sub_path),
            found => found.with_context(|| format!("cannot prepare subPath {:?}", mount.sub_path))?,
        };
    }
    let tree = mount::open_tree(&source, "", WHOLE_TREE)?;
    let propagation = match mount.propagation {
        Propagation::None => libc::MS_PRIVATE,
        Propagation::HostToContainer => libc::MS_SLAVE,
        Propagation::Bidirectional => libc::MS_SHARED,
    };
    set_mount_attributes(&tree, 0, propagation, true)?;
    Ok(tree)
}

fn devices_below(folder: &Path) -> Vec<(PathBuf, fs::Metadata)> {
    let mut devices = Vec::new();
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        let name = entry.file_name();
        let Ok(metadata) = entry.metadata() else { continue };
        let kind = metadata.file_type();
        match name.to_str() {
            Some("pts" | "shm" | "mqueue" | "ptmx" | "console") => {}
            _ if kind.is_dir() => devices.extend(devices_below(&entry.path())),
            _ if kind.is_char_device() || kind.is_block_device() => devices.push((entry.path(), metadata)),
            _ => {}
        }
    }
    devices
}

impl Entered<'_> {
    pub fn furnish(self, working_dir: &str) -> anyhow::Result<()> {
        for path in ["/dev", "/proc", "/sys"] {
            let _ = rustix::fs::mkdir(path, CONTAINER.folder_mode);
            // The masks rely on these being where they seem.
            ensure!(fs::symlink_metadata(path)?.is_dir(), "the image's {path} is not a folder");
        }
        let top = rustix::fs::stat("/")?;
        for path in self.root.image_volumes.iter().map(Path::new) {
            let tree = CONTAINER
                .ensure(path, true, MAX_PATH_STEPS)
                .and_then(|folder| mount::open_tree(folder, "", WHOLE_TREE));
            let attached = tree.map_err(Into::into).and_then(|tree| attach(&tree, path, Some(&top)));
            attached.with_context(|| format!("cannot set up the image's volume {path:?}"))?;
        }
        self.mount_dev().context("cannot set up /dev")?;
        self.mount_sys().context("cannot set up /sys")?;
        for (mount, tree) in &self.volumes {
            let target = Path::new("/").join(&mount.target);
            attach(tree, &target, Some(&top)).with_context(|| format!("cannot mount {:?}", mount.target))?;
        }
        let made = CONTAINER.ensure(Path::new(working_dir), true, MAX_PATH_STEPS);
        made.with_context(|| format!("cannot create the working directory {working_dir:?}"))?;
        // Only now, since one volume's mount point may have had to be made inside another.
        for (mount, tree) in self.volumes.iter().filter(|(mount, _)| mount.read_only) {
            set_mount_attributes(tree, libc::MOUNT_ATTR_RDONLY, 0, mount.recursive_read_only)?;
        }
        // Last, so that no volume can cover a mask.
        self.mount_proc().context("cannot set up /proc")?;
        if self.root.read_only { make_read_only("/") } else { Ok(()) }
    }

    fn mount_dev(&self) -> anyhow::Result<()> {
        mount_new("tmpfs", "/dev", MountFlags::NOSUID, c"mode=755,size=64m")?;
        let options = CString::new(format!("newinstance,ptmxmode=0666,mode=0620,gid={}", ids::own().group(5)))?;
        mount_new("devpts", "/dev/pts", MountFlags::NOSUID | MountFlags::NOEXEC, &options)?;
        // Some kernels are built without message queues.
        let _ = mount_new("mqueue", "/dev/mqueue", HARMLESS, c"");
        for (index, (name, major, minor)) in DEVICES.into_iter().enumerate() {
            let (path, mode) = (Path::new("/dev").join(name), Mode::from_raw_mode(0o666));
            match self.lent_devices.get(index) {
                Some(device) => attach(device, &path, None)?,
                None => rustix::fs::mknodat(CWD, path, FileType::CharacterDevice, mode, makedev(major, minor))?,
            }
        }
        DEVICE_LINKS.iter().try_for_each(|(name, target)| symlink(target, Path::new("/dev").join(name)))?;
        for (path, device) in self.host_devices.iter().filter(|(path, _)| !path.exists()) {
            CONTAINER.ensure(path.parent().unwrap_or(path), true, MAX_PATH_STEPS)?;
            let (kind, mode) = (FileType::from_raw_mode(device.mode()), Mode::from_raw_mode(device.mode()));
            rustix::fs::mknodat(CWD, path, kind, mode, device.rdev())?;
            chown(path, Some(device.uid()), Some(device.gid()))?;
        }
        Ok(())
    }

    fn mount_sys(&self) -> anyhow::Result<()> {
        attach(&self.sys, Path::new("/sys"), None)?;
        let split = matches!(self.root.cgroup, Group::Split(_));
        if split {
            mount_new("tmpfs", cgroup::MOUNT, HARMLESS, c"mode=755")?;
        }
        self.cgroups.iter().try_for_each(|(name, tree)| attach(tree, &Path::new(cgroup::MOUNT).join(name), None))?;
        if split && !self.root.privileged {
            make_read_only(cgroup::MOUNT)?;
        }
        self.mask("/sys", MASKED_IN_SYS)
    }

    fn mount_proc(&self) -> anyhow::Result<()> {
        attach(&self.proc, Path::new("/proc"), None)?;
        for path in READ_ONLY_IN_PROC.split(' ').filter(|_| self.root.masked).map(|name| format!("/proc/{name}")) {
            match mount::mount_bind(&path, &path) {
                Err(Errno::NOENT) => {}
                bound => bound.map_err(Into::into).and_then(|()| make_read_only(&path))?,
            }
        }
        self.mask("/proc", MASKED_IN_PROC)
    }

    fn mask(&self, folder: &str, names: &str) -> anyhow::Result<()> {
        for path in names.split(' ').filter(|_| self.root.masked).map(|name| format!("{folder}/{name}")) {
            match fs::metadata(&path) {
                Ok(found) if found.is_dir() => mount_new("tmpfs", &path, HARMLESS | MountFlags::RDONLY, c"")?,
                Ok(_) => mount::mount_bind("/dev/null", &path).with_context(|| format!("cannot mask {path}"))?,
                Err(_) => {}
            }
        }
        Ok(())
    }
}

fn mount_new(kind: &str, path: &str, flags: MountFlags, options: &CStr) -> anyhow::Result<()> {
    let _ = rustix::fs::mkdir(path, CONTAINER.folder_mode);
    mount::mount(kind, path, kind, flags, options).with_context(|| format!("cannot mount {kind} on {path}"))
}

fn make_read_only(path: &str) -> anyhow::Result<()> {
    let made = set_mount_attributes(open(Path::new(path), OFlags::PATH)?, libc::MOUNT_ATTR_RDONLY, 0, false);
    made.with_context(|| format!("cannot make {path} read-only"))
}

fn attach(tree: &OwnedFd, target: &Path, forbidden: Option<&rustix::fs::Stat>) -> anyhow::Result<()> {
    let is_folder = |stat: &rustix::fs::Stat| FileType::from_raw_mode(stat.st_mode) == FileType::Directory;
    let folder = is_folder(&rustix::fs::fstat(tree)?);
    let point = CONTAINER.ensure(target, folder, MAX_PATH_STEPS)?;
    let found = rustix::fs::fstat(&point)?;
    ensure!(
        forbidden.is_none_or(|top| (top.st_dev, top.st_ino) != (found.st_dev, found.st_ino)),
        "it is the container's root"
    );
    ensure!(is_folder(&found) == folder, "a file cannot be mounted on a folder, nor a folder on a file");
    let flags = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_EMPTY_PATH;
    Ok(mount::move_mount(tree, "", &point, "", flags)?)
}

/// Follows no link of `/proc`'s kind, which could lead to another root.
pub fn open(path: &Path, flags: OFlags) -> rustix::io::Result<OwnedFd> {
    CONTAINER.open(path, flags)
}

/// Where paths are looked up, and how far they may lead.
struct Scope<'a> {
    start: BorrowedFd<'a>,
    resolve: ResolveFlags,
    folder_mode: Mode,
}

const CONTAINER: Scope<'static> =
    Scope { start: CWD, resolve: ResolveFlags::empty(), folder_mode: Mode::from_raw_mode(0o755) };

impl Scope<'_> {
    fn open(&self, path: &Path, flags: OFlags) -> rustix::io::Result<OwnedFd> {
        let (path, resolve) = (Path::new(".").join(path), self.resolve | ResolveFlags::NO_MAGICLINKS);
        let mut attempts = (0..MAX_PATH_STEPS)
            .map(|_| rustix::fs::openat2(self.start, &path, flags | OFlags::CLOEXEC, Mode::empty(), resolve));
        // The kernel asks for another try when any rename or mount overlapped with a `..`.
        attempts.find(|opened| !matches!(opened, Err(Errno::AGAIN))).unwrap_or(Err(Errno::AGAIN))
    }

    /// Opens the path, making what is missing of it, also behind a dangling link such as `/var/run`.
    fn ensure(&self, path: &Path, folder: bool, steps: u32) -> rustix::io::Result<OwnedFd> {
        let parent = match (self.open(path, OFlags::PATH), path.parent()) {
            (Err(Errno::NOENT), Some(parent)) if steps > 0 => parent,
            (opened, _) => return opened,
        };
        let holder = self.ensure(parent, true, steps - 1)?;
        if let Some(name) = path.file_name() {
            let made = match rustix::fs::readlinkat(&holder, name, []) {
                Ok(target) => self.ensure(&parent.join(&*target.to_string_lossy()), folder, steps / 2).map(drop),
                Err(_) if folder => rustix::fs::mkdirat(&holder, name, self.folder_mode),
                Err(_) => rustix::fs::mknodat(&holder, name, FileType::RegularFile, Mode::from_raw_mode(0o644), 0),
            };
            made.or_else(|error| if error == Errno::EXIST { Ok(()) } else { Err(error) })?;
        }
        self.open(path, OFlags::PATH)
    }
}
