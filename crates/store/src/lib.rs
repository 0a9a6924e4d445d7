//! Makes writes durable in groups, and tells watchers of them.
//!
//! The one writer appends changes to the [`Journal`]. A thread commits whatever has gathered with one sync, and only
//! then shows it in the [`Store`], so no reader ever sees what a power cut could take back.

mod backend;
mod backup;
mod embedded;
mod folder;
mod history;
mod journal;
mod store;
mod tenure;
mod watch;

pub use backend::{Backend, StoreError};
pub use backup::Backup;
pub use embedded::Embedded;
pub use folder::DataFolder;
pub use journal::{Hooks, Journal, Waiter};
pub use store::Store;
pub use tenure::Tenure;
pub use watch::{Batch, Expired, Watch};
