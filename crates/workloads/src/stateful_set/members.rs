//! A StatefulSet's pods by ordinal, and what to do about them next.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use muster_model::pod::{self, Health, Phase};
use muster_model::{Object, Plan, Ref, Resource, World};
use serde_json::json;

use super::memory::{Memory, NEVER_READY};
use super::storage::Storage;
use super::{Spec, StatefulSet, split_name};
use crate::back_off::BackOff;
use crate::history::{History, REVISION_LABEL};
use crate::status::count;
use crate::{pods, rollback, steps, template};

const NAME_LABEL: &str = "statefulset.kubernetes.io/pod-name";
const INDEX_LABEL: &str = "apps.kubernetes.io/pod-index";

pub struct Members<'a> {
    pub set: &'a Ref,
    pub spec: &'a Spec,
    pub pods: BTreeMap<i64, &'a Ref>,
    /// The revision that was last rolled out in full.
    pub current: &'a Ref,
    /// The revision of the template.
    pub update: &'a Ref,
    pub world: &'a World<'a>,
}

pub fn is_made_from(pod: &Object, revision: &Object) -> bool {
    pod.meta.labels.get(REVISION_LABEL) == Some(revision.name())
}

impl<'a> Members<'a> {
    pub fn of(set: &'a Ref, history: &History<'a>, update: &'a Ref, world: &'a World<'a>) -> Self {
        let StatefulSet { spec, status } = StatefulSet::of(set);
        let pods = world.state.controlled_by(Resource::Pods, set);
        let pods = pods.filter_map(|pod| Some((split_name(pod.name())?.1, pod))).collect();
        Self { set, spec, pods, current: history.named(&status.current_revision).unwrap_or(update), update, world }
    }

    fn ordinals(&self) -> Range<i64> {
        self.spec.ordinals.start..self.spec.ordinals.start + self.spec.replicas
    }

    /// Pods below it keep the current revision.
    fn partition(&self) -> i64 {
        self.spec.ordinals.start + self.spec.update_strategy.rolling_update.partition
    }

    pub fn rolls(&self) -> bool {
        self.spec.update_strategy.kind != "OnDelete"
    }

    fn is_ordered(&self) -> bool {
        self.spec.pod_management_policy != "Parallel"
    }

    pub fn min_ready(&self) -> Duration {
        Duration::from_secs(self.spec.min_ready_seconds)
    }

    pub fn is_serving(&self, pod: &Object) -> bool {
        pod::is_active(pod) && Health::of(pod).is_available(self.min_ready(), self.world.now)
    }

    fn storage(&self, pod_name: &'a str) -> Storage<'a> {
        Storage { set: self.set, pod_name, state: self.world.state }
    }

    pub fn advance(&self, memory: &Memory, back_off: &BackOff, plan: &mut Plan) {
        // Each stage sees the effect of those before it. Claims, above all, change hands before their pod is deleted.
        self.tend(memory, plan);
        if plan.steps.is_empty() {
            self.remove_dead_ends(memory, plan);
        }
        if !plan.steps.is_empty() || (!self.fill(memory, back_off, plan) && self.is_ordered()) {
            return;
        }
        let has_surplus = self.shrink(plan);
        if plan.steps.is_empty() && self.rolls() && !(has_surplus && self.is_ordered()) {
            self.roll(plan);
        }
    }

    fn tend(&self, memory: &Memory, plan: &mut Plan) {
        for (ordinal, pod) in &self.pods {
            if plan.steps.len() >= Plan::BATCH {
                return;
            }
            if memory.has_turned_ready(pod) {
                plan.patch(pod, json!({"metadata": {"annotations": {NEVER_READY: null}}}));
            }
            if pod.meta.labels.get(NAME_LABEL) != Some(pod.name()) {
                plan.patch(
                    pod,
                    json!({"metadata": {"labels": {NAME_LABEL: pod.name(), INDEX_LABEL: ordinal.to_string()}}}),
                );
            }
            let is_surplus = !self.ordinals().contains(ordinal);
            let storage = self.storage(pod.name());
            storage.follow_policy(is_surplus.then_some(pod), plan);
            if !is_surplus && !pod.meta.is_deleting() && Health::of(pod).phase == Phase::Pending {
                storage.create_missing(plan);
            }
        }
    }

    /// Deletes the pods that nothing should wait for: those that ended, and those stuck on a superseded revision.
    fn remove_dead_ends(&self, memory: &Memory, plan: &mut Plan) {
        let recovers = self.world.behaviour.stateful_recovery;
        // A crash loop may flicker ready, which must not hold up the rollback that it caused.
        let has_rolled_back = rollback::is_on(self.set, self.world) && rollback::is_last_good(self.update);
        let is_stuck = |ordinal: i64, pod: &Object| {
            self.rolls()
                && ordinal >= self.partition()
                && !is_made_from(pod, self.update)
                && ((recovers && memory.was_never_ready(pod)) || (has_rolled_back && !Health::of(pod).is_ready()))
        };
        let pods = self.pods.iter().rev().filter(|(_, pod)| !pod.meta.is_deleting());
        let dead_ends = pods.filter(|(ordinal, pod)| Health::of(pod).has_ended() || is_stuck(**ordinal, pod));
        dead_ends.take(Plan::BATCH).for_each(|(_, pod)| self.delete(pod, plan));
    }

    /// Creates missing pods, and tells whether all were there and available.
    fn fill(&self, memory: &Memory, back_off: &BackOff, plan: &mut Plan) -> bool {
        let (mut all_serve, mut attempts) = (true, 0);
        for ordinal in self.ordinals() {
            match self.pods.get(&ordinal) {
                Some(pod) if self.is_serving(pod) => continue,
                Some(_) => {}
                None => {
                    self.create(ordinal, memory, back_off, plan);
                    attempts += 1;
                }
            }
            all_serve = false;
            if self.is_ordered() || attempts == Plan::BATCH {
                break;
            }
        }
        all_serve
    }

    fn create(&self, ordinal: i64, memory: &Memory, back_off: &BackOff, plan: &mut Plan) {
        let World { behaviour, now, state, .. } = *self.world;
        let name = format!("{}-{ordinal}", self.set.name());
        let pause = memory.name_rests_until(&self.set.key.sibling(Resource::Pods, name.as_str()), now);
        let delay = back_off.holds_until(&self.set.key, "", now);
        if let Some(time) =
            pause.filter(|_| behaviour.name_reuse_pause).max(delay.filter(|_| behaviour.replacement_back_off))
        {
            return plan.wake_by(time);
        }
        let storage = Storage { set: self.set, pod_name: &name, state };
        if storage.is_being_removed() {
            return;
        }
        storage.create_missing(plan);

        let revision = if self.rolls() && ordinal < self.partition() { self.current } else { self.update };
        let mut pod = pods::from_template(self.set, template::decode(revision), self.world);
        pod["metadata"]["name"] = name.as_str().into();
        template::mark(&mut pod, "labels", NAME_LABEL, name.as_str());
        template::mark(&mut pod, "labels", INDEX_LABEL, ordinal.to_string());
        template::mark(&mut pod, "labels", REVISION_LABEL, revision.name());
        if behaviour.stateful_recovery {
            template::mark(&mut pod, "annotations", NEVER_READY, "true");
        }
        pod["spec"]["hostname"] = name.as_str().into();
        pod["spec"]["subdomain"] = self.spec.service_name.as_str().into();
        storage.mount_in(&mut pod);
        plan.create(Resource::Pods, pod);
        plan.normal(
            self.set,
            "SuccessfulCreate",
            format!("create Pod {name} in StatefulSet {} successful", self.set.name()),
        );
    }

    /// Deletes pods whose ordinals are out of range, highest first, and tells whether there are any.
    fn shrink(&self, plan: &mut Plan) -> bool {
        let surplus = self.pods.iter().rev().filter(|(ordinal, _)| !self.ordinals().contains(ordinal));
        let surplus: Vec<&Ref> = surplus.map(|(_, pod)| *pod).collect();
        let Some((highest, lower)) = surplus.split_first() else { return false };
        if !self.is_ordered() {
            let stopping = || count(self.pods.values().filter(|pod| pod::is_terminating(pod)));
            let allowed = steps::allowance(self.set, stopping, self.world, plan).min(Plan::BATCH);
            surplus.iter().filter(|pod| !pod.meta.is_deleting()).take(allowed).for_each(|pod| self.delete(pod, plan));
        } else if !highest.meta.is_deleting()
            && (self.is_serving(highest) || lower.iter().all(|pod| self.is_serving(pod)))
        {
            self.delete(highest, plan);
        }
        true
    }

    /// Replaces the highest outdated pod, once all above it are updated and available.
    fn roll(&self, plan: &mut Plan) {
        for ordinal in (self.partition()..self.ordinals().end).rev() {
            match self.pods.get(&ordinal).filter(|pod| !pod.meta.is_deleting()) {
                Some(pod) if !is_made_from(pod, self.update) => return self.delete(pod, plan),
                Some(pod) if self.is_serving(pod) => {}
                _ => return,
            }
        }
    }

    fn delete(&self, pod: &Ref, plan: &mut Plan) {
        plan.delete(pod);
        let message = format!("delete Pod {} in StatefulSet {} successful", pod.name(), self.set.name());
        plan.normal(self.set, "SuccessfulDelete", message);
    }
}
