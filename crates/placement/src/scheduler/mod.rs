//! Gives each pod a node: the nodes that fit are found, scored, and the best one is bound.

mod attempt;
mod candidates;
mod filter;
mod fleet;
mod nodes;
mod preempt;
mod queue;
mod score;
mod shape;
mod storage;
mod tally;

use std::sync::Arc;
use std::time::Duration;

use muster_model::pod::Health;
use muster_model::{ApiError, Change, Condition, Controller, Key, Plan, Ref, Resource, State, Time, World, Write};
use serde_json::Value;

use self::attempt::{Refusal, Remedy, Verdict};
use self::fleet::Fleet;
use self::queue::{Class, Queue};
pub(crate) use self::shape::{Constraint, Wishes};
use self::shape::{Shapes, Tenant};
use self::storage::Storage;
use crate::status::{StatusEdit, disrupted};
use crate::volumes::{Stock, Volume};

const NAME: &str = "default-scheduler";
/// A new wording of a refusal reaches all the pods that share it after this long, so that a thousand waiting pods are
/// not rewritten for each node that joins.
const REWORDING_DELAY: Duration = Duration::from_secs(2);
/// Fewer pods than this leave too little behind to be worth a sweep.
const FEWEST_DEPARTURES: usize = 64;

#[derive(Default)]
pub struct Scheduler {
    shapes: Shapes,
    fleet: Fleet,
    queue: Queue,
    stock: Stock,
    /// Where the next search of a large cluster starts.
    cursor: usize,
    reword_at: Option<Time>,
    /// The pod that the latest plan was for.
    planned: Option<Key>,
    /// Pods deleted since the last sweep.
    departures: usize,
}

impl Controller for Scheduler {
    fn name(&self) -> &'static str {
        NAME
    }

    fn notice(&mut self, change: &Change, world: &World, wake: &mut Vec<Key>) {
        match change.resource() {
            Resource::Pods => {
                self.notice_pod(change, world.state);
                self.departures += usize::from(change.after().is_none());
                self.sweep_if_due();
            }
            Resource::Nodes if self.fleet.notice_node(change) => self.queue.retry_all(),
            Resource::Namespaces => {
                let sides = change.before.as_ref().zip(change.after());
                if sides.is_none_or(|(before, after)| before.meta.labels != after.meta.labels) {
                    self.fleet.forget_derived();
                    self.queue.retry_all();
                }
            }
            Resource::PersistentVolumeClaims => self.queue.retry_claimants(Some(change.key())),
            Resource::PersistentVolumes => {
                self.stock.notice(change);
                self.queue.retry_claimants(Volume::of(&change.object).claim_key().as_ref());
            }
            Resource::StorageClasses => self.queue.retry_claimants(None),
            _ => return,
        }
        if self.queue.has_ready() {
            // A new pod brings a turn of its own, or binding would fall behind whatever creates pods.
            let is_new = change.before.is_none() && self.queue.get(change.key()).is_some();
            wake.push(if is_new { change.key().clone() } else { Key::new(Resource::Pods, "", "") });
        }
    }

    /// Whatever the key, the pod at the head of the queue goes first.
    fn plan(&mut self, _key: &Key, world: &World) -> Plan {
        if self.reword_at.take_if(|time| *time <= world.now).is_some() {
            self.queue.retry_outdated();
        }
        // A write changes what the next pod would see, so it ends the plan.
        let mut plan = Plan::default();
        for _ in 0..Plan::BATCH {
            let Some(tenant) = plan.steps.is_empty().then(|| self.queue.pop()).flatten() else { break };
            self.planned = Some(tenant.pod.key.clone());
            match self.attempt(&tenant, world) {
                Verdict::Fits(slot, storage) => self.accept(tenant, slot, &storage, &mut plan),
                Verdict::Refused(refusal) => self.refuse(tenant, refusal, world.now, &mut plan),
            }
        }
        plan.wake_at = if self.queue.has_ready() { Some(world.now) } else { self.reword_at };
        plan
    }

    fn refused(&mut self, _key: &Key, _write: &Write, error: &ApiError, _world: &World) -> Plan {
        let mut plan = Plan::default();
        if let Some(tenant) = self.planned.take().and_then(|pod| self.queue.remove(&pod)) {
            plan.warning(&tenant.pod, "FailedScheduling", error.message.clone());
            // At the back of the line, where it holds up nobody.
            self.queue.add(tenant);
        }
        plan
    }
}

impl Scheduler {
    /// Lets go of what was worked out for pods that are gone. What is still needed costs a pass over the pods and nodes
    /// to work out again, so as many pods must have left first.
    fn sweep_if_due(&mut self) {
        if self.departures >= FEWEST_DEPARTURES.max(self.fleet.size() + self.queue.len()) {
            self.departures = 0;
            self.fleet.forget_derived();
            self.shapes.sweep();
            self.queue.shrink();
        }
    }

    fn notice_pod(&mut self, change: &Change, state: &State) {
        let after = change.after().filter(|pod| !Health::of(pod).has_ended());
        let sides = change.before.as_ref().zip(after);
        let same_spec = sides.is_some_and(|(old, new)| old.meta.generation == new.meta.generation);
        let same_standing = sides.is_some_and(|(old, new)| {
            old.meta.labels == new.meta.labels && old.meta.is_deleting() == new.meta.is_deleting()
        });

        let mut known = None;
        if let Some((before, slot)) =
            change.before.as_ref().and_then(|pod| Some((pod, self.fleet.nodes.find(&pod.node)?)))
        {
            let resident = self.fleet.nodes.slots[slot].tenants.get_mut(change.key());
            if let Some((resident, after)) = resident.zip(after).filter(|_| same_spec && same_standing) {
                resident.pod = after.clone();
                return;
            }
            known = self.fleet.lift(slot, change.key(), state);
            self.fleet.nodes.close(&before.node);
            if known.is_some() {
                self.queue.retry_all();
            }
        }
        if let Some(pod) = after.filter(|pod| pod.node.is_empty() && !pod.meta.is_deleting()) {
            return self.notice_waiting(pod, same_standing);
        }
        if let Some(waiting) = self.queue.remove(change.key()) {
            if !waiting.nominated.is_empty() {
                self.queue.retry_all();
            }
            known = Some(waiting);
        }
        if let Some(pod) = after.filter(|pod| !pod.node.is_empty()) {
            let tenant = match known.filter(|_| same_spec) {
                Some(known) => Tenant { pod: pod.clone(), ..known },
                None => self.shapes.tenant(pod),
            };
            let slot = self.fleet.nodes.open(&pod.node);
            self.fleet.place(slot, tenant, state);
            self.queue.retry_company_of(pod, state);
        }
    }

    fn notice_waiting(&mut self, pod: &Ref, same_labels: bool) {
        let tenant = self.shapes.tenant(pod);
        let known = self.queue.get(&pod.key);
        let unchanged = known.is_some_and(|known| same_labels && Arc::ptr_eq(&known.shape, &tenant.shape));
        if known.is_some_and(|known| !known.nominated.is_empty() && known.nominated != tenant.nominated) {
            self.queue.retry_all();
        }
        if unchanged {
            self.queue.refresh(tenant);
        } else if tenant.shape.schedulable {
            self.queue.add(tenant);
        }
    }

    fn accept(&mut self, tenant: Tenant, slot: nodes::Slot, storage: &Storage, plan: &mut Plan) {
        let (pod, Some(node)) = (&tenant.pod, &self.fleet.nodes.slots[slot].object) else { return };
        if !storage.is_bound() {
            // Until its volumes are there, the nomination keeps the pod's room.
            let mut status = StatusEdit::of(pod);
            status.set("nominatedNodeName", node.name());
            status.write(pod, plan);
            storage.reserve(node, plan);
            self.queue.park(&pod.key, Class::of(&tenant, false, false), false);
            return;
        }
        plan.write(Write::Bind { object: pod.clone(), node: node.key.name.clone() });
        let message = format!("Successfully assigned {}/{} to {}", pod.namespace(), pod.name(), node.name());
        plan.normal(pod, "Scheduled", message);
    }

    fn refuse(&mut self, mut tenant: Tenant, refusal: Refusal, now: Time, plan: &mut Plan) {
        let pod = tenant.pod.clone();
        let mut victims = Vec::new();
        match refusal.remedy {
            Remedy::Wait => {}
            Remedy::None => tenant.nominated = "".into(),
            Remedy::Preempt(preemption) => {
                let node = self.fleet.nodes.slots[preemption.slot].object.as_ref();
                tenant.nominated = node.map(|node| node.key.name.clone()).unwrap_or_default();
                victims = preemption.victims;
            }
        }
        let mut status = StatusEdit::of(&pod);
        let condition = Condition::new("PodScheduled", false, "Unschedulable", refusal.message.clone(), now);
        status.set_pod_condition(Condition { observed_generation: Some(pod.meta.generation), ..condition });
        status.set(
            "nominatedNodeName",
            if tenant.nominated.is_empty() { Value::Null } else { tenant.nominated.as_str().into() },
        );
        let reworded = status.write(&pod, plan);
        if reworded {
            plan.warning(&pod, "FailedScheduling", refusal.message);
        }
        for victim in &victims {
            let why = format!("{NAME}: preempting to accommodate a higher priority pod");
            disrupted(victim, "PreemptionByScheduler", &why, now).write(victim, plan);
            plan.delete(victim);
            plan.normal(victim, "Preempted", format!("Preempted by pod {} on node {}", pod.meta.uid, tenant.nominated));
        }
        if self.queue.park(&pod.key, Class::of(&tenant, refusal.labels_matter, refusal.wants_company), reworded) {
            self.reword_at.get_or_insert(now + REWORDING_DELAY);
        }
    }
}

#[cfg(test)]
mod tests {
    use muster_model::Ledger;
    use serde_json::json;

    use super::*;

    #[test]
    fn what_is_known_of_deleted_pods_is_let_go() {
        let (mut scheduler, mut ledger) = (Scheduler::default(), Ledger::default());
        let mut follow = |ledger: &mut Ledger| {
            for change in ledger.take_changes() {
                scheduler.notice(&change, &World::new(ledger.state(), Time::EPOCH), &mut Vec::new());
            }
            scheduler.shapes.len()
        };
        for number in 0..1000 {
            let spec = json!({"priority": number, "nodeName": if number % 2 == 0 { "a" } else { "" }});
            ledger.put(Resource::Pods, json!({"metadata": {"name": number.to_string()}, "spec": spec}));
        }
        assert_eq!(follow(&mut ledger), 1000);
        ledger.state().clone().all(Resource::Pods).for_each(|pod| _ = ledger.remove(pod));
        assert!(follow(&mut ledger) < FEWEST_DEPARTURES);
    }
}
