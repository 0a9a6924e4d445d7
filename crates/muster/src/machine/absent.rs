//! Stands in for `mod.rs` in a build without the `node` feature.

use std::convert::Infallible;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::Path;

use anyhow::{Result, bail};
use muster_cluster::Cluster;
use muster_server::Credentials;
use muster_store::DataFolder;

use crate::control_plane::Surroundings;

const ABSENT: &str = "this muster was built without a node; pass --no-node";

#[derive(clap::Subcommand)]
pub enum Command {}

#[derive(clap::Args)]
pub struct NodeFlags {}

pub fn run(command: Command) -> Result<()> {
    match command {}
}

pub fn prepare(_: &Path, _: bool) -> Result<()> {
    bail!(ABSENT)
}

pub async fn start(_: &NodeFlags, _: &Path, _: IpAddr, _: &Cluster, _: &Surroundings) -> Result<((), Ipv4Addr)> {
    bail!(ABSENT)
}

pub async fn serve_joined(
    _: &NodeFlags,
    _: &Path,
    _: IpAddr,
    _: SocketAddr,
    _: &Credentials,
    _: bool,
) -> Result<Infallible> {
    bail!(ABSENT)
}

pub fn close_after<T>(_: &Path, work: impl FnOnce() -> Result<T>) -> Result<T> {
    work()
}

pub async fn stop(_: DataFolder) -> Result<bool> {
    Ok(false)
}

pub fn has_own_network() -> bool {
    false
}

pub fn has_joined(_: &Path) -> Result<bool> {
    Ok(false)
}

pub fn address() -> Result<Option<Ipv4Addr>> {
    Ok(None)
}
