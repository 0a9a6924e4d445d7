//! Mounts in the host's namespace.

use std::ffi::{CString, OsString};
use std::fs;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::Context;
use rustix::io::Errno;
use rustix::mount::{MountFlags, UnmountFlags, mount, unmount};

pub fn ensure_tmpfs(path: &Path, flags: MountFlags, options: &str) -> anyhow::Result<()> {
    fs::create_dir_all(path).with_context(|| format!("cannot create {}", path.display()))?;
    if fs::metadata(path)?.dev() != fs::metadata(path.join(".."))?.dev() {
        return Ok(());
    }
    let mounted = mount("tmpfs", path, "tmpfs", flags, &*CString::new(options)?);
    mounted.with_context(|| format!("cannot mount a tmpfs on {}", path.display()))
}

/// Includes whatever a container mounted there through bidirectional propagation, which deleting must not enter.
pub fn unmount_below(folders: &[&Path]) -> anyhow::Result<()> {
    let table = fs::read("/proc/thread-self/mountinfo").context("cannot read the mount table")?;
    let points = table.split(|&byte| byte == b'\n').filter_map(|line| line.split(|&byte| byte == b' ').nth(4));
    let mut points: Vec<_> =
        points.map(unescape).filter(|point| folders.iter().any(|it| point.starts_with(it))).collect();
    // Outermost first: a lazy unmount takes all below it along.
    points.sort();
    for point in points {
        match unmount(&point, UnmountFlags::DETACH | UnmountFlags::NOFOLLOW) {
            Ok(()) | Err(Errno::NOENT | Errno::INVAL) => {}
            Err(error) => return Err(error).with_context(|| format!("cannot unmount {}", point.display())),
        }
    }
    Ok(())
}

/// The mount table writes spaces, tabs, newlines and backslashes in octal, as `\040`.
fn unescape(field: &[u8]) -> PathBuf {
    let mut pieces = field.split(|&byte| byte == b'\\');
    let mut bytes = pieces.next().unwrap_or_default().to_vec();
    for (digits, rest) in pieces.filter_map(|piece| piece.split_at_checked(3)) {
        bytes.push(digits.iter().fold(0, |value, digit| value << 3 | digit & 7));
        bytes.extend(rest);
    }
    OsString::from_vec(bytes).into()
}

/// Deletes a folder, file or link, if there is one.
pub fn remove_tree(path: &Path) -> anyhow::Result<()> {
    muster_tree::remove(path).with_context(|| format!("cannot delete {}", path.display()))
}
