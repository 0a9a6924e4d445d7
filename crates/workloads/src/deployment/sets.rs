//! A Deployment's ReplicaSets: finding, making, numbering, resizing and pruning them.

use muster_model::pod::Health;
use muster_model::well_known::{HASH_LABEL, REVISION_ANNOTATION};
use muster_model::{Object, Plan, Ref, Resource, State};
use serde_json::{Map, Value, json};

use super::sizing::{Budget, Set};
use super::{Deployment, governed};
use crate::replica_set::ReplicaSet;
use crate::{config, rollback, template};

const REVISION_HISTORY: &str = "deployment.kubernetes.io/revision-history";
const DESIRED_REPLICAS: &str = "deployment.kubernetes.io/desired-replicas";
const MAX_REPLICAS: &str = "deployment.kubernetes.io/max-replicas";
const NOT_INHERITED: [&str; 5] = [config::SEEN, REVISION_ANNOTATION, REVISION_HISTORY, DESIRED_REPLICAS, MAX_REPLICAS];
const LONGEST_REVISION_HISTORY: usize = 2000;

fn number(object: &Object, annotation: &str) -> Option<i64> {
    object.meta.annotations.get(annotation)?.parse().ok()
}

pub fn revision(object: &Object) -> i64 {
    number(object, REVISION_ANNOTATION).unwrap_or(0)
}

pub struct Sets<'a> {
    pub deployment: &'a Ref,
    /// The set that has the Deployment's template.
    pub new: Option<&'a Ref>,
    /// The others, oldest revision first.
    pub old: Vec<&'a Ref>,
    /// The status of the RolloutPolicy that sizes them, if one does.
    pub policy: Option<&'a muster_delivery::policy::Status>,
}

impl<'a> Sets<'a> {
    pub fn of(deployment: &'a Ref, state: &'a State) -> Self {
        let mut old: Vec<&Ref> = state.controlled_by(Resource::ReplicaSets, deployment).collect();
        old.sort_by_key(|set| (revision(set), set.meta.created));
        let hash = Deployment::of(deployment).spec.template.hash;
        let new = old.iter().rposition(|set| ReplicaSet::of(set).spec.template.hash == hash);
        let policy = governed::policy(deployment, &old, state);
        Self { deployment, new: new.map(|index| old.remove(index)), old, policy }
    }

    pub fn all(&self) -> impl Iterator<Item = &'a Ref> {
        self.old.iter().copied().chain(self.new)
    }

    /// Whether every set's status shows the effect of its current size.
    pub fn are_observed(&self) -> bool {
        self.all().all(|set| ReplicaSet::of(set).status.observed_generation >= set.meta.generation)
    }

    pub fn were_sized_for_another_count(&self, replicas: i64) -> bool {
        let mut active = self.all().filter(|set| ReplicaSet::of(set).spec.replicas > 0);
        active.any(|set| number(set, DESIRED_REPLICAS).is_some_and(|desired| desired != replicas))
    }

    pub fn figures(&self, state: &State) -> Vec<Set> {
        let figures = |set: &Ref| {
            let ReplicaSet { spec, status } = ReplicaSet::of(set);
            Set {
                size: spec.replicas,
                pods: status.replicas,
                available: status.available_replicas.min(spec.replicas),
                occupied: state.controlled_by(Resource::Pods, set).any(|pod| !Health::of(pod).has_ended()),
                sized_under: number(set, MAX_REPLICAS).unwrap_or(0),
            }
        };
        self.all().map(figures).collect()
    }

    /// Gives each set its size, in the order of [`Self::all`], and notes on it what budget that was for.
    pub fn resize(&self, sizes: &[i64], budget: Budget, plan: &mut Plan) {
        for (set, &size) in self.all().zip(sizes) {
            let before = ReplicaSet::of(set).spec.replicas;
            if size != before || (size > 0 && number(set, DESIRED_REPLICAS) != Some(budget.replicas)) {
                plan.patch(set, json!({"metadata": {"annotations": sized_for(budget)}, "spec": {"replicas": size}}));
                self.announce(set.name(), before, size, plan);
            }
        }
    }

    fn announce(&self, name: &str, before: i64, size: i64, plan: &mut Plan) {
        if size != before {
            let direction = if size > before { "up" } else { "down" };
            let message = format!("Scaled {direction} replica set {name} from {before} to {size}");
            plan.normal(self.deployment, "ScalingReplicaSet", message);
        }
    }

    fn next_revision(&self) -> i64 {
        self.old.last().map_or(0, |set| revision(set)).saturating_add(1)
    }

    fn inherited_annotations(&self) -> impl Iterator<Item = (&'a str, &'a str)> {
        self.deployment.meta.annotations.iter().filter(|(key, _)| !NOT_INHERITED.contains(key))
    }

    /// Creates the set for the Deployment's template, and gives its name; `None` if that name is taken.
    pub fn create(&self, size: i64, budget: Budget, state: &State, plan: &mut Plan) -> Option<String> {
        let (deployment, view) = (self.deployment, Deployment::of(self.deployment));
        let hash = view.spec.template.suffix(view.status.collision_count.unwrap_or(0));
        let name = template::derived_name(deployment.name(), &hash);
        if state.find(Resource::ReplicaSets, deployment.namespace(), &name).is_some() {
            return None;
        }
        let mut template = template::decode(deployment);
        template::mark(&mut template, "labels", HASH_LABEL, hash.as_str());
        let mut selector = deployment.to_value()["spec"]["selector"].take();
        selector["matchLabels"][HASH_LABEL] = hash.into();
        let mut annotations = sized_for(budget);
        annotations.extend(self.inherited_annotations().map(|(key, value)| (key.into(), value.into())));
        annotations.insert(REVISION_ANNOTATION.into(), self.next_revision().to_string().into());
        let metadata = json!({
            "name": name,
            "namespace": deployment.namespace(),
            "labels": template["metadata"]["labels"],
            "annotations": annotations,
            "ownerReferences": [deployment.as_controller()],
        });
        let spec = json!({
            "replicas": size, "minReadySeconds": view.spec.min_ready_seconds, "selector": selector, "template": template,
        });
        plan.create(Resource::ReplicaSets, json!({"metadata": metadata, "spec": spec}));
        self.announce(&name, 0, size, plan);
        Some(name)
    }

    /// Whether the template is back at that of an earlier revision, whose set has yet to be renumbered.
    pub fn is_returning(&self) -> bool {
        self.new.is_some_and(|new| revision(new) < self.next_revision())
    }

    /// Makes the new set the latest revision, and passes on what it takes from the Deployment.
    pub fn refresh(&self, plan: &mut Plan) {
        let Some(new) = self.new else { return };
        let stale = self.inherited_annotations().filter(|(key, value)| new.meta.annotations.get(key) != Some(value));
        let mut annotations: Map<String, Value> = stale.map(|(key, value)| (key.into(), value.into())).collect();
        let latest = revision(new).max(self.next_revision());
        if self.is_returning() {
            annotations.insert(REVISION_ANNOTATION.into(), latest.to_string().into());
            annotations.extend(longer_history(new).map(|history| (REVISION_HISTORY.into(), history.into())));
        }
        let min_ready = Deployment::of(self.deployment).spec.min_ready_seconds;
        if !annotations.is_empty() || ReplicaSet::of(new).spec.min_ready_seconds != min_ready {
            plan.patch(new, json!({"metadata": {"annotations": annotations}, "spec": {"minReadySeconds": min_ready}}));
        }
        if revision(self.deployment) != latest {
            plan.patch(
                self.deployment,
                json!({"metadata": {"annotations": {REVISION_ANNOTATION: latest.to_string()}}}),
            );
        }
    }

    /// Deletes the oldest revisions past the history limit, as far as they are empty.
    pub fn prune(&self, plan: &mut Plan) {
        let Some(limit) = Deployment::of(self.deployment).spec.revision_history_limit else { return };
        let kept = self.old.iter().rev().filter(|set| !set.meta.is_deleting());
        for set in kept.skip(limit).take(Plan::BATCH) {
            let ReplicaSet { spec, status } = ReplicaSet::of(set);
            let is_needed =
                rollback::is_kept(self.deployment, set) || self.stable().is_some_and(|it| it.key == set.key);
            if spec.replicas == 0 && status.replicas == 0 && !is_needed {
                plan.delete(set);
            }
        }
    }
}

fn sized_for(budget: Budget) -> Map<String, Value> {
    let entries = [(DESIRED_REPLICAS, budget.replicas), (MAX_REPLICAS, budget.replicas + budget.surge)];
    entries.into_iter().map(|(key, count)| (key.into(), count.to_string().into())).collect()
}

/// The revisions that a set has been, with its current one added and the earliest dropped to fit.
fn longer_history(set: &Object) -> Option<String> {
    let current = set.meta.annotations.get(REVISION_ANNOTATION)?;
    let whole = set.meta.annotations.get(REVISION_HISTORY).map_or(current.into(), |past| format!("{past},{current}"));
    let mut rest = whole.as_str();
    while rest.len() > LONGEST_REVISION_HISTORY {
        rest = rest.split_once(',')?.1;
    }
    Some(rest.into())
}
