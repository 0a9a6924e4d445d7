//! Turns a change of routes into a change of set elements.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddrV4;

use muster_model::stable_hash;
use muster_services::{Frontend, Route};

use super::layout::{self, AFFINITY, BACKENDS, MASQUERADED, SIZES, SPECIAL};
use super::port_register;
use crate::kernel::expression::Field::{Constant, Random, Source};
use crate::kernel::expression::Verdict::{Drop, Jump, Return};
use crate::kernel::nftables::Transaction;
use crate::kernel::protocol_number;

/// Sizes up to this keep their rule when no frontend has them, since a rollout passes through them again and again.
const COMMON_SIZES: u32 = 8;

/// What the kernel has.
#[derive(Default)]
pub struct Services {
    installed: BTreeMap<Frontend, Installed>,
    /// How many frontends have each number of backends.
    sizes: BTreeMap<u32, usize>,
    sizes_with_rule: BTreeSet<u32>,
    /// The affinity tokens of backends that have left.
    pub retired_tokens: BTreeSet<u32>,
}

struct Installed {
    route: Route,
    slots: Vec<SocketAddrV4>,
    /// The same for all frontends of one Service, so that a client sticks to one backend through any of them.
    salt: u64,
}

impl Installed {
    fn size(&self) -> u32 {
        self.slots.len() as u32
    }

    fn has_own_chain(&self) -> bool {
        self.route.silent || self.route.affinity.is_some() || self.route.sources.is_some()
    }

    fn token(&self, backend: &SocketAddrV4) -> u32 {
        stable_hash((self.salt, backend.ip().to_bits(), backend.port())) as u32
    }

    fn tokens(&self) -> BTreeSet<u32> {
        self.route.affinity.iter().flat_map(|_| &self.slots).map(|backend| self.token(backend)).collect()
    }

    fn write_chain(&self, change: &mut Transaction, chain: &str, guard: &str) {
        if let Some(sources) = &self.route.sources {
            for range in sources {
                change.rule(guard, |rule| rule.within(Source, *range).then(Return));
            }
            change.rule(guard, |rule| rule.then(Drop));
            change.rule(chain, |rule| rule.then(Jump(guard)));
        }
        if self.route.silent {
            change.rule(chain, |rule| rule.then(Drop));
        }
        let Some(time) = self.route.affinity else { return };
        let key = |backend| [Source, Constant(self.token(backend))];
        for backend in &self.slots {
            change.rule(chain, |rule| {
                rule.member(&key(backend), AFFINITY)
                    .remember(&key(backend), AFFINITY, time)
                    .redirect_to(*backend.ip(), backend.port());
            });
        }
        // Of three backends the first takes a third, the second half of the rest and the last all that is left.
        for (backend, left) in self.slots.iter().zip((1..=self.size()).rev()) {
            change.rule(chain, |rule| {
                rule.is(Random(left), &[0; 4])
                    .remember(&key(backend), AFFINITY, time)
                    .redirect_to(*backend.ip(), backend.port());
            });
        }
    }
}

/// Puts `backends` into slots, moving as few as it can: newcomers, and then the last ones, fill the gaps.
fn arrange(old: &[SocketAddrV4], backends: &[SocketAddrV4]) -> Vec<SocketAddrV4> {
    let staying = |slot: usize| old.get(slot).filter(|backend| backends.binary_search(backend).is_ok());
    let placed: BTreeSet<_> = (0..backends.len()).filter_map(staying).collect();
    let mut movers = backends.iter().filter(|backend| !placed.contains(backend));
    (0..backends.len()).filter_map(|slot| staying(slot).or_else(|| movers.next()).copied()).collect()
}

impl Services {
    pub fn route(&self, frontend: &Frontend) -> Option<&Route> {
        self.installed.get(frontend).map(|installed| &installed.route)
    }

    /// `route` comes with a number that identifies its Service.
    pub fn set(&mut self, change: &mut Transaction, frontend: Frontend, route: Option<(&Route, u64)>) {
        if self.installed.get(&frontend).map(|installed| (&installed.route, installed.salt)) == route {
            return;
        }
        let old = self.installed.remove(&frontend);
        let old_slots = old.as_ref().filter(|old| old.route.split.is_none()).map_or(&[][..], |old| &old.slots);
        let new = route.map(|(route, salt)| Installed {
            slots: match &route.split {
                Some(split) if split.shares.len() > 1 => split.slots(),
                _ => arrange(old_slots, &route.backends),
            },
            route: route.clone(),
            salt,
        });
        let sides = [old.as_ref(), new.as_ref()];
        let protocol = [protocol_number(frontend.protocol), 0, 0, 0];
        let key = [frontend.address.octets(), protocol, port_register(frontend.port)].concat();

        let [old_size, new_size] = sides.map(|side| side.map(Installed::size));
        let [before, after] = [old_size, new_size].map(|size| size.map(u32::to_ne_bytes));
        change.replace(SIZES, &key, before.as_ref().map(|size| &size[..]), after.as_ref().map(|size| &size[..]));
        self.count_sizes(old_size, new_size);
        for slot in 0..old_size.max(new_size).unwrap_or(0) {
            let [before, after] = sides.map(|side| side?.slots.get(slot as usize));
            if before != after {
                let encode = |backend: &SocketAddrV4| [backend.ip().octets(), port_register(backend.port())].concat();
                let key = [&key[..], &slot.to_ne_bytes()].concat();
                change.replace(BACKENDS, &key, before.map(encode).as_deref(), after.map(encode).as_deref());
            }
        }
        let [was, is] = sides.map(|side| side.is_some_and(|side| side.route.masquerade));
        change.toggle(MASQUERADED, &key, was, is);

        let chain = format!("service-{}-{}-{}", frontend.address, frontend.protocol, frontend.port);
        let [was, is] = sides.map(|side| side.is_some_and(Installed::has_own_chain));
        change.reset_chain(SPECIAL, &key, &chain, was, is);
        let guard = format!("{chain}-sources");
        match sides.map(|side| side.is_some_and(|side| side.route.sources.is_some())) {
            [true, true] => change.empty_chain(&guard),
            [true, false] => change.delete_chain(&guard),
            [false, true] => change.add_chain(&guard, None),
            [false, false] => {}
        }
        let [before, after] = sides.map(|side| side.map(Installed::tokens).unwrap_or_default());
        self.retired_tokens.extend(before.difference(&after));
        if let Some(new) = new {
            new.write_chain(change, &chain, &guard);
            self.installed.insert(frontend, new);
        }
    }

    fn count_sizes(&mut self, old: Option<u32>, new: Option<u32>) {
        if let Some(size) = new {
            *self.sizes.entry(size).or_default() += 1;
        }
        if let Some(size) = old
            && let Some(count @ 2..) = self.sizes.remove(&size)
        {
            self.sizes.insert(size, count - 1);
        }
    }

    /// Ends a transaction's calls of [`Self::set`].
    pub fn finish(&mut self, change: &mut Transaction) {
        let needed = || self.sizes.range(2..).map(|(size, _)| *size);
        if !needed().all(|size| self.sizes_with_rule.contains(&size)) {
            self.sizes_with_rule.retain(|size| *size <= COMMON_SIZES);
            self.sizes_with_rule.extend(needed());
            layout::write_picks(change, self.sizes_with_rule.iter().copied());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_backend_that_comes_or_goes_moves_at_most_one_other() {
        let mut rng = fastrand::Rng::with_seed(1);
        let (mut backends, mut slots) = (BTreeSet::new(), Vec::new());
        for _ in 0..500 {
            let backend = SocketAddrV4::new([10, 0, 0, rng.u8(..20)].into(), 80);
            if !backends.remove(&backend) {
                backends.insert(backend);
            }
            let next = arrange(&slots, &backends.iter().copied().collect::<Vec<_>>());
            assert_eq!((next.len(), next.iter().copied().collect()), (backends.len(), backends.clone()));
            assert!(slots.iter().zip(&next).filter(|(old, new)| old != new).count() <= 1);
            slots = next;
        }
    }
}
