//! What to do next about a StatefulSet's pods.

use std::collections::BTreeSet;
use std::ops::Range;
use std::time::Duration;

use muster_model::pod::{self, Health, Phase};
use muster_model::well_known::REVISION_LABEL;
use muster_model::{Object, Plan, Ref, Resource, Text, World};
use serde_json::json;

use super::memory::{Memory, NEVER_READY};
use super::roster::Roster;
use super::storage::Storage;
use super::{Spec, StatefulSet};
use crate::back_off::BackOff;
use crate::history::History;
use crate::{pods, rollback, steps, template};

const NAME_LABEL: &str = "statefulset.kubernetes.io/pod-name";
const INDEX_LABEL: &str = "apps.kubernetes.io/pod-index";

pub struct Members<'a> {
    pub set: &'a Ref,
    pub spec: &'a Spec,
    pub roster: &'a Roster,
    /// The revision that was last rolled out in full.
    pub current: &'a Ref,
    /// The revision of the template.
    pub update: &'a Ref,
    pub world: &'a World<'a>,
}

/// The pods to look at one by one: those that have changed, or whose claims have, since all were found in order.
#[derive(Default)]
pub struct Backlog {
    pub ordinals: BTreeSet<i64>,
    /// What they were judged by: the set's generation, its revision, and whether it has rolled back to that.
    terms: Option<(i64, Text, bool)>,
}

pub fn is_made_from(pod: &Object, revision: &Object) -> bool {
    pod.meta.labels.get(REVISION_LABEL) == Some(revision.name())
}

impl<'a> Members<'a> {
    pub fn of(set: &'a Ref, roster: &'a Roster, history: &History<'a>, update: &'a Ref, world: &'a World<'a>) -> Self {
        let StatefulSet { spec, status } = StatefulSet::of(set);
        Self { set, spec, roster, current: history.named(&status.current_revision).unwrap_or(update), update, world }
    }

    pub fn pods(&self, ordinals: &BTreeSet<i64>) -> impl DoubleEndedIterator<Item = (i64, &'a Ref)> {
        ordinals.iter().filter_map(|ordinal| Some((*ordinal, self.roster.pods.get(ordinal)?)))
    }

    fn ordinals(&self) -> Range<i64> {
        self.spec.ordinals.start..self.spec.ordinals.start + self.spec.replicas
    }

    /// Pods below it keep the current revision.
    fn partition(&self) -> i64 {
        self.spec.ordinals.start + self.spec.update_strategy.rolling_update.partition
    }

    pub fn rolls(&self) -> bool {
        self.spec.update_strategy.replaces_pods()
    }

    fn is_ordered(&self) -> bool {
        self.spec.pod_management_policy != "Parallel"
    }

    pub fn min_ready(&self) -> Duration {
        Duration::from_secs(self.spec.min_ready_seconds)
    }

    fn is_serving(&self, pod: &Object) -> bool {
        pod::is_active(pod) && Health::of(pod).is_available(self.min_ready(), self.world.now)
    }

    fn storage(&self, pod_name: &'a str) -> Storage<'a> {
        Storage { set: self.set, pod_name, state: self.world.state }
    }

    fn first_down(&self, ordinals: Range<i64>) -> Option<i64> {
        self.roster.first_down(ordinals, self.min_ready(), self.world.now)
    }

    pub fn advance(&self, backlog: &mut Backlog, memory: &Memory, back_off: &BackOff, plan: &mut Plan) {
        let has_rolled_back = rollback::is_on(self.set, self.world) && rollback::is_last_good(self.update);
        let terms = Some((self.set.meta.generation, self.update.meta.uid.clone(), has_rolled_back));
        if backlog.terms != terms {
            *backlog = Backlog { ordinals: self.roster.pods.keys().copied().collect(), terms };
        }
        // Each stage sees the effect of those before it. Claims, above all, change hands before their pod is deleted.
        self.tend(&backlog.ordinals, memory, plan);
        if plan.steps.is_empty() {
            self.remove_dead_ends(&backlog.ordinals, has_rolled_back, memory, plan);
        }
        if plan.steps.is_empty() {
            backlog.ordinals.clear();
        }
        if !plan.steps.is_empty() || (!self.fill(memory, back_off, plan) && self.is_ordered()) {
            return;
        }
        let has_surplus = self.shrink(plan);
        if plan.steps.is_empty() && self.rolls() && !(has_surplus && self.is_ordered()) {
            self.roll(plan);
        }
    }

    fn tend(&self, ordinals: &BTreeSet<i64>, memory: &Memory, plan: &mut Plan) {
        for (ordinal, pod) in self.pods(ordinals) {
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
            let is_surplus = !self.ordinals().contains(&ordinal);
            let storage = self.storage(pod.name());
            storage.follow_policy(is_surplus.then_some(pod), plan);
            if !is_surplus && !pod.meta.is_deleting() && Health::of(pod).phase == Phase::Pending {
                storage.create_missing(plan);
            }
        }
    }

    /// Deletes the pods that nothing should wait for: those that ended, and those stuck on a superseded revision.
    fn remove_dead_ends(&self, ordinals: &BTreeSet<i64>, has_rolled_back: bool, memory: &Memory, plan: &mut Plan) {
        let recovers = self.world.behaviour.stateful_recovery;
        // A crash loop may flicker ready, which must not hold up the rollback that it caused.
        let is_stuck = |ordinal: i64, pod: &Object| {
            self.rolls()
                && ordinal >= self.partition()
                && !is_made_from(pod, self.update)
                && ((recovers && memory.was_never_ready(pod)) || (has_rolled_back && !Health::of(pod).is_ready()))
        };
        let pods = self.pods(ordinals).rev().filter(|(_, pod)| !pod.meta.is_deleting());
        let dead_ends = pods.filter(|(ordinal, pod)| Health::of(pod).has_ended() || is_stuck(*ordinal, pod));
        dead_ends.take(Plan::BATCH).for_each(|(_, pod)| self.delete(pod, plan));
    }

    /// Creates missing pods, and tells whether all were there and available.
    fn fill(&self, memory: &Memory, back_off: &BackOff, plan: &mut Plan) -> bool {
        let Some(first) = self.first_down(self.ordinals()) else { return true };
        let due = if self.is_ordered() { first..first + 1 } else { self.ordinals() };
        self.roster.missing(due).take(Plan::BATCH).for_each(|ordinal| self.create(ordinal, memory, back_off, plan));
        false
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
        let (pods, Range { start, end }) = (&self.roster.pods, self.ordinals());
        let surplus = || pods.range(..start).chain(pods.range(end..)).rev().map(|(_, pod)| pod);
        let Some(highest) = surplus().next() else { return false };
        if !self.is_ordered() {
            let allowed = steps::allowance(self.set, || self.roster.terminating, self.world, plan).min(Plan::BATCH);
            surplus().filter(|pod| !pod.meta.is_deleting()).take(allowed).for_each(|pod| self.delete(pod, plan));
        } else if !highest.meta.is_deleting()
            && (self.is_serving(highest) || surplus().skip(1).all(|pod| self.is_serving(pod)))
        {
            self.delete(highest, plan);
        }
        true
    }

    /// Replaces the highest outdated pod, once all above it are updated and available.
    fn roll(&self, plan: &mut Plan) {
        let end = self.ordinals().end;
        if let Some(ordinal) = self.roster.last_outdated(self.update, end)
            && ordinal >= self.partition()
            && self.first_down(ordinal + 1..end).is_none()
        {
            self.delete(&self.roster.pods[&ordinal], plan);
        }
    }

    fn delete(&self, pod: &Ref, plan: &mut Plan) {
        plan.delete(pod);
        let message = format!("delete Pod {} in StatefulSet {} successful", pod.name(), self.set.name());
        plan.normal(self.set, "SuccessfulDelete", message);
    }
}
