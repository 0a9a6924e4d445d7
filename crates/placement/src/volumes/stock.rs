//! Finds the volumes that a claim could have, without looking at those that others hold.

use std::collections::BTreeSet;

use muster_model::{Change, Key, Object, Ref, Resource, State, Text};

use super::{Claim, Volume};

#[derive(Default)]
pub struct Stock {
    /// Class and volume name.
    free: BTreeSet<(Text, Text)>,
    /// Claim and volume name.
    reserved: BTreeSet<(Key, Text)>,
}

impl Stock {
    pub fn notice(&mut self, change: &Change) {
        let name = || change.key().name.clone();
        if let Some(before) = &change.before {
            match Volume::of(before).claim_key() {
                Some(claim) => self.reserved.remove(&(claim, name())),
                None => self.free.remove(&(Volume::class_name(before).into(), name())),
            };
        }
        if let Some(after) = change.after() {
            match Volume::of(after).claim_key() {
                Some(claim) => self.reserved.insert((claim, name())),
                None => self.free.insert((Volume::class_name(after).into(), name())),
            };
        }
    }

    /// The volumes whose `claimRef` has this name.
    pub fn naming(&self, claim: &Key) -> impl Iterator<Item = &Text> {
        second_halves(&self.reserved, claim.clone())
    }

    /// The volume that is reserved for the claim or else the free ones that would do, the least wasteful first.
    pub fn suiting<'a>(&self, claim: &Object, state: &'a State) -> Vec<&'a Ref> {
        let usable = |name: &Text| {
            let volume = state.find(Resource::PersistentVolumes, "", name);
            volume.filter(|volume| Volume::shortcoming(volume, claim).is_none())
        };
        let mut named = self.naming(&claim.key).filter_map(usable);
        if let Some(reserved) = named.find(|volume| Volume::of(volume).is_reserved_for(claim)) {
            return vec![reserved];
        }
        let selector = Claim::of(claim).spec.selector.as_ref();
        let mut free: Vec<_> = second_halves(&self.free, Claim::class_name(claim).unwrap_or_default().into())
            .filter_map(usable)
            .filter(|volume| selector.is_none_or(|selector| selector.matches(&volume.meta.labels)))
            .collect();
        free.sort_by_key(|volume| (Volume::of(volume).spec.access_modes.len(), Volume::of(volume).size()));
        free
    }
}

pub fn second_halves<K: Ord + Clone>(pairs: &BTreeSet<(K, Text)>, first: K) -> impl Iterator<Item = &Text> {
    let from_there = pairs.range((first.clone(), Text::default())..);
    from_there.take_while(move |(own, _)| *own == first).map(|(_, second)| second)
}
