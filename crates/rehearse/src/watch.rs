//! Follows every workload through the changes of the cluster. A change costs the same however many pods there are.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::Duration;

use muster_model::pod::Health;
use muster_model::{Change, Key, Object, Ref, Resource, State, Text, Time};
use muster_placement::resources::PodResources;

use crate::app::App;
use crate::tally::{Part, Requests, Tally, Usage};
use crate::workload::{self, Progress, Workload};

pub struct Watch {
    app: App,
    pub workloads: BTreeMap<Key, Followed>,
    pub usage: Usage,
    pub lost_nodes: BTreeSet<Text>,
    /// When a pod last came, went, or got further than it had been.
    pub progressed_at: Time,
    pub pods_created: usize,
    /// The workloads whose `rollout status` would still be waiting.
    pub rolling: BTreeSet<Key>,
    terminating: i64,
    /// By uid.
    pods: HashMap<Text, Pod>,
    /// When a pod turns available or starts to serve, which no write announces.
    timers: BTreeSet<(Time, Text)>,
    unsampled: BTreeSet<Key>,
}

#[derive(Default)]
pub struct Followed {
    pub tally: Tally,
    /// When, and how, `rollout status` first returned.
    pub returned: Option<(Time, Progress)>,
    pub first_new_served: Option<Time>,
    pub last_old_left: Option<Time>,
    min_ready: Duration,
    requests: BTreeMap<Text, Requests>,
}

struct Pod {
    object: Ref,
    owner: Key,
    part: Part,
    /// 1 when bound, 2 when ready, 3 when available and 4 when terminating.
    furthest: u8,
}

fn requests_of(pod: &Object) -> Requests {
    let requests = PodResources::of(pod).requests();
    let amount = |name: &str| requests.get(name).copied().unwrap_or_default();
    Requests { cpu_millis: amount("cpu").millis(), memory_bytes: amount("memory").units() }
}

impl Watch {
    pub fn new(app: App, state: &State, now: Time) -> Self {
        let mut watch = Self {
            app,
            workloads: BTreeMap::new(),
            usage: Usage::default(),
            lost_nodes: BTreeSet::new(),
            progressed_at: now,
            pods_created: 0,
            rolling: BTreeSet::new(),
            terminating: 0,
            pods: HashMap::new(),
            timers: BTreeSet::new(),
            unsampled: BTreeSet::new(),
        };
        let objects = workload::all(state).chain(state.all(Resource::Pods));
        watch.notice(&objects.cloned().map(Change::added).collect::<Vec<_>>(), now);
        watch
    }

    /// Measures from `now` on.
    pub fn restart(&mut self, now: Time) {
        self.advance_to(now);
        self.usage.restart();
        for followed in self.workloads.values_mut() {
            followed.tally.restart(now);
            (followed.returned, followed.first_new_served, followed.last_old_left) = (None, None, None);
        }
        (self.progressed_at, self.pods_created) = (now, 0);
    }

    /// No pod is on its way in or out, and no outage goes on.
    pub fn is_at_rest(&self) -> bool {
        let is_down = |own: &Followed| {
            own.tally.lowest_dip.is_some() && own.tally.pods.serving() == 0 && own.tally.pods.active() > 0
        };
        self.terminating == 0 && self.timers.is_empty() && !self.workloads.values().any(is_down)
    }

    pub fn next_timer(&self) -> Option<Time> {
        self.timers.first().map(|(time, _)| *time)
    }

    pub fn advance_to(&mut self, now: Time) {
        while self.next_timer().is_some_and(|time| time <= now)
            && let Some((time, uid)) = self.timers.pop_first()
        {
            if let Some(pod) = self.pods.get(&uid).map(|pod| pod.object.clone()) {
                self.count(&pod, true, time);
                self.sample();
            }
        }
    }

    pub fn notice(&mut self, changes: &[Change], now: Time) {
        for change in changes {
            match change.resource() {
                Resource::Pods => self.count(&change.object, change.after().is_some(), now),
                _ if workload::is_one(&change.object) => self.notice_workload(change, now),
                _ => {}
            }
        }
        self.sample();
    }

    /// Its pods stop serving at once, long before the cluster knows.
    pub fn lose(&mut self, node: &Text, state: &State, now: Time) {
        self.lost_nodes.insert(node.clone());
        state.pods_on(node).for_each(|pod| self.count(pod, true, now));
        self.sample();
    }

    fn notice_workload(&mut self, change: &Change, now: Time) {
        let (key, workload) = (change.key(), Workload::of(&change.object));
        let followed = self.workloads.entry(key.clone()).or_insert_with(|| Followed::starting(now));
        followed.min_ready = Duration::from_secs(workload.spec.min_ready_seconds);
        if change.before.as_ref().is_none_or(|before| before.meta.generation != change.object.meta.generation) {
            self.progressed_at = now;
        }
        match workload.progress() {
            Progress::Rolling if change.after().is_some() => {
                self.rolling.insert(key.clone());
                // Nobody would have seen a verdict that held for no time.
                followed.returned.take_if(|(time, _)| *time == now);
            }
            progress => {
                self.rolling.remove(key);
                followed.returned.get_or_insert((now, progress));
            }
        }
    }

    fn count(&mut self, object: &Ref, exists: bool, now: Time) {
        let (uid, health) = (&object.meta.uid, Health::of(object));
        let mut script = self.app.0.lock();
        if !exists {
            script.forget(object);
        }
        let before = self.pods.remove(uid);
        let Some(owner) = before.as_ref().map(|pod| pod.owner.clone()).or_else(|| workload::owning(object)) else {
            return;
        };
        let Some(followed) = self.workloads.get_mut(&owner) else { return };
        let after = (exists && !health.has_ended()).then(|| {
            let mut part = before.as_ref().map(|pod| pod.part.clone()).unwrap_or_else(|| {
                let revision = workload::revision(object);
                let requests = match revision {
                    Some(revision) => *followed.requests.entry(revision.into()).or_insert_with(|| requests_of(object)),
                    None => requests_of(object),
                };
                Part {
                    revision: revision.unwrap_or_default().into(),
                    is_new: script.is_new(object, &owner),
                    requests,
                    ..Part::default()
                }
            });
            part.is_terminating = object.meta.is_deleting();
            let is_ready = health.is_ready() && !part.is_terminating;
            let listens_at = script.listens_at(object).filter(|_| !self.lost_nodes.contains(&object.node));
            let times = [health.available_at(followed.min_ready), listens_at].map(|time| time.filter(|_| is_ready));
            [part.is_available, part.is_serving] = times.map(|time| time.is_some_and(|time| time <= now));
            self.timers.extend(times.into_iter().flatten().filter(|time| *time > now).map(|time| (time, uid.clone())));
            let marks = [!object.node.is_empty(), is_ready, part.is_available, part.is_terminating];
            let stage = marks.iter().rposition(|reached| *reached).map_or(0, |index| index as u8 + 1);
            let furthest = before.as_ref().map_or(stage, |pod| pod.furthest.max(stage));
            Pod { object: object.clone(), owner: owner.clone(), part, furthest }
        });

        let [was, is] = [&before, &after].map(|pod| pod.as_ref().map(|pod| &pod.part));
        if before.as_ref().map(|pod| pod.furthest) != after.as_ref().map(|pod| pod.furthest) {
            self.progressed_at = now;
            self.pods_created += usize::from(before.is_none());
        }
        if was != is {
            self.terminating -= followed.tally.pods.terminating;
            followed.replace(was, is, now);
            self.terminating += followed.tally.pods.terminating;
            self.usage.replace(was, is);
            script.serving.insert(owner.clone(), followed.tally.pods.serving());
            self.unsampled.insert(owner);
        }
        self.pods.extend(after.map(|pod| (uid.clone(), pod)));
    }

    fn sample(&mut self) {
        while let Some(key) = self.unsampled.pop_first() {
            self.workloads.entry(key).and_modify(|followed| followed.tally.sample());
        }
    }
}

impl Followed {
    fn starting(now: Time) -> Self {
        let mut followed = Self::default();
        followed.tally.restart(now);
        followed
    }

    fn replace(&mut self, before: Option<&Part>, after: Option<&Part>, now: Time) {
        let had_old = self.tally.pods.old > 0;
        self.tally.replace(before, after, now);
        if self.tally.pods.new_serving > 0 {
            self.first_new_served.get_or_insert(now);
        }
        if had_old && self.tally.pods.old == 0 {
            self.last_old_left.get_or_insert(now);
        }
    }
}
