//! What a pod's claims ask of a node.

use muster_model::well_known::ZONE_LABEL;
use muster_model::{Key, Object, Plan, Ref, Resource, State};
use serde_json::json;

use super::filter::{Reason, ensure};
use super::fleet::Fleet;
use super::nodes::Slot;
use super::shape::Tenant;
use crate::volumes::{Claim, Class, SELECTED_NODE, Stock, Volume, reservation};

#[derive(Default)]
pub struct Storage {
    bound: Vec<Bound>,
    /// Claims that wait for their first pod, smallest first.
    unbound: Vec<Unbound>,
}

struct Bound {
    claim: Key,
    volume: Ref,
    sharing: Sharing,
}

#[derive(Clone, Copy, PartialEq)]
enum Sharing {
    OnePod,
    OneNode,
    Free,
}

struct Unbound {
    claim: Ref,
    class: Ref,
    /// The existing volumes that would do, best first.
    volumes: Vec<Ref>,
}

impl Storage {
    /// Fails with a reason that holds for every node.
    pub fn of(tenant: &Tenant, stock: &Stock, state: &State) -> Result<Self, String> {
        let mut storage = Self::default();
        for used in &tenant.claims {
            let (key, name) = (used.key(&tenant.pod), &used.name);
            let Some(claim) = state.get(&key) else {
                return Err(match used.ephemeral {
                    true => {
                        format!("waiting for ephemeral volume controller to create the persistentvolumeclaim {name:?}")
                    }
                    false => format!("persistentvolumeclaim {name:?} not found"),
                });
            };
            if claim.meta.is_deleting() {
                return Err(format!("persistentvolumeclaim {name:?} is being deleted"));
            }
            if used.ephemeral && !claim.is_controlled_by(&tenant.pod) {
                return Err(used.not_owned_by(&tenant.pod));
            }
            let Claim { spec, status } = Claim::of(claim);
            if status.phase == "Bound" || status.phase == "Lost" {
                let volume = state.find(Resource::PersistentVolumes, "", &spec.volume_name);
                let volume = volume.filter(|volume| Volume::of(volume).is_reserved_for(claim)).ok_or_else(|| {
                    format!(
                        "persistentvolumeclaim {name:?} bound to non-existent persistentvolume {:?}",
                        spec.volume_name
                    )
                })?;
                let sharing = match &Volume::of(volume).spec.access_modes[..] {
                    _ if spec.access_modes.iter().any(|mode| mode == "ReadWriteOncePod") => Sharing::OnePod,
                    [only] if only == "ReadWriteOnce" => Sharing::OneNode,
                    _ => Sharing::Free,
                };
                storage.bound.push(Bound { claim: key, volume: volume.clone(), sharing });
                continue;
            }
            let class = Class::of_claim(claim, state).filter(|class| Class::of(class).waits_for_pod());
            let class = class.filter(|_| spec.volume_name.is_empty());
            let class = class.ok_or("pod has unbound immediate PersistentVolumeClaims")?.clone();
            if storage.unbound.iter().all(|other| other.claim.key != key) {
                let volumes = stock.suiting(claim, state).into_iter().cloned().collect();
                storage.unbound.push(Unbound { claim: claim.clone(), class, volumes });
            }
        }
        storage.unbound.sort_by_key(|unbound| Claim::of(&unbound.claim).size());
        Ok(storage)
    }

    pub fn is_bound(&self) -> bool {
        self.unbound.is_empty()
    }

    pub fn check(&self, fleet: &Fleet, slot: Slot) -> Result<(), Reason> {
        let Some(node) = &fleet.nodes.slots[slot].object else { return Ok(()) };
        for Bound { claim, volume, sharing } in &self.bound {
            let users = fleet.claim_users.get(claim);
            ensure(*sharing != Sharing::OnePod || users.is_none(), Reason::ClaimInUse)?;
            ensure(Volume::of(volume).reaches(node), Reason::VolumeAffinity)?;
            let zones = volume.meta.labels.get(ZONE_LABEL).zip(node.meta.labels.get(ZONE_LABEL));
            ensure(zones.is_none_or(|(zones, own)| zones.split("__").any(|zone| zone == own)), Reason::VolumeZone)?;
            let is_free_here = users.is_none_or(|users| users.0.contains_key(&slot));
            ensure(*sharing != Sharing::OneNode || is_free_here, Reason::ClaimElsewhere)?;
        }
        ensure(self.is_bound() || self.assign(node).is_some(), Reason::NoVolume)
    }

    /// For each unbound claim, an existing volume, or `None` to have one made.
    fn assign(&self, node: &Object) -> Option<Vec<Option<&Ref>>> {
        let mut chosen: Vec<Option<&Ref>> = Vec::new();
        for Unbound { claim, class, volumes } in &self.unbound {
            if let Some(selected) = claim.meta.annotations.get(SELECTED_NODE) {
                chosen.push((selected == node.name()).then_some(None)?);
                continue;
            }
            let is_free = |volume: &Ref| chosen.iter().flatten().all(|taken| taken.key != volume.key);
            let volume = volumes.iter().find(|volume| Volume::of(volume).reaches(node) && is_free(volume));
            if volume.is_none() && !Class::of(class).provisions_on(node) {
                return None;
            }
            chosen.push(volume);
        }
        Some(chosen)
    }

    /// Starts the binding of each unbound claim on `node`.
    pub fn reserve(&self, node: &Object, plan: &mut Plan) {
        for (Unbound { claim, .. }, volume) in self.unbound.iter().zip(self.assign(node).unwrap_or_default()) {
            match volume {
                Some(volume) if Volume::of(volume).spec.claim_ref.is_none() => {
                    plan.patch(volume, reservation(volume, claim));
                }
                None if claim.meta.annotations.get(SELECTED_NODE).is_none() => {
                    plan.patch(claim, json!({"metadata": {"annotations": {SELECTED_NODE: node.name()}}}));
                }
                _ => {}
            }
        }
    }
}
