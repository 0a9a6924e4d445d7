//! A pod's host name, `/etc/hosts` and `/etc/resolv.conf`.

use std::collections::BTreeSet;
use std::fmt::Write;

use muster_model::{Object, Text};
use muster_services::addresses::{CLUSTER_DOMAIN, DNS_ADDRESS};
use serde::Deserialize;

use super::{Manifest, Site};

/// What the C library reads at most.
const MOST_SERVERS: usize = 3;
const MOST_SEARCHES: usize = 32;

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct HostAlias {
    ip: Text,
    hostnames: Vec<Text>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct DnsConfig {
    nameservers: Vec<String>,
    searches: Vec<String>,
    options: Vec<DnsOption>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct DnsOption {
    name: String,
    value: Option<String>,
}

impl Manifest {
    fn short_name<'a>(&'a self, pod: &'a Object) -> &'a str {
        let name = if self.hostname.is_empty() { pod.name() } else { &self.hostname };
        name.get(..63).map_or(name, |cut| cut.trim_end_matches(['-', '.']))
    }

    fn full_name(&self, pod: &Object) -> Option<String> {
        let (host, subdomain, namespace) = (self.short_name(pod), &self.subdomain, pod.namespace());
        (!subdomain.is_empty()).then(|| format!("{host}.{subdomain}.{namespace}.svc.{CLUSTER_DOMAIN}"))
    }

    pub fn host_name(&self, pod: &Object) -> Result<String, String> {
        match self.full_name(pod).filter(|_| self.set_hostname_as_fqdn) {
            Some(name) if name.len() > 64 => Err(format!("the host name {name} is longer than Linux's 64 characters")),
            name => Ok(name.unwrap_or_else(|| self.short_name(pod).into())),
        }
    }

    /// `of_host` is the node's own file, which a pod on the host's network gets.
    pub fn hosts_file(&self, site: Site, of_host: &str) -> String {
        let mut file = match self.host_network {
            true => format!("{}\n", of_host.trim_end()),
            false => {
                let full = self.full_name(site.pod).map(|name| name + "\t").unwrap_or_default();
                let own = format!("{}\t{full}{}", site.pod_ip, self.short_name(site.pod));
                format!("127.0.0.1\tlocalhost\n::1\tlocalhost ip6-localhost ip6-loopback\n{own}\n")
            }
        };
        for alias in &self.host_aliases {
            let _ = writeln!(file, "{}\t{}", alias.ip, alias.hostnames.join("\t"));
        }
        file
    }

    /// `of_host` is the node's own file.
    pub fn resolv_conf(&self, pod: &Object, of_host: &str) -> String {
        let mut config = match (self.dns_policy.as_str(), self.host_network) {
            ("None", _) => DnsConfig::default(),
            ("Default" | "ClusterFirst", true) => DnsConfig::parse(of_host),
            ("Default", false) => DnsConfig::parse(of_host).seen_from_a_pod(),
            _ => {
                let own = [format!("{}.svc.{CLUSTER_DOMAIN}", pod.namespace()), format!("svc.{CLUSTER_DOMAIN}")];
                let searches = own.into_iter().chain([CLUSTER_DOMAIN.into()]).chain(DnsConfig::parse(of_host).searches);
                let ndots = DnsOption { name: "ndots".into(), value: Some("5".into()) };
                DnsConfig {
                    nameservers: vec![DNS_ADDRESS.to_string()],
                    searches: searches.collect(),
                    options: vec![ndots],
                }
            }
        };
        let extra = &self.dns_config;
        config.nameservers.extend_from_slice(&extra.nameservers);
        config.searches.extend_from_slice(&extra.searches);
        config.options.retain(|option| extra.options.iter().all(|other| other.name != option.name));
        config.options.extend_from_slice(&extra.options);
        config.render()
    }
}

impl DnsConfig {
    fn parse(file: &str) -> Self {
        let mut config = Self::default();
        for mut words in file.lines().map(str::split_whitespace) {
            match words.next() {
                Some("nameserver") => config.nameservers.extend(words.next().map(String::from)),
                Some("search") => {
                    let domains = words.map(|domain| domain.trim_end_matches('.')).filter(|domain| !domain.is_empty());
                    config.searches = domains.map(String::from).collect();
                }
                Some("options") => config.options.extend(words.map(|word| {
                    let (name, value) = word.split_once(':').map_or((word, None), |(name, value)| (name, Some(value)));
                    DnsOption { name: name.into(), value: value.map(String::from) }
                })),
                _ => {}
            }
        }
        config
    }

    /// A resolver on the host's loopback is out of a pod's reach. The cluster's name server forwards to it.
    fn seen_from_a_pod(mut self) -> Self {
        let is_local = |server: &String| server.parse::<std::net::IpAddr>().is_ok_and(|address| address.is_loopback());
        self.nameservers
            .iter_mut()
            .filter(|server| is_local(server))
            .for_each(|server| *server = DNS_ADDRESS.to_string());
        self
    }

    fn render(&self) -> String {
        let option = |DnsOption { name, value }: &DnsOption| match value.as_deref() {
            None | Some("") => name.clone(),
            Some(value) => format!("{name}:{value}"),
        };
        let options: Vec<String> = self.options.iter().map(option).collect();
        let mut lines = vec![("search", distinct(&self.searches, MOST_SEARCHES).join(" "))];
        lines.extend(distinct(&self.nameservers, MOST_SERVERS).into_iter().map(|server| ("nameserver", server.into())));
        lines.push(("options", options.join(" ")));
        let line = |(keyword, rest): (&str, String)| format!("{keyword} {}\n", rest.replace(['\r', '\n'], " "));
        lines.into_iter().filter(|(_, rest)| !rest.is_empty()).map(line).collect()
    }
}

fn distinct(items: &[String], most: usize) -> Vec<&str> {
    let mut seen = BTreeSet::new();
    items.iter().map(String::as_str).filter(|item| seen.insert(*item)).take(most).collect()
}
