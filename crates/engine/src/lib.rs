//! Runs controllers against the registry, on whatever clock it is given.

mod agenda;
mod engine;
mod recorder;
mod sandbox;

pub use agenda::Task;
pub use engine::{Engine, Progress};
pub use sandbox::Sandbox;
