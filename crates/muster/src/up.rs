//! `muster up`.

use std::net::{SocketAddr, TcpListener};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::SystemTime;

use anyhow::{Result, anyhow};
use muster_placement::usage::{Meter, NoUsage};
use muster_server::Credentials;
use muster_store::DataFolder;
use tokio::signal::unix::{SignalKind, signal};

use crate::control_plane::{self, Surroundings};
use crate::data_dir::DataDir;
use crate::logging::Logging;
use crate::{api, apply, manifests};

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
    /// Pull a registry's images from elsewhere, as in docker.io=https://mirror.example.com
    #[arg(long, value_name = "REGISTRY=URL")]
    registry_mirror: Vec<String>,
    /// Run no containers on this machine; needs no root
    #[arg(long)]
    no_node: bool,
    /// Manifests to apply at the start
    #[arg(long, value_name = "FILE_OR_FOLDER")]
    apply: Vec<PathBuf>,
    #[command(flatten)]
    logging: Logging,
}

pub fn run(arguments: Arguments) -> Result<()> {
    arguments.logging.start();
    tokio::runtime::Builder::new_multi_thread().enable_all().build()?.block_on(serve(arguments))
}

async fn serve(arguments: Arguments) -> Result<()> {
    // What can be refused comes before anything is made, so that a refusal leaves nothing behind.
    let manifests = manifests::read(&arguments.apply)?;
    let listener = listen(arguments.listen)?;
    let address = api::reachable(listener.local_addr()?);

    let folder = DataFolder::lock(&arguments.data_dir.path)?;
    let data_path = folder.path().to_owned();
    let credentials = Arc::new(Credentials::open(&data_path, SystemTime::now().into())?);
    let meter = Meter::new(Arc::new(NoUsage));
    let surroundings = Surroundings { credentials: credentials.clone(), api_port: address.port() };
    let (cluster, _running) = control_plane::start(folder, surroundings).await?;
    apply::try_out(&cluster, &manifests)?;

    let server = api::server(&data_path, &cluster, credentials.clone(), None, meter);
    api::serve(&server, listener)?;
    let kubeconfig = data_path.join("kubeconfig");
    credentials.write_kubeconfig(&kubeconfig, address)?;

    println!(
        "muster is up at https://{address}. To use kubectl or helm:\n\n    export KUBECONFIG={}\n",
        kubeconfig.display()
    );
    apply::apply(&cluster, &manifests, None).await?;
    drop(manifests);

    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    tokio::select! {
        _ = interrupt.recv() => {}
        _ = terminate.recv() => {}
    }
    server.flush_audit_log();
    if !arguments.no_node {
        eprintln!("The containers keep running. `muster up` takes them over again, and `muster down` stops them.");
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
