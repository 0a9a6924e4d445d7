//! What most controllers ask about a pod.

use std::time::Duration;

use serde::{Deserialize, Deserializer};

use crate::{Object, Text, Time};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
pub enum Phase {
    #[default]
    Pending,
    Running,
    Succeeded,
    Failed,
    #[serde(other)]
    Unknown,
}

/// The gist of a pod's status.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Health {
    pub phase: Phase,
    /// When the `Ready` condition turned true, if it is.
    pub ready_since: Option<Time>,
    pub ip: Text,
    /// The highest restart count among the containers.
    pub restarts: u32,
}

impl Health {
    pub fn of(pod: &Object) -> &Self {
        pod.status()
    }

    pub fn is_ready(&self) -> bool {
        self.ready_since.is_some()
    }

    pub fn has_ended(&self) -> bool {
        matches!(self.phase, Phase::Succeeded | Phase::Failed)
    }

    /// When the pod is or will be available, if it stays ready.
    pub fn available_at(&self, min_ready: Duration) -> Option<Time> {
        // With nothing to wait for, a node whose clock runs ahead must not hold the pod back.
        self.ready_since.map(|since| if min_ready.is_zero() { Time::EPOCH } else { since + min_ready })
    }

    pub fn is_available(&self, min_ready: Duration, now: Time) -> bool {
        self.available_at(min_ready).is_some_and(|time| time <= now)
    }
}

/// Neither ended nor being deleted.
pub fn is_active(pod: &Object) -> bool {
    !pod.meta.is_deleting() && !Health::of(pod).has_ended()
}

/// Being deleted, and perhaps still running.
pub fn is_terminating(pod: &Object) -> bool {
    pod.meta.is_deleting() && !Health::of(pod).has_ended()
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    phase: Phase,
    conditions: Vec<Transition>,
    #[serde(rename = "podIP")]
    pod_ip: Text,
    container_statuses: Vec<Restarts>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Transition {
    #[serde(rename = "type")]
    kind: Text,
    status: Text,
    last_transition_time: Option<Time>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Restarts {
    restart_count: i64,
}

impl<'de> Deserialize<'de> for Health {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let status = Status::deserialize(deserializer)?;
        let ready = status.conditions.iter().find(|condition| condition.kind == "Ready" && condition.status == "True");
        let restarts = status.container_statuses.iter().map(|container| container.restart_count).max();
        Ok(Self {
            phase: status.phase,
            ready_since: ready.map(|condition| condition.last_transition_time.unwrap_or_default()),
            ip: status.pod_ip,
            restarts: restarts.and_then(|count| count.try_into().ok()).unwrap_or(0),
        })
    }
}
