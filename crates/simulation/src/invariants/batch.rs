//! Jobs keep to their parallelism and count each pod once; CronJobs keep to their concurrency policy.

use std::collections::{BTreeMap, BTreeSet};

use muster_model::{Change, ChangeKind, Object, Ref, Resource, Text};

use super::{Moment, ensure, started};
use crate::{Verdict, seen};

const INDEX: &str = "batch.kubernetes.io/job-completion-index";

#[derive(Default)]
pub struct Jobs {
    /// By the Job's uid.
    records: BTreeMap<Text, Record>,
}

#[derive(Default)]
struct Record {
    made: i64,
    /// The indexes that succeeded; without indexes, the pods' uids.
    successes: BTreeSet<Text>,
    /// Those whose pods were left alone until they were counted.
    undisturbed: BTreeSet<Text>,
}

fn index(pod: &Object) -> Text {
    pod.meta.annotations.get(INDEX).unwrap_or(&pod.meta.uid).into()
}

impl Jobs {
    pub fn check(&mut self, change: &Change, moment: &Moment) -> Verdict {
        let object = &change.object;
        match change.resource() {
            Resource::Pods => {
                match seen::owner(object, moment.state).filter(|owner| owner.key.resource == Resource::Jobs) {
                    Some(job) => self.check_pod(change, job, moment),
                    None => Ok(()),
                }
            }
            Resource::Jobs if change.kind == ChangeKind::Added => check_concurrency(object, moment),
            Resource::Jobs => self.check_counts(change),
            _ => Ok(()),
        }
    }

    fn check_pod(&mut self, change: &Change, job: &Ref, moment: &Moment) -> Verdict {
        let (pod, record) = (&change.object, self.records.entry(job.meta.uid.clone()).or_default());
        if seen::pod(pod).status.phase == "Succeeded" {
            record.successes.insert(index(pod));
            if moment.actor == "job-controller" && !pod.meta.is_deleting() {
                record.undisturbed.insert(index(pod));
            }
        }
        if started(change).is_none() {
            return Ok(());
        }
        record.made += 1;
        let spec = seen::spec(job);
        let active: Vec<Text> = seen::pods_of(job, moment.state)
            .into_iter()
            .filter(|pod| seen::is_active(pod))
            .map(|pod| index(pod))
            .collect();
        ensure!(!spec.suspend && !seen::is_finished(job), "{} starts while its Job is not running", pod.key);
        ensure!(active.len() <= spec.parallelism, "{} exceeds its parallelism", job.key);
        ensure!(
            (active.len() + record.undisturbed.len()) as i64 <= spec.completions,
            "{} runs more than it needs",
            job.key
        );
        ensure!(active.iter().filter(|other| **other == index(pod)).count() == 1, "{} runs an index twice", job.key);
        ensure!(!record.undisturbed.contains(&index(pod)), "{} repeats a completed index", job.key);
        Ok(())
    }

    fn check_counts(&mut self, change: &Change) -> Verdict {
        let (job, status) = (&change.object, seen::status(&change.object));
        let record = self.records.entry(job.meta.uid.clone()).or_default();
        let before = change.before.as_ref().map_or(status, |before| seen::status(before));
        ensure!(status.succeeded >= before.succeeded && status.failed >= before.failed, "{} forgets a pod", job.key);
        ensure!(status.succeeded <= record.successes.len() as i64, "{} counts a success that never was", job.key);
        ensure!(status.succeeded + status.failed <= record.made, "{} counts a pod twice", job.key);
        if seen::holds(job, "Complete") {
            ensure!(status.succeeded >= seen::spec(job).completions, "{} completes early", job.key);
            ensure!(!seen::holds(job, "Failed"), "{} both completes and fails", job.key);
        }
        Ok(())
    }
}

fn check_concurrency(job: &Object, moment: &Moment) -> Verdict {
    let Some(cron_job) = seen::owner(job, moment.state) else { return Ok(()) };
    let running = moment.state.controlled_by(Resource::Jobs, cron_job).filter(|job| !seen::is_finished(job)).count();
    ensure!(running == 1 || seen::spec(cron_job).concurrency_policy == "Allow", "{} runs {running} Jobs", cron_job.key);
    ensure!(!seen::spec(cron_job).suspend, "{} starts a Job while suspended", cron_job.key);
    Ok(())
}
