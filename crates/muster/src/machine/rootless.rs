//! Runs the node of an ordinary user, in namespaces where that user is root.

use std::path::{Path, PathBuf};

use anyhow::Result;
use muster_rootless::Entry;

#[derive(clap::Args)]
pub struct KeeperArguments {
    folder: PathBuf,
}

pub fn keep(arguments: KeeperArguments) -> Result<()> {
    muster_rootless::keep(&arguments.folder)
}

/// Does nothing for root. Like the function below, it must come before the process has a second thread.
pub fn enter(data_dir: &Path) -> Result<Option<Entry>> {
    if rustix::process::geteuid().is_root() {
        return Ok(None);
    }
    let address = muster_network::machine_address()?;
    let entry = muster_rootless::enter(data_dir)?;
    address.map(muster_network::borrow_address).transpose()?;
    Ok(Some(entry))
}

/// For work on the node's files, whose owners may be the user's subordinate ids.
pub fn visit<T>(data_dir: &Path, work: impl FnOnce() -> Result<T>) -> Result<T> {
    let entry = enter(data_dir)?;
    let done = work();
    entry.filter(|entry| entry.is_first).map(Entry::close).transpose()?;
    done
}
