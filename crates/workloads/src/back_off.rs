//! Slows the replacement of pods that fail as soon as they are made.

use std::collections::BTreeMap;
use std::time::Duration;

use muster_model::pod::{self, Health};
use muster_model::{Change, Condition, Key, Object, Resource, Text, Time, World};
use serde::Deserialize;

use crate::ownership::controller_of;

/// A pod that lasts this long was not part of a hot loop.
const AT_ONCE: Duration = Duration::from_secs(10);
const FIRST_DELAY: Duration = Duration::from_secs(1);
const LONGEST_DELAY: Duration = Duration::from_secs(300);
/// A streak ends when nothing has failed for this long after its last delay.
const FORGOTTEN_AFTER: Duration = Duration::from_secs(60);

/// A restart forgets the streaks, which costs one early attempt each.
pub struct BackOff {
    owners: Resource,
    /// By workload, and then by node for a DaemonSet, whose pods fail node by node.
    streaks: BTreeMap<Key, BTreeMap<Text, Streak>>,
}

struct Streak {
    delay: Duration,
    until: Time,
}

impl BackOff {
    pub fn new(owners: Resource) -> Self {
        Self { owners, streaks: BTreeMap::new() }
    }

    pub fn notice(&mut self, change: &Change, world: &World) {
        let Some(before) = &change.before else { return };
        if *change.resource() == self.owners {
            // An edit may be the cure, so it gets a prompt attempt.
            if change.after().is_none_or(|after| after.meta.generation != before.meta.generation) {
                self.streaks.remove(change.key());
            }
        } else if *change.resource() == Resource::Pods
            && let Some(owner) = controller_of(&self.owners, before, world.state)
            && failed_at_once(before, &change.object, world.now)
        {
            let node = if self.owners == Resource::DaemonSets { before.node.clone() } else { Text::default() };
            self.strike(owner.key.clone(), node, world.now);
        }
    }

    /// Pods that fail together count once, so rounds of failures wait 1 s, 2 s, 4 s and so on.
    fn strike(&mut self, owner: Key, node: Text, now: Time) {
        let streaks = self.streaks.entry(owner).or_default();
        streaks.retain(|_, streak| now.since(streak.until) < FORGOTTEN_AFTER);
        let delay = match streaks.get(&node) {
            Some(streak) if now < streak.until => return,
            Some(streak) => (streak.delay * 2).min(LONGEST_DELAY),
            None => FIRST_DELAY,
        };
        streaks.insert(node, Streak { delay, until: now + delay });
    }

    /// When `owner` may make pods again, if not now. Only a DaemonSet names a node.
    pub fn holds_until(&self, owner: &Key, node: &str, now: Time) -> Option<Time> {
        Some(self.streaks.get(owner)?.get(node)?.until).filter(|until| *until > now)
    }
}

fn failed_at_once(before: &Object, after: &Object, now: Time) -> bool {
    let thrown_off = || {
        !Health::of(before).is_ready()
            && Condition::find(&after.parse_status::<Status>().conditions, "DisruptionTarget").is_some()
    };
    now.since(before.meta.created) < AT_ONCE
        && pod::is_active(before)
        && if after.meta.is_deleting() { thrown_off() } else { Health::of(after).has_ended() }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    conditions: Vec<Condition>,
}

#[cfg(test)]
mod tests {
    use muster_model::Ledger;
    use serde_json::json;

    use super::*;

    #[test]
    fn a_pod_that_fails_after_its_owner_has_gone_starts_no_streak() {
        let (mut back_off, mut ledger) = (BackOff::new(Resource::ReplicaSets), Ledger::default());
        let set = json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "metadata": {"name": "web", "uid": "1"}});
        let set = ledger.put(Resource::ReplicaSets, set);
        let pod = |name| json!({"metadata": {"name": name, "ownerReferences": [set.as_controller()]}});
        let [first, second] = ["a", "b"].map(|name| ledger.put(Resource::Pods, pod(name)));
        let mut streaks_after = |failing, ledger: &mut Ledger| {
            ledger.put_status(failing, &muster_model::encoded(&json!({"phase": "Failed"})));
            for change in ledger.take_changes() {
                back_off.notice(&change, &World::new(ledger.state(), Time::EPOCH));
            }
            back_off.streaks.len()
        };
        assert_eq!(streaks_after(&first, &mut ledger), 1);
        ledger.remove(&set);
        assert_eq!(streaks_after(&second, &mut ledger), 0);
    }
}
