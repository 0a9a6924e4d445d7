//! What only a pod's changes tell, and its stored state does not.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use muster_model::pod::Health;
use muster_model::{Change, Key, Object, Resource, Text, Time};

use crate::ownership::controller_in;

/// Set on each new pod, and taken off when it is first ready.
pub const NEVER_READY: &str = "muster.dev/never-ready";

/// `kubectl delete` looks for the pod and then starts a watch; it hangs if the name comes back in between.
const NAME_REUSE_PAUSE: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Memory {
    /// Uids of pods that were ready, perhaps only between two plans, and still have the annotation.
    turned_ready: BTreeSet<Text>,
    /// Uids of the pods that this controller deleted. No client waits for those.
    dismissed: BTreeSet<Text>,
    resting_names: BTreeMap<Key, Time>,
    /// The same names, in the order in which their rests end.
    rests: VecDeque<(Time, Key)>,
}

impl Memory {
    pub fn notice(&mut self, change: &Change, now: Time) {
        let pod = &change.object;
        let is_stateful = controller_in(&Resource::StatefulSets, pod).is_some();
        if change.after().is_none() || !is_stateful || pod.meta.annotations.get(NEVER_READY).is_none() {
            self.turned_ready.remove(&pod.meta.uid);
        } else if Health::of(pod).is_ready() {
            self.turned_ready.insert(pod.meta.uid.clone());
        }
        while let Some((until, name)) = self.rests.pop_front_if(|(until, _)| *until <= now) {
            if self.resting_names.get(&name) == Some(&until) {
                self.resting_names.remove(&name);
            }
        }
        if self.rests.is_empty() {
            self.rests.shrink_to_fit();
        }
        if change.after().is_none() && !self.dismissed.remove(&pod.meta.uid) && is_stateful {
            self.rests.push_back((now + NAME_REUSE_PAUSE, pod.key.clone()));
            self.resting_names.insert(pod.key.clone(), now + NAME_REUSE_PAUSE);
        }
    }

    pub fn has_turned_ready(&self, pod: &Object) -> bool {
        self.turned_ready.contains(&pod.meta.uid)
    }

    pub fn was_never_ready(&self, pod: &Object) -> bool {
        pod.meta.annotations.get(NEVER_READY).is_some() && !self.has_turned_ready(pod)
    }

    pub fn note_dismissed(&mut self, pod: &Object) {
        self.dismissed.insert(pod.meta.uid.clone());
    }

    pub fn name_rests_until(&self, pod: &Key, now: Time) -> Option<Time> {
        self.resting_names.get(pod).copied().filter(|until| *until > now)
    }
}
