//! Taking a pod over after a restart of muster, or of the machine.

use std::sync::Arc;

use muster_model::Time;
use muster_model::pod::Health;

use super::back_off::BackOff;
use super::container::{Container, STABLE_RUN, State, terminated};
use super::run::{Progress, Run};
use super::turn::container_id;
use super::{Lifecycle, Stage};
use crate::protocol::{Exit, Held, HeldRun};
use crate::spec::Role;
use crate::status::{ContainerStatus, Status, Terminated};

impl Lifecycle {
    pub(super) fn recover(&mut self, mut held: Held, now: Time) {
        let stored = self.pod.parse_status::<Status>();
        if stored.start_time.is_none() && held.ip.is_none() && held.runs.is_empty() {
            return;
        }
        held.runs.sort_by_key(|run| run.id);
        self.start_time = stored.start_time.or(held.runs.iter().map(|run| run.started).min()).unwrap_or(now);
        for (index, (container, spec)) in self.containers.iter_mut().zip(&self.spec.containers).enumerate() {
            let status = stored.container(&spec.name);
            if let Some(status) = status {
                container.recall(status);
            }
            for run in held.runs.iter().filter(|run| run.id.container == index) {
                container.adopt(run, container_id(&self.pod, run.id), status);
            }
            let unaccounted =
                status.filter(|status| status.state.running.is_some() && !container.knows_fate_of(status));
            if let Some(status) = unaccounted {
                container.end(lost(status, now));
            }
            let lasted = |last: &Terminated| Some(last.finished_at?.since(last.started_at?));
            let crashing = container.last.as_deref().and_then(lasted).is_some_and(|time| time < STABLE_RUN);
            if crashing && unaccounted.is_none() {
                container.crashes = BackOff(container.attempts.saturating_sub(1));
            }
        }
        let survives = held.ip.is_some() || self.running().next().is_some();
        self.ip = held.ip.unwrap_or(stored.pod_ip);
        let begun = self.each().enumerate().filter(|(_, (own, spec))| own.attempts > 0 && spec.role != Role::Ephemeral);
        let reached = begun.map(|(index, _)| index).last().unwrap_or(0).min(self.spec.init_count());
        // After a reboot an init container runs again, although the app has run before.
        let unfinished = self.each().position(|(own, spec)| spec.role == Role::Init && !own.has_succeeded());
        self.initialized = unfinished.map_or(reached, |index| index.min(reached));
        self.stage = if survives { Stage::Live } else { Stage::Unprepared { retry_at: now, failures: BackOff(0) } };
        let goes_on = self.each().any(|(own, spec)| spec.role == Role::App && !own.is_done(&self.spec));
        if !survives && goes_on && !Health::of(&self.pod).has_ended() {
            // What the init containers set up went with the pod's network and memory.
            self.initialized = 0;
            for (container, spec) in self.containers.iter_mut().zip(&self.spec.containers) {
                container.must_restart = spec.role == Role::Init && container.has_succeeded();
                container.crashes = BackOff(0);
            }
        }
    }
}

impl Container {
    /// Believes all that the status says, except that the container runs.
    fn recall(&mut self, status: &ContainerStatus) {
        let endings = [&status.last_state.terminated, &status.state.terminated];
        endings.into_iter().flatten().for_each(|ended| self.end(ended.clone()));
        if self.last.is_some() || status.state.running.is_some() {
            self.attempts = status.attempt() + 1;
            (self.image, self.image_id) = (status.image.clone(), status.image_id.clone());
        }
        if let (Some(resources), Some(_)) = (&status.resources, &status.state.running)
            && *resources != *self.resources
        {
            self.resources = Arc::new(resources.clone());
        }
    }

    fn knows_fate_of(&self, status: &ContainerStatus) -> bool {
        self.run().is_some()
            || self.attempts > status.attempt() + 1
            || self.last.as_ref().is_some_and(|last| last.container_id == status.container_id)
    }

    /// The runtime may be ahead of the status, and never behind it.
    fn adopt(&mut self, held: &HeldRun, id: String, status: Option<&ContainerStatus>) {
        let recorded = self.last.as_ref().is_some_and(|last| last.container_id == id);
        if held.id.attempt.saturating_add(1) < self.attempts || (recorded && held.exit.is_some()) {
            return;
        }
        self.attempts = held.id.attempt.saturating_add(1);
        (self.image, self.image_id) = (held.image.clone(), held.image_id.clone());
        if let Some(exit) = &held.exit {
            return self.end(terminated(id, held.started, exit.clone()));
        }
        let mut run = Run::new(held.id, held.started, self.resources.clone());
        let status = status.filter(|status| status.container_id == id);
        if let Some((status, running)) = status.and_then(|status| Some((status, status.state.running.as_ref()?))) {
            run.since = running.started_at.unwrap_or(held.started);
            run.progress = if status.started { Progress::Started } else { Progress::Starting(None) };
            run.ready = status.ready;
        }
        self.state = State::Running(Box::new(run));
    }
}

fn lost(status: &ContainerStatus, now: Time) -> Terminated {
    let started = status.state.running.as_ref().and_then(|running| running.started_at);
    terminated(status.container_id.clone(), started.unwrap_or(now), Exit { at: now, lost: true, ..Exit::default() })
}
