use std::fs::{DirBuilder, File, TryLockError};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use crate::StoreError;

/// A data folder that this process alone may use, for as long as the value lives.
#[derive(Debug)]
pub struct DataFolder {
    path: PathBuf,
    /// The folder itself carries the lock, so a refused start leaves no file behind.
    handle: File,
}

impl DataFolder {
    /// Creates the folder if need be, readable by its owner only.
    pub fn lock(path: &Path) -> Result<Self, StoreError> {
        let failed = |cause: io::Error| StoreError::Folder { path: path.into(), cause: cause.to_string() };
        let missing = path.ancestors().take_while(|folder| !folder.as_os_str().is_empty() && !folder.exists()).count();
        DirBuilder::new().recursive(true).mode(0o700).create(path).map_err(failed)?;
        let path = path.canonicalize().map_err(failed)?;
        // A new folder survives a power cut only once its parent has been synced.
        for parent in path.ancestors().skip(1).take(missing) {
            File::open(parent).and_then(|parent| parent.sync_all()).map_err(failed)?;
        }
        let handle = File::open(&path).map_err(failed)?;
        match handle.try_lock() {
            Ok(()) => Ok(Self { path, handle }),
            Err(TryLockError::WouldBlock) => Err(StoreError::InUse(path)),
            Err(TryLockError::Error(cause)) => Err(failed(cause)),
        }
    }

    /// Absolute, and free of symbolic links.
    pub fn path(&self) -> &Path {
        &self.path
    }
}

impl Drop for DataFolder {
    /// A child between fork and exec shares the descriptor, and would keep the lock past a mere close.
    fn drop(&mut self) {
        let _ = self.handle.unlock();
    }
}
