//! Makes a copy of a live cluster fit to be played on.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use muster_kinds::Catalog;
use muster_model::pod::Health;
use muster_model::{Condition, Key, Ledger, Object, Resource, State, Text, Time};
use muster_node::simulated;
use muster_node::spec::{Role, Spec};
use muster_services::BALANCER_LABEL;
use serde::Deserialize;
use serde_json::Value;

use crate::app::Timing;
use crate::apply::{MANAGER, do_without_outsiders};
use crate::json::{items, remove, text};
use crate::options::Platform;
use crate::{storage, workload};

/// What to read in all of the cluster. Pods of other namespaces take up room.
pub const CLUSTER_WIDE: [Resource; 9] = [
    Resource::Nodes,
    Resource::Pods,
    Resource::Namespaces,
    Resource::PersistentVolumes,
    Resource::PriorityClasses,
    Resource::RuntimeClasses,
    Resource::StorageClasses,
    Resource::ValidatingAdmissionPolicies,
    Resource::ValidatingAdmissionPolicyBindings,
];

/// What to read in the namespaces of the manifests. Secrets are never read.
pub const NAMESPACED: [Resource; 14] = [
    Resource::Deployments,
    Resource::ReplicaSets,
    Resource::StatefulSets,
    Resource::DaemonSets,
    Resource::ControllerRevisions,
    Resource::ConfigMaps,
    Resource::HorizontalPodAutoscalers,
    Resource::LimitRanges,
    Resource::PersistentVolumeClaims,
    Resource::PodDisruptionBudgets,
    Resource::ResourceQuotas,
    Resource::RolloutPolicies,
    Resource::ServiceAccounts,
    Resource::Services,
];

/// Those who apply whole manifests without server-side apply.
const APPLIERS: [&str; 3] = ["kubectl-client-side-apply", "helm", "argocd-controller"];
/// A pod that is not ready by this age is taken to stay so.
const STARTING_AGE: Duration = Duration::from_secs(120);
/// How many pods of a workload its timing is taken from.
const MOST_OBSERVED: usize = 50;

/// A cluster as it was read.
pub struct Live {
    pub state: State,
    pub platform: Platform,
    pub now: Time,
    /// The resources that the user may not list.
    pub unread: Vec<Resource>,
}

impl Live {
    pub(crate) fn playable(&self, platform: Platform) -> State {
        let catalog = Catalog::built_in();
        let uids: BTreeSet<&str> = self.state.everything().map(|object| object.meta.uid.as_str()).collect();
        let mut ledger = Ledger::default();
        for object in self.state.everything().filter(|object| is_played(object, platform)) {
            let (resource, mut value) = (&object.key.resource, object.to_value());
            // A newer cluster has fields that this version does not know.
            if catalog.stored(resource).is_some_and(|kind| kind.schema().normalize(&mut value).is_err()) {
                continue;
            }
            // The garbage collector would take what belongs to an owner that was not read.
            if let Some(owners) = value.pointer_mut("/metadata/ownerReferences").and_then(Value::as_array_mut) {
                owners.retain(|owner| uids.contains(text(&owner["uid"])));
            }
            // A release would wait for such a node to confirm its routing.
            remove(&mut value, "/metadata/labels", BALANCER_LABEL);
            hand_over_fields(&mut value);
            do_without_outsiders(&mut value);
            if *resource == Resource::Nodes && condition(&value, "Ready").is_some_and(|ready| ready.holds()) {
                value["metadata"]["labels"][simulated::LABEL] = "true".into();
            }
            ledger.put(resource.clone(), value);
            ledger.take_changes();
        }
        // Without its volume, a bound claim would be lost.
        let claims = self.state.all(Resource::PersistentVolumeClaims);
        for claim in claims.filter(|_| self.unread.contains(&Resource::PersistentVolumes)) {
            if let Some(name) = claim.to_value()["spec"]["volumeName"].as_str() {
                ledger.put(Resource::PersistentVolumes, storage::volume_for(claim, name));
            }
        }
        ledger.state().clone()
    }

    /// Where something could not be read: the objects that name what must be invented, such as their nodes and classes.
    pub(crate) fn clues(&self) -> Vec<Value> {
        if self.unread.is_empty() {
            return Vec::new();
        }
        let workloads = workload::all(&self.state);
        let namespaces: BTreeSet<_> = workload::all(&self.state).map(|own| own.namespace()).collect();
        let pods = namespaces.iter().flat_map(|name| self.state.in_namespace(Resource::Pods, name));
        let objects = workloads.chain(pods).chain(self.state.all(Resource::PersistentVolumeClaims));
        objects.map(|object| object.to_value()).collect()
    }

    /// The uids of the pods that are not ready, and not just starting.
    pub(crate) fn broken_pods(&self) -> BTreeSet<Text> {
        let is_broken = |pod: &Object| {
            let health = Health::of(pod);
            !health.is_ready()
                && !pod.node.is_empty()
                && (health.restarts > 0 || self.now.since(pod.meta.created) > STARTING_AGE)
        };
        self.state.all(Resource::Pods).filter(|pod| is_broken(pod)).map(|pod| pod.meta.uid.clone()).collect()
    }

    /// For each workload, the medians over its ready pods.
    pub(crate) fn timings(&self) -> BTreeMap<Key, Timing> {
        let of_workload = |workload: &muster_model::Ref| {
            let seen: Vec<_> =
                workload::pods(workload, &self.state).filter_map(|pod| timing(pod)).take(MOST_OBSERVED).collect();
            let median = |phase: fn(&Timing) -> Duration| {
                let mut times: Vec<_> = seen.iter().map(phase).collect();
                times.sort();
                times.get(times.len() / 2).copied()
            };
            let (startup, pull, mount) =
                (median(|own| own.startup)?, median(|own| own.pull)?, median(|own| own.mount)?);
            Some((workload.key.clone(), Timing { startup, pull, mount, shutdown: Duration::ZERO }))
        };
        workload::all(&self.state).filter_map(of_workload).collect()
    }
}

fn is_played(object: &Object, platform: Platform) -> bool {
    match object.key.resource {
        Resource::Pods => !Health::of(object).has_ended(),
        Resource::RolloutPolicies => platform == Platform::Muster,
        // Parameters are not read, and a policy without its own may refuse everything.
        Resource::ValidatingAdmissionPolicies => object.to_value()["spec"]["paramKind"].is_null(),
        _ => true,
    }
}

fn condition(object: &Value, kind: &str) -> Option<Condition> {
    let found = items(&object["status"]["conditions"]).iter().find(|own| own["type"] == kind)?;
    Condition::deserialize(found).ok()
}

fn timing(pod: &Object) -> Option<Timing> {
    let ready = Health::of(pod).ready_since.filter(|_| Health::of(pod).restarts == 0)?;
    let value = pod.to_value();
    let since = |kind| condition(&value, kind)?.last_transition_time;
    let start_of = |status: &Value| text(&status["state"]["running"]["startedAt"]).parse::<Time>().ok();
    let started = items(&value["status"]["containerStatuses"]).iter().filter_map(start_of).max()?;
    let scheduled = since("PodScheduled").unwrap_or(pod.meta.created);
    // The condition is reported late, at times after the containers have started.
    let mounted = since("PodReadyToStartContainers").unwrap_or(scheduled).min(started);
    let startup = startup(Spec::of(pod), ready.since(started));
    Some(Timing { startup, mount: mounted.since(scheduled), pull: started.since(mounted), shutdown: Duration::ZERO })
}

/// A pod shows when its probe first passed, which is up to a period after it could have. One that was ready after
/// 30 s, with a probe every 10 s, failed at 20 s: it is taken to need 21 s. If the first probe passed, it needs none.
fn startup(spec: &Spec, ready_after: Duration) -> Duration {
    let apps = spec.containers.iter().filter(|container| container.role == Role::App);
    let probes = apps.filter_map(|container| container.startup_probe.as_ref().or(container.readiness_probe.as_ref()));
    let ready_after = ready_after.as_secs() as i64;
    let needs = probes.map(|probe| match ready_after - probe.period_seconds * probe.success_threshold {
        failed_at if failed_at >= probe.initial_delay_seconds => failed_at + 1,
        _ => 0,
    });
    Duration::from_secs(needs.min().unwrap_or(ready_after).max(0).unsigned_abs())
}

/// Makes the rehearsal the one who applied the object last, so that a field which the new manifest drops goes.
fn hand_over_fields(object: &mut Value) {
    let Some(Value::Array(mut managers)) =
        remove(object, "/metadata", "managedFields").filter(|_| object["kind"] != "Pod")
    else {
        return;
    };
    let applies = |entry: &Value| {
        entry["subresource"].is_null() && (entry["operation"] == "Apply" || APPLIERS.contains(&text(&entry["manager"])))
    };
    let applier =
        managers.extract_if(.., |entry| applies(entry)).max_by_key(|entry| entry["fieldsV1"].to_string().len());
    managers.extend(applier.map(|mut entry| {
        (entry["manager"], entry["operation"]) = (MANAGER.into(), "Apply".into());
        entry
    }));
    object["metadata"]["managedFields"] = managers.into();
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_start_up_time_is_the_least_that_explains_the_probes() {
        let needs = |delay: i64, ready_after: u64| {
            let probe = json!({"initialDelaySeconds": delay, "periodSeconds": 10, "successThreshold": 1});
            let pod = Object::encode(
                Resource::Pods,
                json!({"metadata": {}, "spec": {"containers": [{"readinessProbe": probe}]}}),
                0,
            );
            startup(Spec::of(&pod), Duration::from_secs(ready_after)).as_secs()
        };
        assert_eq!([needs(0, 30), needs(0, 1), needs(60, 65), needs(60, 70)], [21, 0, 0, 61]);
    }
}
