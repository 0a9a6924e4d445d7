//! One pass over a pod: the time, and where its effects are gathered.

use muster_model::{Behaviour, Event, Ref, Time, stable_hash};

use crate::protocol::{Action, Effects, RunId};
use crate::spec::Container;

/// Later than any clock gets.
pub const NEVER: Time = Time::from_unix_micros(i64::MAX);

pub(super) struct Turn<'a> {
    pub pod: &'a Ref,
    pub now: Time,
    pub behaviour: &'a Behaviour,
    pub effects: Effects,
    pub wake_at: Time,
}

impl Turn<'_> {
    /// Whether `time` has come. If not, the lifecycle wakes then.
    pub fn reached(&mut self, time: Time) -> bool {
        if time > self.now {
            self.wake_at = self.wake_at.min(time);
        }
        time <= self.now
    }

    pub fn act(&mut self, action: Action) {
        self.effects.actions.push(action);
    }

    pub fn normal(&mut self, about: Option<&Container>, reason: &'static str, message: impl Into<String>) {
        self.record(about, Event::normal(self.pod, reason, message));
    }

    pub fn warning(&mut self, about: Option<&Container>, reason: &'static str, message: impl Into<String>) {
        self.record(about, Event::warning(self.pod, reason, message));
    }

    fn record(&mut self, about: Option<&Container>, event: Event) {
        self.effects.events.push(Event { field_path: about.map(Container::field_path).unwrap_or_default(), ..event });
    }
}

/// How events and statuses name a pod.
pub fn pod_label(pod: &Ref) -> String {
    format!("{}_{}({})", pod.name(), pod.namespace(), pod.meta.uid)
}

pub(super) fn container_id(pod: &Ref, run: RunId) -> String {
    format!("muster://{:016x}", stable_hash((pod.meta.uid.as_str(), run.container as u64, run.attempt)))
}
