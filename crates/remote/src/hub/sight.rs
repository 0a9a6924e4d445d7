//! What one node may see.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use muster_model::{Change, Key, Labels, Object, Ref, Resource, State, Text};
use muster_node::launch::Manifest;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::rights::{owns_lease, owns_volume};
use crate::SERVER_LIST;
use crate::wire::Item;

/// Every node routes by these.
const SHARED: [Resource; 13] = [
    Resource::Namespaces,
    Resource::Nodes,
    Resource::Services,
    Resource::EndpointSlices,
    Resource::NetworkPolicies,
    Resource::RuntimeClasses,
    Resource::IngressClasses,
    Resource::Ingresses,
    Resource::GatewayClasses,
    Resource::Gateways,
    Resource::HttpRoutes,
    Resource::ReferenceGrants,
    Resource::RolloutPolicies,
];
/// Whether a node sees one of these follows from the object itself.
const OWNED: [Resource; 2] = [Resource::Pods, Resource::Leases];
/// A node sees one of these only while something that it sees names it.
const NAMED: [Resource; 5] = [
    Resource::ConfigMaps,
    Resource::Secrets,
    Resource::ServiceAccounts,
    Resource::PersistentVolumeClaims,
    Resource::PersistentVolumes,
];

pub fn followed() -> Vec<Resource> {
    [&SHARED[..], &OWNED, &NAMED].concat()
}

pub struct Sight {
    node: Text,
    /// What each object names.
    names: BTreeMap<Key, BTreeSet<Key>>,
    /// For each object of [`NAMED`], the objects that name it.
    named_by: BTreeMap<Key, BTreeSet<Key>>,
}

impl Sight {
    /// With all that the node sees of `state`.
    pub fn new(node: Text, state: &State) -> (Self, Vec<Item>) {
        let mut sight = Self { node, names: BTreeMap::new(), named_by: BTreeMap::new() };
        let sources = SHARED.into_iter().chain(OWNED).chain([Resource::PersistentVolumes]);
        let objects = sources.flat_map(|resource| state.all(resource));
        let objects = objects.chain(state.find(Resource::ConfigMaps, "kube-public", SERVER_LIST));
        let changes: Vec<_> = objects.cloned().map(Change::added).collect();
        let items = sight.follow(&changes, state);
        (sight, items)
    }

    /// What the node is to be told of `changes`, which led to `state`.
    pub fn follow(&mut self, changes: &[Change], state: &State) -> Vec<Item> {
        // Whether the node may have seen each before, for those objects that it may have to be told of.
        let (mut items, mut touched) = (Vec::new(), BTreeMap::new());
        for change in changes {
            let key = change.key();
            if NAMED.contains(&key.resource) {
                let seen = change.before.as_ref().is_some_and(|before| self.sees_named(before));
                *touched.entry(key.clone()).or_default() |= seen;
            } else {
                let shown = |object: Option<&Ref>| self.shown(object?, state);
                let after = shown(change.after());
                if shown(change.before.as_ref()) != after {
                    items.push(Item::new(key, change.revision(), after.as_deref()));
                }
            }
            let spec = |object: Option<&Ref>| object.map(|object| (object.meta.generation, object.node.clone()));
            if key.resource != Resource::Pods || spec(change.before.as_ref()) != spec(change.after()) {
                self.read_names(key, state, &mut touched);
            }
            if key.resource == Resource::ReferenceGrants {
                state.all(Resource::Gateways).for_each(|gateway| self.read_names(&gateway.key, state, &mut touched));
            }
        }
        for (key, seen) in touched {
            match state.get(&key).filter(|object| self.sees_named(object)) {
                Some(object) => items.push(Item::new(&key, object.meta.resource_version, Some(&object.json()))),
                None if seen => items.push(Item::new(&key, 0, None)),
                None => {}
            }
        }
        items
    }

    fn shown(&self, object: &Ref, state: &State) -> Option<Bytes> {
        match object.key.resource {
            Resource::Pods if object.node != self.node => object.view::<Outline>().0.clone(),
            Resource::Leases if !owns_lease(&self.node, &object.key, state) => None,
            _ => Some(object.json()),
        }
    }

    fn sees_named(&self, object: &Object) -> bool {
        let (key, mut namers) = (&object.key, self.named_by.get(&object.key).into_iter().flatten());
        match key.resource {
            Resource::ConfigMaps if (&*key.namespace, &*key.name) == ("kube-public", SERVER_LIST) => true,
            Resource::PersistentVolumes if owns_volume(&self.node, object) => true,
            // Naming a Secret in an Ingress gives away nothing but a certificate.
            Resource::Secrets => namers.any(|namer| namer.resource == Resource::Pods || is_certificate(object)),
            _ => namers.next().is_some(),
        }
    }

    /// Brings up to date what `source` names, and then what those name in turn.
    fn read_names(&mut self, source: &Key, state: &State, touched: &mut BTreeMap<Key, bool>) {
        let new = state.get(source).map(|object| self.names_of(object, state)).unwrap_or_default();
        let old =
            if new.is_empty() { self.names.remove(source) } else { self.names.insert(source.clone(), new.clone()) };
        for key in old.unwrap_or_default().symmetric_difference(&new) {
            *touched.entry(key.clone()).or_default() |= self.named_by.contains_key(key);
            let namers = self.named_by.entry(key.clone()).or_default();
            if !namers.remove(source) {
                namers.insert(source.clone());
            } else if namers.is_empty() {
                self.named_by.remove(key);
            }
            if key.resource == Resource::PersistentVolumeClaims {
                self.read_names(key, state, touched);
            }
        }
    }

    fn names_of(&self, object: &Ref, state: &State) -> BTreeSet<Key> {
        let (key, spec) = (&object.key, || object.parse_spec::<Names>());
        let secret = |name: Text| key.sibling(Resource::Secrets, name);
        match key.resource {
            Resource::Pods if object.node == self.node => {
                let for_images = spec().image_pull_secrets.into_iter().map(|named| secret(named.name));
                Manifest::of(object).references(object).into_iter().chain(for_images).collect()
            }
            Resource::PersistentVolumeClaims if self.named_by.contains_key(key) => {
                [Key::new(Resource::PersistentVolumes, "", spec().volume_name)].into()
            }
            // The node keeps a volume's folder for as long as its claim exists.
            Resource::PersistentVolumes if owns_volume(&self.node, object) => {
                let Named { namespace, name } = spec().claim_ref;
                [Key::new(Resource::PersistentVolumeClaims, namespace, name)].into()
            }
            Resource::Ingresses => spec().tls.into_iter().map(|tls| secret(tls.secret_name)).collect(),
            Resource::Gateways => {
                let named = spec().listeners.into_iter().flat_map(|listener| listener.tls.certificate_refs);
                let granted = |Named { namespace, name }| match namespace.is_empty() || namespace == key.namespace {
                    true => Some(secret(name)),
                    false => (state.in_namespace(Resource::ReferenceGrants, &namespace).next())
                        .map(|grant| grant.key.sibling(Resource::Secrets, name)),
                };
                named.filter_map(granted).collect()
            }
            _ => BTreeSet::new(),
        }
    }
}

fn is_certificate(secret: &Object) -> bool {
    secret.to_value()["data"].get("tls.crt").is_some()
}

/// The fields by which a spec of any of these kinds names other objects.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Names {
    image_pull_secrets: Vec<Named>,
    volume_name: Text,
    claim_ref: Named,
    tls: Vec<Tls>,
    listeners: Vec<Listener>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Named {
    namespace: Text,
    name: Text,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Listener {
    tls: Tls,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Tls {
    secret_name: Text,
    certificate_refs: Vec<Named>,
}

/// What policies and splits need of another node's pod, encoded once for all nodes. `None` while it has no address.
#[derive(Default, Deserialize)]
#[serde(from = "Pod")]
struct Outline(Option<Bytes>);

impl From<Pod> for Outline {
    fn from(pod: Pod) -> Self {
        Self(Some(pod).filter(|pod| !pod.status.pod_ip.is_empty()).and_then(|pod| crate::wire::encode(&pod).ok()))
    }
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Pod {
    api_version: Text,
    kind: Text,
    metadata: PodMeta,
    spec: PodSpec,
    status: PodStatus,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct PodMeta {
    namespace: Text,
    name: Text,
    uid: Text,
    labels: Labels,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PodSpec {
    node_name: Text,
    host_network: bool,
    containers: Vec<Container>,
    init_containers: Vec<Container>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Container {
    name: Text,
    ports: Vec<Value>,
    restart_policy: Text,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct PodStatus {
    phase: Text,
    #[serde(rename = "podIP")]
    pod_ip: Text,
}
