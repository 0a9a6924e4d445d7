//! Makes the claims of a pod's generic ephemeral volumes. The pod owns them, so they go with it.

use muster_model::{Plan, Ref, Resource, State};
use serde_json::{Value, json};

use super::ClaimUse;

pub fn plan(pod: &Ref, state: &State, plan: &mut Plan) {
    let whole = pod.to_value();
    let volumes = whole["spec"]["volumes"].as_array().into_iter().flatten();
    let templates = volumes.filter_map(|volume| volume.get("ephemeral")).map(|source| &source["volumeClaimTemplate"]);
    for (used, template) in ClaimUse::all_of(pod).iter().filter(|used| used.ephemeral).zip(templates) {
        match state.get(&used.key(pod)) {
            Some(claim) if claim.is_controlled_by(pod) => {}
            Some(_) => plan.warning(pod, "FailedBinding", format!("ephemeral volume: {}", used.not_owned_by(pod))),
            None => plan.create(Resource::PersistentVolumeClaims, claim_for(pod, &used.name, template)),
        }
    }
}

fn claim_for(pod: &Ref, name: &str, template: &Value) -> Value {
    json!({
        "metadata": {
            "namespace": pod.namespace(), "name": name, "ownerReferences": [pod.as_controller()],
            "labels": template["metadata"]["labels"], "annotations": template["metadata"]["annotations"],
        },
        "spec": template["spec"],
    })
}
