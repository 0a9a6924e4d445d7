//! A Deployment's counts and conditions, and the progress deadline.

use muster_model::{Condition, Plan, Time};
use serde::{Deserialize, Serialize};

use super::Deployment;
use super::sets::Sets;
use crate::replica_set::{self, REPLICA_FAILURE, ReplicaSet};
use crate::status::{is_zero, write_if_changed};

const PROGRESSING: &str = "Progressing";
const COMPLETE: &str = "NewReplicaSetAvailable";
const TIMED_OUT: &str = "ProgressDeadlineExceeded";
const PAUSED: &str = "DeploymentPaused";

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Status {
    #[serde(skip_serializing_if = "is_zero")]
    observed_generation: i64,
    #[serde(skip_serializing_if = "is_zero")]
    replicas: i64,
    #[serde(skip_serializing_if = "is_zero")]
    updated_replicas: i64,
    #[serde(skip_serializing_if = "is_zero")]
    ready_replicas: i64,
    #[serde(skip_serializing_if = "is_zero")]
    available_replicas: i64,
    #[serde(skip_serializing_if = "is_zero")]
    unavailable_replicas: i64,
    #[serde(skip_serializing_if = "Option::is_none")]
    terminating_replicas: Option<i64>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    conditions: Vec<Condition>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub collision_count: Option<i64>,
}

/// The status that a plan will write.
pub struct Report<'a> {
    sets: &'a Sets<'a>,
    view: &'a Deployment,
    status: Status,
    now: Time,
}

impl<'a> Report<'a> {
    pub fn new(sets: &'a Sets<'a>, now: Time) -> Self {
        let view = Deployment::of(sets.deployment);
        let counted = || sets.counted_old().chain(sets.new);
        let sum =
            |count: fn(&replica_set::Status) -> i64| counted().map(|set| count(&ReplicaSet::of(set).status)).sum();
        let wanted: i64 = counted().map(|set| ReplicaSet::of(set).spec.replicas).sum();
        let available_replicas = sum(|status| status.available_replicas);
        let status = Status {
            observed_generation: sets.deployment.meta.generation,
            replicas: sum(|status| status.replicas),
            updated_replicas: sets.new.map_or(0, |set| ReplicaSet::of(set).status.replicas),
            ready_replicas: sum(|status| status.ready_replicas),
            available_replicas,
            unavailable_replicas: i64::max(wanted - available_replicas, 0),
            terminating_replicas: Some(sum(|status| status.terminating_replicas.unwrap_or(0))),
            ..view.status.clone()
        };
        Self { sets, view, status, now }
    }

    pub fn is_complete(&self) -> bool {
        let Status { replicas, updated_replicas, available_replicas, .. } = self.status;
        self.sets.new.is_some()
            && [replicas, updated_replicas, available_replicas] == [self.view.spec.replicas; 3]
            && self.sets.counted_old().all(|set| ReplicaSet::of(set).spec.replicas == 0)
    }

    pub fn has_timed_out(&self) -> bool {
        self.progress_is(TIMED_OUT)
    }

    pub fn note_created(&mut self, name: &str) {
        self.set_progress("True", "NewReplicaSetCreated", format!("Created new replica set {name:?}"));
    }

    pub fn note_creation_refused(&mut self, message: String) {
        if !self.progress_is("ReplicaSetCreateError") {
            self.set_progress("False", "ReplicaSetCreateError", message);
        }
    }

    /// `kubectl rollout status` fails on no other reason than the deadline's.
    pub fn note_given_up(&mut self, cause: &str) {
        if !self.has_timed_out() {
            self.set_progress("False", TIMED_OUT, self.about_rollout(&format!("cannot progress: {cause}")));
        }
    }

    pub fn note_collision(&mut self) {
        self.status.collision_count = Some(self.status.collision_count.unwrap_or(0) + 1);
    }

    /// Restarts the clock of the progress deadline.
    pub fn note_advance(&mut self) {
        self.set_progress("True", "ReplicaSetUpdated", self.about_rollout("is progressing"));
    }

    pub fn judge_progress(&mut self, plan: &mut Plan) {
        if let Some(cause) = self.sets.aborted_because() {
            return self.note_given_up(&format!("its RolloutPolicy aborted it: {cause}"));
        }
        if self.view.spec.paused || self.sets.is_held_by_policy() {
            let stays_failed = self.has_timed_out() && self.view.spec.paused;
            if !self.progress_is(PAUSED) && !stays_failed {
                let by = if self.view.spec.paused { "" } else { " by its RolloutPolicy" };
                self.set_progress("Unknown", PAUSED, format!("Deployment is paused{by}"));
            }
            return;
        }
        if self.progress_is(PAUSED) {
            self.set_progress("Unknown", "DeploymentResumed", "Deployment is resumed".into());
        }
        // Once a rollout is complete, scaling and lost pods are not a rollout.
        if self.progress_is(COMPLETE) && self.sets.new.is_some() && self.status.replicas == self.status.updated_replicas
        {
            return;
        }
        if self.is_complete() {
            return self.set_progress("True", COMPLETE, self.about_rollout("has successfully progressed"));
        }
        if self.has_advanced() || self.progress().is_none() || self.progress_is(COMPLETE) {
            self.note_advance();
        }
        match self.deadline() {
            Some(deadline) if deadline > self.now => plan.wake_by(deadline),
            Some(_) => self.set_progress("False", TIMED_OUT, self.about_rollout("has timed out progressing")),
            None => {}
        }
    }

    fn has_advanced(&self) -> bool {
        let (before, now) = (&self.view.status, &self.status);
        now.updated_replicas > before.updated_replicas
            || now.replicas - now.updated_replicas < before.replicas - before.updated_replicas
            || now.ready_replicas > before.ready_replicas
            || now.available_replicas > before.available_replicas
    }

    /// The stored time has lost its fraction of a second, so one more is allowed.
    fn deadline(&self) -> Option<Time> {
        let since = self.progress().filter(|_| !self.has_timed_out())?.last_update_time?;
        Some(since.plus_seconds(self.view.progress_deadline_seconds()? + 1))
    }

    fn about_rollout(&self, news: &str) -> String {
        let subject = self.sets.new.unwrap_or(self.sets.deployment);
        format!("{} {:?} {news}.", subject.kind, subject.name())
    }

    fn progress(&self) -> Option<&Condition> {
        Condition::find(&self.status.conditions, PROGRESSING)
    }

    fn progress_is(&self, reason: &str) -> bool {
        self.progress().is_some_and(|condition| condition.reason == reason)
    }

    fn set_progress(&mut self, status: &str, reason: &str, message: String) {
        self.set(Condition { status: status.into(), ..Condition::new(PROGRESSING, true, reason, message, self.now) });
    }

    /// The condition that was set last comes last.
    fn set(&mut self, mut condition: Condition) {
        condition.last_update_time = Some(self.now.whole_seconds());
        let conditions = &mut self.status.conditions;
        if let Some(index) = conditions.iter().position(|old| old.kind == condition.kind) {
            let old = conditions.remove(index);
            if old.status == condition.status {
                condition.last_transition_time = old.last_transition_time;
            }
        }
        conditions.push(condition);
    }

    fn set_if_news(&mut self, condition: Condition) {
        if Condition::find(&self.status.conditions, &condition.kind).is_none_or(|old| old.reason != condition.reason) {
            self.set(condition);
        }
    }

    pub fn write(mut self, plan: &mut Plan) {
        let available = self.status.available_replicas >= self.view.budget().floor();
        let (reason, message) = match available {
            true => ("MinimumReplicasAvailable", "Deployment has minimum availability."),
            false => ("MinimumReplicasUnavailable", "Deployment does not have minimum availability."),
        };
        self.set_if_news(Condition::new("Available", available, reason, message, self.now));

        let failures =
            self.sets.all().filter_map(|set| Condition::find(&ReplicaSet::of(set).status.conditions, REPLICA_FAILURE));
        match failures.last() {
            Some(failure) => self.set_if_news(failure.clone()),
            None => self.status.conditions.retain(|condition| condition.kind != REPLICA_FAILURE),
        }
        if self.view.progress_deadline_seconds().is_none() && self.sets.aborted_because().is_none() {
            self.status.conditions.retain(|condition| condition.kind != PROGRESSING);
        }
        write_if_changed(plan, self.sets.deployment, &self.view.status, self.status);
    }
}
