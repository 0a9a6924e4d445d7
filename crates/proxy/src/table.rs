//! All that the proxy has been told, and the choice of a backend from it.

use std::collections::{BTreeMap, HashMap};
use std::net::{Ipv4Addr, SocketAddrV4, UdpSocket};
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use http::HeaderMap;
use http::header::COOKIE;
use imbl::OrdMap;
use muster_gateway::table::Listeners;
use muster_model::Text;
use muster_services::addresses::{GATEWAY, POD_RANGE};
use muster_services::split::Match;
use muster_services::{Route, Turns};
use parking_lot::Mutex;
use tokio_rustls::TlsAcceptor;

use crate::counting::{Counter, Tally};
use crate::pace::Pace;

/// As many as the node's rules remember.
const MOST_STICKY_CLIENTS: usize = 65_535;

/// A copy costs the same however many Services there are.
#[derive(Clone, Default)]
pub struct Table {
    pub frontends: OrdMap<SocketAddrV4, Arc<Pool>>,
    pub pools: OrdMap<Text, Arc<Pool>>,
    /// In how many pools each backend is.
    pub backends: OrdMap<SocketAddrV4, usize>,
    pub listeners: Listeners,
    pub acceptors: BTreeMap<u16, TlsAcceptor>,
    pub counters: Arc<BTreeMap<Text, Arc<Counter>>>,
    pub is_guarded: bool,
    pub affinity: Arc<Mutex<Affinity>>,
}

pub struct Pool {
    pub route: Route,
    turns: Turns,
}

/// By Service and client: the backend, and until when.
#[derive(Default)]
pub struct Affinity {
    clients: HashMap<(Text, Ipv4Addr), (Ipv4Addr, Instant)>,
    swept: Option<Instant>,
}

impl Affinity {
    fn remember(&mut self, key: (Text, Ipv4Addr), backend: Ipv4Addr, now: Instant, time: Duration) {
        if self.swept.is_none_or(|swept| now - swept > Duration::from_secs(60)) {
            self.clients.retain(|_, (_, until)| now < *until);
            self.swept = Some(now);
        }
        if self.clients.len() < MOST_STICKY_CLIENTS || self.clients.contains_key(&key) {
            self.clients.insert(key, (backend, now + time));
        }
    }
}

/// Replaces one pool of a map, and keeps the count of backends true.
pub fn replace<K: Ord + Clone>(
    pools: &mut OrdMap<K, Arc<Pool>>,
    backends: &mut OrdMap<SocketAddrV4, usize>,
    key: K,
    route: Option<Route>,
) {
    let old = pools.remove(&key);
    for backend in old.iter().flat_map(|old| &*old.route.backends) {
        if let Some(count @ 2..) = backends.remove(backend) {
            backends.insert(*backend, count - 1);
        }
    }
    if let Some(route) = route {
        route.backends.iter().for_each(|backend| *backends.entry(*backend).or_insert(0) += 1);
        pools.insert(key, Arc::new(Pool { route, turns: old.map(|old| old.turns.clone()).unwrap_or_default() }));
    }
}

fn fits(matched: &Match, headers: &HeaderMap) -> bool {
    let cookies = || headers.get_all(COOKIE).iter().flat_map(|line| line.as_bytes().split(|byte| *byte == b';'));
    matched.header.iter().any(|pair| headers.get_all(&*pair.name).iter().any(|value| value == &*pair.value))
        || matched.cookie.iter().any(|pair| {
            let mut values = cookies()
                .filter_map(|cookie| cookie.trim_ascii().strip_prefix(pair.name.as_bytes())?.strip_prefix(b"="));
            values.any(|value| value == pair.value.as_bytes())
        })
}

fn any_but(backends: &[SocketAddrV4], failed: &[SocketAddrV4]) -> Option<SocketAddrV4> {
    let (before, after) = backends.split_at(fastrand::usize(..backends.len().max(1)));
    after.iter().chain(before).find(|backend| !failed.contains(backend)).copied()
}

impl Pool {
    fn by_match(&self, headers: &HeaderMap, failed: &[SocketAddrV4]) -> Option<SocketAddrV4> {
        let split = self.route.split.as_ref()?;
        let matched = split.matched.as_ref().filter(|matched| fits(matched, headers))?;
        any_but(&split.shares.iter().find(|share| share.hash == matched.pod_template_hash)?.backends, failed)
    }

    fn by_weight(&self, failed: &[SocketAddrV4]) -> Option<SocketAddrV4> {
        let Some(split) = &self.route.split else { return any_but(&self.route.backends, failed) };
        let due = failed.is_empty().then(|| self.turns.choose(&split.shares, |share| share.weight)).flatten();
        let others = split.shares.iter().filter(|share| share.weight > 0);
        due.into_iter().chain(others).find_map(|share| any_but(&share.backends, failed))
    }

    /// Whether requests that fit no match may go there.
    fn has_weight(&self, backend: &SocketAddrV4) -> bool {
        let mut shares = self.route.split.iter().flat_map(|split| &split.shares);
        !shares.any(|share| share.weight == 0 && share.backends.contains(backend))
    }
}

impl Table {
    pub fn choose(
        &self,
        pool: &Pool,
        client: Ipv4Addr,
        headers: &HeaderMap,
        failed: &[SocketAddrV4],
    ) -> Option<SocketAddrV4> {
        pool.by_match(headers, failed).or_else(|| {
            let Some((time, http)) = pool.route.affinity.zip(pool.route.http.as_ref()) else {
                return pool.by_weight(failed);
            };
            let (mut affinity, key, now) = (self.affinity.lock(), (http.service.clone(), client), Instant::now());
            let known = affinity.clients.get(&key).filter(|(_, until)| now < *until).and_then(|(address, _)| {
                pool.route
                    .backends
                    .iter()
                    .find(|own| own.ip() == address && !failed.contains(own) && pool.has_weight(own))
            });
            let backend = known.copied().or_else(|| pool.by_weight(failed))?;
            affinity.remember(key, *backend.ip(), now, time);
            Some(backend)
        })
    }

    /// Whether a connection to an endpoint that a user wrote would come back to the proxy, and multiply.
    pub fn leads_back(&self, backend: SocketAddrV4) -> bool {
        let is_node = || {
            // This sends nothing. The kernel picks an address of the node as the source for itself.
            let socket = UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0))?;
            socket.connect(backend)?;
            std::io::Result::Ok(socket.local_addr()?.ip() == *backend.ip())
        };
        let is_own_port = self.listeners.contains_key(&backend.port())
            || self.frontends.contains_key(&SocketAddrV4::new(Ipv4Addr::UNSPECIFIED, backend.port()));
        let is_pod = POD_RANGE.contains(backend.ip()) && *backend.ip() != GATEWAY;
        self.frontends.contains_key(&backend) || (is_own_port && !is_pod && is_node().unwrap_or(false))
    }

    pub fn tally(&self, pool: &Pool, backend: &SocketAddrV4, pace: &Rc<Pace>) -> Option<Box<Tally>> {
        let split = pool.route.split.as_ref()?;
        let share = split.shares.iter().find(|share| share.backends.binary_search(backend).is_ok())?;
        Some(Tally::begin(self.counters.get(&split.policy)?.clone(), share.hash.clone(), pace.clone()))
    }
}
