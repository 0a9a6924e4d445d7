//! EndpointSlices for Services that have a selector.

use muster_model::pod::Health;
use muster_model::well_known::{FOREGROUND_FINALIZER, ORPHAN_FINALIZER, ZONE_LABEL};
use muster_model::{Change, Controller, Key, Labels, Object, Plan, Resource, State, World};

use super::members::{self, Watcher};
use super::packing::{self, MANAGED_BY, Template, Wanted};
use crate::table::service_of;
use crate::views::{Conditions, Endpoint, SERVICE_NAME, Service};

pub(super) const NAME: &str = "endpoint-slice-controller";
const MANAGER: &str = "endpointslice-controller.k8s.io";

#[derive(Default)]
pub(super) struct SliceController {
    watcher: Watcher,
}

fn endpoint(state: &State, service: &Object, pod: &Object) -> Endpoint {
    let (serving, terminating) = (Health::of(pod).is_ready(), pod.meta.is_deleting());
    let ready = Service::of(service).spec.publish_not_ready_addresses || (serving && !terminating);
    let node = state.find(Resource::Nodes, "", &pod.node);
    Endpoint {
        addresses: vec![Health::of(pod).ip.clone()],
        conditions: Conditions { ready: Some(ready), serving: Some(serving), terminating: Some(terminating) },
        hostname: members::hostname(service, pod),
        node_name: members::node_name(pod),
        zone: node.and_then(|node| node.meta.labels.get(ZONE_LABEL)).map(Into::into),
        target_ref: Some(members::target(pod)),
    }
}

impl Controller for SliceController {
    fn name(&self) -> &'static str {
        NAME
    }

    fn notice(&mut self, change: &Change, world: &World, wake: &mut Vec<Key>) {
        match change.resource() {
            Resource::EndpointSlices => wake.extend(change.sides().filter_map(|slice| service_of(slice))),
            Resource::Nodes => {
                let [before, after] =
                    [change.before.as_ref(), change.after()].map(|node| node?.meta.labels.get(ZONE_LABEL));
                if before != after {
                    for pod in world.state.pods_on(change.object.name()) {
                        self.watcher.notice(&Change::added(pod.clone()), wake);
                    }
                }
            }
            _ => self.watcher.notice(change, wake),
        }
    }

    fn plan(&mut self, key: &Key, world: &World) -> Plan {
        if let Some(plan) = self.watcher.postponed(key, world.now) {
            return plan;
        }
        let existing = packing::managed(world.state, key, MANAGER);
        let Some(service) = world.state.get(key).filter(|service| Service::of(service).selector().is_some()) else {
            return packing::delete_all(&existing);
        };
        // The garbage collector is removing its slices, and would race new ones.
        if service.meta.has_finalizer(FOREGROUND_FINALIZER) || service.meta.has_finalizer(ORPHAN_FINALIZER) {
            return Plan::default();
        }
        let mut wanted = Wanted::default();
        for pod in self.watcher.pods(world.state, service, world.now) {
            if let Some(ports) = members::ports(service, pod) {
                wanted.add(ports, endpoint(world.state, service, pod));
            }
        }
        let labels = members::labels(service, &[(SERVICE_NAME, service.name()), (MANAGED_BY, MANAGER)]);
        packing::pack(
            &Template { owner: service, labels, annotations: Labels::default(), placeholder: true },
            existing,
            wanted,
        )
    }
}
