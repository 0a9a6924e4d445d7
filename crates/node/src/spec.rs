//! The part of a pod's spec that its lifecycle depends on. The pods of one template share a copy.

use std::sync::Arc;
use std::time::Duration;

use muster_model::{IntOrString, Object, Text};
use muster_placement::resources::Requirements;
use muster_services::ServiceIndex;
use serde::Deserialize;

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(from = "Written")]
pub struct Spec {
    /// Init containers, then the app's, then ephemeral ones. Only the last can be added to, so an index is stable.
    pub containers: Vec<Container>,
    pub restart_policy: RestartPolicy,
    pub grace: Duration,
    pub active_deadline: Option<Duration>,
    pub readiness_gates: Vec<Text>,
    pub host_network: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
pub enum RestartPolicy {
    OnFailure,
    Never,
    #[default]
    #[serde(other)]
    Always,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
pub enum PullPolicy {
    Always,
    Never,
    #[default]
    #[serde(other)]
    IfNotPresent,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Role {
    Init,
    Sidecar,
    #[default]
    App,
    Ephemeral,
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Container {
    #[serde(skip)]
    pub role: Role,
    pub name: Text,
    pub image: Text,
    pub image_pull_policy: PullPolicy,
    pub ports: Vec<Port>,
    pub resources: Arc<Requirements>,
    pub startup_probe: Option<Box<Probe>>,
    pub readiness_probe: Option<Box<Probe>>,
    pub liveness_probe: Option<Box<Probe>>,
    #[serde(rename = "lifecycle")]
    pub hooks: Hooks,
    pub termination_message_policy: Text,
    resize_policy: Vec<ResizePolicy>,
    restart_policy: Option<RestartPolicy>,
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Port {
    pub name: Text,
    pub container_port: i64,
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ResizePolicy {
    resource_name: Text,
    restart_policy: Text,
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Hooks {
    pub post_start: Option<Arc<Handler>>,
    pub pre_stop: Option<Arc<Handler>>,
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Probe {
    #[serde(flatten)]
    pub handler: Arc<Handler>,
    pub initial_delay_seconds: i64,
    pub timeout_seconds: i64,
    pub period_seconds: i64,
    pub success_threshold: i64,
    pub failure_threshold: i64,
    pub termination_grace_period_seconds: Option<i64>,
}

/// What a probe or a hook does. Validation leaves exactly one field set.
#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Handler {
    pub exec: Option<Exec>,
    pub http_get: Option<HttpGet>,
    pub tcp_socket: Option<TcpSocket>,
    pub grpc: Option<Grpc>,
    pub sleep: Option<Sleep>,
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Exec {
    pub command: Vec<String>,
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct HttpGet {
    pub scheme: Text,
    pub host: Text,
    pub port: IntOrString,
    pub path: String,
    pub http_headers: Vec<Header>,
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Header {
    pub name: Text,
    pub value: String,
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct TcpSocket {
    pub host: Text,
    pub port: IntOrString,
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Grpc {
    pub port: IntOrString,
    pub service: Text,
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Sleep {
    pub seconds: i64,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Written {
    init_containers: Vec<Container>,
    containers: Vec<Container>,
    ephemeral_containers: Vec<Container>,
    restart_policy: RestartPolicy,
    termination_grace_period_seconds: Option<i64>,
    active_deadline_seconds: Option<i64>,
    readiness_gates: Vec<Gate>,
    host_network: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Gate {
    condition_type: Text,
}

/// A count of seconds from a manifest; a negative one is none.
pub(crate) fn seconds(count: i64) -> Duration {
    Duration::from_secs(count.clamp(0, i32::MAX.into()).unsigned_abs())
}

impl From<Written> for Spec {
    fn from(written: Written) -> Self {
        let init = written.init_containers.into_iter().map(|container| {
            let lasts = container.restart_policy == Some(RestartPolicy::Always);
            Container { role: if lasts { Role::Sidecar } else { Role::Init }, ..container }
        });
        let ephemeral =
            written.ephemeral_containers.into_iter().map(|container| Container { role: Role::Ephemeral, ..container });
        Self {
            containers: init.chain(written.containers).chain(ephemeral).collect(),
            restart_policy: written.restart_policy,
            grace: seconds(written.termination_grace_period_seconds.unwrap_or(30)),
            active_deadline: written.active_deadline_seconds.map(seconds),
            readiness_gates: written.readiness_gates.into_iter().map(|gate| gate.condition_type).collect(),
            host_network: written.host_network,
        }
    }
}

impl Spec {
    pub fn of(pod: &Object) -> &Arc<Self> {
        pod.spec()
    }

    pub fn position(&self, container: &str) -> Option<usize> {
        self.containers.iter().position(|own| own.name == container)
    }

    pub(crate) fn init_count(&self) -> usize {
        self.containers.iter().take_while(|container| container.is_init()).count()
    }
}

impl Container {
    /// Whether the spec lists it among `initContainers`.
    pub fn is_init(&self) -> bool {
        matches!(self.role, Role::Init | Role::Sidecar)
    }

    /// Whether it runs for as long as the pod does, and counts towards its readiness.
    pub fn is_lasting(&self) -> bool {
        matches!(self.role, Role::App | Role::Sidecar)
    }

    pub fn port_number(&self, port: &IntOrString) -> Option<u16> {
        let number = match port {
            IntOrString::Int(number) => *number,
            IntOrString::String(name) => self.ports.iter().find(|own| own.name == *name)?.container_port,
        };
        number.try_into().ok()
    }

    /// The ports that Services aim at and that it has to listen on: those that it declares, or that no container does.
    pub fn awaited_ports(&self, pod: &Object, services: &ServiceIndex) -> Vec<u16> {
        let targets = services.target_ports(pod).into_iter();
        targets
            .filter(|target| target.container.as_ref().is_none_or(|name| *name == self.name))
            .map(|own| own.port)
            .collect()
    }

    pub(crate) fn field_path(&self) -> String {
        let list = match self.role {
            Role::Init | Role::Sidecar => "initContainers",
            Role::App => "containers",
            Role::Ephemeral => "ephemeralContainers",
        };
        format!("spec.{list}{{{}}}", self.name)
    }

    pub(crate) fn restarts_to_resize(&self, from: &Requirements, to: &Requirements) -> bool {
        let differs = |name: &Text| {
            from.requests.get(name) != to.requests.get(name) || from.limits.get(name) != to.limits.get(name)
        };
        self.resize_policy.iter().any(|rule| rule.restart_policy == "RestartContainer" && differs(&rule.resource_name))
    }
}
