//! One container across its runs: getting its image, starting it, and starting it again.

use std::sync::Arc;
use std::time::Duration;

use muster_model::{Text, Time};
use muster_placement::resources::Requirements;

use super::back_off::BackOff;
use super::run::{Resize, Run};
use super::turn::{NEVER, Turn, container_id, pod_label};
use crate::protocol::{Action, Exit, Outcome, ProbeKind, Pulled, RunId, StartError};
use crate::spec::{self, PullPolicy, RestartPolicy, Role, Spec, seconds};
use crate::status::{Terminated, Waiting};

const FIRST_BACK_OFF: Duration = Duration::from_secs(10);
/// A run that lasts this long clears the container's record of crashes.
pub(super) const STABLE_RUN: Duration = Duration::from_secs(600);
/// How long `ErrImagePull` shows before `ImagePullBackOff` does.
const PULL_ERROR_SHOWS: Duration = Duration::from_secs(5);
const RETRY: Duration = Duration::from_secs(10);

pub(super) struct Container {
    index: usize,
    pub state: State,
    /// How many runs have begun.
    pub attempts: u32,
    /// The latest run that has ended, and the one before it.
    pub last: Option<Box<Terminated>>,
    pub before_last: Option<Box<Terminated>>,
    /// Why it is not running. It shows until a run begins.
    pub trouble: Option<Box<Waiting>>,
    pub image: Text,
    pub image_id: Text,
    /// What the node has set aside.
    pub resources: Arc<Requirements>,
    /// It was stopped in order to be started again, so its exit code does not matter.
    pub must_restart: bool,
    pub crashes: BackOff,
    failed_pulls: BackOff,
}

pub(super) enum State {
    Waiting {
        until: Time,
    },
    Finding,
    Pulling {
        since: Time,
    },
    PullFailed {
        at: Time,
        until: Time,
    },
    /// Something that the manifest refers to is missing, so a change in the cluster is worth a try before `until`.
    Misconfigured {
        until: Time,
    },
    Starting,
    Running(Box<Run>),
    Exited,
}

impl Container {
    pub fn new(index: usize, spec: &spec::Container) -> Self {
        Self {
            index,
            state: State::Waiting { until: Time::EPOCH },
            attempts: 0,
            last: None,
            before_last: None,
            trouble: None,
            image: spec.image.clone(),
            image_id: Text::default(),
            resources: spec.resources.clone(),
            must_restart: false,
            crashes: BackOff::default(),
            failed_pulls: BackOff::default(),
        }
    }

    pub fn run(&self) -> Option<&Run> {
        if let State::Running(run) = &self.state { Some(run) } else { None }
    }

    pub fn run_mut(&mut self) -> Option<&mut Run> {
        if let State::Running(run) = &mut self.state { Some(run) } else { None }
    }

    pub fn latest_run(&self) -> Option<RunId> {
        Some(RunId { container: self.index, attempt: self.attempts.checked_sub(1)? })
    }

    /// Whether it has a process, or may get one from an action under way.
    pub fn is_alive(&self) -> bool {
        matches!(self.state, State::Starting | State::Running(_))
    }

    pub fn has_succeeded(&self) -> bool {
        matches!(self.state, State::Exited) && self.last.as_ref().is_some_and(|last| last.exit_code == 0)
    }

    /// Whether it has exited and will not run again.
    pub fn is_done(&self, pod: &Spec) -> bool {
        let restarts = match (pod.containers[self.index].role, pod.restart_policy) {
            (Role::Ephemeral, _) => false,
            (Role::Sidecar, _) | (Role::App, RestartPolicy::Always) => true,
            (_, RestartPolicy::Never) => false,
            _ => !self.has_succeeded(),
        };
        matches!(self.state, State::Exited) && !restarts && !self.must_restart
    }

    /// Moves towards running as the spec says. `nudged`: something that it may refer to has changed.
    pub fn keep_up(&mut self, pod: &Spec, nudged: bool, turn: &mut Turn) {
        let spec = &pod.containers[self.index];
        if self.is_done(pod) {
            return;
        }
        if self.image != spec.image && !self.is_alive() {
            self.image = spec.image.clone();
            (self.crashes, self.failed_pulls) = Default::default();
            self.state = State::Waiting { until: turn.now };
        }
        if let State::Exited = self.state {
            self.plan_restart(spec, turn);
        }
        if let State::PullFailed { at, until } = self.state
            && turn.reached(at + PULL_ERROR_SHOWS)
        {
            let backing_off = format!("Back-off pulling image {:?}", self.image);
            let cause = self.trouble.take().unwrap_or_default().message;
            turn.normal(Some(spec), "BackOff", backing_off.clone());
            turn.warning(Some(spec), "Failed", "Error: ImagePullBackOff");
            self.wait("ImagePullBackOff", format!("{backing_off}: ErrImagePull: {cause}"), State::Waiting { until });
        }
        match self.state {
            State::Misconfigured { until } if nudged || turn.reached(until) => self.find_image(turn),
            State::Waiting { until } if turn.reached(until) => self.find_image(turn),
            State::Running(_) => self.follow_spec(pod, turn),
            _ => {}
        }
    }

    /// Drops whatever would lead to another run.
    pub fn give_up(&mut self) {
        if !self.is_alive() {
            self.state = if self.last.is_some() { State::Exited } else { State::Waiting { until: NEVER } };
        }
    }

    /// The first restart is immediate; the second waits 10 s from the exit.
    fn plan_restart(&mut self, spec: &spec::Container, turn: &mut Turn) {
        let (started, finished) = self.last.as_ref().map_or((None, None), |last| (last.started_at, last.finished_at));
        let finished = finished.unwrap_or(turn.now);
        if started.is_some_and(|started| finished.since(started) >= STABLE_RUN) {
            self.crashes = BackOff::default();
        }
        let earlier = self.crashes.0.checked_sub(1);
        let delay = earlier.map_or(Duration::ZERO, |count| BackOff(count).next(FIRST_BACK_OFF));
        self.crashes.0 = self.crashes.0.saturating_add(1);
        self.must_restart = false;
        self.state = State::Waiting { until: finished + delay };
        if finished + delay > turn.now {
            let (name, pod) = (&spec.name, pod_label(turn.pod));
            turn.warning(Some(spec), "BackOff", format!("Back-off restarting failed container {name} in pod {pod}"));
            let message = format!("back-off {} restarting failed container={name} pod={pod}", spell(delay));
            self.wait("CrashLoopBackOff", message, State::Waiting { until: finished + delay });
        }
    }

    fn wait(&mut self, reason: &str, message: String, state: State) {
        self.trouble = Some(Box::new(Waiting { reason: reason.into(), message }));
        self.state = state;
    }

    fn find_image(&mut self, turn: &mut Turn) {
        self.state = State::Finding;
        turn.act(Action::FindImage { container: self.index, image: self.image.clone() });
    }

    fn start(&mut self, image_id: Text, turn: &mut Turn) {
        self.image_id = image_id;
        self.failed_pulls = BackOff::default();
        self.state = State::Starting;
        turn.act(Action::Start(RunId { container: self.index, attempt: self.attempts }));
    }

    /// Takes a new image by restarting, and new resources in place if the resize policy allows.
    fn follow_spec(&mut self, pod: &Spec, turn: &mut Turn) {
        let spec = &pod.containers[self.index];
        let State::Running(run) = &mut self.state else { return };
        let why = if self.image != spec.image {
            Some("definition changed, will be restarted")
        } else {
            spec.restarts_to_resize(&run.resources, &self.resources).then_some("resize requires restart")
        };
        if let (Some(why), None) = (why, &run.stop) {
            self.must_restart = true;
            self.crashes = BackOff::default();
            run.begin_stop(spec, pod.grace, format!("Container {} {why}", spec.name), turn);
        }
        match run.resize {
            Resize::Applying(_) => {}
            _ if run.resources == self.resources || run.stop.is_some() => run.resize = Resize::Idle,
            Resize::Failed { retry_at, .. } if !turn.reached(retry_at) => {}
            _ => {
                run.resize = Resize::Applying(self.resources.clone());
                turn.act(Action::Resize(run.id));
            }
        }
    }

    pub fn take(&mut self, outcome: Outcome, pod: &Spec, turn: &mut Turn) {
        let spec = &pod.containers[self.index];
        match (outcome, &mut self.state) {
            (Outcome::FoundImage { image, result, .. }, State::Finding) if image == self.image => {
                self.found_image(spec, result, turn);
            }
            (Outcome::PulledImage { image, result, .. }, &mut State::Pulling { since }) if image == self.image => {
                self.pulled_image(spec, result, since, turn);
            }
            (Outcome::Started { run, result }, State::Starting) if run.attempt == self.attempts => {
                self.started(spec, run, result, turn);
            }
            (Outcome::Exited { run: id, exit }, State::Running(run)) if id == run.id => {
                let ended = terminated(container_id(turn.pod, id), run.since, exit);
                self.end(ended);
            }
            (Outcome::Probed { run: id, kind, result, holds_until }, State::Running(run)) if id == run.id => {
                if let (Some(probe), None) = (run.probed(spec, kind, result, holds_until, turn), &run.stop) {
                    self.must_restart = pod.restart_policy != RestartPolicy::Never;
                    let kind = if kind == ProbeKind::Startup { "startup" } else { "liveness" };
                    let next = if self.must_restart { ", will be restarted" } else { "" };
                    let grace = probe.termination_grace_period_seconds.map_or(pod.grace, seconds);
                    run.begin_stop(spec, grace, format!("Container {} failed {kind} probe{next}", spec.name), turn);
                }
            }
            (Outcome::CheckedPorts { run: id, listening }, State::Running(run)) if id == run.id => {
                run.checked_ports(listening, turn.now);
            }
            (Outcome::Hooked { run: id, kind, result }, State::Running(run)) if id == run.id => {
                run.hooked(spec, kind, result.is_err(), pod.grace, turn);
            }
            (Outcome::Resized { run: id, result }, State::Running(run)) if id == run.id => {
                match (std::mem::replace(&mut run.resize, Resize::Idle), result) {
                    (Resize::Applying(resources), Ok(())) => run.resources = resources,
                    (_, Err(message)) => run.resize = Resize::Failed { message, retry_at: turn.now + RETRY },
                    _ => {}
                }
            }
            _ => {}
        }
    }

    fn found_image(&mut self, spec: &spec::Container, result: Result<Option<Text>, String>, turn: &mut Turn) {
        let image = self.image.clone();
        match (result, spec.image_pull_policy) {
            (Err(why), _) => {
                let message = format!("Failed to apply default image tag {image:?}: {why}");
                turn.warning(Some(spec), "InspectFailed", message.clone());
                turn.warning(Some(spec), "Failed", "Error: InvalidImageName");
                self.wait("InvalidImageName", message, State::Waiting { until: NEVER });
            }
            (Ok(None), PullPolicy::Never) => {
                let message = format!("Container image {image:?} is not present with pull policy of Never");
                turn.warning(Some(spec), "ErrImageNeverPull", message.clone());
                turn.warning(Some(spec), "Failed", "Error: ErrImageNeverPull");
                self.wait("ErrImageNeverPull", message, State::Waiting { until: turn.now + RETRY });
            }
            (Ok(Some(id)), PullPolicy::Never | PullPolicy::IfNotPresent) => {
                turn.normal(Some(spec), "Pulled", format!("Container image {image:?} already present on machine"));
                self.start(id, turn);
            }
            _ => {
                turn.normal(Some(spec), "Pulling", format!("Pulling image {image:?}"));
                self.state = State::Pulling { since: turn.now };
                turn.act(Action::PullImage { container: self.index, image });
            }
        }
    }

    fn pulled_image(&mut self, spec: &spec::Container, result: Result<Pulled, String>, since: Time, turn: &mut Turn) {
        let image = &self.image;
        match result {
            Ok(Pulled { id, bytes }) => {
                let took = spell(turn.now.since(since));
                let timing = format!("in {took} ({took} including waiting). Image size: {bytes} bytes.");
                turn.normal(Some(spec), "Pulled", format!("Successfully pulled image {image:?} {timing}"));
                self.start(id, turn);
            }
            Err(why) => {
                turn.warning(Some(spec), "Failed", format!("Failed to pull image {image:?}: {why}"));
                turn.warning(Some(spec), "Failed", "Error: ErrImagePull");
                let until = turn.now + self.failed_pulls.next(FIRST_BACK_OFF);
                self.wait("ErrImagePull", why, State::PullFailed { at: turn.now, until });
            }
        }
    }

    fn started(&mut self, spec: &spec::Container, id: RunId, result: Result<(), StartError>, turn: &mut Turn) {
        if let Ok(()) | Err(StartError::Command(_)) = result {
            self.attempts = self.attempts.saturating_add(1);
            self.trouble = None;
            turn.normal(Some(spec), "Created", format!("Created container: {}", spec.name));
        }
        if let Err(StartError::Config(why) | StartError::Create(why) | StartError::Command(why)) = &result {
            turn.warning(Some(spec), "Failed", format!("Error: {why}"));
        }
        let until = turn.now + RETRY;
        match result {
            Ok(()) => {
                turn.normal(Some(spec), "Started", format!("Started container {}", spec.name));
                self.state = State::Running(Box::new(Run::new(id, turn.now, self.resources.clone())));
            }
            Err(StartError::Config(why)) => {
                self.wait("CreateContainerConfigError", why, State::Misconfigured { until })
            }
            Err(StartError::Create(why)) => self.wait("CreateContainerError", why, State::Waiting { until }),
            Err(StartError::Command(message)) => {
                let exit = Exit { code: 128, at: turn.now, message, ..Exit::default() };
                let ended = terminated(container_id(turn.pod, id), turn.now, exit);
                self.end(Terminated { reason: "StartError".into(), ..ended });
            }
        }
    }

    pub fn end(&mut self, ended: Terminated) {
        self.before_last = self.last.replace(Box::new(ended));
        self.state = State::Exited;
    }
}

pub(super) fn terminated(container_id: String, started: Time, exit: Exit) -> Terminated {
    let exit = match exit.lost {
        true => Exit { code: 137, message: "The container ended because its node went down".into(), ..exit },
        false => exit,
    };
    let reason = match exit.code {
        _ if exit.lost => "ContainerStatusUnknown",
        _ if exit.out_of_memory => "OOMKilled",
        0 => "Completed",
        _ => "Error",
    };
    Terminated {
        exit_code: exit.code,
        reason: reason.into(),
        message: exit.message,
        started_at: Some(started),
        finished_at: Some(exit.at),
        container_id,
    }
}

/// As Kubernetes's messages have it: `84ms`, `1.5s`, `2m40s`.
fn spell(duration: Duration) -> String {
    match duration.as_millis() {
        millis @ ..1000 => format!("{millis}ms"),
        millis @ ..60_000 => format!("{}s", millis as f64 / 1000.0),
        _ => format!("{}m{}s", duration.as_secs() / 60, duration.as_secs() % 60),
    }
}
