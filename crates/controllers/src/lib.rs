//! The one list of controllers that the live cluster, the simulation and rehearsals all run.

use muster_model::Controller;
use muster_placement::usage::Meter;
pub use muster_services::LISTERS;

/// The controller that gives up on silent nodes. A cluster whose nodes renew no Leases must leave it out.
pub const NODE_HEALTH: &str = "node-controller";
/// The controller that defines muster's own kinds.
pub const OWN_KINDS: &str = "starter-keeper";

/// `root_ca` is the PEM that pods use to check the API server, and `meter` feeds the autoscaler.
pub fn all(root_ca: &str, meter: Meter) -> Vec<Box<dyn Controller>> {
    let mut controllers = muster_housekeeping::controllers(root_ca);
    controllers.push(Box::new(muster_housekeeping::Starters::new(muster_delivery::STARTERS)));
    // A pod that turns ready becomes an endpoint before a rollout stops the one it replaces.
    controllers.extend(muster_services::controllers());
    controllers.extend(muster_workloads::controllers());
    controllers.extend(muster_placement::controllers(meter));
    controllers
}
