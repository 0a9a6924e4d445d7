//! The routes of every Service and host port on one node, kept up to date at the cost of what changed.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{Ipv4Addr, SocketAddrV4};

use muster_model::{Change, Key, Object, Ref, Resource, State, Text, Time};

use crate::addresses::{DNS_ADDRESS, DNS_LISTEN_PORT, GATEWAY, POD_RANGE};
use crate::routes::{self, Frontend, Route, Standing};
use crate::split::Routing;
use crate::views::{Protocol, SERVICE_NAME, Slice};

/// Who asks for frontends: a Service, or a pod with its uid.
type Claimant = (Key, Text);

#[derive(Debug)]
pub struct ServiceTable {
    node: Text,
    /// Of several that ask for one frontend, the oldest gets it.
    claims: BTreeMap<Frontend, BTreeMap<(Time, Claimant), Claim>>,
    claimed: BTreeMap<Claimant, (Time, Vec<Frontend>)>,
    /// The slices that list a pod's address, and their Services.
    listings: BTreeMap<Ipv4Addr, BTreeMap<Key, Key>>,
    stale_services: BTreeSet<Key>,
    changed: BTreeSet<Frontend>,
    /// The Services that Ingresses and routes send to, and the pools that each has.
    pooled: BTreeSet<Key>,
    pools: BTreeMap<Key, Vec<(Text, Route)>>,
}

#[derive(Debug)]
pub struct Claim {
    /// The Service or pod; `None` for the cluster's name server.
    pub owner: Option<Ref>,
    pub route: Route,
}

/// What an update may have changed.
#[derive(Debug, Default)]
pub struct Touched {
    pub services: BTreeSet<Key>,
    pub frontends: BTreeSet<Frontend>,
    pub pools: BTreeMap<Text, Option<Route>>,
}

/// The Service that a slice belongs to.
pub(crate) fn service_of(slice: &Object) -> Option<Key> {
    Some(slice.key.sibling(Resource::Services, slice.meta.labels.get(SERVICE_NAME)?))
}

fn pod_addresses(slice: &Object) -> impl Iterator<Item = Ipv4Addr> {
    let addresses = Slice::of(slice).endpoints().iter().filter_map(|endpoint| endpoint.address());
    addresses.filter(|address| POD_RANGE.contains(address))
}

impl ServiceTable {
    pub fn new(node: Text, state: &State) -> Self {
        let mut table = Self {
            node,
            claims: BTreeMap::new(),
            claimed: BTreeMap::new(),
            listings: BTreeMap::new(),
            stale_services: BTreeSet::new(),
            changed: BTreeSet::new(),
            pooled: BTreeSet::new(),
            pools: BTreeMap::new(),
        };
        let dns = [Protocol::Tcp, Protocol::Udp].map(|protocol| {
            let backends = [SocketAddrV4::new(GATEWAY, DNS_LISTEN_PORT)].into();
            (Frontend { address: DNS_ADDRESS, protocol, port: 53 }, Route { backends, ..Route::default() })
        });
        table.claim((Key::new(Resource::Services, "", ""), Text::default()), None, dns.into());
        for object in state.all(Resource::Services).chain(state.all(Resource::EndpointSlices)) {
            table.notice(&Change::added(object.clone()));
        }
        table
    }

    pub fn notice(&mut self, change: &Change) {
        if *change.resource() == Resource::Services {
            self.stale_services.insert(change.key().clone());
        }
        if *change.resource() == Resource::RolloutPolicies {
            let splits = change.sides().filter_map(|policy| Routing::of(policy)).flat_map(|routing| &routing.services);
            self.stale_services
                .extend(splits.map(|split| change.key().sibling(Resource::Services, split.name.clone())));
        }
        if *change.resource() != Resource::EndpointSlices {
            return;
        }
        self.stale_services.extend(change.sides().filter_map(|slice| service_of(slice)));
        for address in change.before.iter().flat_map(|slice| pod_addresses(slice)) {
            let Some(slices) = self.listings.get_mut(&address) else { continue };
            slices.remove(change.key());
            if slices.is_empty() {
                self.listings.remove(&address);
            }
        }
        if let Some((slice, service)) = change.after().and_then(|slice| Some((slice, service_of(slice)?))) {
            for address in pod_addresses(slice) {
                self.listings.entry(address).or_default().insert(slice.key.clone(), service.clone());
            }
        }
    }

    /// The standing of the local pod at `address` has changed.
    pub fn reconsider(&mut self, address: Ipv4Addr) {
        self.stale_services.extend(self.listings.get(&address).into_iter().flat_map(BTreeMap::values).cloned());
    }

    /// Keeps pools for exactly these Services.
    pub fn pool(&mut self, services: BTreeSet<Key>) {
        self.stale_services.extend(services.symmetric_difference(&self.pooled).cloned());
        self.pooled = services;
    }

    pub fn open_host_ports(&mut self, pod: &Ref, address: Ipv4Addr) {
        self.claim((pod.key.clone(), pod.meta.uid.clone()), Some(pod), routes::of_host_ports(pod, address));
    }

    pub fn close_host_ports(&mut self, pod: &Object) {
        self.claim((pod.key.clone(), pod.meta.uid.clone()), None, Vec::new());
    }

    /// Recomputes the Services that were touched. `standing` is asked about each endpoint that could get traffic.
    pub fn update(&mut self, state: &State, mut standing: impl FnMut(SocketAddrV4, Protocol) -> Standing) -> Touched {
        let services = std::mem::take(&mut self.stale_services);
        let mut pools = BTreeMap::new();
        for key in &services {
            let service = state.get(key);
            let routes = service.map(|service| routes::of_service(state, service, &self.node, &mut standing));
            self.claim((key.clone(), Text::default()), service, routes.unwrap_or_default());
            pools.extend(self.pools.remove(key).into_iter().flatten().map(|(name, _)| (name, None)));
            if let Some(service) = service.filter(|_| self.pooled.contains(key)) {
                let own = routes::pools(state, service, &self.node, &mut standing);
                pools.extend(own.iter().map(|(name, route)| (name.clone(), Some(route.clone()))));
                self.pools.insert(key.clone(), own);
            }
        }
        Touched { services, frontends: std::mem::take(&mut self.changed), pools }
    }

    fn claim(&mut self, claimant: Claimant, owner: Option<&Ref>, routes: Vec<(Frontend, Route)>) {
        if let Some((since, frontends)) = self.claimed.remove(&claimant) {
            for frontend in frontends {
                self.changed.insert(frontend);
                let Some(claims) = self.claims.get_mut(&frontend) else { continue };
                claims.remove(&(since, claimant.clone()));
                if claims.is_empty() {
                    self.claims.remove(&frontend);
                }
            }
        }
        if routes.is_empty() {
            return;
        }
        let since = owner.map_or(Time::EPOCH, |owner| owner.meta.created);
        self.claimed.insert(claimant.clone(), (since, routes.iter().map(|(frontend, _)| *frontend).collect()));
        for (frontend, route) in routes {
            self.changed.insert(frontend);
            let claim = self.claims.entry(frontend).or_default().entry((since, claimant.clone()));
            claim.or_insert(Claim { owner: owner.cloned(), route });
        }
    }

    pub fn get(&self, frontend: &Frontend) -> Option<&Claim> {
        self.claims.get(frontend)?.values().next()
    }

    pub fn frontends(&self) -> impl Iterator<Item = Frontend> {
        self.claims.keys().copied()
    }

    /// Whether any slice has an endpoint, in whatever condition, at this address of a local pod.
    pub fn lists(&self, address: Ipv4Addr) -> bool {
        self.listings.contains_key(&address)
    }

    /// Whether any Service sends new connections to this address of a local pod.
    pub fn sends_to(&self, address: Ipv4Addr) -> bool {
        let services = self.listings.get(&address).into_iter().flat_map(BTreeMap::values);
        let pools = services.clone().filter_map(|service| self.pools.get(service)).flatten().map(|(_, route)| route);
        let claimed = services.filter_map(|service| self.claimed.get(&(service.clone(), Text::default())));
        let claims = claimed.flat_map(|(_, frontends)| frontends).filter_map(|frontend| self.get(frontend));
        claims
            .map(|claim| &claim.route)
            .chain(pools)
            .any(|route| route.backends.binary_search_by_key(&address, |backend| *backend.ip()).is_ok())
    }
}
