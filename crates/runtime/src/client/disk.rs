//! How much of the disk a sandbox takes.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use super::Runtime;
use crate::Result;
use crate::kernel::blocking;
use crate::layout::file_name;

impl Runtime {
    /// The bytes of one `emptyDir`, or of all of them with the containers' logs and writable layers. Visits each file.
    pub async fn disk_usage(&self, sandbox: &str, volume: Option<&str>) -> Result<u64> {
        let mut folder = self.layout.pod(sandbox)?;
        if let Some(volume) = volume {
            folder = folder.join("volumes").join(file_name(volume)?);
        }
        Ok(blocking(move || bytes_below(folder)).await?)
    }
}

/// Follows no link and enters no other file system. Files that vanish meanwhile count for nothing.
fn bytes_below(root: PathBuf) -> anyhow::Result<u64> {
    let device = fs::metadata(&root)?.dev();
    let (mut folders, mut bytes) = (vec![root], 0);
    while let Some(folder) = folders.pop() {
        for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
            let Some(metadata) = entry.metadata().ok().filter(|metadata| metadata.dev() == device) else { continue };
            bytes += metadata.blocks() * 512;
            folders.extend(metadata.is_dir().then(|| entry.path()));
        }
    }
    Ok(bytes)
}
