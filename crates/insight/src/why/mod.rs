//! The root cause of a stuck workload, and what to do about it.

mod pods;

use std::fmt::{self, Display};

use muster_delivery::policy::{Phase, Reason, Status};
use muster_model::{Condition, Resource, pod};

use crate::workload::{Counts, Outcome, Workload};
use crate::{plain, seen};

/// Pods of one workload mostly fail alike, and each costs a search of the events.
const MOST_PODS_EXAMINED: usize = 30;
const LONGEST_QUOTE: usize = 400;

#[derive(Debug, PartialEq, Eq)]
pub struct Finding {
    pub cause: String,
    /// Empty if there is nothing to do.
    pub fix: String,
}

impl Finding {
    fn new(cause: impl AsRef<str>, fix: impl AsRef<str>) -> Self {
        let sentence = |text: &str| {
            let mut text = plain(text).trim_end_matches('.').to_owned();
            text.get_mut(..1).into_iter().for_each(str::make_ascii_uppercase);
            if text.is_empty() { text } else { text + "." }
        };
        Self { cause: sentence(cause.as_ref()), fix: sentence(fix.as_ref()) }
    }
}

impl Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}{}", self.cause, if self.fix.is_empty() { "" } else { " " }, self.fix)
    }
}

/// A message of the cluster's, cut to a readable length.
fn quote(message: &str) -> String {
    let message = message.trim().trim_end_matches(['.', ':']);
    match message.floor_char_boundary(LONGEST_QUOTE) {
        end if end < message.len() => format!("{}…", &message[..end]),
        _ => message.into(),
    }
}

/// The advice of the first entry whose words the message has. Names in quotes are the user's, and do not count.
fn advice<'a>(message: &str, entries: &[(&str, &'a str)]) -> Option<&'a str> {
    let message = message.split('"').step_by(2).collect::<String>().to_lowercase();
    entries.iter().find(|(words, _)| message.contains(words)).map(|(_, advice)| *advice)
}

pub fn why(workload: &Workload) -> Finding {
    obstacle(workload).unwrap_or_else(|| {
        let (name, progress) = (workload.name(), workload.progress());
        let min_ready = seen::any(workload.object).spec.min_ready_seconds;
        match workload.outcome() {
            Outcome::Complete => Finding::new(format!("Nothing holds up {name}: {progress}"), ""),
            Outcome::Failed(message) => Finding::new(
                quote(&message),
                format!("Go back with {}", workload.kubectl(format!("rollout undo {name}"))),
            ),
            Outcome::Rolling if min_ready > 0 => Finding::new(
                format!("Nothing is failing: {progress}, and a pod counts {min_ready} s after it is ready"),
                "Wait, or lower minReadySeconds",
            ),
            Outcome::Rolling => Finding::new(
                format!("Nothing is failing so far: {progress}"),
                format!("Follow it with `muster watch {name}`"),
            ),
        }
    })
}

/// Faults come before what a user chose, since lifting a pause would not mend them.
pub(crate) fn obstacle(workload: &Workload) -> Option<Finding> {
    let policy = workload.policy;
    let suspects = || workload.pods().filter(|pod| pod.meta.is_deleting() || !pod::Health::of(pod).is_ready());
    let is_short = workload.outcome() != Outcome::Complete;
    let examine = |look: fn(&Workload, &muster_model::Ref) -> Option<Finding>| {
        suspects().filter(|_| is_short).take(MOST_PODS_EXAMINED).find_map(|pod| look(workload, pod))
    };
    (policy.filter(|policy| policy.phase == Phase::Aborted).and_then(|policy| of_policy(workload, policy)))
        .or_else(|| refused_creation(workload))
        .or_else(|| examine(pods::fault))
        .or_else(|| held_back(workload))
        .or_else(|| policy.and_then(|policy| of_policy(workload, policy)))
        .or_else(|| blocked_drain(workload))
        .or_else(|| examine(pods::delay))
}

fn of_policy(workload: &Workload, policy: &Status) -> Option<Finding> {
    let (name, namespace, message) = (workload.name(), workload.object.namespace(), quote(&policy.message));
    let promote = format!("`muster promote {name} -n {namespace}`");
    let at_step =
        |doing: &str| format!("The release is at step {} with {}% of the traffic, {doing}", policy.step, policy.weight);
    Some(match policy.reason {
        Reason::Aborted => Finding::new(
            message,
            format!("Release a fixed version, or run {}", workload.kubectl(format!("rollout undo {name}"))),
        ),
        Reason::AwaitingApproval => {
            Finding::new(at_step("waiting for approval"), format!("Run {promote}, or `muster abort` to go back"))
        }
        Reason::AwaitingTime => Finding::new(at_step(&message), format!("{promote} ends the pause early")),
        Reason::AwaitingData => Finding::new(
            at_step(&message),
            format!(
                "Requests count only on a Service port with appProtocol http, or through an Ingress or a Gateway; {promote} goes on without the data"
            ),
        ),
        Reason::AwaitingJob => {
            Finding::new(at_step(&message), format!("See {}", workload.kubectl("describe rolloutpolicy,job")))
        }
        _ if policy.phase == Phase::Invalid => {
            Finding::new(format!("Its RolloutPolicy cannot work: {message}"), "Correct that, or delete the policy")
        }
        _ => return None,
    })
}

/// Said only where the strategy keeps the old pods, which may be what takes the room.
fn budget_hint(workload: &Workload) -> &'static str {
    let Counts { wanted, existing, updated, .. } = Counts::of(workload.object);
    let limit = &seen::any(workload.object).spec.strategy.rolling_update.max_unavailable;
    if existing <= updated {
        ""
    } else if workload.policy.is_some_and(|policy| policy.candidate().is_some()) {
        "; a RolloutPolicy needs room for both revisions in full"
    } else if limit.as_ref().is_some_and(|limit| limit.of_rounded_down(wanted) == 0) {
        "; or set maxUnavailable to 1, since the rollout's budget lets no old pod make room first"
    } else {
        ""
    }
}

fn refused_creation(workload: &Workload) -> Option<Finding> {
    let (object, counts) = (workload.object, Counts::of(workload.object));
    let message = match object.key.resource {
        Resource::Deployments => {
            let of_sets = workload.revisions.iter().find_map(|it| seen::condition(it.object, "ReplicaFailure"));
            let own = seen::condition(object, "Progressing").filter(|it| it.reason == "ReplicaSetCreateError");
            &of_sets.filter(|it| it.holds()).or(own)?.message
        }
        // An event outlives its cause, so it counts only while a pod is missing and no other explains that.
        _ if counts.existing < counts.wanted && counts.available >= counts.existing => {
            &seen::event(object, workload.state, |event| event.reason == "FailedCreate")?.message
        }
        _ => return None,
    };
    let entries = [
        ("exceeded quota", "Raise the ResourceQuota, or lower the replicas or their requests"),
        ("failed quota", "Give every container the requests and limits that the ResourceQuota names"),
        ("service account", "Create the ServiceAccount, or correct serviceAccountName"),
        ("priorityclass", "Create the PriorityClass, or correct priorityClassName"),
        ("podsecurity", "Change the pod's securityContext to meet the namespace's level"),
        ("usage per", "Bring the requests and limits within the LimitRange"),
    ];
    let fix = advice(message, &entries).unwrap_or("Change the pod template, or the rule that refuses it");
    let hint = if message.contains("exceeded quota") { budget_hint(workload) } else { "" };
    let reason = message.split_once("is forbidden: ").map_or(message.as_str(), |(_, reason)| reason);
    Some(Finding::new(format!("New pods are refused: {}", quote(reason)), format!("{fix}{hint}")))
}

fn held_back(workload: &Workload) -> Option<Finding> {
    let (spec, name) = (&seen::any(workload.object).spec, workload.name());
    let Counts { existing, updated, .. } = Counts::of(workload.object);
    let (old, partition) = (existing - updated, spec.update_strategy.rolling_update.partition);
    if spec.paused {
        let resume = workload.kubectl(format!("rollout resume {name}"));
        Some(Finding::new(format!("The Deployment is paused, with {}", workload.progress()), format!("Run {resume}")))
    } else if old > 0 && spec.update_strategy.r#type == "OnDelete" {
        let cause = format!("The update strategy is OnDelete, so {old} of the pods keep their old revision");
        Some(Finding::new(cause, "Delete them, or set updateStrategy.type to RollingUpdate"))
    } else if old > 0 && old <= partition {
        let cause = format!("The partition of {partition} keeps {old} of the pods at their old revision");
        Some(Finding::new(cause, "Lower updateStrategy.rollingUpdate.partition"))
    } else {
        None
    }
}

/// A disruption budget holds up no rollout, but it does keep pods on a node that is being drained.
fn blocked_drain(workload: &Workload) -> Option<Finding> {
    let state = workload.state;
    let is_cordoned =
        |node: &str| state.find(Resource::Nodes, "", node).is_some_and(|it| seen::any(it).spec.unschedulable);
    let pod = workload.pods().find(|pod| pod::is_active(pod) && is_cordoned(&pod.node))?;
    let budget = state.in_namespace(Resource::PodDisruptionBudgets, pod.namespace()).find(|budget| {
        let seen::Any { spec, status, .. } = seen::any(budget);
        spec.selector.matches(&pod.meta.labels) && status.disruptions_allowed == 0
    })?;
    let seen::Status { current_healthy, desired_healthy, .. } = seen::any(budget).status;
    let cause = format!(
        "Pod {} cannot be evicted from the cordoned node {}: PodDisruptionBudget {} needs {desired_healthy} healthy pods and has {current_healthy}",
        pod.name(),
        pod.node,
        budget.name(),
    );
    Some(Finding::new(cause, "Add a replica, or loosen the budget"))
}

fn is_lost(workload: &Workload, node: &str) -> bool {
    let ready = workload.state.find(Resource::Nodes, "", node).and_then(|node| seen::condition(node, "Ready"));
    ready.is_some_and(|ready| !Condition::holds(ready))
}
