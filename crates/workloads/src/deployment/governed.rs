//! A Deployment under a RolloutPolicy: what the policy may know of it, and what the policy's status asks of it.

use muster_delivery::policy::{Phase, Policy, Status};
use muster_delivery::{Set, Target};
use muster_model::well_known::HASH_LABEL;
use muster_model::{Change, Key, Object, Ref, Resource, State};

use super::Deployment;
use super::sets::{Sets, revision};
use crate::replica_set::ReplicaSet;

pub fn hash(set: &Object) -> &str {
    set.meta.labels.get(HASH_LABEL).unwrap_or_default()
}

pub fn survey<'a>(deployment: &'a Ref, state: &'a State) -> Target<'a> {
    let (view, sets) = (Deployment::of(deployment), Sets::of(deployment, state));
    let describe = |object: &'a Ref| {
        let ReplicaSet { spec, status } = ReplicaSet::of(object);
        let available = status.available_replicas.min(spec.replicas);
        Set { object, hash: hash(object), revision: revision(object), available }
    };
    Target {
        replicas: view.spec.replicas,
        floor: view.budget().floor(),
        is_paused: view.spec.paused,
        recreates: view.recreates(),
        pod_labels: &view.spec.template.labels,
        sets: sets.all().map(describe).collect(),
        latest: sets.new.map(|set| hash(set)),
    }
}

pub fn steered_by(change: &Change) -> Option<Key> {
    let is_policy = *change.resource() == Resource::RolloutPolicies;
    is_policy.then(|| change.key().sibling(Resource::Deployments, Policy::of(&change.object).spec.deployment.clone()))
}

/// The status of the policy that governs, unless that has yet to learn that it no longer can.
pub fn policy<'a>(deployment: &Object, sets: &[&Ref], state: &'a State) -> Option<&'a Status> {
    let status = muster_delivery::governing(deployment, state)?;
    (!Deployment::of(deployment).recreates() && sets.iter().any(|set| hash(set) == status.stable)).then_some(status)
}

impl<'a> Sets<'a> {
    /// In the order of [`Self::all`], and then 0 for a set that is yet to be made.
    pub fn sizes_by_policy(&self) -> Option<Vec<i64>> {
        let (policy, replicas) = (self.policy?, Deployment::of(self.deployment).spec.replicas);
        let sizes = self.all().map(|set| policy.size_of(hash(set), ReplicaSet::of(set).spec.replicas, replicas));
        Some(sizes.chain([0]).collect())
    }

    pub fn stable(&self) -> Option<&'a Ref> {
        self.policy.and_then(|policy| self.all().find(|set| hash(set) == policy.stable))
    }

    /// The old sets that count in the status. One that only stands by for an undo must not keep the rollout open.
    pub fn counted_old(&self) -> impl Iterator<Item = &'a Ref> {
        let kept = self.policy.filter(|policy| policy.phase != Phase::Progressing).and_then(Status::kept);
        self.old.iter().copied().filter(move |set| Some(hash(set)) != kept)
    }

    pub fn aborted_because(&self) -> Option<&'a str> {
        self.policy?.abort_of(hash(self.new?))
    }

    pub fn is_held_by_policy(&self) -> bool {
        let release = self.policy.filter(|policy| policy.phase == Phase::Paused).and_then(Status::candidate);
        let is_of_new = release.zip(self.new).is_some_and(|(release, new)| release.pod_template_hash == hash(new));
        is_of_new && Deployment::of(self.deployment).spec.replicas > 0
    }
}
