//! Volumes and configuration.

use muster_model::{Key, Resource, State};
use muster_workloads::{config_sources, versions_config};
use serde_json::Value;

use super::{Examiner, Subject};
use crate::json::{items, text};
use crate::options::Platform;

fn content(key: &Key, state: &State) -> Option<[Value; 2]> {
    let mut object = state.get(key)?.to_value();
    Some([object["data"].take(), object["binaryData"].take()])
}

impl Examiner<'_> {
    pub(super) fn examine_volumes(&mut self, subject: &Subject) {
        let (spec, replicas) = (&subject.template["spec"], subject.rollout.replicas);
        let whole = subject.workload.object.to_value();
        let mounts: Vec<_> =
            items(&spec["containers"]).iter().flat_map(|container| items(&container["volumeMounts"])).collect();
        for (index, volume) in items(&spec["volumes"]).iter().enumerate() {
            let source = &volume["persistentVolumeClaim"];
            let writes = |mount: &&Value| {
                mount["name"] == volume["name"] && mount["readOnly"] != true && mount["subPathExpr"].is_null()
            };
            let is_own = items(&whole["spec"]["volumeClaimTemplates"])
                .iter()
                .any(|own| own["metadata"]["name"] == volume["name"]);
            if source.is_null() || source["readOnly"] == true || is_own || !mounts.iter().any(writes) {
                continue;
            }
            let claim = text(&source["claimName"]);
            let (cause, fix) = if replicas > 1 {
                (
                    format!("All {replicas} replicas write to claim {claim}."),
                    "Give each its own with a StatefulSet's volumeClaimTemplates, or mount it readOnly.",
                )
            } else if replicas == 1
                && subject.workload.is(Resource::Deployments)
                && !subject.workload.spec.strategy.recreates()
            {
                let cause = format!(
                    "In a rollout, the old pod and the new write to claim {claim} at once, or the new waits for a disk that the old holds."
                );
                (cause, "Set strategy: {type: Recreate}, or use a StatefulSet.")
            } else {
                continue;
            };
            self.warn("shared-volume", subject.at(&format!("spec.template.spec.volumes[{index}]")), cause, fix);
        }
    }

    pub(super) fn examine_config(&mut self, subject: &Subject) {
        let (evidence, object) = (self.evidence, subject.workload.object);
        let Some(old) = evidence.before.get(subject.key) else { return };
        let has_reloader = object.meta.annotations.iter().any(|(key, _)| key.contains("reloader.stakater.com/"));
        if versions_config(object, &evidence.platform.behaviour()) {
            return;
        }
        let is_changed = |key: &Key| {
            content(key, evidence.before).zip(content(key, evidence.after)).is_some_and(|(old, new)| old != new)
        };
        for source in config_sources(object).filter(|key| config_sources(old).any(|own| own == *key) && is_changed(key))
        {
            let fix = match evidence.platform {
                Platform::Kubernetes => {
                    "Give each version a name of its own, as kustomize's generators do, so that it is part of the template."
                }
                Platform::Muster => {
                    "Add the annotation muster.dev/config: versioned to the workload, so that it is part of the revision."
                }
            };
            let name = subject.rollout.title();
            if subject.is_revised {
                let cause =
                    format!("It changes in place, so an undo of {name} brings the old pods back with the new content.");
                self.warn("config-not-restored", (&source, "data"), cause, fix);
            } else if !has_reloader && !subject.pods.is_empty() {
                let cause = format!(
                    "It changes, but no pod of {name} restarts. Variables and subPath files stay as they are until one does, and other files help only if the app rereads them."
                );
                self.warn("config-not-reloaded", (&source, "data"), cause, fix);
            }
        }
    }
}
