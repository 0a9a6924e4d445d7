//! Finds the least harmful pods to remove so that one of higher priority fits.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use muster_model::{Ref, Resource, State, Time};

use super::filter::{Complaints, Filter, Reason, WINDOW};
use super::fleet::Fleet;
use super::nodes::Slot;
use super::shape::Tenant;
use crate::budget;

pub struct Preemption {
    pub slot: Slot,
    pub victims: Vec<Ref>,
    harm: Harm,
}

/// Compared field by field.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Harm {
    broken_budgets: usize,
    highest_priority: Option<i64>,
    victims: usize,
    priority_sum: i64,
    oldest: Reverse<Option<Time>>,
}

/// `crowded` are the nodes on which it might help.
pub fn find(filter: &Filter, crowded: &[Slot], fleet: &mut Fleet, state: &State) -> Result<Preemption, Complaints> {
    let mut complaints = Complaints::default();
    complaints.add("Preemption is not helpful for scheduling", state.count(Resource::Nodes) - crowded.len());
    let priority = filter.tenant.shape.priority;
    let anyone_lower = fleet.priorities.0.keys().next().is_some_and(|lowest| *lowest < priority);
    let (mut options, mut without_victims) = (Vec::new(), 0);
    for slot in crowded {
        let residents = anyone_lower.then(|| fleet.nodes.slots[*slot].tenants.values()).into_iter().flatten();
        let lower: Vec<Tenant> = residents.filter(|other| other.shape.priority < priority).cloned().collect();
        if lower.is_empty() {
            without_victims += 1;
            continue;
        }
        options.extend(clear(filter, *slot, lower, fleet, state, &mut complaints));
        if options.len() >= WINDOW && options.iter().any(|option| option.harm.broken_budgets == 0) {
            break;
        }
    }
    complaints.add("No preemption victims found for incoming pod", without_victims);
    options.into_iter().min_by_key(|option| option.harm).ok_or(complaints)
}

/// Lifts all of `lower` on trial, then puts back as many as still leave room, those that matter most first.
fn clear(
    filter: &Filter,
    slot: Slot,
    mut lower: Vec<Tenant>,
    fleet: &mut Fleet,
    state: &State,
    complaints: &mut Complaints,
) -> Option<Preemption> {
    for tenant in &lower {
        fleet.lift(slot, &tenant.pod.key, state);
    }
    if let Err(reason) = filter.check(fleet, slot) {
        let node = &fleet.nodes.slots[slot];
        match reason {
            Reason::Resources => {
                node.shortages(&filter.tenant.shape, &node.taken).for_each(|name| complaints.add_shortage(name, 1));
            }
            reason => complaints.add_reason(reason, 1),
        }
        lower.into_iter().for_each(|tenant| fleet.place(slot, tenant, state));
        return None;
    }

    // From the most expendable up, so that a budget's allowance is spent on the pods that would go first.
    lower.sort_by_key(|tenant| {
        (!tenant.pod.meta.is_deleting(), tenant.shape.priority, Reverse(tenant.pod.meta.created))
    });
    let mut allowances = BTreeMap::new();
    let mut breaks_budget = |pod: &Ref| {
        let overdrawn = budget::covering(pod, state).filter(|budget| {
            let left = allowances.entry(budget.key.clone()).or_insert_with(|| budget::allowance(budget));
            *left -= 1;
            *left < 0
        });
        overdrawn.count() > 0
    };
    let mut ranked: Vec<_> = lower
        .into_iter()
        .map(|tenant| (!tenant.pod.meta.is_deleting() && breaks_budget(&tenant.pod), tenant))
        .collect();
    ranked.sort_by_key(|(protected, _)| *protected);

    let mut victims = Vec::new();
    for (protected, tenant) in ranked.into_iter().rev() {
        fleet.place(slot, tenant.clone(), state);
        if filter.check(fleet, slot).is_err() {
            fleet.lift(slot, &tenant.pod.key, state);
            victims.push((protected, tenant));
        }
    }
    for (_, tenant) in &victims {
        fleet.place(slot, tenant.clone(), state);
    }
    victims.retain(|(_, tenant)| !tenant.pod.meta.is_deleting());
    let priorities = || victims.iter().map(|(_, tenant)| tenant.shape.priority);
    let harm = Harm {
        broken_budgets: victims.iter().filter(|(protected, _)| *protected).count(),
        highest_priority: priorities().max(),
        victims: victims.len(),
        priority_sum: priorities().sum(),
        oldest: Reverse(victims.iter().map(|(_, tenant)| tenant.pod.meta.created).min()),
    };
    Some(Preemption { slot, victims: victims.into_iter().map(|(_, tenant)| tenant.pod).collect(), harm })
}
