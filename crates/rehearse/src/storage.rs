//! Stands in for a cluster's storage drivers: a claim that waits for one gets a volume that every node can reach.

use muster_model::{Change, Controller, Key, Plan, Resource, World};
use muster_placement::volumes::AWAITED_PROVISIONER;
use serde_json::json;

pub const PROVISIONER: &str = "muster.dev/rehearsal";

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
        let (name, asked) = (format!("pvc-{}", claim.meta.uid), &claim.to_value()["spec"]);
        if asked["volumeName"].is_null() && world.state.find(Resource::PersistentVolumes, "", &name).is_none() {
            let spec = json!({
                "accessModes": asked["accessModes"],
                "capacity": {"storage": asked["resources"]["requests"]["storage"]},
                "claimRef": claim.reference(),
                "csi": {"driver": "rehearsal.muster.dev", "volumeHandle": name},
                "storageClassName": asked["storageClassName"],
                "volumeMode": asked["volumeMode"],
            });
            plan.create(Resource::PersistentVolumes, json!({"metadata": {"name": name}, "spec": spec}));
        }
        plan
    }
}
