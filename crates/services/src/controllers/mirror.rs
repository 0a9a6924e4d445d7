//! EndpointSlices for the Endpoints that a user wrote for a Service without a selector.

use std::net::Ipv4Addr;

use muster_model::{Change, Controller, Key, Plan, Ref, Resource, World};

use super::endpoints::{CAPACITY, Endpoints};
use super::packing::{self, MANAGED_BY, Template, Wanted};
use crate::table::service_of;
use crate::views::{Conditions, Endpoint, SERVICE_NAME, Service};

const MANAGER: &str = "endpointslicemirroring-controller.k8s.io";

pub(super) struct MirrorController;

fn is_mirrored(endpoints: &Ref) -> bool {
    let meta = &endpoints.meta;
    let is_lock = meta.annotations.get("control-plane.alpha.kubernetes.io/leader").is_some();
    meta.labels.get("endpointslice.kubernetes.io/skip-mirror") != Some("true") && !is_lock && !meta.is_deleting()
}

impl Controller for MirrorController {
    fn name(&self) -> &'static str {
        "endpoint-slice-mirroring-controller"
    }

    fn notice(&mut self, change: &Change, _: &World, wake: &mut Vec<Key>) {
        let key = change.key();
        match key.resource {
            Resource::Services | Resource::Endpoints => wake.push(key.sibling(Resource::Services, key.name.clone())),
            Resource::EndpointSlices => {
                let ours = change.sides().filter(|slice| slice.meta.labels.get(MANAGED_BY) == Some(MANAGER));
                wake.extend(ours.filter_map(|slice| service_of(slice)));
            }
            _ => {}
        }
    }

    fn plan(&mut self, key: &Key, world: &World) -> Plan {
        let existing = packing::managed(world.state, key, MANAGER);
        let is_manual = world.state.get(key).is_some_and(|service| Service::of(service).spec.selector.is_empty());
        let source = world.state.find(Resource::Endpoints, &key.namespace, &key.name);
        let Some(source) = source.filter(|source| is_manual && is_mirrored(source)) else {
            return packing::delete_all(&existing);
        };
        let mut wanted = Wanted::default();
        for subset in source.parse::<Endpoints>().subsets {
            let ready = subset.addresses.into_iter().map(|address| (address, true));
            let addresses = ready.chain(subset.not_ready_addresses.into_iter().map(|address| (address, false)));
            for (address, ready) in addresses.filter(|(own, _)| own.ip.parse::<Ipv4Addr>().is_ok()).take(CAPACITY) {
                let endpoint = Endpoint {
                    addresses: vec![address.ip],
                    conditions: Conditions { ready: Some(ready), ..Conditions::default() },
                    hostname: address.hostname,
                    node_name: address.node_name,
                    zone: None,
                    target_ref: address.target_ref,
                };
                wanted.add(subset.ports.clone(), endpoint);
            }
        }
        let labels = source.meta.labels.iter().chain([(SERVICE_NAME, &*key.name), (MANAGED_BY, MANAGER)]).collect();
        let annotations = source.meta.annotations.clone();
        packing::pack(&Template { owner: source, labels, annotations, placeholder: false }, existing, wanted)
    }
}
