//! A Service's backends, divided among the revisions of a rollout.

use std::collections::BTreeMap;
use std::net::SocketAddrV4;
use std::sync::atomic::{AtomicU64, Ordering};

use muster_model::well_known::HASH_LABEL;
use muster_model::{Object, Resource, State, Text};
use serde::{Deserialize, Serialize};

use crate::split::{Match, Routing, Split};
use crate::views::Endpoint;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shares {
    /// The uid of the RolloutPolicy.
    pub policy: Text,
    /// Each has a backend.
    pub shares: Vec<Share>,
    pub matched: Option<Match>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Share {
    pub hash: Text,
    pub weight: u32,
    /// Sorted.
    pub backends: Vec<SocketAddrV4>,
}

/// What a policy asks of one Service.
pub(crate) struct Splitter<'a> {
    state: &'a State,
    policy: &'a Object,
    split: &'a Split,
}

impl<'a> Splitter<'a> {
    pub fn of(state: &'a State, service: &Object) -> Option<Self> {
        state.in_namespace(Resource::RolloutPolicies, service.namespace()).find_map(|policy| {
            let split = Routing::of(policy)?.services.iter().find(|split| split.name == service.name())?;
            Some(Self { state, policy, split })
        })
    }

    /// The revision of an endpoint's pod, if the split names it. Only the proxy can follow a match.
    pub fn hash(&self, endpoint: &Endpoint, is_proxied: bool) -> Option<&'a Text> {
        let pod = self.state.find(Resource::Pods, self.policy.namespace(), &endpoint.target_ref.as_ref()?.name)?;
        let own = pod.meta.labels.get(HASH_LABEL)?;
        let matched = self.split.matched.iter().filter(|_| is_proxied).map(|matched| &matched.pod_template_hash);
        self.split.groups.iter().map(|group| &group.pod_template_hash).chain(matched).find(|hash| *hash == own)
    }

    /// Leaves out the revisions that get nothing.
    pub fn divide(&self, backends: &BTreeMap<SocketAddrV4, Option<&Text>>, is_proxied: bool) -> Shares {
        let mut by_hash: BTreeMap<&Text, Vec<_>> = BTreeMap::new();
        for (backend, hash) in backends {
            hash.inspect(|hash| by_hash.entry(hash).or_default().push(*backend));
        }
        let weight = |hash: &Text| {
            self.split.groups.iter().find(|group| group.pod_template_hash == *hash).map_or(0, |group| group.weight)
        };
        let least = u32::from(by_hash.keys().all(|hash| weight(hash) == 0));
        let matched = self.split.matched.clone().filter(|_| is_proxied);
        let shares = by_hash.into_iter().map(|(hash, backends)| Share {
            hash: hash.clone(),
            weight: weight(hash).max(least),
            backends,
        });
        let is_used =
            |share: &Share| share.weight > 0 || matched.as_ref().is_some_and(|own| own.pod_template_hash == share.hash);
        Shares { policy: self.policy.meta.uid.clone(), shares: shares.filter(is_used).collect(), matched }
    }
}

impl Shares {
    /// Backends repeated so that a random one follows the weights: with 98 and 2, there are 100 slots, and two of
    /// them are the canary's. More than ten backends get further hundreds.
    pub fn slots(&self) -> Vec<SocketAddrV4> {
        let backends: usize = self.shares.iter().map(|share| share.backends.len()).sum();
        let total: u64 = self.shares.iter().map(|share| u64::from(share.weight)).sum();
        let size = backends.div_ceil(10) as u64 * 100;
        let slots = self.shares.iter().flat_map(|share| {
            share.backends.iter().cycle().take((size * u64::from(share.weight)).div_ceil(total.max(1)) as usize)
        });
        slots.copied().collect()
    }
}

/// Counts choices among weights. It is no part of the value that holds it, so any two are equal.
#[derive(Debug, Default)]
pub struct Turns(AtomicU64);

impl Clone for Turns {
    fn clone(&self) -> Self {
        Self(self.0.load(Ordering::Relaxed).into())
    }
}

impl PartialEq for Turns {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Turns {
    /// Any run of as many choices as the weights add up to gives each item exactly its weight, evenly spread.
    pub fn choose<'a, T>(&self, items: &'a [T], weight: impl Fn(&T) -> u32) -> Option<&'a T> {
        let mut left: u64 = items.iter().map(|item| u64::from(weight(item))).sum();
        let mut items = items.iter().map(|item| (item, u64::from(weight(item)))).filter(|(_, own)| *own > 0).peekable();
        if items.peek()?.1 == left {
            return items.next().map(|(item, _)| item);
        }
        let mut turn = self.0.fetch_add(1, Ordering::Relaxed) % left;
        // An item is due when its due so far passes a whole number: with 2 of 100, at the 50th and the 100th turn.
        // The turns that it leaves are divided among the rest in the same way.
        let due = items.find(|(_, own)| {
            let due_after = |turns: u64| (u128::from(turns) * u128::from(*own) / u128::from(left)) as u64;
            let (before, after) = (due_after(turn), due_after(turn + 1));
            (turn, left) = (turn - before, left - own);
            after > before
        });
        due.map(|(item, _)| item)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_full_run_of_turns_is_exact() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..200 {
            let weights: Vec<(usize, u32)> = (0..rng.usize(1..6)).map(|index| (index, rng.u32(..40))).collect();
            let (turns, mut left) = (Turns(rng.u64(..1 << 60).into()), weights.clone());
            for _ in 0..weights.iter().map(|own| own.1).sum() {
                left[turns.choose(&weights, |own| own.1).unwrap().0].1 -= 1;
            }
            assert!(left.iter().all(|own| own.1 == 0));
        }
    }
}
