//! Prepares what containers mount. Each call is safe to repeat, and returns the path for [`Mount::source`](crate::Mount).

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs::{self, Permissions};
use std::io::ErrorKind::{AlreadyExists, NotFound};
use std::os::unix::fs::{DirBuilderExt, FileTypeExt, MetadataExt, OpenOptionsExt, PermissionsExt, symlink};
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, ensure};
use muster_rootless::ids;
use rustix::fs::{AtFlags, Dir, FileType, Gid, Mode, OFlags};
use rustix::mount::MountFlags;

use crate::kernel::{blocking, descriptor_path};
use crate::layout::{Layout, file_name};
use crate::{Result, mounts};

/// The link that all of a file set's names lead through, so that one rename changes them all.
const CURRENT: &str = "..data";
const MAX_FOLDER_DEPTH: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Medium {
    Disk,
    Memory { size_bytes: Option<u64> },
}

#[derive(Clone, PartialEq, Eq)]
pub struct File {
    /// Relative, and may name folders.
    pub path: String,
    pub content: Vec<u8>,
    pub mode: u32,
    /// Root by default.
    pub owner: Option<u32>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Deserialize)]
pub enum HostPathKind {
    #[default]
    #[serde(rename = "")]
    Unchecked,
    DirectoryOrCreate,
    Directory,
    FileOrCreate,
    File,
    Socket,
    CharDevice,
    BlockDevice,
}

/// A sandbox's volumes can be made before the sandbox, and go with `remove_sandbox`.
#[derive(Clone)]
pub struct Volumes {
    layout: Layout,
}

impl Volumes {
    pub(crate) fn new(layout: Layout) -> Self {
        Self { layout }
    }

    pub async fn empty_dir(&self, sandbox: &str, name: &str, medium: Medium, fs_group: Option<u32>) -> Result<PathBuf> {
        let path = self.layout.pod(sandbox)?.join("volumes").join(file_name(name)?);
        prepare(path, move |path| {
            fs::create_dir_all(path.parent().unwrap_or(path))?;
            // It has no permissions until it is finished, so a crash in between is made up for.
            fs::DirBuilder::new().recursive(true).mode(0o000).create(path)?;
            if let Medium::Memory { size_bytes } = medium {
                let size = size_bytes.filter(|&size| size > 0).map(|size| format!(",size={size}"));
                mounts::ensure_tmpfs(path, MountFlags::NODEV, &format!("mode=0{}", size.unwrap_or_default()))?;
            }
            if fs::metadata(path)?.mode() & 0o777 == 0 {
                chown(path, None, fs_group)?;
                fs::set_permissions(path, Permissions::from_mode(if fs_group.is_some() { 0o2777 } else { 0o777 }))?;
            }
            Ok(())
        })
        .await
    }

    /// Makes a folder in memory hold just these files, all changing at one instant. Mount it read-only.
    pub async fn file_set(
        &self,
        sandbox: &str,
        name: &str,
        files: Vec<File>,
        fs_group: Option<u32>,
    ) -> Result<PathBuf> {
        let folder = self.layout.pod_in_memory(sandbox)?;
        prepare(folder.join(file_name(name)?), move |path| write_file_set(path, &files, fs_group)).await
    }

    /// A single file that containers may write to, such as `hosts` or `resolv.conf`. Rewritten in place.
    pub async fn file(&self, sandbox: &str, name: &str, content: Vec<u8>) -> Result<PathBuf> {
        let folder = self.layout.pod(sandbox)?.join("files");
        prepare(folder.join(file_name(name)?), move |path| {
            fs::create_dir_all(folder)?;
            fs::write(path, content)?;
            Ok(fs::set_permissions(path, Permissions::from_mode(0o644))?)
        })
        .await
    }

    pub async fn host_path(&self, path: &Path, kind: HostPathKind) -> Result<PathBuf> {
        let path = path.to_owned();
        Ok(blocking(move || check_host_path(&path, kind).map(|()| path)).await?)
    }

    /// Gives a persistent volume's files to `fsGroup`. With `trust_root`, a root that is already right ends the work.
    pub async fn give_to_group(&self, path: &Path, group: u32, trust_root: bool) -> Result<PathBuf> {
        prepare(path.to_owned(), move |path| {
            let root = fs::metadata(path)?;
            if trust_root && root.gid() == group && root.mode() & 0o2770 == 0o2770 {
                return Ok(());
            }
            give_tree(&rustix::fs::open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?, group, 0)
        })
        .await
    }
}

async fn prepare(path: PathBuf, work: impl FnOnce(&Path) -> anyhow::Result<()> + Send + 'static) -> Result<PathBuf> {
    let work = move || work(&path).with_context(|| format!("cannot prepare {}", path.display())).map(|()| path);
    Ok(blocking(work).await?)
}

fn chown(path: &Path, user: Option<u32>, group: Option<u32>) -> std::io::Result<()> {
    std::os::unix::fs::chown(path, user.map(|id| ids::own().user(id)), group.map(|id| ids::own().group(id)))
}

fn write_file_set(root: &Path, files: &[File], fs_group: Option<u32>) -> anyhow::Result<()> {
    let make_folder = |path: &Path| {
        fs::create_dir_all(path)?;
        chown(path, None, fs_group)?;
        fs::set_permissions(path, Permissions::from_mode(if fs_group.is_some() { 0o2755 } else { 0o755 }))
    };
    make_folder(root)?;
    let previous = fs::read_link(root.join(CURRENT)).ok();
    let generation = previous.as_ref().and_then(|name| name.to_str()?.strip_prefix("..")?.parse::<u64>().ok());
    let version = format!("..{}", generation.map_or(0, |number| number.wrapping_add(1)));
    let folder = root.join(&version);
    mounts::remove_tree(&folder)?;
    make_folder(&folder)?;

    let mut names = BTreeSet::<OsString>::new();
    for file in files {
        let parts: Vec<_> = Path::new(&file.path).components().filter(|part| *part != Component::CurDir).collect();
        let inside = !parts.is_empty() && parts.iter().all(|part| matches!(part, Component::Normal(_)));
        ensure!(inside && !parts[0].as_os_str().as_encoded_bytes().starts_with(b".."), "invalid path {:?}", file.path);
        names.insert(parts[0].as_os_str().into());
        let mut path = folder.clone();
        for part in &parts[..parts.len() - 1] {
            path.push(part);
            make_folder(&path)?;
        }
        let relative: PathBuf = parts.iter().collect();
        let path = folder.join(&relative);
        fs::write(&path, &file.content).with_context(|| format!("cannot write {:?}", file.path))?;
        chown(&path, file.owner, fs_group)?;
        let mode = file.mode & 0o777 | if fs_group.is_some() { 0o440 } else { 0 };
        fs::set_permissions(&path, Permissions::from_mode(mode))?;
    }

    // Programs that watch the folder reload on every swap, so an unchanged set is left as it is.
    if let Some(previous) = previous.filter(|previous| same_tree(&root.join(previous), &folder)) {
        return link_names(root, names, previous.as_os_str().into());
    }
    let staged = root.join("..data_tmp");
    mounts::remove_tree(&staged)?;
    symlink(&version, &staged)?;
    fs::rename(staged, root.join(CURRENT))?;
    link_names(root, names, version.into())
}

/// Leaves in `root` only `version`, the link to it and a link for each name.
fn link_names(root: &Path, names: BTreeSet<OsString>, version: OsString) -> anyhow::Result<()> {
    for name in &names {
        match symlink(Path::new(CURRENT).join(name), root.join(name)) {
            Err(error) if error.kind() != AlreadyExists => return Err(error.into()),
            _ => {}
        }
    }
    for entry in fs::read_dir(root)? {
        let entry = entry?;
        let name = entry.file_name();
        // Anything else is a mount point, made for a volume that is mounted inside this one.
        let ours = entry.file_type()?.is_symlink() || name.as_encoded_bytes().starts_with(b"..");
        if ours && name != CURRENT && name != version && !names.contains(&name) {
            mounts::remove_tree(&entry.path())?;
        }
    }
    Ok(())
}

fn same_tree(old: &Path, new: &Path) -> bool {
    let compare = || -> std::io::Result<bool> {
        let (before, after) = (fs::symlink_metadata(old)?, fs::symlink_metadata(new)?);
        if (before.mode(), before.uid(), before.gid()) != (after.mode(), after.uid(), after.gid()) {
            return Ok(false);
        }
        if !after.is_dir() {
            return Ok(fs::read(old)? == fs::read(new)?);
        }
        let names = fs::read_dir(new)?.map(|entry| Ok(entry?.file_name())).collect::<std::io::Result<Vec<_>>>()?;
        Ok(fs::read_dir(old)?.count() == names.len()
            && names.iter().all(|name| same_tree(&old.join(name), &new.join(name))))
    };
    compare().unwrap_or(false)
}

fn check_host_path(path: &Path, kind: HostPathKind) -> anyhow::Result<()> {
    use HostPathKind::*;
    if fs::metadata(path).is_err_and(|error| error.kind() == NotFound) {
        match kind {
            Unchecked | DirectoryOrCreate => fs::create_dir_all(path),
            FileOrCreate => fs::File::options().append(true).create(true).mode(0o644).open(path).map(drop),
            _ => Ok(()),
        }
        .with_context(|| format!("cannot create {}", path.display()))?;
    }
    let (is_right, noun): (fn(&fs::FileType) -> bool, _) = match kind {
        Unchecked => return Ok(()),
        Directory | DirectoryOrCreate => (fs::FileType::is_dir, "directory"),
        File | FileOrCreate => (fs::FileType::is_file, "file"),
        Socket => (FileTypeExt::is_socket, "socket file"),
        CharDevice => (FileTypeExt::is_char_device, "character device"),
        BlockDevice => (FileTypeExt::is_block_device, "block device"),
    };
    let found = fs::metadata(path).is_ok_and(|metadata| is_right(&metadata.file_type()));
    ensure!(found, "hostPath type check failed: {} is not a {noun}", path.display());
    Ok(())
}

/// Works through descriptors, since a running container may swap any name for a link meanwhile.
/// A folder comes after its content, so that a root that is right vouches for the rest.
fn give_tree(node: &std::os::fd::OwnedFd, group: u32, depth: usize) -> anyhow::Result<()> {
    ensure!(depth < MAX_FOLDER_DEPTH, "folders are nested more than {MAX_FOLDER_DEPTH} deep");
    let mode = rustix::fs::fstat(node)?.st_mode;
    let kind = FileType::from_raw_mode(mode);
    if kind == FileType::Directory {
        let folder = rustix::fs::openat(node, ".", OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())?;
        for entry in Dir::new(folder)? {
            let entry = entry?;
            if ![c".", c".."].contains(&entry.file_name()) {
                let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
                match rustix::fs::openat(node, entry.file_name(), flags, Mode::empty()) {
                    Err(rustix::io::Errno::NOENT) => {}
                    child => give_tree(&child?, group, depth + 1)?,
                }
            }
        }
    }
    rustix::fs::chownat(node, "", None, Some(Gid::from_raw_unchecked(ids::own().group(group))), AtFlags::EMPTY_PATH)?;
    if kind != FileType::Symlink {
        let added = if kind == FileType::Directory { 0o2770 } else { 0o660 };
        rustix::fs::chmod(descriptor_path(node), Mode::from_raw_mode(mode | added))?;
    }
    Ok(())
}
