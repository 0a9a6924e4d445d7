//! Stands in for the people and the measurements that a rehearsal lacks.

use muster_model::{Change, Controller, Key, Plan, Resource, World};

use crate::command::{COMMAND_ANNOTATION, Command};
use crate::policy::{Policy, Reason};

/// Promotes a release that waits for approval or for data, and says so in a warning.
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
        let Some(policy) = world.state.get(key).filter(|it| it.meta.annotations.get(COMMAND_ANNOTATION).is_none())
        else {
            return plan;
        };
        let status = &Policy::of(policy).status;
        if let (Reason::AwaitingApproval | Reason::AwaitingData, Ok(command)) =
            (status.reason, Command::promote(status, false))
        {
            plan.patch(policy, command.patch());
            plan.warning(
                policy,
                "Assumed",
                format!("Step {} is taken as passed without {}", status.step, status.message),
            );
        }
        plan
    }
}
