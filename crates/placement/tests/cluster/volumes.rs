use muster_model::Resource::{PersistentVolumeClaims as Claims, PersistentVolumes as Volumes, Pods, StorageClasses};
use serde_json::{Value, json};

use crate::fixture::*;

fn asking(mode: &str, class: Option<&str>) -> Value {
    let mut spec = json!({"accessModes": [mode], "resources": {"requests": {"storage": "2Gi"}}});
    class.inspect(|class| spec["storageClassName"] = (*class).into());
    spec
}

fn claim(name: &str, mode: &str, class: Option<&str>) -> Value {
    object("v1", "PersistentVolumeClaim", name, asking(mode, class))
}

fn volume(name: &str, size: &str, class: &str) -> Value {
    let spec = json!({"accessModes": ["ReadWriteOnce"], "capacity": {"storage": size}, "storageClassName": class,
                      "hostPath": {"path": "/data"}});
    object("v1", "PersistentVolume", name, spec)
}

fn class(name: &str, is_default: bool) -> Value {
    let annotations = json!({"storageclass.kubernetes.io/is-default-class": is_default.to_string()});
    json!({"apiVersion": "storage.k8s.io/v1", "kind": "StorageClass",
           "metadata": {"name": name, "annotations": annotations},
           "provisioner": "kubernetes.io/no-provisioner", "volumeBindingMode": "WaitForFirstConsumer"})
}

fn user(name: &str, claim: &str) -> Value {
    pod(name, "100m", json!({"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": claim}}]}))
}

#[test]
fn a_local_volume_comes_with_the_first_pod_pins_the_next_and_goes_with_its_claim() {
    let mut cluster = Cluster::with_nodes("a b");
    cluster.apply(claim("data", "ReadWriteOnce", None));
    assert_eq!(cluster.sandbox.state().count(Volumes), 0);
    cluster.apply(user("web-1", "data"));
    cluster.delete(Pods, "web-1");
    cluster.cordon("a", true);
    cluster.apply(user("web-2", "data"));
    assert!(cluster.refusal("web-2").contains("1 node(s) didn't match PersistentVolume's node affinity"));
    cluster.cordon("a", false);
    cluster.delete(Claims, "data");
    assert_eq!(cluster.get(Claims, "data")["status"]["phase"], "Bound", "protected while in use");
    cluster.delete(Pods, "web-2");
    assert_eq!([Claims, Volumes].map(|resource| cluster.sandbox.state().count(resource)), [0, 0]);
}

#[test]
fn a_claim_takes_the_smallest_volume_that_suffices_and_a_retained_one_is_not_reused() {
    let mut cluster = Cluster::with_nodes("");
    for (name, size) in [("large", "9Gi"), ("medium", "3Gi"), ("small", "1Gi")] {
        cluster.apply(volume(name, size, ""));
    }
    cluster.apply(claim("data", "ReadWriteOnce", Some("")));
    assert_eq!(cluster.get(Claims, "data")["spec"]["volumeName"], "medium");
    cluster.delete(Claims, "data");
    cluster.apply(claim("data", "ReadWriteOnce", Some("")));
    let phases = ["large", "medium", "small"].map(|name| cluster.get(Volumes, name)["status"]["phase"].clone());
    assert_eq!(phases, ["Bound", "Released", "Available"]);
    cluster.delete(Volumes, "large");
    assert_eq!(cluster.get(Volumes, "large")["status"]["phase"], "Bound", "protected while bound");
}

#[test]
fn a_waiting_claim_gets_the_volume_of_a_node_that_its_pod_can_use() {
    let mut cluster = Cluster::with_nodes("a b");
    cluster.apply(class("disk", false));
    cluster.apply(claim("data", "ReadWriteOnce", Some("disk")));
    cluster.apply(user("web", "data"));
    cluster.cordon("a", true);
    for node in ["a", "b"] {
        let mut disk = volume(node, "2Gi", "disk");
        let term = json!({"matchExpressions": [{"key": HOST, "operator": "In", "values": [node]}]});
        disk["spec"]["nodeAffinity"] = json!({"required": {"nodeSelectorTerms": [term]}});
        cluster.apply(disk);
    }
    assert_eq!(cluster.nodes_of("web"), "b");
    assert_eq!(cluster.get(Claims, "data")["spec"]["volumeName"], "b");
}

#[test]
fn access_modes_limit_a_claim_to_one_node_or_one_pod() {
    let mut cluster = Cluster::with_nodes("a b");
    cluster.apply(volume("anywhere", "2Gi", ""));
    cluster.apply(claim("node", "ReadWriteOnce", Some("")));
    cluster.apply(claim("pod", "ReadWriteOncePod", None));
    for (name, claim) in [("web-1", "node"), ("web-2", "node"), ("db-1", "pod"), ("db-2", "pod")] {
        cluster.apply(user(name, claim));
    }
    assert_eq!(["web", "db"].map(|app| cluster.nodes_of(app)), ["a a", "- b"]);
    cluster.delete(Pods, "db-1");
    assert_eq!(cluster.nodes_of("db"), "b");
}

#[test]
fn a_claim_grows_only_if_its_class_allows() {
    let mut cluster = Cluster::with_nodes("a");
    cluster.apply(volume("disk", "2Gi", ""));
    cluster.apply(claim("fixed", "ReadWriteOnce", Some("")));
    cluster.apply(claim("local", "ReadWriteOnce", None));
    cluster.apply(user("web", "local"));
    let larger = json!({"spec": {"resources": {"requests": {"storage": "5Gi"}}}});
    assert_eq!(cluster.sandbox.patch(&key(Claims, "fixed"), larger.clone()).unwrap_err().code, 403);
    cluster.patch(Claims, "local", larger);
    assert_eq!(cluster.get(Claims, "local")["status"]["capacity"]["storage"], "5Gi");
}

#[test]
fn an_ephemeral_volume_lives_as_long_as_its_pod() {
    let mut cluster = Cluster::with_nodes("a");
    let source = json!({"volumeClaimTemplate": {"spec": asking("ReadWriteOnce", None)}});
    cluster.apply(pod("web", "0", json!({"volumes": [{"name": "scratch", "ephemeral": source}]})));
    assert_eq!(cluster.get(Claims, "web-scratch")["status"]["phase"], "Bound");
    assert_eq!(cluster.nodes_of("web"), "a");
    cluster.delete(Pods, "web");
    assert_eq!([Claims, Volumes].map(|resource| cluster.sandbox.state().count(resource)), [0, 0]);
}

#[test]
fn the_local_class_is_the_default_only_while_the_user_has_none() {
    let mut cluster = Cluster::with_nodes("");
    let is_default = |cluster: &Cluster| {
        cluster.get(StorageClasses, "local")["metadata"]["annotations"]["storageclass.kubernetes.io/is-default-class"]
            == "true"
    };
    assert!(is_default(&cluster));
    cluster.apply(class("mine", true));
    cluster.restart();
    assert!(!is_default(&cluster));
    cluster.delete(StorageClasses, "mine");
    assert!(is_default(&cluster));
}
