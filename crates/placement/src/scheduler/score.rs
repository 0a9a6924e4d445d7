//! Picks the best of the nodes that fit.

use std::sync::Arc;

use muster_model::well_known::{HOSTNAME_LABEL, ZONE_LABEL};
use muster_model::{Labels, Object, Resource, Selector, State, World};
use serde::Deserialize;

use super::candidates::Candidate;
use super::filter::{affinity_tally, own_revision, spread_tally};
use super::fleet::{Fleet, Question, TallyId};
use super::nodes::{Node, Slot, load_of};
use super::shape::{Pull, Shape, Tenant};
use crate::crowd::Crowd;
use crate::workload::selector_of;

/// Each criterion gives a node from 0 to 1, times its weight. Free room and balance weigh 1 each.
const TAINT_WEIGHT: f64 = 3.0;
const NODE_AFFINITY_WEIGHT: f64 = 2.0;
const POD_AFFINITY_WEIGHT: f64 = 2.0;
const SPREAD_WEIGHT: f64 = 2.0;
/// The soft constraints of a pod that has none of its own: label and `maxSkew`.
const DEFAULT_SPREAD: [(&str, i64); 2] = [(HOSTNAME_LABEL, 3), (ZONE_LABEL, 5)];

pub fn best(tenant: &Tenant, fitting: &[Candidate], fleet: &mut Fleet, world: &World) -> Option<Slot> {
    if fitting.len() < 2 {
        return fitting.first().map(|only| only.slot);
    }
    let (crowding, attraction) = (crowding(tenant, fitting, fleet, world), attraction(tenant, fitting, fleet, world));
    let (least_crowded, most_crowded) = range(crowding.iter().flatten().copied());
    let (least_attractive, most_attractive) = range(attraction.iter().copied());
    let (_, most_preferred) = range(fitting.iter().map(|candidate| candidate.preference as f64));
    let (_, most_objections) = range(fitting.iter().map(|candidate| candidate.objections as f64));
    let scores = fitting.iter().zip(crowding).zip(attraction).map(|((candidate, crowding), attraction)| {
        let spread = crowding.map_or(0.0, |crowding| 1.0 - share(crowding - least_crowded, most_crowded));
        let score = roominess(&fleet.nodes.slots[candidate.slot], &tenant.shape)
            + SPREAD_WEIGHT * spread
            + POD_AFFINITY_WEIGHT * share(attraction - least_attractive, most_attractive - least_attractive)
            + NODE_AFFINITY_WEIGHT * share(candidate.preference as f64, most_preferred)
            - TAINT_WEIGHT * share(candidate.objections as f64, most_objections);
        (score, candidate.slot)
    });
    scores.reduce(|best, next| if next.0 > best.0 { next } else { best }).map(|(_, slot)| slot)
}

fn range(values: impl Iterator<Item = f64>) -> (f64, f64) {
    values.fold((f64::MAX, f64::MIN), |(least, most), value| (least.min(value), most.max(value)))
}

fn share(part: f64, whole: f64) -> f64 {
    if whole > 0.0 { (part / whole).min(1.0) } else { 0.0 }
}

/// With the pod on it, a node at 50% CPU and 10% memory is 0.7 free and 1 - 0.4 / 2 = 0.8 balanced.
fn roominess(node: &Node, shape: &Shape) -> f64 {
    let real = |amount: i128| i64::try_from(amount).unwrap_or(i64::MAX) as f64;
    let used =
        |cpu, memory| (share(real(cpu), real(node.room.cpu_millis)), share(real(memory), real(node.room.memory)));
    let load = load_of(shape);
    let (cpu, memory) = used(node.load[0] + load[0], node.load[1] + load[1]);
    let free = 1.0 - (cpu + memory) / 2.0;
    if shape.cpu_millis == 0 && shape.memory == 0 {
        return free;
    }
    let (cpu, memory) =
        used(node.taken.cpu_millis + i128::from(shape.cpu_millis), node.taken.memory + i128::from(shape.memory));
    free + 1.0 - (cpu - memory).abs() / 2.0
}

/// How many of its kind the pod would join on each node; `None` where a label that it asks for is missing.
fn crowding(tenant: &Tenant, fitting: &[Candidate], fleet: &mut Fleet, world: &World) -> Vec<Option<f64>> {
    let (spreads, state) = (&tenant.shape.spreads, world.state);
    let mut tallies: Vec<(TallyId, i64)> = Vec::new();
    for spread in spreads.iter().filter(|spread| !spread.hard) {
        let crowd = own_revision(spread, tenant, world).filter(|crowd| crowd.contains(&tenant.pod, state));
        for crowd in [spread.crowd.clone()].into_iter().chain(crowd) {
            tallies.push((spread_tally(spread, crowd, fleet, state), spread.max_skew));
        }
    }
    if let Some(crowd) = spreads.is_empty().then(|| siblings(&tenant.pod, state)).flatten() {
        for (label, max_skew) in DEFAULT_SPREAD {
            let question =
                Question { crowd: crowd.clone(), topology: label.into(), scope: None, counts_terminating: false };
            tallies.push((fleet.ask(question, state), max_skew));
        }
    }
    let mut crowding = vec![Some(0.0); fitting.len()];
    for (id, max_skew) in tallies {
        // A neighbour matters more where there are many domains to choose from, and less under a wide `maxSkew`.
        let tally = fleet.tally(id);
        let weight = (tally.domain_count().min(fitting.len()) as f64 + 2.0).ln();
        for (total, candidate) in crowding.iter_mut().zip(fitting) {
            let here = tally.around(candidate.slot).map(|pods| f64::from(pods) * weight + (max_skew - 1) as f64);
            *total = total.zip(here.or(spreads.is_empty().then_some(0.0))).map(|(total, here)| total + here);
        }
    }
    crowding
}

/// The pods of the same workload or, failing that, of the same Services.
fn siblings(pod: &Object, state: &State) -> Option<Arc<Crowd>> {
    #[derive(Default, Deserialize)]
    #[serde(default)]
    struct Service {
        selector: Labels,
    }
    let workload = pod.meta.controller().and_then(|owner| {
        let resource = match owner.kind.as_str() {
            "ReplicaSet" => Resource::ReplicaSets,
            "StatefulSet" => Resource::StatefulSets,
            "ReplicationController" => Resource::ReplicationControllers,
            _ => return None,
        };
        Some(selector_of(state.find(resource, pod.namespace(), &owner.name)?).clone())
    });
    let selector = workload.unwrap_or_else(|| {
        let services = state.in_namespace(Resource::Services, pod.namespace());
        let selectors = services.map(|service| &service.spec::<Service>().selector);
        let matching = selectors.filter(|selector| pod.meta.labels.contains_all(selector));
        Selector::from(&matching.flat_map(Labels::iter).collect::<Labels>())
    });
    (!selector.is_empty()).then(|| Arc::new(Crowd::in_namespace(pod.namespace(), Some(&selector))))
}

/// The sum of the pod's preferences about its neighbours on each node, and of theirs about it.
fn attraction(tenant: &Tenant, fitting: &[Candidate], fleet: &mut Fleet, world: &World) -> Vec<f64> {
    let mut weighted = Vec::new();
    for term in &tenant.shape.terms {
        if let Pull::Prefers(weight) = term.pull {
            weighted.push((affinity_tally(&term.crowd, &term.topology, fleet, world.state), weight));
        }
    }
    for (term, holders) in fleet.terms_about(&tenant.pod, world.state) {
        match term.pull {
            Pull::Prefers(weight) => weighted.push((holders, weight)),
            Pull::Requires => weighted.push((holders, 1)),
            Pull::Forbids => {}
        }
    }
    let pull = |slot, (id, weight): &(TallyId, i64)| i64::from(fleet.tally(*id).around(slot).unwrap_or(0)) * weight;
    fitting.iter().map(|node| weighted.iter().map(|term| pull(node.slot, term)).sum::<i64>() as f64).collect()
}
