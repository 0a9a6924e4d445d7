//! Ingress and the Gateway API: their definitions, status and route tables.
//!
//! Nothing here does I/O or reads a clock.

mod certificate;
mod gateways;
mod ingresses;
mod resolution;
mod routes;
mod starters;
mod status;
pub mod table;

use std::collections::BTreeMap;

pub use certificate::{Certificate, crypto_provider};
use muster_model::Controller;
pub use resolution::Resolution;
pub use starters::STARTERS;

const GROUP: &str = "gateway.networking.k8s.io";
/// The `controllerName` of muster's GatewayClasses.
const GATEWAY_CONTROLLER: &str = "muster.dev/gateway";
/// The `controller` of muster's IngressClasses.
const INGRESS_CONTROLLER: &str = "muster.dev/ingress";

/// The annotation of a node's traffic Lease that holds its [`Ports`].
pub const PORTS_ANNOTATION: &str = "muster.dev/ports";

/// The ports that a node's proxy was asked to open, each with the error if it could not.
pub type Ports = BTreeMap<u16, Option<String>>;

pub fn controllers() -> Vec<Box<dyn Controller>> {
    vec![Box::new(status::StatusController::default())]
}
