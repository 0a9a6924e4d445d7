//! What the controller reads of a Job and of its pods.

use std::collections::BTreeSet;

use muster_model::pod::{Health, Phase};
use muster_model::{Condition, Object, Text, Time};
use serde::{Deserialize, Serialize};

use super::policy::{FailureRule, Rules, SuccessRule};
use crate::indexes::Indexes;
use crate::status::is_zero;

/// Keeps a pod in store until its Job has counted it.
pub const TRACKING: &str = "batch.kubernetes.io/job-tracking";
pub const INDEX: &str = "batch.kubernetes.io/job-completion-index";
pub const INDEX_FAILURES: &str = "batch.kubernetes.io/job-index-failure-count";
pub const INDEX_IGNORED_FAILURES: &str = "batch.kubernetes.io/job-index-ignored-failure-count";

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Job {
    pub spec: Spec,
    pub status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Spec {
    pub parallelism: i64,
    pub completions: Option<i64>,
    completion_mode: Text,
    pub suspend: bool,
    pub active_deadline_seconds: Option<i64>,
    pub backoff_limit: i64,
    pub backoff_limit_per_index: Option<i64>,
    pub max_failed_indexes: Option<i64>,
    pub pod_failure_policy: Rules<FailureRule>,
    pub success_policy: Rules<SuccessRule>,
    pod_replacement_policy: Text,
    pub ttl_seconds_after_finished: Option<i64>,
    managed_by: Option<Text>,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Status {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub start_time: Option<Time>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub completion_time: Option<Time>,
    #[serde(skip_serializing_if = "is_zero")]
    pub active: i64,
    #[serde(skip_serializing_if = "is_zero")]
    pub succeeded: i64,
    #[serde(skip_serializing_if = "is_zero")]
    pub failed: i64,
    pub ready: i64,
    pub terminating: i64,
    #[serde(skip_serializing_if = "Indexes::is_empty")]
    pub completed_indexes: Indexes,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failed_indexes: Option<Indexes>,
    pub uncounted_terminated_pods: Uncounted,
}

/// Uids of pods that have ended and may still have their finalizer.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Uncounted {
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub succeeded: BTreeSet<Text>,
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub failed: BTreeSet<Text>,
}

impl Job {
    pub fn of(job: &Object) -> &Self {
        job.view()
    }

    /// The `Complete` or `Failed` condition.
    pub fn ending(&self) -> Option<&Condition> {
        self.status.holding("Complete").or_else(|| self.status.holding("Failed"))
    }
}

impl Status {
    pub fn holding(&self, kind: &str) -> Option<&Condition> {
        Condition::find(&self.conditions, kind).filter(|condition| condition.holds())
    }
}

impl Spec {
    pub fn is_indexed(&self) -> bool {
        self.completion_mode == "Indexed"
    }

    pub fn is_managed_elsewhere(&self) -> bool {
        self.managed_by.as_ref().is_some_and(|manager| manager != "kubernetes.io/job-controller")
    }

    /// Whether a terminating pod keeps its place until it has stopped.
    pub fn waits_for_pods_to_stop(&self) -> bool {
        self.pod_replacement_policy == "Failed"
    }

    pub fn has_failed(&self, pod: &Object) -> bool {
        match Health::of(pod).phase {
            Phase::Succeeded => false,
            Phase::Failed => true,
            _ => pod.meta.is_deleting() && !(self.waits_for_pods_to_stop() && is_stopping(pod)),
        }
    }

    pub fn index_of(&self, pod: &Object) -> Option<i64> {
        let index = pod.meta.annotations.get(INDEX).filter(|_| self.is_indexed())?.parse().ok()?;
        (0..self.completions?).contains(&index).then_some(index)
    }
}

/// A pod that was never bound, or whose grace is over, may be reported on by nobody.
pub fn is_stopping(pod: &Object) -> bool {
    muster_model::pod::is_terminating(pod) && !pod.node.is_empty() && pod.meta.deletion_grace_period_seconds != Some(0)
}

pub fn is_tracked(pod: &Object) -> bool {
    pod.meta.has_finalizer(TRACKING)
}

pub fn counter(pod: &Object, annotation: &str) -> i64 {
    pod.meta.annotations.get(annotation).and_then(|count| count.parse::<u32>().ok()).map_or(0, i64::from)
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Pod {
    pub spec: PodSpec,
    pub status: PodStatus,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodSpec {
    pub restart_policy: Text,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodStatus {
    pub conditions: Vec<Condition>,
    container_statuses: Vec<Container>,
    init_container_statuses: Vec<Container>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Container {
    pub name: Text,
    pub restart_count: i64,
    pub state: ContainerState,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct ContainerState {
    pub terminated: Option<Terminated>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Terminated {
    pub exit_code: i64,
    finished_at: Option<Time>,
}

impl Pod {
    /// Decodes on each call: finished pods stay for long, and each is looked at only a few times.
    pub fn of(pod: &Object) -> Self {
        pod.parse()
    }

    pub fn containers(&self) -> impl Iterator<Item = &Container> {
        self.status.container_statuses.iter().chain(&self.status.init_container_statuses)
    }
}

/// The best evidence of when a pod ended.
pub fn finish_time(pod: &Object) -> Time {
    let details = Pod::of(pod);
    let exit = details.containers().filter_map(|container| container.state.terminated.as_ref()?.finished_at).max();
    let unready = Condition::find(&details.status.conditions, "Ready").and_then(|ready| ready.last_transition_time);
    let deleted = pod.meta.deletion.map(|end| end.plus_seconds(-pod.meta.deletion_grace_period_seconds.unwrap_or(0)));
    exit.max(deleted).or(unready).unwrap_or(pod.meta.created)
}
