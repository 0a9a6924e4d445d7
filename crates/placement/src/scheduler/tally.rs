//! Counts of pods per topology domain.

use std::collections::BTreeMap;
use std::sync::Arc;

use muster_model::Object;

use super::nodes::{Nodes, Slot};
use super::shape::Scope;

/// Numbers the values that nodes have for one label.
pub struct Domains {
    by_slot: Vec<Option<u32>>,
    count: usize,
}

impl Domains {
    pub fn number(nodes: &Nodes, key: &str, scope: Option<&Scope>) -> Self {
        let counts = |node: &Object, scope: &Scope| {
            scope.keys.iter().all(|key| node.meta.labels.get(key).is_some())
                && (!scope.honours_affinity || scope.rules.selects(node))
                && (!scope.honours_taints || scope.rules.barring_taint(node).is_none())
        };
        let mut numbers = BTreeMap::new();
        let mut by_slot = vec![None; nodes.slots.len()];
        for (slot, node) in nodes.registered().filter(|(_, node)| scope.is_none_or(|scope| counts(node, scope))) {
            let next = numbers.len() as u32;
            by_slot[slot] = node.meta.labels.get(key).map(|value| *numbers.entry(value).or_insert(next));
        }
        Self { by_slot, count: numbers.len() }
    }

    fn of(&self, slot: Slot) -> Option<usize> {
        Some((*self.by_slot.get(slot)?)? as usize)
    }
}

pub struct Tally {
    domains: Arc<Domains>,
    counts: Vec<u32>,
    /// How many domains have each count, so that the lowest is known without a scan.
    levels: BTreeMap<u32, usize>,
    /// The count of the emptiest domain.
    pub fewest: u32,
    pub total: u32,
}

impl Tally {
    pub fn new(domains: Arc<Domains>) -> Self {
        Self { counts: vec![0; domains.count], levels: [(0, domains.count)].into(), fewest: 0, total: 0, domains }
    }

    pub fn domain_count(&self) -> usize {
        self.domains.count
    }

    /// The count in the node's domain; `None` if it is in none.
    pub fn around(&self, slot: Slot) -> Option<u32> {
        Some(self.counts[self.domains.of(slot)?])
    }

    pub fn add(&mut self, slot: Slot, pods: i32) {
        let Some(domain) = self.domains.of(slot) else { return };
        let before = self.counts[domain];
        self.counts[domain] = before.saturating_add_signed(pods);
        self.total = self.total.saturating_add_signed(pods);
        *self.levels.entry(self.counts[domain]).or_default() += 1;
        match self.levels.get_mut(&before) {
            Some(domains) if *domains > 1 => *domains -= 1,
            _ => _ = self.levels.remove(&before),
        }
        self.fewest = self.levels.keys().next().copied().unwrap_or(0);
    }
}
