//! Ingress and the Gateway API: their definitions, status and route tables.
//!
//! Nothing here does I/O or reads a clock.

mod starters;

pub use starters::STARTERS;

const GROUP: &str = "gateway.networking.k8s.io";
/// The `controllerName` of muster's GatewayClasses.
const GATEWAY_CONTROLLER: &str = "muster.dev/gateway";
/// The `controller` of muster's IngressClasses.
const INGRESS_CONTROLLER: &str = "muster.dev/ingress";
