use muster_model::{Ref, Resource};
use serde_json::{Value, json};

use crate::fixture::*;

const PINS: &str = "muster.dev/config-versions";

fn settings(mode: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "settings"}, "data": {"MODE": mode}})
}

fn versioned(kind: &str) -> Cluster {
    let mut workload = annotated(manifest(kind, json!({"revisionHistoryLimit": 1})), "config", "versioned");
    let pod = &mut workload["spec"]["template"]["spec"];
    pod["containers"][0]["envFrom"] = json!([{"configMapRef": {"name": "settings"}}]);
    pod["volumes"] = json!([{"name": "login", "secret": {"secretName": "login", "optional": true}}]);
    let mut cluster = Cluster::new(workload);
    change(&mut cluster, settings("old"));
    cluster
}

fn change(cluster: &mut Cluster, config: Value) -> Ref {
    let object = cluster.apply(config);
    cluster.run_pods();
    object
}

/// A field of the object that the one pod names at `path`.
fn read(cluster: &Cluster, resource: Resource, path: &str, field: &str) -> String {
    let [pod] = &cluster.active()[..] else { panic!("{}", cluster.pods()) };
    text(cluster.sandbox.state().find(resource, "default", &text(pod, path)).unwrap(), field)
}

fn mode(cluster: &Cluster) -> String {
    read(cluster, Resource::ConfigMaps, "/spec/containers/0/envFrom/0/configMapRef/name", "/data/MODE")
}

#[test]
fn undo_brings_old_content_back_until_the_next_edit() {
    for kind in ["Deployment", "StatefulSet"] {
        let mut cluster = versioned(kind);
        let old_pins = cluster.get().to_value()["spec"]["template"]["metadata"]["annotations"][PINS].take();
        change(&mut cluster, settings("new"));
        assert_eq!(mode(&cluster), "new");

        cluster.edit(json!({"template": {"metadata": {"annotations": {PINS: old_pins}}}}));
        cluster.run_pods();
        cluster.restart();
        assert_eq!(mode(&cluster), "old");
        cluster.roll("v2");
        assert_eq!(mode(&cluster), "new");
    }
}

#[test]
fn copies_go_with_their_revision_and_with_the_workload() {
    let mut cluster = versioned("Deployment");
    let modes = |cluster: &Cluster| {
        let copies = cluster.all(Resource::ConfigMaps).into_iter().filter(|config| !config.meta.owners.is_empty());
        let mut modes: Vec<_> = copies.map(|copy| text(&copy, "/data/MODE")).collect();
        modes.sort();
        modes
    };
    change(&mut cluster, settings("2"));
    change(&mut cluster, settings("3"));
    assert_eq!(modes(&cluster), ["2", "3"]);
    cluster.delete(&cluster.get());
    assert!(modes(&cluster).is_empty());
}

#[test]
fn a_secret_is_copied_to_a_secret_that_outlasts_the_original() {
    let mut cluster = versioned("Deployment");
    let login =
        json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "login"}, "data": {"key": "c2VjcmV0"}});
    let original = change(&mut cluster, login);
    let pods = cluster.active();
    cluster.delete(&original);
    cluster.run_pods();
    assert_eq!(cluster.active()[0].key, pods[0].key);
    assert_eq!(read(&cluster, Resource::Secrets, "/spec/volumes/0/secret/secretName", "/data/key"), "c2VjcmV0");
    let holders = cluster.sandbox.state().everything().filter(|object| text(object, "").contains("c2VjcmV0"));
    assert_eq!(holders.count(), 1);
}

#[test]
fn metadata_starts_no_rollout_and_opting_out_returns_to_the_original() {
    let mut cluster = versioned("Deployment");
    let generation = cluster.get().meta.generation;
    let mut labelled = settings("old");
    labelled["metadata"]["labels"] = json!({"team": "a"});
    change(&mut cluster, labelled);
    assert_eq!(cluster.get().meta.generation, generation);

    cluster.patch(&cluster.workload.clone(), json!({"metadata": {"annotations": {"muster.dev/config": null}}}));
    cluster.run_pods();
    assert_eq!(text(&cluster.active()[0], "/spec/containers/0/envFrom/0/configMapRef/name"), "settings");
}
