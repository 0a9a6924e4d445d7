//! Runs a Job's pods until enough have succeeded or too many have failed, and removes the Job after its time to live.

mod account;
mod policy;
mod roster;
mod staffing;
mod view;

use muster_model::{
    ApiError, Change, Condition, Controller, DeleteOptions, Key, Object, Plan, Propagation, Ref, Resource, State, Time,
    World, Write,
};

use self::account::Account;
use self::roster::Roster;
pub use self::view::Job;
use self::view::{TRACKING, is_tracked};
use crate::ownership::{Claims, controller_of};
use crate::pods;

/// An event's reason is fixed text, while a condition's has been through the store.
const FAILURE_REASONS: [&str; 5] =
    ["BackoffLimitExceeded", "DeadlineExceeded", "PodFailurePolicy", "FailedIndexes", "MaxFailedIndexesExceeded"];

pub struct Jobs {
    claims: Claims,
    roster: Roster,
}

impl Jobs {
    pub fn new() -> Self {
        Self { claims: Claims::new(Resource::Jobs, Resource::Pods), roster: Roster::default() }
    }

    fn run(&self, job: &Ref, world: &World) -> Plan {
        let mut plan = Plan::default();
        let mut account = Account::new(job, self.roster.open_pods(job, world.state), world.now);
        let suspension = account.follow_suspension();
        account.judge(&mut plan);
        let ending = account.close();
        if account.status != Job::of(job).status {
            plan.status(job, &account.status);
        }
        if let Some((reason, message)) = suspension {
            plan.normal(job, reason, message);
        }
        match ending {
            Some(Condition { reason, message, .. }) if account.is_failing() => {
                plan.warning(
                    job,
                    FAILURE_REASONS.into_iter().find(|known| *known == reason).unwrap_or("Failed"),
                    message,
                );
            }
            Some(_) => plan.normal(job, "Completed", "Job completed"),
            None => {}
        }
        account.counted.iter().take(Plan::BATCH).for_each(|pod| plan.set_finalizer(pod, TRACKING, false));
        account.staff(self.roster.retry_at(&job.key), world, &mut plan);
        plan
    }
}

fn counts_pods(job: &Object) -> bool {
    !job.meta.is_deleting() && Job::of(job).ending().is_none()
}

/// Whether a pod's finalizer waits for a Job that will never count it.
fn is_abandoned(pod: &Object, state: &State) -> bool {
    let is_awaited = |job: &Ref| counts_pods(job) || Job::of(job).spec.is_managed_elsewhere();
    is_tracked(pod) && !controller_of(&Resource::Jobs, pod, state).is_some_and(is_awaited)
}

fn expire(job: &Ref, now: Time, plan: &mut Plan) {
    let view = Job::of(job);
    let finished = view.ending().and_then(|ending| ending.last_transition_time);
    match finished.zip(view.spec.ttl_seconds_after_finished).map(|(finished, seconds)| finished.plus_seconds(seconds)) {
        Some(expiry) if expiry > now => plan.wake_by(expiry),
        Some(_) => {
            let options = DeleteOptions { propagation_policy: Some(Propagation::Foreground), ..Default::default() };
            plan.write(Write::Delete { object: job.clone(), options });
        }
        None => {}
    }
}

impl Controller for Jobs {
    fn name(&self) -> &'static str {
        "job-controller"
    }

    fn notice(&mut self, change: &Change, world: &World, wake: &mut Vec<Key>) {
        self.claims.notice(change, world.state, wake);
        match change.resource() {
            Resource::Pods => {
                self.roster.notice_pod(change, world.state);
                wake.extend(change.after().filter(|pod| is_abandoned(pod, world.state)).map(|pod| pod.key.clone()));
            }
            Resource::Jobs if !change.after().is_some_and(|job| counts_pods(job)) => {
                self.roster.forget(change.key());
                let pods = world.state.owned_by(Resource::Pods, &change.object.meta.uid);
                wake.extend(pods.filter(|pod| is_tracked(pod)).map(|pod| pod.key.clone()));
            }
            _ => {}
        }
    }

    fn plan(&mut self, key: &Key, world: &World) -> Plan {
        let mut plan = Plan::default();
        match world.state.get(key) {
            Some(pod) if key.resource == Resource::Pods && is_abandoned(pod, world.state) => {
                plan.set_finalizer(pod, TRACKING, false)
            }
            _ if key.resource == Resource::Pods => {}
            Some(job) if counts_pods(job) && !Job::of(job).spec.is_managed_elsewhere() => {
                return self.claims.settle(job, world.state).unwrap_or_else(|| self.run(job, world));
            }
            Some(job) if !job.meta.is_deleting() => expire(job, world.now, &mut plan),
            _ => {}
        }
        plan
    }

    fn refused(&mut self, key: &Key, write: &Write, error: &ApiError, world: &World) -> Plan {
        let mut plan = Plan::default();
        if let Some(job) = world.state.get(key) {
            pods::report_refusal(job, write, error, &mut plan);
        }
        plan
    }
}
