//! Connects this machine's node to the cluster in the same process.

use std::net::{IpAddr, Ipv4Addr};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use futures_util::future::BoxFuture;
use futures_util::{FutureExt, StreamExt, stream};
use muster_agent::{Agent, Changes, ControlPlane, Settings, TokenRequest};
use muster_cluster::Cluster;
use muster_model::{ApiError, Event, Labels, Ref, Resource, State, Text, Write};
use muster_remote::Roster;
use muster_runtime::Mirror;
use muster_server::{Credentials, TokenSpec};

use crate::control_plane::Surroundings;

/// The flags that describe this machine's node.
#[derive(clap::Args)]
pub struct NodeFlags {
    /// The node's name, if not the host's; it is remembered
    #[arg(long = "node-name", value_name = "NAME", value_parser = name)]
    pub name: Option<Text>,
    /// A label of the node, as in topology.kubernetes.io/zone=a
    #[arg(long, value_name = "KEY=VALUE", value_delimiter = ',', value_parser = label)]
    node_label: Vec<(Text, Text)>,
    /// Pull a registry's images from elsewhere, as in docker.io=https://mirror.example.com
    #[arg(long, value_name = "REGISTRY=URL")]
    registry_mirror: Vec<Mirror>,
}

fn name(text: &str) -> Result<Text> {
    let legal = muster_agent::legal_name(text);
    ensure!(legal == text, "a node's name is a lowercase DNS name of up to 63 letters, such as {legal}");
    Ok(legal)
}

fn label(text: &str) -> Result<(Text, Text)> {
    let selector = muster_kinds::parse_label_selector(text)?;
    let label = selector.fixed_labels().find(|(key, value)| text == format!("{key}={value}"));
    label.map(|(key, value)| (key.into(), value.into())).context("a label is KEY=VALUE")
}

impl NodeFlags {
    pub fn name_in(&self, folder: &Path) -> Text {
        self.name.clone().unwrap_or_else(|| muster_agent::node_name(folder))
    }

    pub fn labels(&self) -> Labels {
        self.node_label.iter().cloned().collect()
    }

    pub fn settings(&self, folder: &Path, address: Option<Ipv4Addr>) -> Settings {
        let (name, mirrors) = (self.name.clone(), self.registry_mirror.clone());
        Settings { data_dir: folder.into(), mirrors, name, labels: self.labels(), address }
    }
}

/// The node's address is in its rules, its links to other nodes and its certificate, so a new one takes a new start.
pub async fn follow_machine(address: Ipv4Addr) {
    // An ordinary user's node has a network to itself.
    if muster_rootless::has_entered() {
        return;
    }
    match muster_network::watch_machine(address).await {
        Ok(new) => {
            tracing::info!("this machine's address is now {new}, so muster starts over; the containers keep running");
            tracing::error!("the node still has the address {address}; restart muster: {}", restart());
        }
        Err(error) => tracing::warn!("{error}"),
    }
}

struct Local {
    roster: Arc<Roster>,
    cluster: Cluster,
    credentials: Arc<Credentials>,
}

impl ControlPlane for Local {
    fn state(&self) -> State {
        self.cluster.state()
    }

    fn follow(&self, resources: &[Resource]) -> (State, Changes) {
        let (state, watch) = self.cluster.follow(resources);
        let changes = stream::unfold(watch, async |mut watch| {
            let batch = watch.next().await?;
            Some(((batch.changes, batch.state), watch))
        });
        (state, changes.boxed())
    }

    fn submit(&self, write: Write) -> BoxFuture<'_, Result<(), ApiError>> {
        self.cluster.submit(write).boxed()
    }

    /// Under the name that tools look for.
    fn record(&self, event: Event) {
        self.cluster.record("kubelet", event);
    }

    fn issue_token(&self, request: TokenRequest) -> BoxFuture<'_, Result<String, ApiError>> {
        let TokenRequest { account, pod, audiences, lifetime_seconds } = &request;
        let spec = TokenSpec { account, bound_to: Some(pod), audiences, lifetime_seconds: Some(*lifetime_seconds) };
        std::future::ready(self.credentials.tokens().issue(&spec, self.cluster.now())).boxed()
    }

    fn withdraw_elsewhere(&self, pod: Ref) -> BoxFuture<'_, ()> {
        async move { self.roster.withdraw(&self.cluster, &pod).await }.boxed()
    }
}

/// Gives the node, which runs until it is dropped, and its address.
pub async fn start(
    flags: &NodeFlags,
    folder: &Path,
    advertised: IpAddr,
    cluster: &Cluster,
    surroundings: &Surroundings,
) -> Result<(impl Send + use<>, Ipv4Addr)> {
    let Surroundings { roster, credentials, .. } = surroundings;
    let local = Local { roster: roster.clone(), cluster: cluster.clone(), credentials: credentials.clone() };
    let agent = Arc::new(Agent::start(flags.settings(folder, version_4(advertised)), Arc::new(local)).await?);
    roster.set_local(&agent);
    let address = agent.address();
    tokio::spawn(follow_machine(address));
    Ok((agent, address))
}

pub fn version_4(address: IpAddr) -> Option<Ipv4Addr> {
    match address {
        IpAddr::V4(address) => Some(address),
        IpAddr::V6(_) => None,
    }
}

/// Replaces this process by a new run of the same command, and returns only if that fails.
fn restart() -> std::io::Error {
    let mut arguments = std::env::args_os();
    Command::new("/proc/self/exe")
        .arg0(arguments.next().unwrap_or_default())
        .args(arguments)
        .env(crate::service::RESTARTED, "1")
        .exec()
}
