//! Controllers that keep the cluster tidy: garbage collection, namespaces, accounts and expiry.

mod aggregation;
mod definitions;
mod expiry;
mod fixtures;
mod furnishing;
mod garbage;
mod namespaces;
mod starters;

use muster_model::{Controller, Plan, Ref};

pub use fixtures::Fixtures;
pub use starters::{Starter, Starters};

/// `root_ca` is the PEM that pods use to check the API server.
pub fn controllers(root_ca: &str) -> Vec<Box<dyn Controller>> {
    vec![
        Box::new(furnishing::Furnishing::new(root_ca)),
        Box::new(garbage::GarbageCollector::default()),
        Box::new(namespaces::Namespaces::default()),
        definitions(),
        Box::new(aggregation::Aggregation),
        Box::new(expiry::Expiry::of_events()),
        Box::new(expiry::Expiry::of_ended_pods()),
    ]
}

/// The controller that establishes CustomResourceDefinitions, on its own.
pub fn definitions() -> Box<dyn Controller> {
    Box::new(definitions::Definitions)
}

/// Deletes a batch of those that are not being deleted yet.
fn delete_some<'a>(plan: &mut Plan, objects: impl Iterator<Item = &'a Ref>) {
    objects.filter(|object| !object.meta.is_deleting()).take(Plan::BATCH).for_each(|object| plan.delete(object));
}
