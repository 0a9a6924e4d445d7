//! The simulated runtime: what it holds of a pod, and how it answers the lifecycle.

use std::net::Ipv4Addr;
use std::time::Duration;

use muster_model::{Key, Ref, Text, Time, stable_hash};
use muster_placement::usage::Reading;
use muster_services::ServiceIndex;

use super::{Conduct, Launch, Script};
use crate::lifecycle::NEVER;
use crate::protocol::{Action, Exit, Held, HeldRun, Outcome, ProbeKind, Pulled, RunId};
use crate::spec::{Role, Spec};
use crate::status::Status;

/// Simulated addresses lie in 240.0.0.0/4, which no network routes: pods in 240.0.0.0/8, nodes in 241.0.0.0/8.
const POD_ADDRESSES: u32 = 240 << 24;
const NODE_ADDRESSES: u32 = 241 << 24;
const HOST_PART: u32 = (1 << 24) - 1;

pub(super) fn node_address(name: &str) -> String {
    Ipv4Addr::from(NODE_ADDRESSES | (stable_hash(name) as u32 & HOST_PART)).to_string()
}

pub(super) struct SimulatedPod {
    pub key: Key,
    ip: Option<Text>,
    app_count: usize,
    /// The latest run of each container that has had one.
    runs: Vec<Process>,
}

struct Process {
    id: RunId,
    name: Text,
    image: Text,
    is_app: bool,
    started: Time,
    conduct: Conduct,
    signalled: bool,
    ends: Time,
    code: i32,
    end_reported: bool,
}

/// What an action is carried out with.
pub(super) struct Scene<'a> {
    pub pod: &'a Ref,
    pub spec: &'a Spec,
    pub script: &'a Script,
    pub services: &'a ServiceIndex,
    pub addresses_given: &'a mut u32,
    pub now: Time,
}

impl Scene<'_> {
    fn conduct(&self, RunId { container, attempt }: RunId) -> Conduct {
        (self.script)(&Launch { pod: self.pod, container: &self.spec.containers[container], attempt, now: self.now })
    }
}

impl Process {
    fn new(id: RunId, started: Time, scene: &Scene) -> Self {
        let (spec, conduct) = (&scene.spec.containers[id.container], scene.conduct(id));
        let exit = conduct.exit.or((spec.role == Role::Init).then_some((conduct.start_time, 0)));
        let (ends, code) = exit.map_or((NEVER, 0), |(after, code)| (started + after, code));
        let (name, image, is_app) = (spec.name.clone(), spec.image.clone(), spec.role == Role::App);
        Self { id, name, image, is_app, started, conduct, signalled: false, ends, code, end_reported: false }
    }

    /// Whether a probe passes now, and until when that holds.
    fn health(&self, kind: ProbeKind, now: Time) -> (bool, Time) {
        let unready = kind == ProbeKind::Readiness && self.conduct.never_ready;
        let up = if unready { NEVER } else { self.started + self.conduct.start_time };
        let down = self.conduct.hangs_after.map_or(NEVER, |after| self.started + after);
        match now {
            _ if now >= down || now >= self.ends => (false, NEVER),
            _ if now < up => (false, up),
            _ => (true, down),
        }
    }

    fn end_by(&mut self, time: Time, code: i32) {
        self.signalled = true;
        if time < self.ends {
            (self.ends, self.code) = (time, code);
        }
    }

    fn exit(&self, now: Time) -> Option<Exit> {
        (self.ends <= now).then(|| Exit { code: self.code, at: self.ends, ..Exit::default() })
    }
}

impl SimulatedPod {
    /// The containers that the stored status shows as running go on running: a fleet has no memory across processes.
    pub fn new(scene: &mut Scene) -> Self {
        let status = scene.pod.parse_status::<Status>();
        let running = scene.spec.containers.iter().enumerate().filter_map(|(container, spec)| {
            let own = status.container(&spec.name)?;
            let started = own.state.running.as_ref()?.started_at?;
            Some(Process::new(RunId { container, attempt: own.attempt() }, started, scene))
        });
        let runs = running.collect();
        let address = status.pod_ip.parse::<Ipv4Addr>().map_or(0, u32::from);
        if address & !HOST_PART == POD_ADDRESSES {
            *scene.addresses_given = (address & HOST_PART).max(*scene.addresses_given);
        }
        Self {
            key: scene.pod.key.clone(),
            ip: Some(status.pod_ip).filter(|ip| !ip.is_empty()),
            app_count: scene.spec.containers.iter().filter(|container| container.role == Role::App).count(),
            runs,
        }
    }

    pub fn held(&mut self, now: Time) -> Held {
        let held = |run: &mut Process| {
            run.end_reported = run.ends <= now;
            let (image, image_id) = (run.image.clone(), image_id(&run.image));
            HeldRun { id: run.id, image, image_id, started: run.started, exit: run.exit(now) }
        };
        Held { ip: self.ip.clone(), runs: self.runs.iter_mut().map(held).collect() }
    }

    #[cfg(test)]
    pub fn lose_everything(&mut self) {
        self.ip = None;
        self.runs.clear();
    }

    pub fn is_serving(&self, now: Time) -> bool {
        let serves = |run: &&Process| run.is_app && !run.signalled && run.health(ProbeKind::Readiness, now).0;
        self.runs.iter().filter(serves).count() == self.app_count
    }

    pub fn readings(&self, now: Time) -> impl Iterator<Item = (Text, Reading)> {
        self.runs.iter().filter(move |run| run.ends > now).map(move |run| {
            let millicores = run.conduct.cpu.millis().try_into().unwrap_or(0);
            let cpu_time = now.since(run.started).saturating_mul(millicores) / 1000;
            let memory = run.conduct.memory.units().try_into().unwrap_or(0);
            (run.name.clone(), Reading { started: run.started, cpu_time, memory, ..Reading::default() })
        })
    }

    pub fn next_exit(&self) -> Time {
        self.runs.iter().filter(|run| !run.end_reported).map(|run| run.ends).min().unwrap_or(NEVER)
    }

    pub fn take_exits(&mut self, now: Time) -> impl Iterator<Item = Outcome> {
        self.runs.iter_mut().filter(|run| !run.end_reported).filter_map(move |run| {
            let exit = run.exit(now)?;
            run.end_reported = true;
            Some(Outcome::Exited { run: run.id, exit })
        })
    }

    fn run(&mut self, id: RunId) -> Option<&mut Process> {
        self.runs.iter_mut().find(|run| run.id == id)
    }

    fn next_run(&self, container: usize) -> RunId {
        let latest = self.runs.iter().find(|run| run.id.container == container);
        RunId { container, attempt: latest.map_or(0, |run| run.id.attempt + 1) }
    }

    /// The action's answer, and how long it takes.
    pub fn carry_out(&mut self, action: Action, scene: &mut Scene) -> Option<(Duration, Outcome)> {
        let now = scene.now;
        let mut takes = Duration::ZERO;
        let outcome = match action {
            Action::Reserve => return None,
            Action::Prepare => {
                *scene.addresses_given = scene.addresses_given.wrapping_add(1) & HOST_PART;
                let ip = match scene.spec.host_network {
                    true => node_address(&scene.pod.node),
                    false => Ipv4Addr::from(POD_ADDRESSES | *scene.addresses_given).to_string(),
                };
                Outcome::Prepared(Ok(self.ip.insert(ip.into()).clone()))
            }
            Action::FindImage { container, image } => {
                let conduct = scene.conduct(self.next_run(container));
                let has_run = self.runs.iter().any(|run| run.image == image);
                let present = has_run || (conduct.pull_time.is_zero() && !conduct.bad_image);
                Outcome::FoundImage { container, result: Ok(present.then(|| image_id(&image))), image }
            }
            Action::PullImage { container, image } => {
                let conduct = scene.conduct(self.next_run(container));
                takes = conduct.pull_time;
                let result = match conduct.bad_image {
                    true => Err(format!("{image}: not found")),
                    false => Ok(Pulled { id: image_id(&image), bytes: 0 }),
                };
                Outcome::PulledImage { container, image, result }
            }
            Action::Start(run) => {
                self.runs.retain(|earlier| earlier.id.container != run.container);
                self.runs.reserve_exact(1);
                self.runs.push(Process::new(run, now, scene));
                Outcome::Started { run, result: Ok(()) }
            }
            Action::Probe { run, kind, .. } => {
                let (passes, until) = self.run(run)?.health(kind, now);
                let result = if passes { Ok(()) } else { Err("the simulated container does not answer".into()) };
                Outcome::Probed { run, kind, result, holds_until: Some(until) }
            }
            Action::CheckPorts(run) => {
                let listening = self.run(run)?.health(ProbeKind::Readiness, now).0
                    || scene.spec.containers[run.container].awaited_ports(scene.pod, scene.services).is_empty();
                Outcome::CheckedPorts { run, listening }
            }
            Action::Hook { run, kind, .. } => {
                takes = self.run(run)?.conduct.hook_time;
                Outcome::Hooked { run, kind, result: Ok(()) }
            }
            Action::Resize(run) => Outcome::Resized { run, result: Ok(()) },
            Action::Withdraw => Outcome::Withdrawn,
            Action::Drain { .. } => {
                takes = self.runs.iter().map(|run| run.conduct.drain_time).max().unwrap_or_default();
                Outcome::Drained
            }
            Action::Terminate(run) => {
                let process = self.run(run)?;
                // One that was on its way to finishing some work has not finished it.
                let code = if process.ends == NEVER { 0 } else { 143 };
                process.end_by(now + process.conduct.stop_time, code);
                return None;
            }
            Action::Kill(run) => {
                self.run(run)?.end_by(now, 137);
                return None;
            }
            Action::Release => {
                self.ip = None;
                Outcome::Released
            }
        };
        Some((takes, outcome))
    }
}

fn image_id(image: &str) -> Text {
    format!("sim:{:016x}", stable_hash(image)).into()
}
