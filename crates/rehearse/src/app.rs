//! How the app behaves in the simulated containers, and how much CPU the load makes it use.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use muster_model::{Key, Object, Text, Time};
use muster_node::simulated::{Conduct, Launch};
use muster_node::spec::{Container, PullPolicy, Role};
use muster_placement::resources::PodResources;
use muster_placement::usage::{Reading, UsageSource};
use parking_lot::Mutex;

use crate::live::Live;
use crate::options::{Fault, Options};
use crate::workload;

/// No pod starts faster than this, so that the controllers take their steps first, as they do in a real cluster.
const INSTANT: Duration = Duration::from_micros(1);
/// What the autoscaler's readings are averaged over.
const WINDOW: Duration = Duration::from_secs(15);

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Timing {
    pub startup: Duration,
    pub shutdown: Duration,
    pub pull: Duration,
    pub mount: Duration,
}

impl Timing {
    /// Flags come before what was observed.
    pub fn overridden(self, options: &Options) -> Self {
        Self {
            startup: options.startup.unwrap_or(self.startup),
            shutdown: options.shutdown.unwrap_or(self.shutdown),
            pull: options.pull.unwrap_or(self.pull),
            mount: options.mount.unwrap_or(self.mount),
        }
    }
}

/// Shared between the simulated nodes, the autoscaler and the rehearsal.
#[derive(Clone)]
pub struct App(pub Arc<Mutex<Script>>);

#[derive(Default)]
pub struct Script {
    pub options: Options,
    pub observed: BTreeMap<Key, Timing>,
    /// The uids of live pods that do not work today.
    broken: BTreeSet<Text>,
    /// When the change is applied, and the revisions of each workload's pods before. Until then, pods start at once:
    /// the old version is taken to be up.
    pub change: Option<(Time, BTreeMap<Key, BTreeSet<Text>>)>,
    pub serving: BTreeMap<Key, i64>,
    /// By pod uid.
    launches: BTreeMap<Text, Launched>,
}

struct Launched {
    /// The container that waits for the pod's images and volumes.
    first: Text,
    listens_at: Option<Time>,
}

impl App {
    pub fn new(options: &Options, live: Option<&Live>) -> Self {
        let (observed, broken) = live.map(|live| (live.timings(), live.broken_pods())).unwrap_or_default();
        Self(Arc::new(Mutex::new(Script { options: options.clone(), observed, broken, ..Script::default() })))
    }
}

impl Script {
    pub fn timing(&self, workload: Option<&Key>) -> Timing {
        workload.and_then(|key| self.observed.get(key)).copied().unwrap_or_default().overridden(&self.options)
    }

    pub fn is_new(&self, pod: &Object, workload: &Key) -> bool {
        let Some((start, old_revisions)) = &self.change else { return false };
        let revision = workload::revision(pod).zip(old_revisions.get(workload));
        pod.meta.created >= *start && revision.is_none_or(|(own, old)| !old.contains(own))
    }

    /// When the pod's latest container to start will answer requests, if ever.
    pub fn listens_at(&self, pod: &Object) -> Option<Time> {
        self.launches.get(&pod.meta.uid).map_or(Some(Time::EPOCH), |launched| launched.listens_at)
    }

    pub fn forget(&mut self, pod: &Object) {
        self.launches.remove(&pod.meta.uid);
    }

    pub fn conduct(&mut self, &Launch { pod, container, now, .. }: &Launch) -> Conduct {
        let owner = workload::owning(pod);
        let (timing, is_app) = (self.timing(owner.as_ref()), container.role == Role::App);
        let mut conduct = Conduct { hook_time: hook_time(container), ..Conduct::default() };
        if is_app {
            conduct.stop_time = timing.shutdown;
        }
        if is_app && pod.meta.controller().is_some_and(|owner| owner.kind == "Job") {
            conduct.exit = Some((timing.startup, 0));
        }
        if is_app && self.broken.contains(&pod.meta.uid) {
            conduct.never_ready = true;
            conduct.exit = container.readiness_probe.is_none().then_some((Duration::ZERO, 1));
        }
        if self.change.is_none() {
            return conduct;
        }
        let fault = self.options.fault.filter(|_| is_app && owner.is_some_and(|owner| self.is_new(pod, &owner)));
        conduct.never_ready |= fault == Some(Fault::NeverReady);
        conduct.bad_image = fault == Some(Fault::BadImage);
        let first = || Launched { first: container.name.clone(), listens_at: Some(now) };
        let launched = self.launches.entry(pod.meta.uid.clone()).or_insert_with(first);
        if launched.first == container.name && container.image_pull_policy != PullPolicy::Never {
            conduct.pull_time = timing.mount + timing.pull + INSTANT;
        }
        if is_app {
            conduct.start_time = timing.startup;
            launched.listens_at = (!conduct.never_ready).then(|| now + timing.startup);
        }
        conduct
    }
}

/// How long a container's preStop takes, as far as its manifest shows: a `sleep` action, or the sleeps in a command.
pub fn pre_stop_time(container: &Container) -> Duration {
    let action = container.hooks.pre_stop.as_ref().and_then(|hook| hook.sleep.as_ref());
    action.map_or_else(|| hook_time(container), |sleep| Duration::from_secs(sleep.seconds.max(0).unsigned_abs()))
}

fn hook_time(container: &Container) -> Duration {
    let command = container.hooks.pre_stop.as_ref().and_then(|hook| hook.exec.as_ref()).map(|exec| &exec.command);
    let words = command.into_iter().flatten().flat_map(|argument| argument.split([' ', '\t', '\n', ';', '&', '|']));
    let words: Vec<_> = words.filter(|word| !word.is_empty()).collect();
    let sleeps = words.windows(2).filter(|pair| pair[0].rsplit('/').next() == Some("sleep"));
    sleeps.filter_map(|pair| crate::options::duration(pair[1]).ok()).sum()
}

/// A load that keeps 3.5 pods busy, spread over 5, has each use 70% of the CPU that it requests.
impl UsageSource for App {
    fn containers(&self, pod: &Object, now: Time) -> Vec<(Text, Reading)> {
        let script = self.0.lock();
        let serving = workload::owning(pod).and_then(|owner| script.serving.get(&owner));
        let Some((demand, serving)) = script.options.demand().zip(serving) else { return Vec::new() };
        let share = demand / (*serving).max(1) as f64;
        let reading = |container: &muster_placement::resources::Container| {
            let cores = container.resources.requests.get("cpu").map_or(0.0, |cpu| cpu.millis() as f64 / 1000.0);
            let cpu_time = WINDOW.mul_f64((cores * share).clamp(0.0, 1e6));
            (container.name.clone(), Reading { started: now - WINDOW, cpu_time, ..Reading::default() })
        };
        PodResources::of(pod).lasting().map(reading).collect()
    }

    fn node(&self, _name: &str, _now: Time) -> Option<Reading> {
        None
    }
}
