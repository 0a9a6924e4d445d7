//! The nodes that a pod's selector, node affinity and tolerations allow, whatever else runs on them.

use std::collections::{BTreeMap, BTreeSet};

use muster_model::well_known::ZONE_LABEL;
use muster_model::{Object, Operator, Ref};

use super::filter::Reason;
use super::nodes::{Nodes, Slot};
use crate::fit::{Effect, NodeRules, NodeSpec, NodeTerm, Taint};
use crate::lifecycle::UNSCHEDULABLE;

#[derive(Clone, Copy)]
pub struct Candidate {
    pub slot: Slot,
    /// The weights of the preferred node affinity terms that match.
    pub preference: i64,
    /// The `PreferNoSchedule` taints that are not tolerated.
    pub objections: usize,
}

#[derive(Default)]
pub struct Candidates {
    /// Zones take turns, so that any stretch of the list has nodes of each.
    pub allowed: Vec<Candidate>,
    pub refused: BTreeMap<Reason, usize>,
}

impl Candidates {
    pub fn find(rules: &NodeRules, nodes: &Nodes, node_count: usize) -> Self {
        let mut found = Self::default();
        let considered: Vec<(Slot, &Ref)> = match named_nodes(rules) {
            None => nodes.registered().collect(),
            Some(names) => {
                let slots = names.into_iter().filter_map(|name| nodes.find(name));
                slots.filter_map(|slot| Some((slot, nodes.slots[slot].object.as_ref()?))).collect()
            }
        };
        if considered.len() < node_count {
            found.refused.insert(Reason::NotNamed, node_count - considered.len());
        }
        let mut turns: BTreeMap<Option<&str>, usize> = BTreeMap::new();
        let mut allowed = Vec::new();
        for (slot, node) in considered {
            if let Some(reason) = refusal(rules, node) {
                *found.refused.entry(reason).or_default() += 1;
                continue;
            }
            let liked = rules.affinity.node_affinity.preferred.iter().filter(|term| term.preference.matches(node));
            let objects = |taint: &&Taint| taint.effect == Effect::PreferNoSchedule && !rules.tolerates(taint);
            let objections = NodeSpec::of(node).taints.iter().filter(objects).count();
            let turn = turns.entry(node.meta.labels.get(ZONE_LABEL)).or_default();
            *turn += 1;
            allowed.push((*turn, Candidate { slot, preference: liked.map(|term| term.weight).sum(), objections }));
        }
        allowed.sort_by_key(|(turn, _)| *turn);
        found.allowed = allowed.into_iter().map(|(_, candidate)| candidate).collect();
        found
    }
}

fn refusal(rules: &NodeRules, node: &Object) -> Option<Reason> {
    let cordon = || Taint { key: UNSCHEDULABLE.into(), effect: Effect::NoSchedule, ..Taint::default() };
    if NodeSpec::of(node).unschedulable && !rules.tolerates(&cordon()) {
        Some(Reason::Cordoned)
    } else if rules.barring_taint(node).is_some() {
        Some(Reason::Tainted)
    } else {
        (!rules.selects(node)).then_some(Reason::NotSelected)
    }
}

/// The only nodes to look at, if every term names some, as a DaemonSet's pods do.
fn named_nodes(rules: &NodeRules) -> Option<BTreeSet<&str>> {
    fn names(term: &NodeTerm) -> Option<impl Iterator<Item = &str>> {
        let rule = term.match_fields.iter().find(|rule| rule.operator == Operator::In)?;
        Some(rule.values.iter().map(|name| name.as_str()))
    }
    let terms = &rules.affinity.node_affinity.required.as_ref()?.terms;
    Some(terms.iter().map(names).collect::<Option<Vec<_>>>()?.into_iter().flatten().collect())
}
