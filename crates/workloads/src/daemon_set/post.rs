//! One node of a DaemonSet: its pods, what is to be done there, and what it adds to the status.

use std::time::Duration;

use muster_model::pod::{self, Health};
use muster_model::well_known::REVISION_LABEL;
use muster_model::{Object, Ref, Time};

use super::Spec;
use super::pod::Reach;

/// What a node's pods are judged by.
pub struct Terms<'a> {
    pub spec: &'a Spec,
    pub reach: &'a Reach,
    /// Of the template's revision.
    pub hash: &'a str,
    pub now: Time,
}

impl Terms<'_> {
    fn min_ready(&self) -> Duration {
        Duration::from_secs(self.spec.min_ready_seconds)
    }

    fn rolls(&self) -> bool {
        self.spec.update_strategy.replaces_pods()
    }

    fn surges(&self) -> bool {
        self.rolls() && self.spec.update_strategy.rolling_update.max_surge.of_rounded_up(1) > 0
    }

    fn is_updated(&self, pod: &Object) -> bool {
        pod.meta.labels.get(REVISION_LABEL) == Some(self.hash)
    }

    fn is_available(&self, pod: &Object) -> bool {
        Health::of(pod).is_available(self.min_ready(), self.now)
    }
}

pub enum Move {
    Start,
    Stop(Ref),
}

/// What is to be done on one node.
#[derive(Default)]
pub struct Chores {
    /// The node needs a pod.
    pub is_vacant: bool,
    /// Pods that may not stay, have ended, or are one too many.
    pub strays: Vec<Ref>,
    /// The rollout's next move, where it costs no availability.
    pub free: Option<Move>,
    /// The rollout's next move, where it needs room in the budget.
    pub rationed: Option<Move>,
}

/// Numbers of nodes. A node counts by its oldest active pod.
#[derive(Clone, Copy, Default)]
pub struct Counts {
    pub desired: i64,
    pub scheduled: i64,
    pub misscheduled: i64,
    pub ready: i64,
    pub updated: i64,
    pub available: i64,
    /// Those that take up the rollout's budget.
    pub spent: i64,
}

impl Counts {
    /// `sign` is 1 or -1.
    pub fn add(&mut self, other: Self, sign: i64) {
        self.desired += sign * other.desired;
        self.scheduled += sign * other.scheduled;
        self.misscheduled += sign * other.misscheduled;
        self.ready += sign * other.ready;
        self.updated += sign * other.updated;
        self.available += sign * other.available;
        self.spent += sign * other.spent;
    }
}

pub struct Post<'a> {
    may_start: bool,
    may_stay: bool,
    /// Bound ones first, then oldest first.
    pods: &'a [Ref],
    terms: &'a Terms<'a>,
}

impl<'a> Post<'a> {
    /// `node` is `None` if it is gone.
    pub fn new(node: Option<&Ref>, pods: &'a mut [Ref], terms: &'a Terms<'a>) -> Self {
        let rank = |pod: &Ref| (pod.node.is_empty(), pod.meta.created);
        pods.sort_by(|one, other| rank(one).cmp(&rank(other)).then_with(|| one.key.cmp(&other.key)));
        Self {
            may_start: node.is_some_and(|node| terms.reach.may_start_on(node)),
            may_stay: node.is_some_and(|node| terms.reach.may_stay_on(node)),
            pods,
            terms,
        }
    }

    fn active(&self) -> impl Iterator<Item = &'a Ref> {
        self.pods.iter().filter(|pod| pod::is_active(pod))
    }

    /// The outdated pod, and the updated one. Once the strays are gone, there is at most one of each.
    fn pair(&self) -> [Option<&'a Ref>; 2] {
        [false, true].map(|is_updated| self.active().find(|pod| self.terms.is_updated(pod) == is_updated))
    }

    fn may_take_over(&self, old: &Object, new: &Object) -> bool {
        self.terms.is_available(new) || !Health::of(old).is_ready()
    }

    pub fn chores(&self) -> Chores {
        let (terms, surges) = (self.terms, self.terms.surges());
        // Without a surge, a pod may hold a port or a device that its successor needs until it is gone.
        let is_vacant = self.may_start && self.pods.iter().all(|pod| surges && pod.meta.is_deleting());
        let mut chores = Chores { is_vacant, ..Chores::default() };
        let mut kept = [false; 2];
        for pod in self.pods.iter().filter(|pod| !pod.meta.is_deleting()) {
            let place = &mut kept[usize::from(surges && terms.is_updated(pod))];
            if !self.may_stay || Health::of(pod).has_ended() || std::mem::replace(place, true) {
                chores.strays.push(pod.clone());
            }
        }
        let ([Some(old), new], true) = (self.pair(), terms.rolls()) else { return chores };
        let stop = || Move::Stop(old.clone());
        match new {
            _ if !surges && terms.is_available(old) => chores.rationed = Some(stop()),
            _ if !surges => chores.free = Some(stop()),
            Some(new) => chores.free = self.may_take_over(old, new).then(stop),
            None if !self.may_start => chores.free = Some(stop()),
            None if terms.is_available(old) => chores.rationed = Some(Move::Start),
            None => chores.free = Some(Move::Start),
        }
        chores
    }

    pub fn counts(&self) -> Counts {
        let terms = self.terms;
        let oldest = self.active().next().filter(|_| self.may_start);
        let is_spent = match self.pair() {
            _ if !terms.surges() => self.may_start && !self.active().any(|pod| terms.is_available(pod)),
            [Some(old), Some(new)] => !self.may_take_over(old, new),
            _ => false,
        };
        Counts {
            desired: self.may_start.into(),
            scheduled: (self.may_start && !self.pods.is_empty()).into(),
            misscheduled: (!self.may_start && !self.pods.is_empty()).into(),
            ready: oldest.is_some_and(|pod| Health::of(pod).is_ready()).into(),
            updated: oldest.is_some_and(|pod| terms.is_updated(pod)).into(),
            available: oldest.is_some_and(|pod| terms.is_available(pod)).into(),
            spent: is_spent.into(),
        }
    }

    /// When a ready pod next turns available, which no write announces.
    pub fn changes_at(&self) -> Option<Time> {
        let times = self.pods.iter().filter_map(|pod| Health::of(pod).available_at(self.terms.min_ready()));
        times.filter(|time| *time > self.terms.now).min()
    }
}
