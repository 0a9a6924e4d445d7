//! Writes the status of classes, Gateways, routes and Ingresses, from the resolution and the nodes' reports.

use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv4Addr;

use muster_model::{Change, Condition, Controller, Key, Plan, Ref, Resource, State, Text, World};
use muster_services::balancing_address;
use muster_services::split::{lease_key, lease_node};
use serde_json::{Value, json};

use crate::gateways::{Gateway, listeners_of};
use crate::ingresses::Ingress;
use crate::resolution::{Resolution, Route, Verdict, fault};
use crate::{GATEWAY_CONTROLLER, GROUP, PORTS_ANNOTATION, Ports};

#[derive(Default)]
pub(crate) struct StatusController {
    resolution: Resolution,
    is_outdated: bool,
    /// What each Ingress, by uid, has been warned of.
    warned: BTreeMap<Text, BTreeSet<String>>,
}

/// The nodes that have a proxy, and the ports that each has tried to open.
struct Nodes(BTreeMap<Ipv4Addr, Ports>);

impl Nodes {
    fn of(state: &State) -> Self {
        let reports = state.all(Resource::Nodes).filter_map(|node| {
            let report = state.get(&lease_key(node.name()))?.meta.annotations.get(PORTS_ANNOTATION)?;
            Some((balancing_address(node)?, serde_json::from_str(report).ok()?))
        });
        Self(reports.collect())
    }

    /// The addresses on which the port is open. One is enough, so that a node that is down holds nothing up.
    fn serving(&self, port: u16) -> Verdict<Vec<Ipv4Addr>> {
        let tried = self.0.iter().filter_map(|(address, ports)| Some((*address, ports.get(&port)?)));
        let open: Vec<_> = tried.clone().filter(|(_, error)| error.is_none()).map(|(address, _)| address).collect();
        match tried.filter_map(|(address, error)| Some((address, error.as_ref()?))).next() {
            _ if !open.is_empty() => Ok(open),
            Some((address, error)) => fault("PortUnavailable", format!("cannot open {address}:{port}: {error}")),
            None => fault("Pending", format!("no node has opened the port {port} yet")),
        }
    }

    fn addresses(&self, ports: impl Iterator<Item = u16>) -> BTreeSet<Ipv4Addr> {
        ports.flat_map(|port| self.serving(port).unwrap_or_default()).collect()
    }
}

/// Builds one object's status, keeping the transition times that it has.
struct Writer<'a> {
    object: &'a Ref,
    old: Value,
    world: &'a World<'a>,
}

/// The entry of a list that has `field` equal to `wanted`.
fn entry<'a>(list: &'a Value, field: &str, wanted: &Value) -> &'a Value {
    list.as_array().into_iter().flatten().find(|entry| entry[field] == *wanted).unwrap_or(&Value::Null)
}

impl<'a> Writer<'a> {
    fn new(object: &Ref, world: &'a World) -> Option<Self> {
        let object = world.state.get(&object.key)?;
        Some(Self { object, old: object.parse_status(), world })
    }

    fn condition(&self, holder: &Value, kind: &str, holds: bool, verdict: &Verdict) -> Value {
        let fine = if kind == "Conflicted" { "NoConflicts" } else { kind };
        let (reason, message) = verdict.as_ref().map_or_else(|fault| (fault.reason, &*fault.message), |()| (fine, ""));
        let mut new = json!(Condition::new(kind, holds, reason, "", self.world.now));
        let old = entry(&holder["conditions"], "type", &new["type"]);
        if old["status"] == new["status"] && old["lastTransitionTime"].is_string() {
            new["lastTransitionTime"] = old["lastTransitionTime"].clone();
        }
        new["message"] = message.into();
        new["observedGeneration"] = self.object.meta.generation.into();
        new
    }

    /// `Conflicted` and `PartiallyInvalid` hold when there is a fault, and the others when there is none.
    fn conditions(&self, holder: &Value, verdicts: &[(&str, &Verdict)]) -> Value {
        let holds =
            |kind: &str, verdict: &Verdict| verdict.is_ok() != matches!(kind, "Conflicted" | "PartiallyInvalid");
        verdicts.iter().map(|(kind, verdict)| self.condition(holder, kind, holds(kind, verdict), verdict)).collect()
    }

    fn finish(&self, plan: &mut Plan, status: Value) {
        if status != self.old && plan.steps.len() < Plan::BATCH {
            plan.status(self.object, status);
        }
    }

    fn gateway(&self, gateway: &Gateway, nodes: &Nodes) -> Value {
        let (mut listeners, mut ports) = (Vec::new(), Vec::new());
        let mut programmed = Ok(());
        for (wanted, state) in listeners_of(&gateway.object).iter().zip(&gateway.listeners) {
            let mut own = fault("Invalid", "the listener is not valid");
            if state.is_served {
                own = nodes.serving(wanted.port).map(drop);
                programmed = programmed.and(own.clone());
                ports.push(wanted.port);
            }
            let accepted = state.accepted.clone().and(state.conflict.clone());
            let verdicts = [
                ("Accepted", &accepted),
                ("Conflicted", &state.conflict),
                ("ResolvedRefs", &state.references),
                ("Programmed", &own),
            ];
            let kinds = wanted.takes_http_routes().then(|| json!({"group": GROUP, "kind": "HTTPRoute"}));
            listeners.push(json!({
                "name": wanted.name,
                "attachedRoutes": state.routes,
                "supportedKinds": Vec::from_iter(kinds),
                "conditions": self.conditions(entry(&self.old["listeners"], "name", &json!(wanted.name)), &verdicts),
            }));
        }
        let mut accepted = gateway.accepted.clone();
        if ports.is_empty() {
            accepted = accepted.and(fault("ListenersNotValid", "no listener is valid; see their conditions"));
            programmed = fault("Invalid", "no listener is served");
        } else if ports.len() < listeners.len() {
            accepted = fault("ListenersNotValid", "some listeners are not valid; see their conditions");
        }
        let is_accepted = !ports.is_empty();
        let addresses = nodes.addresses(ports.into_iter()).into_iter();
        json!({
            "addresses": Vec::from_iter(addresses.map(|address| json!({"type": "IPAddress", "value": address}))),
            "conditions": [self.condition(&self.old, "Accepted", is_accepted, &accepted), self.condition(&self.old, "Programmed", programmed.is_ok(), &programmed)],
            "listeners": listeners,
        })
    }

    /// `None` for a route that is none of muster's business. Other controllers' entries stay.
    fn route(&self, route: &Route) -> Option<Value> {
        let old = self.old["parents"].as_array().into_iter().flatten().cloned();
        let (own, mut parents): (Vec<_>, Vec<_>) =
            old.partition(|parent| parent["controllerName"] == GATEWAY_CONTROLLER);
        if own.is_empty() && route.parents.is_empty() {
            return None;
        }
        let own = Value::from(own);
        for (reference, accepted) in &route.parents {
            let verdicts =
                [("Accepted", accepted), ("ResolvedRefs", &route.references), ("PartiallyInvalid", &route.support)];
            let verdicts = &verdicts[..if route.support.is_ok() { 2 } else { 3 }];
            let conditions = self.conditions(entry(&own, "parentRef", reference), verdicts);
            parents
                .push(json!({"parentRef": reference, "controllerName": GATEWAY_CONTROLLER, "conditions": conditions}));
        }
        // The order alone is no reason to write: another controller may prefer its own.
        let is_same =
            |old: &Vec<Value>| old.len() == parents.len() && parents.iter().all(|parent| old.contains(parent));
        (!self.old["parents"].as_array().is_some_and(is_same)).then(|| json!({"parents": parents}))
    }
}

fn ingress_status(addresses: BTreeSet<Ipv4Addr>) -> Value {
    let entries: Vec<_> = addresses.iter().map(|address| json!({"ip": address})).collect();
    json!({"loadBalancer": if entries.is_empty() { json!({}) } else { json!({"ingress": entries}) }})
}

impl StatusController {
    fn plan_ingresses(&mut self, plan: &mut Plan, nodes: &Nodes, world: &World) {
        let mut warned = std::mem::take(&mut self.warned);
        for Ingress { object, ports, warnings } in &self.resolution.ingresses {
            let closed =
                ports.iter().filter_map(|port| nodes.serving(*port).err()).filter(|fault| fault.reason != "Pending");
            let warnings: BTreeSet<_> = warnings.iter().cloned().chain(closed.map(|fault| fault.message)).collect();
            for warning in warnings.difference(&warned.remove(&object.meta.uid).unwrap_or_default()) {
                plan.warning(object, "NotHonoured", warning);
            }
            self.warned.insert(object.meta.uid.clone(), warnings);
            if let Some(writer) = Writer::new(object, world) {
                writer.finish(plan, ingress_status(nodes.addresses(ports.iter().copied())));
            }
        }
    }
}

impl Controller for StatusController {
    fn name(&self) -> &'static str {
        "gateway-controller"
    }

    fn notice(&mut self, change: &Change, _: &World, wake: &mut Vec<Key>) {
        let differs = |read: &dyn Fn(&Ref) -> Option<String>| {
            change.before.as_ref().and_then(read) != change.after().and_then(read)
        };
        self.is_outdated |= self.resolution.is_outdated_by(change);
        let concerns = match change.resource() {
            Resource::Leases => {
                lease_node(change.key()).is_some()
                    && differs(&|lease| lease.meta.annotations.get(PORTS_ANNOTATION).map(Into::into))
            }
            Resource::Nodes => {
                !self.resolution.listeners.is_empty()
                    && differs(&|node| balancing_address(node).map(|own| own.to_string()))
            }
            resource => Resolution::RESOURCES.contains(resource),
        };
        if concerns || self.is_outdated {
            wake.push(Key::new(Resource::Gateways, "", ""));
        }
    }

    fn plan(&mut self, _: &Key, world: &World) -> Plan {
        if std::mem::take(&mut self.is_outdated) {
            self.resolution = Resolution::of(world.state);
        }
        let (mut plan, nodes) = (Plan::default(), Nodes::of(world.state));
        let mut write = |object: &Ref, status: &dyn Fn(&Writer) -> Option<Value>| {
            if let Some((status, writer)) =
                Writer::new(object, world).and_then(|writer| Some((status(&writer)?, writer)))
            {
                writer.finish(&mut plan, status);
            }
        };
        for (class, accepted) in &self.resolution.classes {
            write(class, &|writer| {
                Some(json!({"conditions": writer.conditions(&writer.old, &[("Accepted", accepted)])}))
            });
        }
        for gateway in &self.resolution.gateways {
            write(&gateway.object, &|writer| Some(writer.gateway(gateway, &nodes)));
        }
        for route in &self.resolution.routes {
            write(&route.object, &|writer| writer.route(route));
        }
        self.plan_ingresses(&mut plan, &nodes, world);
        plan
    }
}
