//! The caller's side: each call is one connection to the supervisor.

mod connect;
mod disk;
mod logs;
mod pipe;
mod session;

use std::collections::BTreeSet;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Context;
use muster_images::{Images, Mirror};
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};
use serde::de::DeserializeOwned;
use tokio::net::{TcpSocket, TcpStream};

pub use self::connect::Events;
use self::connect::Supervisor;
pub use self::session::{Output, Session, Terminal};
use crate::cgroup::Cgroups;
use crate::kernel::{blocking, on_own_thread};
use crate::layout::Layout;
use crate::protocol::{Request, SandboxEntry};
use crate::{Container, ContainerId, ContainerSpec, Resources, Result, Sandbox, SandboxSpec, Usage, Volumes};

#[derive(Clone, Debug, Default)]
pub struct Settings {
    pub data_dir: PathBuf,
    pub mirrors: Vec<Mirror>,
    /// The program whose [`SUPERVISOR_COMMAND`](crate::SUPERVISOR_COMMAND) calls [`supervise`](crate::supervise), and
    /// from which the built-in image is made. This process's own by default.
    pub executable: Option<PathBuf>,
}

/// A cheap handle. Calls may run in parallel, but those that change one sandbox should not overlap with its removal.
#[derive(Clone)]
pub struct Runtime {
    supervisor: Arc<Supervisor>,
    cgroups: Arc<Cgroups>,
    layout: Layout,
    images: Images,
    volumes: Volumes,
}

impl Runtime {
    /// Finds the node's supervisor, upgrading it if it runs another executable, or starts one.
    /// The events begin before this returns, so a `list` after it misses nothing.
    pub async fn open(settings: Settings) -> Result<(Self, Events)> {
        crate::preflight()?;
        crate::kernel::raise_file_limit();
        let layout = Layout::create(&settings.data_dir)?;
        // The link leads to the mount that this process started from, which another mount namespace cannot copy.
        let own = if muster_rootless::has_entered() { std::env::current_exe().ok() } else { None };
        let executable = settings.executable.or(own).unwrap_or_else(|| "/proc/self/exe".into());
        let supervisor = Arc::new(Supervisor::new(&layout, executable.clone())?);
        let events = Events::subscribe(supervisor.clone()).await?;
        let images = Images::new(layout.data_dir(), settings.mirrors, executable);
        let cgroups = Arc::new(Cgroups::find(&layout)?);
        Ok((Self { supervisor, cgroups, volumes: Volumes::new(layout.clone()), layout, images }, events))
    }

    /// Kills whatever still runs, ends the supervisor, and removes every mount and cgroup. Images, volumes on disk,
    /// logs and exits stay. Needs no open runtime and no living supervisor. Drop any [`Events`] first.
    pub async fn shut_down(data_dir: &Path) -> Result<()> {
        Ok(connect::shut_down(data_dir).await?)
    }

    pub fn images(&self) -> &Images {
        &self.images
    }

    pub fn volumes(&self) -> &Volumes {
        &self.volumes
    }

    /// Every pod that has left anything on this node, with its containers, running or ended.
    pub async fn list(&self) -> Result<Vec<Sandbox>> {
        let mut sandboxes = Vec::new();
        for entry in self.ask::<Vec<SandboxEntry>>(Request::List).await? {
            let network = if entry.alive { self.network_of(&entry.id).await? } else { None };
            sandboxes.push(entry.with_network(network));
        }
        Ok(sandboxes)
    }

    /// Makes the namespaces, with loopback up. A sandbox that is already alive is returned as it is.
    pub async fn create_sandbox(&self, spec: SandboxSpec) -> Result<Sandbox> {
        let (entry, mut descriptors, _) = self.supervisor.call::<SandboxEntry>(&Request::CreateSandbox(spec)).await?;
        Ok(entry.with_network(descriptors.pop()))
    }

    /// Kills its containers and frees namespaces, cgroups and memory volumes, as for a finished pod. Logs stay.
    pub async fn stop_sandbox(&self, sandbox: &str) -> Result<()> {
        self.ask(Request::StopSandbox(sandbox.into())).await
    }

    /// Stops it and deletes its containers, logs and volumes. Succeeds if it is already gone.
    pub async fn remove_sandbox(&self, sandbox: &str) -> Result<()> {
        self.ask(Request::RemoveSandbox(sandbox.into())).await
    }

    /// Returns once the program runs; a failure leaves nothing behind. A container of this id that already exists,
    /// running or not, is returned as it is.
    pub async fn start_container(&self, spec: ContainerSpec) -> Result<Container> {
        self.ask(Request::StartContainer(Box::new(spec))).await
    }

    pub async fn set_container_record(&self, id: &ContainerId, record: String) -> Result<()> {
        self.ask(Request::SetContainerRecord(id.clone(), record)).await
    }

    /// Signals the main process; see [`signal_number`](crate::signal_number). Succeeds if it has already ended.
    pub async fn signal(&self, id: &ContainerId, signal: i32) -> Result<()> {
        self.ask(Request::Signal(id.clone(), signal)).await
    }

    /// Kills it if it runs, and deletes its log. Succeeds if it is already gone.
    pub async fn remove_container(&self, id: &ContainerId) -> Result<()> {
        self.ask(Request::RemoveContainer(id.clone())).await
    }

    /// Sets new limits for a sandbox and some of its running containers, in an order that the kernel accepts.
    pub async fn resize(&self, sandbox: &str, total: Resources, containers: Vec<(String, Resources)>) -> Result<()> {
        let (cgroups, sandbox) = (self.cgroups.clone(), sandbox.to_owned());
        Ok(blocking(move || cgroups.resize(&sandbox, &total, &containers)).await?)
    }

    /// Of a running container. Reads three small kernel files.
    pub fn usage(&self, id: &ContainerId) -> Result<Usage> {
        Ok(self.cgroups.container(id).usage()?)
    }

    /// Connects to a port on the sandbox's loopback.
    pub async fn connect(&self, sandbox: &str, port: u16) -> Result<TcpStream> {
        let network = self.network_of(sandbox).await?;
        let (v4, v6) = on_own_thread(move || {
            if let Some(network) = network {
                move_into_link_name_space(network.as_fd(), Some(LinkNameSpaceType::Network))?;
            }
            Ok((TcpSocket::new_v4()?, TcpSocket::new_v6()))
        })
        .await?;
        let connected = match (v4.connect(SocketAddr::from((Ipv4Addr::LOCALHOST, port))).await, v6) {
            (Err(error), Ok(v6)) => v6.connect(SocketAddr::from((Ipv6Addr::LOCALHOST, port))).await.or(Err(error)),
            (first, _) => first,
        };
        Ok(connected.with_context(|| format!("cannot connect to localhost:{port} inside the pod"))?)
    }

    /// Deletes layers that nothing refers to and, if the disk is nearly full, pulled images that no container runs.
    /// Cheap when there is nothing to do: call it after a pull and now and then after pods have gone.
    pub async fn collect_images(&self) -> Result<()> {
        let in_use: BTreeSet<String> = self.ask(Request::LayersInUse).await?;
        Ok(self.images.collect(in_use).await.context("cannot collect unused images")?)
    }

    async fn network_of(&self, sandbox: &str) -> Result<Option<OwnedFd>> {
        Ok(self.supervisor.call::<()>(&Request::Network(sandbox.into())).await?.1.pop())
    }

    async fn ask<T: DeserializeOwned>(&self, request: Request) -> Result<T> {
        Ok(self.supervisor.call(&request).await?.0)
    }
}
