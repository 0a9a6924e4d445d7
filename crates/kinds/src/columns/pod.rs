//! Pods are listed by the thousand, so a row is made from typed projections and not from the whole object.

use std::collections::BTreeSet;

use serde::de::IgnoredAny;

use super::*;

/// [`cells`] fills them.
pub const POD: &[Spec] = &[
    title("Name"),
    title("Ready"),
    title("Status"),
    title("Restarts"),
    title("Age"),
    title("IP").wide(),
    title("Node").wide(),
    title("Nominated Node").wide(),
    title("Readiness Gates").wide(),
];

const fn title(name: &'static str) -> Spec {
    computed(name, |_| Value::Null)
}

pub(super) fn cells(stored: &Object, now: Time) -> Vec<Value> {
    let pod = Pod { spec: stored.spec(), status: stored.parse_status() };
    let Summary { status, ready, restarts } = Summary::of(&pod, stored.meta.is_deleting());
    let sidecars = pod.spec.init_containers.iter().filter(|init| init.is_sidecar());
    let restarts = match restarts {
        Restarts { count: count @ 1.., last: Some(last) } => format!("{count} ({} ago)", since(last, now)),
        Restarts { count, .. } => count.to_string(),
    };
    let shown = |text: &str| Value::from(if text.is_empty() { NONE } else { text });
    vec![
        stored.name().into(),
        format!("{ready}/{}", pod.spec.containers.len() + sidecars.count()).into(),
        status.into(),
        restarts.into(),
        since(stored.meta.created, now).into(),
        shown(&pod.status.pod_ip),
        shown(&stored.node),
        shown(&pod.status.nominated_node_name),
        shown(&pod.open_gates()),
    ]
}

struct Pod<'a> {
    spec: &'a PodSpec,
    status: PodStatus,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PodSpec {
    containers: Vec<IgnoredAny>,
    init_containers: Vec<InitContainer>,
    readiness_gates: Vec<Gate>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct InitContainer {
    name: Text,
    restart_policy: Text,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Gate {
    condition_type: Text,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PodStatus {
    phase: Text,
    reason: Option<Text>,
    #[serde(rename = "podIP")]
    pod_ip: Text,
    nominated_node_name: Text,
    conditions: Vec<Condition>,
    init_container_statuses: Vec<Container>,
    container_statuses: Vec<Container>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Condition {
    r#type: Text,
    status: Text,
    reason: Text,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Container {
    name: Text,
    ready: bool,
    started: Option<bool>,
    restart_count: i64,
    state: State,
    last_state: State,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct State {
    waiting: Option<Detail>,
    running: Option<IgnoredAny>,
    terminated: Option<Detail>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Detail {
    reason: Option<Text>,
    exit_code: i64,
    signal: i64,
    finished_at: Option<Time>,
}

impl InitContainer {
    fn is_sidecar(&self) -> bool {
        self.restart_policy == "Always"
    }
}

impl Pod<'_> {
    fn condition(&self, name: &str) -> Option<&Condition> {
        self.status.conditions.iter().find(|condition| condition.r#type == name)
    }

    fn is(&self, name: &str) -> bool {
        self.condition(name).is_some_and(|condition| condition.status == "True")
    }

    /// Such as `1/2`; empty for a pod without gates.
    fn open_gates(&self) -> String {
        let gates = &self.spec.readiness_gates;
        if gates.is_empty() {
            return String::new();
        }
        let holding = self.status.conditions.iter().filter(|condition| condition.status == "True");
        let holding: BTreeSet<_> = holding.map(|condition| &condition.r#type).collect();
        format!("{}/{}", gates.iter().filter(|gate| holding.contains(&gate.condition_type)).count(), gates.len())
    }
}

impl Container {
    /// Why it is not running, if its state says.
    fn trouble(&self) -> Option<String> {
        let State { waiting, terminated, .. } = &self.state;
        if let Some(reason) = waiting.iter().chain(terminated).find_map(|detail| detail.reason.as_ref()) {
            return Some(reason.to_string());
        }
        terminated.as_ref().map(|ended| match ended.signal {
            0 => format!("ExitCode:{}", ended.exit_code),
            signal => format!("Signal:{signal}"),
        })
    }
}

#[derive(Clone, Copy, Default)]
struct Restarts {
    count: i64,
    last: Option<Time>,
}

impl Restarts {
    fn add(&mut self, container: &Container) {
        self.count = self.count.saturating_add(container.restart_count);
        self.last = self.last.max(container.last_state.terminated.as_ref().and_then(|ended| ended.finished_at));
    }
}

struct Summary {
    status: String,
    ready: usize,
    restarts: Restarts,
}

impl Summary {
    fn of(pod: &Pod, is_deleting: bool) -> Self {
        let (phase, reason) = (pod.status.phase.as_str(), pod.status.reason.as_deref());
        let is_gated = pod.condition("PodScheduled").is_some_and(|scheduled| scheduled.reason == "SchedulingGated");
        let status = if is_gated { "SchedulingGated" } else { reason.unwrap_or(phase) };
        let mut summary = Self { status: status.to_owned(), ready: 0, restarts: Restarts::default() };
        let (is_initializing, of_sidecars) = summary.read_init_containers(pod);
        if !is_initializing || pod.is("Initialized") {
            summary.restarts = of_sidecars;
            summary.read_containers(pod);
        }
        if is_deleting && reason == Some("NodeLost") {
            summary.status = "Unknown".to_owned();
        } else if is_deleting && !matches!(phase, "Succeeded" | "Failed") {
            summary.status = "Terminating".to_owned();
        }
        summary
    }

    /// Whether one still holds the pod up, and the sidecars' restarts: the only ones that count afterwards.
    fn read_init_containers(&mut self, pod: &Pod) -> (bool, Restarts) {
        let (specs, mut of_sidecars) = (&pod.spec.init_containers, Restarts::default());
        let sidecars: BTreeSet<_> = specs.iter().filter(|init| init.is_sidecar()).map(|init| &init.name).collect();
        for (index, container) in pod.status.init_container_statuses.iter().enumerate() {
            let is_sidecar = sidecars.contains(&container.name);
            self.restarts.add(container);
            if is_sidecar {
                of_sidecars.add(container);
            }
            if container.state.terminated.as_ref().is_some_and(|ended| ended.exit_code == 0) {
                continue;
            }
            if is_sidecar && container.started == Some(true) {
                self.ready += usize::from(container.ready);
                continue;
            }
            let trouble = container.trouble().filter(|reason| reason != "PodInitializing");
            self.status = format!("Init:{}", trouble.unwrap_or_else(|| format!("{index}/{}", specs.len())));
            return (true, of_sidecars);
        }
        (false, of_sidecars)
    }

    /// The first container in trouble names the status.
    fn read_containers(&mut self, pod: &Pod) {
        let mut any_running = false;
        for container in pod.status.container_statuses.iter().rev() {
            self.restarts.add(container);
            if let Some(trouble) = container.trouble() {
                self.status = trouble;
            } else if container.ready && container.state.running.is_some() {
                any_running = true;
                self.ready += 1;
            }
        }
        if self.status == "Completed" && any_running {
            self.status = if pod.is("Ready") { "Running" } else { "NotReady" }.to_owned();
        }
    }
}
