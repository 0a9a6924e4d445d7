//! A RolloutPolicy as the planner reads and writes it. `definition.yaml` describes the fields of the spec.

use muster_model::{Condition, IntOrString, Object, Text, Time};
use muster_services::split::{Pair, Routing};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;

use crate::prometheus::Question;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Policy {
    #[serde(deserialize_with = "or_default")]
    pub spec: Spec,
    #[serde(deserialize_with = "or_default")]
    pub status: Status,
}

/// The status has no strict schema, and a user may replace the definition.
fn or_default<'de, D: Deserializer<'de>, T: Default + Deserialize<'de>>(deserializer: D) -> Result<T, D::Error> {
    Ok(T::deserialize(Value::deserialize(deserializer)?).unwrap_or_default())
}

impl Policy {
    pub fn of(policy: &Object) -> &Self {
        policy.view()
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Spec {
    pub deployment: Text,
    pub service: Option<Text>,
    pub canary: Canary,
    pub blue_green: Option<BlueGreen>,
    pub abort_if: AbortIf,
}

impl Spec {
    pub fn preview_service(&self) -> Option<&Text> {
        self.blue_green.as_ref().map_or(&self.canary.preview_service, |own| &own.preview_service).as_ref()
    }

    pub fn services(&self) -> impl Iterator<Item = &Text> {
        self.service.iter().chain(self.preview_service())
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Canary {
    pub steps: Vec<Step>,
    pub preview_service: Option<Text>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Step {
    pub replicas: Option<IntOrString>,
    pub weight: Option<u32>,
    pub header: Option<Pair>,
    pub cookie: Option<Pair>,
    pub pause: Option<Pause>,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Pause {
    pub seconds: Option<i64>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct BlueGreen {
    pub preview_service: Option<Text>,
    pub auto_promote_seconds: Option<i64>,
    pub keep_old_seconds: i64,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct AbortIf {
    pub error_percent_above: Option<f64>,
    pub error_percent_above_stable: Option<f64>,
    pub p99_milliseconds_above: Option<f64>,
    pub p99_percent_above_stable: Option<f64>,
    pub min_requests: u64,
    pub restarts_above: Option<u64>,
    pub prometheus: Option<Query>,
    pub job_fails: Option<serde_json::Map<String, Value>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Query {
    pub query: String,
    pub above: Option<f64>,
    pub below: Option<f64>,
    pub interval_seconds: i64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Phase {
    #[default]
    Progressing,
    Healthy,
    Paused,
    Aborted,
    Invalid,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Reason {
    /// No revision is the stable one yet, so the Deployment rolls as usual.
    #[default]
    AwaitingStable,
    AwaitingNodes,
    AwaitingPods,
    AwaitingApproval,
    AwaitingTime,
    AwaitingData,
    AwaitingJob,
    DeploymentPaused,
    ScaledToZero,
    Stable,
    Aborted,
    DeploymentNotFound,
    ServiceNotFound,
    ServiceMismatch,
    RecreateStrategy,
    Conflict,
}

impl Reason {
    pub fn phase(self) -> Phase {
        use Reason::*;
        match self {
            AwaitingStable | AwaitingNodes | AwaitingPods => Phase::Progressing,
            AwaitingApproval | AwaitingTime | AwaitingData | AwaitingJob | DeploymentPaused | ScaledToZero => {
                Phase::Paused
            }
            Stable => Phase::Healthy,
            Aborted => Phase::Aborted,
            DeploymentNotFound | ServiceNotFound | ServiceMismatch | RecreateStrategy | Conflict => Phase::Invalid,
        }
    }
}

/// All that the planner remembers. Revisions go by their pod-template-hash.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Status {
    pub observed_generation: i64,
    pub phase: Phase,
    pub reason: Reason,
    pub message: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub step: String,
    pub weight: u32,
    pub conditions: Vec<Condition>,
    /// Empty while the policy does not govern its Deployment.
    #[serde(skip_serializing_if = "str::is_empty")]
    pub stable: Text,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub previous: Option<Previous>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub release: Option<Release>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub routing: Option<Routing>,
    /// The last serial that every node had in force.
    pub confirmed_serial: i64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub traffic: Option<Traffic>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub question: Option<Question>,
}

/// The revision that was stable before. A return to it skips the steps.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Previous {
    pub pod_template_hash: Text,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kept_until: Option<Time>,
}

/// A new revision on its way. It is remembered after the switch for as long as the old pods are kept.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Release {
    /// Tells the releases of one policy apart.
    pub id: i64,
    pub pod_template_hash: Text,
    /// A digest of the steps. If they are edited, the release starts again.
    pub course: Text,
    /// From 0.
    pub step: usize,
    /// How many steps the routing follows. A step's pods come before its traffic.
    pub routed_steps: usize,
    pub replicas: i64,
    /// When the step came into force, in microseconds of Unix time.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub since_micros: Option<i64>,
    /// A user has ended this step's pause.
    pub approved: bool,
    /// A user lets this step end without data.
    pub waived: bool,
    /// A return to the previous revision, which no check may turn back.
    pub is_undo: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub aborted_because: Option<String>,
}

/// What the proxies have counted under the current routing.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Traffic {
    pub observed_at: Time,
    pub revisions: Vec<Served>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Served {
    pub pod_template_hash: Text,
    pub requests: u64,
    pub errors: u64,
    pub p99_microseconds: u64,
}

impl Status {
    pub(crate) fn serial(&self) -> i64 {
        self.routing.as_ref().map_or(self.confirmed_serial, |routing| routing.serial)
    }

    pub fn is_confirmed(&self) -> bool {
        self.serial() == self.confirmed_serial
    }

    /// The release, unless it was aborted.
    pub fn live_release(&self) -> Option<&Release> {
        self.release.as_ref().filter(|release| release.aborted_because.is_none())
    }

    /// The release, until it is aborted or has become the stable revision.
    pub fn candidate(&self) -> Option<&Release> {
        self.live_release().filter(|release| release.pod_template_hash != self.stable)
    }

    /// The old revision whose pods stand by without traffic.
    pub fn kept(&self) -> Option<&str> {
        self.previous.as_ref().filter(|old| old.kept_until.is_some()).map(|old| old.pod_template_hash.as_str())
    }

    /// Why this revision was aborted, once its traffic is back.
    pub fn abort_of(&self, hash: &str) -> Option<&str> {
        let release = self.release.as_ref().filter(|release| release.pod_template_hash == hash)?;
        release.aborted_because.as_deref().filter(|_| self.phase == Phase::Aborted)
    }

    /// How large a revision's set should be. Until the nodes have the routing, new pods would get traffic too early
    /// and old ones may still get some, so only the stable set moves.
    pub fn size_of(&self, hash: &str, current: i64, replicas: i64) -> i64 {
        match self.candidate() {
            _ if hash == self.stable => replicas,
            _ if !self.is_confirmed() => current,
            Some(release) if release.pod_template_hash == hash => release.replicas.clamp(0, i32::MAX.into()),
            _ if self.kept() == Some(hash) => replicas,
            _ => 0,
        }
    }
}
