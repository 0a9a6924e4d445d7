//! The node's part of `muster down`.

use std::path::Path;

use anyhow::{Result, ensure};
use muster_model::State;
use muster_store::{Backend, DataFolder, Embedded};

use crate::replicated;

/// Gives false if no node has run from the folder.
pub async fn stop(folder: DataFolder) -> Result<bool> {
    let path = folder.path().to_owned();
    if !muster_agent::has_run_in(&path) {
        return Ok(false);
    }
    ensure!(rustix::process::geteuid().is_root(), "only root can stop containers; run `muster down` with sudo");
    // The store holds the folder's lock to the end, so no `up` can start meanwhile.
    let (is_alone, mut store) = (Embedded::exists_in(&path), Embedded::new(folder));
    let state = match is_alone {
        true => store.load().inspect_err(|error| eprintln!("Warning: {error}. The pods get no time to stop.")).ok(),
        false => muster_remote::saved_view(&path),
    };
    let stopped = stop_node(&path, state).await?;
    let command = if is_alone || replicated::is_used_in(&path) { "up" } else { "join" };
    let pods = if stopped == 1 { "1 pod was".into() } else { format!("{stopped} pods were") };
    println!(
        "muster is down: {pods} stopped. The data stays in {}, and `muster {command}` brings the workloads back.",
        path.display()
    );
    Ok(true)
}

/// Returns how many pods were stopped gracefully.
pub async fn stop_node(path: &Path, state: Option<State>) -> Result<usize> {
    let stopped = muster_agent::down(path, state).await?;
    muster_remote::forget_view(path);
    Ok(stopped)
}
