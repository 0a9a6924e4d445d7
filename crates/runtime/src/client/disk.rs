//! How much of the disk a sandbox takes.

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
        Ok(blocking(move || Ok(muster_tree::bytes_below(&folder)?)).await?)
    }
}
