//! The lifecycle, seen from outside through a simulated node on a virtual clock.

mod ending;
mod restarts;
mod starting;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use muster_model::pod::Health;
use muster_model::{Behaviour, Change, Controller, Key, Ledger, Ref, Resource, Step, Time, World, Write};
use serde_json::{Value, json};

use super::{Conduct, Fleet, Settings};

const START: Time = Time::from_unix_seconds(1_800_000_000);
const SETTINGS: Settings = Settings { nodes: None, leases: false };

fn secs(count: u64) -> Duration {
    Duration::from_secs(count)
}

fn probe(period: u32) -> Value {
    json!({"tcpSocket": {"port": 80}, "periodSeconds": period, "successThreshold": 1, "failureThreshold": 3})
}

fn app(mut fields: Value) -> Value {
    fields["name"] = fields.get("name").cloned().unwrap_or("app".into());
    fields["image"] = "web:1".into();
    fields
}

/// One node, whose pod of interest is named `p`.
struct Bench {
    ledger: Ledger,
    fleet: Fleet,
    controller: Box<dyn Controller>,
    behaviour: Behaviour,
    now: Time,
    timers: BTreeMap<Key, Time>,
    /// Milliseconds since the start, and the event's reason and container.
    events: Vec<(u128, &'static str, String)>,
    status_writes: usize,
}

impl Bench {
    fn with(fleet: Fleet) -> Self {
        let mut ledger = Ledger::default();
        ledger.put(Resource::Nodes, super::node("n", "a"));
        let (controller, behaviour) = (fleet.controller(SETTINGS), Behaviour::MUSTER);
        let (timers, events) = Default::default();
        Self { ledger, fleet, controller, behaviour, now: START, timers, events, status_writes: 0 }
    }

    fn of(conduct: Conduct) -> Self {
        Self::with(Fleet::scripted(move |_| conduct.clone()))
    }

    fn start(mut self, spec: Value) -> Self {
        self.add("p", json!({}), spec);
        self.run_to(0.0);
        self
    }

    fn add(&mut self, name: &str, annotations: Value, mut spec: Value) {
        spec["nodeName"] = "n".into();
        let metadata = json!({"namespace": "t", "name": name, "uid": name, "generation": 1,
                              "labels": {"app": "web"}, "annotations": annotations});
        self.ledger.put(Resource::Pods, json!({"metadata": metadata, "spec": spec, "status": {"phase": "Pending"}}));
    }

    fn find(&self, name: &str) -> Option<Ref> {
        self.ledger.state().find(Resource::Pods, "t", name).cloned()
    }

    fn pod(&self) -> Ref {
        self.find("p").unwrap()
    }

    fn status(&self) -> Value {
        self.pod().to_value()["status"].take()
    }

    fn app(&self) -> Value {
        self.status()["containerStatuses"][0].take()
    }

    fn is_ready(&self) -> bool {
        Health::of(&self.pod()).is_ready()
    }

    fn times_of(&self, reason: &str) -> Vec<u128> {
        self.events.iter().filter(|event| event.1 == reason).map(|event| event.0).collect()
    }

    fn edit(&mut self, change: impl FnOnce(&mut Value)) {
        let mut pod = self.pod().to_value();
        pod["metadata"]["generation"] = (self.pod().meta.generation + 1).into();
        change(&mut pod);
        self.ledger.put(Resource::Pods, pod);
        self.settle();
    }

    fn delete(&mut self, grace: i64) {
        let deadline = self.now.plus_seconds(grace);
        self.edit(|pod| {
            pod["metadata"]["deletionTimestamp"] = json!(deadline);
            pod["metadata"]["deletionGracePeriodSeconds"] = grace.into();
        });
    }

    fn restart(&mut self) {
        self.controller = self.fleet.controller(SETTINGS);
        self.timers.clear();
        let everything = self.ledger.state().everything().cloned().map(Change::added).collect();
        self.handle(everything);
        self.settle();
    }

    /// Runs until `seconds` after the start.
    fn run_to(&mut self, seconds: f64) -> &mut Self {
        let end = START + Duration::from_secs_f64(seconds);
        self.settle();
        while let Some(next) = self.timers.values().copied().min().filter(|next| *next <= end) {
            assert!(next > self.now, "a timer was set in the past");
            self.now = next;
            self.settle();
        }
        self.now = end;
        self
    }

    fn settle(&mut self) {
        for _ in 0..20 {
            let changes = self.ledger.take_changes();
            if !self.handle(changes) {
                return;
            }
        }
        panic!("the node keeps writing");
    }

    fn handle(&mut self, changes: Vec<Change>) -> bool {
        let (state, behaviour) = (self.ledger.state().clone(), self.behaviour);
        let world = World { behaviour: &behaviour, ..World::new(&state, self.now) };
        let mut wake: Vec<Key> =
            self.timers.iter().filter(|(_, at)| **at <= self.now).map(|(key, _)| key.clone()).collect();
        changes.iter().for_each(|change| self.controller.notice(change, &world, &mut wake));
        for key in BTreeSet::from_iter(&wake) {
            let plan = self.controller.plan(key, &world);
            self.timers.remove(key);
            self.timers.extend(plan.wake_at.map(|at| (key.clone(), at)));
            plan.steps.into_iter().for_each(|step| self.take(step));
        }
        !wake.is_empty()
    }

    fn take(&mut self, step: Step) {
        match step {
            Step::Event(event) => self.events.push((self.now.since(START).as_millis(), event.reason, event.field_path)),
            Step::Write(Write::Status { object, status }) => {
                self.status_writes += usize::from(object.key.resource == Resource::Pods);
                self.ledger.put_status(&object, &status);
            }
            Step::Write(Write::Delete { object, .. }) => drop(self.ledger.remove(&object)),
            Step::Write(other) => panic!("unexpected {other:?}"),
        }
    }
}
