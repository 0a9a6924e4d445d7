use std::path::PathBuf;

use muster_model::{Change, State};

use crate::Tenure;

/// Where the state outlives the process.
pub trait Backend: Send + 'static {
    /// Reads everything afresh. After a failed commit, this must not trust anything that it has cached.
    fn load(&mut self) -> Result<State, StoreError>;

    /// Returns once `changes` would survive a power cut. After a failure, any number of the first ones may be stored.
    fn commit(&mut self, changes: &[Change]) -> Result<(), StoreError>;

    /// Tops up the space that is held back for deletions, and tells whether all of it is there.
    fn keep_reserve(&mut self) -> bool {
        true
    }

    fn tenure(&self) -> Tenure {
        Tenure::default()
    }
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum StoreError {
    #[error("another muster is using the data folder {0}; stop it, or choose another folder with --data-dir")]
    InUse(PathBuf),
    #[error("{path} has data format {found}, and this muster reads format {known}; upgrade muster")]
    NewerFormat { path: PathBuf, found: i64, known: i64 },
    #[error("cannot use the data folder {path}: {cause}; choose another with --data-dir")]
    Folder { path: PathBuf, cause: String },
    #[error("cannot {action} {path}: {cause}")]
    Disk { action: &'static str, path: PathBuf, cause: String },
    #[error("{0}")]
    Remote(String),
}
