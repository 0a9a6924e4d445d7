//! The controllers that publish where a Service's traffic can go.

mod balancers;
mod endpoints;
mod members;
mod mirror;
mod packing;
mod slices;

use muster_model::Controller;

pub use self::balancers::{BALANCER_LABEL, balancing_address};

/// The controllers that only list a Service's pods for the network, and that no other controller reads.
pub const LISTERS: [&str; 2] = [slices::NAME, endpoints::MANAGER];

/// The slices come first: traffic follows them, while Endpoints only inform.
pub fn controllers() -> Vec<Box<dyn Controller>> {
    vec![
        Box::new(slices::SliceController::default()),
        Box::new(mirror::MirrorController),
        Box::new(endpoints::EndpointsController::default()),
        Box::new(balancers::BalancerController::default()),
    ]
}
