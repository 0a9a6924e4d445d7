//! The fields of Services, pods, nodes and endpoints that this crate reads.

use std::fmt::{self, Display};
use std::net::Ipv4Addr;

use muster_model::{IntOrString, Labels, Object, Text, Time};
use serde::{Deserialize, Serialize};

/// The label that ties an EndpointSlice to its Service.
pub(crate) const SERVICE_NAME: &str = "kubernetes.io/service-name";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum Protocol {
    #[default]
    Tcp,
    Udp,
    Sctp,
}

impl Display for Protocol {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Tcp => "TCP",
            Self::Udp => "UDP",
            Self::Sctp => "SCTP",
        })
    }
}

pub(crate) fn port_number(number: i64) -> Option<u16> {
    u16::try_from(number).ok().filter(|port| *port > 0)
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Service {
    pub spec: ServiceSpec,
    pub status: ServiceStatus,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct ServiceSpec {
    #[serde(rename = "type")]
    pub kind: Text,
    pub selector: Labels,
    #[serde(rename = "clusterIP")]
    pub cluster_ip: Text,
    #[serde(rename = "externalIPs")]
    pub external_ips: Vec<Text>,
    pub external_name: Text,
    pub ports: Vec<ServicePort>,
    pub publish_not_ready_addresses: bool,
    pub session_affinity: Text,
    pub session_affinity_config: AffinityConfig,
    pub internal_traffic_policy: Text,
    pub external_traffic_policy: Text,
    pub load_balancer_class: Text,
    pub load_balancer_source_ranges: Vec<Text>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct AffinityConfig {
    #[serde(rename = "clientIP")]
    pub client_ip: ClientAffinity,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct ClientAffinity {
    pub timeout_seconds: Option<i64>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct ServicePort {
    pub name: Text,
    pub protocol: Protocol,
    pub app_protocol: Option<Text>,
    pub port: i64,
    pub target_port: IntOrString,
    pub node_port: i64,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct ServiceStatus {
    pub load_balancer: LoadBalancerStatus,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct LoadBalancerStatus {
    pub ingress: Vec<LoadBalancerIngress>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct LoadBalancerIngress {
    pub ip: Text,
    pub ip_mode: Text,
}

impl Service {
    pub fn of(service: &Object) -> &Self {
        service.view()
    }

    pub fn is_headless(&self) -> bool {
        self.spec.cluster_ip == "None"
    }

    /// The labels of the pods behind it; `None` if its endpoints are the user's to write.
    pub fn selector(&self) -> Option<&Labels> {
        Some(&self.spec.selector).filter(|selector| !selector.is_empty() && self.spec.kind != "ExternalName")
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct PodSpec {
    pub hostname: Text,
    pub subdomain: Text,
    pub host_network: bool,
    containers: Vec<Container>,
    init_containers: Vec<Container>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Container {
    pub name: Text,
    pub ports: Vec<ContainerPort>,
    pub readiness_probe: Option<serde::de::IgnoredAny>,
    restart_policy: Text,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct ContainerPort {
    pub name: Text,
    pub protocol: Protocol,
    pub container_port: i64,
    pub host_port: i64,
    #[serde(rename = "hostIP")]
    pub host_ip: Text,
}

impl PodSpec {
    pub fn of(pod: &Object) -> &Self {
        pod.spec()
    }

    /// The containers that run for as long as the pod does: its own, then its sidecars.
    pub fn servers(&self) -> impl Iterator<Item = &Container> {
        let sidecars = self.init_containers.iter().filter(|container| container.restart_policy == "Always");
        self.containers.iter().chain(sidecars)
    }

    pub fn named_port(&self, name: &str, protocol: Protocol) -> Option<u16> {
        let mut ports = self.servers().flat_map(|container| &container.ports);
        port_number(ports.find(|port| port.name == name && port.protocol == protocol)?.container_port)
    }

    /// The port of this pod at which a Service's port aims.
    pub fn target(&self, port: &ServicePort) -> Option<u16> {
        match &port.target_port {
            IntOrString::Int(number) => port_number(*number).or(port_number(port.port)),
            IntOrString::String(name) => self.named_port(name, port.protocol),
        }
    }
}

/// When the youngest of a pod's running containers started.
pub(crate) fn latest_start(pod: &Object) -> Option<Time> {
    #[derive(Default, Deserialize)]
    #[serde(default, rename_all = "camelCase")]
    struct Status {
        container_statuses: Vec<serde_json::Value>,
    }
    let containers = pod.parse_status::<Status>().container_statuses;
    containers.iter().filter_map(|container| Time::deserialize(&container["state"]["running"]["startedAt"]).ok()).max()
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Slice {
    pub address_type: Text,
    pub ports: Option<Vec<SlicePort>>,
    pub endpoints: Option<Vec<Endpoint>>,
}

impl Slice {
    pub fn of(slice: &Object) -> &Self {
        slice.view()
    }

    pub fn ports(&self) -> &[SlicePort] {
        self.ports.as_deref().unwrap_or_default()
    }

    pub fn endpoints(&self) -> &[Endpoint] {
        self.endpoints.as_deref().unwrap_or_default()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct SlicePort {
    pub name: Text,
    pub protocol: Protocol,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub port: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub app_protocol: Option<Text>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Endpoint {
    pub addresses: Vec<Text>,
    pub conditions: Conditions,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hostname: Option<Text>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node_name: Option<Text>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub zone: Option<Text>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub target_ref: Option<Target>,
}

impl Endpoint {
    /// Only the first address has a meaning.
    pub fn address(&self) -> Option<Ipv4Addr> {
        self.addresses.first()?.parse().ok()
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Conditions {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ready: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub serving: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub terminating: Option<bool>,
}

impl Conditions {
    pub fn is_ready(self) -> bool {
        self.ready.unwrap_or(true)
    }

    pub fn is_last_resort(self) -> bool {
        self.serving.unwrap_or(true) && self.terminating.unwrap_or(false)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Target {
    #[serde(skip_serializing_if = "str::is_empty")]
    pub kind: Text,
    #[serde(skip_serializing_if = "str::is_empty")]
    pub namespace: Text,
    #[serde(skip_serializing_if = "str::is_empty")]
    pub name: Text,
    #[serde(skip_serializing_if = "str::is_empty")]
    pub uid: Text,
}
