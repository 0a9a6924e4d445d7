//! The scheduler, and the controllers for nodes, volumes, budgets, quotas and autoscaling.

pub mod autoscaler;
pub mod budget;
mod crowd;
pub mod fit;
mod lifecycle;
pub mod limit_range;
pub mod quota;
pub mod resources;
mod scheduler;
pub mod spread;
mod status;
pub mod usage;
pub mod volumes;
pub mod workload;

use muster_model::Controller;

use crate::usage::Meter;

/// `meter` feeds the autoscaler.
pub fn controllers(meter: Meter) -> Vec<Box<dyn Controller>> {
    vec![
        Box::<lifecycle::NodeHealth>::default(),
        Box::<lifecycle::Evictions>::default(),
        Box::<scheduler::Scheduler>::default(),
        Box::<volumes::Volumes>::default(),
        Box::<budget::Budgets>::default(),
        Box::<quota::Quotas>::default(),
        Box::new(autoscaler::Autoscalers::new(meter)),
    ]
}
