//! When to probe a container, and what the results add up to.

use std::time::Duration;

use muster_model::Time;

use super::turn::Turn;
use crate::protocol::ProbeKind;
use crate::spec::{Probe, seconds};

/// After this long, a container that is not ready is probed at its own period only.
const EAGER_FOR: Duration = Duration::from_secs(60);
/// Starting a process costs far more than a connection does.
const SHORTEST_EXEC_PAUSE: Duration = Duration::from_millis(50);
pub(super) const SHORTEST_PAUSE: Duration = Duration::from_millis(4);

/// A quarter of the time waited so far, and at most 1 s: an app that needs 200 ms is seen 50 ms late at worst.
pub(super) fn eager_pause(waited: Duration, shortest: Duration) -> Duration {
    (waited / 4).clamp(shortest, Duration::from_secs(1))
}

pub(super) struct Prober {
    /// When the next probe that counts is due.
    due: Time,
    early: Option<Early>,
    flight: Flight,
    /// Passes in a row if positive, failures if negative.
    streak: i64,
}

struct Early {
    since: Time,
    due: Time,
}

#[derive(PartialEq)]
enum Flight {
    None,
    Early,
    Counting,
}

pub(super) enum Finding {
    Nothing,
    /// Enough passes in a row.
    Up,
    Failed,
    /// Enough failures in a row.
    Down,
}

impl Prober {
    /// `from` is when the container started, or passed its startup probe; the initial delay counts from `started`.
    pub fn new(probe: &Probe, kind: ProbeKind, started: Time, from: Time, eager: bool) -> Self {
        let allowed = from.max(started + seconds(probe.initial_delay_seconds));
        // Kubernetes's first tick finds the container a period old, so a probe that can kill it must not come sooner.
        let at_once = kind == ProbeKind::Readiness && !eager;
        Self {
            due: if at_once { allowed } else { allowed.max(started + period(probe)) },
            early: eager.then_some(Early { since: allowed, due: allowed }),
            flight: Flight::None,
            streak: 0,
        }
    }

    /// Whether to probe now. If so, the result is owed to [`Self::record`].
    pub fn launch(&mut self, probe: &Probe, turn: &mut Turn) -> bool {
        if self.flight != Flight::None {
            return false;
        }
        if turn.reached(self.due) {
            self.due = turn.now + period(probe);
            self.flight = Flight::Counting;
        } else if self.early.as_ref().is_some_and(|early| turn.reached(early.due)) {
            self.flight = Flight::Early;
        }
        self.flight != Flight::None
    }

    pub fn record(&mut self, probe: &Probe, passed: bool, holds_until: Option<Time>, now: Time) -> Finding {
        let counts = std::mem::replace(&mut self.flight, Flight::None) == Flight::Counting;
        if passed {
            // Further passes come a whole period apart, as the author of a success threshold expects.
            if self.early.take().is_some() {
                self.due = now + period(probe);
            }
            self.streak = self.streak.max(0).saturating_add(1);
            if self.streak < probe.success_threshold {
                return Finding::Nothing;
            }
            self.due = self.due.max(holds_until.unwrap_or(now));
            return Finding::Up;
        }
        let shortest = if probe.handler.exec.is_some() { SHORTEST_EXEC_PAUSE } else { SHORTEST_PAUSE };
        self.early =
            self.early.take().filter(|early| now.since(early.since) < EAGER_FOR).map(|Early { since, .. }| Early {
                since,
                due: (now + eager_pause(now.since(since), shortest)).max(holds_until.unwrap_or(now)),
            });
        if !counts {
            return Finding::Nothing;
        }
        self.streak = self.streak.min(0).saturating_sub(1);
        if -self.streak >= probe.failure_threshold { Finding::Down } else { Finding::Failed }
    }
}

fn period(probe: &Probe) -> Duration {
    seconds(probe.period_seconds.max(1))
}
