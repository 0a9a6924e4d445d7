//! `muster image`. It works on the data folder, whether or not `muster up` runs.

use std::io::Write;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use muster_images::{Image, Images};

use super::rootless;
use crate::data_dir::DataDir;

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
    let work = |action| tokio::runtime::Builder::new_current_thread().build()?.block_on(act(action));
    let lines = match &arguments.action {
        Action::Import { data_dir, .. } => rootless::visit(&data_dir.path.clone(), || work(arguments.action))?,
        _ => work(arguments.action)?,
    };
    // The reader may be `head`, and have left.
    let _ = lines.iter().try_for_each(|line| writeln!(std::io::stdout(), "{line}"));
    Ok(())
}

async fn act(action: Action) -> Result<Vec<String>> {
    let open = |data_dir: DataDir| Images::new(&data_dir.path, Vec::new(), "/proc/self/exe".into());
    match action {
        Action::Import { file, name, data_dir } => {
            let file = if file.as_os_str() == "-" { "/dev/stdin".into() } else { file };
            let images = open(data_dir).import(&file, name.as_deref()).await?;
            Ok(images.iter().map(|image| format!("imported {}", image.name)).collect())
        }
        Action::List { data_dir } => Ok(table(&open(data_dir).list().await?)),
        Action::Remove { name, data_dir } => {
            ensure!(open(data_dir).remove(&name).await?, "there is no image {name:?}; `muster image list` shows them");
            Ok(vec![format!("removed {name}")])
        }
    }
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
