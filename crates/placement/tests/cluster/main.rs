//! The controllers behind the real registry, on a virtual clock.

mod autoscaling;
mod budgets;
mod fixture;
mod invariants;
mod nodes;
mod quotas;
mod scheduling;
mod volumes;
