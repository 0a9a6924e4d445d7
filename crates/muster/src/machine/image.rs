//! `muster image`. It works on the data folder, whether or not `muster up` runs.

use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use muster_images::{Image, ImageError, Images};

use super::rootless;
use crate::data_dir::DataDir;
use crate::terminal;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  docker save shop:1.4 -o shop.tar && muster image import shop.tar
  muster image list")]
pub struct Arguments {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Add the images of an OCI or `docker save` archive
    #[command(after_help = "Examples:
  docker save shop:1.4 | muster image import -")]
    Import {
        /// A tar archive, plain or compressed with gzip or zstd; - for standard input
        file: PathBuf,
        /// A name for the archive's image, which needs one if it has none of its own
        #[arg(long)]
        name: Option<String>,
        #[command(flatten)]
        data_dir: DataDir,
    },
    /// Show the images that this machine has
    #[command(after_help = "Examples:
  sudo muster image list")]
    List {
        #[command(flatten)]
        data_dir: DataDir,
    },
    /// Forget an image; containers that run it go on
    #[command(after_help = "Examples:
  sudo muster image remove shop:1.4")]
    Remove {
        name: String,
        #[command(flatten)]
        data_dir: DataDir,
    },
}

pub fn run(arguments: Arguments) -> Result<()> {
    let open = |data_dir: &DataDir| Images::new(&data_dir.path, Vec::new(), "/proc/self/exe".into());
    let lines = match arguments.action {
        Action::Import { file, name, data_dir } => {
            let failed = || format!("cannot import {}", file.display());
            let archive = open_archive(&file).with_context(failed)?;
            let import = || block_on(open(&data_dir).import(archive, name.as_deref())).with_context(failed);
            rootless::visit(&data_dir.path, import)?.iter().map(|image| format!("imported {}", image.name)).collect()
        }
        Action::List { data_dir } => table(&block_on(open(&data_dir).list())?),
        Action::Remove { name, data_dir } => {
            let was_known = block_on(open(&data_dir).remove(&name))?;
            ensure!(was_known, "there is no image {name:?}; `muster image list` shows them");
            vec![format!("removed {name}")]
        }
    };
    terminal::print(&(lines.join("\n") + "\n"))
}

/// Standard input is not opened anew, which fails for a socket or another user's pipe.
fn open_archive(path: &Path) -> io::Result<File> {
    if path == "-" { io::stdin().as_fd().try_clone_to_owned().map(File::from) } else { File::open(path) }
}

fn block_on<T>(work: impl Future<Output = Result<T, ImageError>>) -> Result<T> {
    Ok(tokio::runtime::Builder::new_current_thread().build()?.block_on(work)?)
}

fn table(images: &[Image]) -> Vec<String> {
    let width = images.iter().map(|image| image.name.len()).fold("IMAGE".len(), usize::max);
    let row = |name: &str, id: &str, size: &str| format!("{name:width$}   {id:12.12}   {size}");
    let rows = images.iter().map(|image| {
        let size = format!("{:.1} MiB", image.size_bytes as f64 / f64::from(1 << 20));
        row(&image.name, image.id.trim_start_matches("sha256:"), &size)
    });
    std::iter::once(row("IMAGE", "ID", "SIZE")).chain(rows).collect()
}
