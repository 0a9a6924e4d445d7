//! Where every pod is, indexed so that a decision costs the same in a cluster of any size.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use muster_model::pod::Health;
use muster_model::{Change, Key, Object, Resource, State, Text};

use super::candidates::Candidates;
use super::nodes::{Nodes, Room, Slot};
use super::shape::{Scope, Tenant, Term};
use super::tally::{Domains, Tally};
use crate::crowd::{Crowd, CrowdIndex};
use crate::fit::{NodeRules, NodeSpec};

/// Past this many entries the derived tables start afresh.
const DERIVED_LIMIT: usize = 4096;

pub type TallyId = usize;

/// How many of something there are, by key. It holds no zeros.
#[derive(Clone)]
pub struct Counts<K>(pub BTreeMap<K, i32>);

impl<K> Default for Counts<K> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<K: Ord + Copy> Counts<K> {
    fn add(&mut self, key: K, amount: i32) {
        let count = self.0.entry(key).or_default();
        *count += amount;
        if *count == 0 {
            self.0.remove(&key);
        }
    }
}

/// The pods of a crowd, by the domains of one label.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Question {
    pub crowd: Arc<Crowd>,
    pub topology: Text,
    pub scope: Option<Arc<Scope>>,
    /// Spreading leaves out pods that are being deleted; affinity counts them.
    pub counts_terminating: bool,
}

impl Question {
    fn counts(&self, pod: &Object, state: &State) -> bool {
        (self.counts_terminating || !pod.meta.is_deleting()) && self.crowd.contains(pod, state)
    }
}

/// Built when first asked for, kept up as pods come and go, and dropped when nodes or namespaces change.
#[derive(Default)]
struct Derived {
    candidates: HashMap<Arc<NodeRules>, Arc<Candidates>>,
    domains: HashMap<(Text, Option<Arc<Scope>>), Arc<Domains>>,
    tallies: Vec<Tally>,
    answers: HashMap<Question, TallyId>,
    questions: CrowdIndex<(TallyId, Question)>,
    holders: HashMap<Arc<Term>, TallyId>,
}

#[derive(Default)]
pub struct Fleet {
    pub nodes: Nodes,
    placed: usize,
    pub priorities: Counts<i64>,
    /// Where each claim's pods are.
    pub claim_users: BTreeMap<Key, Counts<Slot>>,
    /// Where the pods are that have each affinity term.
    holders: HashMap<Arc<Term>, Counts<Slot>>,
    held_terms: CrowdIndex<Arc<Term>>,
    derived: Derived,
}

impl Fleet {
    /// Says whether the change may make room for a pod.
    pub fn notice_node(&mut self, change: &Change) -> bool {
        let name = &change.key().name;
        let slot = self.nodes.open(name);
        let node = &mut self.nodes.slots[slot];
        let room = change.after().map(|after| Room::allocatable(after)).unwrap_or_default();
        let resized = std::mem::replace(&mut node.room, room) != node.room;
        node.object = change.after().cloned();
        let redrawn = change.before.as_ref().zip(change.after()).is_none_or(|(before, after)| {
            before.meta.labels != after.meta.labels || NodeSpec::of(before) != NodeSpec::of(after)
        });
        if redrawn {
            self.forget_derived();
        }
        self.nodes.close(name);
        redrawn || resized
    }

    /// Nodes and placed pods together.
    pub fn size(&self) -> usize {
        self.nodes.slots.len() + self.placed
    }

    pub fn forget_derived(&mut self) {
        self.derived = Derived::default();
    }

    /// Ends the validity of every [`TallyId`].
    pub fn trim(&mut self) {
        if self.derived.tallies.len() + self.derived.candidates.len() > DERIVED_LIMIT {
            self.forget_derived();
        }
    }

    pub fn place(&mut self, slot: Slot, tenant: Tenant, state: &State) {
        self.count(slot, &tenant, 1, state);
        self.nodes.slots[slot].add(tenant);
    }

    pub fn lift(&mut self, slot: Slot, key: &Key, state: &State) -> Option<Tenant> {
        let tenant = self.nodes.slots[slot].remove(key)?;
        self.count(slot, &tenant, -1, state);
        Some(tenant)
    }

    fn count(&mut self, slot: Slot, tenant: &Tenant, amount: i32, state: &State) {
        self.placed = self.placed.saturating_add_signed(amount as isize);
        self.priorities.add(tenant.shape.priority, amount);
        for (id, question) in self.derived.questions.candidates(&tenant.pod) {
            if question.counts(&tenant.pod, state) {
                self.derived.tallies[*id].add(slot, amount);
            }
        }
        for term in &tenant.shape.terms {
            let holders = self.holders.entry(term.clone()).or_default();
            if holders.0.is_empty() {
                self.held_terms.insert(&term.crowd, term.clone());
            }
            holders.add(slot, amount);
            if holders.0.is_empty() {
                self.held_terms.remove(&term.crowd, term);
                self.holders.remove(term);
            }
            if let Some(id) = self.derived.holders.get(term) {
                self.derived.tallies[*id].add(slot, amount);
            }
        }
        for claim in &tenant.claims {
            let key = claim.key(&tenant.pod);
            let users = self.claim_users.entry(key.clone()).or_default();
            users.add(slot, amount);
            if users.0.is_empty() {
                self.claim_users.remove(&key);
            }
        }
    }

    pub fn candidates(&mut self, rules: &Arc<NodeRules>, state: &State) -> Arc<Candidates> {
        let find = || Arc::new(Candidates::find(rules, &self.nodes, state.count(Resource::Nodes)));
        self.derived.candidates.entry(rules.clone()).or_insert_with(find).clone()
    }

    pub fn tally(&self, id: TallyId) -> &Tally {
        &self.derived.tallies[id]
    }

    /// A first answer is counted from `state`, so no pod may be placed or lifted on trial at that moment.
    pub fn ask(&mut self, question: Question, state: &State) -> TallyId {
        if let Some(id) = self.derived.answers.get(&question) {
            return *id;
        }
        let id = self.new_tally(&question.topology, question.scope.clone());
        for pod in question.crowd.members(state) {
            let counted = |_: &Slot| question.counts(pod, state) && !Health::of(pod).has_ended();
            if let Some(slot) = self.nodes.find(&pod.node).filter(counted) {
                self.derived.tallies[id].add(slot, 1);
            }
        }
        self.derived.questions.insert(&question.crowd, (id, question.clone()));
        self.derived.answers.insert(question, id);
        id
    }

    /// The terms of placed pods that are about `pod`, each with the tally of the pods that have it.
    pub fn terms_about(&mut self, pod: &Object, state: &State) -> Vec<(Arc<Term>, TallyId)> {
        let terms: Vec<_> =
            self.held_terms.candidates(pod).filter(|term| term.crowd.contains(pod, state)).cloned().collect();
        terms.into_iter().map(|term| (term.clone(), self.holders_of(term))).collect()
    }

    fn holders_of(&mut self, term: Arc<Term>) -> TallyId {
        if let Some(id) = self.derived.holders.get(&term) {
            return *id;
        }
        let id = self.new_tally(&term.topology, None);
        for (slot, pods) in self.holders.get(&term).into_iter().flat_map(|holders| &holders.0) {
            self.derived.tallies[id].add(*slot, *pods);
        }
        self.derived.holders.insert(term, id);
        id
    }

    fn new_tally(&mut self, topology: &Text, scope: Option<Arc<Scope>>) -> TallyId {
        let domains = self.derived.domains.entry((topology.clone(), scope));
        let domains =
            domains.or_insert_with_key(|(key, scope)| Arc::new(Domains::number(&self.nodes, key, scope.as_deref())));
        self.derived.tallies.push(Tally::new(domains.clone()));
        self.derived.tallies.len() - 1
    }
}
