//! Why a rollout does not end, and settings that defeat one.

use muster_model::pod::{Health, is_active};
use muster_model::{Ref, Resource};
use muster_placement::autoscaler;

use super::{Examiner, Severity, Subject};
use crate::json::{items, text};
use crate::options::{Fault, Platform};
use crate::render::words::{counted, time};
use crate::report::Outcome;
use crate::stage::ROLLED_BACK;
use crate::workload;

const NO_SURGE: &str = "Set maxSurge: 0 and maxUnavailable: 1, so that an old pod makes room first";

fn why_unschedulable(pod: &Ref) -> Option<String> {
    let value = pod.to_value();
    let condition = items(&value["status"]["conditions"]).iter().find(|own| own["type"] == "PodScheduled")?;
    Some(text(&condition["message"]).split(" preemption:").next()?.trim_end_matches('.').into())
}

impl Subject<'_> {
    /// Whether it starts a pod before it stops one, and may stop none first.
    fn depends_on_surge(&self) -> bool {
        self.is_revised && self.workload.max_surge() > 0 && self.workload.max_unavailable() == 0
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
            self.examine_refusal(subject, &message, is_stuck);
        }
        if is_stuck {
            self.examine_waiting_pods(subject);
        }
        if is_stuck && self.findings.len() == count {
            self.explain_standstill(subject);
        }
        if self.evidence.recovery.is_some_and(|own| own.after == "undo" && own.seconds.is_none()) {
            self.examine_undo(subject);
        }
    }

    fn examine_refusal(&mut self, subject: &Subject, message: &str, is_stuck: bool) {
        let why = message.split_once("is forbidden: ").map_or(message, |(_, why)| why);
        let surges = subject.is_revised && subject.workload.max_surge() > 0;
        let is_cut_short = subject.rollout.max_pods < subject.rollout.replicas + subject.workload.max_surge();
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
            let fix = format!("{NO_SURGE}; or raise the quota by {}.", counted(subject.workload.max_surge(), "pod"));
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
        let pods = workload::pods(subject.workload.object, self.evidence.after).filter(|pod| is_active(pod));
        let (unbound, bound): (Vec<_>, Vec<_>) = pods.partition(|pod| pod.node.is_empty());
        if let Some(pod) = unbound.first() {
            let why = why_unschedulable(pod).unwrap_or_else(|| "it has a scheduling gate".into());
            let cause = format!("No node can take {}: {why}.", counted(unbound.len(), "waiting pod"));
            let last = subject.rollout.timeline.last().map(|sample| sample.pods.old);
            if subject.is_revised && subject.workload.max_surge() > 0 && (last > Some(0) || subject.depends_on_surge())
            {
                let fix = match subject.depends_on_surge() {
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
        let serving = subject.rollout.min_serving;
        let cause = format!(
            "It stops with {} {cause}; at least {serving} of {} keep serving.",
            counted(unready, "pod"),
            subject.rollout.replicas
        );
        let fix = match (subject.is_revised, self.evidence.platform) {
            (false, _) => "Mend the app or its probes.",
            (true, Platform::Kubernetes) => {
                "Nothing rolls it back by itself: have the pipeline run `kubectl rollout undo` when `rollout status` fails."
            }
            (true, Platform::Muster) => {
                "Add the annotation muster.dev/rollback: auto, and it returns to the last good version by itself."
            }
        };
        self.error("pods-not-ready", subject.at("spec.template.spec.containers[0]"), cause, fix);
    }

    fn explain_standstill(&mut self, subject: &Subject) {
        let (spec, lost) = (subject.workload.spec, &self.evidence.stage.watch.lost_nodes);
        if spec.paused {
            let fix = "Remove `paused`, or run `kubectl rollout resume` when it should go on.";
            self.error(
                "paused",
                subject.at("spec.paused"),
                "The rollout is paused, so `rollout status` waits until someone lets it go on.",
                fix,
            );
        } else if workload::pods(subject.workload.object, self.evidence.after).any(|pod| lost.contains(&pod.node)) {
            let fix = "Once sure that the node is off, taint it node.kubernetes.io/out-of-service, or delete the Node.";
            self.error(
                "pod-not-replaced",
                subject.at("kind"),
                "A pod on the dead node is never confirmed gone, so nothing replaces it.",
                fix,
            );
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
        let (workload, object) = (subject.workload, subject.workload.object);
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
        let mut autoscalers = autoscaler::scaling(subject.key, &object.api_version, &object.kind, self.evidence.after);
        if let Some((replicas, autoscaler)) = written.as_i64().zip(autoscalers.next()) {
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
