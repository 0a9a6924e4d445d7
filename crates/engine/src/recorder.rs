//! Turns events into objects. A repeat raises a count, and a flood about one object is thinned.

use std::collections::HashMap;
use std::time::Duration;

use muster_model::{Event, Key, Resource, State, Time, stable_hash};
use serde_json::{Value, json};

/// One source may say this much about one object at once, and then one thing more each `INTERVAL`.
const BURST: u32 = 25;
const INTERVAL: Duration = Duration::from_secs(10);
/// The most objects whose allowance is remembered; forgetting one only lets more events through.
const MAX_TRACKED: usize = 4096;
const MAX_MESSAGE_BYTES: usize = 1024;
/// With a dot and 16 digits more, it is still a valid name.
const MAX_NAME_BYTES: usize = 236;

#[derive(Default)]
pub(crate) struct Recorder {
    /// When each allowance will be whole again.
    refilled_at: HashMap<u64, Time>,
}

impl Recorder {
    pub fn object_for(&mut self, state: &State, source: &str, event: &Event, now: Time) -> Option<Value> {
        let about = &event.about;
        // Warnings have an allowance of their own, so that routine events never crowd them out.
        if !self.allows(stable_hash((source, &about.meta.uid, event.warning)), now) {
            return None;
        }
        let identity = stable_hash((source, &about.meta.uid, &event.field_path, event.reason, &event.message));
        let stem = &about.name()[..about.name().floor_char_boundary(MAX_NAME_BYTES)];
        let namespace = if about.namespace().is_empty() { "default" } else { about.namespace() };
        // kubectl shows the events of one second in the order of their names, so the revision comes first.
        let (start, end) = (format!("{stem}."), format!("{:08x}", identity as u32));
        let key = Key::new(Resource::Events, namespace, format!("{start}{:08x}{end}", state.revision() as u32));
        let earlier = state.starting_at(key.sibling(Resource::Events, &start));
        let mut earlier = earlier.take_while(|own| own.namespace() == namespace && own.name().starts_with(&start));
        if let Some(first) = earlier.find(|own| own.name().len() == key.name.len() && own.name().ends_with(&end)) {
            let mut repeated = first.to_value();
            repeated["count"] = repeated["count"].as_i64().unwrap_or(1).saturating_add(1).min(i32::MAX.into()).into();
            repeated["lastTimestamp"] = json!(now);
            return Some(repeated);
        }

        let mut involved = about.reference();
        involved["resourceVersion"] = about.meta.resource_version.to_string().into();
        if !event.field_path.is_empty() {
            involved["fieldPath"] = event.field_path.as_str().into();
        }
        let now = now.to_string();
        let mut object = json!({
            "apiVersion": "v1", "kind": "Event",
            "metadata": {"namespace": key.namespace, "name": key.name, "creationTimestamp": now},
            "type": if event.warning { "Warning" } else { "Normal" },
            "reason": event.reason,
            "message": event.message[..event.message.floor_char_boundary(MAX_MESSAGE_BYTES)],
            "source": {"component": source},
            "reportingComponent": source, "reportingInstance": "",
            "firstTimestamp": now, "lastTimestamp": now, "eventTime": null, "count": 1,
        });
        object["involvedObject"] = involved;
        Some(object)
    }

    fn allows(&mut self, subject: u64, now: Time) -> bool {
        if self.refilled_at.len() >= MAX_TRACKED {
            // Those that are nearly spent matter most; the rest are single events about single pods.
            self.refilled_at.retain(|_, time| *time > now + INTERVAL * (BURST / 2));
            if self.refilled_at.len() >= MAX_TRACKED / 2 {
                self.refilled_at.clear();
            }
        }
        let refilled_at = self.refilled_at.entry(subject).or_insert(now);
        let after = (*refilled_at).max(now) + INTERVAL;
        let allowed = after <= now + INTERVAL * BURST;
        if allowed {
            *refilled_at = after;
        }
        allowed
    }
}
