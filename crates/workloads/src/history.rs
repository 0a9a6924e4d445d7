//! The ControllerRevisions of a StatefulSet or a DaemonSet.

use muster_model::well_known::REVISION_LABEL;
use muster_model::{Object, Plan, Ref, Resource, State};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};

use crate::template::{self, Digest};
use crate::{config, rollback};

#[derive(Default, Deserialize)]
#[serde(default)]
struct Revision {
    revision: i64,
    #[serde(rename = "data", deserialize_with = "template_in_patch")]
    template: Digest,
}

/// No schema checks a revision's data, and a workload may adopt any revision that its selector matches.
fn template_in_patch<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Digest, D::Error> {
    #[derive(Deserialize)]
    struct Patch {
        spec: Spec,
    }
    #[derive(Deserialize)]
    struct Spec {
        template: Digest,
    }
    let patch = serde_json::from_str::<Patch>(Box::<RawValue>::deserialize(deserializer)?.get());
    Ok(patch.map(|patch| patch.spec.template).unwrap_or_default())
}

pub fn number(revision: &Object) -> i64 {
    revision.view::<Revision>().revision
}

pub struct History<'a> {
    owner: &'a Ref,
    /// Oldest first.
    pub revisions: Vec<&'a Ref>,
}

pub enum Latest<'a> {
    Stored(&'a Ref),
    /// The plan creates or renumbers it.
    Planned,
    /// Another object has its name.
    Collision,
}

impl<'a> History<'a> {
    pub fn of(owner: &'a Ref, state: &'a State) -> Self {
        let mut revisions: Vec<&Ref> = state.controlled_by(Resource::ControllerRevisions, owner).collect();
        revisions.sort_by_key(|revision| (number(revision), revision.meta.created));
        Self { owner, revisions }
    }

    pub fn templates(&self) -> Vec<&'a Digest> {
        self.revisions.iter().map(|revision| &revision.view::<Revision>().template).collect()
    }

    pub fn named(&self, name: &str) -> Option<&'a Ref> {
        self.revisions.iter().copied().find(|revision| revision.name() == name)
    }

    pub fn holding(&self, template: &Digest) -> Option<&'a Ref> {
        self.revisions.iter().copied().rfind(|revision| revision.view::<Revision>().template.hash == template.hash)
    }

    /// Sees to it that the latest revision holds the owner's template.
    pub fn record(&self, template: &Digest, collisions: i64, state: &State, plan: &mut Plan) -> Latest<'a> {
        let highest = self.revisions.last().map_or(0, |revision| number(revision));
        let next = highest.saturating_add(1);
        match self.holding(template) {
            Some(revision) if number(revision) == highest => return Latest::Stored(revision),
            Some(revision) => plan.patch(revision, json!({"revision": next})),
            None => {
                let hash = template.suffix(collisions);
                let name = template::derived_name(self.owner.name(), &hash);
                if state.find(Resource::ControllerRevisions, self.owner.namespace(), &name).is_some() {
                    return Latest::Collision;
                }
                plan.create(Resource::ControllerRevisions, self.new_revision(&name, &hash, next));
            }
        }
        Latest::Planned
    }

    /// Its data is the patch that `kubectl rollout undo` sends.
    fn new_revision(&self, name: &str, hash: &str, number: i64) -> Value {
        let mut template = template::decode(self.owner);
        let inherited = self.owner.meta.annotations.iter().filter(|(key, _)| *key != config::SEEN);
        let mut revision = json!({"revision": number, "metadata": {
            "name": name,
            "namespace": self.owner.namespace(),
            "labels": template["metadata"]["labels"],
            "annotations": inherited.map(|(key, value)| (key.into(), value.into())).collect::<Map<String, Value>>(),
            "ownerReferences": [self.owner.as_controller()],
        }});
        let is_stateful = self.owner.key.resource == Resource::StatefulSets;
        template::mark(
            &mut revision,
            "labels",
            if is_stateful { "controller.kubernetes.io/hash" } else { REVISION_LABEL },
            hash,
        );
        template["$patch"] = "replace".into();
        revision["data"] = json!({"spec": {"template": template}});
        revision
    }

    /// Deletes the oldest of the revisions that are not in use, past `limit`.
    pub fn prune(&self, limit: Option<i64>, in_use: impl Fn(&Object) -> bool, plan: &mut Plan) {
        let Some(limit) = limit.and_then(|limit| usize::try_from(limit).ok()) else { return };
        let unused = self.revisions.iter().rev().filter(|revision| !revision.meta.is_deleting() && !in_use(revision));
        for revision in unused.skip(limit).filter(|revision| !rollback::is_kept(self.owner, revision)).take(Plan::BATCH)
        {
            plan.delete(revision);
        }
    }
}
