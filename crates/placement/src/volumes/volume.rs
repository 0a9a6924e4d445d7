//! A volume's phase, and what becomes of it when its claim is gone.

use muster_model::{Plan, Ref, Time, World};
use serde_json::json;

use super::{BOUND_BY_CONTROLLER, Claim, PROVISIONED_BY, VOLUME_PROTECTION, Volume, local};
use crate::status::StatusEdit;

pub fn plan(volume: &Ref, world: &World, plan: &mut Plan) {
    let (view, now) = (Volume::of(volume), world.now);
    let claim = view.claim_key().and_then(|key| world.state.get(&key)).filter(|claim| view.is_reserved_for(claim));
    let chosen = claim.map(|claim| &Claim::of(claim).spec.volume_name);
    let is_passed_over = chosen.is_some_and(|name| !name.is_empty() && name != volume.name());
    let is_promised = view.spec.claim_ref.as_ref().is_some_and(|named| !named.uid.is_empty());
    if volume.meta.is_deleting() {
        if chosen.is_some_and(|name| name == volume.name()) {
            return;
        }
        if volume.meta.has_finalizer(VOLUME_PROTECTION) {
            plan.set_finalizer(volume, VOLUME_PROTECTION, false);
        } else if !local::has_keeper(volume, world.state) {
            plan.set_finalizer(volume, local::FOLDER_FINALIZER, false);
        }
        return;
    }
    plan.set_finalizer(volume, VOLUME_PROTECTION, true);
    let is_disposable = volume.meta.annotations.get(PROVISIONED_BY).is_some() && view.spec.reclaim_policy == "Delete";
    if !is_promised {
        set_phase(volume, "Available", None, now, plan);
    } else if claim.is_none() || (is_passed_over && is_disposable) {
        reclaim(volume, now, plan);
    } else if is_passed_over {
        // A reservation that the user made stays, without the uid.
        let by_controller = volume.meta.annotations.get(BOUND_BY_CONTROLLER).is_some();
        let claim_ref = if by_controller { json!(null) } else { json!({"uid": null}) };
        let annotations = json!({BOUND_BY_CONTROLLER: null});
        plan.patch(volume, json!({"metadata": {"annotations": annotations}, "spec": {"claimRef": claim_ref}}));
    }
}

fn reclaim(volume: &Ref, now: Time, plan: &mut Plan) {
    let spec = &Volume::of(volume).spec;
    let provisioner = volume.meta.annotations.get(PROVISIONED_BY);
    let (reason, message) = match spec.reclaim_policy.as_str() {
        "Delete" if local::has_made(volume) => {
            set_phase(volume, "Released", None, now, plan);
            return plan.delete(volume);
        }
        "Delete" if provisioner.is_none() && spec.csi.is_none() => {
            ("VolumeFailedDelete", "no provisioner made this volume, so none deletes it")
        }
        "Recycle" => ("VolumeFailedRecycle", "No recycler plugin found for the volume!"),
        // Retained, or its own provisioner's to delete.
        _ => {
            set_phase(volume, "Released", None, now, plan);
            return;
        }
    };
    if set_phase(volume, "Failed", Some(message), now, plan) {
        plan.warning(volume, reason, message);
    }
}

/// Says whether the phase changes.
pub fn set_phase(volume: &Ref, phase: &str, message: Option<&str>, now: Time, plan: &mut Plan) -> bool {
    if Volume::of(volume).status.phase == phase {
        return false;
    }
    let mut status = StatusEdit::of(volume);
    status.set("phase", phase);
    status.set("message", message);
    status.set("lastPhaseTransitionTime", now.to_string());
    status.write(volume, plan)
}
