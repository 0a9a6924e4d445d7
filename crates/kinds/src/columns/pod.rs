use super::*;

pub const POD: &[Spec] = &[
    NAME,
    computed("Ready", |pod| {
        let sidecars = pod.at("spec.initContainers").list().iter().filter(|init| init["restartPolicy"] == "Always");
        format!("{}/{}", Summary::of(pod).ready, pod.at("spec.containers").list().len() + sidecars.count()).into()
    }),
    computed("Status", |pod| Summary::of(pod).status.into()),
    timed("Restarts", |pod, now| match Summary::of(pod).restarts {
        Restarts { count, last: Some(last) } if count > 0 => format!("{count} ({} ago)", age(&last.into(), now)),
        Restarts { count, .. } => count.to_string(),
    }),
    AGE,
    text("IP", "status.podIP", NONE).wide(),
    text("Node", "spec.nodeName", NONE).wide(),
    text("Nominated Node", "status.nominatedNodeName", NONE).wide(),
    computed("Readiness Gates", |pod| match pod.at("spec.readinessGates").list() {
        [] => NONE.into(),
        gates => {
            let open = gates.iter().filter(|gate| is_true(pod, gate["conditionType"].text()));
            format!("{}/{}", open.count(), gates.len()).into()
        }
    })
    .wide(),
];

#[derive(Clone, Copy, Default)]
struct Restarts<'a> {
    count: i64,
    last: Option<&'a str>,
}

impl<'a> Restarts<'a> {
    fn add(&mut self, container: &'a Value) {
        self.count = self.count.saturating_add(container["restartCount"].int());
        self.last = self.last.max(container.at("lastState.terminated.finishedAt").as_str());
    }
}

struct Summary<'a> {
    status: String,
    ready: usize,
    restarts: Restarts<'a>,
}

/// Why a container is not running, if its state says.
fn trouble(container: &Value) -> Option<String> {
    let (waiting, ended) = (container.at("state.waiting.reason"), container.at("state.terminated"));
    match (waiting.as_str().or(ended["reason"].as_str()), ended["signal"].int()) {
        (Some(reason), _) => Some(reason.to_owned()),
        _ if ended.is_null() => None,
        (None, 0) => Some(format!("ExitCode:{}", ended["exitCode"].int())),
        (None, signal) => Some(format!("Signal:{signal}")),
    }
}

impl<'a> Summary<'a> {
    fn of(pod: &'a Value) -> Self {
        let (status, phase) = (&pod["status"], pod.at("status.phase").text());
        let gated = status["conditions"].find("type", "PodScheduled")["reason"] == "SchedulingGated";
        let reason = if gated { "SchedulingGated" } else { status["reason"].as_str().unwrap_or(phase) };
        let mut summary = Self { status: reason.to_owned(), ready: 0, restarts: Restarts::default() };
        let (initializing, of_sidecars) = summary.read_init_containers(pod);
        if !initializing || is_true(pod, "Initialized") {
            summary.restarts = of_sidecars;
            summary.read_containers(pod);
        }
        if is_deleting(pod) && status["reason"] == "NodeLost" {
            summary.status = "Unknown".to_owned();
        } else if is_deleting(pod) && !matches!(phase, "Succeeded" | "Failed") {
            summary.status = "Terminating".to_owned();
        }
        summary
    }

    /// Whether one still holds the pod up, and the sidecars' restarts: the only ones that count afterwards.
    fn read_init_containers(&mut self, pod: &'a Value) -> (bool, Restarts<'a>) {
        let (specs, mut of_sidecars) = (pod.at("spec.initContainers"), Restarts::default());
        for (index, container) in pod.at("status.initContainerStatuses").list().iter().enumerate() {
            let sidecar = specs.find("name", container["name"].text())["restartPolicy"] == "Always";
            self.restarts.add(container);
            if sidecar {
                of_sidecars.add(container);
            }
            if container.at("state.terminated.exitCode") == 0 {
                continue;
            }
            if sidecar && container["started"] == true {
                self.ready += usize::from(container["ready"] == true);
                continue;
            }
            let trouble = trouble(container).filter(|reason| reason != "PodInitializing");
            self.status = format!("Init:{}", trouble.unwrap_or_else(|| format!("{index}/{}", specs.list().len())));
            return (true, of_sidecars);
        }
        (false, of_sidecars)
    }

    /// The first container in trouble names the status.
    fn read_containers(&mut self, pod: &'a Value) {
        let mut any_running = false;
        for container in pod.at("status.containerStatuses").list().iter().rev() {
            self.restarts.add(container);
            if let Some(trouble) = trouble(container) {
                self.status = trouble;
            } else if container["ready"] == true && container.at("state.running").is_object() {
                any_running = true;
                self.ready += 1;
            }
        }
        if self.status == "Completed" && any_running {
            self.status = if is_true(pod, "Ready") { "Running" } else { "NotReady" }.to_owned();
        }
    }
}
