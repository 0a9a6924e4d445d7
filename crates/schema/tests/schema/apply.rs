use muster_model::{ApiError, Time};
use muster_schema::{Manager, Patch, keep_times_if_unchanged};
use serde_json::{Value, json};

use crate::{named, names, normalized, pods};

/// A pod, and a clock that ticks with each write.
#[derive(Default)]
struct Stored {
    pod: Option<Value>,
    seconds: i64,
}

impl Stored {
    fn manager<'a>(&mut self, name: &'a str) -> Manager<'a> {
        self.seconds += 1;
        Manager {
            name,
            api_version: "v1",
            subresource: "",
            now: Time::from_unix_seconds(self.seconds),
            ignored: &["status"],
        }
    }

    fn apply(&mut self, name: &str, config: Value, force: bool) -> Result<&Value, ApiError> {
        let manager = self.manager(name);
        let mut pod = normalized(&pods(), pods().apply(self.pod.as_ref(), config, &manager, force)?);
        keep_times_if_unchanged(self.pod.as_ref().unwrap_or_default(), &mut pod);
        Ok(self.pod.insert(pod))
    }

    fn update(&mut self, name: &str, patch: Value) -> &Value {
        let manager = self.manager(name);
        let patched = pods().patch(self.pod.clone().unwrap_or(json!({})), &Patch::Merge(patch)).unwrap();
        let mut pod = normalized(&pods(), patched);
        pods().track_update(self.pod.as_ref(), &mut pod, &manager);
        self.pod.insert(pod)
    }

    fn managers(&self) -> Vec<&str> {
        let entries = self.pod.as_ref().unwrap()["metadata"]["managedFields"].as_array();
        entries.into_iter().flatten().map(|entry| entry["manager"].as_str().unwrap()).collect()
    }
}

fn containers(letters: &str) -> Value {
    json!({"spec": {"containers": named(letters)}})
}

fn labels(labels: Value) -> Value {
    json!({"metadata": {"labels": labels}})
}

#[test]
fn an_item_goes_with_its_last_owner() {
    let mut stored = Stored::default();
    for (manager, applied, expected) in
        [("al", "axb", "axb"), ("bo", "nba", "xnba"), ("al", "c", "nbac"), ("bo", "a", "ac"), ("al", "", "a")]
    {
        assert_eq!(names(&stored.apply(manager, containers(applied), false).unwrap()["spec"]["containers"]), expected);
    }
    assert_eq!(stored.managers(), ["bo"]);
}

#[test]
fn a_conflict_names_owners_and_fields_and_force_settles_it() {
    let mut stored = Stored::default();
    let port = |name| json!({"spec": {"containers": [{"name": "a", "ports": [{"containerPort": 80, "name": name}]}]}});
    stored.apply("al", port("http"), false).unwrap();
    let conflict = stored.apply("bo", port("web"), false).unwrap_err();
    let path = r#".spec.containers[name="a"].ports[containerPort=80,protocol="TCP"].name"#;
    assert_eq!(conflict.message, format!(r#"Apply failed with 1 conflict: conflict with "al": {path}"#));
    assert!(conflict.code == 409 && conflict.has_cause("FieldManagerConflict"));
    stored.apply("bo", port("web"), true).unwrap();
    assert!(stored.apply("al", port("http"), false).unwrap_err().message.contains(r#""bo""#));

    stored.update("cy", labels(json!({"a": "1", "b": "1"})));
    let conflict = stored.apply("al", labels(json!({"a": "2", "b": "2"})), false).unwrap_err();
    let listed = "conflicts with \"cy\" using v1:\n- .metadata.labels.a\n- .metadata.labels.b";
    assert_eq!(conflict.message, format!("Apply failed with 2 conflicts: {listed}"));
}

#[test]
fn an_atomic_map_has_one_owner() {
    let mut stored = Stored::default();
    stored.apply("al", json!({"spec": {"nodeSelector": {"a": "1"}}}), false).unwrap();
    let other = json!({"spec": {"nodeSelector": {"b": "1"}}});
    assert!(stored.apply("bo", other.clone(), false).is_err());
    assert_eq!(stored.apply("bo", other.clone(), true).unwrap()["spec"], other["spec"]);
}

#[test]
fn applying_the_same_again_changes_nothing() {
    let mut stored = Stored::default();
    let config = json!({"metadata": {"creationTimestamp": null}, "spec": {"hostPID": false, "overhead": {"cpu": 0.5}}});
    stored.update("maker", json!({"metadata": {"creationTimestamp": "2027-01-01T00:00:00Z"}}));
    let first = stored.apply("al", config.clone(), false).unwrap().clone();
    assert!(first["metadata"]["creationTimestamp"].is_string());
    assert_eq!(*stored.apply("al", config, false).unwrap(), first);
    assert_eq!(*stored.update("bo", json!({})), first);
}

#[test]
fn a_cleared_record_stays_empty_until_the_next_apply() {
    let mut stored = Stored::default();
    stored.update("maker", labels(json!({"a": "1"})));
    stored.update("maker", json!({"metadata": {"managedFields": [{"manager": "malformed"}]}}));
    assert_eq!(stored.managers(), ["maker"]);
    stored.update("maker", json!({"metadata": {"managedFields": [{}]}}));
    stored.update("maker", labels(json!({"b": "1"})));
    assert!(stored.managers().is_empty());
    stored.apply("al", labels(json!({"c": "1"})), false).unwrap();
    assert_eq!(stored.managers(), ["al", "before-first-apply"]);
}

#[test]
fn kubectl_takes_over_what_it_applied_client_side() {
    const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";
    let mut stored = Stored::default();
    let mut manifest = labels(json!({"a": "1", "b": "1"}));
    manifest["metadata"]["annotations"] = json!({LAST_APPLIED: manifest.to_string()});
    stored.update("kubectl-client-side-apply", manifest);
    stored.update("kubectl-edit", labels(json!({"b": "edited"})));
    assert!(stored.apply("al", labels(json!({"a": "2"})), false).is_err());
    let conflict = stored.apply("kubectl", labels(json!({"a": "2", "b": "2"})), false).unwrap_err();
    assert!(conflict.message.ends_with(r#"1 conflict: conflict with "kubectl-edit" using v1: .metadata.labels.b"#));
    let pod = stored.apply("kubectl", labels(json!({"a": "2"})), false).unwrap();
    assert_eq!(pod["metadata"]["annotations"][LAST_APPLIED], format!("{}\n", labels(json!({"a": "2"}))));
}

#[test]
fn the_oldest_updaters_become_one() {
    let mut stored = Stored::default();
    for letter in "abcdefghijkl".chars() {
        stored.update(&letter.to_string(), labels(json!({letter.to_string(): ""})));
    }
    assert_eq!(stored.managers().join(" "), "ancient-changes d e f g h i j k l");
    assert!(stored.apply("al", labels(json!({"a": "2"})), false).unwrap_err().message.contains("ancient-changes"));
}

#[test]
fn refuses_a_configuration_that_cannot_be_merged() {
    for (config, cause) in [
        (containers("aa"), r#".spec.containers: duplicate entries for key [name="a"]"#),
        (json!({"spec": {"typo": 1}}), ".spec.typo: field not declared in schema"),
        (json!({"metadata": {"managedFields": []}}), "metadata.managedFields must be nil"),
        (json!({"metadata": {"ownerReferences": [7]}}), "of type object"),
    ] {
        assert!(
            Stored::default().apply("al", config, false).is_err_and(|error| error.message.ends_with(cause)),
            "{cause}"
        );
    }
}

#[test]
fn thousands_of_managers_each_keep_their_field_and_a_conflict_names_only_some() {
    let all = |value| labels((0..5000).map(|n| (n.to_string(), value)).collect());
    let entry = |n: usize| {
        let fields = json!({"f:metadata": {"f:labels": {format!("f:{n}"): {}}}});
        json!({"manager": n.to_string(), "operation": "Apply", "apiVersion": "v1", "fieldsType": "FieldsV1", "fieldsV1": fields})
    };
    let mut stored = Stored { pod: Some(all("old")), seconds: 0 };
    stored.pod.as_mut().unwrap()["metadata"]["managedFields"] = (0..4000).map(entry).collect();
    let conflict = stored.apply("al", all("new"), false).unwrap_err();
    assert_eq!(conflict.details["causes"].as_array().unwrap().len(), 1000);
    stored.apply("al", all("old"), false).unwrap();
    assert_eq!(stored.apply("al", json!({}), false).unwrap()["metadata"]["labels"].as_object().unwrap().len(), 4000);
}
