use muster_engine::Sandbox;
use muster_model::pod::{self, Health, Phase};
use muster_model::{Behaviour, Controller, DeleteOptions, Key, Ref, Resource, State, Write};
use muster_registry::{Registry, Settings};
use serde_json::{Value, json};

/// A cluster with one workload in it, named `web`. Every method leaves it settled.
pub struct Cluster {
    pub sandbox: Sandbox,
    pub workload: Key,
}

fn controllers() -> Vec<Box<dyn Controller>> {
    let mut controllers = muster_housekeeping::controllers("no certificate");
    controllers.push(Box::new(muster_housekeeping::Starters::new(muster_delivery::STARTERS)));
    controllers.into_iter().chain(muster_workloads::controllers()).collect()
}

pub fn template(image: &str) -> Value {
    json!({"metadata": {"labels": {"app": "web"}}, "spec": {"containers": [{"name": "app", "image": image}]}})
}

/// A workload of `apps/v1` that runs the image `v1`.
pub fn manifest(kind: &str, mut spec: Value) -> Value {
    spec["selector"] = json!({"matchLabels": {"app": "web"}});
    spec["template"] = template("v1");
    json!({"apiVersion": "apps/v1", "kind": kind, "metadata": {"name": "web"}, "spec": spec})
}

pub fn annotated(mut manifest: Value, name: &str, value: &str) -> Value {
    manifest["metadata"]["annotations"][format!("muster.dev/{name}")] = value.into();
    manifest
}

pub fn text(object: &Ref, path: &str) -> String {
    match object.to_value().pointer(path) {
        Some(Value::String(text)) => text.clone(),
        other => other.map(Value::to_string).unwrap_or_default(),
    }
}

pub fn image(object: &Ref) -> String {
    text(object, "/spec/containers/0/image") + &text(object, "/spec/template/spec/containers/0/image")
}

impl Cluster {
    pub fn new(manifest: Value) -> Self {
        Self::behaving(Behaviour::MUSTER, manifest)
    }

    pub fn behaving(behaviour: Behaviour, manifest: Value) -> Self {
        let registry = Registry::new(Settings { behaviour, ..Settings::default() }, 0);
        let mut sandbox = Sandbox::with(registry, State::default(), Sandbox::START, controllers());
        sandbox.settle();
        let workload = sandbox.apply(manifest).unwrap().key.clone();
        sandbox.settle();
        Self { sandbox, workload }
    }

    /// With its pods running.
    pub fn running(manifest: Value) -> Self {
        let mut cluster = Self::new(manifest);
        cluster.run_pods();
        cluster
    }

    pub fn apply(&mut self, manifest: Value) -> Ref {
        let object = self.sandbox.apply(manifest).unwrap();
        self.sandbox.settle();
        object
    }

    pub fn patch(&mut self, key: &Key, patch: Value) {
        self.sandbox.patch(key, patch).unwrap();
        self.sandbox.settle();
    }

    pub fn edit(&mut self, spec: Value) {
        self.patch(&self.workload.clone(), json!({"spec": spec}));
    }

    pub fn set_image(&mut self, image: &str) {
        self.edit(json!({"template": template(image)}));
    }

    pub fn write(&mut self, write: Write) {
        self.sandbox.perform(write).unwrap();
        self.sandbox.settle();
    }

    pub fn delete(&mut self, object: &Ref) {
        self.write(Write::Delete { object: object.clone(), options: DeleteOptions::default() });
    }

    pub fn wait(&mut self, seconds: i64) {
        self.sandbox.run_for(seconds);
    }

    pub fn restart(&mut self) {
        self.sandbox.restart(controllers());
        self.sandbox.settle();
    }

    pub fn get(&self) -> Ref {
        self.sandbox.state().get(&self.workload).unwrap().clone()
    }

    pub fn status(&self) -> Value {
        self.get().to_value()["status"].take()
    }

    /// As `True Reason`.
    pub fn condition(&self, kind: &str) -> String {
        let status = self.status();
        let found = status["conditions"].as_array().into_iter().flatten().find(|condition| condition["type"] == kind);
        found.map(|it| format!("{} {}", it["status"], it["reason"]).replace('"', "")).unwrap_or_default()
    }

    pub fn all(&self, resource: Resource) -> Vec<Ref> {
        self.sandbox.state().in_namespace(resource, "default").cloned().collect()
    }

    pub fn active(&self) -> Vec<Ref> {
        self.all(Resource::Pods).into_iter().filter(|pod| pod::is_active(pod)).collect()
    }

    pub fn pod(&self, name: &str) -> Ref {
        self.sandbox.state().find(Resource::Pods, "default", name).unwrap().clone()
    }

    /// The pods that have not ended by image, as `v1 v1(stopping) v2(unready)`.
    pub fn pods(&self) -> String {
        let describe = |pod: &Ref| match Health::of(pod).is_ready() {
            _ if pod.meta.is_deleting() => image(pod) + "(stopping)",
            true => image(pod),
            false => image(pod) + "(unready)",
        };
        let pods = self.all(Resource::Pods);
        let mut pods: Vec<_> = pods.iter().filter(|pod| !Health::of(pod).has_ended()).map(describe).collect();
        if self.workload.resource != Resource::StatefulSets {
            pods.sort();
        }
        pods.join(" ")
    }

    pub fn events(&self, reason: &str) -> Vec<String> {
        let events = self.all(Resource::Events);
        events.iter().filter(|event| text(event, "/reason") == reason).map(|event| text(event, "/message")).collect()
    }

    /// Binds the pod if need be, and gives it this status.
    pub fn report(&mut self, pod: &Ref, status: Value) {
        if self.pod(pod.name()).node.is_empty() {
            let tie = "/spec/affinity/nodeAffinity/requiredDuringSchedulingIgnoredDuringExecution/nodeSelectorTerms/0";
            let node = Some(text(pod, &format!("{tie}/matchFields/0/values/0"))).filter(|node| !node.is_empty());
            self.sandbox.perform(Write::Bind { object: pod.clone(), node: node.unwrap_or("a".into()).into() }).unwrap();
        }
        self.write(Write::status(pod, status));
    }

    pub fn set_ready(&mut self, pod: &Ref, ready: bool) {
        let status = if ready { "True" } else { "False" };
        let condition = json!({"type": "Ready", "status": status, "lastTransitionTime": self.sandbox.now()});
        self.report(pod, json!({"phase": "Running", "conditions": [condition]}));
    }

    pub fn exit(&mut self, pod: &Ref, code: i32) {
        let state = json!({"terminated": {"exitCode": code, "finishedAt": self.sandbox.now()}});
        let phase = if code == 0 { "Succeeded" } else { "Failed" };
        self.report(pod, json!({"phase": phase, "containerStatuses": [{"name": "app", "state": state}]}));
    }

    /// Starts the pods that are pending now. All but those of the image `bad` turn ready.
    pub fn start_pods(&mut self) -> bool {
        let pending: Vec<Ref> =
            self.active().into_iter().filter(|pod| Health::of(pod).phase == Phase::Pending).collect();
        for pod in &pending {
            if self.active().iter().any(|still| still.meta.uid == pod.meta.uid) {
                self.set_ready(pod, image(pod) != "bad");
            }
        }
        !pending.is_empty()
    }

    /// Removes the pods that are stopping now.
    pub fn stop_pods(&mut self) -> bool {
        let stopping: Vec<Ref> = self.all(Resource::Pods).into_iter().filter(|pod| pod.meta.is_deleting()).collect();
        for pod in &stopping {
            let options = DeleteOptions { grace_period_seconds: Some(0), ..Default::default() };
            self.write(Write::Delete { object: pod.clone(), options });
        }
        !stopping.is_empty()
    }

    pub fn run_pods(&mut self) {
        while self.start_pods() | self.stop_pods() {}
    }

    pub fn roll(&mut self, image: &str) {
        self.set_image(image);
        self.run_pods();
    }
}
