//! Where things are, under `DATA/runtime`.

use std::fs::DirBuilder;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Context;

use crate::{ContainerId, ErrorKind, Result};

#[derive(Clone)]
pub struct Layout {
    data_dir: Arc<Path>,
}

impl Layout {
    pub fn create(data_dir: &Path) -> anyhow::Result<Self> {
        let pods = data_dir.join("runtime/pods");
        let made = DirBuilder::new().recursive(true).mode(0o700).create(&pods);
        made.with_context(|| format!("cannot create {}", pods.display()))?;
        Ok(Self { data_dir: data_dir.canonicalize()?.into() })
    }

    pub fn data_dir(&self) -> &Path {
        &self.data_dir
    }

    pub fn root(&self) -> PathBuf {
        self.data_dir.join("runtime")
    }

    pub fn pods(&self) -> PathBuf {
        self.root().join("pods")
    }

    /// One tmpfs for the file sets of all pods, since every mount on the host slows each container's start.
    pub fn memory(&self) -> PathBuf {
        self.root().join("memory")
    }

    pub fn pod(&self, sandbox: &str) -> Result<PathBuf> {
        Ok(self.pods().join(file_name(sandbox)?))
    }

    pub fn pod_in_memory(&self, sandbox: &str) -> Result<PathBuf> {
        Ok(self.memory().join(file_name(sandbox)?))
    }

    pub fn container(&self, id: &ContainerId) -> Result<PathBuf> {
        Ok(self.pod(&id.sandbox)?.join("containers").join(file_name(&id.name)?))
    }
}

/// Names that start with a dot are kept for the runtime's own files.
pub fn file_name(name: &str) -> Result<&str> {
    if (1..=250).contains(&name.len()) && !name.starts_with('.') && !name.contains(['/', '\0', '\n']) {
        return Ok(name);
    }
    Err(ErrorKind::Config.because(format!("{name:?} cannot be used as a file name")))
}
