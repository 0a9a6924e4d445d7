//! Exec and attach, and the pipes and children that they share with containers.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::time::Duration;

use rustix::pipe::{PipeFlags, pipe_with};
use rustix::process::{Pid, PidfdFlags, Signal, WaitId, WaitIdOptions, kill_process_group, pidfd_open, waitid};
use tokio::task::JoinHandle;

use super::Node;
use super::serve::reply_with;
use crate::kernel::{Held, watch_descriptor};
use crate::launch::{Descriptors, Job, PidNamespace, Program, Task};
use crate::protocol::Attachment;
use crate::wire::Connection;
use crate::{ContainerId, Stdio};

/// How long to wait for a descriptor or memory that the kernel has just refused.
const SHORTAGE_PAUSE: Duration = Duration::from_millis(100);

/// A new process's standard streams. Those that nobody asked for are `/dev/null`.
pub struct Pipes {
    theirs: Vec<OwnedFd>,
    /// In order, those that were asked for. None with a terminal.
    pub ours: Vec<Held>,
}

impl Pipes {
    pub fn new(stdio: Stdio) -> io::Result<Self> {
        let mut pipes = Self { theirs: Vec::new(), ours: Vec::new() };
        for (wanted, is_input) in [(stdio.stdin, true), (stdio.stdout, false), (stdio.stderr, false)] {
            if wanted && !stdio.tty {
                let (read, write) = pipe_with(PipeFlags::CLOEXEC)?;
                let (theirs, ours) = if is_input { (read, write) } else { (write, read) };
                pipes.theirs.push(theirs);
                pipes.ours.push(ours.into());
            } else {
                pipes.theirs.push(open_null()?);
            }
        }
        Ok(pipes)
    }

    pub fn theirs(&self) -> [BorrowedFd<'_>; 3] {
        [0, 1, 2].map(|index| self.theirs[index].as_fd())
    }
}

fn open_null() -> io::Result<OwnedFd> {
    File::options().read(true).write(true).open("/dev/null").map(Into::into)
}

/// For a child that has not been reaped, whose pid cannot have gone to another.
pub fn open_process(pid: Pid) -> io::Result<OwnedFd> {
    Ok(pidfd_open(pid, PidfdFlags::empty())?)
}

pub async fn process_ended(process: &Held) {
    loop {
        if let Ok(watched) = watch_descriptor(process.0.clone())
            && watched.readable().await.is_ok()
        {
            return;
        }
        tokio::time::sleep(SHORTAGE_PAUSE).await;
    }
}

/// Reaps a child that has ended.
pub fn collect_exit_code(process: impl AsFd) -> i32 {
    let status =
        rustix::io::retry_on_intr(|| waitid(WaitId::PidFd(process.as_fd()), WaitIdOptions::EXITED)).ok().flatten();
    status
        .and_then(|status| status.exit_status().or(status.terminating_signal().map(|signal| 128 + signal)))
        .unwrap_or(255)
}

impl Node {
    /// Reaps a child when it ends, whether or not anyone waits for the code.
    pub(super) fn reap(self: &Arc<Self>, pid: i32) -> JoinHandle<i32> {
        self.state.lock().strays.insert(pid);
        let node = self.clone();
        tokio::spawn(async move {
            let process = loop {
                match Pid::from_raw(pid).map(open_process) {
                    Some(Ok(process)) => break Held::from(process),
                    _ => tokio::time::sleep(SHORTAGE_PAUSE).await,
                }
            };
            process_ended(&process).await;
            let mut state = node.state.lock();
            state.strays.remove(&pid);
            collect_exit_code(process)
        })
    }

    pub(super) async fn exec(
        self: &Arc<Self>,
        client: &Connection,
        id: ContainerId,
        command: Vec<String>,
        stdio: Stdio,
    ) -> io::Result<()> {
        let gate = self.gate.read().await;
        let launched = self.blocking(move |node| {
            let run = node.state.lock().run(&id)?;
            let shared = node.state.lock().shared(&id.sandbox)?.clone();
            let task = Task::Exec(Program { arguments: command, tty: stdio.tty, ..run.program.clone() });
            let (placement, oom_score_adjust) = (run.placement.clone(), run.oom_score_adjust);
            let job = Job { placement, pid_namespace: PidNamespace::Anchor, oom_score_adjust, task };
            let pipes = Pipes::new(stdio)?;
            let descriptors = Descriptors {
                stdio: pipes.theirs(),
                anchor: Some(run.process.as_fd()),
                namespaces: shared.namespaces(),
            };
            let launched = node.spawner.launch(&job, descriptors)?;
            let ends = launched.terminal.map_or(pipes.ours, |terminal| vec![terminal.into()]);
            Ok((launched.pid, node.reap(launched.pid.as_raw_nonzero().get()), ends))
        });
        let launched = launched.await;
        drop(gate);
        let (pid, exit_code, ends) = match launched {
            Ok(launched) => launched,
            Err(error) => return reply_with::<()>(client, Err(error)).await,
        };
        let finished = async {
            reply_with(client, Ok(((), ends))).await?;
            client.send(&exit_code.await?, &[]).await
        };
        tokio::select! {
            _ = finished => {}
            () = client.closed() => {}
        }
        let state = self.state.lock();
        if state.strays.contains(&pid.as_raw_nonzero().get()) {
            kill_process_group(pid, Signal::KILL)?;
        }
        Ok(())
    }

    pub(super) async fn attach(&self, client: &Connection, id: &ContainerId, wants_input: bool) -> io::Result<()> {
        let run = self.state.lock().run(id);
        let run = match run {
            Ok(run) => run,
            Err(error) => return reply_with::<()>(client, Err(error)).await,
        };
        // With `stdin_once` the client gets the only copy, so the input ends when it lets go.
        let input = match self.state.lock().container(id) {
            Ok(container) if wants_input && run.stdin_once => container.input.take(),
            Ok(container) if wants_input => container.input.clone(),
            _ => None,
        };
        let tty = run.program.tty;
        let attachment = Attachment { from: run.progress.borrow().logged, tty, stdin: input.is_some() };
        let hang_up = tty && run.stdin_once && input.is_some();
        let ends = Vec::from_iter(input.or_else(|| run.outputs.first().filter(|_| tty).cloned()));
        reply_with(client, Ok((attachment, ends))).await?;
        tokio::select! {
            code = run.exit_code() => client.send(&code, &[]).await,
            // A terminal stays open for the log's sake, so its end has to be told.
            () = client.closed() => if hang_up { crate::kernel::send_signal(&run.process, libc::SIGHUP) } else { Ok(()) },
        }
    }
}
