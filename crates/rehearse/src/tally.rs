//! The figures of one workload, kept up to date one pod at a time.

use std::collections::BTreeMap;
use std::time::Duration;

use muster_model::{Text, Time};

use crate::report::{Pods, Sample};

/// A longer timeline is thinned to half of this.
const MOST_SAMPLES: usize = 2_000;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Requests {
    pub cpu_millis: i64,
    pub memory_bytes: i64,
}

/// What one pod adds to the figures.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Part {
    pub revision: Text,
    pub is_new: bool,
    pub is_terminating: bool,
    pub is_available: bool,
    pub is_serving: bool,
    pub requests: Requests,
}

/// A total of requests, and the most that it has been.
#[derive(Clone, Copy, Default)]
pub struct Usage {
    now: Requests,
    pub peak: Requests,
}

impl Usage {
    pub fn restart(&mut self) {
        self.peak = self.now;
    }

    pub fn replace(&mut self, before: Option<&Part>, after: Option<&Part>) {
        let [before, after] = [before, after].map(|part| part.map(|part| part.requests).unwrap_or_default());
        let Self { now, peak } = self;
        now.cpu_millis = now.cpu_millis.saturating_sub(before.cpu_millis).saturating_add(after.cpu_millis);
        now.memory_bytes = now.memory_bytes.saturating_sub(before.memory_bytes).saturating_add(after.memory_bytes);
        peak.cpu_millis = peak.cpu_millis.max(now.cpu_millis);
        peak.memory_bytes = peak.memory_bytes.max(now.memory_bytes);
    }
}

#[derive(Default)]
pub struct Tally {
    pub pods: Pods,
    pub usage: Usage,
    pub min_available: i64,
    pub min_serving: i64,
    pub max_pods: i64,
    pub max_with_terminating: i64,
    pub overlap: Duration,
    pub outage: Duration,
    pub timeline: Vec<Sample>,
    /// The fewest pods that served since any did; a first install's way up from none does not count.
    pub lowest_dip: Option<i64>,
    /// Serving pods by revision; none of the counts is zero.
    serving: BTreeMap<Text, i64>,
    start: Time,
    counted_until: Time,
    /// When the pods last changed.
    changed_at: Time,
}

pub fn seconds(time: Duration) -> f64 {
    (time.as_secs_f64() * 1000.0).round() / 1000.0
}

impl Tally {
    /// Forgets all that happened before `now`.
    pub fn restart(&mut self, now: Time) {
        self.usage.restart();
        let (pods, usage) = (self.pods, self.usage);
        *self = Self {
            pods,
            usage,
            min_available: pods.available,
            min_serving: pods.serving(),
            max_pods: pods.active(),
            max_with_terminating: pods.active() + pods.terminating,
            timeline: vec![Sample { seconds: 0.0, pods }],
            serving: std::mem::take(&mut self.serving),
            start: now,
            counted_until: now,
            changed_at: now,
            ..Self::default()
        };
    }

    pub fn replace(&mut self, before: Option<&Part>, after: Option<&Part>, now: Time) {
        self.count_until(now);
        let served = self.pods.serving();
        for (part, sign) in [(before, -1), (after, 1)] {
            part.into_iter().for_each(|part| self.add(part, sign));
        }
        self.usage.replace(before, after);
        let pods = self.pods;
        self.min_available = self.min_available.min(pods.available);
        self.min_serving = self.min_serving.min(pods.serving());
        self.max_pods = self.max_pods.max(pods.active());
        self.max_with_terminating = self.max_with_terminating.max(pods.active() + pods.terminating);
        if pods.serving() < served {
            self.lowest_dip = Some(self.lowest_dip.unwrap_or(served).min(pods.serving()));
        }
        self.changed_at = now;
    }

    pub fn count_until(&mut self, now: Time) {
        let passed = now.since(self.counted_until);
        if self.serving.len() > 1 {
            self.overlap += passed;
        }
        if self.serving.is_empty() && self.lowest_dip.is_some() {
            self.outage += passed;
        }
        self.counted_until = self.counted_until.max(now);
    }

    /// Notes the present counts. The steps within one instant are kept only if the whole rollout happens in the first.
    pub fn sample(&mut self) {
        if self.timeline.last().is_none_or(|last| last.pods == self.pods) {
            return;
        }
        let sample = Sample { seconds: seconds(self.changed_at.since(self.start)), pods: self.pods };
        let (index, last) = (self.timeline.len() - 1, self.timeline[self.timeline.len() - 1]);
        if sample.seconds > 0.0 && index > 0 && last.seconds == sample.seconds {
            self.timeline.pop();
        }
        if sample.seconds > 0.0 && (Pods { terminating: last.pods.terminating, ..sample.pods }) != last.pods {
            let steps = self.timeline.partition_point(|own| own.seconds == 0.0);
            self.timeline.drain(1..steps.max(2) - 1);
        }
        if self.timeline.len() >= MOST_SAMPLES {
            let worst = |pair: &[Sample]| pair.iter().copied().min_by_key(|sample| sample.pods.serving());
            let thinned: Vec<_> = self.timeline[1..].chunks(2).filter_map(worst).collect();
            self.timeline.splice(1.., thinned);
        }
        self.timeline.push(sample);
    }

    fn add(&mut self, part: &Part, sign: i64) {
        let pods = &mut self.pods;
        let (active, serving) =
            if part.is_new { (&mut pods.new, &mut pods.new_serving) } else { (&mut pods.old, &mut pods.old_serving) };
        *(if part.is_terminating { &mut pods.terminating } else { active }) += sign;
        pods.available += sign * i64::from(part.is_available);
        if part.is_serving {
            *serving += sign;
            *self.serving.entry(part.revision.clone()).or_default() += sign;
            self.serving.retain(|_, count| *count > 0);
        }
    }
}
