//! The one write path: admit, default, validate, track field owners, commit.
//!
//! Clients' requests, controllers' plans, the simulation and rehearsals all write through [`Registry`]. It is pure:
//! the time and its random seed are given, and a webhook call is handed back to the caller to make.

mod admission;
mod allocation;
mod create;
mod delete;
mod extension;
mod internal;
mod registry;
mod request;
mod subresource;
mod system;
mod transaction;
mod update;

pub use extension::{Answer, Call, Calls, Extension, Interrupt, Operation, Review};
pub use registry::{Halt, Registry, Settings, Suspended};
pub use request::{Action, Effect, FieldValidation, Options, Outcome, Request};
pub use system::system_objects;
