//! Binds claims to volumes, provisions local ones, reclaims them, and protects both while they are in use.

mod claim;
mod ephemeral;
pub(crate) mod local;
mod objects;
mod stock;
mod volume;

use std::collections::BTreeSet;

use muster_model::{ApiError, Change, ChangeKind, Controller, Key, Object, Plan, Resource, State, Text, World, Write};
use serde::Deserialize;
use serde_json::{Value, json};

pub use self::claim::AWAITED_PROVISIONER;
pub use self::objects::DEFAULT_CLASS;
pub(crate) use self::objects::{Claim, ClaimUse, Class, PodVolume, Volume};
pub(crate) use self::stock::Stock;
use self::stock::second_halves;

pub(crate) const SELECTED_NODE: &str = "volume.kubernetes.io/selected-node";
pub const CLAIM_PROTECTION: &str = "kubernetes.io/pvc-protection";
pub const VOLUME_PROTECTION: &str = "kubernetes.io/pv-protection";
const BOUND_BY_CONTROLLER: &str = "pv.kubernetes.io/bound-by-controller";
const PROVISIONED_BY: &str = "pv.kubernetes.io/provisioned-by";

#[derive(Default)]
pub(crate) struct Volumes {
    stock: Stock,
    /// Claim and pod name.
    users: BTreeSet<(Key, Text)>,
    /// Claims that are not bound, and volumes that are being deleted: what a new volume, class or node can affect.
    unsettled: BTreeSet<Key>,
}

fn class_key() -> Key {
    Key::new(Resource::StorageClasses, "", local::CLASS)
}

impl Controller for Volumes {
    fn name(&self) -> &'static str {
        "persistentvolume-controller"
    }

    fn notice(&mut self, change: &Change, world: &World, wake: &mut Vec<Key>) {
        let key = change.key();
        match change.resource() {
            Resource::Pods => self.notice_pod(change, world.state, wake),
            Resource::PersistentVolumeClaims => {
                self.track(key, change.after().is_some_and(|claim| Claim::of(claim).status.phase != "Bound"));
                wake.push(key.clone());
                wake.extend(self.stock.naming(key).map(|name| Key::new(Resource::PersistentVolumes, "", name.clone())));
                if change.after().is_none() {
                    wake.extend(self.users_of(key));
                }
            }
            Resource::PersistentVolumes => {
                self.stock.notice(change);
                self.track(key, change.after().is_some_and(|volume| volume.meta.is_deleting()));
                wake.push(key.clone());
                wake.extend(change.sides().filter_map(|volume| Volume::of(volume).claim_key()));
                if change.after().is_some_and(|volume| Volume::of(volume).claim_key().is_none()) {
                    wake.extend(self.unsettled.iter().cloned());
                }
            }
            Resource::StorageClasses => wake.extend([class_key()].into_iter().chain(self.unsettled.iter().cloned())),
            Resource::Namespaces if key.name == "kube-system" => wake.push(class_key()),
            Resource::Nodes => {
                let sides = change.before.as_ref().zip(change.after());
                if sides.is_none_or(|(before, after)| before.meta.annotations != after.meta.annotations) {
                    wake.extend(self.unsettled.iter().cloned());
                }
            }
            _ => {}
        }
    }

    fn plan(&mut self, key: &Key, world: &World) -> Plan {
        let mut plan = Plan::default();
        match (&key.resource, world.state.get(key)) {
            (Resource::StorageClasses, _) => local::plan_class(world.state, &mut plan),
            (Resource::PersistentVolumes, Some(volume)) => volume::plan(volume, world, &mut plan),
            (Resource::PersistentVolumeClaims, Some(claim)) => {
                let users: Vec<_> = self.users_of(key).filter_map(|pod| world.state.get(&pod)).collect();
                claim::plan(claim, &users, &self.stock, world, &mut plan);
            }
            (Resource::Pods, Some(pod)) if !pod.meta.is_deleting() => ephemeral::plan(pod, world.state, &mut plan),
            _ => {}
        }
        plan
    }

    fn refused(&mut self, key: &Key, _write: &Write, error: &ApiError, world: &World) -> Plan {
        let mut plan = Plan::default();
        if let Some(object) = world.state.get(key) {
            plan.warning(object, "FailedBinding", error.message.clone());
        }
        plan
    }
}

impl Volumes {
    fn notice_pod(&mut self, change: &Change, state: &State, wake: &mut Vec<Key>) {
        let pod = &change.object;
        let matters = match change.kind {
            ChangeKind::Added => true,
            ChangeKind::Modified => pod.meta.deletion_grace_period_seconds == Some(0) && !self.users.is_empty(),
            ChangeKind::Deleted => !self.users.is_empty(),
        };
        for used in if matters { ClaimUse::all_of(pod) } else { Vec::new() } {
            let (claim, user) = (used.key(pod), pod.key.name.clone());
            if change.kind == ChangeKind::Deleted {
                self.users.remove(&(claim.clone(), user));
            } else {
                self.users.insert((claim.clone(), user));
                wake.extend(used.ephemeral.then(|| pod.key.clone()));
            }
            wake.extend(state.get(&claim).map(|_| claim.clone()));
        }
    }

    fn users_of(&self, claim: &Key) -> impl Iterator<Item = Key> {
        second_halves(&self.users, claim.clone()).map(|name| claim.sibling(Resource::Pods, name.clone()))
    }

    fn track(&mut self, key: &Key, is_unsettled: bool) {
        if is_unsettled {
            self.unsettled.insert(key.clone());
        } else {
            self.unsettled.remove(key);
        }
    }
}

/// Whether the update of the stored `claim` to `new` asks for more room than its class can give.
pub fn outgrows_class(claim: &Object, new: &Value, state: &State) -> bool {
    let grows = Claim::deserialize(new).is_ok_and(|new| new.size() > Claim::of(claim).size());
    grows && !Class::of_claim(claim, state).is_some_and(|class| Class::of(class).allow_volume_expansion)
}

fn claim_reference(claim: &Object) -> Value {
    let mut reference = claim.reference();
    reference["resourceVersion"] = claim.meta.resource_version.to_string().into();
    reference
}

/// The patch that promises `volume` to `claim`.
pub(crate) fn reservation(volume: &Object, claim: &Object) -> Value {
    let mut patch = json!({"spec": {"claimRef": claim_reference(claim)}});
    if Volume::of(volume).spec.claim_ref.is_none() {
        patch["metadata"] = json!({"annotations": {BOUND_BY_CONTROLLER: "yes"}});
    }
    patch
}
