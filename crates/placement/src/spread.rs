//! Chooses the pods that a scale-down removes, so that those that stay are still spread.

use std::cmp::Reverse;
use std::collections::{BTreeMap, VecDeque};

use muster_model::pod::is_active;
use muster_model::{Object, Ref, Resource, State, World};

use crate::scheduler::{Constraint, Wishes};

/// One constraint's pods by domain: all that it counts, and those of the shrinking set.
struct Layout<'a> {
    constraint: Constraint,
    counts: BTreeMap<Option<&'a str>, (usize, usize)>,
}

impl<'a> Layout<'a> {
    fn new(constraint: Constraint, own: &[&Ref], namespace: &str, state: &'a State) -> Self {
        let members = constraint.crowd(namespace).members(state);
        let mut layout = Self { constraint, counts: BTreeMap::new() };
        for pod in members.into_iter().filter(|pod| is_active(pod)) {
            layout.counts.entry(layout.domain(pod, state)).or_default().0 += 1;
        }
        for pod in own {
            layout.counts.entry(layout.domain(pod, state)).or_default().1 += 1;
        }
        layout
    }

    fn domain(&self, pod: &Object, state: &'a State) -> Option<&'a str> {
        state.find(Resource::Nodes, "", &pod.node)?.meta.labels.get(&self.constraint.topology_key)
    }
}

/// Picks `count` of one set's active `pods`, which come in their usual order of removal. Only pods of equal `worth`
/// change places.
///
/// Each pick comes from the fullest domain, and among equals from the one where this set has most. In a rollout
/// with 5, 5 and 4 pods of which 3, 4 and 3 are old, an old one goes from the second domain: both the total and each
/// revision stay even.
pub fn choose<'a, W: PartialEq>(
    pods: &[&'a Ref],
    worth: impl Fn(&Ref) -> W,
    count: usize,
    world: &World,
) -> Vec<&'a Ref> {
    let mut layouts = Vec::new();
    if let Some(pod) = pods.first().filter(|_| world.behaviour.keep_spread) {
        let mut constraints = pod.parse_spec::<Wishes>().topology_spread_constraints;
        constraints.sort_by_key(|constraint| !constraint.is_hard());
        layouts.extend(constraints.into_iter().map(|one| Layout::new(one, pods, pod.namespace(), world.state)));
    }
    if layouts.is_empty() {
        return pods.iter().copied().take(count).collect();
    }
    let mut chosen = Vec::new();
    for tier in pods.chunk_by(|one, next| worth(one) == worth(next)) {
        let mut places: BTreeMap<Vec<Option<&str>>, VecDeque<usize>> = BTreeMap::new();
        for (index, pod) in tier.iter().enumerate() {
            places
                .entry(layouts.iter().map(|layout| layout.domain(pod, world.state)).collect())
                .or_default()
                .push_back(index);
        }
        for _ in 0..tier.len().min(count - chosen.len()) {
            let fullest = places.iter_mut().filter(|(_, queue)| !queue.is_empty()).max_by_key(|(domains, queue)| {
                let counts = layouts.iter().zip(*domains).map(|(layout, domain)| layout.counts[domain]);
                (counts.collect::<Vec<_>>(), Reverse(queue[0]))
            });
            let Some((domains, queue)) = fullest else { break };
            chosen.extend(queue.pop_front().map(|index| tier[index]));
            for (layout, domain) in layouts.iter_mut().zip(domains) {
                layout.counts.entry(*domain).and_modify(|(all, own)| (*all, *own) = (all.saturating_sub(1), *own - 1));
            }
        }
    }
    chosen
}
