//! What the statuses of all workloads share.

use std::time::Duration;

use muster_model::pod::Health;
use muster_model::{Plan, Ref, Time};
use serde::Serialize;

/// Kubernetes leaves most counts out while they are zero.
pub fn is_zero(count: &i64) -> bool {
    *count == 0
}

pub fn count<T>(items: impl IntoIterator<Item = T>) -> i64 {
    items.into_iter().count() as i64
}

/// A ready pod turns available without any write, so the plan has to come back for it.
pub fn wake_when_available<'a>(pods: impl Iterator<Item = &'a Ref>, min_ready: Duration, now: Time, plan: &mut Plan) {
    let times = pods.filter_map(|pod| Health::of(pod).available_at(min_ready));
    times.filter(|time| *time > now).for_each(|time| plan.wake_by(time));
}

pub fn write_if_changed<S: PartialEq + Serialize>(plan: &mut Plan, object: &Ref, stored: &S, status: S) {
    if status != *stored {
        plan.status(object, status);
    }
}
