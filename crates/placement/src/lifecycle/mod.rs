//! What happens when a node falls silent, is tainted or is deleted.

mod eviction;
mod health;
mod taints;

pub use self::eviction::Evictions;
pub use self::health::NodeHealth;
pub use self::taints::UNSCHEDULABLE;

use muster_model::{Condition, Object};
use serde::Deserialize;

#[derive(Default, Deserialize)]
#[serde(default)]
struct Reported {
    conditions: Vec<Condition>,
}

fn condition<'a>(node: &'a Object, kind: &str) -> Option<&'a Condition> {
    Condition::find(&node.status::<Reported>().conditions, kind)
}

/// `True`, `False`, `Unknown`, or empty if the node has not said.
fn status_of<'a>(node: &'a Object, kind: &str) -> &'a str {
    condition(node, kind).map_or("", |condition| &condition.status)
}
