//! The cluster's DNS zone: what each Service puts into it, and what a name resolves to.

use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv4Addr;

use muster_model::{Key, State, Text};
use serde::{Deserialize, Serialize};

use crate::addresses::{CLUSTER_DOMAIN, POD_RANGE, SERVICE_RANGE};
use crate::routes::slices_of;
use crate::views::{Protocol, Service, Slice, port_number};

/// All that DNS needs to know of one Service.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct ServiceNames {
    cluster_ip: Option<Ipv4Addr>,
    alias: Option<Text>,
    ports: Vec<NamedPort>,
    /// The ready endpoints that have a name of their own.
    hosts: BTreeMap<Text, Vec<Host>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct NamedPort(Text, Protocol, u16);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Host(Ipv4Addr, Vec<NamedPort>);

/// Names have no final dot.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Record {
    Address(Ipv4Addr),
    Alias(Text),
    Pointer(String),
    Server { target: String, port: u16 },
}

#[derive(Debug, PartialEq, Eq)]
pub enum Lookup {
    /// The name exists, with these records of any type; perhaps none.
    Found(Vec<Record>),
    Missing,
    /// The name is for another server to answer.
    Foreign,
}

impl ServiceNames {
    pub fn of(state: &State, key: &Key) -> Option<Self> {
        let service = Service::of(state.get(key)?);
        let spec = &service.spec;
        if spec.kind == "ExternalName" {
            return Some(Self { alias: Some(spec.external_name.trim_end_matches('.').into()), ..Self::default() });
        }
        let named = |name: &Text, protocol, port| Some(NamedPort(name.clone(), protocol, port_number(port)?));
        let ports = spec.ports.iter().filter_map(|port| named(&port.name, port.protocol, port.port)).collect();
        let mut names = Self { cluster_ip: spec.cluster_ip.parse().ok(), ports, ..Self::default() };
        for slice in slices_of(state, &key.namespace, &key.name).into_iter().map(|slice| Slice::of(slice)) {
            let ports = || slice.ports().iter().filter_map(|port| named(&port.name, port.protocol, port.port?));
            let wanted = slice.endpoints().iter().filter(|own| service.is_headless() || own.hostname.is_some());
            for endpoint in wanted.filter(|endpoint| endpoint.conditions.is_ready()) {
                let Some(address) = endpoint.address() else { continue };
                let name = endpoint.hostname.clone().unwrap_or_else(|| address.to_string().replace('.', "-").into());
                names.hosts.entry(name).or_default().push(Host(address, ports().collect()));
            }
        }
        Some(names)
    }

    /// Each address, and its host name if it is an endpoint's.
    fn addresses(&self) -> impl Iterator<Item = (Ipv4Addr, Option<&Text>)> {
        let hosts = self.hosts.iter().flat_map(|(name, hosts)| hosts.iter().map(move |host| (host.0, Some(name))));
        self.cluster_ip.map(|address| (address, None)).into_iter().chain(hosts)
    }

    fn servers(&self, domain: &str, wanted: impl Fn(&NamedPort) -> bool) -> Vec<Record> {
        let server = |target: &str, port: &NamedPort| Record::Server { target: target.into(), port: port.2 };
        if self.cluster_ip.is_some() {
            return self.ports.iter().filter(|port| wanted(port)).map(|port| server(domain, port)).collect();
        }
        let ports = self
            .hosts
            .iter()
            .flat_map(|(name, hosts)| hosts.iter().flat_map(|host| &host.1).map(move |port| (name, port)));
        ports.filter(|(_, port)| wanted(port)).map(|(name, port)| server(&format!("{name}.{domain}"), port)).collect()
    }

    /// `labels` are those in front of the Service's own name, `domain`.
    fn records(&self, domain: &str, labels: &[&str]) -> Vec<Record> {
        let speaks = |port: &NamedPort, label: &str| label.eq_ignore_ascii_case(&format!("_{}", port.1));
        match (labels, &self.alias) {
            ([], Some(alias)) => vec![Record::Alias(alias.clone())],
            ([], None) => {
                let own = self.addresses().filter(|(_, host)| host.is_none() || self.cluster_ip.is_none());
                own.map(|(address, _)| Record::Address(address)).chain(self.servers(domain, |_| true)).collect()
            }
            ([host], _) => self.hosts.get(*host).into_iter().flatten().map(|host| Record::Address(host.0)).collect(),
            ([name, protocol], _) => {
                self.servers(domain, |port| name.strip_prefix('_') == Some(&port.0) && speaks(port, protocol))
            }
            _ => Vec::new(),
        }
    }
}

#[derive(Debug, Default)]
pub struct Zone {
    /// By namespace and name.
    services: BTreeMap<(Text, Text), ServiceNames>,
    pointers: BTreeSet<(Ipv4Addr, String)>,
}

fn service_domain(namespace: &str, name: &str) -> String {
    format!("{name}.{namespace}.svc.{CLUSTER_DOMAIN}")
}

impl Zone {
    pub fn set(&mut self, namespace: &str, name: &str, names: Option<ServiceNames>) {
        let (key, domain) = ((namespace.into(), name.into()), service_domain(namespace, name));
        let pointer = |(address, host): (Ipv4Addr, Option<&Text>)| {
            (address, host.map_or_else(|| domain.clone(), |host| format!("{host}.{domain}")))
        };
        for old in self.services.remove(&key).iter().flat_map(ServiceNames::addresses) {
            self.pointers.remove(&pointer(old));
        }
        if let Some(names) = names {
            self.pointers.extend(names.addresses().map(pointer));
            self.services.insert(key, names);
        }
    }

    /// `labels` are in lower case.
    pub fn lookup(&self, labels: &[&str]) -> Lookup {
        if let [d, c, b, a, "in-addr", "arpa"] = labels {
            return format!("{a}.{b}.{c}.{d}").parse().map_or(Lookup::Foreign, |address| self.reverse(address));
        }
        let domain: Vec<&str> = CLUSTER_DOMAIN.split('.').collect();
        let Some(labels) = labels.strip_suffix(domain.as_slice()) else { return Lookup::Foreign };
        let records = match labels {
            [] | ["svc" | "pod"] | [_, "pod"] => return Lookup::Found(Vec::new()),
            [namespace, "svc"] if self.has_services_in(namespace) => return Lookup::Found(Vec::new()),
            [address, _, "pod"] => address.replace('-', ".").parse().map(Record::Address).into_iter().collect(),
            [rest @ .., name, namespace, "svc"] => {
                let service = self.services.get(&((*namespace).into(), (*name).into()));
                service.map(|service| service.records(&service_domain(namespace, name), rest)).unwrap_or_default()
            }
            _ => Vec::new(),
        };
        let distinct: BTreeSet<Record> = records.into_iter().collect();
        if distinct.is_empty() { Lookup::Missing } else { Lookup::Found(distinct.into_iter().collect()) }
    }

    fn has_services_in(&self, namespace: &str) -> bool {
        self.services.range((namespace.into(), Text::default())..).next().is_some_and(|(key, _)| key.0 == namespace)
    }

    fn reverse(&self, address: Ipv4Addr) -> Lookup {
        let names = self.pointers.range((address, String::new())..).take_while(|(own, _)| *own == address);
        let records: Vec<Record> = names.map(|(_, name)| Record::Pointer(name.clone())).collect();
        match records.is_empty() {
            false => Lookup::Found(records),
            true if POD_RANGE.contains(&address) || SERVICE_RANGE.contains(&address) => Lookup::Missing,
            true => Lookup::Foreign,
        }
    }
}
