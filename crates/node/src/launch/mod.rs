//! What a pod's containers are started with, worked out from its manifest and the objects that it refers to.

mod environment;
mod fields;
mod names;
mod pull_secrets;
mod security;
mod sources;
#[cfg(test)]
mod tests;
mod volumes;

use std::collections::BTreeSet;

use muster_model::{Key, Object, Resource, State, Text};
use muster_placement::resources::Amounts;
use serde::Deserialize;

use self::environment::{EnvFrom, EnvVar};
pub use self::environment::{Environment, expand_literals};
use self::names::{DnsConfig, HostAlias};
pub use self::pull_secrets::Login;
pub use self::security::{PodSecurity, Security};
pub use self::volumes::{Content, File, Source, Token, Volume};

/// A pod's spec, without what only its lifecycle reads.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Manifest {
    init_containers: Vec<Container>,
    containers: Vec<Container>,
    ephemeral_containers: Vec<Container>,
    pub volumes: Vec<Volume>,
    pub security_context: PodSecurity,
    pub service_account_name: Text,
    pub host_network: bool,
    #[serde(rename = "hostPID")]
    pub host_pid: bool,
    #[serde(rename = "hostIPC")]
    pub host_ipc: bool,
    pub share_process_namespace: bool,
    host_users: Option<bool>,
    runtime_class_name: Text,
    os: Named,
    image_pull_secrets: Vec<Named>,
    enable_service_links: Option<bool>,
    hostname: Text,
    subdomain: Text,
    #[serde(rename = "setHostnameAsFQDN")]
    set_hostname_as_fqdn: bool,
    host_aliases: Vec<HostAlias>,
    dns_policy: Text,
    dns_config: DnsConfig,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Container {
    pub name: Text,
    pub command: Vec<String>,
    pub args: Vec<String>,
    pub working_dir: Option<String>,
    pub volume_mounts: Vec<VolumeMount>,
    pub stdin: bool,
    pub stdin_once: bool,
    pub tty: bool,
    pub termination_message_path: Option<String>,
    pub target_container_name: Text,
    env: Vec<EnvVar>,
    env_from: Vec<EnvFrom>,
    security_context: Security,
    volume_devices: Vec<Named>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct VolumeMount {
    pub name: Text,
    pub mount_path: String,
    pub sub_path: String,
    pub sub_path_expr: String,
    pub read_only: bool,
    pub recursive_read_only: Option<Text>,
    pub mount_propagation: Text,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Named {
    name: Text,
}

/// Where and when a pod is started.
#[derive(Clone, Copy)]
pub struct Site<'a> {
    pub pod: &'a Object,
    pub state: &'a State,
    pub host_ip: &'a str,
    pub pod_ip: &'a str,
    /// Stands in for a limit that a container does not set.
    pub allocatable: &'a Amounts,
}

impl Manifest {
    /// Decodes the pod on each call.
    pub fn of(pod: &Object) -> Self {
        pod.parse_spec()
    }

    /// In the order of [`Spec::containers`](crate::spec::Spec::containers).
    pub fn containers(&self) -> impl Iterator<Item = &Container> {
        self.init_containers.iter().chain(&self.containers).chain(&self.ephemeral_containers)
    }

    /// The objects whose change may let the pod start, or alter its volumes.
    pub fn references(&self, pod: &Object) -> BTreeSet<Key> {
        let of_volumes = self.volumes.iter().flat_map(Volume::references);
        let of_containers = self.containers().flat_map(Container::references);
        let account = (Resource::ServiceAccounts, &self.service_account_name);
        let all = of_volumes.chain(of_containers).chain([account]);
        all.map(|(resource, name)| pod.key.sibling(resource, name.clone())).collect()
    }
}
