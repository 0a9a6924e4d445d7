//! The claims of a StatefulSet's pods, and who owns them under the retention policy.

use muster_model::{Key, Object, Owner, Plan, Ref, Resource, State, Text};
use serde::Deserialize;
use serde_json::{Value, json};

use super::StatefulSet;
use crate::ownership::set_owners;
use crate::template;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct ClaimTemplate {
    metadata: Named,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Named {
    name: Text,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Retention {
    when_deleted: Text,
    when_scaled: Text,
}

/// The claims of one pod, which need not exist.
pub struct Storage<'a> {
    pub set: &'a Ref,
    pub pod_name: &'a str,
    pub state: &'a State,
}

impl Storage<'_> {
    /// The name of each template, and the key of its claim.
    fn claims(&self) -> impl Iterator<Item = (&str, Key)> {
        StatefulSet::of(self.set).spec.volume_claim_templates.iter().map(|template| {
            let name = template.metadata.name.as_str();
            (name, self.set.key.sibling(Resource::PersistentVolumeClaims, format!("{name}-{}", self.pod_name)))
        })
    }

    fn stored(&self) -> impl Iterator<Item = &Ref> {
        self.claims().filter_map(|(_, key)| self.state.get(&key))
    }

    fn is_pod(&self, owner: &Owner) -> bool {
        owner.kind == "Pod" && owner.name == self.pod_name
    }

    /// Whether a claim is on its way out with an earlier pod or set of this name. A new pod must wait for a new claim.
    pub fn is_being_removed(&self) -> bool {
        let is_earlier_set = |owner: &Owner| {
            owner.kind == self.set.kind && owner.name == self.set.name() && owner.uid != self.set.meta.uid
        };
        let is_gone = |owner: &Owner| self.is_pod(owner) || is_earlier_set(owner);
        self.stored().any(|claim| claim.meta.is_deleting() || claim.meta.controller().is_some_and(is_gone))
    }

    pub fn create_missing(&self, plan: &mut Plan) {
        for (index, (_, key)) in self.claims().enumerate().filter(|(_, (_, key))| self.state.get(key).is_none()) {
            let mut spec = self.set.to_value()["spec"].take();
            let mut template = spec["volumeClaimTemplates"][index].take();
            for (label, value) in spec["selector"]["matchLabels"].as_object().into_iter().flatten() {
                template::mark(&mut template, "labels", label, value.clone());
            }
            let mut claim = json!({"metadata": template["metadata"].take(), "spec": template["spec"].take()});
            claim["metadata"]["name"] = key.name.as_str().into();
            claim["metadata"]["namespace"] = key.namespace.as_str().into();
            claim["metadata"]["ownerReferences"] = json!(Vec::from_iter(self.owner(None)));
            plan.create(Resource::PersistentVolumeClaims, claim);
            let (pod, set) = (self.pod_name, self.set.name());
            plan.normal(
                self.set,
                "SuccessfulCreate",
                format!("create Claim {} Pod {pod} in StatefulSet {set} success", key.name),
            );
        }
    }

    /// The claims take the place of any volumes of the same names.
    pub fn mount_in(&self, pod: &mut Value) {
        let claimed =
            |(name, key): (&str, Key)| json!({"name": name, "persistentVolumeClaim": {"claimName": key.name}});
        let mut volumes: Vec<Value> = self.claims().map(claimed).collect();
        let own = pod["spec"]["volumes"].as_array().into_iter().flatten();
        volumes.extend(own.filter(|volume| self.claims().all(|(name, _)| volume["name"] != name)).cloned());
        pod["spec"]["volumes"] = volumes.into();
    }

    fn owner(&self, surplus_pod: Option<&Object>) -> Option<Owner> {
        let Retention { when_deleted, when_scaled } =
            &StatefulSet::of(self.set).spec.persistent_volume_claim_retention_policy;
        match surplus_pod {
            Some(pod) if when_scaled == "Delete" => Some(pod.as_controller()),
            _ => (when_deleted == "Delete").then(|| self.set.as_controller()),
        }
    }

    /// Makes the claims go with the pod, if a scale-down is to remove it; with the set; or with nothing.
    pub fn follow_policy(&self, surplus_pod: Option<&Object>, plan: &mut Plan) {
        let is_ours = |owner: &Owner| owner.uid == self.set.meta.uid || self.is_pod(owner);
        for claim in self.stored().filter(|claim| claim.meta.controller().is_none_or(is_ours)) {
            let wanted = self.owner(surplus_pod);
            if !claim.meta.owners.iter().filter(|owner| is_ours(owner)).eq(&wanted) {
                let others = claim.meta.owners.iter().filter(|owner| !is_ours(owner)).cloned();
                set_owners(claim, others.chain(wanted).collect(), plan);
            }
        }
    }
}
