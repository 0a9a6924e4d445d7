//! `muster join`, and the node of a server whose cluster is in etcd.

use std::convert::Infallible;
use std::net::{SocketAddr, TcpListener};
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use muster_agent::{Agent, ControlPlane, Settings};
use muster_model::{Labels, Resource};
use muster_remote::{Identity, Remote, Revoked, Token};
use muster_services::addresses::{GATEWAY, POD_RANGE, SERVICE_RANGE};
use muster_store::{DataFolder, Embedded};
use tokio::task::JoinSet;

use super::node::{self, NodeFlags};
use super::stop::stop_node;
use crate::data_dir::DataDir;
use crate::logging::Logging;
use crate::{replicated, up};

#[derive(clap::Args)]
#[command(after_help = "`muster token`, on a server, prints the whole command. Later starts need no URL and no token.

Examples:
  sudo muster join https://10.0.0.5:6443 --token TOKEN --node-label topology.kubernetes.io/zone=b
  sudo muster join")]
pub struct Arguments {
    /// A server, as in https://10.0.0.5:6443
    #[arg(value_name = "URL", value_parser = host_and_port)]
    server: Option<String>,
    /// What `muster token` printed
    #[arg(long, env = "MUSTER_TOKEN", hide_env_values = true, requires = "server")]
    token: Option<String>,
    #[command(flatten)]
    data_dir: DataDir,
    #[command(flatten)]
    node: NodeFlags,
    #[command(flatten)]
    logging: Logging,
}

fn host_and_port(url: &str) -> Result<String> {
    let url: hyper::Uri = url.parse()?;
    ensure!(url.scheme_str().is_none_or(|scheme| scheme == "https"), "a server speaks only https");
    Ok(format!("{}:{}", url.host().context("it names no host")?, url.port_u16().unwrap_or(6443)))
}

pub fn run(arguments: Arguments) -> Result<()> {
    arguments.logging.start();
    let runtime = || tokio::runtime::Builder::new_multi_thread().enable_all().build();
    let (folder, identity) = runtime()?.block_on(prepare(&arguments))?;
    let path = folder.path();
    let settings = arguments.node.settings(path, identity.address);
    crate::service::notify_ready();
    let ended = runtime()?.block_on(async {
        tokio::select! {
            Err(error) = serve(settings, identity, None, true) => Err(error),
            ended = up::until_ended(path, Some("join")) => ended,
        }
    });
    match ended {
        // The cluster gives these pods to other nodes, so they must not run on here.
        Err(revoked) if revoked.is::<Revoked>() => {
            runtime()?.block_on(stop_node(path, muster_remote::saved_view(path)))?;
            Identity::remove(path)?;
            bail!("{revoked}, so its pods have been stopped; to join again, get a new command from `muster token`")
        }
        ended => ended,
    }
}

/// All that can be refused comes before anything is made.
async fn prepare(arguments: &Arguments) -> Result<(DataFolder, Identity)> {
    let (path, shown) = (&arguments.data_dir.path, arguments.data_dir.path.display());
    let token = arguments.token.as_deref().map(str::parse::<Token>).transpose()?;
    ensure!(rustix::process::geteuid().is_root(), "only root can run containers; run `muster join` with sudo");
    muster_runtime::preflight()?;
    let is_server = Embedded::exists_in(path) || replicated::is_used_in(path);
    ensure!(!is_server, "{shown} belongs to a server; choose another --data-dir");
    let locked = path.exists().then(|| DataFolder::lock(path)).transpose()?;
    muster_network::check(path)?;
    if let Some(Ok(SocketAddr::V4(server))) = arguments.server.as_ref().map(|server| server.parse())
        && let Some(range) = [POD_RANGE, SERVICE_RANGE].iter().find(|range| range.contains(server.ip()))
    {
        bail!("{} is inside the cluster's range {range}; join through another address of the server", server.ip());
    }

    let (known, name) = (Identity::read(path)?, &arguments.node.name);
    let has_joined = known.is_some();
    let mut identity = match (known, &token, &arguments.server) {
        (Some(known), ..) => known,
        (None, Some(token), Some(server)) => Identity::new(arguments.node.name_in(path), token, server.clone())?,
        _ => bail!("{shown} has joined no cluster; run the command that `muster token` prints on a server"),
    };
    ensure!(
        name.as_ref().is_none_or(|name| *name == identity.name),
        "{shown} has joined as {}; leave out --node-name, or choose another --data-dir",
        identity.name
    );
    identity.server = arguments.server.clone().unwrap_or(identity.server);
    if let Some(token) = token {
        ensure!(token.pin == identity.pin, "{shown} has joined another cluster; choose another --data-dir");
        let enrolled = identity.enrol(&identity.server.clone(), &token, &arguments.node.labels(), None).await;
        // A service file goes on giving its token long after that has expired.
        if !has_joined {
            enrolled?;
        }
    }
    let folder = locked.map_or_else(|| DataFolder::lock(path), Ok)?;
    identity.save(folder.path())?;
    Ok((folder, identity))
}

/// The identity of a server's own node, which joins through the server's own port.
pub fn identity_of_server(folder: &Path, flags: &NodeFlags, token: &Token, server: SocketAddr) -> Result<Identity> {
    let name = flags.name_in(folder);
    let known = Identity::read(folder)?.filter(|known| known.name == name && known.pin == token.pin);
    let mut identity = known.map_or_else(|| Identity::new(name, token, String::new()), Ok)?;
    identity.server = server.to_string();
    identity.save(folder).map(|()| identity)
}

/// Runs this machine's node over a link. `relays` is false where a server listens on the pods' gateway already.
pub async fn serve(
    mut settings: Settings,
    identity: Identity,
    standing: Option<Token>,
    relays: bool,
) -> Result<Infallible> {
    settings.name = Some(identity.name.clone());
    let (remote, is_guest) = (Remote::new(&settings.data_dir), standing.is_none());
    let standing = standing.map(|token| (token, Labels::clone(&settings.labels)));
    let mut link = JoinSet::new();
    link.spawn({
        let remote = remote.clone();
        async move { remote.keep_linked(identity, standing).await }
    });
    let node = async {
        remote.ready().await;
        let agent = Agent::start(settings, remote.clone()).await?;
        let mut watching = JoinSet::new();
        watching.spawn(node::follow_machine(agent.address()));
        if is_guest {
            println!("This machine is the node {}, at {}.", agent.name(), agent.address());
        }
        tokio::select! {
            never = remote.serve(&agent) => Ok(never),
            failed = relay_api(&remote), if relays => failed.context("pods cannot reach the API server"),
        }
    };
    tokio::select! {
        Some(failed) = link.join_next() => failed?,
        failed = node => failed,
    }
}

/// The `kubernetes` Service leads to the pods' gateway on every node. From there it goes on to the node's server.
async fn relay_api(remote: &Arc<Remote>) -> Result<Infallible> {
    loop {
        let server = remote.server().await;
        let service = remote.state().find(Resource::Services, "default", "kubernetes").map(|own| own.to_value());
        let port = service.and_then(|service| service["spec"]["ports"][0]["targetPort"].as_u64()?.try_into().ok());
        let address = SocketAddr::from((GATEWAY, port.unwrap_or(server.port())));
        let listeners = [TcpListener::bind(address).with_context(|| format!("cannot listen on {address}"))?];
        tokio::select! {
            Err(error) = replicated::forward(&listeners, Some(server)) => return Err(error.into()),
            () = remote.moved_from(server) => {}
        }
    }
}
