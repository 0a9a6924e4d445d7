//! This machine as a node: drives each pod's lifecycle with the real runtime and network.
//!
//! One task follows the cluster and the runtime (`dispatch`), one task per pod carries out what its lifecycle asks
//! (`pod`), and one keeps the Node object true (`upkeep`).

mod control;
mod dispatch;
mod down;
mod folders;
mod host;
mod machine;
mod pod;
mod pressure;
mod probes;
mod registration;
mod streams;
mod traffic_report;
mod upkeep;

use std::net::Ipv4Addr;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result};
use futures_util::future::BoxFuture;
use muster_model::{Labels, Revision, Text};
use muster_node::heartbeat::Pressure;
use muster_placement::usage::UsageSource;
use muster_runtime::Mirror;
use muster_streams::PodStreams;
use tokio::task::JoinSet;

pub use self::control::{Changes, ControlPlane, TokenRequest};
use self::dispatch::Dispatcher;
pub use self::down::{down, has_run_in};
use self::host::Host;
pub use self::machine::{legal_name, node_name};

#[derive(Default)]
pub struct Settings {
    /// An absolute path.
    pub data_dir: PathBuf,
    pub mirrors: Vec<Mirror>,
    /// Without it, the name that was last given for this data folder, or else the host's.
    pub name: Option<Text>,
    pub labels: Labels,
    /// Which of the machine's addresses the node has, if not that of the default route.
    pub address: Option<Ipv4Addr>,
}

/// Dropping it leaves the containers running, for the next one to take over.
pub struct Agent {
    host: Arc<Host>,
    _tasks: JoinSet<()>,
}

impl Agent {
    /// Returns once the Node is stored as ready (unless no server can be reached), and the pods' gateway address can be listened on.
    pub async fn start(settings: Settings, control: Arc<dyn ControlPlane>) -> Result<Self> {
        let (state, changes) = control.follow(&dispatch::followed());
        let (host, events) = Host::open(settings, control, &state, false).await?;
        match registration::register(&host, Pressure::default()).await {
            Err(error) if error.code == 503 => {}
            registered => registered.context("cannot register this machine as a node")?,
        }
        let mut dispatcher = Dispatcher::new(host.clone());
        dispatcher.take_over(&state).await?;
        let mut tasks = JoinSet::new();
        tasks.spawn(dispatcher.run(state, changes, events));
        tasks.spawn(upkeep::run(host.clone()));
        tasks.spawn(traffic_report::run(host.clone()));
        Ok(Self { host, _tasks: tasks })
    }

    pub fn address(&self) -> Ipv4Addr {
        self.host.network.node_address()
    }

    /// Resolves once the node's rules are as of `revision`, that of a pod or an EndpointSlice; false if they cannot be.
    pub fn settle(&self, revision: Revision) -> BoxFuture<'_, bool> {
        Box::pin(self.host.network.settle(revision))
    }

    pub fn name(&self) -> &Text {
        &self.host.machine.name
    }

    pub fn streams(&self) -> Arc<dyn PodStreams> {
        self.host.clone()
    }

    pub fn usage(&self) -> Arc<dyn UsageSource> {
        self.host.clone()
    }
}
