//! Drives the lifecycle of every pod on a simulated node, and keeps those nodes ready.

use std::collections::BTreeMap;
use std::time::Duration;

use muster_model::pod::Health;
use muster_model::{
    ApiError, Change, ChangeKind, Controller, Key, Object, Plan, Ref, Resource, Step, Text, Time, World, Write,
};
use muster_services::ServiceIndex;
use serde_json::json;

use super::machine::{Scene, SimulatedPod, node_address};
use super::{ByUid, Fleet, LABEL, Settings, conduct, forget};
use crate::heartbeat::{self, Pressure};
use crate::lifecycle::{Lifecycle, NEVER};
use crate::protocol::{Action, Context, Outcome};
use crate::room::Room;
use crate::spec::Spec;

const NAME_PREFIX: &str = "sim-";
const ZONES: [&str; 3] = ["a", "b", "c"];

pub(super) struct SimulatedNodes {
    fleet: Fleet,
    settings: Settings,
    started: bool,
    nodes: BTreeMap<Text, Node>,
    /// A pod that was deleted by force may still be stopping beside its namesake.
    pods: ByUid<Pod>,
    services: ServiceIndex,
}

#[derive(Default)]
struct Node {
    room: Room,
    renew_at: Time,
}

struct Pod {
    lifecycle: Lifecycle,
    /// Answers that take time.
    pending: Vec<(Time, Outcome)>,
}

fn is_simulated(node: &Object) -> bool {
    node.meta.labels.get(LABEL) == Some("true")
}

fn pod_work(uid: &Text) -> Key {
    Key::new(Resource::Pods, "", uid.clone())
}

/// The work of bringing the number of nodes to the setting.
fn census() -> Key {
    Key::new(Resource::Nodes, "", "")
}

impl Controller for SimulatedNodes {
    fn name(&self) -> &'static str {
        "kubelet"
    }

    fn notice(&mut self, change: &Change, world: &World, wake: &mut Vec<Key>) {
        if !std::mem::replace(&mut self.started, true) {
            let is_stored = |uid: &Text, key: &Key| world.state.get(key).is_some_and(|pod| pod.meta.uid == *uid);
            self.fleet.machines.lock().pods.retain(|uid, pod| is_stored(uid, &pod.key));
            wake.extend(self.settings.nodes.map(|_| census()));
        }
        self.services.notice(change);
        let object = &change.object;
        match change.resource() {
            Resource::Pods if !object.node.is_empty() => self.notice_pod(change, world, wake),
            Resource::Nodes if is_simulated(object) && change.kind != ChangeKind::Deleted => {
                wake.push(object.key.clone());
                for pod in world.state.pods_on(object.name()) {
                    if !self.pods.contains_key(&pod.meta.uid) {
                        self.adopt(pod, world.now, wake);
                    }
                }
            }
            Resource::Nodes if world.state.pods_on(object.name()).next().is_none() => {
                self.nodes.remove(object.name());
            }
            _ => {}
        }
    }

    fn plan(&mut self, key: &Key, world: &World) -> Plan {
        match key.resource {
            Resource::Pods => self.plan_pod(&key.name, world),
            _ if key.name.is_empty() => self.plan_census(world),
            _ => self.plan_node(key, world),
        }
    }

    fn refused(&mut self, key: &Key, _write: &Write, _error: &ApiError, world: &World) -> Plan {
        if let Some(Pod { lifecycle, .. }) = self.pods.get_mut(&key.name).map(Box::as_mut) {
            lifecycle.observe(lifecycle.pod().clone(), world.now);
        }
        if let Some(node) = self.nodes.get_mut(&key.name) {
            node.renew_at = world.now;
        }
        Plan::default()
    }
}

impl SimulatedNodes {
    pub fn new(fleet: Fleet, settings: Settings) -> Self {
        let (nodes, pods, services) = Default::default();
        Self { fleet, settings, started: false, nodes, pods, services }
    }

    fn notice_pod(&mut self, change: &Change, world: &World, wake: &mut Vec<Key>) {
        let pod = &change.object;
        let Some(Pod { lifecycle, .. }) = self.pods.get_mut(&pod.meta.uid).map(Box::as_mut) else {
            let simulated = world.state.find(Resource::Nodes, "", &pod.node).is_some_and(|node| is_simulated(node));
            if simulated && change.kind != ChangeKind::Deleted {
                self.adopt(pod, world.now, wake);
            }
            return;
        };
        if change.revision() <= lifecycle.pod().meta.resource_version {
            return;
        }
        match change.kind {
            ChangeKind::Deleted => lifecycle.remove(world.now),
            _ => lifecycle.observe(pod.clone(), world.now),
        }
        if (change.kind == ChangeKind::Deleted || Health::of(pod).has_ended())
            && let Some(node) = self.nodes.get_mut(&pod.node)
        {
            node.room.free(pod);
        }
        wake.push(pod_work(&pod.meta.uid));
    }

    fn adopt(&mut self, pod: &Ref, now: Time, wake: &mut Vec<Key>) {
        let spec = Spec::of(pod);
        let machines = &mut *self.fleet.machines.lock();
        let (script, services, addresses_given) = (&*self.fleet.script, &self.services, &mut machines.addresses_given);
        let mut scene = Scene { pod, spec, script, services, addresses_given, now };
        let held =
            machines.pods.entry(pod.meta.uid.clone()).or_insert_with(|| SimulatedPod::new(&mut scene).into()).held(now);
        let lifecycle = Lifecycle::new(pod.clone(), held, now);
        if lifecycle.is_admitted() && !Health::of(pod).has_ended() {
            self.nodes.entry(pod.node.clone()).or_default().room.keep(pod);
        }
        self.pods.insert(pod.meta.uid.clone(), Pod { lifecycle, pending: Vec::new() }.into());
        wake.push(pod_work(&pod.meta.uid));
    }

    fn plan_pod(&mut self, uid: &Text, world: &World) -> Plan {
        let mut plan = Plan::default();
        let machines = &mut *self.fleet.machines.lock();
        let (Some(Pod { lifecycle, pending }), Some(machine)) =
            (self.pods.get_mut(uid).map(Box::as_mut), machines.pods.get_mut(uid))
        else {
            return plan;
        };
        let (pod, spec, now) = (lifecycle.pod().clone(), lifecycle.spec().clone(), world.now);
        let node = world.state.find(Resource::Nodes, "", &pod.node);
        if node.is_some() && machines.silent.contains(&pod.node) {
            plan.wake_by(now + heartbeat::PERIOD);
            return plan;
        }
        let context = Context { now, behaviour: world.behaviour, host_ip: &node_address(&pod.node) };
        let (script, services, addresses_given) = (&*self.fleet.script, &self.services, &mut machines.addresses_given);
        let mut scene = Scene { pod: &pod, spec: &spec, script, services, addresses_given, now };
        loop {
            let due = pending.extract_if(.., |(time, _)| *time <= now).map(|(_, outcome)| outcome);
            let effects = lifecycle.advance(due.chain(machine.take_exits(now)), context);
            plan.steps.extend(effects.events.into_iter().map(Step::Event));
            if effects.actions.is_empty() {
                break;
            }
            for action in effects.actions {
                if let (Action::Reserve, Some(node)) = (&action, node) {
                    let room = &mut self.nodes.entry(pod.node.clone()).or_default().room;
                    pending.push((now, Outcome::Reserved(room.reserve(&pod, node))));
                    conduct::complaints(&pod).for_each(|why| plan.warning(&pod, "BadAnnotation", why));
                }
                pending.extend(machine.carry_out(action, &mut scene).map(|(takes, outcome)| (now + takes, outcome)));
            }
        }
        pending.shrink_to_fit();
        let report = lifecycle.report(context);
        plan.steps.extend(report.status.map(|status| Step::Write(Write::Status { object: pod.clone(), status })));
        if report.delete {
            plan.delete_now(&pod);
        }
        let times = pending.iter().map(|(time, _)| *time).chain(lifecycle.wake_at()).chain([machine.next_exit()]);
        plan.wake_at = times.min().filter(|time| *time != NEVER);
        if lifecycle.is_over() {
            forget(&mut self.pods, uid);
            forget(&mut machines.pods, uid);
            if node.is_none() {
                self.nodes.remove(&pod.node);
            }
            plan.wake_at = None;
        }
        plan
    }

    fn plan_node(&mut self, key: &Key, world: &World) -> Plan {
        let mut plan = Plan::default();
        let Some(node) = world.state.get(key).filter(|node| is_simulated(node)) else { return plan };
        if self.fleet.machines.lock().silent.contains(&key.name) {
            plan.wake_by(world.now + heartbeat::PERIOD);
            return plan;
        }
        let conditions = json!(heartbeat::conditions(Some(node), Pressure::default(), world.now));
        let mut status = node.to_value()["status"].take();
        if status["conditions"] != conditions {
            status["conditions"] = conditions;
            plan.status(node, status);
        }
        if self.settings.leases {
            let renew_at = &mut self.nodes.entry(key.name.clone()).or_default().renew_at;
            if *renew_at <= world.now {
                *renew_at = world.now + heartbeat::PERIOD;
                plan.write(heartbeat::renew_lease(node, world.state, world.now));
            }
            plan.wake_by(*renew_at);
        }
        plan
    }

    fn plan_census(&self, world: &World) -> Plan {
        let mut plan = Plan::default();
        let count = self.settings.nodes.unwrap_or(0);
        let number = |node: &Ref| node.name().strip_prefix(NAME_PREFIX)?.parse::<usize>().ok();
        let is_surplus = |node: &&Ref| is_simulated(node) && number(node) >= Some(count) && !node.meta.is_deleting();
        world.state.all(Resource::Nodes).filter(is_surplus).take(Plan::BATCH).for_each(|node| plan.delete(node));
        let names = (0..count).map(|number| (format!("{NAME_PREFIX}{number}"), ZONES[number % ZONES.len()]));
        let missing = names.filter(|(name, _)| world.state.find(Resource::Nodes, "", name).is_none());
        missing.take(Plan::BATCH).for_each(|(name, zone)| plan.create(Resource::Nodes, super::node(&name, zone)));
        if plan.steps.len() >= Plan::BATCH {
            plan.wake_by(world.now + Duration::from_millis(1));
        }
        plan
    }
}
