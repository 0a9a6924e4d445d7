//! The pods that each Job still has to deal with, and its recent failures.

use std::collections::{BTreeMap, BTreeSet};

use muster_model::pod::{Health, Phase};
use muster_model::{Change, Key, Object, Ref, Resource, State, Text, Time};

use super::view::{Job, finish_time, is_tracked};
use crate::ownership::{controller_key, controller_of};

/// Enough failures to reach the longest delay.
const REMEMBERED_FAILURES: usize = 7;

/// The first failure waits 10 s, the second 20 s, the third 40 s, up to ten minutes.
pub fn retry_time(last_failure: Time, failures: i64) -> Time {
    last_failure.plus_seconds((5 << failures.clamp(1, REMEMBERED_FAILURES as i64)).min(600))
}

#[derive(Default)]
pub struct Roster {
    /// A counted pod stays in store but leaves this, so a plan costs the parallelism and not the completions.
    open_pods: BTreeMap<Key, BTreeSet<Text>>,
    streaks: BTreeMap<Key, Streak>,
}

#[derive(Default)]
struct Streak {
    last_success: Time,
    /// The latest ones, sorted.
    failures: Vec<Time>,
}

impl Roster {
    pub fn notice_pod(&mut self, change: &Change, state: &State) {
        if let Some(job) = change.before.as_ref().and_then(|pod| controller_key(&Resource::Jobs, pod))
            && let Some(names) = self.open_pods.get_mut(&job)
        {
            names.remove(&change.key().name);
            if names.is_empty() {
                self.open_pods.remove(&job);
            }
        }
        let Some(pod) = change.after() else { return };
        let Some(job) = controller_of(&Resource::Jobs, pod, state) else { return };
        if is_tracked(pod) || !Health::of(pod).has_ended() {
            self.open_pods.entry(job.key.clone()).or_default().insert(pod.key.name.clone());
        }

        let spec = &Job::of(job).spec;
        let has_succeeded = |pod: &Object| Health::of(pod).phase == Phase::Succeeded;
        let is_over = |pod: &Object| has_succeeded(pod) || spec.has_failed(pod);
        let is_news = change.before.as_ref().is_none_or(|before| is_tracked(before) && !is_over(before));
        if is_news && is_over(pod) && Job::of(job).ending().is_none() {
            self.streaks.entry(job.key.clone()).or_default().note(has_succeeded(pod), finish_time(pod));
        }
    }

    pub fn forget(&mut self, job: &Key) {
        self.streaks.remove(job);
    }

    pub fn open_pods<'a>(&self, job: &Object, state: &'a State) -> Vec<&'a Ref> {
        let names = self.open_pods.get(&job.key).into_iter().flatten();
        let pods = names.filter_map(|name| state.find(Resource::Pods, job.namespace(), name));
        pods.filter(|pod| pod.is_controlled_by(job)).collect()
    }

    /// When the failures since the last success allow another pod.
    pub fn retry_at(&self, job: &Key) -> Option<Time> {
        let failures = &self.streaks.get(job)?.failures;
        Some(retry_time(*failures.last()?, failures.len() as i64))
    }
}

impl Streak {
    /// After a restart the outcomes come in any order.
    fn note(&mut self, succeeded: bool, time: Time) {
        match succeeded {
            true => self.last_success = self.last_success.max(time),
            false => self.failures.push(time),
        }
        self.failures.retain(|failure| *failure > self.last_success);
        self.failures.sort();
        self.failures.drain(..self.failures.len().saturating_sub(REMEMBERED_FAILURES));
    }
}
