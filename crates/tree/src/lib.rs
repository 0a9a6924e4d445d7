//! Measures and deletes the folder trees that containers and images have made.
//!
//! They may be nested deeper than a path can name, and than `std::fs::remove_dir_all` has stack for. So the walk here
//! has no recursion and keeps one folder open. It follows no link, and enters no mount.

use std::collections::BTreeSet;
use std::ffi::{CStr, CString};
use std::os::fd::OwnedFd;
use std::path::Path;
use std::{fs, io};

use rustix::fs::{AtFlags, Dir, FileType, Mode, OFlags, ResolveFlags, Stat, fstat, openat2, statat, unlinkat};
use rustix::io::{Errno, Result};

const FOLDER: OFlags = OFlags::DIRECTORY.union(OFlags::NOFOLLOW).union(OFlags::CLOEXEC);

/// Deletes a folder, file or link, if there is one. A mount below it is left whole, and is an error.
pub fn remove(path: &Path) -> io::Result<()> {
    let unlink = |folder: &OwnedFd, name: &CStr, stat: &Stat| {
        unlinkat(folder, name, if is_folder(stat) { AtFlags::REMOVEDIR } else { AtFlags::empty() })
    };
    let removed = match rustix::fs::open(path, FOLDER, Mode::empty()) {
        Ok(root) => walk(root, unlink).and_then(|()| fs::remove_dir(path)),
        Err(Errno::NOTDIR | Errno::LOOP) => fs::remove_file(path),
        Err(error) => Err(error.into()),
    };
    removed.or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) })
}

/// The disk space of all that is below a folder. A file with several names counts once.
pub fn bytes_below(path: &Path) -> io::Result<u64> {
    let (mut bytes, mut linked) = (0, BTreeSet::new());
    walk(rustix::fs::open(path, FOLDER, Mode::empty())?, |_, _, stat| {
        if is_folder(stat) || stat.st_nlink == 1 || linked.insert(stat.st_ino) {
            bytes += stat.st_blocks.unsigned_abs() * 512;
        }
        Ok(())
    })?;
    Ok(bytes)
}

fn is_folder(stat: &Stat) -> bool {
    FileType::from_raw_mode(stat.st_mode) == FileType::Directory
}

/// A folder on the way down to the open one.
struct Level {
    inode: u64,
    /// The last of them is the one that has been entered.
    subfolders: Vec<(CString, Stat)>,
}

/// Visits each entry with the folder that holds it, and a folder after its content. What vanishes meanwhile is left out.
fn walk(root: OwnedFd, mut visit: impl FnMut(&OwnedFd, &CStr, &Stat) -> Result<()>) -> io::Result<()> {
    let mut visit = |folder: &OwnedFd, name: &CStr, stat: &Stat| match visit(folder, name, stat) {
        Err(Errno::NOENT) => Ok(()),
        visited => visited,
    };
    let step = |from: &OwnedFd, name: &CStr| openat2(from, name, FOLDER, Mode::empty(), ResolveFlags::NO_XDEV);
    let (mut level, mut above, mut open) = (read(&root, &mut visit)?, Vec::new(), root);
    loop {
        match level.subfolders.last().map(|(name, _)| step(&open, name)) {
            Some(Ok(child)) => {
                above.push(std::mem::replace(&mut level, read(&child, &mut visit)?));
                open = child;
                continue;
            }
            // It is a mount, or has been replaced.
            Some(Err(Errno::XDEV | Errno::NOENT | Errno::NOTDIR | Errno::LOOP)) => {}
            Some(Err(error)) => return Err(error.into()),
            None => {
                let Some(parent) = above.pop() else { return Ok(()) };
                (level, open) = (parent, step(&open, c"..")?);
                if fstat(&open)?.st_ino != level.inode {
                    return Err(io::Error::other("a folder was moved meanwhile"));
                }
            }
        }
        level.subfolders.pop().map_or(Ok(()), |(name, stat)| visit(&open, &name, &stat))?;
    }
}

/// Visits all that is not a folder.
fn read(folder: &OwnedFd, visit: &mut impl FnMut(&OwnedFd, &CStr, &Stat) -> Result<()>) -> Result<Level> {
    let mut level = Level { inode: fstat(folder)?.st_ino, subfolders: Vec::new() };
    for entry in Dir::read_from(folder)? {
        let entry = entry?;
        let name = entry.file_name();
        match statat(folder, name, AtFlags::SYMLINK_NOFOLLOW) {
            _ if name == c"." || name == c".." => {}
            Ok(stat) if is_folder(&stat) => level.subfolders.push((name.into(), stat)),
            Ok(stat) => visit(folder, name, &stat)?,
            Err(Errno::NOENT) => {}
            Err(error) => return Err(error),
        }
    }
    level.subfolders.shrink_to_fit();
    Ok(level)
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn a_file_counts_once_and_no_link_is_followed() {
        let scratch = tempfile::tempdir().unwrap();
        let [tree, outside] = ["tree", "outside"].map(|name| scratch.path().join(name));
        for folder in [&tree.join("a/b"), &tree.join("c"), &outside] {
            fs::create_dir_all(folder).unwrap();
            fs::write(folder.join("file"), vec![1; 1 << 20]).unwrap();
        }
        fs::hard_link(tree.join("c/file"), tree.join("a/twin")).unwrap();
        for link in [tree.join("a/out"), scratch.path().join("link")] {
            symlink(&outside, link).unwrap();
        }
        assert_eq!(bytes_below(&tree).unwrap() >> 20, 2);

        for name in ["tree", "link", "absent"] {
            remove(&scratch.path().join(name)).unwrap();
        }
        assert_eq!((fs::read_dir(&scratch).unwrap().count(), outside.join("file").exists()), (1, true));
    }
}
