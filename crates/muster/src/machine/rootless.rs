//! Runs the node of an ordinary user, in namespaces where that user is root.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use muster_rootless::{Entry, Stay};
use muster_services::addresses::{POD_RANGE, SERVICE_RANGE};

#[derive(clap::Args)]
pub struct KeeperArguments {
    folder: PathBuf,
}

pub fn keep(arguments: KeeperArguments) -> Result<()> {
    muster_rootless::keep(&arguments.folder, &[POD_RANGE, SERVICE_RANGE])
}

/// Does nothing for root. Like the functions below, it must come before the process has a second thread.
fn enter(data_dir: &Path, stay: Stay) -> Result<Option<Entry>> {
    if !rustix::process::geteuid().is_root() {
        return muster_rootless::enter(data_dir, stay).map(Some);
    }
    ensure!(
        !muster_rootless::was_used_in(data_dir),
        "{} holds an ordinary user's node; run muster as that user, or choose another --data-dir",
        data_dir.display()
    );
    Ok(None)
}

/// For running the node.
pub fn settle_in(data_dir: &Path) -> Result<()> {
    let address = muster_network::machine_address()?;
    let Some(entry) = enter(data_dir, Stay::Node)? else { return Ok(()) };
    address.map(muster_network::borrow_address).transpose()?;
    entry.on_keeper_end(|| {
        tracing::error!("`muster keep` has died, and the node's ports with it; run `muster down` and start again");
    })?;
    if muster_rootless::hides_clients() {
        tracing::warn!("NetworkPolicies admit every outside client until you run `muster down` and start again");
    }
    Ok(())
}

/// For work on the node's files, whose owners may be the user's subordinate ids.
pub fn visit<T>(data_dir: &Path, work: impl FnOnce() -> Result<T>) -> Result<T> {
    let entry = enter(data_dir, Stay::Visit)?;
    let done = work();
    entry.map(Entry::leave).transpose()?;
    done
}

/// Runs `work` in the namespaces of an ordinary user's node, if this is one, and gives them up if it succeeds.
pub fn close_after<T>(data_dir: &Path, work: impl FnOnce() -> Result<T>) -> Result<T> {
    let entry = if muster_rootless::was_used_in(data_dir) { enter(data_dir, Stay::Visit)? } else { None };
    let done = work()?;
    entry.map_or(Ok(()), Entry::close).map(|()| done)
}
