use muster_model::{Ref, Resource};
use serde_json::{Value, json};

use crate::fixture::*;

pub fn job_spec(mut spec: Value) -> Value {
    spec["template"] = template("v1");
    spec["template"]["spec"]["restartPolicy"] = "Never".into();
    spec
}

fn job(spec: Value) -> Cluster {
    Cluster::running(
        json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "web"}, "spec": job_spec(spec)}),
    )
}

fn exit_one(cluster: &mut Cluster, code: i32) {
    cluster.exit(&cluster.active()[0], code);
}

fn indexed(cluster: &Cluster, index: u32) -> Ref {
    cluster.active().into_iter().find(|pod| pod.name().starts_with(&format!("web-{index}-"))).unwrap()
}

#[test]
fn a_success_is_counted_even_if_its_pod_is_deleted_and_the_job_expires() {
    let mut cluster = job(json!({"completions": 3, "parallelism": 2, "ttlSecondsAfterFinished": 60}));
    for active in [2, 1, 0] {
        let pod = cluster.active().remove(0);
        cluster.exit(&pod, 0);
        cluster.delete(&pod);
        cluster.restart();
        assert_eq!(cluster.active().len(), active);
    }
    cluster.wait(59);
    assert_eq!(
        (cluster.condition("Complete").as_str(), &cluster.status()["succeeded"]),
        ("True CompletionsReached", &json!(3))
    );
    cluster.wait(1);
    assert!(cluster.all(Resource::Jobs).is_empty());
}

#[test]
fn failures_wait_ever_longer_also_across_a_restart_and_then_fail_the_job() {
    let mut cluster = job(json!({"backoffLimit": 2}));
    cluster.wait(1);
    for delay in [10, 20] {
        exit_one(&mut cluster, 7);
        cluster.restart();
        cluster.wait(delay - 1);
        assert!(cluster.active().is_empty());
        cluster.wait(1);
    }
    exit_one(&mut cluster, 7);
    assert_eq!(
        (cluster.condition("Failed").as_str(), &cluster.status()["failed"]),
        ("True BackoffLimitExceeded", &json!(3))
    );
}

#[test]
fn a_suspension_fails_no_pod_and_restarts_the_deadline() {
    let mut cluster = job(json!({"activeDeadlineSeconds": 30, "backoffLimit": 0}));
    cluster.edit(json!({"suspend": true}));
    cluster.run_pods();
    cluster.wait(100);
    cluster.edit(json!({"suspend": false}));
    cluster.run_pods();
    cluster.wait(29);
    assert_eq!((cluster.pods().as_str(), cluster.condition("Suspended").as_str()), ("v1", "False JobResumed"));
    cluster.wait(1);
    assert_eq!([cluster.condition("FailureTarget"), cluster.condition("Failed")], ["True DeadlineExceeded", ""]);
    cluster.run_pods();
    assert_eq!(cluster.condition("Failed"), "True DeadlineExceeded");
}

#[test]
fn the_failure_policy_ignores_one_code_and_stops_at_another() {
    let rule = |action, code| json!({"action": action, "onExitCodes": {"operator": "In", "values": [code]}});
    let mut cluster =
        job(json!({"backoffLimit": 0, "podFailurePolicy": {"rules": [rule("Ignore", 3), rule("FailJob", 42)]}}));
    exit_one(&mut cluster, 3);
    cluster.wait(10);
    let pod = cluster.active().remove(0);
    cluster.exit(&pod, 42);
    let message = format!(
        "Container app for pod default/{} failed with exit code 42 matching FailJob rule at index 1",
        pod.name()
    );
    assert_eq!(cluster.events("PodFailurePolicy"), [message]);
    assert_eq!(cluster.status()["failed"], 1);
}

#[test]
fn each_index_has_retries_of_its_own() {
    let mut cluster =
        job(json!({"completionMode": "Indexed", "completions": 3, "parallelism": 3, "backoffLimitPerIndex": 1}));
    cluster.exit(&indexed(&cluster, 1), 1);
    cluster.restart();
    cluster.wait(10);
    for (index, code) in [(1, 1), (0, 0), (2, 0)] {
        cluster.exit(&indexed(&cluster, index), code);
    }
    let status = cluster.status();
    assert_eq!(json!([status["completedIndexes"], status["failedIndexes"], status["failed"]]), json!(["0,2", "1", 2]));
    assert_eq!(cluster.condition("Failed"), "True FailedIndexes");
}

#[test]
fn too_many_failed_indexes_stop_the_others_without_failing_them() {
    let mut cluster = job(
        json!({"completionMode": "Indexed", "completions": 2, "parallelism": 2, "backoffLimitPerIndex": 0, "maxFailedIndexes": 0}),
    );
    cluster.exit(&indexed(&cluster, 0), 1);
    cluster.run_pods();
    assert_eq!(cluster.condition("Failed"), "True MaxFailedIndexesExceeded");
    assert_eq!(json!([cluster.status()["failedIndexes"], cluster.status()["failed"]]), json!(["0", 2]));
}

#[test]
fn the_success_policy_ends_the_job_with_its_leader() {
    let policy = json!({"rules": [{"succeededIndexes": "0"}]});
    let mut cluster =
        job(json!({"completionMode": "Indexed", "completions": 3, "parallelism": 3, "successPolicy": policy}));
    cluster.exit(&indexed(&cluster, 2), 0);
    assert_eq!(cluster.condition("SuccessCriteriaMet"), "");
    cluster.exit(&indexed(&cluster, 0), 0);
    cluster.run_pods();
    assert_eq!(cluster.condition("Complete"), "True SuccessPolicy");
}

#[test]
fn workers_of_a_queue_are_not_replaced_after_the_first_success() {
    let mut cluster = job(json!({"parallelism": 2}));
    exit_one(&mut cluster, 0);
    assert_eq!((cluster.active().len(), cluster.condition("Complete").as_str()), (1, ""));
    exit_one(&mut cluster, 1);
    assert_eq!(cluster.condition("Complete"), "True CompletionsReached");
}

#[test]
fn a_deleted_job_leaves_no_finalizer_behind() {
    let mut cluster = job(json!({"parallelism": 2}));
    cluster.delete(&cluster.get());
    assert!(cluster.all(Resource::Pods).iter().map(|pod| pod.meta.finalizers.len()).eq([0, 0]));
}
