//! `muster up`.

use std::net::{SocketAddr, TcpListener};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use anyhow::{Context, Result, anyhow, ensure};
use muster_etcd::Etcd;
use muster_placement::usage::Meter;
use muster_server::Credentials;
use muster_services::addresses::GATEWAY;
use muster_store::{DataFolder, Embedded};
use tokio::signal::unix::{SignalKind, signal};

use crate::control_plane::{self, Surroundings};
use crate::data_dir::DataDir;
use crate::etcd::EtcdFlags;
use crate::logging::Logging;
use crate::machine::NodeFlags;
use crate::manifests::Manifest;
use crate::nodes::Nodes;
use crate::{api, apply, down, machine, manifests, replicated, service};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  muster up --apply examples/hello.yaml
  muster up --no-node --simulated-nodes 50 --data-dir /tmp/trial")]
pub struct Arguments {
    #[command(flatten)]
    data_dir: DataDir,
    /// Where the API server listens
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:6443")]
    listen: SocketAddr,
    #[command(flatten)]
    node: NodeFlags,
    /// Run no containers on this machine
    #[arg(long)]
    no_node: bool,
    /// Add nodes that run the pod lifecycle without containers
    #[arg(long, value_name = "N", default_value_t = 0, value_parser = clap::value_parser!(u32).range(..=100_000))]
    simulated_nodes: u32,
    /// Manifests to apply at the start
    #[arg(long, value_name = "FILE_OR_FOLDER")]
    apply: Vec<PathBuf>,
    /// The server that RolloutPolicies may query, as in http://127.0.0.1:9090
    #[arg(long, value_name = "URL", env = "MUSTER_PROMETHEUS", hide_env_values = true, value_parser = crate::prometheus::query_url)]
    prometheus: Option<reqwest::Url>,
    /// Where other machines reach this server, if not at --listen
    #[arg(long, value_name = "ADDR")]
    advertise: Option<SocketAddr>,
    #[command(flatten)]
    logging: Logging,
    #[command(flatten)]
    etcd: EtcdFlags,
}

pub fn run(arguments: Arguments) -> Result<()> {
    arguments.logging.start();
    // What can be refused comes before anything is made, so that a refusal leaves nothing behind.
    // A restart of muster's own must not undo what users have changed since.
    let manifests = if service::has_restarted() { Vec::new() } else { manifests::read(&arguments.apply)? };
    let listener = listen(arguments.listen)?;
    if !arguments.no_node {
        machine::prepare(&arguments.data_dir.path, arguments.etcd.is_given())?;
    }
    tokio::runtime::Builder::new_multi_thread().enable_all().build()?.block_on(serve(arguments, listener, manifests))
}

async fn serve(arguments: Arguments, listener: TcpListener, manifests: Vec<Manifest>) -> Result<()> {
    let etcd = arguments.etcd.client()?;
    replicated::check_folder(&arguments.data_dir.path, etcd.is_some())?;
    match etcd {
        Some(etcd) => serve_with_others(arguments, listener, manifests, etcd).await,
        None => serve_alone(arguments, listener, manifests).await,
    }
}

async fn serve_alone(arguments: Arguments, listener: TcpListener, manifests: Vec<Manifest>) -> Result<()> {
    let address = api::reachable(listener.local_addr()?);
    let folder = DataFolder::lock(&arguments.data_dir.path)?;
    let data_path = folder.path().to_owned();
    let credentials = Arc::new(Credentials::open(&data_path, SystemTime::now().into())?);
    let nodes = Arc::new(Nodes::default());
    let surroundings = surroundings(&arguments, &credentials, &nodes, address);
    let (cluster, _running) = control_plane::start(Embedded::new(folder), surroundings.clone()).await?;
    apply::try_out(&cluster, &manifests)?;

    let agent = match arguments.no_node {
        true => None,
        false => Some(
            machine::start(&arguments.node, &data_path, surroundings.advertised.ip(), &cluster, &surroundings).await?,
        ),
    };
    let server = api::server(&data_path, &cluster, &surroundings);
    let covers_pods = arguments.listen.ip().is_unspecified() || arguments.listen.ip() == GATEWAY;
    if agent.is_some() && (!covers_pods || machine::has_own_network()) {
        let for_pods = listen((GATEWAY, address.port()).into()).context("pods cannot reach the API server")?;
        api::serve(&server, for_pods)?;
    }
    api::serve(&server, listener)?;
    announce(&data_path, &credentials, address)?;
    apply::apply(&cluster, &manifests, agent.as_ref().map(|(_, address)| *address)).await?;
    drop(manifests);

    until_ended(&data_path, agent.is_some().then_some("up")).await?;
    server.flush_audit_log();
    Ok(())
}

async fn serve_with_others(
    arguments: Arguments,
    listener: TcpListener,
    manifests: Vec<Manifest>,
    etcd: Etcd,
) -> Result<()> {
    let (address, own) =
        (api::reachable(listener.local_addr()?), arguments.advertise.unwrap_or(listener.local_addr()?));
    ensure!(
        !own.ip().is_unspecified(),
        "other servers cannot reach {own}; give this machine's address with --advertise"
    );
    // An etcd that does not answer is found out before the data folder is made.
    etcd.credentials().await?;
    let folder = DataFolder::lock(&arguments.data_dir.path)?;
    let credentials = Arc::new(replicated::credentials(&etcd, folder.path()).await?);
    let surroundings = surroundings(&arguments, &credentials, &Arc::default(), address);
    let server = replicated::Server {
        etcd,
        address: own,
        listeners: vec![listener],
        folder: folder.path().into(),
        surroundings,
    };
    announce(folder.path(), &credentials, address)?;

    let (stop, stopped) = tokio::sync::watch::channel(false);
    let mut running = std::pin::pin!(server.run(manifests, stopped));
    let relays = !arguments.listen.ip().is_unspecified();
    let node = machine::serve_joined(&arguments.node, folder.path(), own.ip(), address, &credentials, relays);
    let ended = tokio::select! {
        failed = &mut running => return failed,
        Err(error) = node, if !arguments.no_node => Err(error),
        ended = until_ended(folder.path(), (!arguments.no_node).then_some("up")) => ended,
    };
    stop.send_replace(true);
    running.await.and(ended)
}

fn surroundings(
    arguments: &Arguments,
    credentials: &Arc<Credentials>,
    nodes: &Arc<Nodes>,
    address: SocketAddr,
) -> Surroundings {
    let simulated = (nodes.simulated.clone(), arguments.simulated_nodes as usize);
    Surroundings {
        credentials: credentials.clone(),
        api_port: address.port(),
        advertised: arguments.advertise.unwrap_or((arguments.listen.ip(), address.port()).into()),
        has_node: !arguments.no_node,
        roster: nodes.real.clone(),
        meter: Meter::new(nodes.clone()),
        simulated,
        prometheus: arguments.prometheus.clone(),
    }
}

fn announce(folder: &Path, credentials: &Credentials, address: SocketAddr) -> Result<()> {
    let kubeconfig = folder.join("kubeconfig");
    credentials.write_kubeconfig(&kubeconfig, address)?;
    let kubeconfig = kubeconfig.display();
    println!("muster is up at https://{address}. To use kubectl or helm:\n\n    export KUBECONFIG={kubeconfig}\n");
    service::notify_ready();
    Ok(())
}

/// Waits for a signal, or for `muster down`. `node_command` is the one that runs this machine's node, if any does.
pub async fn until_ended(folder: &Path, node_command: Option<&str>) -> Result<()> {
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    tokio::select! {
        _ = interrupt.recv() => {}
        _ = terminate.recv() => {}
        () = down::requested(folder) => return Ok(()),
    }
    if let Some(command) = node_command {
        eprintln!(
            "The containers keep running. `muster {command}` takes them over again, and `muster down` stops them."
        );
    }
    Ok(())
}

fn listen(address: SocketAddr) -> Result<TcpListener> {
    TcpListener::bind(address).map_err(|cause| match cause.kind() {
        std::io::ErrorKind::AddrInUse => {
            anyhow!(
                "{address} is taken, perhaps by another muster; stop that program, or choose another port with --listen"
            )
        }
        _ => anyhow!("cannot listen on {address}: {cause}; choose another address with --listen"),
    })
}
