use rustix::io::Errno;
use rustix::mount::{FsOpenFlags, fsopen};

use crate::{ErrorKind, Result, cgroup};

/// The first release with `mount_setattr`.
const OLDEST_KERNEL: (u32, u32) = (5, 12);

/// Checks, without changing anything, that this process can run containers. The error has the cause and the remedy.
pub fn preflight() -> Result<()> {
    obstacle().map_or(Ok(()), |obstacle| Err(ErrorKind::System.because(format!("{obstacle}, or pass --no-node"))))
}

fn obstacle() -> Option<String> {
    if !rustix::process::geteuid().is_root() {
        return Some("running containers needs root: use sudo".into());
    }
    let release = rustix::system::uname().release().to_string_lossy().into_owned();
    let mut numbers =
        release.split(|character: char| !character.is_ascii_digit()).map(|part| part.parse().unwrap_or(0));
    if (numbers.next()?, numbers.next()?) < OLDEST_KERNEL {
        let (major, minor) = OLDEST_KERNEL;
        return Some(format!("Linux {release} is too old for containers: upgrade to {major}.{minor} or later"));
    }
    match fsopen("overlay", FsOpenFlags::FSOPEN_CLOEXEC) {
        Err(Errno::NODEV) => Some("the kernel has no overlay file system: run `modprobe overlay`".into()),
        Err(error) => {
            Some(format!("this process may not mount ({error}): give it CAP_SYS_ADMIN, as a privileged container has"))
        }
        // Limits are then given up, and each pod is told.
        Ok(_) if muster_rootless::ids::own().are_confined() => None,
        Ok(_) => cgroup::obstacle(),
    }
}
