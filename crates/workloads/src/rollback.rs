//! `muster.dev/rollback: auto`: returns a failed rollout to the last revision that worked.
//!
//! That revision carries a label. A rollback makes it the target, and the target is never rolled back to itself, so
//! there is no loop.

use muster_model::pod::Health;
use muster_model::well_known::HASH_LABEL;
use muster_model::{Object, Plan, Ref, Text, World};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{config, template};

const ROLLBACK: &str = "muster.dev/rollback";
const LAST_GOOD: &str = "muster.dev/last-good";
const CHANGE_CAUSE: &str = "kubernetes.io/change-cause";

/// An app may well crash once or twice while something it needs is starting.
const HOPELESS_RESTARTS: i64 = 3;

fn is_asked_for(workload: &Object) -> bool {
    workload.meta.annotations.get(ROLLBACK) == Some("auto")
}

pub fn is_on(workload: &Object, world: &World) -> bool {
    world.behaviour.auto_rollback && is_asked_for(workload)
}

pub fn is_last_good(revision: &Object) -> bool {
    revision.meta.labels.get(LAST_GOOD).is_some()
}

/// Whether `revision` must outlast the history limit.
pub fn is_kept(workload: &Object, revision: &Object) -> bool {
    is_asked_for(workload) && is_last_good(revision)
}

/// Moves the label to `good`; or takes it off, so that it cannot go stale while rollback is off.
pub fn mark_good<'a>(revisions: impl IntoIterator<Item = &'a Ref>, good: Option<&Ref>, plan: &mut Plan) {
    if let Some(good) = good.filter(|good| !is_last_good(good)) {
        plan.patch(good, json!({"metadata": {"labels": {LAST_GOOD: "true"}}}));
    }
    for revision in revisions {
        if is_last_good(revision) && good.is_none_or(|good| good.key != revision.key) {
            plan.patch(revision, json!({"metadata": {"labels": {LAST_GOOD: null}}}));
        }
    }
}

/// Puts back the template and the change cause of `good`, whose revision number is `number`.
pub fn restore(workload: &Ref, good: &Object, number: i64, cause: &str, plan: &mut Plan) {
    let mut template = template::decode(good);
    remove(&mut template, "/metadata/labels", HASH_LABEL);
    config::drop_unwanted_pins(workload, &mut template);
    let mut replacement = workload.to_value();
    // `good` differs only in config that is no longer versioned, so there is nothing to return to.
    if replacement["spec"]["template"] == template {
        return;
    }
    replacement["spec"]["template"] = template;
    match good.meta.annotations.get(CHANGE_CAUSE) {
        Some(change_cause) => template::mark(&mut replacement, "annotations", CHANGE_CAUSE, change_cause),
        None => remove(&mut replacement, "/metadata/annotations", CHANGE_CAUSE),
    }
    plan.update(workload, replacement);
    plan.warning(workload, "RolledBack", format!("Rolled back to revision {number}: {cause}"));
}

fn remove(object: &mut Value, map: &str, key: &str) {
    if let Some(entries) = object.pointer_mut(map).and_then(Value::as_object_mut) {
        entries.remove(key);
    }
}

/// Why waiting for this pod is pointless, if it is.
pub fn hopeless(pod: &Object) -> Option<String> {
    if pod.meta.is_deleting() || Health::of(pod).is_ready() {
        return None;
    }
    let PodStatus { init_container_statuses, container_statuses } = &pod.view::<Pod>().status;
    let fault = init_container_statuses.iter().chain(container_statuses).find_map(Container::fault)?;
    Some(format!("pod {}: {fault}", pod.name()))
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Pod {
    status: PodStatus,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PodStatus {
    init_container_statuses: Vec<Container>,
    container_statuses: Vec<Container>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Container {
    name: Text,
    image: Text,
    restart_count: i64,
    state: ContainerState,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ContainerState {
    waiting: Waiting,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Waiting {
    reason: Text,
    message: String,
}

impl Container {
    fn fault(&self) -> Option<String> {
        let Waiting { reason, message } = &self.state.waiting;
        // A registry that is down or slow may come back; one that denies knowing the image has answered.
        let is_unknown = || {
            let message = message.to_lowercase().replace('_', " ");
            ["not found", "manifest unknown", "name unknown"].iter().any(|answer| message.contains(answer))
        };
        let no_image = || format!("there is no image {} ({reason})", self.image);
        match reason.as_str() {
            "InvalidImageName" | "ErrImageNeverPull" => Some(no_image()),
            "ErrImagePull" | "ImagePullBackOff" if is_unknown() => Some(no_image()),
            "CrashLoopBackOff" if self.restart_count >= HOPELESS_RESTARTS => {
                Some(format!("container {} keeps crashing ({} restarts)", self.name, self.restart_count))
            }
            _ => None,
        }
    }
}
