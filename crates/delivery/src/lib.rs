//! Canary and blue/green releases of an ordinary Deployment: the RolloutPolicy and its planner.
//!
//! The planner writes only the policy's status and its Job. The Deployment controller sizes its ReplicaSets by that
//! status, and the nodes route by it. Nothing here does I/O or reads a clock.

mod checks;
mod command;
mod controller;
mod course;
mod job;
mod nodes;
mod planner;
pub mod policy;
pub mod prometheus;
mod target;
mod understudy;

use muster_housekeeping::Starter;

pub use command::{COMMAND_ANNOTATION, Command, Verb};
pub use controller::RolloutPolicies;
pub use target::{Set, Target, governing};
pub use understudy::Understudy;

pub const STARTERS: [Starter; 1] = [Starter {
    resource: "customresourcedefinitions.apiextensions.k8s.io",
    name: "rolloutpolicies.muster.dev",
    build: || serde_saphyr::from_str(include_str!("definition.yaml")).expect("the built-in definition is YAML"),
}];
