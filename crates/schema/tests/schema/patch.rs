use muster_schema::Patch;
use serde_json::{Value, json};

use crate::{named, names, pods};

fn strategic(spec: Value, patch: Value) -> Result<Value, String> {
    let patched = pods().patch(json!({"spec": spec}), &Patch::Strategic(json!({"spec": patch})));
    patched.map(|mut pod| pod["spec"].take()).map_err(|error| error.message)
}

#[test]
fn a_merged_list_keeps_both_orders_where_it_can() {
    for (live, patch, order, expected) in [
        ("abc", "nc", None, "nabc"),
        ("abc", "ca", None, "bca"),
        ("abc", "", Some("cba"), "cba"),
        ("axb", "n", Some("abn"), "axbn"),
    ] {
        let mut patch = json!({"containers": named(patch)});
        if let Some(order) = order {
            patch["$setElementOrder/containers"] = named(order);
        }
        assert_eq!(names(&strategic(json!({"containers": named(live)}), patch).unwrap()["containers"]), expected);
    }
}

#[test]
fn follows_directives() {
    let volume = json!({"volumes": [{"name": "v", "emptyDir": {}}]});
    let containers = json!({"containers": named("ab")});
    let selector = json!({"nodeSelector": {"a": "1"}});
    for (live, patch, expected) in [
        (&containers, json!({"containers": [{"name": "a", "$patch": "delete"}]}), json!({"containers": named("b")})),
        (&containers, json!({"containers": [{"name": "c"}, {"$patch": "replace"}]}), json!({"containers": named("c")})),
        (&selector, json!({"nodeSelector": {"$patch": "replace", "b": "2"}}), json!({"nodeSelector": {"b": "2"}})),
        (&selector, json!({"nodeSelector": {"$patch": "delete"}}), json!({"nodeSelector": {}})),
        (&selector, json!({"nodeSelector": null, "os": {"name": null}}), json!({"os": {}})),
        (
            &volume,
            json!({"volumes": [{"name": "v", "$retainKeys": ["name", "secret"], "secret": {}}]}),
            json!({"volumes": [{"name": "v", "secret": {}}]}),
        ),
    ] {
        assert_eq!(strategic(live.clone(), patch), Ok(expected));
    }
    let patch = json!({"metadata": {"finalizers": ["c"], "$deleteFromPrimitiveList/finalizers": ["a"]}});
    let patched = pods().patch(json!({"metadata": {"finalizers": ["a", "b"]}}), &Patch::Strategic(patch));
    assert_eq!(patched.unwrap()["metadata"]["finalizers"], json!(["c", "b"]));
}

#[test]
fn refuses_a_malformed_strategic_patch() {
    for (patch, cause) in [
        (json!({"containers": [{"image": "x"}]}), "does not contain declared merge key: name"),
        (json!({"$patch": "shuffle"}), "unknown patch type"),
        (json!({"$retainKeys": [], "hostPID": true}), "retainKeys"),
        (json!({"containers": named("ab"), "$setElementOrder/containers": named("ba")}), "setElementOrder"),
    ] {
        assert!(strategic(json!({"containers": named("a")}), patch).is_err_and(|why| why.contains(cause)), "{cause}");
    }
}

#[test]
fn a_json_patch_is_bounded() {
    let code = |operations: Vec<Value>| {
        let document = json!({"a": {"text": "x".repeat(1000)}, "b": {}});
        pods().patch(document, &Patch::Json(operations.into())).err().map(|error| error.code)
    };
    let operation = |op, from, path| json!({"op": op, "from": from, "path": path, "value": null});
    assert_eq!(code(vec![operation("replace", "", "/b/new"), operation("test", "", "/b/absent")]), None);
    assert_eq!(code(vec![operation("test", "", "/a")]), Some(422));
    assert_eq!(code(vec![operation("test", "", "/c"); 10_001]), Some(413));
    assert_eq!(
        code((0..40).map(|n| json!({"op": "copy", "from": "/a", "path": format!("/a/{n}")})).collect()),
        Some(413)
    );
    let sink = [
        operation("move", "/a", "/b/a"),
        operation("move", "/b", "/a"),
        json!({"op": "add", "path": "/b", "value": {}}),
    ];
    assert_eq!(code(sink.iter().cycle().take(900).cloned().collect()), Some(400));
}

#[test]
fn a_strategic_patch_may_repeat_an_item_but_not_without_end() {
    let env: Value = (0..2000).map(|n| json!({"name": n.to_string()})).collect();
    let repeated = |times| {
        let patch = json!({"containers": vec![json!({"name": "a", "env": []}); times]});
        strategic(json!({"containers": [{"name": "a", "env": env}]}), patch)
    };
    assert_eq!(repeated(3).unwrap()["containers"][0]["env"], env);
    assert!(repeated(100_000).unwrap_err().contains("too often"));
}
