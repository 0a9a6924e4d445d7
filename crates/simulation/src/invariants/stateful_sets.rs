//! One pod for an ordinal, starts and stops in order, and updates only where the strategy allows.

use std::collections::{BTreeMap, BTreeSet};

use muster_model::{Change, ChangeKind, Key, Object, Ref, Resource, Text};

use super::{Moment, check_steps, ensure, started, stopped};
use crate::{Verdict, seen};

#[derive(Default)]
pub struct StatefulSets {
    ever_ready: BTreeSet<Text>,
    /// The last pod of each name, unless it was removed by force, which gives up the guarantee.
    predecessors: BTreeMap<Key, Ref>,
    forced: BTreeSet<Text>,
}

fn ordinal(pod: &Object) -> i64 {
    pod.name().rsplit('-').next().and_then(|digits| digits.parse().ok()).unwrap_or(-1)
}

/// Whether the pods with these ordinals were all available before the plan.
fn all_available(set: &Object, mut ordinals: impl Iterator<Item = i64>, moment: &Moment) -> bool {
    ordinals.all(|ordinal| {
        let pod = moment.before.find(Resource::Pods, set.namespace(), &format!("{}-{ordinal}", set.name()));
        pod.is_some_and(|pod| seen::is_available(pod, set, moment.now))
    })
}

impl StatefulSets {
    pub fn check(&mut self, change: &Change, moment: &Moment) -> Verdict {
        let pod = &change.object;
        if seen::ready_since(pod).is_some() {
            self.ever_ready.insert(pod.meta.uid.clone());
        }
        if change.kind == ChangeKind::Deleted {
            let has_node = moment.state.find(Resource::Nodes, "", &pod.node).is_some();
            if moment.actor == super::USER || !has_node {
                self.forced.insert(pod.meta.uid.clone());
            }
            self.predecessors.insert(pod.key.clone(), pod.clone());
        }
        let Some(set) = seen::owner(pod, moment.state).filter(|_| moment.actor == "statefulset-controller") else {
            return Ok(());
        };
        if started(change).is_some() {
            return self.check_start(pod, set, moment);
        }
        let grace = pod.meta.deletion_grace_period_seconds;
        let Some(pod) = stopped(change) else { return Ok(()) };
        ensure!(pod.node.is_empty() || grace == Some(30), "{} was denied its grace period", pod.key);
        self.check_stop(pod, set, moment)
    }

    fn check_start(&self, pod: &Object, set: &Object, moment: &Moment) -> Verdict {
        let predecessor = self.predecessors.get(&pod.key).filter(|old| !self.forced.contains(&old.meta.uid));
        ensure!(!predecessor.is_some_and(|old| moment.fleet.is_running(old, moment.now)), "{} runs twice", pod.key);
        let spec = seen::spec(set);
        let start = spec.ordinals.start;
        ensure!((start..start + spec.replicas).contains(&ordinal(pod)), "{} is out of range", pod.key);
        let in_order = spec.pod_management_policy == "Parallel" || all_available(set, start..ordinal(pod), moment);
        ensure!(in_order, "{} starts before a lower pod is available", pod.key);
        Ok(())
    }

    fn check_stop(&self, pod: &Object, set: &Ref, moment: &Moment) -> Verdict {
        let (spec, ordinal) = (seen::spec(set), ordinal(pod));
        let (start, end) = (spec.ordinals.start, spec.ordinals.start + spec.replicas);
        let may_update = spec.update_strategy.r#type != "OnDelete"
            && ordinal >= start + spec.update_strategy.rolling_update.partition;
        let rolls_back = set.meta.annotations.get("muster.dev/rollback").is_some() && !seen::is_serving(pod);
        if may_update && (rolls_back || !self.ever_ready.contains(&pod.meta.uid)) {
            return Ok(());
        }
        let is_parallel = spec.pod_management_policy == "Parallel";
        if ordinal >= end && is_parallel {
            return check_steps(set, moment.state);
        }
        if ordinal >= end {
            let highest = seen::pods_of(set, moment.before).into_iter().map(|pod| self::ordinal(pod)).max();
            ensure!(highest == Some(ordinal), "{} stops before a higher pod is gone", pod.key);
        } else {
            ensure!(may_update, "{} is replaced against the update strategy", pod.key);
        }
        let others = (if is_parallel { ordinal } else { start }..end).filter(|other| *other != ordinal);
        ensure!(all_available(set, others, moment), "{} stops while another pod is down", pod.key);
        Ok(())
    }
}

/// No claim is deleted from under a pod that a StatefulSet still wants.
pub fn check_claim(change: &Change, moment: &Moment) -> Verdict {
    let claim = &change.object;
    let pod = moment.state.find(Resource::Pods, claim.namespace(), claim.name().trim_start_matches("data-"));
    let set = pod.filter(|pod| seen::is_active(pod)).and_then(|pod| seen::owner(pod, moment.state));
    let is_kept = change.after().is_some_and(|claim| !claim.meta.is_deleting());
    ensure!(is_kept || set.is_none_or(|set| set.meta.is_deleting()), "{} is deleted while in use", claim.key);
    Ok(())
}
