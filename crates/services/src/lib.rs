//! Endpoints, and what Services and policies ask of a node's network.

pub mod addresses;
mod selection;
#[allow(dead_code)]
mod views;

pub use selection::{ServiceIndex, TargetPort};
pub use views::Protocol;
