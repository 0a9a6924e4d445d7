use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use muster_engine::Sandbox;
use muster_model::pod::{Health, Phase};
use muster_model::{ApiError, Controller, DeleteOptions, Key, Object, Ref, Resource, Text, Time, Write};
use muster_placement::usage::{Meter, Reading, UsageSource};
use muster_registry::Action;
use serde_json::{Value, json};

pub const HOST: &str = "kubernetes.io/hostname";
pub const ZONE: &str = "topology.kubernetes.io/zone";
pub const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";

/// Millicores that the pods share equally, and the CPU time that each has used so far.
#[derive(Default)]
pub struct Load(Mutex<(u64, Duration)>);

impl UsageSource for Load {
    fn containers(&self, _pod: &Object, _now: Time) -> Vec<(Text, Reading)> {
        vec![(
            "app".into(),
            Reading {
                started: Sandbox::START,
                cpu_time: self.0.lock().unwrap().1,
                memory: 64 << 20,
                ..Reading::default()
            },
        )]
    }

    fn node(&self, _name: &str, _now: Time) -> Option<Reading> {
        None
    }
}

/// Its nodes start and stop pods at once and renew their leases, unless they are `silent`.
pub struct Cluster {
    pub sandbox: Sandbox,
    pub silent: BTreeSet<String>,
    load: Arc<Load>,
}

fn controllers(load: &Arc<Load>) -> Vec<Box<dyn Controller>> {
    let placement = muster_placement::controllers(Meter::new(load.clone()));
    [muster_housekeeping::controllers(""), muster_workloads::controllers(), placement].into_iter().flatten().collect()
}

pub fn key(resource: Resource, name: &str) -> Key {
    use Resource::{Nodes, PersistentVolumes, StorageClasses};
    let namespace = if matches!(resource, Nodes | PersistentVolumes | StorageClasses) { "" } else { "default" };
    Key::new(resource, namespace, name)
}

pub fn object(api_version: &str, kind: &str, name: &str, spec: Value) -> Value {
    json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, "spec": spec})
}

/// Its `app` label is the name up to the first dash.
pub fn pod(name: &str, cpu: &str, mut spec: Value) -> Value {
    spec["containers"] = json!([{"name": "app", "image": "web", "resources": {"requests": {"cpu": cpu}}}]);
    let mut pod = object("v1", "Pod", name, spec);
    pod["metadata"]["labels"] = json!({"app": name.split('-').next()});
    pod
}

pub fn deployment(name: &str, replicas: i64, cpu: &str, spec: Value) -> Value {
    let template = json!({"metadata": {"labels": {"app": name}}, "spec": pod(name, cpu, spec)["spec"]});
    object(
        "apps/v1",
        "Deployment",
        name,
        json!({"replicas": replicas, "selector": selector(name), "template": template}),
    )
}

pub fn selector(app: &str) -> Value {
    json!({"matchLabels": {"app": app}})
}

pub fn spread(app: &str, topology: &str, when: &str) -> Value {
    json!([{"maxSkew": 1, "topologyKey": topology, "whenUnsatisfiable": when, "labelSelector": selector(app)}])
}

pub fn affinity(kind: &str, app: &str, topology: &str) -> Value {
    json!({kind: {REQUIRED: [{"labelSelector": selector(app), "topologyKey": topology}]}})
}

impl Cluster {
    /// Each node has 2 CPUs, and the first letter of its name as its zone.
    pub fn with_nodes(names: &str) -> Self {
        let load = Arc::default();
        let mut cluster = Self { sandbox: Sandbox::new(controllers(&load)), silent: BTreeSet::new(), load };
        cluster.settle();
        for (name, value) in [("high", 100), ("higher", 200)] {
            let metadata = json!({"name": name});
            cluster.apply(json!({"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass",
                                 "metadata": metadata, "value": value}));
        }
        names.split_whitespace().for_each(|name| cluster.add_node(name));
        cluster
    }

    pub fn add_node(&mut self, name: &str) {
        let status = json!({"allocatable": {"cpu": "2", "memory": "4Gi", "pods": "110"},
                            "conditions": [{"type": "Ready", "status": "True"}]});
        let object = json!({"metadata": {"name": name, "labels": {HOST: name, ZONE: name[..1]}}, "status": status});
        self.sandbox.perform(Write::Create { resource: Resource::Nodes, object }).unwrap();
        self.settle();
    }

    pub fn restart(&mut self) {
        self.sandbox.restart(controllers(&self.load));
        self.settle();
    }

    pub fn set_load(&mut self, millicores: u64) {
        self.load.0.lock().unwrap().0 = millicores;
    }

    pub fn apply(&mut self, manifest: Value) {
        self.sandbox.apply(manifest).unwrap();
        self.settle();
    }

    pub fn patch(&mut self, resource: Resource, name: &str, patch: Value) {
        self.sandbox.patch(&key(resource, name), patch).unwrap();
        self.settle();
    }

    pub fn delete(&mut self, resource: Resource, name: &str) {
        self.sandbox.act(&key(resource, name), "", Action::Delete(DeleteOptions::default())).unwrap();
        self.settle();
    }

    pub fn cordon(&mut self, node: &str, unschedulable: bool) {
        self.patch(Resource::Nodes, node, json!({"spec": {"unschedulable": unschedulable}}));
    }

    /// The controllers do not run afterwards.
    pub fn evict(&mut self, pod: &str) -> Result<(), ApiError> {
        let eviction = json!({"metadata": {"name": pod}});
        self.sandbox.act(&key(Resource::Pods, pod), "eviction", Action::Create(eviction)).map(drop)
    }

    /// Null if there is none.
    pub fn get(&self, resource: Resource, name: &str) -> Value {
        self.sandbox.state().get(&key(resource, name)).map(|object| object.to_value()).unwrap_or_default()
    }

    pub fn pods(&self, app: &str) -> Vec<Ref> {
        let pods = self.sandbox.state().all(Resource::Pods);
        pods.filter(|pod| pod.meta.labels.get("app") == Some(app) && !pod.meta.is_deleting()).cloned().collect()
    }

    /// The sorted nodes of an app's pods, with `-` for none.
    pub fn nodes_of(&self, app: &str) -> String {
        let pods = self.pods(app);
        let mut nodes: Vec<_> = pods.iter().map(|pod| if pod.node.is_empty() { "-" } else { &pod.node }).collect();
        nodes.sort_unstable();
        nodes.join(" ")
    }

    pub fn refusal(&self, pod: &str) -> String {
        self.get(Resource::Pods, pod)["status"]["conditions"][0]["message"].as_str().unwrap_or_default().into()
    }

    pub fn settle(&mut self) {
        loop {
            self.sandbox.settle();
            let pods = self.sandbox.state().all(Resource::Pods);
            let served = pods.filter(|pod| !pod.node.is_empty() && !self.silent.contains(pod.node.as_str()));
            let writes: Vec<_> = served.filter_map(|pod| node_write(pod, self.sandbox.now())).collect();
            if writes.is_empty() {
                return;
            }
            writes.into_iter().for_each(|write| drop(self.sandbox.perform(write).unwrap()));
        }
    }

    pub fn wait(&mut self, seconds: u64) {
        for second in 0..seconds {
            let nodes = self.sandbox.state().all(Resource::Nodes).map(|node| node.name().to_owned());
            for name in nodes.filter(|name| second % 10 == 0 && !self.silent.contains(name)).collect::<Vec<_>>() {
                let spec = json!({"renewTime": self.sandbox.now().with_micros()});
                let mut lease = object("coordination.k8s.io/v1", "Lease", &name, spec);
                lease["metadata"]["namespace"] = "kube-node-lease".into();
                self.sandbox.apply(lease).unwrap();
            }
            let (pods, mut load) = (self.sandbox.state().count(Resource::Pods).max(1), self.load.0.lock().unwrap());
            load.1 = load.1 + Duration::from_millis(load.0) / pods as u32;
            drop(load);
            self.sandbox.run_for(1);
            self.settle();
        }
    }
}

fn node_write(pod: &Ref, now: Time) -> Option<Write> {
    if pod.meta.is_deleting() {
        let options = DeleteOptions { grace_period_seconds: Some(0), ..DeleteOptions::default() };
        return (pod.meta.deletion_grace_period_seconds != Some(0))
            .then(|| Write::Delete { object: pod.clone(), options });
    }
    (Health::of(pod).phase == Phase::Pending).then(|| {
        let ready = json!({"type": "Ready", "status": "True", "lastTransitionTime": now});
        let class = &pod.to_value()["status"]["qosClass"];
        let status = json!({"phase": "Running", "startTime": now, "qosClass": class, "conditions": [ready]});
        Write::status(pod, status)
    })
}
