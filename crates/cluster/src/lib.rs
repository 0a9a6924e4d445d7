//! The live control plane: store, registry and controllers on the real clock.
//!
//! One thread, the writer, orders every write. [`Cluster`] hands it work and reads what has become durable.

mod cluster;
mod writer;

pub use cluster::{Cluster, Parts, Running, Webhooks};
pub use muster_store::{Batch, Expired, Watch};
