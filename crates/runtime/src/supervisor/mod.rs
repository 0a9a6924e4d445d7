//! The one process of a node that outlives `muster up`.

mod container;
mod exec;
mod handover;
mod output;
mod sandbox;
mod serve;
mod state;

use std::collections::BTreeMap;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};

use anyhow::Context;
use parking_lot::Mutex;
use rustix::fs::inotify;
use rustix::mount::MountFlags;
use tokio::sync::{RwLock, broadcast, mpsc};

use self::state::State;
use crate::cgroup::Cgroups;
use crate::kernel::{self, watch_descriptor};
use crate::launch::Spawner;
use crate::layout::Layout;
use crate::protocol::{SOCKET, executable_identity};
use crate::wire::Connection;
use crate::{ContainerId, Exit, Result, mounts};

/// The executable is started as `muster supervise DATA_DIR`, and must then call [`supervise`].
pub const SUPERVISOR_COMMAND: &str = "supervise";
/// Its death would take every container with it.
const OOM_SCORE_ADJUST: &str = "-999";

struct Node {
    layout: Layout,
    cgroups: Cgroups,
    spawner: Spawner,
    executable: Mutex<String>,
    state: Mutex<State>,
    /// Changes hold it shared. A listing or an ending holds it alone, and so sees none half done.
    gate: RwLock<()>,
    /// Orders the changes to one sandbox.
    turns: Mutex<BTreeMap<String, Weak<tokio::sync::Mutex<()>>>>,
    /// `None` sends the subscribers away, to come back and start over.
    exits: broadcast::Sender<Option<(ContainerId, Exit)>>,
}

enum Ending {
    Upgrade(OwnedFd),
    ShutDown,
}

/// Runs the supervisor until `Runtime::shut_down`. Call it before the process has a second thread.
///
/// `services` gets the data folder, and its future runs on the supervisor's tokio runtime for as long as that lives.
/// An upgrade drops the future, and calls the new executable's `services`.
pub fn supervise<F>(data_dir: &Path, services: impl Fn(PathBuf) -> F) -> Result<()>
where
    F: Future<Output = ()> + Send + 'static,
{
    let node = Arc::new(Node::boot(data_dir)?);
    loop {
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(2)
            .max_blocking_threads(16)
            .thread_name("muster")
            .enable_all()
            .build()
            .context("cannot start the supervisor's threads")?;
        // The caller's connection stays open until this process ends or is replaced.
        let (ending, _caller) = runtime.block_on(async {
            tokio::spawn(services(node.layout.data_dir().into()));
            node.run().await
        })?;
        let Ending::Upgrade(executable) = ending else {
            crate::launch::discard(node.spawner.pid);
            runtime.shutdown_background();
            return Ok(());
        };
        drop(runtime);
        eprintln!("cannot upgrade: {:#}", handover::replace_process(&node, &executable));
    }
}

impl Node {
    #[allow(unsafe_code)]
    fn boot(data_dir: &Path) -> anyhow::Result<Self> {
        anyhow::ensure!(
            std::fs::read_dir("/proc/self/task")?.count() == 1,
            "the supervisor must start without threads"
        );
        let upgraded = handover::is_pending();
        if !upgraded {
            rustix::process::setsid().context("the supervisor is started by `muster up`, not by hand")?;
            // SAFETY: nothing has been opened yet, so these were leaked by whoever started muster.
            unsafe { kernel::close_all_but(None) }?;
        }
        // Threads would each get a heap of their own, which costs more memory than their little work is worth.
        #[cfg(target_env = "gnu")]
        // SAFETY: sets a tunable, before there are threads.
        unsafe {
            libc::mallopt(libc::M_ARENA_MAX, 1)
        };
        rustix::thread::set_name(c"muster")?;
        rustix::process::umask(rustix::fs::Mode::from_raw_mode(0o022));
        kernel::reset_signals();
        kernel::ignore_signal(libc::SIGPIPE);
        kernel::raise_file_limit();
        let _ = std::fs::write("/proc/self/oom_score_adj", OOM_SCORE_ADJUST);
        // SAFETY: checked above. It comes before any state is read, so that no container is forked with another's secrets.
        let spawner = unsafe { Spawner::fork() }?;

        let layout = Layout::create(data_dir)?;
        let cgroups = Cgroups::find(&layout)?;
        let state = if upgraded {
            handover::receive()?
        } else {
            // Whatever an earlier supervisor left running has lost its pipes and its parent.
            cgroups.remove_pods()?;
            mounts::unmount_below(&[&layout.root()])?;
            cgroups.create_top()?;
            mounts::ensure_tmpfs(&layout.memory(), MountFlags::NODEV | MountFlags::NOSUID, "mode=700")?;
            State::load(&layout)
        };
        Ok(Self {
            layout,
            cgroups,
            spawner,
            executable: Mutex::new(executable_identity(Path::new("/proc/self/exe"))?),
            state: Mutex::new(state),
            gate: RwLock::default(),
            turns: Mutex::default(),
            exits: broadcast::channel(256).0,
        })
    }

    async fn run(self: &Arc<Self>) -> anyhow::Result<(Ending, Option<std::os::unix::net::UnixStream>)> {
        let listener = UnixListener::from(std::io::stdin().as_fd().try_clone_to_owned()?);
        listener.set_nonblocking(true)?;
        let listener = tokio::net::UnixListener::from_std(listener)?;
        self.resume_watching();

        let (sender, mut endings) = mpsc::channel::<(Ending, Connection)>(1);
        let (ending, caller) = tokio::select! {
            Some((ending, caller)) = endings.recv() => (ending, Some(caller.0.into_std()?)),
            Ok(()) = self.socket_deleted() => (Ending::ShutDown, None),
            never = self.accept(&listener, sender) => match never {},
        };
        // Nothing changes from here on. Should an upgrade fail, the next run starts with an open gate.
        let _alone = self.gate.write().await;
        if let Ending::ShutDown = ending {
            let sandboxes = Vec::from_iter(self.state.lock().sandboxes.keys().cloned());
            futures_util::future::join_all(sandboxes.iter().map(|id| self.stop_sandbox(id))).await;
            mounts::unmount_below(&[&self.layout.root()])?;
            if caller.is_none() {
                self.cgroups.leave_shelter().and_then(|()| self.cgroups.remove_all())?;
            }
        }
        Ok((ending, caller))
    }

    fn resume_watching(self: &Arc<Self>) {
        let (running, strays) = {
            let state = self.state.lock();
            (Vec::from_iter(state.running().map(|(id, run)| (id.clone(), run.clone()))), state.strays.clone())
        };
        running.into_iter().for_each(|(id, run)| self.watch(id, run));
        let spawner = self.spawner.pid.as_raw_nonzero().get();
        strays.into_iter().filter(|&pid| pid != spawner).for_each(|pid| drop(self.reap(pid)));

        let (node, ended) = (self.clone(), self.reap(spawner));
        tokio::spawn(async move {
            // Only a fresh image of this process can fork another, so ask for an upgrade.
            if ended.await.is_ok() {
                node.executable.lock().clear();
                let _ = node.exits.send(None);
            }
        });
        let node = self.clone();
        tokio::task::spawn_blocking(move || {
            if let Err(error) = node.cgroups.shelter(&[std::process::id() as i32, spawner]) {
                eprintln!("cannot leave the starter's cgroup: {error:#}");
            }
        });
    }

    /// With its data folder deleted, nobody could ever reach these containers again.
    async fn socket_deleted(&self) -> anyhow::Result<()> {
        let events = watch_descriptor(inotify::init(inotify::CreateFlags::CLOEXEC)?)?;
        inotify::add_watch(&events, self.layout.root(), inotify::WatchFlags::DELETE)?;
        while self.layout.root().join(SOCKET).exists() {
            events
                .async_io(tokio::io::Interest::READABLE, |events| Ok(rustix::io::read(events, &mut [0; 1024])?))
                .await?;
        }
        Ok(())
    }

    /// Runs a change to one sandbox, after those that came before it.
    async fn change<T>(&self, sandbox: &str, work: impl Future<Output = Result<T>>) -> Result<T> {
        let turn = {
            let mut turns = self.turns.lock();
            turns.retain(|_, turn| turn.strong_count() > 0);
            let turn = turns.get(sandbox).and_then(Weak::upgrade).unwrap_or_default();
            turns.insert(sandbox.into(), Arc::downgrade(&turn));
            turn
        };
        let _held = (self.gate.read().await, turn.lock().await);
        work.await
    }

    async fn blocking<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Arc<Self>) -> anyhow::Result<T> + Send + 'static,
    ) -> Result<T> {
        let node = self.clone();
        Ok(kernel::blocking(move || work(&node)).await?)
    }
}
