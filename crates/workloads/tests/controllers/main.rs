//! The controllers on the real write path, with the tests standing in for the scheduler and the nodes.

mod config;
mod cron_job;
mod daemon_set;
mod deployment;
mod fixture;
mod job;
mod policy;
mod replica_set;
mod rollback;
mod stateful_set;
