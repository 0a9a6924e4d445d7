//! The built-in provisioner: a volume is a folder on one node, which makes and removes it.

use muster_model::well_known::HOSTNAME_LABEL;
use muster_model::{Object, Plan, Ref, Resource, State};
use serde_json::json;

use super::objects::DEFAULT_CLASS;
use super::{BOUND_BY_CONTROLLER, Claim, Class, PROVISIONED_BY, VOLUME_PROTECTION, claim_reference};

pub const CLASS: &str = "local";
pub const PROVISIONER: &str = "muster.dev/local";
/// On a Node: where it keeps the folders.
pub const VOLUMES_PATH: &str = "muster.dev/volumes-path";
/// On a volume: the node that has its folder.
const NODE: &str = "muster.dev/node";
pub const FOLDER_FINALIZER: &str = "muster.dev/local-folder";
/// On the class, while it leaves the default to another.
const STANDING_BY: &str = "muster.dev/standby-default";
/// For nodes that only pretend to run pods.
const NOMINAL_PATH: &str = "/var/lib/muster/volumes";

pub fn is_own_class(class: &Object) -> bool {
    class.name() == CLASS && Class::of(class).provisioner == PROVISIONER
}

pub fn has_made(volume: &Object) -> bool {
    volume.meta.annotations.get(PROVISIONED_BY) == Some(PROVISIONER)
}

/// Keeps `local` the default class while there is no other, unless the user has said that it should not be.
pub fn plan_class(state: &State, plan: &mut Plan) {
    let has_rival = Class::default_in(state).is_some_and(|class| !is_own_class(class));
    match state.find(Resource::StorageClasses, "", CLASS) {
        None if !has_rival => plan.create(
            Resource::StorageClasses,
            json!({
                "metadata": {"name": CLASS, "annotations": {DEFAULT_CLASS: "true"}},
                "allowVolumeExpansion": true,
                "provisioner": PROVISIONER, "reclaimPolicy": "Delete", "volumeBindingMode": "WaitForFirstConsumer",
            }),
        ),
        Some(class) if is_own_class(class) => {
            let annotations = if has_rival && class.meta.annotations.get(DEFAULT_CLASS) == Some("true") {
                json!({DEFAULT_CLASS: "false", STANDING_BY: "true"})
            } else if !has_rival && class.meta.annotations.get(STANDING_BY).is_some() {
                json!({DEFAULT_CLASS: "true", STANDING_BY: null})
            } else {
                return;
            };
            plan.patch(class, json!({"metadata": {"annotations": annotations}}));
        }
        _ => {}
    }
}

pub fn provision(claim: &Ref, class: &Object, node: &Object, plan: &mut Plan) {
    let asked = &Claim::of(claim).spec;
    let unsupported = [
        (asked.volume_mode == "Block", "spec.volumeMode Block"),
        (asked.selector.is_some(), "spec.selector"),
        (asked.data_source.is_some() || asked.data_source_ref.is_some(), "spec.dataSource"),
    ];
    if let Some((_, field)) = unsupported.iter().find(|(is_set, _)| *is_set) {
        let message = format!("{PROVISIONER} makes empty folders, and does not support {field}");
        return plan.warning(claim, "ProvisioningFailed", message);
    }
    let name = format!("pvc-{}", claim.meta.uid);
    let folder = node.meta.annotations.get(VOLUMES_PATH).unwrap_or(NOMINAL_PATH);
    let term = match node.meta.labels.get(HOSTNAME_LABEL) {
        Some(host) => json!({"matchExpressions": [{"key": HOSTNAME_LABEL, "operator": "In", "values": [host]}]}),
        None => json!({"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node.name()]}]}),
    };
    let volume = json!({
        "metadata": {
            "name": name,
            "annotations": {PROVISIONED_BY: PROVISIONER, BOUND_BY_CONTROLLER: "yes", NODE: node.name()},
            "finalizers": [VOLUME_PROTECTION, FOLDER_FINALIZER],
        },
        "spec": {
            "accessModes": asked.access_modes,
            "capacity": {"storage": Claim::of(claim).size()},
            "claimRef": claim_reference(claim),
            "hostPath": {"path": format!("{folder}/{name}"), "type": "DirectoryOrCreate"},
            "nodeAffinity": {"required": {"nodeSelectorTerms": [term]}},
            "persistentVolumeReclaimPolicy": Class::of(class).reclaim_policy.as_deref().unwrap_or("Delete"),
            "storageClassName": class.name(),
        },
    });
    plan.create(Resource::PersistentVolumes, volume);
    plan.normal(claim, "ProvisioningSucceeded", format!("Successfully provisioned volume {name}"));
}

/// Whether there is a node that will remove the volume's folder.
pub fn has_keeper(volume: &Object, state: &State) -> bool {
    let node = volume.meta.annotations.get(NODE).and_then(|name| state.find(Resource::Nodes, "", name));
    node.is_some_and(|node| node.meta.annotations.get(VOLUMES_PATH).is_some())
}
