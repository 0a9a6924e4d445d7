//! A StatefulSet's pods by ordinal, indexed so that a plan costs what has changed and not the number of replicas.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound::{Excluded, Unbounded};
use std::ops::Range;
use std::time::Duration;

use muster_model::pod::{self, Health};
use muster_model::well_known::REVISION_LABEL;
use muster_model::{Change, Object, Ref, Resource, State, Text, Time};

use super::split_name;
use crate::indexes::Indexes;
use crate::status::count;

#[derive(Default)]
pub struct Roster {
    /// The set's name and uid.
    owner: (Text, Text),
    pub pods: BTreeMap<i64, Ref>,
    pub terminating: i64,
    /// Those that are not ready, have ended or are being deleted.
    pub ailing: BTreeSet<i64>,
    present: Indexes,
    /// By the time since when.
    ready: BTreeSet<(Time, i64)>,
    /// By the name of their revision.
    cohorts: BTreeMap<Text, Cohort>,
}

#[derive(Default)]
struct Cohort {
    pods: usize,
    /// Those that are not being deleted.
    running: BTreeSet<i64>,
}

fn revision_of(pod: &Object) -> &str {
    pod.meta.labels.get(REVISION_LABEL).unwrap_or_default()
}

fn ready_since(pod: &Object) -> Option<Time> {
    Health::of(pod).ready_since.filter(|_| !Health::of(pod).has_ended())
}

impl Roster {
    pub fn new(set: &Object, state: &State) -> Self {
        let mut roster = Self { owner: (set.key.name.clone(), set.meta.uid.clone()), ..Self::default() };
        for pod in state.controlled_by(Resource::Pods, set) {
            roster.ordinal(pod).into_iter().for_each(|ordinal| roster.enter(ordinal, pod));
        }
        roster.present = Indexes::default().with(roster.pods.keys().copied());
        roster
    }

    fn ordinal(&self, pod: &Object) -> Option<i64> {
        let (parent, ordinal) = split_name(pod.name())?;
        (parent == self.owner.0 && pod.meta.controller()?.uid == self.owner.1).then_some(ordinal)
    }

    pub fn notice(&mut self, change: &Change) {
        let before = change.before.as_ref().and_then(|pod| self.ordinal(pod));
        let after = change.after().and_then(|pod| self.ordinal(pod));
        before.into_iter().for_each(|ordinal| self.withdraw(ordinal));
        after.into_iter().for_each(|ordinal| self.enter(ordinal, &change.object));
        match (before, after) {
            (None, Some(ordinal)) => self.present = self.present.with([ordinal]),
            (Some(ordinal), None) => self.present = self.present.without(ordinal),
            _ => {}
        }
    }

    fn enter(&mut self, ordinal: i64, pod: &Ref) {
        self.pods.insert(ordinal, pod.clone());
        self.terminating += i64::from(pod::is_terminating(pod));
        self.ailing.extend((pod.meta.is_deleting() || ready_since(pod).is_none()).then_some(ordinal));
        self.ready.extend(ready_since(pod).map(|since| (since, ordinal)));
        let cohort = self.cohorts.entry(revision_of(pod).into()).or_default();
        cohort.pods += 1;
        cohort.running.extend((!pod.meta.is_deleting()).then_some(ordinal));
    }

    fn withdraw(&mut self, ordinal: i64) {
        let Some(pod) = self.pods.remove(&ordinal) else { return };
        self.terminating -= i64::from(pod::is_terminating(&pod));
        self.ailing.remove(&ordinal);
        if let Some(since) = ready_since(&pod) {
            self.ready.remove(&(since, ordinal));
        }
        let Some(cohort) = self.cohorts.get_mut(revision_of(&pod)) else { return };
        cohort.pods -= 1;
        cohort.running.remove(&ordinal);
        if cohort.pods == 0 {
            self.cohorts.remove(revision_of(&pod));
        }
    }

    pub fn missing(&self, ordinals: Range<i64>) -> impl Iterator<Item = i64> {
        self.present.gaps(ordinals)
    }

    pub fn ready(&self) -> i64 {
        self.ready.len() as i64
    }

    /// The pods that are ready and not yet available, each with the time when it will be; the earliest first.
    pub fn maturing(&self, min_ready: Duration, now: Time) -> impl Iterator<Item = (Time, i64)> {
        let recent = self.ready.range((Excluded((now - min_ready, i64::MAX)), Unbounded));
        recent.take_while(move |_| !min_ready.is_zero()).map(move |(since, ordinal)| (*since + min_ready, *ordinal))
    }

    pub fn available(&self, min_ready: Duration, now: Time) -> i64 {
        self.ready() - count(self.maturing(min_ready, now))
    }

    /// The lowest of `ordinals` that has no available pod.
    pub fn first_down(&self, ordinals: Range<i64>, min_ready: Duration, now: Time) -> Option<i64> {
        let ailing = self.ailing.range(ordinals.start..).next().copied();
        let maturing = self.maturing(min_ready, now).map(|(_, ordinal)| ordinal);
        let down = self.missing(ordinals.clone()).take(1).chain(ailing).chain(maturing);
        down.filter(|ordinal| ordinals.contains(ordinal)).min()
    }

    pub fn has_pods_of(&self, revision: &Object) -> bool {
        self.cohorts.contains_key(revision.name())
    }

    /// How many pods of `revision` are not being deleted.
    pub fn running(&self, revision: &Object) -> i64 {
        self.cohorts.get(revision.name()).map_or(0, |cohort| cohort.running.len() as i64)
    }

    /// The highest pod below `end` that is of another revision, and not being deleted.
    pub fn last_outdated(&self, revision: &Object, end: i64) -> Option<i64> {
        let others = self.cohorts.iter().filter(|(name, _)| *name != revision.name());
        others.filter_map(|(_, cohort)| cohort.running.range(..end).next_back().copied()).max()
    }
}
