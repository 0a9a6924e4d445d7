//! Plays a change on the real registry, controllers, scheduler and pod lifecycle, on a virtual clock.
//!
//! [`rehearse`] builds the cluster as it is before the change, applies the manifests, counts pods as they come and
//! go, and looks for trouble. Nothing here does I/O or reads a clock.

mod app;
mod apply;
mod assumptions;
mod fault;
mod findings;
mod json;
mod live;
mod manifest;
mod nodes;
mod options;
mod rehearsal;
pub mod render;
mod report;
mod requirement;
mod setting;
pub mod size;
mod stage;
mod storage;
mod tally;
mod watch;
mod workload;

pub use live::{CLUSTER_WIDE, Live, NAMESPACED};
pub use manifest::{BadInput, Manifest};
pub use options::{Options, Platform};
pub use rehearsal::{Before, rehearse};
pub use report::Report;
