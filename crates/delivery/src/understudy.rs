//! Stands in for the people and the measurements that a rehearsal lacks.

use muster_model::{Change, Controller, Key, Plan, Resource, World};
use serde_json::json;

use crate::command::{COMMAND_ANNOTATION, Command};
use crate::policy::{Policy, Reason};

/// Approves each pause at once and takes every check as passed, but for restarts.
pub struct Understudy;

impl Controller for Understudy {
    fn name(&self) -> &'static str {
        "rollout-policy-understudy"
    }

    fn notice(&mut self, change: &Change, _: &World, wake: &mut Vec<Key>) {
        wake.extend((*change.resource() == Resource::RolloutPolicies).then(|| change.key().clone()));
    }

    fn plan(&mut self, key: &Key, world: &World) -> Plan {
        let mut plan = Plan::default();
        let Some(object) = world.state.get(key) else { return plan };
        let Policy { spec, status } = Policy::of(object);
        if spec.abort_if.job_fails.is_some() {
            plan.patch(object, json!({"spec": {"abortIf": {"jobFails": null}}}));
        } else if matches!(status.reason, Reason::AwaitingApproval | Reason::AwaitingData)
            && object.meta.annotations.get(COMMAND_ANNOTATION).is_none()
            && let Ok(command) = Command::promote(status, false)
        {
            plan.patch(object, command.patch());
        }
        plan
    }
}
