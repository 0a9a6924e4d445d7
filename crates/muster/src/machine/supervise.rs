//! The node's supervisor, which `muster up` starts.

use std::path::PathBuf;

use anyhow::Result;
use tracing::Level;

#[derive(clap::Args)]
pub struct Arguments {
    data_dir: PathBuf,
}

pub fn run(arguments: Arguments) -> Result<()> {
    tracing_subscriber::fmt()
        .with_max_level(Level::WARN)
        .with_writer(std::io::stderr)
        .log_internal_errors(false)
        .init();
    Ok(muster_runtime::supervise(&arguments.data_dir, async |data_dir| {
        if let Err(error) = muster_network::serve_resident(data_dir).await {
            tracing::error!("{error}");
        }
    })?)
}
