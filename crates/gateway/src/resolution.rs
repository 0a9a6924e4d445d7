//! One reading of all Ingresses, Gateways and routes. It gives the nodes their tables and the controller its status,
//! so the two cannot disagree.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::sync::Arc;

use muster_model::{Change, IntOrString, Key, Object, Ref, Resource, State, Text};
use muster_services::{pool_name, tcp_port};
use serde::Deserialize;
use serde_json::Value;

use crate::gateways::Gateway;
use crate::ingresses::Ingress;
use crate::table::{Listener, Listeners, Rule};
use crate::{Certificate, GROUP};

/// Why a condition is not as it should be.
#[derive(Clone)]
pub(crate) struct Fault {
    pub reason: &'static str,
    pub message: String,
}

pub(crate) type Verdict<T = ()> = Result<T, Fault>;

pub(crate) fn fault<T>(reason: &'static str, message: impl Into<String>) -> Verdict<T> {
    Err(Fault { reason, message: message.into() })
}

pub(crate) struct Route {
    pub object: Ref,
    /// Each reference to a Gateway of muster's, and whether that accepts the route.
    pub parents: Vec<(Value, Verdict)>,
    pub references: Verdict,
    pub support: Verdict,
}

#[derive(Default)]
pub struct Resolution {
    pub listeners: Listeners,
    /// The Services that some rule sends to.
    pub services: BTreeSet<Key>,
    /// The Services, Secrets and Namespaces that were looked at, found or not.
    reads: BTreeSet<Key>,
    pub(crate) classes: Vec<(Ref, Verdict)>,
    pub(crate) gateways: Vec<Gateway>,
    pub(crate) routes: Vec<Route>,
    pub(crate) ingresses: Vec<Ingress>,
}

/// Names another object. What is left out has a default that depends on the place.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Reference {
    pub group: Option<Text>,
    pub kind: Option<Text>,
    pub namespace: Option<Text>,
    pub name: Text,
}

impl Reference {
    pub fn is(&self, group: &str, kind: &str) -> bool {
        self.group.as_ref().is_none_or(|own| own == group) && self.kind.as_ref().is_none_or(|own| own == kind)
    }

    pub fn key(&self, resource: Resource, from: &Object) -> Key {
        Key::new(resource, self.namespace.as_ref().unwrap_or(&from.key.namespace).clone(), self.name.clone())
    }

    /// The key of a Service or Secret, if it is in the referrer's namespace or a ReferenceGrant allows it.
    pub fn permitted(&self, state: &State, from: &Object, kind: &str, resource: Resource) -> Verdict<Key> {
        #[derive(Default, Deserialize)]
        #[serde(default)]
        struct Grant {
            from: Vec<Reference>,
            to: Vec<Reference>,
        }
        let key = self.key(resource, from);
        let allows = |grant: &Ref| {
            let grant: &Grant = grant.spec();
            grant.from.iter().any(|own| own.is(GROUP, &from.kind) && own.namespace.as_deref() == Some(from.namespace()))
                && grant.to.iter().any(|own| own.is("", kind) && (own.name.is_empty() || own.name == self.name))
        };
        if key.namespace == from.namespace()
            || state.in_namespace(Resource::ReferenceGrants, &key.namespace).any(allows)
        {
            return Ok(key);
        }
        fault("RefNotPermitted", format!("no ReferenceGrant in {} allows the {kind} {}", key.namespace, key.name))
    }
}

/// Of two that ask for the same, the older wins.
pub(crate) fn oldest_first(state: &State, resource: Resource) -> Vec<&Ref> {
    let mut objects: Vec<_> = state.all(resource).collect();
    objects.sort_by_key(|object| object.meta.created);
    objects
}

impl Resolution {
    /// The kinds that are always read.
    pub const RESOURCES: [Resource; 6] = [
        Resource::GatewayClasses,
        Resource::Gateways,
        Resource::HttpRoutes,
        Resource::ReferenceGrants,
        Resource::IngressClasses,
        Resource::Ingresses,
    ];

    pub fn of(state: &State) -> Self {
        let mut resolution = Self::default();
        resolution.add_gateways(state);
        for route in oldest_first(state, Resource::HttpRoutes) {
            resolution.add_route(state, route);
        }
        resolution.add_ingresses(state);
        for rules in resolution.listeners.values_mut().flat_map(|listener| Arc::make_mut(listener).hosts.values_mut()) {
            rules.sort_by_key(|rule| Reverse(rule.matcher.rank()));
        }
        resolution
    }

    pub fn is_outdated_by(&self, change: &Change) -> bool {
        let only_status = change.before.as_ref().zip(change.after()).is_some_and(|(old, new)| {
            let [old, new] = [old, new].map(|own| (own.meta.generation, &own.meta.uid, &own.meta.annotations));
            old == new
        });
        (Self::RESOURCES.contains(change.resource()) && !only_status) || self.reads.contains(change.key())
    }

    pub(crate) fn read<'a>(&mut self, state: &'a State, key: &Key) -> Option<&'a Ref> {
        self.reads.insert(key.clone());
        state.get(key)
    }

    /// `None` if the port already speaks the other protocol.
    pub(crate) fn listener(&mut self, port: u16, is_tls: bool) -> Option<&mut Listener> {
        let listener = self.listeners.entry(port).or_insert_with(|| Listener { is_tls, ..Listener::default() }.into());
        Some(Arc::make_mut(listener)).filter(|listener| listener.is_tls == is_tls)
    }

    pub(crate) fn add_rules(&mut self, port: u16, host: &str, rules: &[Rule]) {
        if let Some(listener) = self.listeners.get_mut(&port) {
            Arc::make_mut(listener).hosts.entry(host.into()).or_default().extend_from_slice(rules);
        }
    }

    /// The name of the pool that holds the endpoints of a Service's port.
    pub(crate) fn pool(&mut self, state: &State, key: Key, port: &IntOrString) -> Verdict<Text> {
        let name = format!("Service {}/{}", key.namespace, key.name);
        let Some(service) = self.read(state, &key) else {
            return fault("BackendNotFound", format!("{name} does not exist"));
        };
        let number = tcp_port(service, port).or_else(|why| fault("BackendNotFound", format!("{name} {why}")))?;
        let pool = pool_name(&key, number);
        self.services.insert(key);
        Ok(pool)
    }

    pub(crate) fn certificate(&mut self, state: &State, key: &Key) -> Verdict<Certificate> {
        let found = self.read(state, key).map_or(Err("it does not exist"), |secret| Certificate::of(secret));
        found.or_else(|why| fault("InvalidCertificateRef", format!("Secret {}/{}: {why}", key.namespace, key.name)))
    }
}
