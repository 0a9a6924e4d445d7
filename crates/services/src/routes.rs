//! Where a node sends the connections that are addressed to one Service, or to one pod's host ports.

use std::collections::BTreeMap;
use std::fmt::{self, Display};
use std::net::{Ipv4Addr, SocketAddrV4};
use std::sync::Arc;
use std::time::Duration;

use ipnet::Ipv4Net;
use muster_model::{IntOrString, Key, Object, Ref, Resource, Selector, State, Text, Time};
use serde::{Deserialize, Serialize};

use crate::addresses::{POD_RANGE, SERVICE_RANGE};
use crate::shares::{Shares, Splitter};
use crate::views::{Endpoint, PodSpec, Protocol, SERVICE_NAME, Service, ServicePort, Slice, latest_start, port_number};

const H2C: &str = "kubernetes.io/h2c";
const DEFAULT_AFFINITY: Duration = Duration::from_secs(3 * 60 * 60);
/// How long after a container's start its ports are waited for.
const LISTEN_PATIENCE_SECONDS: i64 = 10;

/// What a client connects to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Frontend {
    /// `0.0.0.0` stands for every address of the node but the loopback ones.
    pub address: Ipv4Addr,
    pub protocol: Protocol,
    pub port: u16,
}

impl Display for Frontend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}/{}", self.address, self.port, self.protocol)
    }
}

/// What becomes of a new connection to a frontend.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Route {
    /// Sorted. Without any, the connection is refused.
    pub backends: Arc<[SocketAddrV4]>,
    /// Without backends, the connection gets no answer: the endpoints are on other nodes, and the policy is `Local`.
    pub silent: bool,
    /// The backend sees the node's address instead of the client's.
    pub masquerade: bool,
    /// For how long after its last connection a client keeps its backend.
    pub affinity: Option<Duration>,
    /// The only clients that may connect, if that is limited.
    pub sources: Option<Vec<Ipv4Net>>,
    /// How a rollout divides the backends.
    pub split: Option<Arc<Shares>>,
    /// The proxy carries its requests.
    pub http: Option<Http>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Http {
    /// The backends speak HTTP/2 without TLS.
    pub is_h2c: bool,
    /// Its uid.
    pub service: Text,
}

/// What the node knows of one of its own pods ahead of the EndpointSlices.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    /// As the slices say.
    Listed,
    /// It is about to stop.
    Leaving,
    /// It cannot take this connection: the port is not listening yet, or the pod is gone.
    Absent,
}

pub(crate) type StandingOf<'a> = dyn FnMut(SocketAddrV4, Protocol) -> Standing + 'a;

/// Until when an endpoint of this pod is held back if its port is not listening.
pub fn listen_deadline(pod: &Object) -> Option<Time> {
    PodSpec::of(pod).servers().find(|container| container.readiness_probe.is_none())?;
    Some(latest_start(pod)?.plus_seconds(LISTEN_PATIENCE_SECONDS))
}

/// Every slice that names the Service, whoever wrote it.
pub(crate) fn slices_of<'a>(state: &'a State, namespace: &str, service: &str) -> Vec<&'a Ref> {
    let selector: Selector = [muster_model::Requirement::equals(SERVICE_NAME, service)].into_iter().collect();
    state.select(Resource::EndpointSlices, namespace, &selector)
}

/// Backends, each with its revision if the Service is split.
#[derive(Default)]
struct Candidates<'a> {
    ready: BTreeMap<SocketAddrV4, Option<&'a Text>>,
    terminating: BTreeMap<SocketAddrV4, Option<&'a Text>>,
}

impl<'a> Candidates<'a> {
    fn add(&mut self, backend: SocketAddrV4, hash: Option<&'a Text>, endpoint: &Endpoint, standing: Standing) {
        match standing {
            Standing::Absent => None,
            // With `publishNotReadyAddresses` an endpoint stays ready while it leaves.
            Standing::Listed if endpoint.conditions.is_ready() && endpoint.conditions.terminating != Some(true) => {
                self.ready.insert(backend, hash)
            }
            _ => self.terminating.insert(backend, hash),
        };
    }

    fn choose(self, splitter: Option<&Splitter>, http: Option<Http>) -> Route {
        let chosen = if self.ready.is_empty() { self.terminating } else { self.ready };
        let split = splitter.map(|splitter| Arc::new(splitter.divide(&chosen, http.is_some())));
        let is_used = |backend: &SocketAddrV4| {
            split
                .as_ref()
                .is_none_or(|split| split.shares.iter().any(|share| share.backends.binary_search(backend).is_ok()))
        };
        Route { backends: chosen.into_keys().filter(is_used).collect(), split, http, ..Route::default() }
    }
}

/// The backends of one port: in the whole cluster, and on this node.
fn backends(
    state: &State,
    service: &Object,
    port: &ServicePort,
    is_proxied: bool,
    node: &str,
    standing: &mut StandingOf,
) -> [Route; 2] {
    let (mut all, mut local) = (Candidates::default(), Candidates::default());
    let splitter = Splitter::of(state, service);
    let slices = slices_of(state, service.namespace(), service.name());
    for slice in slices.iter().map(|slice| Slice::of(slice)).filter(|slice| slice.address_type == "IPv4") {
        let target = slice.ports().iter().find(|own| own.name == port.name && own.protocol == port.protocol);
        let Some(target) = target.and_then(|target| port_number(target.port?)) else { continue };
        for endpoint in slice.endpoints() {
            let Some(address) = endpoint.address() else { continue };
            let backend = SocketAddrV4::new(address, target);
            let hash = splitter.as_ref().and_then(|splitter| splitter.hash(endpoint, is_proxied));
            let serves = endpoint.conditions.is_ready() || endpoint.conditions.is_last_resort();
            let wanted = serves && hash.is_some() == splitter.is_some();
            let standing = if wanted { standing(backend, port.protocol) } else { Standing::Absent };
            all.add(backend, hash, endpoint, standing);
            if endpoint.node_name.as_deref() == Some(node) {
                local.add(backend, hash, endpoint, standing);
            }
        }
    }
    let http = || Http { is_h2c: port.app_protocol.as_deref() == Some(H2C), service: service.meta.uid.clone() };
    [all, local].map(|candidates| candidates.choose(splitter.as_ref(), is_proxied.then(http)))
}

fn asks_for_proxy(service: &Object, port: &ServicePort) -> bool {
    port.protocol == Protocol::Tcp
        && matches!(port.app_protocol.as_deref(), Some("http" | H2C))
        && service.meta.annotations.get("muster.dev/proxy") != Some("off")
}

/// The name by which Ingresses and routes know the backends of a Service's port.
pub fn pool_name(service: &Key, port: u16) -> Text {
    format!("{}/{}:{port}", service.namespace, service.name).into()
}

/// The number of the port that an Ingress or a route names. An error reads on from the Service's name.
pub fn tcp_port(service: &Object, wanted: &IntOrString) -> Result<u16, String> {
    let spec = &Service::of(service).spec;
    if spec.kind == "ExternalName" {
        return Err("is an ExternalName, which muster's proxy does not follow".into());
    }
    let found = spec.ports.iter().filter(|port| port.protocol == Protocol::Tcp).find(|port| match wanted {
        IntOrString::Int(number) => port.port == *number,
        IntOrString::String(name) => port.name == *name,
    });
    found.and_then(|port| port_number(port.port)).ok_or_else(|| format!("has no TCP port {wanted}"))
}

/// By [`pool_name`]. A headless Service has them too.
pub(crate) fn pools(state: &State, service: &Object, node: &str, standing: &mut StandingOf) -> Vec<(Text, Route)> {
    let ports = Service::of(service).spec.ports.iter().filter(|port| port.protocol == Protocol::Tcp);
    let pools = ports.filter_map(|port| {
        let [all, _] = backends(state, service, port, true, node, standing);
        Some((pool_name(&service.key, port_number(port.port)?), all))
    });
    pools.collect()
}

/// An address that a user may claim. The cluster's own ranges and the loopback are not among them.
fn external(address: &str) -> Option<Ipv4Addr> {
    let reserved = |address: &Ipv4Addr| SERVICE_RANGE.contains(address) || POD_RANGE.contains(address);
    address.parse().ok().filter(|address: &Ipv4Addr| !(address.is_loopback() || reserved(address)))
}

pub(crate) fn of_service(
    state: &State,
    object: &Object,
    node: &str,
    standing: &mut StandingOf,
) -> Vec<(Frontend, Route)> {
    let Service { spec, status } = Service::of(object);
    let Ok(cluster_ip) = spec.cluster_ip.parse() else { return Vec::new() };
    if object.meta.labels.get("service.kubernetes.io/service-proxy-name").is_some() {
        return Vec::new();
    }
    let timeout = spec.session_affinity_config.client_ip.timeout_seconds.and_then(|seconds| seconds.try_into().ok());
    let affinity = (spec.session_affinity == "ClientIP").then(|| timeout.map_or(DEFAULT_AFFINITY, Duration::from_secs));
    let sources = allowed_sources(object);
    let balanced = status.load_balancer.ingress.iter().filter(|ingress| ingress.ip_mode != "Proxy");
    let balanced = balanced.filter(|_| spec.kind == "LoadBalancer").map(|ingress| (&ingress.ip, &sources));
    let externals = balanced.chain(spec.external_ips.iter().map(|address| (address, &None)));
    let externals: Vec<_> = externals.filter_map(|(address, sources)| Some((external(address)?, sources))).collect();

    let mut routes = Vec::new();
    for port in &spec.ports {
        let Some(number) = port_number(port.port) else { continue };
        let [all, local] = backends(state, object, port, asks_for_proxy(object, port), node, standing);
        let route = |policy: &str| {
            let route = if policy == "Local" { local.clone() } else { all.clone() };
            Route { silent: route.backends.is_empty() && !all.backends.is_empty(), affinity, ..route }
        };
        let frontend = |address, port_number| Frontend { address, protocol: port.protocol, port: port_number };
        let policy = &spec.external_traffic_policy;
        let outer = Route { masquerade: policy != "Local", ..route(policy) };
        routes.push((frontend(cluster_ip, number), route(&spec.internal_traffic_policy)));
        routes.extend(port_number(port.node_port).map(|port| (frontend(Ipv4Addr::UNSPECIFIED, port), outer.clone())));
        for (address, sources) in externals.iter().filter(|(address, _)| !address.is_unspecified()) {
            routes.push((frontend(*address, number), Route { sources: (*sources).clone(), ..outer.clone() }));
        }
    }
    routes
}

/// A list with no IPv4 range in it lets nobody in.
fn allowed_sources(service: &Object) -> Option<Vec<Ipv4Net>> {
    let mut ranges: Vec<&str> = Service::of(service).spec.load_balancer_source_ranges.iter().map(|r| &**r).collect();
    if ranges.is_empty() {
        let annotated = service.meta.annotations.get("service.beta.kubernetes.io/load-balancer-source-ranges");
        ranges = annotated.filter(|list| !list.trim().is_empty())?.split(',').collect();
    }
    Some(ranges.iter().filter_map(|range| range.trim().parse().ok()).collect())
}

pub(crate) fn of_host_ports(pod: &Object, address: Ipv4Addr) -> Vec<(Frontend, Route)> {
    let ports = PodSpec::of(pod).servers().flat_map(|container| &container.ports);
    let routes = ports.filter_map(|port| {
        let host = if port.host_ip.is_empty() { Ipv4Addr::UNSPECIFIED } else { external(&port.host_ip)? };
        let frontend = Frontend { address: host, protocol: port.protocol, port: port_number(port.host_port)? };
        let backend = SocketAddrV4::new(address, port_number(port.container_port)?);
        Some((frontend, Route { backends: [backend].into(), ..Route::default() }))
    });
    routes.collect()
}
