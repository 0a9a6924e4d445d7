//! Starts and stops a Job's pods.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use muster_model::pod::{self, Health};
use muster_model::{Plan, Ref, Time, World};
use serde_json::{Value, json};

use super::account::Account;
use super::policy::Action;
use super::roster::retry_time;
use super::view::{
    INDEX, INDEX_FAILURES, INDEX_IGNORED_FAILURES, TRACKING, counter, finish_time, is_stopping, is_tracked,
};
use crate::pods::{self, Maker};
use crate::template;

impl<'a> Account<'a> {
    /// `retry_at` is when the Job's recent failures allow another pod.
    pub fn staff(&self, retry_at: Option<Time>, world: &World, plan: &mut Plan) {
        let unwanted = self.unwanted();
        for pod in unwanted.iter().take(Plan::BATCH) {
            // A pod that is stopped through no fault of its own is not a failure.
            if !self.is_failing() {
                plan.set_finalizer(pod, TRACKING, false);
            }
            pods::delete(self.job, pod, plan);
        }
        if unwanted.is_empty() {
            self.track_adopted(plan);
        }
        let stopping = if self.spec.waits_for_pods_to_stop() { self.status.terminating } else { 0 };
        let missing = self.wanted() - self.status.active - stopping;
        if missing <= 0 || !unwanted.is_empty() {
            return;
        }
        match retry_at.filter(|time| *time > world.now && self.spec.backoff_limit_per_index.is_none()) {
            Some(time) => plan.wake_by(time),
            None => self.start(Plan::BATCH.min(missing as usize), world, plan),
        }
    }

    fn track_adopted(&self, plan: &mut Plan) {
        for pod in self.pods.iter().filter(|pod| pod::is_active(pod) && !is_tracked(pod)).take(Plan::BATCH) {
            plan.set_finalizer(pod, TRACKING, true);
        }
    }

    fn wanted(&self) -> i64 {
        let most = match self.spec.completions {
            _ if self.spec.suspend || self.verdict().is_some() => 0,
            Some(completions) => completions - self.succeeded(),
            // The workers share a queue, and the first success says that it is empty.
            None if self.succeeded() > 0 => self.status.active,
            None => self.spec.parallelism,
        };
        most.min(self.spec.parallelism).max(0)
    }

    /// Pods without an index of their own, and the least advanced of those past the wanted number.
    fn unwanted(&self) -> Vec<&'a Ref> {
        let mut active: Vec<&Ref> = self.pods.iter().copied().filter(|pod| pod::is_active(pod)).collect();
        active.sort_by_cached_key(|pod| {
            let health = Health::of(pod);
            (pod.node.is_empty(), Reverse(health.phase), !health.is_ready(), health.restarts, pod.meta.created)
        });
        let (mut taken, mut places) = (BTreeSet::new(), self.wanted());
        active.retain(|pod| {
            let is_open = |index| !self.status.completed_indexes.contains(index) && taken.insert(index);
            let stays = places > 0 && (!self.spec.is_indexed() || self.spec.index_of(pod).is_some_and(is_open));
            places -= i64::from(stays);
            !stays
        });
        active
    }

    fn start(&self, count: usize, world: &World, plan: &mut Plan) {
        let mut pod = pods::from_template(self.job, template::decode(self.job), world);
        let finalizers = pod["metadata"]["finalizers"].as_array().into_iter().flatten().filter(|own| *own != TRACKING);
        pod["metadata"]["finalizers"] = finalizers.cloned().chain([TRACKING.into()]).collect();
        let mut maker = Maker::new(self.job, world.state);
        if !self.spec.is_indexed() {
            return std::iter::repeat_n(pod, count).for_each(|pod| maker.create(pod, plan));
        }
        for index in self.due_indexes(count, world.now, plan) {
            maker.create(self.numbered(pod.clone(), index), plan);
        }
    }

    fn due_indexes(&self, count: usize, now: Time, plan: &mut Plan) -> Vec<i64> {
        let holds_index = |pod: &&&Ref| pod::is_active(pod) || (self.spec.waits_for_pods_to_stop() && is_stopping(pod));
        let held = self.pods.iter().filter(holds_index).filter_map(|pod| self.spec.index_of(pod));
        let taken =
            self.status.completed_indexes.union(&self.status.failed_indexes.clone().unwrap_or_default()).with(held);
        let is_due = |index: &i64| {
            let Some(failed) = self.predecessors.get(index) else { return true };
            let failures = counter(failed, INDEX_FAILURES) + counter(failed, INDEX_IGNORED_FAILURES) + 1;
            let time = retry_time(finish_time(failed), failures);
            if time > now {
                plan.wake_by(time);
            }
            time <= now
        };
        taken.gaps(0..self.spec.completions.unwrap_or(0)).filter(is_due).take(count).collect()
    }

    fn numbered(&self, mut pod: Value, index: i64) -> Value {
        let suffix = format!("-{index}-");
        let base = template::shortened(self.job.name(), pods::LONGEST_PREFIX - suffix.len());
        pod["metadata"]["generateName"] = format!("{base}{suffix}").into();
        pod["spec"]["hostname"] = format!("{}-{index}", self.job.name()).into();
        template::mark(&mut pod, "labels", INDEX, index.to_string());
        template::mark(&mut pod, "annotations", INDEX, index.to_string());
        for list in ["initContainers", "containers"] {
            pod["spec"].get_mut(list).and_then(Value::as_array_mut).into_iter().flatten().for_each(add_index_variable);
        }
        if self.spec.backoff_limit_per_index.is_some() {
            let (failures, ignored) = self.predecessors.get(&index).map_or((0, 0), |failed| {
                let is_ignored = i64::from(self.spec.pod_failure_policy.judge(failed).0 == Action::Ignore);
                (counter(failed, INDEX_FAILURES) + 1 - is_ignored, counter(failed, INDEX_IGNORED_FAILURES) + is_ignored)
            });
            template::mark(&mut pod, "annotations", INDEX_FAILURES, failures.to_string());
            if ignored > 0 {
                template::mark(&mut pod, "annotations", INDEX_IGNORED_FAILURES, ignored.to_string());
            }
        }
        pod
    }
}

fn add_index_variable(container: &mut Value) {
    const NAME: &str = "JOB_COMPLETION_INDEX";
    let mut env = container["env"].as_array().cloned().unwrap_or_default();
    if env.iter().all(|variable| variable["name"] != NAME) {
        env.push(
            json!({"name": NAME, "valueFrom": {"fieldRef": {"fieldPath": format!("metadata.labels['{INDEX}']")}}}),
        );
        container["env"] = env.into();
    }
}
