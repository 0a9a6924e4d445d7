//! Finds, starts, upgrades and ends the supervisor.

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use rustix::mount::{OpenTreeFlags, open_tree};
use serde::de::DeserializeOwned;
use tokio::net::UnixStream;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep};

use crate::cgroup::Cgroups;
use crate::kernel::{blocking, descriptor_path, set_mount_attributes};
use crate::layout::Layout;
use crate::protocol::{Greeting, Request, SOCKET, VERSION, executable_identity, namespace_identity};
use crate::wire::Connection;
use crate::{Event, Result, SUPERVISOR_COMMAND, mounts};

/// How long a supervisor that is on its way out may hold the lock.
const TAKEOVER_TIMEOUT: Duration = Duration::from_secs(30);
const LOG: &str = "supervisor.log";

pub struct Supervisor {
    layout: Layout,
    /// The socket is reached through this, since its own path may be too long for a socket address.
    folder: File,
    executable: PathBuf,
}

enum Found {
    Running(Connection),
    /// With the lock, which a supervisor holds all its life.
    Absent(File),
}

impl Supervisor {
    pub fn new(layout: &Layout, executable: PathBuf) -> anyhow::Result<Self> {
        Ok(Self { layout: layout.clone(), folder: File::open(layout.root())?, executable })
    }

    pub async fn call<T: DeserializeOwned>(&self, request: &Request) -> Result<(T, Vec<OwnedFd>, Connection)> {
        let exchange = async {
            let connection = self.connect().await?;
            connection.send(request, &[]).await?;
            io::Result::Ok((connection.receive::<Result<T>>().await?, connection))
        };
        let ((reply, descriptors), connection) = exchange.await.context("cannot reach the node's supervisor")?;
        Ok((reply?, descriptors, connection))
    }

    fn socket(&self) -> PathBuf {
        descriptor_path(&self.folder).join(SOCKET)
    }

    async fn connect(&self) -> io::Result<Connection> {
        UnixStream::connect(self.socket()).await.map(Connection)
    }

    async fn find(&self) -> anyhow::Result<Found> {
        let deadline = Instant::now() + TAKEOVER_TIMEOUT;
        loop {
            if let Ok(connection) = self.connect().await {
                return Ok(Found::Running(connection));
            }
            let lock = File::open(descriptor_path(&self.folder))?;
            if lock.try_lock().is_ok() {
                return Ok(Found::Absent(lock));
            }
            ensure!(
                Instant::now() < deadline,
                "a supervisor holds {} but does not answer",
                self.layout.root().display()
            );
            sleep(Duration::from_millis(5)).await;
        }
    }

    /// A mount of just the executable that is read-only, and attached nowhere, so that nobody can change that.
    /// Containers are forked from the supervisor, and this is all that their `/proc/self/exe` can lead to.
    fn protected_executable(&self) -> anyhow::Result<OwnedFd> {
        let flags = OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC;
        let mount = open_tree(rustix::fs::CWD, &self.executable, flags).context("cannot mount muster's executable")?;
        set_mount_attributes(&mount, libc::MOUNT_ATTR_RDONLY, 0, false)?;
        Ok(mount)
    }

    /// The socket is made here and inherited, so it can be connected to at once.
    fn start(&self, lock: File, executable: &OwnedFd) -> anyhow::Result<()> {
        mounts::remove_tree(&self.socket())?;
        let listener = UnixListener::bind(self.socket()).context("cannot make the supervisor's socket")?;
        // It may say why the last one died.
        let log = self.layout.root().join(LOG);
        if fs::metadata(&log).is_ok_and(|file| file.len() > 0) {
            _ = fs::rename(&log, log.with_added_extension("1"));
        }
        let mut child = tokio::process::Command::new(descriptor_path(executable))
            .arg0("muster")
            .arg(SUPERVISOR_COMMAND)
            .arg(self.layout.data_dir())
            .env_clear()
            .current_dir("/")
            .stdin(OwnedFd::from(listener))
            .stdout(lock)
            .stderr(File::create(log)?)
            .spawn()
            .context("cannot start the supervisor")?;
        tokio::spawn(async move { child.wait().await });
        Ok(())
    }

    /// Ends with a supervisor that runs our executable, and its stream of exits.
    async fn greet(&self) -> anyhow::Result<Connection> {
        let mut launched = None;
        for _ in 0..4 {
            let connection = match self.find().await? {
                Found::Running(connection) => connection,
                Found::Absent(_) if launched.is_some() => break,
                Found::Absent(lock) => {
                    self.start(lock, launched.insert(self.protected_executable()?))?;
                    continue;
                }
            };
            let hello = async {
                connection.send(&Request::Hello, &[]).await?;
                connection.receive::<Result<Greeting>>().await
            };
            let Ok((Ok(greeting), _)) = hello.await else { continue };
            ensure!(
                greeting.namespaces == namespace_identity()?,
                "this data folder's containers run in another mount or network namespace: run `muster down` first"
            );
            ensure!(greeting.version <= VERSION, "a newer muster runs these containers: run `muster down` first");
            if greeting.executable == executable_identity(&self.executable)? {
                // Now that it runs, no container can start it again by naming `/proc/self/exe` as its program.
                launched.map(|mount| set_mount_attributes(mount, libc::MOUNT_ATTR_NOEXEC, 0, false)).transpose()?;
                return Ok(connection);
            }
            let upgrade = self.connect().await?;
            upgrade.send(&Request::Upgrade, &[launched.insert(self.protected_executable()?).as_fd()]).await?;
            upgrade.closed().await;
        }
        let log = fs::read_to_string(self.layout.root().join(LOG)).unwrap_or_default();
        bail!("the supervisor did not start: {}", log.lines().last().unwrap_or("it gave no reason"))
    }
}

/// What happens to containers. While this lives, a supervisor that dies is replaced.
pub struct Events(mpsc::Receiver<Event>);

impl Events {
    pub(super) async fn subscribe(supervisor: Arc<Supervisor>) -> anyhow::Result<Self> {
        let connection = supervisor.greet().await?;
        let (sender, receiver) = mpsc::channel(256);
        tokio::spawn(async move {
            tokio::select! {
                biased;
                () = sender.closed() => {}
                () = relay(&supervisor, connection, &sender) => {}
            }
        });
        Ok(Self(receiver))
    }

    /// Safe to cancel.
    pub async fn next(&mut self) -> Event {
        match self.0.recv().await {
            Some(event) => event,
            None => std::future::pending().await,
        }
    }
}

async fn relay(supervisor: &Supervisor, mut connection: Connection, sender: &mpsc::Sender<Event>) {
    loop {
        while let Ok(((id, exit), _)) = connection.receive().await {
            let _ = sender.send(Event::Exited(id, exit)).await;
        }
        let mut pause = Duration::from_millis(100);
        connection = loop {
            match supervisor.greet().await {
                Ok(connection) => break connection,
                Err(error) => tracing::error!("{error:#}"),
            }
            sleep(pause).await;
            pause = (pause * 2).min(TAKEOVER_TIMEOUT);
        };
        let _ = sender.send(Event::Reset).await;
    }
}

pub async fn shut_down(data_dir: &Path) -> anyhow::Result<()> {
    if !data_dir.join("runtime").is_dir() {
        return Ok(());
    }
    let layout = Layout::create(data_dir)?;
    let supervisor = Supervisor::new(&layout, PathBuf::new())?;
    let lock = loop {
        match supervisor.find().await? {
            Found::Absent(lock) => break lock,
            Found::Running(connection) => {
                // If this fails, it has died by itself.
                let _ = connection.send(&Request::ShutDown, &[]).await;
                connection.closed().await;
            }
        }
    };
    blocking(move || {
        let _lock = lock;
        Cgroups::find(&layout)?.remove_all()?;
        mounts::unmount_below(&[&layout.root()])?;
        mounts::remove_tree(&layout.root().join(SOCKET))
    })
    .await
}
