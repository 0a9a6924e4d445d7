//! A container while it runs: its hooks, its probes, and the steps of stopping it.

use std::sync::Arc;
use std::time::Duration;

use muster_model::Time;
use muster_placement::resources::Requirements;

use super::prober::{Finding, Prober, SHORTEST_PAUSE, eager_pause};
use super::turn::{NEVER, Turn};
use crate::protocol::{Action, HookKind, ProbeKind, RunId};
use crate::spec::{Container, Handler, Probe, seconds};

/// How long after its start a container without a readiness probe is given to open its ports.
const PORT_WAIT: Duration = Duration::from_secs(10);
/// As in Kubernetes, however little of the grace period is left.
const SHORTEST_TIME_TO_EXIT: Duration = Duration::from_secs(2);
/// SIGKILL is sent again this often, in case the request was lost.
const KILL_AGAIN: Duration = Duration::from_secs(10);

pub(super) struct Run {
    pub id: RunId,
    pub since: Time,
    pub progress: Progress,
    pub ready: bool,
    /// What the container's cgroup is set to.
    pub resources: Arc<Requirements>,
    pub resize: Resize,
    pub stop: Option<Stop>,
}

pub(super) enum Progress {
    New,
    /// The hook ends with its answer or, if it is a sleep, at this time.
    PostStart(Time),
    /// Past the hook; the prober is there once the startup probe has begun.
    Starting(Option<Prober>),
    /// Past the startup probe, with no other probe set up yet.
    Started,
    Watched {
        liveness: Option<Prober>,
        readiness: Readiness,
    },
}

pub(super) enum Readiness {
    Settled,
    Probed(Prober),
    /// When to look at the listening ports again.
    Ports(Time),
}

pub(super) enum Resize {
    Idle,
    Applying(Arc<Requirements>),
    Failed { message: String, retry_at: Time },
}

pub(super) enum Stop {
    InHook {
        ends_at: Time,
        deadline: Time,
    },
    /// The clock of the grace period stands still while connections drain.
    Draining {
        left: Duration,
    },
    /// A sidecar waits here for the containers that started after it.
    Queued {
        deadline: Time,
    },
    Signalled {
        kill_at: Time,
    },
}

/// What holds the stop signal back.
#[derive(Clone, Copy, Default)]
pub(super) struct Hold {
    pub draining: bool,
    pub queued: bool,
}

impl Run {
    pub fn new(id: RunId, since: Time, resources: Arc<Requirements>) -> Self {
        Self { id, since, progress: Progress::New, ready: false, resources, resize: Resize::Idle, stop: None }
    }

    pub fn is_in_post_start(&self) -> bool {
        matches!(self.progress, Progress::New | Progress::PostStart(_))
    }

    pub fn is_started(&self) -> bool {
        matches!(self.progress, Progress::Started | Progress::Watched { .. })
    }

    /// `may_kill` is false once the pod is on its way out, when only readiness still matters.
    pub fn watch(&mut self, spec: &Container, may_kill: bool, turn: &mut Turn) {
        let (id, since) = (self.id, self.since);
        let eager = turn.behaviour.eager_probes;
        let may_kill = may_kill && self.stop.is_none();
        if let Progress::New = self.progress {
            let hook = if may_kill { &spec.hooks.post_start } else { &None };
            self.progress = Progress::PostStart(begin_hook(id, HookKind::PostStart, hook, turn));
        }
        if let Progress::PostStart(ends_at) = self.progress
            && turn.reached(ends_at)
        {
            self.progress = Progress::Starting(None);
        }
        if let Progress::Starting(prober) = &mut self.progress {
            match &spec.startup_probe {
                None => self.progress = Progress::Started,
                Some(probe) if may_kill => {
                    let begin = || Prober::new(probe, ProbeKind::Startup, since, turn.now, eager);
                    launch(prober.get_or_insert_with(begin), probe, id, ProbeKind::Startup, turn);
                }
                Some(_) => {}
            }
        }
        if let Progress::Started = self.progress {
            let prober = |probe, kind, eager| Prober::new(probe, kind, since, turn.now, eager);
            let readiness = match &spec.readiness_probe {
                Some(probe) => Readiness::Probed(prober(probe, ProbeKind::Readiness, eager && !self.ready)),
                None if turn.behaviour.wait_for_ports && spec.is_lasting() && !self.ready => Readiness::Ports(turn.now),
                None => Readiness::Settled,
            };
            let liveness = spec.liveness_probe.as_ref().map(|probe| prober(probe, ProbeKind::Liveness, false));
            self.progress = Progress::Watched { liveness, readiness };
        }
        let Progress::Watched { liveness, readiness } = &mut self.progress else { return };
        if let (Some(prober), Some(probe), true) = (liveness, &spec.liveness_probe, may_kill) {
            launch(prober, probe, id, ProbeKind::Liveness, turn);
        }
        match (readiness, &spec.readiness_probe) {
            (Readiness::Probed(prober), Some(probe)) => launch(prober, probe, id, ProbeKind::Readiness, turn),
            (Readiness::Ports(due), _) if !turn.reached(since + PORT_WAIT) => {
                if turn.reached(*due) {
                    *due = NEVER;
                    turn.act(Action::CheckPorts(id));
                }
            }
            _ => self.ready = true,
        }
    }

    pub fn checked_ports(&mut self, listening: bool, now: Time) {
        if let Progress::Watched { readiness: readiness @ Readiness::Ports(_), .. } = &mut self.progress {
            let again = now + eager_pause(now.since(self.since), SHORTEST_PAUSE);
            *readiness = if listening { Readiness::Settled } else { Readiness::Ports(again) };
        }
    }

    /// Returns the probe that has given the container up, if this result does.
    pub fn probed<'a>(
        &mut self,
        spec: &'a Container,
        kind: ProbeKind,
        result: Result<(), String>,
        holds_until: Option<Time>,
        turn: &mut Turn,
    ) -> Option<&'a Probe> {
        let (prober, probe) = match (kind, &mut self.progress) {
            (ProbeKind::Startup, Progress::Starting(Some(prober))) => (prober, &spec.startup_probe),
            (ProbeKind::Liveness, Progress::Watched { liveness: Some(prober), .. }) => (prober, &spec.liveness_probe),
            (ProbeKind::Readiness, Progress::Watched { readiness: Readiness::Probed(prober), .. }) => {
                (prober, &spec.readiness_probe)
            }
            _ => return None,
        };
        let probe = probe.as_deref()?;
        let finding = prober.record(probe, result.is_ok(), holds_until, turn.now);
        if let (Finding::Failed | Finding::Down, Err(why)) = (&finding, result) {
            turn.warning(Some(spec), "Unhealthy", format!("{kind:?} probe failed: {why}"));
        }
        match (kind, finding) {
            (ProbeKind::Startup, Finding::Up) => self.progress = Progress::Started,
            (ProbeKind::Readiness, Finding::Up) => self.ready = true,
            (ProbeKind::Readiness, Finding::Down) => self.ready = false,
            (_, Finding::Down) => return Some(probe),
            _ => {}
        }
        None
    }

    pub fn hooked(&mut self, spec: &Container, kind: HookKind, failed: bool, grace: Duration, turn: &mut Turn) {
        match (kind, &mut self.progress, &mut self.stop) {
            (HookKind::PostStart, Progress::PostStart(_), _) if failed => {
                turn.warning(Some(spec), "FailedPostStartHook", "PostStartHook failed");
                self.begin_stop(spec, grace, "FailedPostStartHook".into(), turn);
            }
            (HookKind::PostStart, Progress::PostStart(ends_at), _) => *ends_at = turn.now,
            (HookKind::PreStop, _, Some(Stop::InHook { ends_at, .. })) => {
                *ends_at = turn.now;
                if failed {
                    turn.warning(Some(spec), "FailedPreStopHook", "PreStopHook failed");
                }
            }
            _ => {}
        }
    }

    /// Does nothing if the container is being stopped already.
    pub fn begin_stop(&mut self, spec: &Container, grace: Duration, why: String, turn: &mut Turn) {
        if self.stop.is_none() {
            turn.normal(Some(spec), "Killing", why);
            let hook = if grace.is_zero() { &None } else { &spec.hooks.pre_stop };
            let ends_at = begin_hook(self.id, HookKind::PreStop, hook, turn);
            self.stop = Some(Stop::InHook { ends_at, deadline: turn.now + grace });
        }
    }

    /// With 30 s of grace, a hook of 3 s and a drain of 5 s, the signal comes at 5 s and SIGKILL 27 s later.
    pub fn go_on_stopping(&mut self, hold: Hold, turn: &mut Turn) {
        let Some(stop) = &mut self.stop else { return };
        if let Stop::InHook { ends_at, deadline } = *stop
            && turn.reached(ends_at.min(deadline))
        {
            *stop = Stop::Draining { left: deadline.since(turn.now) };
        }
        if let Stop::Draining { left } = *stop
            && !hold.draining
        {
            *stop = Stop::Queued { deadline: turn.now + left };
        }
        if let Stop::Queued { deadline } = *stop
            && (!hold.queued || turn.reached(deadline))
        {
            turn.act(Action::Terminate(self.id));
            *stop = Stop::Signalled { kill_at: deadline.max(turn.now + SHORTEST_TIME_TO_EXIT) };
        }
        if let Stop::Signalled { kill_at } = stop
            && turn.reached(*kill_at)
        {
            turn.act(Action::Kill(self.id));
            *kill_at = turn.now + KILL_AGAIN;
            turn.reached(*kill_at);
        }
    }

    /// Leaves the container at most `grace` from now.
    pub fn hurry(&mut self, grace: Duration, now: Time) {
        match &mut self.stop {
            Some(Stop::InHook { deadline, .. } | Stop::Queued { deadline }) => *deadline = (now + grace).min(*deadline),
            Some(Stop::Draining { left }) => *left = grace.min(*left),
            Some(Stop::Signalled { kill_at }) => *kill_at = (now + grace.max(SHORTEST_TIME_TO_EXIT)).min(*kill_at),
            None => {}
        }
    }
}

/// Returns when the hook ends, as far as that is known.
fn begin_hook(run: RunId, kind: HookKind, handler: &Option<Arc<Handler>>, turn: &mut Turn) -> Time {
    let Some(handler) = handler else { return turn.now };
    if let Some(sleep) = &handler.sleep {
        return turn.now + seconds(sleep.seconds);
    }
    turn.act(Action::Hook { run, kind, handler: handler.clone() });
    NEVER
}

fn launch(prober: &mut Prober, probe: &Probe, run: RunId, kind: ProbeKind, turn: &mut Turn) {
    if prober.launch(probe, turn) {
        let timeout = seconds(probe.timeout_seconds.max(1));
        turn.act(Action::Probe { run, kind, handler: probe.handler.clone(), timeout });
    }
}
