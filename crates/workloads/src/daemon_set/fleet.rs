//! A DaemonSet's pods node by node, and which to start and stop next. Only the nodes where something has changed are
//! looked at again.

use std::collections::{BTreeMap, BTreeSet};

use muster_model::pod::Health;
use muster_model::well_known::REVISION_LABEL;
use muster_model::{Change, Object, Ref, Resource, State, Text, Time, World};

use super::pod::{Reach, node_of};
use super::post::{Counts, Move, Post, Terms};
use super::{DaemonSet, Status};

pub struct Fleet {
    /// The set as it was when this was made. One of another generation needs another fleet.
    set: Ref,
    hash: Text,
    /// By node, also one that is gone: the pods, and what they add to `totals`.
    posts: BTreeMap<Text, (Vec<Ref>, Counts)>,
    changed: BTreeSet<Text>,
    timers: BTreeSet<(Time, Text)>,
    totals: Counts,
    pods_by_hash: BTreeMap<Text, usize>,
    vacant: BTreeSet<Text>,
    strays: BTreeMap<Text, Vec<Ref>>,
    free: BTreeMap<Text, Move>,
    rationed: BTreeMap<Text, Move>,
}

fn file<T>(chores: &mut BTreeMap<Text, T>, node: &Text, chore: Option<T>) {
    match chore {
        Some(chore) => chores.insert(node.clone(), chore),
        None => chores.remove(node),
    };
}

impl Fleet {
    pub fn new(set: &Ref, hash: &str, state: &State) -> Self {
        let mut fleet = Self {
            set: set.clone(),
            hash: hash.into(),
            posts: BTreeMap::new(),
            changed: state.all(Resource::Nodes).map(|node| node.key.name.clone()).collect(),
            timers: BTreeSet::new(),
            totals: Counts::default(),
            pods_by_hash: BTreeMap::new(),
            vacant: BTreeSet::new(),
            strays: BTreeMap::new(),
            free: BTreeMap::new(),
            rationed: BTreeMap::new(),
        };
        state.controlled_by(Resource::Pods, set).for_each(|pod| fleet.enter(pod));
        fleet
    }

    pub fn hash(&self) -> &str {
        &self.hash
    }

    fn counts(&self, pod: &Object) -> bool {
        pod.is_controlled_by(&self.set) && !(pod.meta.is_deleting() && Health::of(pod).has_ended())
    }

    fn enter(&mut self, pod: &Ref) {
        if self.counts(pod) {
            self.changed.insert(node_of(pod).into());
            self.posts.entry(node_of(pod).into()).or_default().0.push(pod.clone());
            *self.pods_by_hash.entry(pod.meta.labels.get(REVISION_LABEL).unwrap_or_default().into()).or_default() += 1;
        }
    }

    fn withdraw(&mut self, pod: &Object) {
        if self.counts(pod) {
            self.changed.insert(node_of(pod).into());
            self.posts.entry(node_of(pod).into()).and_modify(|(pods, _)| pods.retain(|other| other.key != pod.key));
            let hash = pod.meta.labels.get(REVISION_LABEL).unwrap_or_default();
            self.pods_by_hash.entry(hash.into()).and_modify(|pods| *pods -= 1);
        }
    }

    pub fn notice_pod(&mut self, change: &Change) {
        change.before.iter().for_each(|pod| self.withdraw(pod));
        change.after().iter().for_each(|pod| self.enter(pod));
    }

    pub fn notice_node(&mut self, name: &Text) {
        self.changed.insert(name.clone());
    }

    pub fn catch_up(&mut self, world: &World) {
        while self.next_change().is_some_and(|time| time <= world.now) {
            self.changed.extend(self.timers.pop_first().map(|(_, node)| node));
        }
        let (spec, reach) = (&DaemonSet::of(&self.set).spec, Reach::of(&self.set));
        let terms = Terms { spec, reach, hash: &self.hash, now: world.now };
        for name in std::mem::take(&mut self.changed) {
            let (mut pods, before) = self.posts.remove(&name).unwrap_or_default();
            let post = Post::new(world.state.find(Resource::Nodes, "", &name), &mut pods, &terms);
            let (counts, chores) = (post.counts(), post.chores());
            self.totals.add(before, -1);
            self.totals.add(counts, 1);
            self.timers.extend(post.changes_at().map(|time| (time, name.clone())));
            _ = if chores.is_vacant { self.vacant.insert(name.clone()) } else { self.vacant.remove(&name) };
            file(&mut self.strays, &name, Some(chores.strays).filter(|strays| !strays.is_empty()));
            file(&mut self.free, &name, chores.free);
            file(&mut self.rationed, &name, chores.rationed);
            if counts.desired > 0 || !pods.is_empty() {
                self.posts.insert(name, (pods, counts));
            }
        }
    }

    /// When a pod turns available.
    pub fn next_change(&self) -> Option<Time> {
        self.timers.first().map(|(time, _)| *time)
    }

    pub fn runs(&self, hash: &str) -> bool {
        self.pods_by_hash.get(hash).is_some_and(|pods| *pods > 0)
    }

    /// How many nodes may have two pods or, without a surge, none. 25% of 6 nodes rounds up to 2 for both.
    fn budget(&self) -> i64 {
        let (limits, nodes) =
            (&DaemonSet::of(&self.set).spec.update_strategy.rolling_update, self.totals.desired.max(1));
        match limits.max_surge.of_rounded_up(nodes) {
            0 => limits.max_unavailable.of_rounded_up(nodes).max(1),
            surge => surge,
        }
    }

    /// A rollout reckons with at most one old and one new pod a node, so it waits for the strays to go.
    fn rollout(&self) -> impl Iterator<Item = (&Text, &Move)> {
        let room = (self.budget() - self.totals.spent).max(0) as usize;
        self.free.iter().chain(self.rationed.iter().take(room)).take_while(|_| self.strays.is_empty())
    }

    pub fn pods_to_stop(&self) -> impl Iterator<Item = &Ref> {
        let replaced = self.rollout().filter_map(|(_, step)| if let Move::Stop(pod) = step { Some(pod) } else { None });
        self.strays.values().flatten().chain(replaced)
    }

    pub fn nodes_to_start_on(&self) -> impl Iterator<Item = &Text> {
        self.vacant.iter().chain(self.rollout().filter(|(_, step)| matches!(step, Move::Start)).map(|(node, _)| node))
    }

    pub fn status(&self, stored: &Status) -> Status {
        let totals = self.totals;
        Status {
            desired_number_scheduled: totals.desired,
            current_number_scheduled: totals.scheduled,
            number_misscheduled: totals.misscheduled,
            number_ready: totals.ready,
            updated_number_scheduled: totals.updated,
            number_available: totals.available,
            number_unavailable: totals.desired - totals.available,
            observed_generation: self.set.meta.generation,
            ..stored.clone()
        }
    }
}
