//! A Deployment, StatefulSet or DaemonSet with its revisions, and whether its rollout has ended.

use std::cmp::Reverse;

use muster_delivery::policy::{Phase, Policy, Status};
use muster_model::well_known::{HASH_LABEL, REVISION_ANNOTATION, REVISION_LABEL};
use muster_model::{Object, Ref, Resource, Selector, State};

use crate::seen;

pub struct Workload<'a> {
    pub(crate) object: &'a Ref,
    pub(crate) state: &'a State,
    pub(crate) policy: Option<&'a Status>,
    /// The newest first.
    pub(crate) revisions: Vec<Revision<'a>>,
}

pub(crate) struct Revision<'a> {
    pub object: &'a Ref,
    pub number: i64,
    pub hash: &'a str,
    pub pods: Vec<&'a Ref>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    Rolling,
    Complete,
    Failed(String),
}

pub(crate) struct Counts {
    pub wanted: i64,
    pub existing: i64,
    pub updated: i64,
    pub available: i64,
}

impl Counts {
    pub fn of(workload: &Object) -> Self {
        let seen::Any { spec, status, .. } = seen::any(workload);
        let [wanted, existing, updated, available] = match workload.key.resource {
            Resource::DaemonSets => [
                status.desired_number_scheduled,
                status.current_number_scheduled,
                status.updated_number_scheduled,
                status.number_available,
            ],
            _ => [spec.replicas, status.replicas, status.updated_replicas, status.available_replicas],
        };
        Self { wanted, existing, updated, available }
    }
}

impl Outcome {
    /// By the workload's status alone.
    pub fn of(workload: &Object) -> Self {
        let seen::Any { spec, status, .. } = seen::any(workload);
        if status.observed_generation < workload.meta.generation {
            return Self::Rolling;
        }
        if let Some(ended) =
            seen::condition(workload, "Progressing").filter(|it| it.reason == "ProgressDeadlineExceeded")
        {
            return Self::Failed(ended.message.clone());
        }
        let Counts { wanted, existing, updated, available } = Counts::of(workload);
        let to_update = wanted - spec.update_strategy.rolling_update.partition;
        if updated >= to_update && existing <= wanted && available >= wanted { Self::Complete } else { Self::Rolling }
    }
}

pub fn selector_of(workload: &Object) -> &Selector {
    &seen::any(workload).spec.selector
}

/// The policy that governs a Deployment, or else one that names it.
pub fn policy_of<'a>(deployment: &str, policies: impl Iterator<Item = &'a Ref>) -> Option<&'a Ref> {
    let naming = policies.filter(|policy| Policy::of(policy).spec.deployment == deployment);
    naming.min_by_key(|policy| Policy::of(policy).status.stable.is_empty())
}

impl<'a> Workload<'a> {
    pub fn new(object: &'a Ref, state: &'a State) -> Self {
        let label = |it: &'a Ref, name| it.meta.labels.get(name).unwrap_or_default();
        let of_set = |set: &'a Ref| Revision {
            object: set,
            number: set.meta.annotations.get(REVISION_ANNOTATION).and_then(|it| it.parse().ok()).unwrap_or(0),
            hash: label(set, HASH_LABEL),
            pods: state.controlled_by(Resource::Pods, set).collect(),
        };
        let of_record = |record: &'a Ref| {
            // A StatefulSet's pods name their revision, and a DaemonSet's share its label.
            let hash =
                if object.key.resource == Resource::DaemonSets { label(record, REVISION_LABEL) } else { record.name() };
            let pods = state.controlled_by(Resource::Pods, object).filter(|pod| label(pod, REVISION_LABEL) == hash);
            Revision { object: record, number: seen::any(record).revision, hash, pods: pods.collect() }
        };
        let sets = state.controlled_by(Resource::ReplicaSets, object).map(of_set);
        let mut revisions: Vec<_> =
            sets.chain(state.controlled_by(Resource::ControllerRevisions, object).map(of_record)).collect();
        revisions.sort_by_key(|revision| Reverse(revision.number));
        let policy = policy_of(object.name(), state.in_namespace(Resource::RolloutPolicies, object.namespace()));
        let policy = policy.filter(|_| object.key.resource == Resource::Deployments).map(|it| &Policy::of(it).status);
        Self { object, state, policy, revisions }
    }

    /// Complete only once the policy, too, has said so.
    pub fn outcome(&self) -> Outcome {
        let is_releasing = |policy: &Status| policy.phase == Phase::Progressing || policy.candidate().is_some();
        match Outcome::of(self.object) {
            Outcome::Complete if Counts::of(self.object).wanted > 0 && self.policy.is_some_and(is_releasing) => {
                Outcome::Rolling
            }
            outcome => outcome,
        }
    }

    /// As kubectl takes it, such as `deployment/web`.
    pub(crate) fn name(&self) -> String {
        format!("{}/{}", self.object.kind.to_lowercase(), self.object.name())
    }

    pub(crate) fn kubectl(&self, arguments: impl std::fmt::Display) -> String {
        format!("`kubectl -n {} {arguments}`", self.object.namespace())
    }

    /// Those of the newest revision first.
    pub(crate) fn pods(&self) -> impl Iterator<Item = &'a Ref> {
        self.revisions.iter().flat_map(|revision| revision.pods.iter().copied())
    }

    pub(crate) fn progress(&self) -> String {
        let Counts { wanted, updated, available, .. } = Counts::of(self.object);
        format!("{updated} of {wanted} pods updated, {available} available")
    }
}
