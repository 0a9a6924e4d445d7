//! Starts processes in containers.
//!
//! The supervisor has threads, so it does not fork. It hands a socket to the spawner, which was forked before there
//! were any. The spawner forks a helper, which reads the job from that socket, enters the cgroups and the PID
//! namespace, and forks the process itself. Both are children of the supervisor, and the spawner never sees a job.
#![allow(unsafe_code)]

mod capabilities;
mod identity;
mod process;
mod rootfs;
mod seccomp;

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use anyhow::Context;
use parking_lot::Mutex;
use rustix::process::{DumpableBehavior, Pid, Signal, WaitOptions, kill_process, set_dumpable_behavior, waitpid};
use rustix::thread::{ThreadNameSpaceType, move_into_thread_name_spaces};
use serde::{Deserialize, Serialize};

pub use self::capabilities::capability_set;
pub use self::identity::WantedUser;
pub use self::process::{Program, Task};
pub use self::rootfs::Root;
use crate::cgroup::Placement;
use crate::kernel::{close_all_but, exit_now, fork_sibling, reset_signals};
use crate::{Error, ErrorKind, Result, User, wire};

/// A volume on an unresponsive file server can hold a start for ever.
const START_TIMEOUT: Duration = Duration::from_secs(120);

#[derive(Serialize, Deserialize)]
pub struct Job {
    pub placement: Placement,
    pub pid_namespace: PidNamespace,
    pub oom_score_adjust: i32,
    pub task: Task,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum PidNamespace {
    New,
    Host,
    /// That of [`Descriptors::anchor`].
    Anchor,
}

pub struct Descriptors<T> {
    /// A terminal replaces them.
    pub stdio: [T; 3],
    /// The pidfd of a process whose namespaces are joined.
    pub anchor: Option<T>,
    pub namespaces: Vec<T>,
}

pub struct Launched {
    /// A child of the supervisor, which has to reap it.
    pub pid: Pid,
    pub user: User,
    pub terminal: Option<OwnedFd>,
}

/// The socket closes when the program starts.
#[derive(Serialize, Deserialize)]
enum Report {
    Helper(i32),
    Process(i32),
    /// Comes with the terminal, if any.
    Ready(User),
    Failed(Error),
}

pub struct Spawner {
    socket: Mutex<UnixStream>,
    pub pid: Pid,
}

impl Spawner {
    /// # Safety
    /// The process must have a single thread.
    pub unsafe fn fork() -> anyhow::Result<Self> {
        let (ours, theirs) = UnixStream::pair()?;
        // SAFETY: the caller has no other thread.
        let pid = crate::kernel::checked(unsafe { libc::fork() }.into()).context("cannot fork the spawner")?;
        match Pid::from_raw(pid as i32) {
            Some(pid) => Ok(Self { socket: Mutex::new(ours), pid }),
            None => exit_now(i32::from(spawn_helpers(&theirs).is_err())),
        }
    }

    /// Blocks until the program runs.
    pub fn launch(&self, job: &Job, descriptors: Descriptors<BorrowedFd<'_>>) -> Result<Launched> {
        let Descriptors { stdio, anchor, namespaces } = descriptors;
        let descriptors = Vec::from_iter(stdio.into_iter().chain(anchor).chain(namespaces));
        let socket = self.open_channel().context("cannot reach the spawner")?;
        // A helper that has failed says why below.
        let _ = wire::send(&socket, job, &descriptors);

        let (mut helper, mut process, mut ready, mut failure) = (None, None, None, None);
        loop {
            match wire::receive(&socket) {
                Ok((Report::Helper(pid), _)) => helper = Pid::from_raw(pid),
                Ok((Report::Process(pid), _)) => process = Pid::from_raw(pid),
                Ok((Report::Ready(user), mut terminal)) => ready = Some((user, terminal.pop())),
                Ok((Report::Failed(error), _)) => failure = Some(error),
                Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => break,
                Err(error) => {
                    failure.get_or_insert(ErrorKind::System.because(format!("the start did not finish: {error}")));
                    break;
                }
            }
        }
        helper.into_iter().for_each(discard);
        match (process, ready, failure) {
            (Some(pid), Some((user, terminal)), None) => Ok(Launched { pid, user, terminal }),
            (process, _, failure) => {
                process.into_iter().for_each(discard);
                let killed = "the process was killed before its program started: is its memory limit too low?";
                Err(failure.unwrap_or_else(|| ErrorKind::Start.because(killed)))
            }
        }
    }

    fn open_channel(&self) -> io::Result<UnixStream> {
        let (ours, theirs) = UnixStream::pair()?;
        ours.set_read_timeout(Some(START_TIMEOUT))?;
        wire::send(&*self.socket.lock(), &(), &[theirs.as_fd()])?;
        Ok(ours)
    }
}

/// Ends and reaps a child.
pub fn discard(pid: Pid) {
    let _ = kill_process(pid, Signal::KILL);
    let _ = rustix::io::retry_on_intr(|| waitpid(Some(pid), WaitOptions::empty()));
}

/// The spawner's whole life. It ends when the supervisor does, or is upgraded.
fn spawn_helpers(supervisor: &UnixStream) -> anyhow::Result<()> {
    // SAFETY: this process never returns to the code that owns the other descriptors.
    unsafe { close_all_but(Some(supervisor.as_fd())) }?;
    let null = File::open("/dev/null")?;
    rustix::stdio::dup2_stdin(&null).and(rustix::stdio::dup2_stdout(&null))?;
    drop(null);
    reset_signals();
    // Read now, since the processes need them after they have left this `/proc`.
    muster_rootless::ids::own();
    // Until it runs its program, a new process must be closed to the others in its container.
    set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    loop {
        let ((), mut descriptors) = wire::receive(supervisor)?;
        let Some(socket) = descriptors.pop() else { continue };
        // SAFETY: the spawner has one thread.
        let report = match unsafe { fork_sibling(0, None) } {
            Ok(Some(pid)) => Report::Helper(pid),
            Ok(None) => finish(&socket, || help(&socket)),
            Err(error) => Report::Failed(ErrorKind::System.because(format!("cannot fork: {error}"))),
        };
        let _ = wire::send(&socket, &report, &[]);
    }
}

/// Runs the rest of a forked process's life, which must not unwind into the code that it was copied from.
fn finish(socket: &OwnedFd, work: impl FnOnce() -> anyhow::Result<()>) -> ! {
    if let Ok(Err(error)) = std::panic::catch_unwind(std::panic::AssertUnwindSafe(work)) {
        let _ = wire::send(socket, &Report::Failed(ErrorKind::Start.wrap(error)), &[]);
    }
    exit_now(0)
}

fn help(socket: &OwnedFd) -> anyhow::Result<()> {
    let (job, received): (Job, _) = wire::receive(socket)?;
    let mut received = received.into_iter();
    let mut next = || received.next().context("a descriptor is missing");
    let stdio = [next()?, next()?, next()?];
    let anchor = (job.pid_namespace == PidNamespace::Anchor).then(next).transpose()?;
    let descriptors = Descriptors { stdio, anchor, namespaces: received.collect() };

    // Lowering it takes a capability that muster lacks when it runs in a container itself.
    let _ = std::fs::write("/proc/self/oom_score_adj", job.oom_score_adjust.to_string());
    descriptors.anchor.iter().try_for_each(|anchor| join(anchor, ThreadNameSpaceType::PROCESS_ID))?;
    let cgroup = job.placement.enter()?;
    let flags = if job.pid_namespace == PidNamespace::New { libc::CLONE_NEWPID } else { 0 };
    // SAFETY: a helper has one thread.
    let forked = unsafe { fork_sibling(flags, cgroup.as_ref().map(AsFd::as_fd)) }.context("cannot fork")?;
    drop(cgroup);
    match forked {
        Some(pid) => Ok(wire::send(socket, &Report::Process(pid), &[])?),
        None => finish(socket, || process::run(job, descriptors, socket)),
    }
}

fn join(anchor: &OwnedFd, kinds: ThreadNameSpaceType) -> anyhow::Result<()> {
    match move_into_thread_name_spaces(anchor.as_fd(), kinds) {
        Err(rustix::io::Errno::SRCH) => Err(ErrorKind::NotFound.because("the container is not running").into()),
        joined => joined.context("cannot enter the container's namespaces"),
    }
}
