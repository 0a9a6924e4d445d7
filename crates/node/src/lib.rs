//! The pod lifecycle as a state machine, and simulated nodes that run it.
//!
//! Nothing here knows of Linux, tokio or clocks: a driver carries out the [`Action`]s and brings the time.

pub mod eviction;
pub mod heartbeat;
pub mod launch;
mod lifecycle;
mod protocol;
mod room;
pub mod simulated;
pub mod spec;
mod status;

pub use lifecycle::{Lifecycle, NEVER, pod_label};
pub use protocol::*;
pub use room::Room;
