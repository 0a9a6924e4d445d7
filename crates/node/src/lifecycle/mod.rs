//! A pod from its admission to its end, as a state machine.

mod back_off;
mod container;
mod ending;
mod prober;
mod recovery;
mod report;
mod resize;
mod run;
mod turn;

use std::sync::Arc;
use std::time::Duration;

use muster_model::pod::Health;
use muster_model::{Ref, Text, Time};
use muster_placement::resources::Requirements;

use self::back_off::BackOff;
use self::container::{Container, State};
use self::ending::Ending;
use self::resize::Sizing;
use self::run::Hold;
use self::turn::Turn;
pub use self::turn::{NEVER, pod_label};
use crate::protocol::{Action, Context, Effects, Held, Outcome, RunId};
use crate::spec::{Role, Spec};

const FIRST_PREPARE_BACK_OFF: Duration = Duration::from_millis(500);

/// A driver feeds it changes and outcomes through [`Self::advance`], carries out the actions, writes what
/// [`Self::report`] gives, and comes back at [`Self::wake_at`].
pub struct Lifecycle {
    pod: Ref,
    spec: Arc<Spec>,
    stage: Stage,
    containers: Vec<Container>,
    /// How many init containers are behind it.
    initialized: usize,
    start_time: Time,
    ip: Text,
    sizing: Sizing,
    ending: Option<Box<Ending>>,
    /// The pod is no longer in the API.
    removed: bool,
    nudged: bool,
    /// What the readiness gates have against the pod; empty if nothing.
    closed_gates: String,
    /// A hash of what the status shows, and since when the stored one may differ from it.
    outline: u64,
    stale_since: Option<Time>,
    /// The fingerprint that the pod has once the latest report is stored, which is no reason for another.
    reported: Option<u64>,
    wake_at: Time,
}

#[derive(Clone, Copy)]
enum Stage {
    New,
    Admitting,
    Unprepared { retry_at: Time, failures: BackOff },
    Preparing { failures: BackOff },
    Live,
    Withdrawing { until: Time },
    Stopping { drain_until: Time },
    Releasing,
    Released,
}

impl Lifecycle {
    /// Begins a new pod, or takes one over from its stored status and from what the runtime still holds.
    pub fn new(pod: Ref, held: Held, now: Time) -> Self {
        let spec = Spec::of(&pod).clone();
        let containers = spec.containers.iter().enumerate().map(|(index, own)| Container::new(index, own)).collect();
        let mut lifecycle = Self {
            pod: pod.clone(),
            spec,
            stage: Stage::New,
            containers,
            initialized: 0,
            start_time: now,
            ip: Text::default(),
            sizing: Sizing::Settled,
            ending: None,
            removed: false,
            nudged: false,
            closed_gates: String::new(),
            outline: 0,
            stale_since: None,
            reported: None,
            wake_at: NEVER,
        };
        lifecycle.recover(held, now);
        lifecycle.observe(pod, now);
        lifecycle
    }

    pub fn pod(&self) -> &Ref {
        &self.pod
    }

    pub fn spec(&self) -> &Arc<Spec> {
        &self.spec
    }

    /// Empty until the pod is prepared.
    pub fn ip(&self) -> &Text {
        &self.ip
    }

    /// What a container is to be started with, or resized to.
    pub fn resources(&self, container: usize) -> &Arc<Requirements> {
        &self.containers[container].resources
    }

    /// The image that a container is to be started from.
    pub fn image(&self, container: usize) -> &Text {
        &self.containers[container].image
    }

    /// Whether the node has taken the pod, and not yet let go of it.
    pub fn is_admitted(&self) -> bool {
        !matches!(self.stage, Stage::New | Stage::Admitting | Stage::Released)
    }

    /// Whether the pod's volumes and network are in place.
    pub fn is_prepared(&self) -> bool {
        !self.ip.is_empty() && matches!(self.stage, Stage::Live | Stage::Withdrawing { .. } | Stage::Stopping { .. })
    }

    /// Whether nothing of the pod runs, or ever will.
    pub fn is_released(&self) -> bool {
        matches!(self.stage, Stage::Released)
    }

    /// Whether the pod is released and gone from the API, so that its logs can go too.
    pub fn is_over(&self) -> bool {
        self.removed && self.is_released()
    }

    pub fn running(&self) -> impl Iterator<Item = RunId> {
        self.containers.iter().filter_map(|container| Some(container.run()?.id))
    }

    /// The running containers that are not being stopped.
    pub fn staying(&self) -> impl Iterator<Item = RunId> {
        self.containers.iter().filter_map(|container| Some(container.run().filter(|run| run.stop.is_none())?.id))
    }

    /// The run whose log a client means, or what to tell the client. As in the status, a container that waits to be
    /// restarted has its latest run as the previous one.
    pub fn logged_run(&self, name: &str, previous: bool) -> Result<RunId, String> {
        let pod = self.pod.name();
        let container = self.spec.position(name).and_then(|index| self.containers.get(index));
        let container = container.ok_or_else(|| format!("container {name:?} in pod {pod:?} is not available"))?;
        let step_back = previous && matches!(container.state, State::Running(_) | State::Exited);
        let run = container
            .latest_run()
            .and_then(|run| Some(RunId { attempt: run.attempt.checked_sub(step_back.into())?, ..run }));
        run.ok_or_else(|| {
            let why = match container.trouble.as_ref().map(|trouble| trouble.reason.as_str()) {
                _ if previous => return format!("previous terminated container {name:?} in pod {pod:?} not found"),
                Some("ErrImagePull") => "image can't be pulled",
                Some("ImagePullBackOff") => "trying and failing to pull image",
                reason => reason.unwrap_or(self.waiting_reason()),
            };
            format!("container {name:?} in pod {pod:?} is waiting to start: {why}")
        })
    }

    fn waiting_reason(&self) -> &'static str {
        if self.spec.init_count() > 0 { "PodInitializing" } else { "ContainerCreating" }
    }

    pub fn wake_at(&self) -> Option<Time> {
        let report_at = self.stale_since.filter(|_| !self.removed).map_or(NEVER, |since| since + report::GATHER);
        Some(self.wake_at.min(report_at)).filter(|time| *time != NEVER)
    }

    /// Takes the pod's latest stored version.
    pub fn observe(&mut self, pod: Ref, now: Time) {
        if pod.meta.generation != self.pod.meta.generation {
            let spec = Spec::of(&pod);
            if *spec != self.spec {
                let added = spec.containers.iter().enumerate().skip(self.containers.len());
                self.containers.extend(added.map(|(index, own)| Container::new(index, own)));
                self.spec = spec.clone();
                self.sizing.spec_changed();
            }
        }
        self.pod = pod;
        self.closed_gates = self.read_gates();
        if self.reported != Some(report::fingerprint(&self.pod, self.pod.status_json())) {
            self.stale_since.get_or_insert(now);
        }
        if self.pod.meta.is_deleting() || Health::of(&self.pod).has_ended() {
            self.end_by_request(now);
        }
    }

    /// An object that the pod may be waiting for has appeared or changed.
    pub fn nudge(&mut self) {
        self.nudged = true;
    }

    /// Takes outcomes, and does whatever they and the time allow.
    pub fn advance(&mut self, outcomes: impl IntoIterator<Item = Outcome>, context: Context) -> Effects {
        let pod = self.pod.clone();
        let Context { now, behaviour, .. } = context;
        let mut turn = Turn { pod: &pod, now, behaviour, effects: Effects::default(), wake_at: NEVER };
        for outcome in outcomes {
            self.take(outcome, &mut turn);
        }
        self.look_for_an_end(&mut turn);
        match self.ending {
            None => self.bring_up(&mut turn),
            Some(_) => self.wind_down(&mut turn),
        }
        let outline = self.outline();
        if std::mem::replace(&mut self.outline, outline) != outline {
            self.stale_since.get_or_insert(now);
        }
        self.wake_at = turn.wake_at;
        turn.effects
    }

    fn take(&mut self, outcome: Outcome, turn: &mut Turn) {
        let container = match (&outcome, self.stage) {
            (Outcome::FoundImage { container, .. } | Outcome::PulledImage { container, .. }, _) => *container,
            // A probe that was under way when the pod began to leave must not cut its drain short.
            (Outcome::Probed { kind, .. }, _) if self.ending.is_some() && *kind != crate::ProbeKind::Readiness => {
                return;
            }
            (
                Outcome::Started { run, .. }
                | Outcome::Exited { run, .. }
                | Outcome::Probed { run, .. }
                | Outcome::CheckedPorts { run, .. }
                | Outcome::Hooked { run, .. }
                | Outcome::Resized { run, .. },
                _,
            ) => run.container,
            _ => return self.take_own(outcome, turn),
        };
        if let Some(container) = self.containers.get_mut(container) {
            container.take(outcome, &self.spec, turn);
        }
    }

    fn take_own(&mut self, outcome: Outcome, turn: &mut Turn) {
        match (outcome, self.stage) {
            (Outcome::Reserved(Ok(())), Stage::Admitting) => {
                self.stage = Stage::Unprepared { retry_at: turn.now, failures: BackOff::default() };
            }
            (Outcome::Reserved(Err(refusal)), Stage::Admitting) => {
                self.reject(refusal, turn);
                self.containers.clear();
                self.stage = Stage::Released;
            }
            (Outcome::Reserved(result), _) => self.resize_answered(result, turn),
            (Outcome::Prepared(Ok(ip)), Stage::Preparing { .. }) => (self.ip, self.stage) = (ip, Stage::Live),
            (Outcome::Prepared(Err(refusal)), Stage::Preparing { failures }) if refusal.hopeless => {
                self.reject(refusal, turn);
                self.stage = Stage::Unprepared { retry_at: NEVER, failures };
            }
            (Outcome::Prepared(Err(refusal)), Stage::Preparing { mut failures }) => {
                turn.warning(None, refusal.reason, refusal.message);
                self.stage = Stage::Unprepared { retry_at: turn.now + failures.next(FIRST_PREPARE_BACK_OFF), failures };
            }
            (Outcome::Withdrawn, Stage::Withdrawing { .. }) => self.stage = Stage::Withdrawing { until: turn.now },
            (Outcome::Drained, Stage::Stopping { .. }) => self.stage = Stage::Stopping { drain_until: turn.now },
            (Outcome::Released, Stage::Releasing) => self.stage = Stage::Released,
            _ => {}
        }
    }

    fn bring_up(&mut self, turn: &mut Turn) {
        match self.stage {
            Stage::New => {
                self.stage = Stage::Admitting;
                turn.act(Action::Reserve);
            }
            Stage::Unprepared { retry_at, failures } if self.nudged || turn.reached(retry_at) => {
                (self.stage, self.nudged) = (Stage::Preparing { failures }, false);
                turn.act(Action::Prepare);
            }
            Stage::Live => {
                self.resize(turn);
                self.run_containers(turn);
            }
            _ => {}
        }
    }

    /// Init containers take turns. The app's containers start together, except behind one with a `postStart` hook.
    fn run_containers(&mut self, turn: &mut Turn) {
        let init_count = self.spec.init_count();
        let mut behind_hook = false;
        for (index, (container, spec)) in self.containers.iter_mut().zip(&self.spec.containers).enumerate() {
            let its_turn = match spec.role {
                Role::Init => index == self.initialized,
                Role::Sidecar => index <= self.initialized,
                Role::App => self.initialized == init_count && (!behind_hook || container.attempts > 0),
                Role::Ephemeral => true,
            };
            if its_turn {
                container.keep_up(&self.spec, self.nudged, turn);
            }
            if let Some(run) = container.run_mut() {
                run.watch(spec, true, turn);
                run.go_on_stopping(Hold::default(), turn);
            }
            let passed = match spec.role {
                Role::Sidecar => container.run().is_some_and(|run| run.is_started()),
                role => role == Role::Init && container.has_succeeded() && !container.must_restart,
            };
            self.initialized += usize::from(passed && index == self.initialized);
            let before_hook_ends = match &container.state {
                State::Running(run) => run.is_in_post_start() && run.stop.is_none(),
                _ => container.attempts == 0 && container.trouble.is_none(),
            };
            behind_hook |= spec.role == Role::App && spec.hooks.post_start.is_some() && before_hook_ends;
        }
        // A start that is under way may have read the cluster before the change.
        self.nudged &= self.containers.iter().any(|container| matches!(container.state, State::Starting));
    }
}
