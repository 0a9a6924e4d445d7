//! What the statuses of all workloads share.

use muster_model::{Plan, Ref};
use serde::Serialize;

/// Kubernetes leaves most counts out while they are zero.
pub fn is_zero(count: &i64) -> bool {
    *count == 0
}

pub fn count<T>(items: impl IntoIterator<Item = T>) -> i64 {
    items.into_iter().count() as i64
}

pub fn write_if_changed<S: PartialEq + Serialize>(plan: &mut Plan, object: &Ref, stored: &S, status: S) {
    if status != *stored {
        plan.status(object, status);
    }
}
