//! Publishes the nodes' addresses as those of each LoadBalancer Service.

use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv4Addr;

use muster_model::{Change, Controller, Key, Object, Plan, Resource, Text, Time, World};
use serde_json::json;

use crate::pod_ranges;
use crate::views::{Protocol, Service};

/// Marks a node that runs muster's network, and so serves load balancers on its address.
pub const BALANCER_LABEL: &str = "muster.dev/load-balancer";
const EXCLUDED: &str = "node.kubernetes.io/exclude-from-external-load-balancers";

#[derive(Default)]
pub(super) struct BalancerController {
    /// Who asks for each port. One that has its addresses comes first, then the oldest.
    claims: BTreeMap<(Protocol, i64), BTreeSet<Rank>>,
    addresses: BTreeMap<Text, Ipv4Addr>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Rank {
    is_pending: bool,
    created: Time,
    key: Key,
}

/// The address on which a node serves load balancers and gateways, if it does.
pub fn balancing_address(node: &Object) -> Option<Ipv4Addr> {
    pod_ranges::address_of(node).filter(|_| node.meta.labels.get(EXCLUDED).is_none())
}

/// The ports that a Service asks of the nodes. One with a class belongs to another controller.
fn wanted_ports(service: &Object) -> impl Iterator<Item = (Protocol, i64)> {
    let spec = &Service::of(service).spec;
    let is_ours = spec.kind == "LoadBalancer" && spec.load_balancer_class.is_empty();
    spec.ports.iter().filter(move |_| is_ours).map(|port| (port.protocol, port.port))
}

fn rank(service: &Object) -> Rank {
    let is_pending = Service::of(service).status.load_balancer.ingress.is_empty();
    Rank { is_pending, created: service.meta.created, key: service.key.clone() }
}

impl BalancerController {
    fn notice_service(&mut self, change: &Change, wake: &mut Vec<Key>) {
        if let Some(before) = &change.before {
            for port in wanted_ports(before) {
                self.claims.entry(port).or_default().remove(&rank(before));
            }
        }
        if let Some(after) = change.after() {
            for port in wanted_ports(after) {
                self.claims.entry(port).or_default().insert(rank(after));
            }
        }
        wake.push(change.key().clone());
        let had_addresses = change.before.as_ref().is_some_and(|before| !rank(before).is_pending);
        for port in change.sides().flat_map(|service| wanted_ports(service)) {
            if had_addresses {
                wake.extend(self.claims.get(&port).into_iter().flatten().map(|rank| rank.key.clone()));
            }
            if self.claims.get(&port).is_some_and(BTreeSet::is_empty) {
                self.claims.remove(&port);
            }
        }
    }

    /// A port of the Service that another one has on the nodes, and that one.
    fn rival(&self, service: &Object) -> Option<(i64, &Key)> {
        let own = rank(service);
        wanted_ports(service).find_map(|port| {
            let first = self.claims.get(&port)?.first()?;
            (!first.is_pending && *first < own).then_some((port.1, &first.key))
        })
    }
}

impl Controller for BalancerController {
    fn name(&self) -> &'static str {
        "service-controller"
    }

    fn notice(&mut self, change: &Change, _: &World, wake: &mut Vec<Key>) {
        match change.resource() {
            Resource::Services => self.notice_service(change, wake),
            Resource::Nodes => {
                let (name, address) = (&change.key().name, change.after().and_then(|node| balancing_address(node)));
                if self.addresses.remove(name) != address {
                    wake.extend(self.claims.values().flatten().map(|rank| rank.key.clone()));
                }
                self.addresses.extend(address.map(|address| (name.clone(), address)));
            }
            _ => {}
        }
    }

    fn plan(&mut self, key: &Key, world: &World) -> Plan {
        let mut plan = Plan::default();
        let Some(service) = world.state.get(key).filter(|service| wanted_ports(service).next().is_some()) else {
            return plan;
        };
        // Without a node of muster's own, the status is left to whoever else may write it.
        if self.addresses.is_empty() {
            return plan;
        }
        let mut addresses: BTreeSet<Ipv4Addr> = self.addresses.values().copied().collect();
        if let Some((port, rival)) = self.rival(service) {
            let message = format!("Port {port} of the nodes is taken by Service {}/{}", rival.namespace, rival.name);
            plan.warning(service, "PortInUse", message);
            addresses.clear();
        }
        let published = Service::of(service).status.load_balancer.ingress.iter().map(|ingress| ingress.ip.parse().ok());
        if !published.eq(addresses.iter().copied().map(Some)) {
            let ingress: Vec<_> = addresses.iter().map(|ip| json!({"ip": ip, "ipMode": "VIP"})).collect();
            let mut status =
                json!({"loadBalancer": if ingress.is_empty() { json!({}) } else { json!({"ingress": ingress}) }});
            if let Some(conditions) = service.to_value().pointer("/status/conditions") {
                status["conditions"] = conditions.clone();
            }
            plan.status(service, status);
        }
        plan
    }
}
