//! What a report takes for granted, in words.

use std::collections::{BTreeMap, BTreeSet};

use muster_model::{Key, Resource};

use crate::app::Timing;
use crate::apply::{Applied, KUSTOMIZATION};
use crate::json::{pod_of, text};
use crate::options::Platform;
use crate::rehearsal::Before;
use crate::render::words::{counted, listed, time};
use crate::report::{Rollout, title};
use crate::stage::Stage;
use crate::workload;

pub fn unwell(workloads: &BTreeSet<Key>, stage: &Stage) -> Option<String> {
    let objects = workloads.iter().filter_map(|key| stage.state().get(key));
    let names: Vec<_> = objects.map(|object| title(&object.kind, object.name())).collect();
    (!names.is_empty()).then(|| format!("Not at full strength even before the change: {}.", listed(names)))
}

fn phases(timing: Timing) -> String {
    let [mount, pull, startup, shutdown] =
        [timing.mount, timing.pull, timing.startup, timing.shutdown].map(|own| time(own.as_secs_f64()));
    format!("{mount} to mount, {pull} to pull, {startup} to start up and {shutdown} to shut down")
}

pub fn general(
    before: &Before,
    platform: Platform,
    stage: &Stage,
    new: &Applied,
    rollouts: &[(Key, Rollout)],
) -> Vec<String> {
    let (script, state) = (stage.app.0.lock(), stage.state());
    let mut lines = Vec::new();
    match before {
        Before::Nothing if script.options.fault.is_some_and(|fault| !fault.breaks_the_app()) => {
            lines.push(
                "The manifests already run. For an update, give the version before with --from or --live.".into(),
            );
        }
        Before::Nothing => {
            lines.push("This is a first install. For an update, give the version before with --from or --live.".into())
        }
        Before::Manifests(_) => {}
        Before::Live(live) => {
            let read = [(Resource::Nodes, "node"), (Resource::Pods, "pod")]
                .map(|(resource, noun)| (live.state.count(resource), noun));
            let read = read
                .iter()
                .filter(|(count, noun)| *count > 0 || *noun == "pod")
                .map(|(count, noun)| counted(count, noun));
            let read = Vec::from_iter(read).join(" and ");
            lines.push(format!(
                "The cluster is as it was read, with {read}; a rollout under way ends first, and no node is added."
            ));
            lines.push("Secrets are not read, and are taken to exist and stay the same.".into());
            if !live.unread.is_empty() {
                lines.push(format!(
                    "You may not list these in all of the cluster, so they are left out or invented: {}.",
                    Vec::from_iter(live.unread.iter().map(Resource::plural)).join(", ")
                ));
            }
        }
    }
    let observed: Vec<_> =
        rollouts.iter().filter(|(key, own)| script.observed.contains_key(key) && !own.is_idle()).collect();
    let mut alike = BTreeMap::<String, Vec<String>>::new();
    for (key, rollout) in &observed {
        alike.entry(phases(script.timing(Some(key)))).or_default().push(rollout.title());
    }
    lines.extend(
        alike
            .iter()
            .map(|(phases, titles)| format!("Going by today's pods, one of {} takes {phases}.", listed(titles))),
    );
    if observed.len() < rollouts.iter().filter(|(_, own)| !own.is_idle()).count() {
        let hint = if script.options.startup.is_none() { " Set --startup for real times." } else { "" };
        lines.push(format!("A pod takes {}.{hint}", phases(script.timing(None))));
    }
    match script.options.qps.zip(script.options.pod_qps) {
        Some((qps, pod_qps)) => {
            lines.push(format!("Each workload gets {qps} requests a second, and a pod serves {pod_qps}."))
        }
        None if state.count(Resource::HorizontalPodAutoscalers) > 0 => {
            lines.push("Autoscalers see no load without --qps, and only keep to their bounds.".into())
        }
        None => {}
    }
    if script.options.fault.is_some_and(|fault| fault.breaks_the_app())
        && rollouts.iter().all(|(_, own)| own.timeline.iter().all(|sample| sample.pods.new == 0))
    {
        lines.push("The fault strikes only pods of a new template, and no workload here gets any.".into());
    }
    let others = new
        .manifests
        .iter()
        .filter(|(key, own)| !workload::is_followed(&key.resource) && pod_of(own.value()).is_some());
    let others: Vec<_> = others.map(|(key, own)| title(text(&own.value()["kind"]), &key.name)).collect();
    if !others.is_empty() {
        lines.push(format!("The pods of these take up room, and are left out of the figures: {}.", listed(others)));
    }
    if new.unknown.iter().any(|own| own.value()["kind"] == KUSTOMIZATION) {
        lines.push(
            "A Kustomization is not built. For its patches, pipe the output of kustomize build into -f -.".into(),
        );
    }
    if new.has_webhooks || matches!(before, Before::Live(_)) {
        lines.push("Admission webhooks cannot be called, and are taken to allow everything unchanged.".into());
    }
    let specs = || new.manifests.values().filter_map(|manifest| pod_of(manifest.value())).map(|pod| &pod["spec"]);
    if specs().any(|spec| {
        !spec["readinessGates"].is_null()
            || spec["schedulerName"].as_str().is_some_and(|name| name != "default-scheduler")
    }) {
        lines.push("Readiness gates open at once, and the default scheduler places every pod.".into());
    }
    if state.count(Resource::RolloutPolicies) > 0 {
        lines.push("Under a RolloutPolicy, each approval is given at once, and each check passes.".into());
    }
    if state.count(Resource::PersistentVolumeClaims) > 0 {
        lines.push("Storage drivers make volumes at once, and move them between nodes at once.".into());
    }
    lines.push(format!("The control plane behaves as {} does, and takes no time itself.", platform.name()));
    lines
}
