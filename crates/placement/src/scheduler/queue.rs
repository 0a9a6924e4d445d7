//! The pods without a node: those to try next, and those that wait for something to change.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap};

use muster_model::{Key, Labels, Object, State, Text};

use super::shape::Tenant;

/// A place in line: by priority, then by arrival.
type Ticket = (Reverse<i64>, u64);

/// Pods that would be refused alike, so that only the first is tried again, and the next once that one has left.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Class {
    /// Whether the arrival of another pod may help.
    wants_company: bool,
    shape: u64,
    labels: Option<Labels>,
    /// Set for a pod that is in a class of its own.
    uid: Option<Text>,
}

impl Class {
    pub fn of(tenant: &Tenant, labels_matter: bool, wants_company: bool) -> Self {
        let alone = !tenant.claims.is_empty() || !tenant.nominated.is_empty();
        Self {
            wants_company,
            shape: tenant.shape.id,
            labels: labels_matter.then(|| tenant.pod.meta.labels.clone()),
            uid: alone.then(|| tenant.pod.meta.uid.clone()),
        }
    }
}

struct Waiting {
    tenant: Tenant,
    class: Option<Class>,
}

#[derive(Default)]
pub struct Queue {
    tickets: HashMap<Key, Ticket>,
    waiting: BTreeMap<Ticket, Waiting>,
    ready: BTreeSet<Ticket>,
    parked: BTreeMap<Class, BTreeSet<Ticket>>,
    nominees: BTreeSet<Ticket>,
    /// Pods by the claims that they use.
    claimants: BTreeSet<(Key, Ticket)>,
    /// Classes in which only the first pod shows the current refusal.
    outdated: BTreeSet<Class>,
    issued: u64,
}

impl Queue {
    pub fn get(&self, key: &Key) -> Option<&Tenant> {
        Some(&self.waiting.get(self.tickets.get(key)?)?.tenant)
    }

    pub fn len(&self) -> usize {
        self.tickets.len()
    }

    pub fn shrink(&mut self) {
        self.tickets.shrink_to_fit();
    }

    pub fn add(&mut self, tenant: Tenant) {
        self.remove(&tenant.pod.key);
        self.issued += 1;
        let ticket = (Reverse(tenant.shape.priority), self.issued);
        self.tickets.insert(tenant.pod.key.clone(), ticket);
        self.ready.insert(ticket);
        self.claimants.extend(tenant.claims.iter().map(|claim| (claim.key(&tenant.pod), ticket)));
        self.store(ticket, Waiting { tenant, class: None });
    }

    /// Takes in a new version of a pod that is no reason to try it again.
    pub fn refresh(&mut self, tenant: Tenant) {
        let Some(ticket) = self.tickets.get(&tenant.pod.key).copied() else { return };
        let class = self.waiting.remove(&ticket).and_then(|waiting| waiting.class);
        self.store(ticket, Waiting { tenant, class });
    }

    fn store(&mut self, ticket: Ticket, waiting: Waiting) {
        if waiting.tenant.nominated.is_empty() {
            self.nominees.remove(&ticket);
        } else {
            self.nominees.insert(ticket);
        }
        self.waiting.insert(ticket, waiting);
    }

    pub fn remove(&mut self, key: &Key) -> Option<Tenant> {
        let ticket = self.tickets.remove(key)?;
        let Waiting { tenant, class } = self.waiting.remove(&ticket)?;
        self.ready.remove(&ticket);
        self.nominees.remove(&ticket);
        for claim in &tenant.claims {
            self.claimants.remove(&(claim.key(&tenant.pod), ticket));
        }
        self.leave(class, ticket);
        Some(tenant)
    }

    fn leave(&mut self, class: Option<Class>, ticket: Ticket) {
        let Some((members, class)) = class.and_then(|class| Some((self.parked.get_mut(&class)?, class))) else {
            return;
        };
        members.remove(&ticket);
        self.ready.extend(members.first());
        if members.is_empty() {
            self.parked.remove(&class);
            self.outdated.remove(&class);
        }
    }

    pub fn has_ready(&self) -> bool {
        !self.ready.is_empty()
    }

    pub fn pop(&mut self) -> Option<Tenant> {
        Some(self.waiting.get(&self.ready.pop_first()?)?.tenant.clone())
    }

    /// Returns whether others of the class now show an older refusal than this pod does.
    pub fn park(&mut self, key: &Key, class: Class, reworded: bool) -> bool {
        let Some(ticket) = self.tickets.get(key).copied() else { return false };
        let before = self.waiting.get_mut(&ticket).and_then(|waiting| waiting.class.replace(class.clone()));
        let members = self.parked.entry(class.clone()).or_default();
        members.insert(ticket);
        if before.as_ref() != Some(&class) {
            self.leave(before, ticket);
            return false;
        }
        let outdates = reworded && members.len() > 1 && members.first() == Some(&ticket);
        self.outdated.extend(outdates.then_some(class));
        outdates
    }

    /// The other pods that have been promised a node, and that `tenant` must leave room for.
    pub fn nominees_ahead_of(&self, tenant: &Tenant) -> Vec<Tenant> {
        let ahead = self.nominees.range(..=(Reverse(tenant.shape.priority), u64::MAX));
        let nominees = ahead.filter_map(|ticket| Some(&self.waiting.get(ticket)?.tenant));
        nominees.filter(|nominee| nominee.pod.key != tenant.pod.key).cloned().collect()
    }

    pub fn retry_all(&mut self) {
        self.ready.extend(self.parked.values().filter_map(BTreeSet::first));
    }

    pub fn retry_outdated(&mut self) {
        let classes = std::mem::take(&mut self.outdated);
        self.ready.extend(classes.iter().filter_map(|class| self.parked.get(class)).flatten());
    }

    /// Those that use `claim`, or any claim.
    pub fn retry_claimants(&mut self, claim: Option<&Key>) {
        let claimants = match claim {
            Some(claim) => {
                let (first, last) = ((Reverse(i64::MAX), 0), (Reverse(i64::MIN), u64::MAX));
                self.claimants.range((claim.clone(), first)..=(claim.clone(), last))
            }
            None => self.claimants.range(..),
        };
        self.ready.extend(claimants.map(|(_, ticket)| ticket));
    }

    /// Those whose affinity or spread counts `arrival`.
    pub fn retry_company_of(&mut self, arrival: &Object, state: &State) {
        for (_, members) in self.parked.iter().rev().take_while(|(class, _)| class.wants_company) {
            let Some((ticket, first)) = members.first().and_then(|ticket| self.waiting.get_key_value(ticket)) else {
                continue;
            };
            let shape = &first.tenant.shape;
            let mut crowds = shape.companions.iter().chain(shape.spreads.iter().map(|spread| &spread.crowd));
            if crowds.any(|crowd| crowd.contains(arrival, state)) {
                self.ready.insert(*ticket);
            }
        }
    }
}
