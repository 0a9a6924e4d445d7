//! Starts a CronJob's Jobs on schedule, and keeps a bounded history of them.

mod schedule;

use muster_model::{ApiError, Change, Controller, Key, Plan, Ref, Resource, State, Text, Time, World, Write};
use serde::{Deserialize, Serialize};
use serde_json::json;

use self::schedule::Timetable;
use crate::job::Job;
use crate::ownership::controller_key;
use crate::status::write_if_changed;
use crate::{pods, template};

const SCHEDULED_AT: &str = "batch.kubernetes.io/cronjob-scheduled-timestamp";
const MANY_MISSED: usize = 100;

#[derive(Default, Deserialize)]
#[serde(default)]
struct CronJob {
    spec: Spec,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    schedule: String,
    time_zone: Option<Text>,
    suspend: bool,
    concurrency_policy: Text,
    starting_deadline_seconds: Option<i64>,
    successful_jobs_history_limit: Option<usize>,
    failed_jobs_history_limit: Option<usize>,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    active: Vec<Reference>,
    #[serde(skip_serializing_if = "Option::is_none")]
    last_schedule_time: Option<Time>,
    #[serde(skip_serializing_if = "Option::is_none")]
    last_successful_time: Option<Time>,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Reference {
    api_version: Text,
    kind: Text,
    namespace: Text,
    name: Text,
    uid: Text,
    resource_version: Text,
}

impl Reference {
    fn to(job: &Ref) -> Self {
        Self {
            api_version: job.api_version.clone(),
            kind: job.kind.clone(),
            namespace: job.key.namespace.clone(),
            name: job.key.name.clone(),
            uid: job.meta.uid.clone(),
            resource_version: job.meta.resource_version.to_string().into(),
        }
    }
}

pub struct CronJobs;

impl Controller for CronJobs {
    fn name(&self) -> &'static str {
        "cronjob-controller"
    }

    fn notice(&mut self, change: &Change, _world: &World, wake: &mut Vec<Key>) {
        match change.resource() {
            Resource::CronJobs => wake.push(change.key().clone()),
            Resource::Jobs => wake.extend(change.sides().filter_map(|job| controller_key(&Resource::CronJobs, job))),
            _ => {}
        }
    }

    fn plan(&mut self, key: &Key, world: &World) -> Plan {
        let mut plan = Plan::default();
        let Some(cron_job) = world.state.get(key) else { return plan };
        let CronJob { spec, status } = cron_job.view();
        let mut turn = Turn { cron_job, spec, status: status.clone(), state: world.state };
        turn.follow_jobs(&mut plan);
        // A finished Job leaves its mark on the status before the history limit may take it.
        if turn.status == *status && !cron_job.meta.is_deleting() {
            turn.prune(&mut plan);
            if !spec.suspend {
                turn.keep_schedule(world.now, &mut plan);
            }
        }
        write_if_changed(&mut plan, cron_job, status, turn.status);
        plan
    }

    fn refused(&mut self, key: &Key, write: &Write, error: &ApiError, world: &World) -> Plan {
        let mut plan = Plan::default();
        let Some(cron_job) = world.state.get(key).filter(|_| pods::is_worth_reporting(error)) else { return plan };
        match write {
            Write::Create { .. } => {
                plan.warning(cron_job, "FailedCreate", format!("Error creating job: {}", error.message))
            }
            Write::Delete { .. } => {
                plan.warning(cron_job, "FailedDelete", format!("Error deleting job: {}", error.message))
            }
            _ => {}
        }
        plan
    }
}

struct Turn<'a> {
    cron_job: &'a Ref,
    spec: &'a Spec,
    status: Status,
    state: &'a State,
}

impl<'a> Turn<'a> {
    fn jobs(&self) -> impl Iterator<Item = &'a Ref> + use<'a> {
        self.state.controlled_by(Resource::Jobs, self.cron_job)
    }

    fn job(&self, name: &str) -> Option<&'a Ref> {
        self.state
            .find(Resource::Jobs, self.cron_job.namespace(), name)
            .filter(|job| job.is_controlled_by(self.cron_job))
    }

    fn follow_jobs(&mut self, plan: &mut Plan) {
        for reference in std::mem::take(&mut self.status.active) {
            let (job, name) = (self.job(&reference.name).filter(|job| job.meta.uid == reference.uid), &reference.name);
            match job.map(|job| Job::of(job).ending()) {
                None => plan.normal(self.cron_job, "MissingJob", format!("Active job went missing: {name}")),
                Some(Some(ending)) => {
                    let message = format!("Saw completed job: {name}, condition: {}", ending.kind);
                    plan.normal(self.cron_job, "SawCompletedJob", message);
                }
                Some(None) => self.status.active.push(reference),
            }
        }
        // A Job is noted in the plan after the one that made it, with or without a restart in between.
        for job in self.jobs() {
            let scheduled = job.meta.annotations.get(SCHEDULED_AT).and_then(|time| time.parse::<Time>().ok());
            let is_new = scheduled > self.status.last_schedule_time
                && scheduled.is_some_and(|time| job.name() == self.job_name(time));
            if is_new
                && Job::of(job).ending().is_none()
                && self.status.active.iter().all(|known| known.uid != job.meta.uid)
            {
                self.status.active.push(Reference::to(job));
            }
            if is_new {
                self.status.last_schedule_time = scheduled;
            }
            self.status.last_successful_time =
                self.status.last_successful_time.max(Job::of(job).status.completion_time);
        }
    }

    fn prune(&self, plan: &mut Plan) {
        let limits =
            [("Complete", self.spec.successful_jobs_history_limit), ("Failed", self.spec.failed_jobs_history_limit)];
        for (kind, limit) in limits {
            let mut ended: Vec<&Ref> = self.jobs().filter(|job| Job::of(job).status.holding(kind).is_some()).collect();
            ended.sort_by_key(|job| Job::of(job).status.start_time);
            let expired =
                ended.into_iter().rev().filter(|job| !job.meta.is_deleting()).skip(limit.unwrap_or(usize::MAX));
            expired.take(Plan::BATCH).for_each(|job| self.delete(job, plan));
        }
    }

    fn delete(&self, job: &Ref, plan: &mut Plan) {
        plan.delete(job);
        plan.normal(self.cron_job, "SuccessfulDelete", format!("Deleted job {}", job.name()));
    }

    fn keep_schedule(&mut self, now: Time, plan: &mut Plan) {
        let mut since = self.status.last_schedule_time.unwrap_or(self.cron_job.meta.created);
        let timetable = match Timetable::new(&self.spec.schedule, self.spec.time_zone.as_deref(), since) {
            Ok(timetable) => timetable,
            Err(problem) => return plan.warning(self.cron_job, "UnparseableSchedule", problem),
        };
        if let Some(next) = timetable.next_after(now.max(since)) {
            plan.wake_by(next);
        }
        if let Some(seconds) = self.spec.starting_deadline_seconds {
            since = since.max(now.plus_seconds(-seconds - 1));
        }
        let Some(due) = timetable.latest_between(since, now) else { return };
        if !self.status.active.is_empty() && self.spec.concurrency_policy == "Forbid" {
            let message = "Not starting job because prior execution is running and concurrency policy is Forbid";
            return plan.normal(self.cron_job, "JobAlreadyActive", message);
        }
        let mut missed = std::iter::successors(timetable.next_after(since), |time| timetable.next_after(*time));
        if missed.by_ref().take_while(|time| *time <= now).nth(MANY_MISSED).is_some() {
            let message =
                "too many missed start times. Set or decrease .spec.startingDeadlineSeconds or check clock skew";
            plan.warning(self.cron_job, "TooManyMissedTimes", message);
        }
        self.start(due, &timetable, plan);
    }

    /// One name for each minute makes a second Job for the same run impossible.
    fn job_name(&self, scheduled: Time) -> String {
        format!("{}-{}", self.cron_job.name(), scheduled.unix_seconds() / 60)
    }

    fn start(&mut self, due: Time, timetable: &Timetable, plan: &mut Plan) {
        let name = self.job_name(due);
        if self.job(&name).is_some() {
            self.status.last_schedule_time = Some(due);
            return;
        }
        if self.spec.concurrency_policy == "Replace" {
            for replaced in std::mem::take(&mut self.status.active) {
                self.job(&replaced.name).into_iter().for_each(|job| self.delete(job, plan));
            }
        }
        let mut template = self.cron_job.to_value()["spec"]["jobTemplate"].take();
        template::mark(&mut template, "annotations", SCHEDULED_AT, timetable.local(due));
        let metadata = json!({
            "name": name,
            "namespace": self.cron_job.namespace(),
            "labels": template["metadata"]["labels"],
            "annotations": template["metadata"]["annotations"],
            "ownerReferences": [self.cron_job.as_controller()],
        });
        plan.create(Resource::Jobs, json!({"metadata": metadata, "spec": template["spec"].take()}));
        plan.normal(self.cron_job, "SuccessfulCreate", format!("Created job {name}"));
    }
}
