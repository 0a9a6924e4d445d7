//! The cluster that a rehearsal plays on, and its clock.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use muster_admission::Admission;
use muster_controllers::{LISTERS, NODE_HEALTH, OWN_KINDS};
use muster_delivery::Understudy;
use muster_engine::Sandbox;
use muster_model::{ApiError, Change, Controller, Key, Plan, Resource, State, Step, Text, Time, World, Write};
use muster_node::simulated::{self, Fleet};
use muster_placement::usage::Meter;
use muster_registry::{Registry, Settings};
use parking_lot::Mutex;
use serde_json::Value;

use crate::app::App;
use crate::fault::Drain;
use crate::json::remove;
use crate::manifest::BadInput;
use crate::options::{Fault, Platform};
use crate::storage::Provisioner;
use crate::watch::Watch;
use crate::workload::{self, Progress, Workload};

/// Kubernetes' own limit for a cluster.
pub const MOST_PODS: usize = 150_000;
/// How long nothing may happen, beyond what the manifests and the app's timing explain.
const LEAST_PATIENCE: Duration = Duration::from_secs(660);
/// The pauses of a canary release are waited out up to this.
const LONGEST_PAUSE: Duration = Duration::from_secs(24 * 3600);
const MOST_PATIENCE: Duration = Duration::from_secs(3 * 24 * 3600);
/// Pods that keep being replaced are no progress: a rollout, a fault and an undo need three for each that is wanted.
const MOST_PODS_PER_REPLICA: usize = 10;
const SPARE_PODS: usize = 1_000;

pub const ROLLED_BACK: &str = "RolledBack";

/// The latest warning for each workload and reason, with the time of the first.
pub type Warnings = BTreeMap<(Key, &'static str), (Time, String)>;

pub struct Stage {
    pub sandbox: Sandbox,
    pub fleet: Fleet,
    pub app: App,
    pub watch: Watch,
    pub drain: Option<Drain>,
    pub warnings: Arc<Mutex<Warnings>>,
    patience: Duration,
    most_created: usize,
}

impl Stage {
    pub fn new(state: State, now: Time, platform: Platform, app: App) -> Self {
        let script = app.clone();
        let fleet = Fleet::scripted(move |launch| script.0.lock().conduct(launch));
        let leases = app.0.lock().options.fault.is_some_and(Fault::kills_nodes);
        let mut controllers = muster_controllers::all("no certificate", Meter::new(Arc::new(app.clone())));
        controllers.retain(|controller| leases || controller.name() != NODE_HEALTH);
        controllers.retain(|controller| platform == Platform::Muster || controller.name() != OWN_KINDS);
        controllers.retain(|controller| !LISTERS.contains(&controller.name()));
        controllers.push(Box::new(Understudy));
        controllers.extend([fleet.controller(simulated::Settings { nodes: None, leases }), Box::new(Provisioner)]);
        let warnings = Arc::<Mutex<Warnings>>::default();
        let muted = controllers.into_iter().map(|inner| Box::new(Muted { inner, warnings: warnings.clone() }) as _);
        let settings = Settings { behaviour: platform.behaviour(), ..Settings::default() };
        let watch = Watch::new(app.clone(), &state, now);
        let sandbox = Sandbox::with(Registry::new(settings, 0).with_extension(Admission), state, now, muted.collect());
        Self { sandbox, fleet, app, watch, drain: None, warnings, patience: LEAST_PATIENCE, most_created: SPARE_PODS }
    }

    pub fn state(&self) -> &State {
        self.sandbox.state()
    }

    pub fn now(&self) -> Time {
        self.sandbox.now()
    }

    /// Unlike an apply, this keeps the status, which holds the node's size.
    pub fn add_node(&mut self, mut node: Value) -> Result<(), ApiError> {
        remove(&mut node, "/metadata", "resourceVersion");
        let object = match self.sandbox.perform(Write::Create { resource: Resource::Nodes, object: node }) {
            Err(error) if error.reason == "AlreadyExists" => return Ok(()),
            other => other?.object,
        };
        let patch = serde_json::json!({"metadata": {"labels": {simulated::LABEL: "true"}}});
        self.sandbox.perform(Write::Patch { object, patch }).map(drop)
    }

    /// What happens from `start` on belongs to the change.
    pub fn begin(&mut self, start: Time) {
        let state = self.sandbox.state();
        let revisions = |workload| {
            workload::pods(workload, state).filter_map(|pod| workload::revision(pod)).map(Text::new).collect()
        };
        let old_revisions = workload::all(state).map(|workload| (workload.key.clone(), revisions(workload))).collect();
        self.app.0.lock().change = Some((start, old_revisions));
        self.warnings.lock().clear();
        self.watch.restart(start);
    }

    /// Whether a workload is rolled out, and all its replicas serve.
    pub fn is_whole(&self, key: &Key) -> bool {
        self.state().get(key).map(Workload::of).zip(self.watch.workloads.get(key)).is_none_or(|(workload, followed)| {
            workload.progress() == Progress::Complete && followed.tally.pods.serving() >= workload.replicas()
        })
    }

    /// Sets the limits of the play from the workloads that are stored now.
    pub fn size_up(&mut self) -> Result<(), BadInput> {
        let (state, script) = (self.sandbox.state(), self.app.0.lock());
        let mut wanted = 0;
        for workload in workload::all(state).map(Workload::of) {
            wanted += if workload.is(Resource::DaemonSets) {
                state.count(Resource::Nodes)
            } else {
                workload.replicas() as usize
            };
            let (timing, pod) = (script.timing(Some(&workload.object.key)), workload.pod_spec());
            let probes = pod.containers.iter().flat_map(|own| [&own.startup_probe, &own.readiness_probe]).flatten();
            let probing: i64 = probes
                .map(|probe| probe.initial_delay_seconds + probe.period_seconds * probe.success_threshold.min(100))
                .sum();
            // The largest deadline stands for none.
            let deadline = workload.spec.progress_deadline_seconds % i64::from(i32::MAX);
            let waits =
                Duration::from_secs((probing + deadline).unsigned_abs() + workload.spec.min_ready_seconds) + pod.grace;
            let patience = LEAST_PATIENCE + waits + timing.startup + timing.pull + timing.mount;
            self.patience = self.patience.max(patience).min(MOST_PATIENCE);
        }
        if state.count(Resource::RolloutPolicies) > 0 {
            self.patience = self.patience.max(LONGEST_PAUSE);
        }
        self.most_created = SPARE_PODS + MOST_PODS_PER_REPLICA * wanted.max(state.count(Resource::Pods));
        if wanted > MOST_PODS { Err(too_many()) } else { Ok(()) }
    }

    /// Carries out all that is due, without moving the clock.
    pub fn settle(&mut self) -> Result<(), BadInput> {
        loop {
            let changes = self.sandbox.take_changes();
            self.watch.notice(&changes, self.sandbox.now());
            if !changes.is_empty() && self.state().count(Resource::Pods) > 2 * MOST_PODS {
                return Err(too_many());
            }
            if self.is_churning() || !self.sandbox.step() {
                return Ok(());
            }
        }
    }

    /// Plays until `done` holds, and tells whether it came to that before things stood still.
    pub fn play(&mut self, done: impl Fn(&Self) -> bool) -> Result<bool, BadInput> {
        self.watch.progressed_at = self.now();
        loop {
            self.settle()?;
            if done(self) {
                return Ok(true);
            }
            let limit = self.watch.progressed_at + self.patience;
            if self.is_churning() || self.now() >= limit {
                return Ok(false);
            }
            self.advance(limit);
        }
    }

    pub fn play_until(&mut self, end: Time) -> Result<(), BadInput> {
        while self.now() < end && !self.is_churning() {
            self.advance(end);
            self.settle()?;
        }
        Ok(())
    }

    fn is_churning(&self) -> bool {
        self.watch.pods_created > self.most_created
    }

    /// Moves the clock to whatever is next, but not past `limit`.
    fn advance(&mut self, limit: Time) {
        let drain = self.drain.as_ref().and_then(Drain::next_attempt);
        let next =
            [self.sandbox.next_wake(), self.watch.next_timer(), drain].into_iter().flatten().fold(limit, Time::min);
        self.sandbox.advance_to(next);
        self.watch.advance_to(next);
        if let Some(drain) = &mut self.drain {
            drain.go_on(&mut self.sandbox);
        }
    }
}

fn too_many() -> BadInput {
    BadInput(format!("the manifests ask for more than {MOST_PODS} pods, which is the most that a rehearsal plays"))
}

/// Keeps a controller's events out of the store, where they would cost more than the pods, and notes its warnings.
struct Muted {
    inner: Box<dyn Controller>,
    warnings: Arc<Mutex<Warnings>>,
}

impl Muted {
    fn mute(&self, mut plan: Plan, now: Time) -> Plan {
        for step in plan.steps.extract_if(.., |step| matches!(step, Step::Event(_))) {
            let Step::Event(event) = step else { continue };
            if let Some(key) = event.warning.then(|| workload::concerned(&event.about)).flatten() {
                self.warnings.lock().entry((key, event.reason)).or_insert((now, String::new())).1 = event.message;
            }
        }
        plan
    }
}

impl Controller for Muted {
    fn name(&self) -> &'static str {
        self.inner.name()
    }

    fn notice(&mut self, change: &Change, world: &World, wake: &mut Vec<Key>) {
        self.inner.notice(change, world, wake);
    }

    fn plan(&mut self, key: &Key, world: &World) -> Plan {
        let plan = self.inner.plan(key, world);
        self.mute(plan, world.now)
    }

    fn refused(&mut self, key: &Key, write: &Write, error: &ApiError, world: &World) -> Plan {
        let plan = self.inner.refused(key, write, error, world);
        self.mute(plan, world.now)
    }
}
