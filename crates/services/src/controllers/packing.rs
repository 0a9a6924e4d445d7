//! Fits endpoints into EndpointSlices, with as few writes as it takes.

use std::collections::BTreeMap;

use muster_model::{Key, Labels, Object, Plan, Ref, Resource, State, Text};
use serde_json::{Value, json};

use crate::routes::slices_of;
use crate::views::{Endpoint, Slice, SlicePort};

pub(super) const MANAGED_BY: &str = "endpointslice.kubernetes.io/managed-by";
pub(super) const SLICE_SIZE: usize = 100;

/// An endpoint keeps its slice for as long as its pod's name and its address stay.
type Identity = (Text, Text);

fn identity(endpoint: &Endpoint) -> Identity {
    let pod = endpoint.target_ref.as_ref().map(|target| target.name.clone());
    (pod.unwrap_or_default(), endpoint.addresses.first().cloned().unwrap_or_default())
}

/// The endpoints that should be published, by their ports.
#[derive(Default)]
pub(super) struct Wanted(BTreeMap<Vec<SlicePort>, BTreeMap<Identity, Endpoint>>);

impl Wanted {
    pub fn add(&mut self, ports: Vec<SlicePort>, endpoint: Endpoint) {
        self.0.entry(ports).or_default().entry(identity(&endpoint)).or_insert(endpoint);
    }
}

/// What all the slices of one owner have in common.
pub(super) struct Template<'a> {
    pub owner: &'a Object,
    pub labels: Labels,
    pub annotations: Labels,
    /// Without endpoints, one empty slice says that there are none.
    pub placeholder: bool,
}

struct Draft<'a> {
    stored: Option<&'a Ref>,
    ports: Vec<SlicePort>,
    endpoints: Vec<Endpoint>,
}

impl Draft<'_> {
    fn is_stored(&self) -> bool {
        let stored = self.stored.map(|stored| Slice::of(stored));
        stored.is_some_and(|stored| stored.ports() == self.ports && stored.endpoints() == self.endpoints)
    }
}

/// The slices of a Service that `manager` writes.
pub(super) fn managed<'a>(state: &'a State, service: &Key, manager: &str) -> Vec<&'a Ref> {
    let mut slices = slices_of(state, &service.namespace, &service.name);
    slices.retain(|slice| slice.meta.labels.get(MANAGED_BY) == Some(manager) && !slice.meta.is_deleting());
    slices
}

pub(super) fn delete_all(slices: &[&Ref]) -> Plan {
    let mut plan = Plan::default();
    slices.iter().for_each(|slice| plan.delete(slice));
    plan
}

pub(super) fn pack(template: &Template, existing: Vec<&Ref>, Wanted(mut wanted): Wanted) -> Plan {
    let usable = |slice: &&Ref| slice.is_controlled_by(template.owner) && Slice::of(slice).address_type == "IPv4";
    let (existing, mut surplus): (Vec<&Ref>, Vec<&Ref>) = existing.into_iter().partition(usable);
    let (mut drafts, mut emptied) = (Vec::new(), Vec::new());
    for stored in existing {
        let slice = Slice::of(stored);
        let kept = wanted.get_mut(slice.ports()).map(|wanted| {
            slice.endpoints().iter().filter_map(|endpoint| wanted.remove(&identity(endpoint))).collect::<Vec<_>>()
        });
        match kept.filter(|kept| !kept.is_empty()) {
            Some(endpoints) => drafts.push(Draft { stored: Some(stored), ports: slice.ports().to_vec(), endpoints }),
            None => emptied.push(stored),
        }
    }
    // Newcomers go first where a write is due anyway.
    drafts.sort_by_cached_key(Draft::is_stored);
    for (ports, newcomers) in wanted {
        let mut newcomers = newcomers.into_values();
        for draft in drafts.iter_mut().filter(|draft| draft.ports == ports) {
            draft.endpoints.extend(newcomers.by_ref().take(SLICE_SIZE.saturating_sub(draft.endpoints.len())));
        }
        while newcomers.len() > 0 {
            let endpoints = newcomers.by_ref().take(SLICE_SIZE).collect();
            drafts.push(Draft { stored: emptied.pop(), ports: ports.clone(), endpoints });
        }
    }
    if drafts.is_empty() && template.placeholder {
        drafts.push(Draft { stored: emptied.pop(), ports: Vec::new(), endpoints: Vec::new() });
    }

    let mut plan = Plan::default();
    for draft in &drafts {
        template.write(draft, &mut plan);
    }
    surplus.append(&mut emptied);
    plan.steps.extend(delete_all(&surplus).steps);
    plan
}

impl Template<'_> {
    fn write(&self, draft: &Draft, plan: &mut Plan) {
        let described =
            |stored: &Ref| stored.meta.labels == self.labels && stored.meta.annotations.contains_all(&self.annotations);
        if draft.is_stored() && draft.stored.is_some_and(described) {
            return;
        }
        let mut slice = json!({
            "apiVersion": "discovery.k8s.io/v1", "kind": "EndpointSlice", "addressType": "IPv4",
            "metadata": {
                "namespace": self.owner.namespace(), "generateName": format!("{}-", self.owner.name()),
                "labels": self.labels, "ownerReferences": [self.owner.as_controller()],
            },
            "ports": draft.ports, "endpoints": draft.endpoints,
        });
        let kept = draft.stored.into_iter().flat_map(|stored| stored.meta.annotations.iter());
        slice["metadata"]["annotations"] = json!(kept.chain(self.annotations.iter()).collect::<Labels>());
        match draft.stored {
            Some(stored) => plan.update(stored, named_as(stored, slice)),
            None => plan.create(Resource::EndpointSlices, slice),
        }
    }
}

/// Makes a freshly built object a replacement for `stored`.
pub(super) fn named_as(stored: &Object, mut fresh: Value) -> Value {
    let metadata = &mut fresh["metadata"];
    metadata["name"] = stored.name().into();
    metadata["uid"] = stored.meta.uid.as_str().into();
    metadata["finalizers"] = json!(stored.meta.finalizers);
    fresh
}
