use muster_model::{Behaviour, Resource};
use serde_json::{Value, json};

use crate::fixture::*;

fn stateful_set(spec: Value) -> Cluster {
    Cluster::running(manifest("StatefulSet", spec))
}

fn names(cluster: &Cluster, resource: Resource) -> Vec<String> {
    cluster
        .all(resource)
        .iter()
        .filter(|object| !object.meta.is_deleting())
        .map(|object| object.name().into())
        .collect()
}

#[test]
fn starts_in_order_and_updates_from_the_top_down_to_the_partition() {
    let spec = json!({"replicas": 3, "ordinals": {"start": 5}, "updateStrategy": {"rollingUpdate": {"partition": 1}}});
    let mut cluster = Cluster::new(manifest("StatefulSet", spec));
    assert_eq!(names(&cluster, Resource::Pods), ["web-5"]);
    cluster.run_pods();
    cluster.set_image("v2");
    assert_eq!(cluster.pods(), "v1 v1 v1(stopping)");
    cluster.run_pods();
    assert_eq!(cluster.pods(), "v1 v2 v2");
    assert_eq!([&cluster.status()["currentReplicas"], &cluster.status()["updatedReplicas"]], [1, 2]);
}

#[test]
fn a_pod_that_was_never_ready_gives_way_to_a_fixed_template() {
    for (behaviour, expected) in [(Behaviour::MUSTER, "v1 v1"), (Behaviour::KUBERNETES, "v1 bad(unready)")] {
        let mut cluster = Cluster::behaving(behaviour, manifest("StatefulSet", json!({"replicas": 2})));
        cluster.run_pods();
        cluster.roll("bad");
        cluster.restart();
        cluster.roll("v1");
        assert_eq!(cluster.pods(), expected);
    }
}

#[test]
fn recovery_spares_a_pod_that_was_once_ready_and_one_that_the_strategy_protects() {
    let mut cluster = stateful_set(json!({}));
    cluster.set_ready(&cluster.pod("web-0"), false);
    cluster.restart();
    cluster.roll("v2");
    assert_eq!(cluster.pods(), "v1(unready)");

    for strategy in [json!({"type": "OnDelete"}), json!({"rollingUpdate": {"partition": 1}})] {
        let mut cluster = Cluster::new(manifest("StatefulSet", json!({"updateStrategy": strategy})));
        cluster.set_image("v2");
        assert_eq!(cluster.pods(), "v1(unready)");
    }
}

#[test]
fn a_name_rests_for_a_second_after_a_clients_delete() {
    let mut cluster = stateful_set(json!({}));
    cluster.delete(&cluster.pod("web-0"));
    cluster.stop_pods();
    assert_eq!(cluster.pods(), "");
    cluster.wait(1);
    assert_eq!(cluster.pods(), "v1(unready)");
}

#[test]
fn claims_follow_the_retention_policy() {
    let claim = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
    let cases = [("Retain", "Retain", 2, 2), ("Delete", "Retain", 1, 1), ("Retain", "Delete", 2, 0)];
    for (when_scaled, when_deleted, after_scaling, after_deletion) in cases {
        let mut cluster = stateful_set(json!({
            "replicas": 2,
            "volumeClaimTemplates": [{"metadata": {"name": "data"}, "spec": claim}],
            "persistentVolumeClaimRetentionPolicy": {"whenScaled": when_scaled, "whenDeleted": when_deleted},
        }));
        cluster.roll("v2");
        assert_eq!(text(&cluster.pod("web-1"), "/spec/volumes/0/persistentVolumeClaim/claimName"), "data-web-1");
        let claims = ["data-web-0", "data-web-1"];
        cluster.edit(json!({"replicas": 1}));
        cluster.run_pods();
        assert_eq!(names(&cluster, Resource::PersistentVolumeClaims), claims[..after_scaling]);
        cluster.delete(&cluster.get());
        cluster.run_pods();
        assert_eq!(names(&cluster, Resource::PersistentVolumeClaims), claims[..after_deletion]);
    }
}

#[test]
fn a_revision_with_strange_data_does_no_harm() {
    let mut cluster = stateful_set(json!({}));
    let metadata = json!({"name": "strange", "labels": {"app": "web"}});
    let data = json!({"spec": {"template": {"metadata": 7}}});
    cluster.apply(json!({"apiVersion": "apps/v1", "kind": "ControllerRevision", "metadata": metadata, "revision": 9, "data": data}));
    assert_eq!(cluster.pods(), "v1");
}

#[test]
fn a_pod_with_an_absurd_ordinal_is_no_member() {
    let mut cluster = stateful_set(json!({}));
    let mut pod = template("stray");
    (pod["apiVersion"], pod["kind"]) = ("v1".into(), "Pod".into());
    pod["metadata"]["name"] = format!("web-{}", i64::MAX).into();
    pod["metadata"]["ownerReferences"] = json!([cluster.get().as_controller()]);
    cluster.apply(pod);
    assert_eq!(cluster.status()["replicas"], 1);
}
