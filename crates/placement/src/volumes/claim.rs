//! Finds each claim a volume.

use muster_model::{Plan, Ref, Resource, State, Time, World};
use serde_json::json;

use super::volume::set_phase;
use super::{BOUND_BY_CONTROLLER, CLAIM_PROTECTION, Claim, Class, SELECTED_NODE, Stock, Volume, local, reservation};
use crate::status::StatusEdit;

const BIND_COMPLETED: &str = "pv.kubernetes.io/bind-completed";
/// On a claim: the provisioner that it waits for.
pub const AWAITED_PROVISIONER: &str = "volume.kubernetes.io/storage-provisioner";
const LEGACY_PROVISIONER: &str = "volume.beta.kubernetes.io/storage-provisioner";

/// `users` are the pods that name the claim.
pub fn plan(claim: &Ref, users: &[&Ref], stock: &Stock, world: &World, plan: &mut Plan) {
    // A pod that has stopped may be waiting, in a foreground deletion, for its own claim to go.
    let holds = |pod: &&Ref| {
        let waits_for_it = claim.is_controlled_by(pod) && pod.meta.deletion_grace_period_seconds == Some(0);
        !pod.node.is_empty() && !waits_for_it
    };
    if claim.meta.is_deleting() {
        if !users.iter().any(holds) {
            plan.set_finalizer(claim, CLAIM_PROTECTION, false);
        }
        return;
    }
    plan.set_finalizer(claim, CLAIM_PROTECTION, true);
    if Claim::of(claim).spec.volume_name.is_empty() {
        find_volume(claim, users, stock, world, plan);
    } else {
        follow_named_volume(claim, world, plan);
    }
}

fn find_volume(claim: &Ref, users: &[&Ref], stock: &Stock, world: &World, plan: &mut Plan) {
    let state = world.state;
    let class = Class::of_claim(claim, state);
    let waits = class.is_some_and(|class| Class::of(class).waits_for_pod());
    let suiting = stock.suiting(claim, state);
    if let Some(volume) = suiting.first().filter(|volume| !waits || Volume::of(volume).is_reserved_for(claim)) {
        return bind(claim, volume, world.now, plan);
    }
    match (Claim::class_name(claim), class, Class::default_in(state)) {
        (_, Some(class), _) => provision(claim, class, users, state, plan),
        (None, _, Some(default)) => plan.patch(claim, json!({"spec": {"storageClassName": default.name()}})),
        (None | Some(""), ..) => {
            let message = "no persistent volumes available for this claim and no storage class is set";
            plan.normal(claim, "FailedBinding", message);
        }
        (Some(name), ..) => {
            plan.warning(claim, "ProvisioningFailed", format!("storageclass.storage.k8s.io {name:?} not found"));
        }
    }
}

fn provision(claim: &Ref, class: &Ref, users: &[&Ref], state: &State, plan: &mut Plan) {
    let (settings, selected) = (Class::of(class), claim.meta.annotations.get(SELECTED_NODE));
    let is_local = settings.provisioner == local::PROVISIONER;
    let node = selected.and_then(|name| state.find(Resource::Nodes, "", name));
    if selected.is_some() && node.is_none() {
        return plan.patch(claim, json!({"metadata": {"annotations": {SELECTED_NODE: null}}}));
    }
    if is_local {
        // A pod that names its own node never meets the scheduler.
        let node = node.or_else(|| users.iter().find_map(|pod| state.find(Resource::Nodes, "", &pod.node)));
        let mut able = state
            .all(Resource::Nodes)
            .filter(|node| node.meta.annotations.get(local::VOLUMES_PATH).is_some() && settings.provisions_on(node));
        if let Some(node) = node.or_else(|| if settings.waits_for_pod() { None } else { able.next() }) {
            return local::provision(claim, class, node, plan);
        }
    }
    if settings.waits_for_pod() && selected.is_none() {
        match users {
            [] => plan.normal(claim, "WaitForFirstConsumer", "waiting for first consumer to be created before binding"),
            [pod, ..] => {
                plan.normal(claim, "WaitForPodScheduled", format!("waiting for pod {} to be scheduled", pod.name()))
            }
        }
    } else if is_local {
        plan.warning(claim, "ProvisioningFailed", "no node that the class allows keeps local volumes");
    } else if !settings.provisions() {
        plan.warning(claim, "ProvisioningFailed", "no volume plugin matched name: kubernetes.io/no-provisioner");
    } else if claim.meta.annotations.get(AWAITED_PROVISIONER) != Some(&settings.provisioner) {
        let name = &settings.provisioner;
        plan.patch(claim, json!({"metadata": {"annotations": {AWAITED_PROVISIONER: name, LEGACY_PROVISIONER: name}}}));
        let message = format!(
            "Waiting for a volume to be created either by the external provisioner '{name}' or manually by the system \
             administrator."
        );
        plan.normal(claim, "ExternalProvisioning", message);
    }
}

fn follow_named_volume(claim: &Ref, world: &World, plan: &mut Plan) {
    let name = &Claim::of(claim).spec.volume_name;
    let was_bound = claim.meta.annotations.get(BIND_COMPLETED).is_some();
    let Some(volume) = world.state.find(Resource::PersistentVolumes, "", name) else {
        if was_bound {
            lose(claim, "ClaimLost", "Bound claim has lost its PersistentVolume. Data on the volume is lost!", plan);
        }
        return;
    };
    let is_free = Volume::of(volume).spec.claim_ref.is_none();
    let other_class = Volume::class_name(volume) != Claim::class_name(claim).unwrap_or_default();
    let mismatch = Volume::shortcoming(volume, claim).or(other_class.then_some("storageClassName does not match"));
    if let Some(why) = mismatch.filter(|_| is_free && !was_bound) {
        plan.warning(claim, "VolumeMismatch", format!("Cannot bind to requested volume {name:?}: {why}"));
    } else if is_free || Volume::of(volume).is_reserved_for(claim) {
        bind(claim, volume, world.now, plan);
    } else if was_bound {
        lose(claim, "ClaimMisbound", "Two claims are bound to the same volume, this one is bound incorrectly", plan);
    } else {
        plan.warning(claim, "FailedBinding", format!("volume {name:?} already bound to a different claim."));
    }
}

fn lose(claim: &Ref, reason: &'static str, message: &str, plan: &mut Plan) {
    if Claim::of(claim).status.phase != "Lost" {
        plan.status(claim, json!({"phase": "Lost"}));
        plan.warning(claim, reason, message);
    }
}

/// Takes whichever of the four steps are still missing. The volume goes first, so no other claim can get it.
fn bind(claim: &Ref, volume: &Ref, now: Time, plan: &mut Plan) {
    let (asked, offered) = (Claim::of(claim), &Volume::of(volume).spec);
    if offered.claim_ref.as_ref().is_none_or(|named| named.uid.is_empty()) {
        plan.patch(volume, reservation(volume, claim));
    }
    set_phase(volume, "Bound", None, now, plan);
    if asked.spec.volume_name.is_empty() {
        let annotations = json!({BIND_COMPLETED: "yes", BOUND_BY_CONTROLLER: "yes"});
        plan.patch(claim, json!({"metadata": {"annotations": annotations}, "spec": {"volumeName": volume.name()}}));
    } else if claim.meta.annotations.get(BIND_COMPLETED).is_none() {
        plan.patch(claim, json!({"metadata": {"annotations": {BIND_COMPLETED: "yes"}}}));
    }
    let mut status = StatusEdit::of(claim);
    status.set("accessModes", json!(offered.access_modes));
    if asked.status.phase != "Bound" {
        status.set("phase", "Bound");
        status.set("capacity", json!(offered.capacity));
    } else if local::has_made(volume) && asked.size() > Volume::of(volume).size() {
        // A folder has no size, so only the numbers grow.
        plan.patch(volume, json!({"spec": {"capacity": {"storage": asked.size()}}}));
        status.set("capacity", json!({"storage": asked.size()}));
    }
    status.write(claim, plan);
}
