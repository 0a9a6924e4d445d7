//! What a seed draws before the run starts: nodes, workloads, constraints and the mix of faults.

use fastrand::Rng;
use muster_model::{Key, Resource};
use serde_json::{Value, json};

use crate::actions::Action;
use crate::seen::{HOST, NAMESPACE, ZONE};

pub const MOST_REPLICAS: i64 = 6;
/// Pods that each need a node of their own are kept few, so that few nodes make any rollout feasible.
pub const MOST_LONERS: i64 = 3;
pub const CONFIG: &str = "settings";

pub fn pick<T: Clone>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())].clone()
}

fn one_in(rng: &mut Rng, count: u32) -> bool {
    rng.u32(..count) == 0
}

pub struct Scenario {
    pub nodes: usize,
    /// Each node's cores.
    pub cores: &'static str,
    pub workloads: Vec<Workload>,
    /// What may happen in this run. Leaving some out makes the others meet more often.
    pub repertoire: Vec<Action>,
    /// Out of a hundred containers, how many die or hang.
    pub flakiness: u64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Constraint {
    None,
    OwnNode,
    ZoneSpread,
}

pub struct Workload {
    pub key: Key,
    pub constraint: Constraint,
    pub manifest: Value,
    /// Its Service, disruption budget, autoscaler and RolloutPolicy, as far as it has them.
    pub companions: Vec<Value>,
    /// Whether it may have a RolloutPolicy.
    pub is_governed: bool,
}

impl Scenario {
    pub fn draw(rng: &mut Rng) -> Self {
        let count = pick(rng, &[1, 1, 1, 2]);
        let workloads: Vec<_> = ["web", "api"][..count].iter().map(|name| Workload::draw(name, rng)).collect();
        // A pod whose volume went with its node could never run again.
        let has_volumes = workloads.iter().any(|workload| workload.manifest["spec"]["volumeClaimTemplates"].is_array());
        Self {
            nodes: rng.usize(2..=4),
            cores: pick(rng, &["1", "2", "32"]),
            workloads,
            repertoire: Action::WEIGHTS
                .into_iter()
                .filter(|(_, _, percent)| rng.u32(..100) < *percent)
                .filter(|(action, ..)| !(has_volumes && *action == Action::LoseNode))
                .flat_map(|(action, weight, _)| std::iter::repeat_n(action, weight))
                .collect(),
            flakiness: pick(rng, &[0, 0, 10, 30]),
        }
    }

    /// Only then do nodes need leases, whose renewals would otherwise be most of the run.
    pub fn loses_nodes(&self) -> bool {
        self.repertoire.contains(&Action::LoseNode)
    }
}

pub fn node(number: usize, cores: &str) -> Value {
    let mut node = muster_node::simulated::node(&format!("node-{number}"), ["a", "b"][number % 2]);
    for amounts in ["capacity", "allocatable"] {
        node["status"][amounts]["cpu"] = cores.into();
    }
    node
}

pub fn config(content: u32) -> Value {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": CONFIG}, "data": {"MODE": content.to_string()}})
}

pub fn rolling_update(resource: &Resource, rng: &mut Rng) -> Value {
    let mut amount = || pick(rng, &[json!(1), json!(2), json!("25%"), json!("50%"), json!("100%")]);
    let (surge, unavailable) = (amount(), amount());
    match rng.u32(..if *resource == Resource::DaemonSets { 2 } else { 4 }) {
        0 => json!({"maxSurge": surge, "maxUnavailable": 0}),
        1 => json!({"maxSurge": 0, "maxUnavailable": unavailable}),
        _ => json!({"maxSurge": surge, "maxUnavailable": unavailable}),
    }
}

impl Workload {
    fn draw(name: &str, rng: &mut Rng) -> Self {
        let weighted = [
            (Resource::Deployments, "Deployment", 9),
            (Resource::StatefulSets, "StatefulSet", 5),
            (Resource::DaemonSets, "DaemonSet", 2),
            (Resource::Jobs, "Job", 3),
            (Resource::CronJobs, "CronJob", 1),
        ];
        let kinds: Vec<_> =
            weighted.iter().flat_map(|(resource, kind, weight)| vec![(resource.clone(), *kind); *weight]).collect();
        let (resource, kind) = pick(rng, &kinds);
        let api_version = format!("{}/v1", resource.group());
        let mut workload = Self {
            key: Key::new(resource, NAMESPACE, name),
            constraint: Constraint::None,
            manifest: json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name}}),
            companions: Vec::new(),
            is_governed: false,
        };
        match workload.key.resource {
            Resource::Jobs => workload.manifest["spec"] = job(name, rng),
            Resource::CronJobs => {
                workload.manifest["spec"] = json!({
                    "schedule": "* * * * *",
                    "concurrencyPolicy": pick(rng, &["Allow", "Forbid", "Replace"]),
                    "successfulJobsHistoryLimit": rng.u32(..2),
                    "jobTemplate": {"spec": job(name, rng)},
                });
            }
            _ => workload.draw_server(rng),
        }
        workload
    }

    pub fn most_replicas(&self) -> i64 {
        if self.constraint == Constraint::OwnNode { MOST_LONERS } else { MOST_REPLICAS }
    }

    fn draw_server(&mut self, rng: &mut Rng) {
        let (resource, labels) = (self.key.resource.clone(), json!({"app": self.key.name}));
        let probe = json!({"httpGet": {"port": 80}, "periodSeconds": 20, "failureThreshold": 1});
        let mut liveness = probe.clone();
        liveness["initialDelaySeconds"] = 10.into();
        liveness["periodSeconds"] = 50.into();
        let container = json!({
            "name": "app", "image": "app:0", "readinessProbe": probe, "livenessProbe": liveness,
            "envFrom": [{"configMapRef": {"name": CONFIG}}],
        });
        self.manifest["spec"] = json!({
            "selector": {"matchLabels": labels},
            "minReadySeconds": pick(rng, &[0, 0, 3]),
            "revisionHistoryLimit": pick(rng, &[0, 2, 10]),
            "template": {"metadata": {"labels": labels}, "spec": {"containers": [container]}},
        });
        let options = [("config", "versioned"), ("rollback", "auto"), ("scale-down-step", pick(rng, &["1", "2"]))];
        for (option, value) in options.into_iter().filter(|_| one_in(rng, 4)) {
            self.manifest["metadata"]["annotations"][format!("muster.dev/{option}")] = value.into();
        }
        let spec = &mut self.manifest["spec"];
        match resource {
            Resource::DaemonSets => {
                return spec["updateStrategy"] = json!({"rollingUpdate": rolling_update(&resource, rng)});
            }
            Resource::StatefulSets => {
                spec["podManagementPolicy"] = pick(rng, &["OrderedReady", "OrderedReady", "Parallel"]).into();
                spec["ordinals"] = json!({"start": pick(rng, &[0, 0, 8])});
                self.manifest["metadata"]["annotations"]["muster.dev/progress-deadline-seconds"] = "25".into();
            }
            _ => {
                spec["progressDeadlineSeconds"] = 25.into();
                spec["strategy"] = match one_in(rng, 4) {
                    true => json!({"type": "Recreate"}),
                    false => json!({"rollingUpdate": rolling_update(&resource, rng)}),
                };
            }
        }
        self.draw_placement(&labels, rng);
        self.draw_companions(&labels, rng);
        if resource == Resource::StatefulSets && self.constraint == Constraint::None && rng.bool() {
            self.draw_storage(rng);
        }
    }

    fn draw_storage(&mut self, rng: &mut Rng) {
        let claim = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
        let mut policy = || pick(rng, &["Retain", "Delete"]);
        let spec = &mut self.manifest["spec"];
        spec["volumeClaimTemplates"] = json!([{"metadata": {"name": "data"}, "spec": claim}]);
        spec["persistentVolumeClaimRetentionPolicy"] = json!({"whenScaled": policy(), "whenDeleted": policy()});
    }

    fn draw_placement(&mut self, labels: &Value, rng: &mut Rng) {
        self.constraint = pick(
            rng,
            &[Constraint::None, Constraint::None, Constraint::None, Constraint::OwnNode, Constraint::ZoneSpread],
        );
        self.manifest["spec"]["replicas"] = rng.i64(1..=self.most_replicas()).into();
        let (pod, selector) = (&mut self.manifest["spec"]["template"]["spec"], json!({"matchLabels": labels}));
        pod["containers"][0]["resources"] = json!({"requests": {"cpu": pick(rng, &["100m", "400m"])}});
        match self.constraint {
            Constraint::None => {}
            Constraint::OwnNode => {
                let terms = json!([{"topologyKey": HOST, "labelSelector": selector}]);
                pod["affinity"] = json!({"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": terms}});
            }
            Constraint::ZoneSpread => {
                pod["topologySpreadConstraints"] = json!([{"maxSkew": 1, "topologyKey": ZONE, "whenUnsatisfiable": "DoNotSchedule", "labelSelector": selector}]);
            }
        }
    }

    fn draw_companions(&mut self, labels: &Value, rng: &mut Rng) {
        let target = json!({"apiVersion": "apps/v1", "kind": self.manifest["kind"], "name": self.key.name});
        let cpu = json!({"type": "Resource", "resource": {"name": "cpu", "target": {"type": "Utilization", "averageUtilization": 50}}});
        self.is_governed = self.manifest["spec"]["strategy"]["rollingUpdate"].is_object() && one_in(rng, 3);
        self.companions.extend(self.is_governed.then(|| crate::delivery::draw(&self.key.name, rng)));
        let companions = [
            (
                if self.is_governed { 1 } else { 4 },
                "v1",
                "Service",
                json!({"selector": labels, "ports": [{"port": 80}]}),
            ),
            (
                2,
                "policy/v1",
                "PodDisruptionBudget",
                json!({"selector": {"matchLabels": labels}, "minAvailable": rng.u32(1..=3)}),
            ),
            (
                10,
                "autoscaling/v2",
                "HorizontalPodAutoscaler",
                json!({"scaleTargetRef": target, "maxReplicas": self.most_replicas(), "metrics": [cpu]}),
            ),
        ];
        for (_, api_version, kind, spec) in companions.into_iter().filter(|(odds, ..)| one_in(rng, *odds)) {
            self.companions.push(
                json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": self.key.name}, "spec": spec}),
            );
        }
    }
}

fn job(name: &str, rng: &mut Rng) -> Value {
    let restart_policy = pick(rng, &["Never", "Never", "OnFailure"]);
    let pod = json!({"restartPolicy": restart_policy, "containers": [{"name": "app", "image": "task:0"}]});
    let mut job = json!({
        "completions": rng.u32(1..=5),
        "parallelism": rng.u32(1..=3),
        "backoffLimit": pick(rng, &[1, 6]),
        "completionMode": pick(rng, &["NonIndexed", "Indexed"]),
        "podReplacementPolicy": pick(rng, &["Failed", "TerminatingOrFailed"]),
        "template": {"metadata": {"labels": {"app": name}}, "spec": pod},
    });
    if job["completionMode"] == "Indexed" && restart_policy == "Never" && rng.bool() {
        job["backoffLimitPerIndex"] = 1.into();
    }
    if one_in(rng, 5) {
        job["activeDeadlineSeconds"] = 40.into();
    }
    job
}
