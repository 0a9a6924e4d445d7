//! What is wrong with one pod.

use muster_model::{Condition, Ref};

use super::{Finding, advice, budget_hint, is_lost, quote};
use crate::seen::{self, Detail, Event, Running};
use crate::workload::Workload;

const FOR_NO_NODE: [(&str, &str); 10] = [
    ("insufficient", "Lower the pod's requests, or add a node"),
    ("too many pods", "Add a node, or remove pods"),
    ("persistentvolumeclaim", "Create the claim, or a volume or StorageClass that can bind it"),
    ("anti-affinity", "Add a node, or make the anti-affinity preferred"),
    ("topology spread", "Add a node in the emptier domain, or raise maxSkew"),
    ("free ports", "Drop the hostPort, or add a node"),
    ("affinity", "Correct the nodeSelector or affinity, or label a node to match"),
    ("unschedulable", "Uncordon a node"),
    ("taint", "Add a toleration, or remove the taint"),
    ("volume", "Make room on a node that can reach its volume"),
];

const FOR_NO_IMAGE: [(&str, &str); 7] = [
    ("not found", "Correct the image's name or tag, or push it"),
    ("manifest unknown", "Correct the image's name or tag, or push it"),
    ("name unknown", "Correct the image's name or tag, or push it"),
    ("unauthorized", "Check the name, and give the pod imagePullSecrets for that registry"),
    ("denied", "Check the name, and give the pod imagePullSecrets for that registry"),
    ("invalid", "Correct the image's name"),
    ("never", "Put the image on the node, or change imagePullPolicy"),
];

const FOR_NO_CONFIG: [(&str, &str); 4] = [
    (" key", "Add the key, or correct the reference"),
    ("configmap", "Create the ConfigMap, or correct its name"),
    ("secret", "Create the Secret, or correct its name"),
    ("root", "Set runAsUser to a user other than root"),
];

/// Something that will not pass by waiting.
pub fn fault(workload: &Workload, pod: &Ref) -> Option<Finding> {
    let (seen::Pod { spec, status }, name) = (seen::pod(pod), pod.name());
    if is_lost(workload, &pod.node) {
        let cause = format!("Pod {name} is on node {}, which is not ready", pod.node);
        return Some(Finding::new(cause, "Bring the node back, or delete the Node if the machine is gone for good"));
    } else if pod.meta.is_deleting() {
        let finalizer = pod.meta.finalizers.first()?;
        let cause = format!("Pod {name} cannot go while it has the finalizer {finalizer}");
        return Some(Finding::new(cause, "Check the controller that set it, or remove it"));
    } else if let Some(gate) = spec.scheduling_gates.first() {
        let cause = format!("Pod {name} is held by the scheduling gate {}", gate.name);
        return Some(Finding::new(cause, "Check the controller that should lift it, or remove it"));
    } else if let Some(unplaced) = Condition::find(&status.conditions, "PodScheduled").filter(|it| !it.holds()) {
        // What follows the first sentence is about preemption.
        let reason = unplaced.message.split(". ").next().unwrap_or_default();
        let fix = advice(reason, &FOR_NO_NODE).unwrap_or("Add a node that fits");
        return Some(Finding::new(
            format!("No node can take pod {name}: {}", quote(reason)),
            format!("{fix}{}", budget_hint(workload)),
        ));
    }
    let unready = || status.init_container_statuses.iter().chain(&status.container_statuses).filter(|it| !it.ready);
    unready().find_map(|container| of_container(workload, pod, container)).or_else(|| {
        let has_started = unready().any(|it| it.state.running.is_some() || it.state.terminated.is_some());
        let stops_start = |event: &Event| ["FailedMount", "FailedCreatePodSandBox"].contains(&event.reason.as_str());
        let event = seen::event(pod, workload.state, stops_start).filter(|_| !has_started)?;
        Some(cannot_start(workload, pod, &event.message))
    })
}

fn cannot_start(workload: &Workload, pod: &Ref, message: &str) -> Finding {
    let otherwise =
        format!("Correct the pod template; {} has more", workload.kubectl(format!("describe pod {}", pod.name())));
    let fix = advice(message, &FOR_NO_CONFIG).unwrap_or(&otherwise);
    Finding::new(format!("Pod {} cannot start: {}", pod.name(), quote(message)), fix)
}

fn of_container(workload: &Workload, pod: &Ref, container: &Running) -> Option<Finding> {
    let Running { name, image, state, last_state, restart_count, .. } = container;
    let subject = format!("Container {name} of pod {}", pod.name());
    let event = |reason: &str, starts: &[&str]| {
        seen::event(pod, workload.state, |event| {
            event.reason == reason
                && event.involved_object.field_path.ends_with(&format!("{{{name}}}"))
                && starts.iter().any(|start| event.message.starts_with(start))
        })
    };
    let probe = |event: &Event| {
        let fix = "Check the probe's port, path and delays against the app, and the app's log";
        Finding::new(format!("{subject} fails its probe: {}", quote(&event.message)), fix)
    };
    if let Some(Detail { reason, message, .. }) = &state.waiting {
        if reason.contains("Image") {
            let message = event("Failed", &["Failed to pull"]).map_or(message, |event| &event.message);
            let fix = advice(&message.replace('_', " "), &FOR_NO_IMAGE);
            let trouble = if fix == Some(FOR_NO_IMAGE[0].1) {
                "was not found".into()
            } else {
                format!("cannot be pulled: {}", quote(message))
            };
            let fix = fix.unwrap_or("Check that the node can reach the registry");
            return Some(Finding::new(format!("The image {image} of container {name} {trouble}"), fix));
        } else if reason.ends_with("Error") {
            return Some(cannot_start(workload, pod, message));
        }
    }
    let unready = event("Unhealthy", &["Readiness", "Startup"]).filter(|_| state.running.is_some());
    let ended = state.terminated.as_ref().or(last_state.terminated.as_ref()).filter(|_| unready.is_none());
    let Some(Detail { reason, message, exit_code }) = ended.filter(|it| *restart_count > 0 || it.exit_code != 0) else {
        return unready.map(probe);
    };
    Some(if reason == "OOMKilled" {
        Finding::new(format!("{subject} runs out of memory and is killed"), "Raise its memory limit")
    } else if let Some(event) = event("Unhealthy", &["Liveness", "Startup"]) {
        probe(event)
    } else if reason == "StartError" {
        Finding::new(format!("{subject} cannot run: {}", quote(message)), "Correct its command or its mounts")
    } else {
        let said = if message.is_empty() { String::new() } else { format!(", saying: {}", quote(message)) };
        let logs = workload.kubectl(format!("logs {} -c {name} --previous", pod.name()));
        Finding::new(
            format!("{subject} is in a crash loop: it exits with code {exit_code} (restarts: {restart_count}){said}"),
            format!("Read {logs}"),
        )
    })
}

/// Something that usually passes, and is the answer only if nothing else is.
pub fn delay(workload: &Workload, pod: &Ref) -> Option<Finding> {
    let (status, name) = (&seen::pod(pod).status, pod.name());
    let logs = |container: &Running| {
        format!("If that lasts, read {}", workload.kubectl(format!("logs {name} -c {}", container.name)))
    };
    if pod.meta.is_deleting() {
        return None;
    } else if !status.reason.is_empty() {
        let cause = format!("Pod {name} has failed ({}): {}", status.reason, quote(&status.message));
        return Some(Finding::new(cause, "Check its requests and limits against the node"));
    }
    let is_busy = |container: &&Running| !container.ready && container.state.running.is_some();
    if let Some(init) = status.init_container_statuses.iter().find(is_busy) {
        return Some(Finding::new(format!("Pod {name} waits for its init container {}", init.name), logs(init)));
    } else if let Some(main) = status.container_statuses.iter().find(is_busy) {
        return Some(Finding::new(
            format!("Container {} of pod {name} runs but is not ready yet", main.name),
            logs(main),
        ));
    }
    let gated = Condition::find(&status.conditions, "Ready").filter(|it| it.reason == "ReadinessGatesNotReady")?;
    Some(Finding::new(
        format!("Pod {name} is not ready: {}", quote(&gated.message)),
        "Check the controller behind that gate",
    ))
}
