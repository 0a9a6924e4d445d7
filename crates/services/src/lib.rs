//! Endpoints, and what Services and policies ask of a node's network.
//!
//! Nothing here does I/O or reads a clock.

pub mod addresses;
mod controllers;
mod names;
mod pick;
pub mod pod_ranges;
mod policy;
mod routes;
mod selection;
mod shares;
pub mod split;
mod table;
mod views;

pub use controllers::{BALANCER_LABEL, LISTERS, balancing_address, controllers};
pub use names::{Lookup, Record, ServiceNames, Zone};
pub use pick::{ReadyEndpoint, pick_endpoint, tcp_port_name};
pub use policy::{Allow, Block, Member, PodRules, PolicyChanges, PolicyTable, Ports};
pub use routes::{Frontend, Http, Route, Standing, listen_deadline, pool_name, tcp_port};
pub use selection::{ServiceIndex, TargetPort};
pub use shares::{Share, Shares, Turns};
pub use table::{Claim, ServiceTable, Touched};
pub use views::Protocol;
