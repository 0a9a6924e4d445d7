//! Which Services select a pod, without looking at the others.

use std::collections::{BTreeMap, BTreeSet};

use muster_model::{Change, Labels, Object, Ref, Resource, State, Text, stable_hash};

use crate::views::{PodSpec, Protocol, Service, port_number};

/// A TCP port of a pod at which some Service aims.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct TargetPort {
    pub port: u16,
    /// The container that declares the port, if one does.
    pub container: Option<Text>,
}

/// Services by their selector.
#[derive(Debug, Default)]
pub struct ServiceIndex {
    /// Each Service is filed under one label of its selector: the one with the fewest Services at the time.
    by_label: BTreeMap<u64, BTreeMap<Text, Ref>>,
}

fn label_keys<'a>(namespace: &'a str, labels: &'a Labels) -> impl Iterator<Item = u64> + 'a {
    labels.iter().map(move |label| stable_hash((namespace, label)))
}

impl ServiceIndex {
    pub fn new(state: &State) -> Self {
        let mut index = Self::default();
        state.all(Resource::Services).for_each(|service| index.insert(service));
        index
    }

    /// Takes any change, and ignores all but a Service's.
    pub fn notice(&mut self, change: &Change) {
        if *change.resource() != Resource::Services {
            return;
        }
        for service in change.sides() {
            self.remove(service);
        }
        if let Some(service) = change.after() {
            self.insert(service);
        }
    }

    fn insert(&mut self, service: &Ref) {
        let Some(selector) = Service::of(service).selector() else { return };
        let crowd = |key: &u64| self.by_label.get(key).map_or(0, BTreeMap::len);
        if let Some(key) = label_keys(service.namespace(), selector).min_by_key(crowd) {
            self.by_label.entry(key).or_default().insert(service.key.name.clone(), service.clone());
        }
    }

    fn remove(&mut self, service: &Object) {
        for key in label_keys(service.namespace(), &Service::of(service).spec.selector) {
            let Some(services) = self.by_label.get_mut(&key) else { continue };
            services.remove(service.name());
            if services.is_empty() {
                self.by_label.remove(&key);
            }
        }
    }

    pub fn selecting<'a>(&'a self, pod: &'a Object) -> impl Iterator<Item = &'a Ref> {
        let filed = label_keys(pod.namespace(), &pod.meta.labels).filter_map(|key| self.by_label.get(&key));
        filed.flat_map(BTreeMap::values).filter(|service| {
            service.namespace() == pod.namespace() && pod.meta.labels.contains_all(&Service::of(service).spec.selector)
        })
    }

    /// The ports that must be listening before the pod takes traffic, in ascending order.
    pub fn target_ports(&self, pod: &Object) -> Vec<TargetPort> {
        let service_ports = self.selecting(pod).flat_map(|service| &Service::of(service).spec.ports);
        let tcp = service_ports.filter(|port| port.protocol == Protocol::Tcp);
        let ports: BTreeSet<u16> = tcp.filter_map(|port| PodSpec::of(pod).target(port)).collect();
        let declarer = |port: u16| {
            PodSpec::of(pod).servers().find(|container| {
                let mut declared = container.ports.iter();
                declared.any(|own| own.protocol == Protocol::Tcp && port_number(own.container_port) == Some(port))
            })
        };
        let target = |port| TargetPort { port, container: declarer(port).map(|container| container.name.clone()) };
        ports.into_iter().map(target).collect()
    }
}
