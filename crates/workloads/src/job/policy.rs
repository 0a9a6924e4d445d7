//! A Job's rules for judging a failed pod, and for succeeding early.

use muster_model::{Object, Text};
use serde::Deserialize;

use super::view::Pod;
use crate::indexes::Indexes;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Rules<R: Default> {
    rules: Vec<R>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
pub enum Action {
    FailJob,
    FailIndex,
    Ignore,
    #[default]
    #[serde(other)]
    Count,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct FailureRule {
    action: Action,
    on_exit_codes: Option<ExitCodes>,
    on_pod_conditions: Vec<ConditionPattern>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ExitCodes {
    container_name: Option<Text>,
    operator: Text,
    values: Vec<i64>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ConditionPattern {
    #[serde(rename = "type")]
    kind: Text,
    status: Text,
}

impl Rules<FailureRule> {
    /// The action of the first rule that matches a failed pod, and what matched.
    pub fn judge(&self, pod: &Object) -> (Action, String) {
        let mut details = None;
        let matched = self.rules.iter().enumerate().find_map(|(index, rule)| {
            let evidence = rule.evidence(pod, details.get_or_insert_with(|| Pod::of(pod)))?;
            Some((rule.action, format!("{evidence} matching {:?} rule at index {index}", rule.action)))
        });
        matched.unwrap_or_default()
    }
}

impl FailureRule {
    fn evidence(&self, pod: &Object, details: &Pod) -> Option<String> {
        let name = format!("{}/{}", pod.namespace(), pod.name());
        let Some(codes) = &self.on_exit_codes else {
            let is_listed = |kind: &Text, status: &Text| {
                self.on_pod_conditions.iter().any(|pattern| pattern.kind == *kind && pattern.status == *status)
            };
            let condition = details.status.conditions.iter().find(|own| is_listed(&own.kind, &own.status))?;
            return Some(format!("Pod {name} has condition {}", condition.kind));
        };
        details.containers().find_map(|container| {
            let code = container.state.terminated.as_ref()?.exit_code;
            let is_meant = codes.container_name.as_ref().is_none_or(|meant| *meant == container.name);
            (is_meant && code != 0 && codes.values.contains(&code) == (codes.operator == "In"))
                .then(|| format!("Container {} for pod {name} failed with exit code {code}", container.name))
        })
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct SuccessRule {
    succeeded_indexes: Option<Indexes>,
    succeeded_count: Option<i64>,
}

impl Rules<SuccessRule> {
    /// The position of the first rule that the completed indexes satisfy.
    pub fn met_by(&self, completed: &Indexes) -> Option<usize> {
        self.rules.iter().position(|rule| {
            let named = rule.succeeded_indexes.as_ref().unwrap_or(completed);
            let done = named.count() + completed.count() - named.union(completed).count();
            done > 0 && done >= rule.succeeded_count.unwrap_or(named.count())
        })
    }
}
