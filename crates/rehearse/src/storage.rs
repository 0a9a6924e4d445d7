//! Stands in for a cluster's storage drivers: a claim that waits for one gets a volume that every node can reach.

use muster_model::{Change, Controller, Key, Object, Plan, Resource, World};
use muster_placement::volumes::AWAITED_PROVISIONER;
use serde_json::{Value, json};

use crate::json::text;

pub const PROVISIONER: &str = "muster.dev/rehearsal";

pub fn volume_for(claim: &Object, name: &str) -> Value {
    let asked = &claim.to_value()["spec"];
    let spec = json!({
        "accessModes": asked["accessModes"],
        "capacity": {"storage": asked["resources"]["requests"]["storage"]},
        "claimRef": claim.reference(),
        "csi": {"driver": "rehearsal.muster.dev", "volumeHandle": name},
        "persistentVolumeReclaimPolicy": "Retain",
        "storageClassName": text(&asked["storageClassName"]),
        "volumeMode": asked["volumeMode"].as_str().unwrap_or("Filesystem"),
    });
    json!({"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": name}, "spec": spec})
}

pub struct Provisioner;

impl Controller for Provisioner {
    fn name(&self) -> &'static str {
        PROVISIONER
    }

    fn notice(&mut self, change: &Change, _world: &World, wake: &mut Vec<Key>) {
        if *change.resource() == Resource::PersistentVolumeClaims
            && change.object.meta.annotations.get(AWAITED_PROVISIONER).is_some()
        {
            wake.push(change.key().clone());
        }
    }

    fn plan(&mut self, key: &Key, world: &World) -> Plan {
        let mut plan = Plan::default();
        let Some(claim) = world.state.get(key) else { return plan };
        let name = format!("pvc-{}", claim.meta.uid);
        if claim.to_value()["spec"]["volumeName"].is_null()
            && world.state.find(Resource::PersistentVolumes, "", &name).is_none()
        {
            plan.create(Resource::PersistentVolumes, volume_for(claim, &name));
        }
        plan
    }
}
