//! Objects taken through the steps of a write.

use muster_kinds::{Catalog, Kind};
use muster_model::{Object, Resource, Time};
use serde_json::{Value, json};

fn with_kind<T>(object: &Value, use_it: impl FnOnce(&Kind) -> T) -> T {
    let catalog = Catalog::built_in();
    use_it(catalog.by_kind(object["apiVersion"].as_str().unwrap(), object["kind"].as_str().unwrap()).unwrap())
}

/// The object as it would be stored and the paths of its faults, unless its types are wrong.
fn write(mut object: Value, old: Option<&Value>, subresource: &str) -> Option<(Value, Vec<String>)> {
    with_kind(&object.clone(), |kind| {
        kind.schema().normalize(&mut object).ok()?;
        object["metadata"]["uid"] = "uid".into();
        if kind.namespaced {
            object["metadata"]["namespace"] = "default".into();
        }
        kind.apply_defaults(&mut object);
        kind.prepare(&mut object, old, subresource);
        let faults = kind.validate(&object, old, subresource).into_iter().map(|error| error.field).collect();
        Some((object, faults))
    })
}

fn create(object: Value) -> Value {
    let (object, faults) = write(object, None, "").unwrap();
    assert_eq!(faults, [""; 0], "{object}");
    object
}

fn samples() -> Vec<Value> {
    let folder = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../../e2e/manifests")).unwrap();
    let mut files: Vec<_> = folder.map(|entry| entry.unwrap().path()).collect();
    files.sort();
    let documents = |path| muster_schema::decode::documents("sample", &std::fs::read(path).unwrap()).unwrap();
    files.into_iter().flat_map(documents).map(|document| document.value).collect()
}

fn sample(kind: &str) -> Value {
    samples().into_iter().find(|sample| sample["kind"] == kind).unwrap()
}

fn changed(object: &Value, pointer: &str, value: Value) -> Value {
    let mut copy = object.clone();
    *copy.pointer_mut(pointer).unwrap() = value;
    copy
}

#[test]
fn every_kind_has_a_schema_and_a_cell_for_each_column() {
    for kind in Catalog::built_in().all() {
        let mut empty = json!({"apiVersion": kind.api_version, "kind": kind.kind, "metadata": {"name": "a"}});
        kind.schema().normalize(&mut empty).unwrap();
        let stored = Object::encode(kind.resource.clone(), kind.to_stored(empty), 1);
        assert_eq!(kind.cells(&stored, Time::EPOCH).len(), kind.columns().len());
    }
}

#[test]
fn a_sample_is_valid_stays_normalized_and_can_be_written_again_unchanged() {
    for created in samples().into_iter().map(create) {
        assert_eq!(write(created.clone(), Some(&created), ""), Some((created, Vec::new())));
    }
}

#[test]
fn no_damage_to_a_sample_causes_a_panic() {
    fn damage(value: &mut Value, rng: &mut fastrand::Rng) {
        match value {
            _ if rng.u8(..40) == 0 => *value = Value::Null,
            Value::Object(map) => map.values_mut().for_each(|child| damage(child, rng)),
            Value::Array(items) => items.iter_mut().for_each(|child| damage(child, rng)),
            Value::String(_) if rng.u8(..30) == 0 => *value = rng.choice(["", "é/", "-", "0%", "1-"]).into(),
            Value::Number(_) if rng.u8(..5) == 0 => *value = rng.choice([0, -1, i32::MAX, i32::MIN]).into(),
            _ => {}
        }
    }
    let (mut rng, mut refused) = (fastrand::Rng::with_seed(1), 0);
    for old in samples().into_iter().map(create) {
        for subresource in ["", "", "status", "resize"].repeat(5) {
            let mut new = old.clone();
            let parts = new
                .as_object_mut()
                .unwrap()
                .iter_mut()
                .filter(|(key, _)| !matches!(key.as_str(), "apiVersion" | "kind"));
            parts.for_each(|(_, part)| damage(part, &mut rng));
            let old = Some(&old).filter(|_| !subresource.is_empty() || rng.bool());
            refused += usize::from(write(new, old, subresource).is_some_and(|(_, faults)| !faults.is_empty()));
        }
    }
    assert!(refused > 100);
}

#[test]
fn a_refusal_names_every_field_at_fault() {
    let deployment = changed(&sample("Deployment"), "/spec/replicas", json!(-1));
    let deployment = changed(&deployment, "/spec/template/spec/containers/0/name", json!("Not_Valid"));
    let (_, faults) = write(deployment, None, "").unwrap();
    assert_eq!(faults, ["spec.template.spec.containers[0].name", "spec.replicas"]);
}

#[test]
fn a_pod_changes_size_only_through_resize() {
    let old = create(sample("Pod"));
    let larger = changed(&old, "/spec/containers/0/resources/limits/cpu", json!("2"));
    assert_eq!(write(larger.clone(), Some(&old), "").unwrap().1, ["spec"]);
    let (resized, faults) = write(changed(&larger, "/spec/hostname", json!("other")), Some(&old), "resize").unwrap();
    assert_eq!((&resized["spec"], &resized["metadata"]["generation"], faults), (&larger["spec"], &json!(2), vec![]));
}

#[test]
fn an_autoscaler_loses_nothing_through_its_older_version() {
    let is_v2 = |sample: &Value| sample["apiVersion"] == "autoscaling/v2";
    let stored = create(samples().into_iter().find(is_v2).unwrap());
    let mut back = with_kind(&sample("HorizontalPodAutoscaler"), |v1| {
        let seen = v1.from_stored(&Object::encode(Resource::HorizontalPodAutoscalers, stored.clone(), 0));
        assert_eq!(seen["spec"]["targetCPUUtilizationPercentage"], 50);
        v1.to_stored(seen)
    });
    back["spec"]["metrics"].as_array_mut().unwrap().rotate_right(1);
    assert_eq!(back, stored);
}

#[test]
fn a_definition_is_served_once_established_and_its_kinds_are_reused() {
    let mut definition = create(sample("CustomResourceDefinition"));
    let stored = |definition: &Value| [Object::encode(Resource::CustomResourceDefinitions, definition.clone(), 1)];
    let waiting = Catalog::built_in().with_definitions(stored(&definition).iter());
    assert!(waiting.find("example.com", "v1", "widgets").is_none());

    definition["status"]["acceptedNames"] = definition["spec"]["names"].clone();
    definition["status"]["conditions"] = json!([{"type": "Established", "status": "True"}]);
    let first = waiting.with_definitions(stored(&definition).iter());
    let second = first.with_definitions(stored(&definition).iter());
    let [kind, again] = [&first, &second].map(|catalog| catalog.find("example.com", "v1", "widgets").unwrap());
    assert!(std::sync::Arc::ptr_eq(kind, again));
    let mut widget = json!({"spec": {}});
    kind.apply_defaults(&mut widget);
    assert_eq!(kind.read_scale(&widget).unwrap()["spec"]["replicas"], 1);
}

#[test]
fn only_what_is_not_honoured_is_warned_of() {
    let warnings = |kind| with_kind(&sample(kind), |found| found.warnings(&create(sample(kind))));
    assert_eq!(warnings("Deployment"), [""; 0]);
    assert_eq!(warnings("CSINode"), ["CSINode is stored but not honoured: muster runs no storage drivers"]);
    assert!(warnings("Pod").iter().any(|warning| warning.starts_with("spec.containers.volumeDevices is stored")));
}

#[test]
fn a_pods_status_column_names_what_holds_it_up() {
    let waiting = json!({"name": "main", "state": {"waiting": {"reason": "CrashLoopBackOff"}}, "restartCount": 2});
    let killed = json!({"name": "main", "state": {"terminated": {"exitCode": 137, "signal": 9}}});
    let running = json!({"name": "first", "state": {"running": {}}});
    for (status, shown) in [
        (json!({"phase": "Pending"}), "0/2 Pending 0"),
        (json!({"initContainerStatuses": [running]}), "0/2 Init:0/2 0"),
        (json!({"initContainerStatuses": [waiting]}), "0/2 Init:CrashLoopBackOff 2"),
        (json!({"containerStatuses": [killed]}), "0/2 Signal:9 0"),
        (json!({"phase": "Failed", "reason": "Evicted"}), "0/2 Evicted 0"),
    ] {
        let pod = changed(&create(sample("Pod")), "/status", status);
        let cells = with_kind(&pod, |kind| kind.cells(&Object::encode(Resource::Pods, pod.clone(), 1), Time::EPOCH));
        assert_eq!(cells[1..4].iter().filter_map(Value::as_str).collect::<Vec<_>>().join(" "), shown);
    }
}

#[test]
fn a_pods_row_counts_its_sidecars_restarts_and_gates() {
    let ended = json!({"terminated": {"exitCode": 1, "finishedAt": "1970-01-01T00:01:00Z"}});
    let running = |name| json!({"name": name, "ready": true, "started": true, "restartCount": 1, "state": {"running": {}}, "lastState": ended});
    let done = json!({"name": "setup", "restartCount": 5, "state": {"terminated": {"exitCode": 0}}});
    let pod = json!({
        "apiVersion": "v1", "kind": "Pod", "metadata": {"name": "web", "creationTimestamp": "1970-01-01T00:00:00Z"},
        "spec": {
            "nodeName": "here", "containers": [{"name": "main"}], "readinessGates": [{"conditionType": "a"}, {"conditionType": "b"}],
            "initContainers": [{"name": "setup"}, {"name": "side", "restartPolicy": "Always"}],
        },
        "status": {
            "phase": "Running", "podIP": "10.244.0.2", "conditions": [{"type": "a", "status": "True"}, {"type": "b", "status": "False"}],
            "initContainerStatuses": [done, running("side")], "containerStatuses": [running("main")],
        },
    });
    let stored = Object::encode(Resource::Pods, pod.clone(), 1);
    let cells = with_kind(&pod, |kind| kind.cells(&stored, Time::from_unix_seconds(100)));
    assert_eq!(cells, ["web", "2/2", "Running", "2 (40s ago)", "100s", "10.244.0.2", "here", "<none>", "1/2"]);
}

#[test]
fn among_many_containers_the_one_that_ended_for_good_may_not_run_again() {
    let each =
        |state: Value| -> Value { (0..20_000).map(|n| json!({"name": format!("c{n}"), "state": state})).collect() };
    let mut old = json!({
        "apiVersion": "v1", "kind": "Pod", "metadata": {"name": "many"},
        "spec": {"restartPolicy": "Never", "containers": each(Value::Null)}, "status": {"containerStatuses": each(json!({"running": {}}))},
    });
    let new = old.clone();
    old["status"]["containerStatuses"][19_999]["state"] = json!({"terminated": {"exitCode": 1}});
    let faults = with_kind(&new, |kind| kind.validate(&new, Some(&old), "status"));
    assert_eq!(faults.iter().map(|fault| &fault.field).collect::<Vec<_>>(), ["status.containerStatuses[19999].state"]);
}

#[test]
fn an_ephemeral_container_aims_at_a_container_and_then_stays_as_it_is() {
    let pod = create(sample("Pod"));
    let with = |target: &Value, image| {
        let mut pod = pod.clone();
        pod["spec"]["ephemeralContainers"] = json!([{"name": "debug", "image": image, "targetContainerName": target}]);
        pod
    };
    let add = |new, old| write(new, Some(old), "ephemeralcontainers").unwrap();
    assert_eq!(add(with(&json!("debug"), "a"), &pod).1, ["spec.ephemeralContainers[0].targetContainerName"]);
    let target = &pod["spec"]["containers"][0]["name"];
    let (added, faults) = add(with(target, "a"), &pod);
    assert_eq!(faults, [""; 0]);
    for later in [with(target, "b"), pod.clone()] {
        assert_eq!(add(later, &added).1, ["spec.ephemeralContainers"]);
    }
}

#[test]
fn a_name_is_bounded_and_never_changes() {
    let role = |name: String| json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "Role", "metadata": {"name": name}});
    let old = create(role("x".repeat(4096)));
    assert_eq!(write(role("x".repeat(4097)), None, "").unwrap().1, ["metadata.name"]);
    assert_eq!(write(role("other".into()), Some(&old), "").unwrap().1, ["metadata.name"]);
}
