//! The older Endpoints objects, for Services that have a selector.

use std::collections::BTreeMap;

use muster_model::pod::Health;
use muster_model::{Change, ChangeKind, Controller, Key, Labels, Object, Plan, Ref, Resource, Text, World};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::members::{self, Watcher};
use super::packing::named_as;
use crate::views::{Service, SlicePort, Target};

const MANAGED_BY: &str = "endpoints.kubernetes.io/managed-by";
pub(super) const MANAGER: &str = "endpoint-controller";
const OVER_CAPACITY: &str = "endpoints.kubernetes.io/over-capacity";
/// The most addresses in one object.
pub(super) const CAPACITY: usize = 1000;

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Endpoints {
    pub subsets: Vec<Subset>,
}

#[derive(Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Subset {
    pub addresses: Vec<Address>,
    pub not_ready_addresses: Vec<Address>,
    pub ports: Vec<SlicePort>,
}

#[derive(Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Address {
    pub ip: Text,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hostname: Option<Text>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node_name: Option<Text>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub target_ref: Option<Target>,
}

#[derive(Default)]
pub(super) struct EndpointsController {
    watcher: Watcher,
    /// The Endpoints that were there when their Service was deleted, by the Service's key.
    abandoned: BTreeMap<Key, Text>,
}

/// Also says whether some pods were left out; those that are not ready go first.
fn subsets(service: &Object, pods: Vec<&Ref>) -> (Vec<Subset>, bool) {
    let publish_all = Service::of(service).spec.publish_not_ready_addresses;
    let pods = pods.into_iter().filter(|pod| publish_all || !pod.meta.is_deleting());
    let listed =
        pods.filter_map(|pod| Some((publish_all || Health::of(pod).is_ready(), pod, members::ports(service, pod)?)));
    let mut listed: Vec<_> = listed.collect();
    listed.sort_by_key(|(ready, pod, _)| (!ready, &Health::of(pod).ip));
    let truncated = listed.len() > CAPACITY;
    let mut subsets: BTreeMap<Vec<SlicePort>, Subset> = BTreeMap::new();
    for (ready, pod, ports) in listed.into_iter().take(CAPACITY) {
        let subset = subsets.entry(ports).or_default();
        if ready { &mut subset.addresses } else { &mut subset.not_ready_addresses }.push(Address {
            ip: Health::of(pod).ip.clone(),
            hostname: members::hostname(service, pod),
            node_name: members::node_name(pod),
            target_ref: Some(members::target(pod)),
        });
    }
    (subsets.into_iter().map(|(ports, subset)| Subset { ports, ..subset }).collect(), truncated)
}

impl Controller for EndpointsController {
    fn name(&self) -> &'static str {
        MANAGER
    }

    fn notice(&mut self, change: &Change, world: &World, wake: &mut Vec<Key>) {
        let key = change.key();
        if key.resource == Resource::Endpoints {
            wake.push(key.sibling(Resource::Services, key.name.clone()));
        } else if key.resource == Resource::Services
            && change.kind == ChangeKind::Deleted
            && let Some(endpoints) = world.state.find(Resource::Endpoints, &key.namespace, &key.name)
            && endpoints.meta.resource_version < change.revision()
        {
            self.abandoned.insert(key.clone(), endpoints.meta.uid.clone());
        }
        self.watcher.notice(change, wake);
    }

    fn plan(&mut self, key: &Key, world: &World) -> Plan {
        if let Some(plan) = self.watcher.postponed(key, world.now) {
            return plan;
        }
        let mut plan = Plan::default();
        let stored = world.state.find(Resource::Endpoints, &key.namespace, &key.name);
        let abandoned = self.abandoned.remove(key);
        let Some(service) = world.state.get(key) else {
            let ours = |stored: &Ref| stored.meta.labels.get(MANAGED_BY) == Some(MANAGER);
            let left_over = stored.filter(|stored| ours(stored) || Some(&stored.meta.uid) == abandoned.as_ref());
            left_over.into_iter().filter(|stored| !stored.meta.is_deleting()).for_each(|stored| plan.delete(stored));
            return plan;
        };
        if Service::of(service).selector().is_none() {
            return plan;
        }
        let (subsets, truncated) = subsets(service, self.watcher.pods(world.state, service, world.now));
        let labels = members::labels(service, &[(MANAGED_BY, MANAGER)]);
        let kept = stored.into_iter().flat_map(|stored| stored.meta.annotations.iter());
        let kept = kept.filter(|(key, _)| *key != OVER_CAPACITY);
        let annotations: Labels = kept.chain(truncated.then_some((OVER_CAPACITY, "truncated"))).collect();
        let described = |stored: &Ref| stored.meta.labels == labels && stored.meta.annotations == annotations;
        if stored.is_some_and(|stored| described(stored) && stored.view::<Endpoints>().subsets == subsets) {
            return plan;
        }
        let metadata =
            json!({"namespace": key.namespace, "name": key.name, "labels": labels, "annotations": annotations});
        let endpoints = json!({"apiVersion": "v1", "kind": "Endpoints", "metadata": metadata, "subsets": subsets});
        match stored {
            Some(stored) => plan.update(stored, named_as(stored, endpoints)),
            None => plan.create(Resource::Endpoints, endpoints),
        }
        plan
    }
}
