//! The Deployment as a policy sees it, and which policy governs it.

use muster_model::{Labels, Object, Ref, Resource, State, Text};
use serde::Deserialize;

use crate::policy::{Policy, Reason, Status};

pub struct Target<'a> {
    pub replicas: i64,
    /// The fewest available pods that the Deployment's strategy allows.
    pub floor: i64,
    pub is_paused: bool,
    pub recreates: bool,
    pub pod_labels: &'a Labels,
    /// Oldest revision first.
    pub sets: Vec<Set<'a>>,
    /// The hash of the set that has the Deployment's template, if there is one yet.
    pub latest: Option<&'a str>,
}

pub struct Set<'a> {
    pub object: &'a Ref,
    pub hash: &'a str,
    pub revision: i64,
    pub available: i64,
}

/// Why a policy is where it is.
pub type Standing = (Reason, String);

impl Target<'_> {
    pub(crate) fn set(&self, hash: &str) -> Option<&Set<'_>> {
        self.sets.iter().find(|set| set.hash == hash && !hash.is_empty())
    }

    pub(crate) fn name_of(&self, hash: &str) -> String {
        self.set(hash).map_or_else(|| hash.into(), |set| format!("revision {}", set.revision))
    }

    /// The oldest set that can carry the traffic alone.
    pub(crate) fn natural_stable(&self) -> Option<&str> {
        let serving: Vec<&Set> = self.sets.iter().filter(|set| set.available > 0).collect();
        let suffices = |set: &&&Set| serving.len() == 1 || set.available >= self.floor.max((self.replicas + 1) / 2);
        serving.iter().find(suffices).map(|set| set.hash).filter(|hash| !hash.is_empty())
    }

    /// What is wrong with the policy's Services.
    pub(crate) fn service_problem(&self, policy: &Object, state: &State) -> Option<Standing> {
        #[derive(Default, Deserialize)]
        #[serde(default)]
        struct Service {
            spec: Selects,
        }
        #[derive(Default, Deserialize)]
        #[serde(default)]
        struct Selects {
            selector: Labels,
        }
        Policy::of(policy).spec.services().find_map(|name| {
            let Some(service) = state.find(Resource::Services, policy.namespace(), name) else {
                return Some((Reason::ServiceNotFound, format!("Service {name} does not exist; releases wait for it")));
            };
            let selector = &service.view::<Service>().spec.selector;
            let message = format!("Service {name} does not select the Deployment's pods; releases wait until it does");
            (selector.is_empty() || !self.pod_labels.contains_all(selector))
                .then_some((Reason::ServiceMismatch, message))
        })
    }
}

/// The status of the policy that sizes this Deployment's sets.
pub fn governing<'a>(deployment: &Object, state: &'a State) -> Option<&'a Status> {
    let policies = state.in_namespace(Resource::RolloutPolicies, deployment.namespace()).map(|it| Policy::of(it));
    policies
        .filter(|policy| policy.spec.deployment == deployment.name())
        .map(|policy| &policy.status)
        .find(|status| !status.stable.is_empty())
}

/// Another policy with a better claim to the Deployment or a Service: one that governs, or else an older one.
pub fn rival<'a>(policy: &Ref, state: &'a State) -> Option<&'a Ref> {
    let rank = |it: &Ref| (Policy::of(it).status.stable.is_empty(), it.meta.created, it.key.name.clone());
    let own = &Policy::of(policy).spec;
    state.in_namespace(Resource::RolloutPolicies, policy.namespace()).find(|other| {
        let spec = &Policy::of(other).spec;
        let is_shared = |name: &Text| spec.services().any(|theirs| theirs == name);
        (spec.deployment == own.deployment || own.services().any(is_shared)) && rank(other) < rank(policy)
    })
}
