//! A StatefulSet's counts and revisions, and the verdict on its rollout.

use muster_model::{Condition, Object, Plan, Ref, Text, pod};
use serde::{Deserialize, Serialize};

use super::StatefulSet;
use super::members::{Members, is_made_from};
use crate::history::{self, History};
use crate::rollback;
use crate::status::{is_zero, write_if_changed};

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
    fn available(&self) -> i64 {
        self.roster.available(self.min_ready(), self.world.now)
    }

    /// Whether there are as many pods as asked for, all of this revision and all among the `up` ones.
    fn all_run(&self, revision: &Object, up: i64) -> bool {
        [self.roster.pods.len() as i64, self.roster.running(revision), up] == [self.spec.replicas; 3]
    }

    pub fn report(&self, plan: &mut Plan) {
        let roster = self.roster;
        let current =
            if self.rolls() && self.all_run(self.update, roster.ready()) { self.update } else { self.current };
        let stored = &StatefulSet::of(self.set).status;
        let status = Status {
            observed_generation: self.set.meta.generation,
            replicas: roster.pods.len() as i64,
            ready_replicas: roster.ready(),
            available_replicas: self.available(),
            current_replicas: roster.running(current),
            updated_replicas: roster.running(self.update),
            current_revision: current.key.name.clone(),
            update_revision: self.update.key.name.clone(),
            ..stored.clone()
        };
        roster.maturing(self.min_ready(), self.world.now).take(1).for_each(|(time, _)| plan.wake_by(time));
        write_if_changed(plan, self.set, stored, status);
    }

    /// Keeps track of the last good revision, and returns to it if the rollout has failed.
    pub fn guard(&self, history: &History, plan: &mut Plan) {
        let revisions = || history.revisions.iter().copied();
        if !rollback::is_on(self.set, self.world) {
            return rollback::mark_good(revisions(), None, plan);
        }
        let is_proven = |revision: &&Ref| self.spec.replicas > 0 && self.all_run(revision, self.available());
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
        let ailing = self.pods(&self.roster.ailing).map(|(_, pod)| pod);
        let mut waited_for = ailing.filter(|pod| is_made_from(pod, self.update) && pod::is_active(pod));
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
