//! What a rehearsal found. Serialized, this is `-o json`. Times count seconds from the apply.

use std::collections::BTreeMap;

use muster_model::Text;
use serde::Serialize;

use crate::options::{Fault, Platform};

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    pub outcome: Outcome,
    /// Until `rollout status` would have returned for every workload; `None` if it would wait for ever.
    pub seconds: Option<f64>,
    #[serde(rename = "as")]
    pub platform: Platform,
    pub fault: Option<Fault>,
    /// After an undo, a rollback or the loss of nodes.
    pub recovery: Option<Recovery>,
    pub peak_cpu_millis: i64,
    pub peak_memory_bytes: i64,
    pub workloads: Vec<Rollout>,
    pub findings: Vec<Finding>,
    pub requirements: Vec<Check>,
    pub events: Vec<Moment>,
    pub assumptions: Vec<String>,
    /// Objects of kinds that a rehearsal does not play.
    pub passed_over: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Outcome {
    Complete,
    Stuck,
    Refused,
}

#[derive(Debug, Serialize)]
pub struct Recovery {
    /// What the time counts from: `undo`, `rollback` or `fault`.
    pub after: &'static str,
    /// `None` if the workloads never get back to full strength.
    pub seconds: Option<f64>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Rollout {
    pub kind: Text,
    pub namespace: Text,
    pub name: Text,
    pub outcome: Outcome,
    pub seconds: Option<f64>,
    pub replicas_before: i64,
    pub replicas: i64,
    pub min_available: i64,
    /// Ready pods whose process answers.
    pub min_serving: i64,
    pub max_pods: i64,
    pub max_pods_with_terminating: i64,
    /// Of the pods' requests, terminating ones included.
    pub peak_cpu_millis: i64,
    pub peak_memory_bytes: i64,
    /// How long two versions serve side by side.
    pub overlap_seconds: f64,
    /// How long nothing serves.
    pub outage_seconds: f64,
    pub placement: Placement,
    /// The first sample is the state before the apply.
    pub timeline: Vec<Sample>,
}

/// Where the pods are in the end.
#[derive(Debug, Default, Serialize)]
pub struct Placement {
    pub nodes: BTreeMap<Text, i64>,
    pub zones: BTreeMap<Text, i64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Sample {
    pub seconds: f64,
    #[serde(flatten)]
    pub pods: Pods,
}

/// `old`, `new` and `terminating` add up to all pods; the rest count among `old` and `new`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Pods {
    pub old: i64,
    pub new: i64,
    pub terminating: i64,
    pub available: i64,
    pub old_serving: i64,
    pub new_serving: i64,
}

#[derive(Debug, Serialize)]
pub struct Finding {
    pub code: &'static str,
    pub severity: Severity,
    /// Such as `deployment/web`.
    pub object: String,
    pub namespace: Text,
    /// `None` for an object that only the live cluster has.
    pub file: Option<String>,
    pub line: Option<usize>,
    pub cause: String,
    pub fix: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Severity {
    /// It happens in this rehearsal.
    Error,
    /// It can happen, with these manifests.
    Warning,
}

#[derive(Debug, Serialize)]
pub struct Check {
    pub requirement: String,
    pub met: bool,
    pub failure: Option<String>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Moment {
    pub seconds: f64,
    pub text: String,
}

impl Report {
    /// Whether the command exits with 0.
    pub fn passes(&self) -> bool {
        self.outcome == Outcome::Complete
            && self.requirements.iter().all(|check| check.met)
            && self.recovery.as_ref().is_none_or(|recovery| recovery.seconds.is_some())
    }
}

impl Rollout {
    pub(crate) fn title(&self) -> String {
        title(&self.kind, &self.name)
    }

    /// How long nothing serves, if pods served before and then none does; without end if none does in the end.
    pub(crate) fn outage(&self) -> Option<f64> {
        let serving = |sample: Option<&Sample>| sample.is_some_and(|sample| sample.pods.serving() > 0);
        let was_down = self.outage_seconds > 0.0 || (self.min_serving == 0 && serving(self.timeline.first()));
        let seconds = if serving(self.timeline.last()) { self.outage_seconds } else { f64::INFINITY };
        (was_down && self.replicas > 0).then_some(seconds)
    }

    /// No pod came, went or changed.
    pub(crate) fn is_idle(&self) -> bool {
        self.timeline.len() < 2
    }
}

impl Pods {
    pub(crate) fn active(&self) -> i64 {
        self.old + self.new
    }

    pub(crate) fn serving(&self) -> i64 {
        self.old_serving + self.new_serving
    }
}

/// As kubectl names an object.
pub(crate) fn title(kind: &str, name: &str) -> String {
    if name.is_empty() { kind.to_lowercase() } else { format!("{}/{name}", kind.to_lowercase()) }
}
