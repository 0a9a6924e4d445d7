//! Why a pod ends, and the order in which it leaves the traffic and stops.

use std::time::Duration;

use muster_model::Time;

use super::run::Hold;
use super::turn::Turn;
use super::{Lifecycle, Stage};
use crate::protocol::{Action, Refusal};
use crate::spec::{Role, seconds};

/// How long a proxy that does not confirm is waited for.
const WITHDRAWAL_WAIT: Duration = Duration::from_secs(2);
const LONGEST_DRAIN: Duration = Duration::from_secs(15);
const DRAIN_ANNOTATION: &str = "muster.dev/drain-seconds";

pub(super) struct Ending {
    grace: Duration,
    pub verdict: Option<Verdict>,
}

/// Why the node itself fails a pod.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Verdict {
    pub reason: &'static str,
    pub message: String,
}

impl Lifecycle {
    /// The pod is gone from the API, so it gets no more grace.
    pub fn remove(&mut self, now: Time) {
        self.removed = true;
        self.end(Duration::ZERO, None, now);
    }

    /// Stops the pod gracefully because the node is going down.
    pub fn shut_down(&mut self, now: Time) {
        self.end(self.spec.grace, None, now);
    }

    /// Fails the pod, without grace, to relieve the node.
    pub fn evict(&mut self, message: String, now: Time) {
        self.end(Duration::ZERO, Some(Verdict { reason: "Evicted", message }), now);
    }

    pub fn is_evicted(&self) -> bool {
        self.verdict().is_some_and(|verdict| verdict.reason == "Evicted")
    }

    pub(super) fn verdict(&self) -> Option<&Verdict> {
        self.ending.as_ref()?.verdict.as_ref()
    }

    pub(super) fn end_by_request(&mut self, now: Time) {
        self.end(self.pod.meta.deletion_grace_period_seconds.map_or(self.spec.grace, seconds), None, now);
    }

    pub(super) fn reject(&mut self, Refusal { reason, message, .. }: Refusal, turn: &mut Turn) {
        let verdict = Verdict { reason, message: format!("Pod was rejected: {message}") };
        turn.warning(None, reason, message);
        self.end(Duration::ZERO, Some(verdict), turn.now);
    }

    /// A later call can only shorten the grace period.
    fn end(&mut self, grace: Duration, verdict: Option<Verdict>, now: Time) {
        let ending = self.ending.get_or_insert_with(|| Box::new(Ending { grace: Duration::MAX, verdict }));
        if grace >= ending.grace {
            return;
        }
        ending.grace = grace;
        self.containers.iter_mut().filter_map(|container| container.run_mut()).for_each(|run| run.hurry(grace, now));
        if let Stage::Stopping { drain_until } = &mut self.stage {
            *drain_until = (now + grace).min(*drain_until);
        }
    }

    /// Ends a pod that has done its work, has failed for good, or is past its deadline.
    pub(super) fn look_for_an_end(&mut self, turn: &mut Turn) {
        if self.ending.is_some() {
            return;
        }
        let with_role = |role| self.each().filter(move |(_, spec)| spec.role == role).map(|(container, _)| container);
        let finished = with_role(Role::App).all(|container| container.is_done(&self.spec))
            || with_role(Role::Init).any(|container| container.is_done(&self.spec) && !container.has_succeeded());
        if finished {
            self.end(self.spec.grace, None, turn.now);
        } else if self.spec.active_deadline.is_some_and(|deadline| turn.reached(self.start_time + deadline)) {
            let message = "Pod was active on the node longer than the specified deadline";
            turn.normal(None, "DeadlineExceeded", message);
            self.end(self.spec.grace, Some(Verdict { reason: "DeadlineExceeded", message: message.into() }), turn.now);
        }
    }

    pub(super) fn wind_down(&mut self, turn: &mut Turn) {
        let grace = self.ending.as_ref().map_or(self.spec.grace, |ending| ending.grace);
        self.containers.iter_mut().for_each(|container| container.give_up());
        match self.stage {
            Stage::Live if turn.behaviour.drain_before_stop && self.running().next().is_some() => {
                self.stage = Stage::Withdrawing { until: turn.now + WITHDRAWAL_WAIT };
                turn.act(Action::Withdraw);
            }
            Stage::New | Stage::Admitting | Stage::Unprepared { .. } | Stage::Live => {
                self.stage = Stage::Stopping { drain_until: turn.now };
            }
            _ => {}
        }
        if let Stage::Withdrawing { until } = self.stage
            && turn.reached(until)
        {
            let serves = self.each().any(|(container, spec)| spec.role == Role::App && container.run().is_some());
            let drain_until = if serves { turn.now + self.drain_limit(grace) } else { turn.now };
            if drain_until > turn.now {
                turn.act(Action::Drain { until: drain_until });
            }
            self.stage = Stage::Stopping { drain_until };
        }
        for (container, spec) in self.containers.iter_mut().zip(&self.spec.containers) {
            if let Some(run) = container.run_mut() {
                run.watch(spec, false, turn);
            }
        }
        if let Stage::Stopping { drain_until } = self.stage {
            let draining = !turn.reached(drain_until);
            self.stop_containers(grace, draining, turn);
        }
    }

    fn drain_limit(&self, grace: Duration) -> Duration {
        let asked = self.pod.meta.annotations.get(DRAIN_ANNOTATION).and_then(|text| text.trim().parse().ok());
        match asked {
            Some(count) if !grace.is_zero() => seconds(count),
            _ => LONGEST_DRAIN.min(grace),
        }
    }

    /// Sidecars stop after the containers that started after them, so the last in the spec goes first.
    fn stop_containers(&mut self, grace: Duration, draining: bool, turn: &mut Turn) {
        let mut later_alive = false;
        for (container, spec) in self.containers.iter_mut().zip(&self.spec.containers).rev() {
            if let Some(run) = container.run_mut() {
                if run.stop.is_none() {
                    run.begin_stop(spec, grace, format!("Stopping container {}", spec.name), turn);
                }
                run.go_on_stopping(Hold { draining, queued: spec.role == Role::Sidecar && later_alive }, turn);
            }
            later_alive |= spec.role != Role::Ephemeral && container.is_alive();
        }
        if !self.containers.iter().any(|container| container.is_alive()) {
            self.stage = Stage::Releasing;
            turn.act(Action::Release);
        }
    }
}
