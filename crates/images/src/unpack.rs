//! Turns a layer's tar stream into a folder for an overlay mount. No entry can reach outside that folder.

use std::cell::Cell;
use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};
use std::rc::Rc;

use anyhow::{Context, bail};
use muster_rootless::ids;
use rustix::fs::{self, AtFlags, FileType, Gid, Mode, OFlags, ResolveFlags, Timespec, Timestamps, Uid, XattrFlags};
use rustix::io::Errno;
use tar::{Entry, EntryType};

use crate::digest::Hashing;
use crate::store::LayerFacts;

const WHITEOUT: &[u8] = b".wh.";
const OPAQUE_WHITEOUT: &[u8] = b".wh..wh..opq";
/// Long names and extended attributes are read into memory.
const MAX_HEADER_BYTES: u64 = 1 << 20;

/// Goes by the first bytes, since `docker save` archives have no media types and registries have wrong ones.
pub fn decompress<'a>(mut source: impl Read + 'a) -> io::Result<(Box<dyn Read + 'a>, bool)> {
    let mut magic = Vec::new();
    source.by_ref().take(4).read_to_end(&mut magic)?;
    let source = BufReader::with_capacity(64 << 10, io::Cursor::new(magic.clone()).chain(source));
    Ok(match magic[..] {
        [0x1f, 0x8b, ..] => (Box::new(flate2::bufread::MultiGzDecoder::new(source)), true),
        [0x28, 0xb5, 0x2f, 0xfd] | [0x50..=0x5f, 0x2a, 0x4d, 0x18] => {
            (Box::new(zstd::Decoder::with_buffer(source)?), true)
        }
        _ => (Box::new(source), false),
    })
}

/// Fails unless the uncompressed stream has the digest `layer`.
pub fn unpack(source: impl Read, layer: &str, root: &Path) -> anyhow::Result<LayerFacts> {
    let mut stream = Hashing::new(decompress(source)?.0);
    let mut unpacker =
        Unpacker { root: File::open(root)?.into(), facts: LayerFacts::default(), folder_times: Vec::new() };
    let allowance = Rc::new(Cell::new(MAX_HEADER_BYTES));
    let mut archive = tar::Archive::new(Rationed {
        source: BufReader::with_capacity(64 << 10, &mut stream),
        allowance: allowance.clone(),
    });
    for entry in archive.entries()? {
        let mut entry = entry?;
        allowance.set(entry.size().saturating_add(MAX_HEADER_BYTES));
        let path = confine(&entry.path()?);
        unpacker.add(&mut entry, &path).with_context(|| format!("cannot unpack {path:?}"))?;
        allowance.set(MAX_HEADER_BYTES);
    }
    drop(archive);
    stream.verify(layer)?;
    for (path, times) in &unpacker.folder_times {
        // A later entry may have replaced the folder.
        if let Ok(folder) = unpacker.open_folder(path) {
            fs::futimens(folder, times)?;
        }
    }
    Ok(unpacker.facts)
}

struct Rationed<R> {
    source: R,
    allowance: Rc<Cell<u64>>,
}

impl<R: BufRead> Read for Rationed<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.source.read(buffer)?;
        let left = self.allowance.get().checked_sub(count as u64);
        self.allowance.set(left.ok_or_else(|| io::Error::other("an entry's header is larger than 1 MiB"))?);
        Ok(count)
    }
}

/// The path as seen from a root that `..` cannot leave.
pub fn confine(path: &Path) -> PathBuf {
    let mut confined = PathBuf::new();
    for component in path.components() {
        match component {
            Component::Normal(name) => confined.push(name),
            Component::ParentDir => drop(confined.pop()),
            _ => {}
        }
    }
    confined
}

struct Unpacker {
    root: OwnedFd,
    facts: LayerFacts,
    folder_times: Vec<(PathBuf, Timestamps)>,
}

impl Unpacker {
    fn open_folder(&self, path: &Path) -> rustix::io::Result<OwnedFd> {
        let resolve = ResolveFlags::IN_ROOT | ResolveFlags::NO_MAGICLINKS | ResolveFlags::NO_XDEV;
        loop {
            match fs::openat2(
                &self.root,
                Path::new(".").join(path),
                OFlags::DIRECTORY | OFlags::CLOEXEC,
                Mode::empty(),
                resolve,
            ) {
                // A rename or mount elsewhere on the machine overlapped with a `..` in a link.
                Err(Errno::AGAIN) => {}
                opened => return opened,
            }
        }
    }

    /// Archives may leave out the entries of parents.
    fn ensure_folder(&self, path: &Path) -> rustix::io::Result<OwnedFd> {
        match self.open_folder(path) {
            Err(Errno::NOENT) => {}
            opened => return opened,
        }
        let (mut folder, mut walked) = (self.open_folder(Path::new(""))?, PathBuf::new());
        for name in path {
            walked.push(name);
            match fs::mkdirat(&folder, name, Mode::empty()) {
                Ok(()) => fs::chmodat(&folder, name, Mode::from_raw_mode(0o755), AtFlags::empty())?,
                Err(Errno::EXIST) => {}
                Err(error) => return Err(error),
            }
            folder = self.open_folder(&walked)?;
        }
        Ok(folder)
    }

    fn add(&mut self, entry: &mut Entry<impl Read>, path: &Path) -> anyhow::Result<()> {
        let kind = entry.header().entry_type();
        let (Some(parent), Some(name), false) = (path.parent(), path.file_name(), kind == EntryType::XGlobalHeader)
        else {
            return Ok(());
        };
        let folder = self.ensure_folder(parent)?;
        if name.as_bytes() == OPAQUE_WHITEOUT {
            self.facts.hides_lower |= parent.as_os_str().is_empty();
            return make_opaque(&folder);
        }
        if let Some(hidden) = name.as_bytes().strip_prefix(WHITEOUT) {
            return hide(&folder, OsStr::from_bytes(hidden));
        }

        let existing = fs::statat(&folder, name, AtFlags::SYMLINK_NOFOLLOW).ok();
        let existing = existing.map(|stat| FileType::from_raw_mode(stat.st_mode));
        match existing {
            Some(FileType::Directory) if kind.is_dir() => {}
            Some(FileType::Directory) => muster_tree::remove(&path_in(&folder, name))?,
            Some(_) => fs::unlinkat(&folder, name, AtFlags::empty())?,
            None => {}
        }
        match kind {
            EntryType::Directory if existing == Some(FileType::Directory) => {}
            EntryType::Directory => {
                fs::mkdirat(&folder, name, Mode::RWXU)?;
                // It replaces a whiteout or a file of this layer, so nothing below may show through.
                if existing.is_some() {
                    make_opaque(&self.open_folder(path)?)?;
                }
            }
            EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse => {
                let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
                let file = File::from(fs::openat(&folder, name, flags, Mode::RUSR)?);
                let mut file = io::BufWriter::with_capacity(entry.size().min(128 << 10) as usize, file);
                self.facts.size_bytes += io::copy(entry, &mut file)?;
                io::Write::flush(&mut file)?;
            }
            EntryType::Symlink => {
                fs::symlinkat(&*entry.link_name()?.context("the link has no target")?, &folder, name)?
            }
            EntryType::Link => {
                let target = confine(&entry.link_name()?.context("the link has no target")?);
                let source = self.open_folder(target.parent().unwrap_or(&target))?;
                let linked =
                    fs::linkat(source, target.file_name().unwrap_or_default(), &folder, name, AtFlags::empty());
                return linked.with_context(|| format!("cannot link to {target:?}"));
            }
            EntryType::Fifo => fs::mknodat(&folder, name, FileType::Fifo, Mode::empty(), 0)?,
            // A container gets its devices from the node, never from its image.
            EntryType::Char | EntryType::Block => return Ok(()),
            other => bail!("unknown kind of entry {other:?}"),
        }
        self.set_attributes(entry, &folder, name, path)
    }

    /// In this order, since a change of owner clears setuid bits and file capabilities.
    fn set_attributes(
        &mut self,
        entry: &mut Entry<impl Read>,
        folder: &OwnedFd,
        name: &OsStr,
        path: &Path,
    ) -> anyhow::Result<()> {
        let header = entry.header();
        let kind = header.entry_type();
        // Some tools leave these fields blank.
        let (uid, gid) = (header.uid().unwrap_or(0).try_into()?, header.gid().unwrap_or(0).try_into()?);
        let (uid, gid) = (ids::own().user(uid), ids::own().group(gid));
        let owner = (Some(Uid::from_raw_unchecked(uid)), Some(Gid::from_raw_unchecked(gid)));
        fs::chownat(folder, name, owner.0, owner.1, AtFlags::SYMLINK_NOFOLLOW)?;
        if !kind.is_symlink() {
            fs::chmodat(folder, name, Mode::from_raw_mode(header.mode()? & 0o7777), AtFlags::empty())?;
        }
        let time = Timespec { tv_sec: header.mtime().unwrap_or(0).try_into().unwrap_or(0), tv_nsec: 0 };
        let times = Timestamps { last_access: time, last_modification: time };
        if kind.is_dir() {
            self.folder_times.push((path.into(), times));
        } else {
            fs::utimensat(folder, name, &times, AtFlags::SYMLINK_NOFOLLOW)?;
        }
        for extension in entry.pax_extensions()?.into_iter().flatten().flatten() {
            let Some(key) = extension.key().ok().and_then(|key| key.strip_prefix("SCHILY.xattr.")) else { continue };
            // Above all not `*.overlay.*`, with which a layer would steer the mount.
            let is_plain = key.starts_with("user.") && !key.starts_with("user.overlay.");
            if key == "security.capability" || is_plain || key.starts_with("system.posix_acl_") {
                match fs::lsetxattr(path_in(folder, name), key, extension.value_bytes(), XattrFlags::empty()) {
                    Ok(()) | Err(Errno::NOTSUP | Errno::PERM) => {}
                    // It names a user or group that does not exist here.
                    Err(Errno::INVAL) if ids::own().are_confined() => {}
                    Err(error) => return Err(error).context(format!("cannot set the attribute {key:?}")),
                }
            }
        }
        Ok(())
    }
}

fn path_in(folder: &OwnedFd, name: &OsStr) -> PathBuf {
    Path::new(&format!("/proc/self/fd/{}", folder.as_raw_fd())).join(name)
}

fn make_opaque(folder: &OwnedFd) -> anyhow::Result<()> {
    let mark = if ids::own().are_confined() { "user.overlay.opaque" } else { "trusted.overlay.opaque" };
    fs::fsetxattr(folder, mark, b"y", XattrFlags::empty()).context("cannot mark a folder opaque")
}

/// A whiteout applies to the layers below, never to its own.
fn hide(folder: &OwnedFd, name: &OsStr) -> anyhow::Result<()> {
    if name.is_empty() || name == "." || name == ".." {
        bail!("the whiteout names no file");
    }
    match fs::mknodat(folder, name, FileType::CharacterDevice, Mode::empty(), 0) {
        Err(Errno::EXIST) => {
            fs::openat(folder, name, OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty())
                .map_or(Ok(()), |own| make_opaque(&own))
        }
        made => Ok(made?),
    }
}
