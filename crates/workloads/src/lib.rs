//! The controllers that turn workloads into pods. Each is a pure planner.

mod back_off;
mod config;
mod cron_job;
mod daemon_set;
mod deployment;
mod history;
mod indexes;
mod job;
mod ownership;
mod pods;
mod replica_set;
mod rollback;
mod stateful_set;
mod status;
mod steps;
mod template;

use muster_model::Controller;

pub use config::{config_sources, versions_config};
pub use deployment::Budget;

pub fn controllers() -> Vec<Box<dyn Controller>> {
    vec![
        Box::new(replica_set::ReplicaSets::new()),
        Box::new(replica_set::ReplicaSets::for_replication_controllers()),
        Box::new(muster_delivery::RolloutPolicies::new(deployment::survey)),
        Box::new(deployment::Deployments::new()),
        Box::new(stateful_set::StatefulSets::new()),
        Box::new(daemon_set::DaemonSets::new()),
        Box::new(job::Jobs::new()),
        Box::new(cron_job::CronJobs),
    ]
}
