//! `muster down`.

use std::fs::File;
use std::mem::ManuallyDrop;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use muster_store::{DataFolder, StoreError};
use rustix::fs::{CWD, Mode, mkfifoat};
use rustix::io::Errno;
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe::{OpenOptions, Receiver};

use crate::data_dir::DataDir;
use crate::machine;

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
    // Open for writing too, so that it never reads as ended.
    let pipe = match mkfifoat(CWD, &path, Mode::RUSR | Mode::WUSR) {
        Ok(()) | Err(Errno::EXIST) => File::options().read(true).write(true).open(&path).and_then(Receiver::from_file),
        Err(error) => Err(error.into()),
    };
    ManuallyDrop::new(pipe.with_context(|| format!("cannot open {}", path.display()))?).read_u8().await?;
    Ok(())
}

pub fn run(arguments: Arguments) -> Result<()> {
    let path = &arguments.data_dir.path;
    ensure!(path.is_dir(), "there is no data folder at {}; give the --data-dir that `muster up` had", path.display());
    // Once `up` has ended, the namespaces go even if the pods had to be killed.
    let stopped = machine::close_after(path, || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        runtime.block_on(async { Ok(machine::stop(end_up(path).await?).await) })
    })?;
    if !stopped? {
        println!("muster is down. It ran no containers from {}.", path.display());
    }
    Ok(())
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
