//! The pods behind a Service, as both kinds of endpoint list see them.

use std::collections::BTreeMap;
use std::time::Duration;

use muster_model::pod::Health;
use muster_model::{Change, Key, Labels, Object, Plan, Ref, Resource, State, Text, Time};

use super::packing::SLICE_SIZE;
use crate::ServiceIndex;
use crate::views::{PodSpec, Service, SlicePort, Target};

const HEADLESS: &str = "service.kubernetes.io/headless";
const PAUSE_PER_POD: Duration = Duration::from_micros(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

/// Finds the Services that a change of pods concerns, and paces the large ones.
#[derive(Default)]
pub(super) struct Watcher {
    index: ServiceIndex,
    resting: BTreeMap<Key, Time>,
}

impl Watcher {
    pub fn notice(&mut self, change: &Change, wake: &mut Vec<Key>) {
        match change.resource() {
            Resource::Services => {
                self.index.notice(change);
                self.resting.remove(change.key());
                wake.push(change.key().clone());
            }
            Resource::Pods => {
                for pod in change.sides() {
                    let services = self.index.selecting(pod).filter(|_| !Health::of(pod).ip.is_empty());
                    wake.extend(services.map(|service| service.key.clone()));
                }
            }
            _ => {}
        }
    }

    /// A plan that only waits, if the Service is large and was looked at a moment ago.
    pub fn postponed(&mut self, service: &Key, now: Time) -> Option<Plan> {
        let until = self.resting.remove(service).filter(|until| *until > now && until.since(now) <= LONGEST_PAUSE)?;
        self.resting.insert(service.clone(), until);
        Some(Plan { wake_at: Some(until), ..Plan::default() })
    }

    /// The pods that have an address. A look costs as much as there are pods, so a Service of more than one slice
    /// then rests in proportion (3,000 pods: 0.3 s), which keeps its share of the time constant.
    pub fn pods<'a>(&mut self, state: &'a State, service: &Object, now: Time) -> Vec<&'a Ref> {
        let selector = Service::of(service).spec.selector.clone();
        let mut pods = state.select(Resource::Pods, service.namespace(), &(&selector).into());
        pods.retain(|pod| Health::of(pod).ip.parse::<std::net::Ipv4Addr>().is_ok() && !Health::of(pod).has_ended());
        if pods.len() > SLICE_SIZE {
            let pause = PAUSE_PER_POD.saturating_mul(pods.len().try_into().unwrap_or(u32::MAX));
            self.resting.insert(service.key.clone(), now + pause.min(LONGEST_PAUSE));
        }
        pods
    }
}

/// The Service's ports that the pod has, by name; `None` if that keeps it out of the Service.
pub(super) fn ports(service: &Object, pod: &Object) -> Option<Vec<SlicePort>> {
    let service = Service::of(service);
    let ports = service.spec.ports.iter().filter_map(|port| {
        let number = Some(PodSpec::of(pod).target(port)?.into());
        let (name, app_protocol) = (port.name.clone(), port.app_protocol.clone());
        Some(SlicePort { name, protocol: port.protocol, port: number, app_protocol })
    });
    let mut ports: Vec<SlicePort> = ports.collect();
    ports.sort();
    (!ports.is_empty() || service.spec.ports.is_empty()).then_some(ports)
}

pub(super) fn hostname(service: &Object, pod: &Object) -> Option<Text> {
    let spec = PodSpec::of(pod);
    (!spec.hostname.is_empty() && spec.subdomain == service.name()).then(|| spec.hostname.clone())
}

pub(super) fn node_name(pod: &Object) -> Option<Text> {
    Some(pod.node.clone()).filter(|node| !node.is_empty())
}

pub(super) fn target(pod: &Object) -> Target {
    let Key { namespace, name, .. } = pod.key.clone();
    Target { kind: "Pod".into(), namespace, name, uid: pod.meta.uid.clone() }
}

/// The Service's labels, the mark of a headless one, and `own`.
pub(super) fn labels(service: &Object, own: &[(&str, &str)]) -> Labels {
    let inherited = service.meta.labels.iter().filter(|(key, _)| *key != HEADLESS);
    inherited.chain(Service::of(service).is_headless().then_some((HEADLESS, ""))).chain(own.iter().copied()).collect()
}
