//! Wakes the planner, finds its target, and tells users where the policy stands.

use std::collections::BTreeSet;

use muster_model::pod::Health;
use muster_model::{ApiError, Change, Condition, Controller, Key, Plan, Ref, Resource, State, World, Write};
use serde_json::json;

use crate::command::COMMAND_ANNOTATION;
use crate::nodes::Nodes;
use crate::planner::Planner;
use crate::policy::{Phase, Policy, Reason, Status};
use crate::target::{Standing, Target, rival};

/// The Deployment controller's reading of a Deployment.
type Survey = for<'a> fn(&'a Ref, &'a State) -> Target<'a>;

pub struct RolloutPolicies {
    survey: Survey,
    nodes: Nodes,
    /// The policies that wait for the nodes or judge their counts.
    listening: BTreeSet<Key>,
}

impl RolloutPolicies {
    pub fn new(survey: Survey) -> Self {
        Self { survey, nodes: Nodes::default(), listening: BTreeSet::new() }
    }

    fn decide(&self, policy: &Ref, status: &mut Status, world: &World, plan: &mut Plan) -> Standing {
        match self.target(policy, status, world.state) {
            Ok(target) => Planner::run(policy, &target, &self.nodes, world, status, plan),
            Err(standing) => {
                let conditions = std::mem::take(&mut status.conditions);
                *status = Status { conditions, confirmed_serial: status.serial(), ..Status::default() };
                standing
            }
        }
    }

    /// The Deployment, with a stable revision in `status`; or why the policy cannot govern.
    fn target<'a>(&self, policy: &Ref, status: &mut Status, state: &'a State) -> Result<Target<'a>, Standing> {
        let name = &Policy::of(policy).spec.deployment;
        if let Some(rival) = rival(policy, state) {
            let message = format!("RolloutPolicy {} already names this Deployment or Service", rival.name());
            return Err((Reason::Conflict, message));
        }
        let deployment = state.find(Resource::Deployments, policy.namespace(), name);
        let deployment =
            deployment.ok_or_else(|| (Reason::DeploymentNotFound, format!("Deployment {name} does not exist")))?;
        let target = (self.survey)(deployment, state);
        if target.recreates {
            let message = format!("Deployment {name} has the strategy Recreate, which forbids two revisions at once");
            return Err((Reason::RecreateStrategy, message));
        }
        if target.set(&status.stable).is_none() {
            let waiting = || (Reason::AwaitingStable, format!("waiting for a revision of {name} to be available"));
            status.stable = target.natural_stable().ok_or_else(waiting)?.into();
            (status.release, status.previous) = (None, None);
        }
        Ok(target)
    }
}

impl Controller for RolloutPolicies {
    fn name(&self) -> &'static str {
        "rollout-policy-controller"
    }

    fn notice(&mut self, change: &Change, world: &World, wake: &mut Vec<Key>) {
        let (key, object) = (change.key(), &change.object);
        let mut wake_where = |is_concerned: &dyn Fn(&Ref) -> bool| {
            let policies = world.state.in_namespace(Resource::RolloutPolicies, &key.namespace);
            wake.extend(policies.filter(|policy| is_concerned(policy)).map(|policy| policy.key.clone()));
        };
        let is_owned_by = |name: &str| object.meta.controller().is_some_and(|owner| owner.name == name);
        match key.resource {
            Resource::RolloutPolicies => {
                let status = change.after().map(|policy| &Policy::of(policy).status);
                match status.is_some_and(|status| !status.is_confirmed() || status.live_release().is_some()) {
                    true => self.listening.insert(key.clone()),
                    false => self.listening.remove(key),
                };
                let is_edited = change.before.as_ref().is_none_or(|old| old.meta.generation != object.meta.generation);
                wake_where(&|it| is_edited || it.key == *key || Policy::of(it).status.reason == Reason::Conflict);
            }
            Resource::Deployments => wake_where(&|policy| Policy::of(policy).spec.deployment == key.name),
            Resource::ReplicaSets => wake_where(&|policy| is_owned_by(&Policy::of(policy).spec.deployment)),
            Resource::Services => wake_where(&|it| Policy::of(it).spec.services().any(|name| *name == key.name)),
            Resource::Jobs => wake_where(&|policy| is_owned_by(policy.name())),
            Resource::Pods if !self.listening.is_empty() && Health::of(object).restarts > 0 => {
                wake_where(&|policy| Policy::of(policy).spec.abort_if.restarts_above.is_some());
            }
            Resource::Nodes | Resource::Leases if self.nodes.notice(change) => {
                wake.extend(self.listening.iter().cloned())
            }
            _ => {}
        }
    }

    fn plan(&mut self, key: &Key, world: &World) -> Plan {
        let (mut plan, mut rest) = (Plan::default(), Plan::default());
        let Some(policy) = world.state.get(key) else { return plan };
        let stored = &Policy::of(policy).status;
        let mut status = stored.clone();
        let (reason, message) = self.decide(policy, &mut status, world, &mut rest);
        // helm and its like wait for the first, and give up on the second.
        for (kind, holds) in [("Ready", reason == Reason::Stable), ("Stalled", reason == Reason::Aborted)] {
            Condition::new(kind, holds, &format!("{reason:?}"), &message, world.now).set_in(&mut status.conditions);
        }
        let status =
            Status { observed_generation: policy.meta.generation, phase: reason.phase(), reason, message, ..status };

        if status != *stored {
            plan.status(policy, &status);
        }
        if status.message != stored.message {
            match status.phase {
                Phase::Progressing => {}
                Phase::Healthy => plan.normal(policy, "Healthy", status.message),
                Phase::Paused => {
                    plan.normal(
                        policy,
                        "Paused",
                        format!("Step {} at {}%: {}", status.step, status.weight, status.message),
                    );
                }
                Phase::Aborted => plan.warning(policy, "Aborted", status.message),
                Phase::Invalid => plan.warning(policy, "Invalid", status.message),
            }
        }
        if policy.meta.annotations.get(COMMAND_ANNOTATION).is_some() {
            plan.patch(policy, json!({"metadata": {"annotations": {COMMAND_ANNOTATION: null}}}));
        }
        // A Job that is refused must not keep the status from being written.
        plan.steps.extend(rest.steps);
        Plan { wake_at: rest.wake_at, ..plan }
    }

    /// A Job that can never be created has failed. Other refusals, such as a quota's, may pass.
    fn refused(&mut self, key: &Key, write: &Write, error: &ApiError, world: &World) -> Plan {
        let mut plan = Plan::default();
        let Some(policy) = world.state.get(key).filter(|_| matches!(write, Write::Create { .. })) else { return plan };
        plan.warning(policy, "FailedCreate", format!("Error creating the Job: {}", error.message));
        let mut status = Policy::of(policy).status.clone();
        if let Some(release) = status.release.as_mut().filter(|_| matches!(error.code, 400 | 422)) {
            release.aborted_because = Some(format!("spec.abortIf.jobFails was refused: {}", error.message));
            plan.status(policy, status);
        }
        plan
    }
}
