//! The first phase: what users do and what goes wrong.

use std::time::Duration;

use fastrand::Rng;
use muster_model::{DeleteOptions, Key, Propagation, Ref, Resource};
use muster_registry::Action as Request;
use serde_json::{Value, json};

use crate::conduct::BAD_IMAGES;
use crate::scenario::{self, Scenario, Workload, pick};
use crate::stage::Stage;
use crate::{Verdict, delivery, invariants, seen};

pub const QUARANTINE: &str = "quarantine";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Release,
    ReleaseBroken,
    Undo,
    Scale,
    Pause,
    ChangeStrategy,
    ChangeConfig,
    ToggleOption,
    DeleteWorkload,
    DeletePod,
    ForceDeletePod,
    RelabelPod,
    RestartServer,
    CrashInPlan,
    SetQuota,
    Drain,
    LoseNode,
}

impl Action {
    /// Each action, its weight in a run that has it, and the percentage of runs that do.
    pub const WEIGHTS: [(Self, usize, u32); 17] = [
        (Self::Release, 3, 100),
        (Self::ReleaseBroken, 2, 60),
        (Self::Undo, 2, 50),
        (Self::Scale, 3, 70),
        (Self::Pause, 2, 30),
        (Self::ChangeStrategy, 2, 40),
        (Self::ChangeConfig, 1, 50),
        (Self::ToggleOption, 1, 25),
        (Self::DeleteWorkload, 1, 25),
        (Self::DeletePod, 2, 60),
        (Self::ForceDeletePod, 1, 25),
        (Self::RelabelPod, 1, 20),
        (Self::RestartServer, 3, 70),
        (Self::CrashInPlan, 3, 50),
        (Self::SetQuota, 1, 20),
        (Self::Drain, 2, 25),
        (Self::LoseNode, 2, 10),
    ];
}

impl Stage {
    pub fn apply(&mut self, manifest: &Value) -> Verdict {
        self.request(format_args!("apply {manifest}"), |sandbox| sandbox.apply(manifest.clone())).map(drop)
    }

    pub fn patch(&mut self, key: &Key, patch: Value) -> Verdict {
        self.request(format!("patch {key} {patch}"), |sandbox| sandbox.patch(key, patch)).map(drop)
    }

    pub fn set_image(&mut self, key: &Key, image: &str) -> Verdict {
        self.patch(key, json!({"spec": {"template": {"spec": {"containers": [{"name": "app", "image": image}]}}}}))
    }

    pub fn delete(&mut self, key: &Key, options: DeleteOptions) -> Verdict {
        self.request(format!("delete {key} {}", json!(options)), |sandbox| {
            sandbox.act(key, "", Request::Delete(options))
        })
        .map(drop)
    }

    pub fn add_node(&mut self, number: usize, cores: &str) -> Verdict {
        let node = scenario::node(number, cores);
        let key = Key::of(Resource::Nodes, &node);
        self.request(format_args!("create {key}"), |sandbox| sandbox.act(&key, "", Request::Create(node))).map(drop)
    }

    pub fn all(&self, resource: Resource) -> Vec<Ref> {
        self.state().all(resource).cloned().collect()
    }
}

pub fn play(scenario: &Scenario, rng: &mut Rng, stage: &mut Stage) -> Verdict {
    (0..scenario.nodes).try_for_each(|number| stage.add_node(number, scenario.cores))?;
    if !scenario.loses_nodes() {
        let routes = json!({"metadata": {"labels": {muster_services::BALANCER_LABEL: "true"}}});
        stage.patch(&Key::new(Resource::Nodes, "", delivery::ROUTER), routes)?;
    }
    stage.apply(&scenario::config(0))?;
    stage.run_for(0)?;
    for workload in &scenario.workloads {
        workload.companions.iter().chain([&workload.manifest]).try_for_each(|manifest| stage.apply(manifest))?;
    }
    for _ in 0..rng.usize(4..=12) {
        // Some actions come between two plans of one instant, where races hide.
        match pick(rng, &[0, 0, 1_000, 8_000, 8_000, 20_000, 70_000]) {
            0 => _ = stage.steps(rng.usize(..30))?,
            most => stage.run_until(stage.now() + Duration::from_millis(rng.u64(..most)))?,
        }
        let workload = &scenario.workloads[rng.usize(..scenario.workloads.len())];
        User { scenario, workload, rng, stage }.act()?;
    }
    Ok(())
}

struct User<'a> {
    scenario: &'a Scenario,
    workload: &'a Workload,
    rng: &'a mut Rng,
    stage: &'a mut Stage,
}

impl User<'_> {
    fn act(&mut self) -> Verdict {
        let Some(object) = self.stage.state().get(&self.workload.key).cloned() else {
            return self.stage.apply(&self.workload.manifest);
        };
        let key = &object.key;
        if self.workload.is_governed && self.rng.u32(..3) == 0 {
            return delivery::steer(self.workload, self.rng, self.stage);
        }
        match pick(self.rng, &self.scenario.repertoire) {
            Action::RestartServer => self.stage.restart(),
            Action::CrashInPlan => self.stage.crash_soon(self.rng.usize(..4), self.rng.u64(..)),
            Action::ChangeConfig => self.stage.apply(&scenario::config(self.rng.u32(..3)))?,
            Action::DeleteWorkload => {
                let propagation =
                    pick(self.rng, &[Propagation::Background, Propagation::Foreground, Propagation::Orphan]);
                self.stage
                    .delete(key, DeleteOptions { propagation_policy: Some(propagation), ..Default::default() })?;
            }
            action @ (Action::DeletePod | Action::ForceDeletePod | Action::RelabelPod) => self.harm_pod(action)?,
            Action::SetQuota => {
                let spec = json!({"hard": {"pods": self.rng.u32(1..8).to_string()}});
                self.stage.apply(
                    &json!({"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "pods"}, "spec": spec}),
                )?;
            }
            Action::Drain => self.drain()?,
            Action::LoseNode => self.lose_node()?,
            action if key.resource.group() == "batch" => self.steer_batch(action, &object)?,
            action => self.steer_rollout(action, &object)?,
        }
        Ok(())
    }

    fn steer_batch(&mut self, action: Action, object: &Ref) -> Verdict {
        match action {
            Action::Pause | Action::Undo => {
                self.stage.patch(&object.key, json!({"spec": {"suspend": !seen::spec(object).suspend}}))
            }
            Action::Scale if object.key.resource == Resource::Jobs => {
                self.stage.patch(&object.key, json!({"spec": {"parallelism": self.rng.u32(1..=4)}}))
            }
            _ => self.harm_pod(Action::DeletePod),
        }
    }

    fn steer_rollout(&mut self, action: Action, object: &Ref) -> Verdict {
        let (key, spec) = (&object.key, seen::spec(object));
        let change = match (action, &key.resource) {
            (Action::ToggleOption, _) => {
                let (option, value) =
                    pick(self.rng, &[("muster.dev/config", "versioned"), ("muster.dev/rollback", "auto")]);
                let value = object.meta.annotations.get(option).is_none().then_some(value);
                return self.stage.patch(key, json!({"metadata": {"annotations": {option: value}}}));
            }
            (Action::Undo, _) => return self.undo(object),
            (Action::ReleaseBroken, _) => return self.stage.set_image(key, pick(self.rng, &BAD_IMAGES)),
            (Action::Scale, Resource::Deployments | Resource::StatefulSets) => {
                json!({"replicas": self.rng.i64(0..=self.workload.most_replicas())})
            }
            (Action::Pause, Resource::Deployments) => json!({"paused": !spec.paused}),
            (Action::Pause, _) => json!({"updateStrategy": {"type": "OnDelete", "rollingUpdate": null}}),
            (Action::ChangeStrategy, Resource::Deployments) if spec.strategy.r#type != "Recreate" => {
                json!({"strategy": {"rollingUpdate": scenario::rolling_update(&key.resource, self.rng)}})
            }
            (Action::ChangeStrategy, Resource::StatefulSets) => {
                json!({"updateStrategy": {"type": "RollingUpdate", "rollingUpdate": {"partition": self.rng.u32(..4)}}})
            }
            (Action::ChangeStrategy, Resource::DaemonSets) => {
                json!({"updateStrategy": {"type": "RollingUpdate", "rollingUpdate": scenario::rolling_update(&key.resource, self.rng)}})
            }
            _ => return self.stage.set_image(key, &format!("app:{}", self.rng.u32(..4))),
        };
        self.stage.patch(key, json!({"spec": change}))
    }

    /// As `kubectl rollout undo --to-revision`.
    fn undo(&mut self, object: &Ref) -> Verdict {
        let state = self.stage.state();
        let revisions =
            [Resource::ReplicaSets, Resource::ControllerRevisions].map(|kind| state.controlled_by(kind, object));
        let revisions: Vec<&Ref> = revisions.into_iter().flatten().collect();
        let Some(mut revision) = self.rng.choice(revisions).map(|revision| revision.to_value()) else { return Ok(()) };
        if revision["kind"] == "ControllerRevision" {
            return self.stage.patch(&object.key, revision["data"].take());
        }
        let mut template = revision["spec"]["template"].take();
        template["metadata"]["labels"] = json!({"app": object.name()});
        template["$patch"] = "replace".into();
        self.stage.patch(&object.key, json!({"spec": {"template": template}}))
    }

    fn harm_pod(&mut self, action: Action) -> Verdict {
        let pods: Vec<&Ref> = seen::pods_of_app(&self.workload.key.name, self.stage.state()).collect();
        let Some(key) = self.rng.choice(pods).map(|pod| pod.key.clone()) else { return Ok(()) };
        match action {
            Action::RelabelPod => self.stage.patch(
                &key,
                json!({"metadata": {"labels": {"app": QUARANTINE, "batch.kubernetes.io/controller-uid": null}}}),
            ),
            _ => {
                let grace_period_seconds = (action == Action::ForceDeletePod).then_some(0);
                self.stage.delete(&key, DeleteOptions { grace_period_seconds, ..Default::default() })
            }
        }
    }

    /// As `kubectl drain` with a timeout; or, on a node that is cordoned, `kubectl uncordon`.
    fn drain(&mut self) -> Verdict {
        let Some(node) = self.rng.choice(self.stage.all(Resource::Nodes)) else { return Ok(()) };
        let cordons = !seen::spec(&node).unschedulable;
        self.stage.patch(&node.key, json!({"spec": {"unschedulable": cordons}}))?;
        for _ in 0..if cordons { self.rng.u32(1..4) } else { 0 } {
            let pods: Vec<Ref> =
                self.stage.state().pods_on(node.name()).filter(|pod| seen::is_active(pod)).cloned().collect();
            for pod in pods {
                let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod.name()}});
                let what = format_args!("evict {}", pod.key);
                if self.stage.request(what, |sandbox| sandbox.act(&pod.key, "eviction", Request::Create(eviction)))? {
                    invariants::check_eviction(&pod, self.stage.state())?;
                }
            }
            self.stage.run_for(5)?;
        }
        Ok(())
    }

    fn lose_node(&mut self) -> Verdict {
        let Some(node) = self.rng.choice(self.stage.all(Resource::Nodes)) else { return Ok(()) };
        if self.rng.u32(..3) == 0 {
            return self.stage.delete(&node.key, DeleteOptions::default());
        }
        self.stage.note(format_args!("{} falls silent", node.name()));
        self.stage.fleet.set_silent(node.name(), true);
        // Sometimes long enough for its pods' tolerations to run out.
        self.stage.run_for(pick(self.rng, &[0, 70, 400]))
    }
}
