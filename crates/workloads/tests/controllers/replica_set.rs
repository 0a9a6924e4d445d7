use muster_model::{Behaviour, Resource};
use serde_json::json;

use crate::fixture::*;

#[test]
fn reports_its_pods_and_wakes_when_they_turn_available() {
    let mut cluster = Cluster::running(manifest("ReplicaSet", json!({"replicas": 3, "minReadySeconds": 10})));
    cluster.edit(json!({"replicas": 2}));
    let mut expected = json!({
        "replicas": 2, "fullyLabeledReplicas": 2, "readyReplicas": 2, "terminatingReplicas": 1, "observedGeneration": 2,
    });
    cluster.wait(9);
    assert_eq!(cluster.status(), expected);
    cluster.wait(1);
    expected["availableReplicas"] = 2.into();
    assert_eq!(cluster.status(), expected);
}

#[test]
fn a_replication_controller_releases_and_adopts_by_its_plain_selector() {
    let spec = json!({"replicas": 1, "template": template("v1")});
    let mut cluster = Cluster::new(
        json!({"apiVersion": "v1", "kind": "ReplicationController", "metadata": {"name": "web"}, "spec": spec}),
    );
    let first = cluster.active().remove(0);
    cluster.patch(&first.key, json!({"metadata": {"labels": {"app": "other"}}}));
    assert!(cluster.pod(first.name()).meta.owners.is_empty());
    assert_eq!(cluster.active().len(), 2);

    cluster.edit(json!({"selector": {"app": "other"}, "template": {"metadata": {"labels": {"app": "other"}}}}));
    let owned: Vec<_> = cluster.active().into_iter().filter(|pod| !pod.meta.owners.is_empty()).collect();
    assert_eq!(owned.iter().map(|pod| pod.name()).collect::<Vec<_>>(), [first.name()]);
}

#[test]
fn a_scale_down_takes_the_unscheduled_then_the_unready_then_the_cheap_then_the_young() {
    let mut cluster = Cluster::new(manifest("ReplicaSet", json!({"replicas": 5})));
    let pods = cluster.active();
    for (pod, ready) in [(2, true), (4, true), (3, true), (1, false)] {
        cluster.set_ready(&pods[pod], ready);
        cluster.wait(60);
    }
    cluster.patch(
        &pods[2].key,
        json!({"metadata": {"annotations": {"controller.kubernetes.io/pod-deletion-cost": "-1"}}}),
    );
    for gone in 1..5 {
        cluster.edit(json!({"replicas": 5 - gone}));
        assert!(cluster.active().iter().map(|pod| &pod.key).eq(pods[gone..].iter().map(|pod| &pod.key)), "{gone}");
    }
}

#[test]
fn pods_that_fail_at_once_are_replaced_ever_more_slowly() {
    let mut cluster = Cluster::new(manifest("ReplicaSet", json!({"replicas": 2})));
    for delay in [1, 2, 4, 8] {
        cluster.active().iter().for_each(|pod| cluster.exit(pod, 1));
        cluster.wait(delay - 1);
        assert_eq!(cluster.active().len(), 0);
        cluster.wait(1);
        assert_eq!(cluster.active().len(), 2);
    }
    let mut plain = Cluster::behaving(Behaviour::KUBERNETES, manifest("ReplicaSet", json!({})));
    plain.exit(&plain.active()[0], 1);
    assert_eq!(plain.active().len(), 1);
}

#[test]
fn a_refused_pod_shows_as_a_condition_until_it_can_be_made() {
    let mut deployment = manifest("Deployment", json!({}));
    deployment["spec"]["template"]["spec"]["serviceAccountName"] = "later".into();
    let mut cluster = Cluster::new(deployment);
    cluster.wait(5);
    assert_eq!(cluster.condition("ReplicaFailure"), "True FailedCreate");
    assert_eq!(cluster.events("FailedCreate").len(), 1);

    cluster.apply(json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "later"}}));
    cluster.wait(10);
    assert_eq!((cluster.condition("ReplicaFailure").as_str(), cluster.active().len()), ("", 1));
}

#[test]
fn a_large_set_with_a_long_name_gets_all_its_pods() {
    let mut set = manifest("ReplicaSet", json!({"replicas": 250}));
    set["metadata"]["name"] = format!("{}.{}", "a".repeat(57), "b".repeat(195)).into();
    let cluster = Cluster::new(set);
    assert_eq!(cluster.all(Resource::Pods).iter().filter(|pod| pod.name().len() <= 63).count(), 250);
}

#[test]
fn a_large_set_that_shrinks_one_by_one_sees_a_pod_turn_unready_meanwhile() {
    let mut cluster = Cluster::running(manifest("ReplicaSet", json!({"replicas": 300})));
    cluster.edit(json!({"replicas": 299}));
    cluster.edit(json!({"replicas": 298}));
    let unready = cluster.active().remove(297);
    cluster.set_ready(&unready, false);
    cluster.edit(json!({"replicas": 297}));
    assert_eq!(cluster.active().len(), 297);
    assert!(cluster.pod(unready.name()).meta.is_deleting());
}
