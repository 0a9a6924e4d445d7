//! The four kinds whose rollouts are rehearsed, read alike.

use muster_model::well_known::{HASH_LABEL, REVISION_LABEL};
use muster_model::{Condition, Key, Object, Ref, Resource, State};
use muster_placement::workload::{RollingUpdate, Strategy};
use muster_workloads::Budget;
use serde::Deserialize;
use serde_json::Value;

const KINDS: [(&str, Resource); 4] = [
    ("Deployment", Resource::Deployments),
    ("StatefulSet", Resource::StatefulSets),
    ("DaemonSet", Resource::DaemonSets),
    ("ReplicaSet", Resource::ReplicaSets),
];

pub fn is_followed(resource: &Resource) -> bool {
    KINDS.iter().any(|(_, own)| own == resource)
}

/// The ReplicaSets of a Deployment are no workloads of their own.
pub fn is_one(object: &Object) -> bool {
    is_followed(&object.key.resource) && object.meta.controller().is_none_or(|owner| owner.kind != "Deployment")
}

pub fn all(state: &State) -> impl Iterator<Item = &Ref> {
    KINDS.into_iter().flat_map(|(_, resource)| state.all(resource)).filter(|object| is_one(object))
}

pub fn pods<'a>(workload: &'a Object, state: &'a State) -> impl Iterator<Item = &'a Ref> {
    let sets = state.controlled_by(Resource::ReplicaSets, workload).map(|set| &**set);
    sets.chain([workload]).flat_map(|owner| state.controlled_by(Resource::Pods, owner))
}

/// The workload that a pod belongs to, from the pod alone: a Deployment's ReplicaSet is named after it and the hash.
pub fn owning(pod: &Object) -> Option<Key> {
    let owner = pod.meta.controller()?;
    let (_, resource) = KINDS.into_iter().find(|(kind, _)| owner.kind == *kind)?;
    let hash = pod.meta.labels.get(HASH_LABEL).filter(|_| resource == Resource::ReplicaSets);
    Some(match hash.and_then(|hash| owner.name.strip_suffix(hash)?.strip_suffix('-')) {
        Some(name) => pod.key.sibling(Resource::Deployments, name),
        None => pod.key.sibling(resource, owner.name.clone()),
    })
}

/// The workload that `object` is, or is a part of.
pub fn concerned(object: &Object) -> Option<Key> {
    match object.key.resource {
        _ if is_one(object) => Some(object.key.clone()),
        Resource::Pods => owning(object),
        Resource::ReplicaSets => {
            Some(object.key.sibling(Resource::Deployments, object.meta.controller()?.name.clone()))
        }
        _ => None,
    }
}

/// Tells the versions of a workload's pods apart. The pods of a bare ReplicaSet have none.
pub fn revision(pod: &Object) -> Option<&str> {
    pod.meta.labels.get(HASH_LABEL).or(pod.meta.labels.get(REVISION_LABEL))
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Fields {
    spec: Spec,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Spec {
    replicas: Option<i64>,
    pub min_ready_seconds: u64,
    pub paused: bool,
    pub progress_deadline_seconds: i64,
    pub revision_history_limit: Option<i64>,
    #[serde(alias = "updateStrategy")]
    pub strategy: Strategy,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    observed_generation: i64,
    replicas: i64,
    #[serde(alias = "updatedNumberScheduled")]
    updated_replicas: i64,
    ready_replicas: i64,
    #[serde(alias = "numberAvailable")]
    available_replicas: i64,
    desired_number_scheduled: i64,
    conditions: Vec<Condition>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Progress {
    Rolling,
    Complete,
    DeadlineExceeded,
}

#[derive(Clone, Copy)]
pub struct Workload<'a> {
    pub object: &'a Ref,
    pub spec: &'a Spec,
    status: &'a Status,
}

impl<'a> Workload<'a> {
    pub fn of(object: &'a Ref) -> Self {
        let Fields { spec, status } = object.view();
        Self { object, spec, status }
    }

    pub fn is(&self, resource: Resource) -> bool {
        self.object.key.resource == resource
    }

    pub fn replicas(&self) -> i64 {
        self.spec.replicas.unwrap_or(self.status.desired_number_scheduled)
    }

    pub fn budget(&self) -> Budget {
        let RollingUpdate { max_surge, max_unavailable, .. } = &self.spec.strategy.rolling_update;
        Budget::rolling(self.replicas(), max_surge, max_unavailable)
    }

    /// Whether a new template replaces the pods that exist.
    pub fn rolls(&self) -> bool {
        !self.is(Resource::ReplicaSets) && self.spec.strategy.replaces_pods()
    }

    pub fn template(&self) -> Value {
        self.object.to_value()["spec"]["template"].take()
    }

    /// The template, as the nodes read it.
    pub fn pod_spec(&self) -> muster_node::spec::Spec {
        Deserialize::deserialize(&self.template()["spec"]).unwrap_or_default()
    }

    pub fn strategy_field(&self) -> &'static str {
        if self.is(Resource::Deployments) { "spec.strategy" } else { "spec.updateStrategy" }
    }

    /// What `kubectl rollout status` would make of the status.
    pub fn progress(&self) -> Progress {
        let (status, wanted) = (self.status, self.replicas());
        if status.observed_generation < self.object.meta.generation {
            return Progress::Rolling;
        }
        if Condition::find(&status.conditions, "Progressing")
            .is_some_and(|own| own.reason == "ProgressDeadlineExceeded")
        {
            return Progress::DeadlineExceeded;
        }
        let to_update = if self.rolls() { wanted - self.spec.strategy.rolling_update.partition } else { 0 };
        let is_there = match self.object.key.resource {
            Resource::Deployments => {
                status.replicas <= status.updated_replicas && status.available_replicas >= status.updated_replicas
            }
            Resource::StatefulSets => status.ready_replicas >= wanted,
            _ => status.available_replicas >= wanted,
        };
        if is_there && status.updated_replicas >= to_update { Progress::Complete } else { Progress::Rolling }
    }
}
