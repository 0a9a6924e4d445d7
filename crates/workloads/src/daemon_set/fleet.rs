//! A DaemonSet's pods node by node, and which to start and stop next.

use std::collections::BTreeMap;
use std::time::Duration;

use muster_model::pod::{self, Health};
use muster_model::{Object, Ref, Resource, Time, World};

use super::pod::{Reach, node_of};
use super::{DaemonSet, Spec, Status};
use crate::history::REVISION_LABEL;
use crate::status::count;

/// One node, or the name of one that is gone.
#[derive(Default)]
struct Post<'a> {
    may_start: bool,
    may_stay: bool,
    /// Bound ones first, then oldest first.
    pods: Vec<&'a Ref>,
}

impl<'a> Post<'a> {
    fn active(&self) -> impl Iterator<Item = &'a Ref> {
        self.pods.iter().copied().filter(|pod| pod::is_active(pod))
    }
}

#[derive(Default)]
pub struct Moves<'a> {
    pub start_on: Vec<&'a str>,
    pub stop: Vec<&'a Ref>,
}

pub struct Fleet<'a> {
    spec: &'a Spec,
    /// Of the template's revision.
    hash: &'a str,
    posts: BTreeMap<&'a str, Post<'a>>,
    now: Time,
}

impl<'a> Fleet<'a> {
    pub fn of(set: &'a Ref, hash: &'a str, world: &World<'a>) -> Self {
        let reach = Reach::of(set);
        let post =
            |node| Post { may_start: reach.may_start_on(node), may_stay: reach.may_stay_on(node), pods: Vec::new() };
        let mut posts: BTreeMap<_, _> =
            world.state.all(Resource::Nodes).map(|node| (node.name(), post(node))).collect();
        let mut pods: Vec<&Ref> = world.state.controlled_by(Resource::Pods, set).collect();
        pods.retain(|pod| !(pod.meta.is_deleting() && Health::of(pod).has_ended()));
        pods.sort_by_key(|pod| (pod.node.is_empty(), pod.meta.created));
        for pod in pods {
            posts.entry(node_of(pod)).or_default().pods.push(pod);
        }
        Self { spec: &DaemonSet::of(set).spec, hash, posts, now: world.now }
    }

    pub fn pods(&self) -> impl Iterator<Item = &'a Ref> {
        self.posts.values().flat_map(|post| post.pods.iter().copied())
    }

    pub fn min_ready(&self) -> Duration {
        Duration::from_secs(self.spec.min_ready_seconds)
    }

    fn is_updated(&self, pod: &Object) -> bool {
        pod.meta.labels.get(REVISION_LABEL) == Some(self.hash)
    }

    fn is_available(&self, pod: &Object) -> bool {
        Health::of(pod).is_available(self.min_ready(), self.now)
    }

    fn wanted(&self) -> impl Iterator<Item = &Post<'a>> {
        self.posts.values().filter(|post| post.may_start)
    }

    /// How many nodes may have two pods, and how many none. 25% of 6 nodes rounds up to 2 for both.
    fn budget(&self) -> (i64, i64) {
        let (limits, nodes) = (&self.spec.update_strategy.rolling_update, count(self.wanted()).max(1));
        (limits.max_surge.of_rounded_up(nodes), limits.max_unavailable.of_rounded_up(nodes).max(1))
    }

    pub fn next_moves(&self) -> Moves<'a> {
        let rolls = self.spec.update_strategy.kind != "OnDelete";
        let (surge, unavailable) = self.budget();
        let surges = rolls && surge > 0;
        let mut moves = self.one_pod_a_node(surges);
        // A rollout reckons with at most one old and one new pod a node.
        if rolls && moves.stop.is_empty() {
            match surges {
                true => self.start_then_stop(surge, &mut moves),
                false => self.stop_then_start(unavailable, &mut moves),
            }
        }
        moves
    }

    fn one_pod_a_node(&self, surges: bool) -> Moves<'a> {
        let mut moves = Moves::default();
        for (node, post) in &self.posts {
            // Without a surge, a pod may hold a port or a device that its successor needs until it is gone.
            if post.may_start && post.pods.iter().all(|pod| surges && pod.meta.is_deleting()) {
                moves.start_on.push(node);
            }
            let mut kept = [false; 2];
            for pod in post.pods.iter().filter(|pod| !pod.meta.is_deleting()) {
                let place = &mut kept[usize::from(surges && self.is_updated(pod))];
                if !post.may_stay || Health::of(pod).has_ended() || std::mem::replace(place, true) {
                    moves.stop.push(pod);
                }
            }
        }
        moves
    }

    fn stop_then_start(&self, max_unavailable: i64, moves: &mut Moves<'a>) {
        let down = count(self.wanted().filter(|post| !post.active().any(|pod| self.is_available(pod))));
        let outdated = self.posts.values().flat_map(Post::active).filter(|pod| !self.is_updated(pod));
        let (serving, broken): (Vec<_>, Vec<_>) = outdated.partition(|pod| self.is_available(pod));
        moves.stop.extend(broken);
        moves.stop.extend(serving.into_iter().take((max_unavailable - down).max(0) as usize));
    }

    fn start_then_stop(&self, mut surge: i64, moves: &mut Moves<'a>) {
        let mut waiting = Vec::new();
        for (node, post) in &self.posts {
            let Some(old) = post.active().find(|pod| !self.is_updated(pod)) else { continue };
            match post.active().find(|pod| self.is_updated(pod)) {
                Some(new) if self.is_available(new) || !Health::of(old).is_ready() => moves.stop.push(old),
                Some(_) => surge -= 1,
                None if !post.may_start => moves.stop.push(old),
                None if self.is_available(old) => waiting.push(*node),
                None => moves.start_on.push(node),
            }
        }
        moves.start_on.extend(waiting.into_iter().take(surge.max(0) as usize));
    }

    /// A node counts by its oldest active pod.
    pub fn status(&self, stored: &Status, generation: i64) -> Status {
        let nodes_whose_pod = |is: &dyn Fn(&Object) -> bool| {
            count(self.wanted().filter_map(|post| post.active().next()).filter(|pod| is(pod)))
        };
        let (desired, available) = (count(self.wanted()), nodes_whose_pod(&|pod| self.is_available(pod)));
        Status {
            desired_number_scheduled: desired,
            current_number_scheduled: count(self.wanted().filter(|post| !post.pods.is_empty())),
            number_misscheduled: count(self.posts.values().filter(|post| !post.may_start && !post.pods.is_empty())),
            number_ready: nodes_whose_pod(&|pod| Health::of(pod).is_ready()),
            updated_number_scheduled: nodes_whose_pod(&|pod| self.is_updated(pod)),
            number_available: available,
            number_unavailable: desired - available,
            observed_generation: generation,
            ..stored.clone()
        }
    }
}
