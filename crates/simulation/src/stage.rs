//! The cluster under test. Every write in it is traced and checked.

use std::fmt::{Display, Write as _};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use muster_controllers::NODE_HEALTH;
use muster_engine::Sandbox;
use muster_model::{
    ApiError, Change, Controller, Key, Plan, Resource, Revision, State, Time, World, Write, stable_hash,
};
use muster_node::simulated::{self, Fleet};
use muster_placement::usage::Meter;
use muster_registry::{Registry, Settings};
use parking_lot::Mutex;

use crate::invariants::{Invariants, Moment, USER};
use crate::scenario::Scenario;
use crate::{Verdict, conduct, seen};

/// More plans than this without the clock moving are a hot loop.
const MOST_STEPS_AT_ONCE: usize = 5_000;

pub struct Stage {
    sandbox: Sandbox,
    pub fleet: Fleet,
    calm: Arc<AtomicBool>,
    has_leases: bool,
    watch: Arc<Mutex<Watch>>,
    invariants: Invariants,
    trace: String,
    /// The state that the checks have reached.
    checked: State,
    /// The latest write to anything but an Event or a Lease.
    pub last_write: (Revision, String),
}

impl Stage {
    pub fn new(scenario: &Scenario, seed: u64) -> Self {
        let calm = Arc::new(AtomicBool::new(false));
        let mut stage = Self {
            sandbox: Sandbox::with(
                Registry::new(Settings::default(), seed),
                State::default(),
                Sandbox::START,
                Vec::new(),
            ),
            fleet: conduct::fleet(seed, scenario.flakiness, calm.clone()),
            calm,
            has_leases: scenario.loses_nodes(),
            watch: Arc::default(),
            invariants: Invariants::default(),
            trace: String::new(),
            checked: State::default(),
            last_write: Default::default(),
        };
        stage.restart();
        stage
    }

    pub fn state(&self) -> &State {
        self.sandbox.state()
    }

    pub fn now(&self) -> Time {
        self.sandbox.now()
    }

    pub fn into_trace(self) -> String {
        self.trace
    }

    /// Containers that start from now on are sound.
    pub fn calm_down(&mut self) {
        self.note("the faults stop");
        self.calm.store(true, Ordering::Relaxed);
    }

    /// Loses all that the controllers hold in memory.
    pub fn restart(&mut self) {
        self.note("the server starts");
        let mut controllers = muster_controllers::all("no certificate", Meter::new(Arc::new(self.fleet.clone())));
        controllers.push(self.fleet.controller(simulated::Settings { nodes: None, leases: self.has_leases }));
        controllers.push(Box::new(crate::delivery::Router::default()));
        controllers.retain(|controller| self.has_leases || controller.name() != NODE_HEALTH);
        let watched = |inner| Box::new(Watched { inner, watch: self.watch.clone() }) as Box<dyn Controller>;
        self.sandbox.restart(controllers.into_iter().map(watched).collect());
    }

    /// After `spared` more plans of several writes, the next is cut short by a restart.
    pub fn crash_soon(&mut self, spared: usize, draw: u64) {
        self.watch.lock().crash = Some((spared, draw));
    }

    pub fn note(&mut self, line: impl Display) {
        let seconds = self.now().since(Sandbox::START).as_secs_f64();
        _ = writeln!(self.trace, "{seconds:9.3} {line}");
    }

    /// Makes a user's request, and tells whether it went through. A conflict or a budget may refuse it.
    pub fn request<T>(
        &mut self,
        what: impl Display,
        send: impl FnOnce(&mut Sandbox) -> Result<T, ApiError>,
    ) -> Result<bool, String> {
        self.note(format_args!("> {what}"));
        match send(&mut self.sandbox) {
            Ok(_) => self.check(USER).map(|()| true),
            Err(error) if [404, 409, 429].contains(&error.code) => {
                self.note(format_args!("refused: {}", error.message));
                self.check(USER).map(|()| false)
            }
            Err(error) => Err(format!("{what} was refused: {}", error.message)),
        }
    }

    /// Carries out up to `most` plans without moving the clock, and tells whether more are due.
    pub fn steps(&mut self, most: usize) -> Result<bool, String> {
        for _ in 0..most {
            if !self.sandbox.step() {
                return Ok(false);
            }
            let Watch { planner, has_crashed, .. } = *self.watch.lock();
            self.check(planner)?;
            if has_crashed {
                self.note("the server crashes in mid-plan");
                *self.watch.lock() = Watch::default();
                self.restart();
            }
        }
        Ok(true)
    }

    pub fn run_until(&mut self, end: Time) -> Verdict {
        while let Some(time) = self.sandbox.next_wake().filter(|time| *time <= end) {
            self.sandbox.advance_to(time);
            if self.steps(MOST_STEPS_AT_ONCE)? {
                return Err(format!("a hot loop, last in {}", self.watch.lock().planner));
            }
        }
        self.sandbox.advance_to(end);
        Ok(())
    }

    pub fn run_for(&mut self, seconds: i64) -> Verdict {
        self.run_until(self.now().plus_seconds(seconds))
    }

    fn check(&mut self, actor: &'static str) -> Verdict {
        let changes = self.sandbox.take_changes();
        if changes.is_empty() {
            return Ok(());
        }
        for change in changes.iter().filter(|change| *change.resource() != Resource::Leases) {
            let line = format!("{actor}: {}", describe(change));
            self.note(format_args!("{line} #{:08x}", stable_hash(change.object.json()) as u32));
            if *change.resource() != Resource::Events {
                self.last_write = (change.revision(), line);
            }
        }
        let before = std::mem::replace(&mut self.checked, self.sandbox.state().clone());
        let moment =
            Moment { actor, before: &before, state: &self.checked, now: self.sandbox.now(), fleet: &self.fleet };
        changes.iter().try_for_each(|change| self.invariants.check(change, &moment))
    }
}

fn describe(change: &Change) -> String {
    let object = &change.object;
    let detail = match change.resource() {
        Resource::Events => return object.view::<seen::Any>().message.clone(),
        Resource::Pods => {
            let (pod, ready) = (seen::pod(object), if seen::ready_since(object).is_some() { " ready" } else { "" });
            format!("{} {} {}{ready}", pod.spec.image(), object.node, pod.status.phase)
        }
        Resource::Deployments | Resource::ReplicaSets | Resource::StatefulSets => {
            let (spec, status) = (seen::spec(object), seen::status(object));
            let (image, size) = (spec.template.spec.image(), spec.replicas);
            format!("{image} size={size} pods={} available={}", status.replicas, status.available_replicas)
        }
        _ => String::new(),
    };
    let deleting = if object.meta.is_deleting() { " deleting" } else { "" };
    format!("{:?} {} {} {detail}{deleting}", change.kind, object.kind, object.name())
}

#[derive(Clone, Copy, Default)]
struct Watch {
    /// Whose plan is being carried out.
    planner: &'static str,
    /// How many more plans of several writes go through whole, and the draw that says where the next is cut.
    crash: Option<(usize, u64)>,
    has_crashed: bool,
}

/// Passes everything on, but for the end of a plan that a crash cuts off.
struct Watched {
    inner: Box<dyn Controller>,
    watch: Arc<Mutex<Watch>>,
}

impl Controller for Watched {
    fn name(&self) -> &'static str {
        self.inner.name()
    }

    fn notice(&mut self, change: &Change, world: &World, wake: &mut Vec<Key>) {
        self.inner.notice(change, world, wake);
    }

    fn plan(&mut self, key: &Key, world: &World) -> Plan {
        let (mut plan, mut watch) = (self.inner.plan(key, world), self.watch.lock());
        watch.planner = self.inner.name();
        match watch.crash.as_mut().filter(|_| plan.writes().count() > 1) {
            Some((0, draw)) => {
                plan.steps.truncate(1 + (*draw % (plan.steps.len() as u64 - 1)) as usize);
                watch.has_crashed = true;
            }
            Some((spared, _)) => *spared -= 1,
            None => {}
        }
        plan
    }

    fn refused(&mut self, key: &Key, write: &Write, error: &ApiError, world: &World) -> Plan {
        self.inner.refused(key, write, error, world)
    }
}
