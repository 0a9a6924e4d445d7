//! The NetworkPolicies of one pod, as a flat list of what they allow.

use std::net::Ipv4Addr;
use std::ops::RangeInclusive;

use ipnet::Ipv4Net;
use muster_model::{IntOrString, Labels, Object, Resource, Selector, State, Text};
use serde::Deserialize;

use crate::addresses::{DNS_ADDRESS, DNS_LISTEN_PORT, GATEWAY};
use crate::views::{PodSpec, Protocol, port_number};

/// What may reach a pod and what it may reach. `None` leaves a direction open; an empty list closes it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PodRules<Group = u32> {
    pub ingress: Option<Vec<Allow<Group>>>,
    pub egress: Option<Vec<Allow<Group>>>,
}

impl<Group> Default for PodRules<Group> {
    fn default() -> Self {
        Self { ingress: None, egress: None }
    }
}

/// Lets a connection through if every part that is set holds.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Allow<Group = u32> {
    /// The peer's address is in this block.
    pub block: Option<Block>,
    /// The peer is a member of this group.
    pub group: Option<Group>,
    pub ports: Option<Ports>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Block {
    pub range: Ipv4Net,
    pub except: Vec<Ipv4Net>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Ports {
    Range {
        protocol: Protocol,
        first: u16,
        last: u16,
    },
    /// The port with which the peer is a member of the group: each pod has its own number for a name.
    OfMember(Protocol),
}

/// Describes a group of pods.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Query {
    pub namespaces: Namespaces,
    pub pods: Selector,
    pub port: Option<(Text, Protocol)>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Namespaces {
    Named(Text),
    Matching(Selector),
}

impl Query {
    pub fn matches(&self, state: &State, namespace: &str, labels: &Labels) -> bool {
        let in_scope = || match &self.namespaces {
            Namespaces::Named(name) => name == namespace,
            Namespaces::Matching(selector) => {
                let found = state.find(Resource::Namespaces, "", namespace);
                selector.is_empty() || found.is_some_and(|found| selector.matches(&found.meta.labels))
            }
        };
        self.pods.matches(labels) && in_scope()
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Policy {
    spec: Spec,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    pod_selector: Selector,
    policy_types: Vec<Text>,
    ingress: Vec<Rule>,
    egress: Vec<Rule>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Rule {
    #[serde(rename = "from", alias = "to")]
    peers: Vec<Peer>,
    ports: Vec<Port>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Peer {
    pod_selector: Option<Selector>,
    namespace_selector: Option<Selector>,
    ip_block: Option<IpBlock>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct IpBlock {
    cidr: Text,
    except: Vec<Text>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Port {
    protocol: Protocol,
    port: Option<IntOrString>,
    end_port: Option<i64>,
}

impl Port {
    fn name(&self) -> Option<&Text> {
        match &self.port {
            Some(IntOrString::String(name)) => Some(name),
            _ => None,
        }
    }

    fn numbers(&self, named: impl FnOnce(&str) -> Option<u16>) -> Option<RangeInclusive<u16>> {
        match &self.port {
            None => Some(0..=u16::MAX),
            Some(IntOrString::String(name)) => named(name).map(|port| port..=port),
            Some(IntOrString::Int(first)) => Some(port_number(*first)?..=port_number(self.end_port.unwrap_or(*first))?),
        }
    }

    fn range(&self, numbers: RangeInclusive<u16>) -> Ports {
        Ports::Range { protocol: self.protocol, first: *numbers.start(), last: *numbers.end() }
    }
}

impl Peer {
    /// `None` for a block of IPv6 addresses.
    fn allow(&self, namespace: &Text) -> Option<Allow<Query>> {
        if let Some(block) = &self.ip_block {
            let except = block.except.iter().filter_map(|range| range.parse().ok()).collect();
            return Some(Allow { block: Some(Block { range: block.cidr.parse().ok()?, except }), ..Allow::ANYTHING });
        }
        let own = || Namespaces::Named(namespace.clone());
        let namespaces = self.namespace_selector.clone().map_or_else(own, Namespaces::Matching);
        let query = Query { namespaces, pods: self.pod_selector.clone().unwrap_or_default(), port: None };
        Some(Allow { group: Some(query), ..Allow::ANYTHING })
    }
}

impl Block {
    /// The same addresses as blocks with at most `most` exceptions each, by halving the range where it has more.
    pub fn split(&self, most: usize) -> Vec<Self> {
        if self.except.iter().any(|range| range.contains(&self.range)) {
            return Vec::new();
        }
        let except: Vec<Ipv4Net> = self.except.iter().filter(|range| self.range.contains(*range)).copied().collect();
        if except.len() <= most {
            return vec![Self { range: self.range, except }];
        }
        let halves = self.range.trunc().subnets(self.range.prefix_len() + 1).into_iter().flatten();
        halves.flat_map(|range| Self { range, except: except.clone() }.split(most)).collect()
    }

    pub fn contains(&self, address: Ipv4Addr) -> bool {
        self.range.contains(&address) && !self.except.iter().any(|range| range.contains(&address))
    }
}

impl Allow<Query> {
    const ANYTHING: Self = Self { block: None, group: None, ports: None };

    fn on(&self, ports: Ports) -> Self {
        Self { ports: Some(ports), ..self.clone() }
    }

    fn on_named_port_of_peer(&self, name: &Text, protocol: Protocol) -> Self {
        let everywhere = Namespaces::Matching(Selector::default());
        let pods =
            self.group.clone().unwrap_or(Query { namespaces: everywhere, pods: Selector::default(), port: None });
        Self {
            group: Some(Query { port: Some((name.clone(), protocol)), ..pods }),
            ..self.on(Ports::OfMember(protocol))
        }
    }

    /// Policies name the cluster's name server by the labels that its pods have on Kubernetes, or by its address.
    fn covers_name_server(&self, state: &State) -> bool {
        let labels = [("k8s-app", "kube-dns")].into_iter().collect();
        self.block.as_ref().is_none_or(|block| block.contains(DNS_ADDRESS))
            && self.group.as_ref().is_none_or(|query| query.matches(state, "kube-system", &labels))
    }

    fn name_server(protocol: Protocol) -> Self {
        let block = Some(Block { range: GATEWAY.into(), except: Vec::new() });
        Self { block, ..Self::ANYTHING.on(Ports::Range { protocol, first: DNS_LISTEN_PORT, last: DNS_LISTEN_PORT }) }
    }
}

impl Rule {
    fn peers(&self, namespace: &Text) -> Vec<Allow<Query>> {
        if self.peers.is_empty() {
            return vec![Allow::ANYTHING];
        }
        self.peers.iter().filter_map(|peer| peer.allow(namespace)).collect()
    }

    fn ingress(&self, pod: &Object) -> Vec<Allow<Query>> {
        let peers = self.peers(&pod.key.namespace);
        if self.ports.is_empty() {
            return peers;
        }
        let own =
            |port: &Port| Some(port.range(port.numbers(|name| PodSpec::of(pod).named_port(name, port.protocol))?));
        self.ports.iter().filter_map(own).flat_map(|ports| peers.iter().map(move |peer| peer.on(ports))).collect()
    }

    fn egress(&self, state: &State, pod: &Object) -> Vec<Allow<Query>> {
        let peers = self.peers(&pod.key.namespace);
        let mut allowed = if self.ports.is_empty() { peers.clone() } else { Vec::new() };
        for port in &self.ports {
            allowed.extend(peers.iter().filter_map(|peer| match port.name() {
                Some(name) => Some(peer.on_named_port_of_peer(name, port.protocol)),
                None => Some(peer.on(port.range(port.numbers(|_| None)?))),
            }));
        }
        if peers.iter().any(|peer| peer.covers_name_server(state)) {
            for (protocol, own_name) in [(Protocol::Udp, "dns"), (Protocol::Tcp, "dns-tcp")] {
                let ports = self.ports.iter().filter(|port| port.protocol == protocol);
                let mut numbers = ports.filter_map(|port| port.numbers(|name| (name == own_name).then_some(53)));
                if self.ports.is_empty() || numbers.any(|numbers| numbers.contains(&53)) {
                    allowed.push(Allow::name_server(protocol));
                }
            }
        }
        allowed
    }
}

pub(super) fn selects(policy: &Object, pod: &Object) -> bool {
    policy.namespace() == pod.namespace() && policy.view::<Policy>().spec.pod_selector.matches(&pod.meta.labels)
}

pub(super) fn compile(state: &State, pod: &Object) -> PodRules<Query> {
    let mut rules = PodRules::default();
    for policy in state.in_namespace(Resource::NetworkPolicies, pod.namespace()).filter(|policy| selects(policy, pod)) {
        let spec = &policy.view::<Policy>().spec;
        let covers = |direction: &str| spec.policy_types.iter().any(|own| own == direction);
        if covers("Ingress") {
            rules.ingress.get_or_insert_default().extend(spec.ingress.iter().flat_map(|rule| rule.ingress(pod)));
        }
        if covers("Egress") {
            rules.egress.get_or_insert_default().extend(spec.egress.iter().flat_map(|rule| rule.egress(state, pod)));
        }
    }
    for allowed in [&mut rules.ingress, &mut rules.egress].into_iter().flatten() {
        allowed.sort();
        allowed.dedup();
    }
    rules
}
