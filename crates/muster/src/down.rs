//! `muster down`.

use std::mem::ManuallyDrop;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use muster_model::State;
use muster_store::{Backend, DataFolder, Embedded, StoreError};
use rustix::fs::{CWD, Mode, mkfifoat};
use rustix::io::Errno;
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe::OpenOptions;

use crate::data_dir::DataDir;
use crate::{replicated, rootless};

/// A named pipe in the data folder, through which `down` asks `up` to end. Unlike a process id, it cannot go stale.
const STOP_PIPE: &str = "stop";
const PATIENCE: Duration = Duration::from_secs(30);

#[derive(clap::Args)]
#[command(after_help = "Examples:
  sudo muster down
  muster down --data-dir /tmp/trial")]
pub struct Arguments {
    #[command(flatten)]
    data_dir: DataDir,
}

/// For `up`. The pipe stays open until the process is gone, which is how `down` knows that it is.
pub async fn requested(folder: &Path) {
    if let Err(error) = read_request(folder).await {
        tracing::warn!("`muster down` cannot end this process, so end it with a signal first: {error:#}");
        std::future::pending().await
    }
}

async fn read_request(folder: &Path) -> Result<()> {
    let path = folder.join(STOP_PIPE);
    let pipe = match mkfifoat(CWD, &path, Mode::RUSR | Mode::WUSR) {
        Ok(()) | Err(Errno::EXIST) => OpenOptions::new().read_write(true).open_receiver(&path),
        Err(error) => Err(error.into()),
    };
    ManuallyDrop::new(pipe.with_context(|| format!("cannot open {}", path.display()))?).read_u8().await?;
    Ok(())
}

pub fn run(arguments: Arguments) -> Result<()> {
    let path = &arguments.data_dir.path;
    let is_rootless = muster_rootless::was_used_in(path);
    let entry = if is_rootless { rootless::enter(path)? } else { None };
    ensure!(entry.is_some() || !is_rootless, "an ordinary user runs this node; run `muster down` as that user");
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(stop(path))?;
    entry.map_or(Ok(()), muster_rootless::Entry::close)
}

async fn stop(path: &Path) -> Result<()> {
    ensure!(path.is_dir(), "there is no data folder at {}; give the --data-dir that `muster up` had", path.display());
    let folder = end_up(path).await?;
    let path = folder.path().to_owned();
    if !muster_agent::has_run_in(&path) {
        println!("muster is down. It ran no containers from {}.", path.display());
        return Ok(());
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
    Ok(())
}

/// Returns how many pods were stopped gracefully.
pub async fn stop_node(path: &Path, state: Option<State>) -> Result<usize> {
    let stopped = muster_agent::down(path, state).await?;
    muster_remote::forget_view(path);
    Ok(stopped)
}

async fn end_up(path: &Path) -> Result<DataFolder> {
    let deadline = Instant::now() + PATIENCE;
    loop {
        let running = match OpenOptions::new().open_sender(path.join(STOP_PIPE)) {
            Ok(pipe) => {
                // A pipe that is full or has just been closed needs no further request.
                let _ = rustix::io::write(&pipe, b"\n");
                StoreError::InUse(path.into())
            }
            Err(_) => match DataFolder::lock(path) {
                Err(error @ StoreError::InUse(_)) => error,
                locked => return Ok(locked?),
            },
        };
        ensure!(Instant::now() < deadline, running);
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}
