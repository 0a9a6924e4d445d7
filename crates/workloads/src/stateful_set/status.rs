//! A StatefulSet's counts and revisions, and the verdict on its rollout.

use muster_model::pod::{self, Health};
use muster_model::{Condition, Object, Plan, Ref, Text};
use serde::{Deserialize, Serialize};

use super::StatefulSet;
use super::members::{Members, is_made_from};
use crate::history::{self, History};
use crate::rollback;
use crate::status::{count, is_zero, wake_when_available, write_if_changed};

/// A StatefulSet has no `progressDeadlineSeconds` of its own.
const DEADLINE: &str = "muster.dev/progress-deadline-seconds";
const DEFAULT_DEADLINE_SECONDS: u32 = 600;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Status {
    #[serde(skip_serializing_if = "is_zero")]
    observed_generation: i64,
    replicas: i64,
    #[serde(skip_serializing_if = "is_zero")]
    ready_replicas: i64,
    available_replicas: i64,
    #[serde(skip_serializing_if = "is_zero")]
    current_replicas: i64,
    #[serde(skip_serializing_if = "is_zero")]
    updated_replicas: i64,
    #[serde(skip_serializing_if = "str::is_empty")]
    pub current_revision: Text,
    #[serde(skip_serializing_if = "str::is_empty")]
    update_revision: Text,
    pub collision_count: i64,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    conditions: Vec<Condition>,
}

pub fn report_collision(set: &Ref, plan: &mut Plan) {
    let stored = &StatefulSet::of(set).status;
    plan.status(set, Status { collision_count: stored.collision_count + 1, ..stored.clone() });
}

impl Members<'_> {
    fn count(&self, counts: impl Fn(&Object) -> bool) -> i64 {
        count(self.pods.values().filter(|pod| counts(pod)))
    }

    fn running(&self, revision: &Object) -> i64 {
        self.count(|pod| is_made_from(pod, revision) && !pod.meta.is_deleting())
    }

    /// Whether there are as many pods as asked for, all of this revision and all `up`.
    fn all_run(&self, revision: &Object, up: impl Fn(&Object) -> bool) -> bool {
        [self.count(|_| true), self.running(revision), self.count(up)] == [self.spec.replicas; 3]
    }

    pub fn report(&self, plan: &mut Plan) {
        let is_ready = |pod: &Object| Health::of(pod).is_ready() && !Health::of(pod).has_ended();
        let current = if self.rolls() && self.all_run(self.update, is_ready) { self.update } else { self.current };
        let stored = &StatefulSet::of(self.set).status;
        let status = Status {
            observed_generation: self.set.meta.generation,
            replicas: self.count(|_| true),
            ready_replicas: self.count(is_ready),
            available_replicas: self
                .count(|pod| is_ready(pod) && Health::of(pod).is_available(self.min_ready(), self.world.now)),
            current_replicas: self.running(current),
            updated_replicas: self.running(self.update),
            current_revision: current.key.name.clone(),
            update_revision: self.update.key.name.clone(),
            ..stored.clone()
        };
        wake_when_available(self.pods.values().copied(), self.min_ready(), self.world.now, plan);
        write_if_changed(plan, self.set, stored, status);
    }

    /// Keeps track of the last good revision, and returns to it if the rollout has failed.
    pub fn guard(&self, history: &History, plan: &mut Plan) {
        let revisions = || history.revisions.iter().copied();
        if !rollback::is_on(self.set, self.world) {
            return rollback::mark_good(revisions(), None, plan);
        }
        let is_proven = |revision: &&Ref| self.spec.replicas > 0 && self.all_run(revision, |pod| self.is_serving(pod));
        let good =
            revisions().find(is_proven).or_else(|| revisions().rfind(|revision| rollback::is_last_good(revision)));
        rollback::mark_good(revisions(), good, plan);
        if let Some(good) = good.filter(|good| good.key != self.update.key)
            && let Some(cause) = self.failure(plan)
        {
            rollback::restore(self.set, good, history::number(good), &cause, plan);
        }
    }

    fn failure(&self, plan: &mut Plan) -> Option<String> {
        let seconds = self.set.meta.annotations.get(DEADLINE).and_then(|seconds| seconds.parse().ok());
        let seconds = seconds.unwrap_or(DEFAULT_DEADLINE_SECONDS);
        let mut waited_for = self
            .pods
            .values()
            .filter(|pod| is_made_from(pod, self.update) && pod::is_active(pod) && !Health::of(pod).is_ready());
        waited_for.find_map(|pod| {
            let deadline = pod.meta.created.plus_seconds(i64::from(seconds) + 1);
            if deadline <= self.world.now {
                return Some(format!("pod {} is not ready after {seconds}s", pod.name()));
            }
            plan.wake_by(deadline);
            rollback::hopeless(pod)
        })
    }
}
