//! Which pods go when a set has too many.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::time::Duration;

use muster_model::pod::{self, Health, Phase};
use muster_model::{Object, Ref, Resource, Time, World};
use muster_placement::spread;

use super::census::Tally;
use super::{ReplicaSet, family};

const COST: &str = "controller.kubernetes.io/pod-deletion-cost";
const LARGE: i64 = 200;

/// What is lost with a pod. The least goes first, whatever that does to the spread.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Worth {
    scheduled: bool,
    progress: u8,
    ready: bool,
    /// A rollout counts on a set to give up its unavailable pods first.
    available: bool,
    cost: i32,
}

impl Worth {
    fn of(pod: &Object, min_ready: Duration, now: Time) -> Self {
        let health = Health::of(pod);
        Self {
            scheduled: !pod.node.is_empty(),
            progress: match health.phase {
                Phase::Running => 2,
                Phase::Unknown => 1,
                _ => 0,
            },
            ready: health.is_ready(),
            available: health.is_available(min_ready, now),
            cost: pod.meta.annotations.get(COST).and_then(|cost| cost.parse().ok()).unwrap_or(0),
        }
    }
}

/// Orders pods of equal worth on equally crowded nodes: the least proven goes first.
fn seniority(pod: &Object) -> impl Ord + use<> {
    let health = Health::of(pod);
    Reverse((health.ready_since, health.restarts, pod.meta.created))
}

/// The `count` active pods of `set` that should go.
///
/// Choosing sorts all the pods, so a large set chooses an eighth of them ahead: 10,000 pods that go one at a time are
/// sorted 30 times before 200 are left. It does not while time alone would change the order.
pub fn next(set: &Ref, tally: &mut Tally, count: usize, world: &World) -> Vec<Ref> {
    let stays = |pod: &Ref| {
        let stored = world.state.get(&pod.key);
        stored.is_some_and(|stored| stored.meta.resource_version == pod.meta.resource_version)
    };
    while tally.leaving.pop_front_if(|pod| !stays(pod)).is_some() {}
    let chosen: Vec<Ref> = tally.leaving.iter().filter(|pod| stays(pod)).take(count).cloned().collect();
    if chosen.len() == count {
        return chosen;
    }
    let is_settled = tally.available(ReplicaSet::of(set).min_ready(), world.now).1.is_none();
    let ahead = if is_settled && tally.active > LARGE { tally.active as usize / 8 } else { 0 };
    let mut chosen: Vec<Ref> = choose(set, count + ahead, world).into_iter().cloned().collect();
    tally.leaving = if ahead > 0 { chosen.iter().cloned().collect() } else { Default::default() };
    chosen.truncate(count);
    chosen
}

fn choose<'a>(set: &'a Ref, count: usize, world: &World<'a>) -> Vec<&'a Ref> {
    let active = |set: &'a Ref| world.state.controlled_by(Resource::Pods, set).filter(|pod| pod::is_active(pod));
    let mut pods: Vec<&Ref> = active(set).collect();
    let mut crowding: HashMap<&str, usize> = HashMap::new();
    for relative in family(set, world.state).into_iter().flat_map(active) {
        *crowding.entry(&relative.node).or_default() += 1;
    }
    let min_ready = ReplicaSet::of(set).min_ready();
    pods.sort_by_cached_key(|pod| {
        (Worth::of(pod, min_ready, world.now), Reverse(crowding.get(pod.node.as_str()).copied()), seniority(pod))
    });
    spread::choose(&pods, |pod| Worth::of(pod, min_ready, world.now), count, world)
}
