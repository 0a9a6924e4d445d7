//! The scheduler, and the controllers for nodes, volumes, budgets, quotas and autoscaling.

pub mod fit;
pub mod resources;
pub mod usage;
