//! What a new process does between its fork and its program.

use std::collections::BTreeMap;
use std::ffi::CString;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::{fs, io, ptr};

use anyhow::{Context, bail};
use muster_rootless::ids;
use rustix::fs::{FileType, Mode, OFlags, Uid};
use rustix::process::{Signal, set_parent_process_death_signal};
use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, unlockpt};
use rustix::stdio::{dup2_stderr, dup2_stdin, dup2_stdout};
use rustix::thread::{ThreadNameSpaceType, move_into_link_name_space};
use serde::{Deserialize, Serialize};

use super::identity::WantedUser;
use super::rootfs::{self, Root};
use super::{Descriptors, Job, Report, capabilities, join, seccomp};
use crate::cgroup::Group;
use crate::kernel::{close_all_but, ignore_signal};
use crate::{User, wire};

#[derive(Serialize, Deserialize)]
pub enum Task {
    Container(Box<Root>, Program),
    /// In the pod's namespaces, and those that the anchor has to itself.
    Exec(Program),
    /// The first process of a PID namespace that containers share, which the kernel ends with it.
    Hold,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Program {
    pub arguments: Vec<String>,
    pub environment: BTreeMap<String, String>,
    pub working_dir: String,
    pub user: WantedUser,
    pub capabilities: u64,
    pub no_new_privileges: bool,
    pub seccomp: bool,
    pub tty: bool,
}

pub fn run(job: Job, descriptors: Descriptors<OwnedFd>, socket: &OwnedFd) -> anyhow::Result<()> {
    let Descriptors { stdio, anchor, namespaces } = descriptors;
    rustix::process::setsid()?;
    for namespace in namespaces {
        move_into_link_name_space(namespace.as_fd(), None).context("cannot enter the pod's namespaces")?;
    }
    rustix::process::umask(Mode::empty());
    // With no cgroup, the next supervisor could not find what a dead one left running.
    let death_signal = matches!(job.placement.group, Group::Absent).then_some(Signal::KILL);
    let (program, (user, home)) = match job.task {
        Task::Container(root, program) => {
            let entered = rootfs::enter(&root)?;
            let account = program.user.resolve()?;
            entered.furnish(&program.working_dir)?;
            (program, account)
        }
        Task::Exec(program) => {
            let anchor = anchor.as_ref().context("no container to enter")?;
            join(anchor, ThreadNameSpaceType::MOUNT | ThreadNameSpaceType::CONTROL_GROUP)?;
            let account = program.user.resolve()?;
            (program, account)
        }
        Task::Hold => return hold(socket, death_signal),
    };
    drop(anchor);
    rustix::process::umask(Mode::from_raw_mode(0o022));
    let entered = rootfs::open(Path::new(&program.working_dir), OFlags::PATH).and_then(rustix::process::fchdir);
    entered.with_context(|| format!("cannot enter the working directory {:?}", program.working_dir))?;

    let terminal = if program.tty { Some(open_terminal(&user).context("cannot open a terminal")?) } else { None };
    if terminal.is_none() {
        let [input, output, errors] = stdio.map(|end| adopt(end, &user).context("cannot set up the standard streams"));
        install_stdio([&input?, &output?, &errors?])?;
    }
    // SAFETY: takes no memory. A keyring of its own keeps the container from the host session's keys.
    unsafe { libc::syscall(libc::SYS_keyctl, libc::KEYCTL_JOIN_SESSION_KEYRING, 0usize) };
    let groups = capabilities::make_room_for(&user).with_context(|| format!("cannot map user {}", user.uid))?;
    if program.seccomp {
        seccomp::install(program.capabilities).context("cannot install the seccomp filter")?;
    }
    capabilities::become_user(&user, groups.as_deref(), program.capabilities, program.no_new_privileges)?;
    set_parent_process_death_signal(death_signal)?;
    wire::send(socket, &Report::Ready(user), &Vec::from_iter(terminal.iter().map(AsFd::as_fd)))?;
    drop(terminal);
    // SAFETY: nothing but the socket is used or dropped from here on.
    unsafe { close_all_but(Some(socket.as_fd())) }?;
    execute(program, home)
}

/// Has nothing, should a container that may trace it take it over.
fn hold(socket: &OwnedFd, death_signal: Option<Signal>) -> anyhow::Result<()> {
    let nobody = User { uid: ids::own().user(65535), gid: ids::own().group(65535), groups: Vec::new() };
    install_stdio([&OwnedFd::from(io::pipe()?.0); 3])?;
    rootfs::enter_empty()?;
    rustix::thread::set_name(c"pause")?;
    // The kernel then reaps the orphans that come to it.
    ignore_signal(libc::SIGCHLD);
    capabilities::become_user(&nobody, ids::own().may_set_groups.then_some(&[]), 0, true)?;
    set_parent_process_death_signal(death_signal)?;
    wire::send(socket, &Report::Ready(nobody), &[])?;
    // SAFETY: the loop below never ends, and uses no descriptor.
    unsafe { close_all_but(None) }?;
    loop {
        rustix::event::pause();
    }
}

/// So that the user can open `/dev/stdout`.
fn give(end: &OwnedFd, user: &User) -> io::Result<()> {
    Ok(rustix::fs::fchown(end, Some(Uid::from_raw_unchecked(ids::own().user(user.uid))), None)?)
}

/// Swaps the host's `/dev/null`, whose mode root could change through the descriptor, for the container's.
fn adopt(end: OwnedFd, user: &User) -> io::Result<OwnedFd> {
    let given = rustix::fs::fstat(&end)?;
    if FileType::from_raw_mode(given.st_mode) == FileType::Fifo {
        return give(&end, user).map(|()| end);
    }
    // It is opened with more rights than the container has, so nothing else may stand in for it.
    let null = rootfs::open(Path::new("/dev/null"), OFlags::RDWR | OFlags::NOCTTY)?;
    let genuine = rustix::fs::fstat(&null)?.st_rdev == given.st_rdev;
    if genuine { Ok(null) } else { Err(io::Error::other("the container has replaced /dev/null")) }
}

fn install_stdio([input, output, errors]: [&OwnedFd; 3]) -> io::Result<()> {
    Ok(dup2_stdin(input).and(dup2_stdout(output)).and(dup2_stderr(errors))?)
}

/// From the container's own `/dev/pts`, where programs look for its name. Returns the master.
fn open_terminal(user: &User) -> io::Result<OwnedFd> {
    let master = rootfs::open(Path::new("/dev/pts/ptmx"), OFlags::RDWR | OFlags::NOCTTY | OFlags::NONBLOCK)?;
    unlockpt(&master)?;
    let terminal = ioctl_tiocgptpeer(&master, OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC)?;
    rustix::process::ioctl_tiocsctty(&terminal)?;
    give(&terminal, user)?;
    install_stdio([&terminal; 3])?;
    Ok(master)
}

/// Returns only if it fails.
fn execute(program: Program, home: String) -> anyhow::Result<()> {
    let Program { arguments, mut environment, tty, .. } = program;
    environment.entry("HOME".into()).or_insert(home);
    if tty {
        environment.entry("TERM".into()).or_insert("xterm".into());
    }
    let name = arguments.first().context("no command specified")?;
    let path = CString::new(
        find_program(name, environment.get("PATH").map_or("", String::as_str))?.into_os_string().into_vec(),
    )?;
    let variables = environment.iter().map(|(name, value)| {
        CString::new(format!("{name}={value}")).ok().with_context(|| format!("the variable {name:?} holds a NUL byte"))
    });
    let variables = variables.collect::<anyhow::Result<Vec<_>>>()?;
    let arguments = arguments.iter().map(|text| CString::new(&**text).ok().context("an argument holds a NUL byte"));
    let arguments = arguments.collect::<anyhow::Result<Vec<_>>>()?;
    // Muster's allocator turns them off, and the program would inherit that.
    rustix::thread::disable_transparent_huge_pages(false).context("cannot allow huge pages")?;
    let pointers = |strings: &[CString]| Vec::from_iter(strings.iter().map(|text| text.as_ptr()).chain([ptr::null()]));
    // SAFETY: both lists end in null, and point to strings that outlive the call.
    unsafe { libc::execve(path.as_ptr(), pointers(&arguments).as_ptr(), pointers(&variables).as_ptr()) };
    bail!("exec: {name:?}: {}", io::Error::last_os_error().to_string().to_lowercase())
}

fn find_program(name: &str, search_path: &str) -> anyhow::Result<PathBuf> {
    if name.contains('/') {
        return Ok(name.into());
    }
    let runnable =
        |path: &PathBuf| fs::metadata(path).is_ok_and(|it| it.is_file() && it.permissions().mode() & 0o111 != 0);
    let found = search_path.split(':').map(|folder| Path::new(folder).join(name)).find(runnable);
    found.with_context(|| format!("exec: {name:?}: executable file not found in $PATH"))
}
