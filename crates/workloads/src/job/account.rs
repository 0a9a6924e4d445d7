//! Counts each of a Job's pods exactly once, and decides when the Job is over.
//!
//! An ended pod's uid is first listed in the status, then its finalizer comes off, and then the uid becomes a count.
//! A crash between any two of these writes loses nothing and counts nothing twice.

use std::collections::{BTreeMap, BTreeSet};

use muster_model::pod::{self, Health, Phase};
use muster_model::{Condition, Object, Plan, Ref, Text, Time};

use super::policy::Action;
use super::view::{INDEX_FAILURES, INDEX_IGNORED_FAILURES, Job, Pod, Spec, Status, counter, is_stopping, is_tracked};
use crate::status::count;

const SUCCESS: &str = "SuccessCriteriaMet";
const FAILURE: &str = "FailureTarget";

pub struct Account<'a> {
    pub job: &'a Ref,
    pub spec: &'a Spec,
    pub pods: Vec<&'a Ref>,
    pub status: Status,
    /// Pods whose finalizer may come off once the status is written.
    pub counted: Vec<&'a Ref>,
    /// By index: the failed pod that stays until its successor has taken over its failure count.
    pub predecessors: BTreeMap<i64, &'a Ref>,
    now: Time,
}

/// How often a pod's index has been tried before it.
fn attempt(pod: &Object) -> i64 {
    counter(pod, INDEX_FAILURES) + counter(pod, INDEX_IGNORED_FAILURES)
}

impl<'a> Account<'a> {
    pub fn new(job: &'a Ref, pods: Vec<&'a Ref>, now: Time) -> Self {
        let Job { spec, status } = Job::of(job);
        let status = Status {
            active: count(pods.iter().filter(|pod| pod::is_active(pod))),
            ready: count(pods.iter().filter(|pod| pod::is_active(pod) && Health::of(pod).is_ready())),
            terminating: count(pods.iter().filter(|pod| is_stopping(pod))),
            ..status.clone()
        };
        let mut account = Self { job, spec, pods, status, counted: Vec::new(), predecessors: BTreeMap::new(), now };
        account.turn_uids_into_counts();
        account.count_successes();
        account.count_failures();
        account
    }

    fn tracked(&self) -> impl Iterator<Item = &'a Ref> {
        self.pods.iter().copied().filter(|pod| is_tracked(pod))
    }

    fn turn_uids_into_counts(&mut self) {
        let tracked: BTreeSet<&Text> = self.tracked().map(|pod| &pod.meta.uid).collect();
        let Status { succeeded, failed, uncounted_terminated_pods: uncounted, .. } = &mut self.status;
        for (total, uids) in [(succeeded, &mut uncounted.succeeded), (failed, &mut uncounted.failed)] {
            *total += count(uids.extract_if(.., |uid| !tracked.contains(uid)));
        }
    }

    fn count_successes(&mut self) {
        let pods: Vec<&Ref> = self.tracked().filter(|pod| Health::of(pod).phase == Phase::Succeeded).collect();
        let uncounted = &mut self.status.uncounted_terminated_pods;
        // A pod that was listed as failed when it was deleted may yet end well.
        let successes = pods.iter().filter(|pod| !uncounted.failed.contains(&pod.meta.uid));
        if self.spec.is_indexed() {
            let known = self.status.completed_indexes.below(self.spec.completions.unwrap_or(0));
            self.status.completed_indexes = known.with(successes.filter_map(|pod| self.spec.index_of(pod)));
            self.status.succeeded = self.status.completed_indexes.count();
        } else {
            uncounted.succeeded.extend(successes.map(|pod| pod.meta.uid.clone()));
        }
        self.counted.extend(pods);
    }

    fn count_failures(&mut self) {
        let failures = self.tracked().filter(|pod| self.spec.has_failed(pod));
        let failures: Vec<_> = failures.map(|pod| (pod, self.spec.pod_failure_policy.judge(pod))).collect();
        if let Some((_, (_, evidence))) = failures.iter().find(|(_, (action, _))| *action == Action::FailJob) {
            self.conclude(FAILURE, "PodFailurePolicy", evidence);
        }
        // The pods that a verdict stops do not fail their indexes.
        let is_decided = [FAILURE, SUCCESS].iter().any(|kind| Job::of(self.job).status.holding(kind).is_some());
        if let Some(limit) = self.spec.backoff_limit_per_index.filter(|_| !is_decided) {
            let spent = failures.iter().filter(|(pod, (action, _))| match action {
                Action::Ignore => false,
                Action::FailIndex => true,
                _ => counter(pod, INDEX_FAILURES) >= limit,
            });
            let spent = spent.filter_map(|(pod, _)| self.spec.index_of(pod));
            let known = self.status.failed_indexes.take().unwrap_or_default().below(self.spec.completions.unwrap_or(0));
            self.status.failed_indexes =
                Some(known.with(spent.filter(|index| !self.status.completed_indexes.contains(*index))));
            self.find_predecessors();
        }
        for (pod, (action, _)) in failures {
            if self
                .spec
                .index_of(pod)
                .and_then(|index| self.predecessors.get(&index))
                .is_some_and(|kept| kept.key == pod.key)
            {
                continue;
            }
            if action != Action::Ignore {
                self.status.uncounted_terminated_pods.failed.insert(pod.meta.uid.clone());
            }
            self.counted.push(pod);
        }
    }

    fn find_predecessors(&mut self) {
        if self.verdict().is_some() {
            return;
        }
        let mut pods: Vec<&Ref> = self.tracked().collect();
        pods.sort_by_key(|pod| (attempt(pod), !self.spec.has_failed(pod)));
        self.predecessors = pods.into_iter().filter_map(|pod| Some((self.spec.index_of(pod)?, pod))).collect();
        let Status { completed_indexes, failed_indexes, .. } = &self.status;
        let settled = completed_indexes.union(&failed_indexes.clone().unwrap_or_default());
        self.predecessors.retain(|index, pod| self.spec.has_failed(pod) && !settled.contains(*index));
    }

    pub fn succeeded(&self) -> i64 {
        self.status.succeeded + count(&self.status.uncounted_terminated_pods.succeeded)
    }

    /// The outcome, which is known before the last pod has stopped.
    pub fn verdict(&self) -> Option<&Condition> {
        self.status.holding(FAILURE).or_else(|| self.status.holding(SUCCESS))
    }

    pub fn is_failing(&self) -> bool {
        self.status.holding(FAILURE).is_some()
    }

    fn set(&mut self, kind: &str, holds: bool, reason: &str, message: &str) {
        let condition = Condition::new(kind, holds, reason, message, self.now);
        Condition { last_probe_time: condition.last_transition_time, ..condition }.set_in(&mut self.status.conditions);
    }

    /// The first verdict stands.
    fn conclude(&mut self, kind: &str, reason: &str, message: &str) {
        if self.verdict().is_none() {
            self.set(kind, true, reason, message);
        }
    }

    /// Starts and stops the clock of the deadline, and gives the event to record.
    pub fn follow_suspension(&mut self) -> Option<(&'static str, &'static str)> {
        let flips = self.verdict().is_none() && self.spec.suspend != self.status.holding("Suspended").is_some();
        if !self.spec.suspend && (flips || self.status.start_time.is_none()) {
            self.status.start_time = Some(self.now.whole_seconds());
        }
        let (reason, message) =
            if self.spec.suspend { ("Suspended", "Job suspended") } else { ("Resumed", "Job resumed") };
        flips.then(|| {
            self.set("Suspended", self.spec.suspend, &format!("Job{reason}"), message);
            (reason, message)
        })
    }

    pub fn judge(&mut self, plan: &mut Plan) {
        let spec = self.spec;
        if self.is_out_of_retries() {
            self.conclude(FAILURE, "BackoffLimitExceeded", "Job has reached the specified backoff limit");
        }
        let running_since = self.status.start_time.filter(|_| !spec.suspend);
        match running_since.zip(spec.active_deadline_seconds).map(|(start, seconds)| start.plus_seconds(seconds)) {
            Some(deadline) if deadline > self.now => plan.wake_by(deadline),
            Some(_) => self.conclude(FAILURE, "DeadlineExceeded", "Job was active longer than specified deadline"),
            None => {}
        }
        let failed_indexes = self.status.failed_indexes.as_ref().map_or(0, |indexes| indexes.count());
        if spec.max_failed_indexes.is_some_and(|most| failed_indexes > most) {
            let message = "Job has exceeded the specified maximal number of failed indexes";
            self.conclude(FAILURE, "MaxFailedIndexesExceeded", message);
        }
        if failed_indexes > 0 && Some(failed_indexes + self.succeeded()) >= spec.completions {
            self.conclude(FAILURE, "FailedIndexes", "Job has failed indexes");
        }
        if let Some(rule) = spec.success_policy.met_by(&self.status.completed_indexes) {
            self.conclude(SUCCESS, "SuccessPolicy", &format!("Matched rules at index {rule}"));
        }
        if self.status.active == 0 && self.succeeded() >= spec.completions.unwrap_or(1) {
            self.conclude(SUCCESS, "CompletionsReached", "Reached expected number of succeeded pods");
        }
    }

    /// Under `restartPolicy: OnFailure` it is containers that are retried, and their restarts that count.
    fn is_out_of_retries(&self) -> bool {
        let failed =
            self.status.failed + count(&self.status.uncounted_terminated_pods.failed) + count(&self.predecessors);
        let running = self.pods.iter().filter(|pod| pod::is_active(pod)).map(|pod| pod.view::<Pod>());
        let restarted = running.filter(|pod| pod.spec.restart_policy == "OnFailure").flat_map(Pod::containers);
        failed > self.spec.backoff_limit
            || restarted.map(|container| container.restart_count).sum::<i64>() >= self.spec.backoff_limit.max(1)
    }

    /// Makes the verdict final once every pod has stopped and been counted, and gives it.
    pub fn close(&mut self) -> Option<Condition> {
        let is_quiet = self.status.active == 0 && self.status.terminating == 0 && self.tracked().next().is_none();
        let verdict = self.verdict().filter(|_| is_quiet)?.clone();
        if !self.is_failing() {
            self.status.completion_time = Some(self.now.whole_seconds());
        }
        self.set(if self.is_failing() { "Failed" } else { "Complete" }, true, &verdict.reason, &verdict.message);
        Some(verdict)
    }
}
