use muster_schema::MAX_DEPTH;
use serde_json::json;

use crate::{normalized, pods};

#[test]
fn gives_what_go_would_write() {
    let mut pod = json!({
        "metadata": {"name": "a", "labels": {"x": null}, "annotations": {}, "deletionTimestamp": "2027-01-02T09:30:00.7+01:00"},
        "spec": {
            "hostPID": false, "automountServiceAccountToken": false, "priority": 0.0, "nodeName": null, "typo": 1,
            "containers": [{"env": [], "Image": "x"}, {"name": "b", "resources": {"limits": {"cpu": 0.5, "memory": "1024Mi"}}}],
        },
    });
    assert_eq!(pods().normalize(&mut pod).unwrap(), ["spec.containers[0].Image", "spec.typo"]);
    let expected = json!({
        "metadata": {"name": "a", "labels": {"x": ""}, "deletionTimestamp": "2027-01-02T08:30:00Z"},
        "spec": {
            "automountServiceAccountToken": false, "priority": 0,
            "containers": [{"name": "", "resources": {}}, {"name": "b", "resources": {"limits": {"cpu": "500m", "memory": "1Gi"}}}],
        },
        "status": {},
    });
    assert_eq!(pod, expected);
}

#[test]
fn names_the_field_of_the_wrong_type_but_not_its_value() {
    for (spec, cause) in [
        (json!({"priority": "sesame"}), "string into field spec.priority of type int32"),
        (json!({"priority": 1_u64 << 31}), "number into field spec.priority of type int32"),
        (json!({"priority": 1.5}), "number into field spec.priority of type int32"),
        (json!({"containers": {}}), "object into field spec.containers of type array"),
        (json!({"nodeSelector": {"a": true}}), "boolean into field spec.nodeSelector.a of type string"),
        (json!({"overhead": {"cpu": "sesame"}}), "spec.overhead.cpu: quantities must match"),
    ] {
        let error = pods().normalize(&mut json!({"spec": spec})).unwrap_err();
        assert!(error.code == 400 && error.message.contains(cause) && !error.message.contains("sesame"), "{error}");
    }
}

#[test]
fn base64_may_be_wrapped() {
    let secrets = muster_schema::Schema::built_in("v1", "Secret").unwrap();
    assert_eq!(normalized(&secrets, json!({"data": {"a": "c2Vz\r\nYW1l\n"}}))["data"]["a"], "c2VzYW1l");
    assert!(secrets.normalize(&mut json!({"data": {"a": "sesame!"}})).is_err());
}

#[test]
fn refuses_deep_nesting_in_free_form_fields() {
    let revisions = muster_schema::Schema::built_in("apps/v1", "ControllerRevision").unwrap();
    let nested = |depth| json!({"data": (1..depth).fold(json!(1), |inner, _| json!([inner]))});
    assert!(revisions.normalize(&mut nested(MAX_DEPTH)).is_ok());
    assert!(revisions.normalize(&mut nested(MAX_DEPTH + 1)).unwrap_err().message.contains("max depth"));
}

#[test]
fn empty_items_cannot_grow_without_bound() {
    let mut pod = json!({"spec": {"containers": vec![json!({}); 200_000]}});
    assert!(pods().normalize(&mut pod).unwrap_err().message.ends_with("the object is too large"));
}

#[test]
fn refuses_a_key_with_which_the_object_could_not_be_read_back() {
    let odd = json!({"$serde_json::private::RawValue": "text"});
    for (api_version, kind, mut object) in [
        ("apps/v1", "ControllerRevision", json!({"data": [{"a": odd}]})),
        ("storage.k8s.io/v1", "StorageClass", json!({"parameters": odd})),
        ("v1", "Pod", json!({"metadata": {"managedFields": [{"fieldsV1": odd}]}})),
    ] {
        let refusal = muster_schema::Schema::built_in(api_version, kind).unwrap().normalize(&mut object).unwrap_err();
        assert!(refusal.message.contains("a key may not start with"), "{refusal}");
    }
}
