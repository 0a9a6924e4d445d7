//! Starts the API server.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener};
use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use muster_cluster::Cluster;
use muster_remote::Hub;
use muster_server::{Server, Settings};
use muster_services::addresses::SERVICE_RANGE;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::control_plane::Surroundings;

/// macOS has no hard limit, and refuses a soft one above this.
const MACOS_MOST_FILES: u64 = 10_240;

pub fn server(folder: &Path, cluster: &Cluster, surroundings: &Surroundings) -> Arc<Server> {
    let Surroundings { credentials, meter, roster, advertised, has_node, .. } = surroundings.clone();
    // With the usual soft limit of 1,024, one client's connections would leave the store no descriptors.
    let most = getrlimit(Resource::Nofile).maximum;
    _ = setrlimit(Resource::Nofile, Rlimit { current: most.or(Some(MACOS_MOST_FILES)), maximum: most });
    let host = rustix::system::uname().nodename().to_str().ok().filter(|name| name.is_ascii()).map(str::to_lowercase);
    let addresses = SERVICE_RANGE.hosts().take(1).map(IpAddr::V4).chain([reachable(advertised).ip()]);
    let names = host.into_iter().chain(addresses.map(|address| address.to_string())).collect();
    let audit_log = folder.join("audit.log");
    let links = Arc::new(Hub::new(cluster.clone(), credentials.clone(), roster.clone(), advertised));
    Server::new(Settings {
        cluster: cluster.clone(),
        credentials,
        names,
        pods: roster,
        has_node,
        links,
        meter,
        audit_log,
    })
}

/// Serves on one more listener, until the process ends.
pub fn serve(server: &Arc<Server>, listener: TcpListener) -> Result<()> {
    listener.set_nonblocking(true)?;
    tokio::spawn(server.clone().serve(tokio::net::TcpListener::from_std(listener)?));
    Ok(())
}

/// Where a client on this machine finds a server that listens on `address`.
pub fn reachable(address: SocketAddr) -> SocketAddr {
    match address.ip() {
        IpAddr::V4(Ipv4Addr::UNSPECIFIED) => (Ipv4Addr::LOCALHOST, address.port()).into(),
        IpAddr::V6(Ipv6Addr::UNSPECIFIED) => (Ipv6Addr::LOCALHOST, address.port()).into(),
        _ => address,
    }
}
