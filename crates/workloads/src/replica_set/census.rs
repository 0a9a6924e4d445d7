//! Running counts of each set's pods, so that a plan costs the same for three pods as for thirty thousand.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, VecDeque};
use std::ops::Bound::{Excluded, Unbounded};
use std::time::Duration;

use muster_model::pod::Health;
use muster_model::{Change, Labels, Object, Ref, Resource, Text, Time};
use muster_placement::budget::surge;

use crate::ownership::controller_in;

#[derive(Default)]
pub struct Census {
    /// By namespace and the controller's uid.
    tallies: BTreeMap<(Text, Text), Tally>,
}

#[derive(Default)]
pub struct Tally {
    pub active: i64,
    pub ready: i64,
    pub terminating: i64,
    /// Active pods that a blocked drain wants replaced before they go.
    pub surging: i64,
    by_labels: BTreeMap<Labels, i64>,
    by_ready_time: BTreeMap<Time, i64>,
    /// The pods that are to go next. Any change to a pod that stays empties it.
    pub leaving: VecDeque<Ref>,
}

static EMPTY: Tally = Tally {
    active: 0,
    ready: 0,
    terminating: 0,
    surging: 0,
    by_labels: BTreeMap::new(),
    by_ready_time: BTreeMap::new(),
    leaving: VecDeque::new(),
};

impl Census {
    pub fn notice(&mut self, owners: &Resource, change: &Change) {
        // Adding first keeps a lone pod's entries in place.
        for (pod, step) in [(change.after(), 1), (change.before.as_ref(), -1)] {
            let Some(pod) = pod else { continue };
            let Some(owner) = controller_in(owners, pod) else { continue };
            let key = (pod.key.namespace.clone(), owner.uid.clone());
            let tally = self.tallies.entry(key.clone()).or_default();
            tally.count(pod, step);
            if tally.active == 0 && tally.terminating == 0 {
                self.tallies.remove(&key);
            }
        }
    }

    pub fn of(&self, set: &Object) -> &Tally {
        self.tallies.get(&(set.key.namespace.clone(), set.meta.uid.clone())).unwrap_or(&EMPTY)
    }

    pub fn of_mut(&mut self, set: &Object) -> Option<&mut Tally> {
        self.tallies.get_mut(&(set.key.namespace.clone(), set.meta.uid.clone()))
    }
}

impl Tally {
    fn count(&mut self, pod: &Object, step: i64) {
        let health = Health::of(pod);
        if health.has_ended() {
            return;
        }
        if pod.meta.is_deleting() {
            self.terminating += step;
            return;
        }
        self.active += step;
        if step > 0 {
            self.leaving = VecDeque::new();
        }
        self.surging += step * i64::from(surge::is_marked(pod));
        adjust(&mut self.by_labels, pod.meta.labels.clone(), step);
        if let Some(since) = health.ready_since {
            self.ready += step;
            adjust(&mut self.by_ready_time, since, step);
        }
    }

    pub fn labelled(&self, labels: &Labels) -> i64 {
        self.by_labels.iter().filter(|(own, _)| own.contains_all(labels)).map(|(_, count)| count).sum()
    }

    /// How many pods are available, and when the next ready one will be.
    pub fn available(&self, min_ready: Duration, now: Time) -> (i64, Option<Time>) {
        if min_ready.is_zero() {
            return (self.ready, None);
        }
        let mut recent = self.by_ready_time.range((Excluded(now - min_ready), Unbounded)).peekable();
        let next = recent.peek().map(|(since, _)| **since + min_ready);
        (self.ready - recent.map(|(_, count)| count).sum::<i64>(), next)
    }
}

fn adjust<K: Ord>(counts: &mut BTreeMap<K, i64>, key: K, step: i64) {
    match counts.entry(key) {
        Entry::Occupied(entry) if entry.get() + step == 0 => drop(entry.remove()),
        entry => *entry.or_default() += step,
    }
}
