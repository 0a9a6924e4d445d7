//! Why a rollout does not end, and settings that defeat one.

use muster_model::pod::Health;
use muster_model::{Ref, Resource};

use super::{Examiner, Severity, Subject};
use crate::json::{items, text};
use crate::options::{Fault, Platform};
use crate::render::words::{counted, time};
use crate::report::Outcome;
use crate::stage::ROLLED_BACK;
use crate::workload;

const NO_SURGE: &str = "Set maxSurge: 0 and maxUnavailable: 1, so that an old pod makes room first";

/// What the scheduler says of a pod, and whether the pod would fit once others have gone.
fn why_unschedulable(pod: &Ref) -> (String, bool) {
    let value = pod.to_value();
    let condition = items(&value["status"]["conditions"]).iter().find(|own| own["type"] == "PodScheduled");
    let message = condition.map_or("it has a scheduling gate", |own| text(&own["message"]));
    let (why, preemption) = message.split_once(" no new claims to deallocate, preemption: ").unwrap_or((message, ""));
    let lacks_room = preemption.split(", ").any(|reason| !reason.is_empty() && !reason.contains("is not helpful"));
    (why.trim_end_matches('.').into(), lacks_room)
}

impl Subject<'_> {
    /// How many pods it may start before it stops one.
    fn surge(&self) -> i64 {
        if self.is_revised { self.workload.budget().surge } else { 0 }
    }

    /// Whether it starts a pod before it stops one, and may stop none first.
    fn depends_on_surge(&self) -> bool {
        self.surge() > 0 && self.workload.budget().unavailable == 0
    }

    /// What would get a broken version out again.
    fn way_back(&self, platform: Platform) -> &'static str {
        match (&self.key.resource, platform) {
            (Resource::Deployments | Resource::StatefulSets, Platform::Muster) => {
                "Add the annotation muster.dev/rollback: auto, and it returns to the last good version by itself."
            }
            (Resource::Deployments, _) => {
                "Nothing rolls it back by itself: have the pipeline run `kubectl rollout undo` when `rollout status` fails."
            }
            (Resource::StatefulSets, _) => {
                "Nothing rolls it back by itself: give `rollout status` a --timeout, and when that fails, run `kubectl rollout undo` and delete the broken pod."
            }
            _ => {
                "Nothing rolls it back by itself: give `rollout status` a --timeout, and when that fails, run `kubectl rollout undo`."
            }
        }
    }
}

impl Examiner<'_> {
    pub(super) fn examine_rollout(&mut self, subject: &Subject) {
        let warning = |reason| {
            self.evidence.stage.warnings.lock().get(&(subject.key.clone(), reason)).map(|(_, message)| message.clone())
        };
        let (refusal, rollback) = (warning("FailedCreate"), warning(ROLLED_BACK));
        let is_stuck = subject.rollout.outcome == Outcome::Stuck;
        if let Some(message) = rollback {
            let fix = "Mend the new version, and apply it again.";
            return self.error("rolled-back", subject.at("spec.template"), format!("{message}."), fix);
        }
        let count = self.findings.len();
        if let Some(message) = refusal {
            // With all its replicas there and some of them unready, it waits for those and not for more.
            let lacks_pods = (subject.pods.len() as i64) < subject.rollout.replicas
                || (!subject.workload.spec.paused && subject.pods.iter().all(|pod| Health::of(pod).is_ready()));
            self.examine_refusal(subject, &message, is_stuck && lacks_pods);
        }
        if is_stuck {
            self.examine_waiting_pods(subject);
        }
        if is_stuck && self.findings[count..].iter().all(|finding| finding.severity != Severity::Error) {
            self.explain_standstill(subject);
        }
        if self.evidence.recovery.is_some_and(|own| own.after == "undo" && own.seconds.is_none()) {
            self.examine_undo(subject);
        }
    }

    fn examine_refusal(&mut self, subject: &Subject, message: &str, is_stuck: bool) {
        let why = message.split_once("is forbidden: ").map_or(message, |(_, why)| why);
        let surges = subject.surge() > 0;
        let is_cut_short = subject.rollout.max_pods < subject.rollout.replicas + subject.surge();
        if !why.contains("exceeded quota") {
            if is_stuck {
                let fix = "Change the template so that the cluster admits its pods, or create what they name.";
                self.error(
                    "pods-refused",
                    subject.at("spec.template.spec"),
                    format!("Its pods are refused: {why}."),
                    fix,
                );
            }
        } else if surges && if is_stuck { subject.depends_on_surge() } else { is_cut_short } {
            let (severity, effect) = if is_stuck {
                (Severity::Error, "and no old pod may stop first")
            } else {
                (Severity::Warning, "which slows the rollout")
            };
            let fix = format!("{NO_SURGE}; or raise the quota by {}.", counted(subject.surge(), "pod"));
            let cause = format!("A quota has no room for the surge, {effect}: {why}.");
            self.add(severity, "quota-exceeded", subject.at(subject.workload.strategy_field()), cause, fix);
        } else if is_stuck {
            let fix = "Raise the quota, or lower the replicas or what each pod asks for.";
            self.error(
                "quota-exceeded",
                subject.at("spec.replicas"),
                format!("A quota has no room for its pods: {why}."),
                fix,
            );
        }
    }

    fn examine_waiting_pods(&mut self, subject: &Subject) {
        let (unbound, bound): (Vec<&Ref>, Vec<&Ref>) = subject.pods.iter().partition(|pod| pod.node.is_empty());
        if let Some(pod) = unbound.first() {
            let (why, lacks_room) = why_unschedulable(pod);
            let cause = format!("No node can take {}: {why}.", counted(unbound.len(), "waiting pod"));
            let has_old_pods = bound.iter().any(|pod| !self.evidence.stage.app.0.lock().is_new(pod, subject.key));
            if subject.surge() > 0 && has_old_pods {
                let fix = match subject.depends_on_surge() && lacks_room {
                    true => format!("{NO_SURGE}; or add a node that suits the pod."),
                    false => {
                        "Add a node that suits the pod, lower its requests, or make its placement rules preferences."
                            .into()
                    }
                };
                self.error(
                    "surge-unschedulable",
                    subject.at(subject.workload.strategy_field()),
                    format!("{cause} The old pods wait for the new."),
                    fix,
                );
            } else {
                let fix = "Add nodes that suit the pods, lower the replicas or requests, or make the placement rules preferences.";
                self.error("unschedulable", subject.at("spec.template.spec"), cause, fix);
            }
        }
        let is_lost = |pod: &Ref| self.evidence.stage.watch.lost_nodes.contains(&pod.node);
        let unready = bound.iter().filter(|pod| !Health::of(pod).is_ready() && !is_lost(pod)).count();
        let restarts = bound.iter().any(|pod| Health::of(pod).restarts > 0);
        let cause = match self.evidence.options.fault {
            _ if unready == 0 => return,
            Some(Fault::NeverReady) => "never turning ready",
            Some(Fault::BadImage) => "unable to pull the image",
            _ if restarts => "restarting again and again",
            _ if subject.rollout.seconds.is_some() => return,
            _ => "not ready",
        };
        let meanwhile = match subject.rollout.min_serving {
            0 => String::new(),
            serving => format!("; at its lowest it has {serving} of {} serving", subject.rollout.replicas),
        };
        let cause = format!("It stops with {} {cause}{meanwhile}.", counted(unready, "pod"));
        let fix = match self.evidence.options.fault.is_some_and(Fault::breaks_the_app) {
            true if subject.is_revised => subject.way_back(self.evidence.platform),
            true => "Mend the app; there is no earlier version to go back to.",
            false => "Mend the app, or give its probes the time that it needs to start.",
        };
        self.error("pods-not-ready", subject.at("spec.template.spec.containers[0]"), cause, fix);
    }

    fn explain_standstill(&mut self, subject: &Subject) {
        let (spec, lost) = (subject.workload.spec, &self.evidence.stage.watch.lost_nodes);
        let is_lost = |pod: &&Ref| lost.contains(&pod.node);
        if spec.paused {
            let fix = "Remove `paused`, or run `kubectl rollout resume` when it should go on.";
            self.error(
                "paused",
                subject.at("spec.paused"),
                "The rollout is paused, so `rollout status` waits until someone lets it go on.",
                fix,
            );
        } else if let Some(pod) = workload::pods(subject.workload.object, self.evidence.after)
            .filter(is_lost)
            .min_by_key(|pod| pod.meta.is_deleting())
        {
            let (cause, fix) = match pod.meta.is_deleting() {
                true => (
                    "A pod on the dead node is never confirmed gone, so nothing replaces it.",
                    "Once sure that the node is off, taint it node.kubernetes.io/out-of-service, or delete the Node.",
                ),
                false => (
                    "Pods stay on a dead node: none is evicted while most nodes are down, or while it tolerates that.",
                    "Spread the nodes over three zones or more, and bound any toleration of node.kubernetes.io/unreachable.",
                ),
            };
            self.error("pod-not-replaced", subject.at("kind"), cause, fix);
        } else if subject.rollout.seconds.is_some() {
            let deadline = time(spec.progress_deadline_seconds as f64);
            let cause = format!(
                "No pod makes progress for {deadline}, so `rollout status` fails, though the rollout may go on."
            );
            let fix =
                "Raise progressDeadlineSeconds above the time that a pod needs to start, turn available and stop.";
            self.error("progress-deadline", subject.at("spec.progressDeadlineSeconds"), cause, fix);
        } else if self.evidence.stage.drain.is_none() {
            let fix = "Make the pods stay ready: check their probes against --startup.";
            self.error(
                "pods-not-ready",
                subject.at("spec.template"),
                "Its pods never stay ready for long enough, all at once.",
                fix,
            );
        }
    }

    fn examine_undo(&mut self, subject: &Subject) {
        if self.evidence.before.get(subject.key).is_none() {
            let cause = "It is new, so `rollout undo` has nothing to return to.";
            let fix = "Give the version before with --from or --live. To take back a first install, delete it.";
            return self.error("no-history", subject.at("metadata.name"), cause, fix);
        }
        if self.evidence.stage.is_whole(subject.key) {
            return;
        }
        let (cause, fix) = match subject.workload.is(Resource::StatefulSets) {
            true => (
                "An undo does not help: the StatefulSet waits for its broken pod to turn ready before it replaces it.",
                "After the undo, delete the broken pod by hand.",
            ),
            false => (
                "An undo does not bring it back to full strength.",
                "Mend what holds the rollout up: it holds the undo up too.",
            ),
        };
        self.error("undo-stuck", subject.at("spec.template"), cause, fix);
    }

    pub(super) fn examine_settings(&mut self, subject: &Subject) {
        let workload = subject.workload;
        if workload.spec.revision_history_limit == Some(0) {
            let cause = "revisionHistoryLimit is 0, so once a rollout ends, `rollout undo` has nothing to return to.";
            self.warn(
                "no-history",
                subject.at("spec.revisionHistoryLimit"),
                cause,
                "Leave the field out, or set it to 2 or more.",
            );
        }
        if subject.is_revised && !workload.rolls() {
            let cause = "The template changes, but the pods that run keep the old one until someone deletes them.";
            let fix = if workload.is(Resource::ReplicaSets) {
                "Use a Deployment."
            } else {
                "Use the RollingUpdate strategy, or delete the pods one by one."
            };
            self.warn("not-rolled-out", subject.at(workload.strategy_field()), cause, fix);
        }
        let written = &self.evidence.new.manifests[subject.key].value()["spec"]["replicas"];
        if let Some((replicas, autoscaler)) = written.as_i64().zip(subject.autoscaler(self.evidence.after)) {
            let cause = format!(
                "Autoscaler {} sets the replicas, and each apply puts them back to {replicas}, whatever the load.",
                autoscaler.name()
            );
            let fix = match self.evidence.platform {
                Platform::Kubernetes => {
                    "Remove `replicas` from the manifest, and first from the live object's record with `kubectl apply edit-last-applied`."
                }
                Platform::Muster => "Remove `replicas` from the manifest.",
            };
            self.warn("replicas-with-autoscaler", subject.at("spec.replicas"), cause, fix);
        }
    }
}
