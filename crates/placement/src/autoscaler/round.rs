//! One look at one autoscaler: the decision, and the conditions and events that explain it.

use muster_model::pod::{Health, Phase};
use muster_model::{Condition, Plan, Ref, Resource, Text, World, Write};
use serde_json::{Value, json};

use super::measure::{self, Tolerance};
use super::objects::{Autoscaler, AutoscalerSpec, AutoscalerStatus, ResourceMetric, Rules};
use super::pace::History;
use super::scaling;
use crate::usage::{Meter, Usage};
use crate::workload::{Scale, scale_of};

const DEFAULT_TOLERANCE: f64 = 0.1;

pub struct Round<'a> {
    autoscaler: &'a Ref,
    spec: &'a AutoscalerSpec,
    world: &'a World<'a>,
    status: AutoscalerStatus,
    plan: Plan,
}

struct Proposal {
    replicas: i64,
    /// Such as `cpu resource utilization (percentage of request)`.
    metric: String,
}

impl<'a> Round<'a> {
    pub fn new(autoscaler: &'a Ref, world: &'a World<'a>) -> Self {
        let Autoscaler { spec, status } = Autoscaler::of(autoscaler);
        Self { autoscaler, spec, world, status: status.clone(), plan: Plan::default() }
    }

    pub fn finish(mut self) -> Plan {
        if self.status != Autoscaler::of(self.autoscaler).status {
            self.plan.status(self.autoscaler, self.status);
        }
        self.plan
    }

    fn set(&mut self, kind: &str, holds: bool, reason: &str, message: impl Into<String>) {
        Condition::new(kind, holds, reason, message, self.world.now).set_in(&mut self.status.conditions);
    }

    pub fn failed_to_scale(&mut self, replicas: i64, why: &str) {
        let message = format!("the HPA controller was unable to update the target scale: {why}");
        self.set("AbleToScale", false, "FailedUpdateScale", message);
        self.plan.warning(self.autoscaler, "FailedRescale", format!("New size: {replicas}; error: {why}"));
    }

    pub fn target(&mut self) -> Option<(&'a Ref, Scale)> {
        let (named, state) = (&self.spec.target, self.world.state);
        let found = (self.world.locate)(&named.api_version, &named.kind)
            .ok_or_else(|| format!("no matches for kind {:?} in version {:?}", named.kind, named.api_version))
            .and_then(|located| {
                let target = state.find(located.resource.clone(), self.autoscaler.namespace(), &named.name);
                let target = target.ok_or_else(|| format!("{} {:?} not found", located.resource, named.name))?;
                let scale = scale_of(target, state).ok_or_else(|| format!("{} has no scale", located.resource))?;
                Ok((target, scale))
            });
        if let Err(why) = &found {
            let message = format!("the HPA controller was unable to get the target's current scale: {why}");
            self.set("AbleToScale", false, "FailedGetScale", message);
            self.plan.warning(self.autoscaler, "FailedGetScale", why);
        }
        found.ok()
    }

    pub fn decide(&mut self, target: &Ref, scale: &Scale, history: &mut History, meter: &Meter) {
        let (replicas, spec, now) = (scale.replicas, self.spec, self.world.now);
        self.set(
            "AbleToScale",
            true,
            "SucceededGetScale",
            "the HPA controller was able to get the target's current scale",
        );
        self.status.current_replicas = replicas;
        let (desired, why) = if replicas == 0 {
            let message = "scaling is disabled since the replica count of the target is zero";
            self.set("ScalingActive", false, "ScalingDisabled", message);
            self.status.current_metrics = None;
            (0, String::new())
        } else if replicas > spec.max_replicas {
            (spec.max_replicas, "Current number of replicas above Spec.MaxReplicas".into())
        } else if replicas < spec.min_replicas {
            (spec.min_replicas, "Current number of replicas below Spec.MinReplicas".into())
        } else {
            let Some(proposal) = self.propose(target, scale, meter) else { return };
            let (steadied, (reason, message)) = history.steady(proposal.replicas, replicas, spec, now);
            self.set("AbleToScale", true, reason, message);
            let (desired, held) = history.limit(steadied, replicas, spec, now);
            let (reason, message) =
                held.unwrap_or(("DesiredWithinRange", "the desired count is within the acceptable range"));
            self.set("ScalingLimited", held.is_some(), reason, message);
            let rising = desired > replicas;
            (
                desired,
                if rising { format!("{} above target", proposal.metric) } else { "All metrics below target".into() },
            )
        };
        self.status.desired_replicas = desired;
        if desired != replicas {
            history.moved(desired - replicas, now);
            self.plan.write(Write::Scale { object: target.clone(), replicas: desired });
            self.plan.normal(self.autoscaler, "SuccessfulRescale", format!("New size: {desired}; reason: {why}"));
            let message = format!("the HPA controller was able to update the target scale to {desired}");
            self.set("AbleToScale", true, "SucceededRescale", message);
            self.status.last_scale_time = Some(now.whole_seconds());
        }
    }

    fn stand_down(&mut self, reason: &'static str, message: String) -> Option<Proposal> {
        self.plan.warning(self.autoscaler, reason, message.clone());
        self.set("ScalingActive", false, reason, message);
        None
    }

    /// The highest count that any metric asks for. While one metric is unknown, the others may only raise it.
    fn propose(&mut self, target: &Ref, scale: &Scale, meter: &Meter) -> Option<Proposal> {
        let (state, now) = (self.world.state, self.world.now);
        let Some(selector) = &scale.selector else {
            return self.stand_down("InvalidSelector", "the HPA target's scale is missing a selector".into());
        };
        let rivals: Vec<_> =
            scaling(&target.key, &target.api_version, &target.kind, state).map(|one| one.name()).collect();
        if rivals.len() > 1 {
            let message = format!("pods by selector {selector} are controlled by multiple HPAs: {}", rivals.join(", "));
            return self.stand_down("AmbiguousSelector", message);
        }
        let pods = state.select(Resource::Pods, target.namespace(), selector).into_iter();
        let pods = pods.filter(|pod| !pod.meta.is_deleting() && Health::of(pod).phase != Phase::Failed);
        let usage: Vec<_> = pods.map(|pod| (pod, meter.pod(pod, now))).collect();

        let (mut proposals, mut failures, mut statuses) = (Vec::new(), Vec::new(), Vec::new());
        for metric in &self.spec.metrics {
            let outcome = match metric.resource.as_ref().or(metric.container_resource.as_ref()) {
                Some(resource) => self.measure(resource, &usage, scale.replicas),
                None => Err(format!("unable to get {} metrics: only cpu and memory are measured", metric.kind)),
            };
            match outcome {
                Ok((proposal, status)) => {
                    proposals.push(proposal);
                    statuses.push(status);
                }
                Err(why) => {
                    self.plan.warning(self.autoscaler, failure_reason(&metric.kind), why.clone());
                    failures.push((failure_reason(&metric.kind), why));
                    statuses.push(json!({"type": ""}));
                }
            }
        }
        self.status.current_metrics = Some(statuses);
        let highest = proposals.into_iter().rev().max_by_key(|proposal| proposal.replicas);
        let highest = highest.filter(|proposal| failures.is_empty() || proposal.replicas >= scale.replicas);
        if let Some(Proposal { metric, .. }) = &highest {
            let message = format!("the HPA was able to successfully calculate a replica count from {metric}");
            self.set("ScalingActive", true, "ValidMetricFound", message);
        } else if let Some((reason, why)) = failures.first() {
            self.set("ScalingActive", false, reason, format!("the HPA was unable to compute the replica count: {why}"));
            let (invalid, all) = (failures.len(), self.spec.metrics.len());
            let message = format!("invalid metrics ({invalid} invalid out of {all}), first error is: {why}");
            self.plan.warning(self.autoscaler, "FailedComputeMetricsReplicas", message);
        }
        highest
    }

    fn measure(
        &self,
        metric: &ResourceMetric,
        usage: &[(&Ref, Vec<(Text, Usage)>)],
        replicas: i64,
    ) -> Result<(Proposal, Value), String> {
        let (name, is_relative) = (&metric.name, metric.target.average_utilization.is_some());
        let samples = usage.iter().map(|(pod, usage)| measure::sample(pod, usage, metric, self.world.now));
        let (replicas, level) = samples
            .collect::<Result<Vec<_>, _>>()
            .and_then(|samples| measure::propose(&samples, metric.target, replicas, &self.tolerance()))
            .map_err(|why| {
                format!("failed to get {name} {}: {why}", if is_relative { "utilization" } else { "usage" })
            })?;
        let (subject, status) = if metric.container.is_empty() {
            ("resource", json!({"type": "Resource", "resource": {"name": name, "current": level}}))
        } else {
            let status = json!({"name": name, "container": metric.container, "current": level});
            ("container resource", json!({"type": "ContainerResource", "containerResource": status}))
        };
        let unit = if is_relative { " utilization (percentage of request)" } else { "" };
        Ok((Proposal { replicas, metric: format!("{name} {subject}{unit}") }, status))
    }

    fn tolerance(&self) -> Tolerance {
        let of = |rules: Option<&Rules>| {
            rules.and_then(|rules| rules.tolerance).map_or(DEFAULT_TOLERANCE, |share| share.millis() as f64 / 1000.0)
        };
        let behavior = self.spec.behavior.as_ref();
        1.0 - of(behavior.map(|behavior| &behavior.scale_down))..=1.0 + of(behavior.map(|behavior| &behavior.scale_up))
    }
}

fn failure_reason(metric_type: &str) -> &'static str {
    match metric_type {
        "Resource" => "FailedGetResourceMetric",
        "ContainerResource" => "FailedGetContainerResourceMetric",
        "Pods" => "FailedGetPodsMetric",
        "Object" => "FailedGetObjectMetric",
        _ => "FailedGetExternalMetric",
    }
}
