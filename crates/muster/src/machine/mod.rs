//! All that makes this machine a node, and so all use of the Linux-only crates. `absent.rs` stands in without them.

mod hello;
mod image;
mod join;
mod node;
mod rootless;
mod stop;
mod supervise;

use std::convert::Infallible;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::Path;

use anyhow::{Result, ensure};
use muster_remote::{Identity, Token};
pub use muster_rootless::has_entered as has_own_network;
use muster_server::Credentials;

pub use self::node::{NodeFlags, start};
pub use self::rootless::close_after;
pub use self::stop::stop;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Run this machine as a node of another machine's cluster, in the foreground
    Join(join::Arguments),
    /// Import and list this machine's container images
    Image(image::Arguments),
    #[command(name = muster_rootless::KEEPER_COMMAND, hide = true)]
    Keep(rootless::KeeperArguments),
    #[command(name = muster_runtime::SUPERVISOR_COMMAND, hide = true)]
    Supervise(supervise::Arguments),
    #[command(name = muster_images::HELLO_COMMAND, hide = true)]
    Hello(hello::Arguments),
}

pub fn run(command: Command) -> Result<()> {
    match command {
        Command::Join(arguments) => join::run(arguments),
        Command::Image(arguments) => image::run(arguments),
        Command::Keep(arguments) => rootless::keep(arguments),
        Command::Supervise(arguments) => supervise::run(arguments),
        Command::Hello(arguments) => hello::run(arguments),
    }
}

/// Checks that this machine can be a node. It must come before the process has a second thread.
pub fn prepare(data_dir: &Path, with_etcd: bool) -> Result<()> {
    ensure!(
        !with_etcd || rustix::process::geteuid().is_root(),
        "a node among several needs root: use sudo, or pass --no-node"
    );
    rootless::settle_in(data_dir)?;
    muster_runtime::preflight()?;
    Ok(muster_network::check(data_dir)?)
}

/// Runs the node of a server whose cluster is in etcd, as a joined one of whichever server is active.
pub async fn serve_joined(
    flags: &NodeFlags,
    folder: &Path,
    advertised: IpAddr,
    server: SocketAddr,
    credentials: &Credentials,
    relays: bool,
) -> Result<Infallible> {
    let token = Token::for_server(credentials);
    let identity = join::identity_of_server(folder, flags, &token, server)?;
    join::serve(flags.settings(folder, node::version_4(advertised)), identity, Some(token), relays).await
}

pub fn has_joined(folder: &Path) -> Result<bool> {
    Ok(Identity::read(folder)?.is_some())
}

pub fn address() -> Result<Option<Ipv4Addr>> {
    Ok(muster_network::machine_address()?)
}
