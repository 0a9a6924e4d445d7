use muster_model::Resource;
use serde_json::{Value, json};

use crate::fixture::*;
use crate::job::job_spec;

fn cron_job(mut spec: Value) -> Cluster {
    spec["jobTemplate"] = json!({"spec": job_spec(json!({}))});
    Cluster::new(json!({"apiVersion": "batch/v1", "kind": "CronJob", "metadata": {"name": "web"}, "spec": spec}))
}

/// When each Job was due, without the date.
fn runs(cluster: &Cluster) -> Vec<String> {
    let due = "/metadata/annotations/batch.kubernetes.io~1cronjob-scheduled-timestamp";
    cluster.all(Resource::Jobs).iter().map(|job| text(job, due).replace("2030-01-01T", "")).collect()
}

#[test]
fn the_concurrency_policy_decides_about_a_job_still_running() {
    let cases =
        [("Allow", vec!["00:01:00Z", "00:02:00Z"]), ("Forbid", vec!["00:01:00Z"]), ("Replace", vec!["00:02:00Z"])];
    for (policy, expected) in cases {
        let mut cluster = cron_job(json!({"schedule": "* * * * *", "concurrencyPolicy": policy}));
        cluster.wait(150);
        assert_eq!(runs(&cluster), expected);
        assert_eq!(cluster.status()["active"].as_array().map(Vec::len), Some(expected.len()));
    }
}

#[test]
fn only_the_last_missed_run_is_made_up_and_only_within_the_deadline() {
    for (deadline, expected) in [(3600, vec!["12:00:00+09:00"]), (60, vec![])] {
        let spec = json!({"schedule": "0 * * * *", "timeZone": "Asia/Tokyo", "suspend": true, "startingDeadlineSeconds": deadline});
        let mut cluster = cron_job(spec);
        cluster.wait(3 * 3600 + 600);
        cluster.edit(json!({"suspend": false}));
        assert_eq!(runs(&cluster), expected);
    }
}

#[test]
fn history_is_bounded_for_each_outcome() {
    let mut cluster = cron_job(json!({"schedule": "* * * * *", "successfulJobsHistoryLimit": 0}));
    cluster.edit(json!({"jobTemplate": {"spec": {"backoffLimit": 0}}}));
    for code in [1, 1, 0] {
        cluster.wait(60);
        cluster.exit(&cluster.active()[0], code);
    }
    assert_eq!(runs(&cluster), ["00:02:00Z"]);
    assert_eq!(
        cluster.status(),
        json!({"lastScheduleTime": "2030-01-01T00:03:00Z", "lastSuccessfulTime": "2030-01-01T00:03:00Z"})
    );
}
