use muster_model::Resource;
use serde_json::{Value, json};

use crate::fixture::*;

fn deployment(spec: Value) -> Cluster {
    Cluster::running(manifest("Deployment", spec))
}

/// As `image=size@revision`.
fn sets(cluster: &Cluster) -> String {
    let revision = "/metadata/annotations/deployment.kubernetes.io~1revision";
    let sets = cluster.all(Resource::ReplicaSets);
    let mut sets: Vec<_> = sets
        .iter()
        .map(|set| format!("{}={}@{}", image(set), text(set, "/spec/replicas"), text(set, revision)))
        .collect();
    sets.sort();
    sets.join(" ")
}

#[test]
fn rolls_within_its_budget_and_leaves_the_generation_to_the_user() {
    let mut cluster = deployment(json!({"replicas": 6}));
    cluster.set_image("v2");
    assert_eq!(sets(&cluster), "v1=5@1 v2=3@2");
    assert_eq!(cluster.condition("Progressing"), "True ReplicaSetUpdated");
    cluster.run_pods();
    assert_eq!(sets(&cluster), "v1=0@1 v2=6@2");
    assert_eq!(cluster.condition("Progressing"), "True NewReplicaSetAvailable");
    assert_eq!(cluster.get().meta.generation, 2);
}

#[test]
fn an_earlier_template_reuses_its_set_and_history_is_bounded() {
    let mut cluster = deployment(json!({"revisionHistoryLimit": 1}));
    ["v2", "v1"].into_iter().for_each(|image| cluster.roll(image));
    assert_eq!(sets(&cluster), "v1=1@3 v2=0@2");
    cluster.roll("v3");
    assert_eq!(sets(&cluster), "v1=0@3 v3=1@4");
}

#[test]
fn recreate_waits_for_the_last_old_pod_even_when_paused_and_scaled() {
    let mut cluster = deployment(json!({"strategy": {"type": "Recreate"}}));
    cluster.roll("v2");
    cluster.set_image("v1");
    cluster.edit(json!({"paused": true, "replicas": 2}));
    assert_eq!(cluster.pods(), "v2(stopping)");
    cluster.run_pods();
    assert_eq!(cluster.pods(), "v1 v1");
}

#[test]
fn scaling_a_stuck_rollout_is_shared_in_proportion() {
    let mut cluster = deployment(json!({"replicas": 8}));
    cluster.roll("bad");
    assert_eq!(sets(&cluster), "bad=4@2 v1=6@1");
    cluster.edit(json!({"replicas": 16}));
    assert_eq!(sets(&cluster), "bad=8@2 v1=12@1");
}

#[test]
fn the_progress_deadline_stands_still_during_a_pause() {
    let mut cluster = deployment(json!({"progressDeadlineSeconds": 30}));
    cluster.roll("bad");
    cluster.edit(json!({"paused": true}));
    cluster.wait(100);
    assert_eq!(cluster.condition("Progressing"), "Unknown DeploymentPaused");
    cluster.edit(json!({"paused": false}));
    cluster.wait(30);
    assert_eq!(cluster.condition("Progressing"), "Unknown DeploymentResumed");
    cluster.wait(1);
    assert_eq!(cluster.condition("Progressing"), "False ProgressDeadlineExceeded");
    assert_eq!(cluster.condition("Available"), "True MinimumReplicasAvailable");
}

#[test]
fn a_taken_name_is_a_hash_collision() {
    let mut cluster = deployment(json!({}));
    let set = cluster.all(Resource::ReplicaSets).remove(0);
    cluster.patch(&set.key, json!({"spec": {"template": template("tampered")}}));
    cluster.run_pods();
    assert_eq!(sets(&cluster), "tampered=0@1 v1=1@2");
    assert_eq!(cluster.status()["collisionCount"], 1);
}

#[test]
fn a_scale_down_goes_in_steps_when_asked_to() {
    let mut cluster =
        Cluster::running(annotated(manifest("Deployment", json!({"replicas": 6})), "scale-down-step", "2"));
    cluster.edit(json!({"replicas": 1}));
    assert_eq!(cluster.pods(), "v1 v1 v1 v1 v1(stopping) v1(stopping)");
    cluster.stop_pods();
    assert_eq!(cluster.pods(), "v1 v1 v1(stopping) v1(stopping)");
    cluster
        .patch(&cluster.workload.clone(), json!({"metadata": {"annotations": {"muster.dev/scale-down-step": "none"}}}));
    assert_eq!(cluster.active().len(), 1);
    assert_eq!(cluster.events("InvalidAnnotation").len(), 1);
}
