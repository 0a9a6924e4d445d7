//! The projection of a HorizontalPodAutoscaler, which is stored as `autoscaling/v2`.

use muster_model::{Condition, Object, Quantity, Text, Time};
use serde::{Deserialize, Serialize};
use serde_json::Value;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Autoscaler {
    pub spec: AutoscalerSpec,
    pub status: AutoscalerStatus,
}

impl Autoscaler {
    pub fn of(autoscaler: &Object) -> &Self {
        autoscaler.view()
    }
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct AutoscalerSpec {
    #[serde(rename = "scaleTargetRef")]
    pub target: TargetRef,
    pub min_replicas: i64,
    pub max_replicas: i64,
    pub metrics: Vec<Metric>,
    pub behavior: Option<Behavior>,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct TargetRef {
    pub api_version: Text,
    pub kind: Text,
    pub name: Text,
}

impl TargetRef {
    pub fn names(&self, api_version: &str, kind: &str, name: &str) -> bool {
        fn group(api_version: &str) -> &str {
            api_version.split_once('/').map_or("", |(group, _)| group)
        }
        (group(&self.api_version), self.kind.as_str(), self.name.as_str()) == (group(api_version), kind, name)
    }
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Metric {
    #[serde(rename = "type")]
    pub kind: Text,
    pub resource: Option<ResourceMetric>,
    pub container_resource: Option<ResourceMetric>,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct ResourceMetric {
    pub name: Text,
    /// Empty for the whole pod.
    pub container: Text,
    pub target: Level,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Level {
    /// In percent of the requests.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub average_utilization: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub average_value: Option<Quantity>,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Behavior {
    pub scale_up: Rules,
    pub scale_down: Rules,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Rules {
    pub stabilization_window_seconds: Option<i64>,
    pub select_policy: Text,
    pub policies: Vec<Policy>,
    pub tolerance: Option<Quantity>,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Policy {
    #[serde(rename = "type")]
    pub unit: Text,
    pub value: i64,
    pub period_seconds: i64,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct AutoscalerStatus {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_scale_time: Option<Time>,
    #[serde(skip_serializing_if = "is_zero")]
    pub current_replicas: i64,
    pub desired_replicas: i64,
    pub current_metrics: Option<Vec<Value>>,
    pub conditions: Vec<Condition>,
}

fn is_zero(count: &i64) -> bool {
    *count == 0
}
