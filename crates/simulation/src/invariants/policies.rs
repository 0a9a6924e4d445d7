//! Under a RolloutPolicy, pods and published facts never run ahead of the routing that is in force.

use std::collections::BTreeMap;

use muster_model::{Change, Object, Ref, Resource, State, Text};
use muster_services::BALANCER_LABEL;
use muster_services::split::{self, Routing};

use super::{Moment, ensure};
use crate::delivery::{ROUTER, policy_of};
use crate::{Verdict, seen};

#[derive(Default)]
pub struct Policies {
    /// By the policy's uid and the serial.
    routings: BTreeMap<(Text, i64), Routing>,
}

/// The Deployment's policy, if that has a stable revision to go by.
pub fn governing<'a>(deployment: &Object, state: &'a State) -> Option<&'a Ref> {
    let has_stable = |policy: &&Ref| set_of(policy, &seen::status(policy).stable, state).is_some();
    policy_of(&deployment.key, state).filter(has_stable)
}

fn set_of<'a>(policy: &Object, hash: &str, state: &'a State) -> Option<&'a Ref> {
    let set = state.find(Resource::ReplicaSets, policy.namespace(), &format!("{}-{hash}", policy.name()));
    set.filter(|set| seen::owner(set, state).is_some())
}

fn hashes(routing: &Routing) -> impl Iterator<Item = &str> {
    routing.services.iter().flat_map(|split| &split.groups).map(|group| group.pod_template_hash.as_str())
}

impl Policies {
    pub fn check(&mut self, change: &Change, moment: &Moment) -> Verdict {
        match (change.resource(), change.after()) {
            (Resource::RolloutPolicies, Some(policy)) => {
                self.check_status(change.before.as_ref(), policy, moment.state)
            }
            (Resource::ReplicaSets, Some(set)) if moment.actor == "deployment-controller" => {
                self.check_size(change.before.as_ref().map_or(0, |old| seen::spec(old).replicas), set, moment.before)
            }
            _ => Ok(()),
        }
    }

    /// What the router has applied; without a router, what is asked for.
    fn in_force<'a>(&'a self, policy: &'a Ref, state: &State) -> Option<&'a Routing> {
        if state.find(Resource::Nodes, "", ROUTER).is_none_or(|node| node.meta.labels.get(BALANCER_LABEL).is_none()) {
            return Routing::of(policy);
        }
        let serial = split::report_of(state.get(&split::lease_key(ROUTER))?).get(&policy.meta.uid)?.serial;
        self.routings.get(&(policy.meta.uid.clone(), serial))
    }

    fn check_status(&mut self, before: Option<&Ref>, policy: &Ref, state: &State) -> Verdict {
        let (Some(routing), Some(before), key) = (Routing::of(policy), before, &policy.key) else { return Ok(()) };
        let first = self.routings.entry((policy.meta.uid.clone(), routing.serial)).or_insert_with(|| routing.clone());
        ensure!(first == routing, "{key} changed its routing under the serial {}", routing.serial);

        let (old, new) = (seen::status(before), seen::status(policy));
        let is_fresh = new.weight == 0 && new.step.is_empty() && new.phase == "Progressing";
        let is_news = (old.weight != new.weight && !is_fresh) || (old.phase != new.phase && new.phase != "Progressing");
        ensure!(!is_news || self.in_force(policy, state) == Some(routing), "{key} published what is not in force");

        let was_routed = |hash: &str| Routing::of(before).is_some_and(|old| hashes(old).any(|it| it == hash));
        for hash in hashes(routing).filter(|hash| !was_routed(hash)) {
            // An abort returns to the stable revision in whatever state it is.
            let serves = set_of(policy, hash, state).is_some_and(|set| seen::status(set).available_replicas > 0);
            let is_resumed = old.phase == "Paused";
            ensure!(serves || is_resumed || hash == new.stable, "{key} routes to {hash}, which has no available pod");
        }
        Ok(())
    }

    fn check_size(&self, before: i64, set: &Ref, state: &State) -> Verdict {
        let Some(deployment) = seen::owner(set, state) else { return Ok(()) };
        let Some(policy) = governing(deployment, state) else { return Ok(()) };
        let (size, replicas) = (seen::spec(set).replicas, seen::spec(deployment).replicas);
        let (hash, in_force) = (set.meta.labels.get("pod-template-hash"), self.in_force(policy, state));
        if hash == Some(&seen::status(policy).stable) {
            ensure!(size == before || size == replicas, "the stable {} goes to {size} of {replicas}", set.key);
        } else if size > before {
            ensure!(in_force.is_some(), "{} grows before any routing is in force", set.key);
        } else if size == 0 && before > 0 && replicas > 0 {
            let gets_traffic = in_force.is_none_or(|routing| hashes(routing).any(|it| Some(it) == hash));
            ensure!(!gets_traffic, "{} is emptied while it gets traffic", set.key);
        }
        Ok(())
    }
}
