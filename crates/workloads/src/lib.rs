//! The controllers that turn workloads into pods. Each is a pure planner.

mod back_off;
mod deployment;
mod ownership;
mod pods;
mod replica_set;
mod status;
mod template;

use muster_model::Controller;

pub fn controllers() -> Vec<Box<dyn Controller>> {
    vec![
        Box::new(replica_set::ReplicaSets::new()),
        Box::new(replica_set::ReplicaSets::for_replication_controllers()),
        Box::new(deployment::Deployments::new()),
    ]
}
