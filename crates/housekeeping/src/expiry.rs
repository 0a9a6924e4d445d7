//! Bounds what would otherwise pile up: events, and pods that have ended.

use std::collections::BTreeMap;
use std::time::Duration;

use muster_model::pod::Health;
use muster_model::{Change, Controller, Key, Object, Plan, Ref, Resource, Revision, Time, World};
use serde::Deserialize;

pub(crate) struct Expiry {
    name: &'static str,
    resource: Resource,
    counts: fn(&Object) -> bool,
    most: usize,
    lifetime: Option<Duration>,
    /// In the order of their last writes.
    objects: BTreeMap<Revision, Ref>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Seen {
    last_timestamp: Option<Time>,
    series: Option<Series>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Series {
    last_observed_time: Option<Time>,
}

/// A time in the future is some client's mistake, and must not hold up all that was written after it.
fn last_seen(object: &Object, now: Time) -> Time {
    let seen = object.parse::<Seen>();
    let times = seen.last_timestamp.into_iter().chain(seen.series.and_then(|series| series.last_observed_time));
    times.filter(|time| *time <= now).fold(object.meta.created, Time::max)
}

impl Expiry {
    pub fn of_events() -> Self {
        let (most, lifetime) = (10_000, Some(Duration::from_secs(3600)));
        Self {
            name: "event-expiry",
            resource: Resource::Events,
            counts: |_| true,
            most,
            lifetime,
            objects: BTreeMap::new(),
        }
    }

    pub fn of_ended_pods() -> Self {
        let (name, counts) = ("pod-garbage-collector", |pod: &Object| Health::of(pod).has_ended());
        Self { name, resource: Resource::Pods, counts, most: 12_500, lifetime: None, objects: BTreeMap::new() }
    }
}

impl Controller for Expiry {
    fn name(&self) -> &'static str {
        self.name
    }

    fn notice(&mut self, change: &Change, _: &World, wake: &mut Vec<Key>) {
        if *change.resource() != self.resource {
            return;
        }
        let oldest = self.objects.keys().next().copied();
        if let Some(before) = &change.before {
            self.objects.remove(&before.meta.resource_version);
        }
        if let Some(after) = change.after().filter(|after| !after.meta.is_deleting() && (self.counts)(after)) {
            self.objects.insert(change.revision(), after.clone());
        }
        if self.objects.len() > self.most || self.objects.keys().next().copied() != oldest {
            wake.push(Key::new(self.resource.clone(), "", ""));
        }
    }

    /// In a busy cluster, thousands more would be written before its turn came.
    fn is_pressed(&self) -> bool {
        self.objects.len() >= self.most + Plan::BATCH
    }

    fn plan(&mut self, _: &Key, world: &World) -> Plan {
        let mut plan = Plan::default();
        let excess = self.objects.len().saturating_sub(self.most);
        for (index, object) in self.objects.values().enumerate().take(Plan::BATCH) {
            if index >= excess {
                let end = self.lifetime.map(|lifetime| last_seen(object, world.now) + lifetime);
                if end.is_none_or(|end| end > world.now) {
                    plan.wake_at = end;
                    break;
                }
            }
            plan.delete(object);
        }
        plan
    }
}
