use muster_schema::JsonPath;
use serde_json::json;

#[test]
fn selects_what_printer_columns_ask_for() {
    let object = json!({
        "labels": {"a.b/c": "x"},
        "conditions": [{"type": "Synced", "age": 1}, {"type": "Ready", "status": "True", "age": 2}],
    });
    for (path, expected) in [
        (r".labels.a\.b/c", json!(["x"])),
        (".labels['a.b/c']", json!(["x"])),
        (r#".conditions[?(@.type == "Ready")].status"#, json!(["True"])),
        (".conditions[?(@.age<2)].type", json!(["Synced"])),
        (".conditions[?(@.status)].age", json!([2])),
        (".conditions[*].age", json!([1, 2])),
        (".conditions[-1:].age", json!([2])),
        (".conditions[1,0,7].age", json!([2, 1])),
        ("..age", json!([1, 2])),
        (".absent.deeper[0]", json!([])),
    ] {
        assert_eq!(json!(JsonPath::parse(path).unwrap().find(&object)), expected, "{path}");
    }
    for broken in ["name", ".a[", ".a['b]", ".a[::0]", ".a[?(@.b==)]", ".a[?(@[?(@.b)])]"] {
        assert!(JsonPath::parse(broken).is_err(), "{broken}");
    }
}

#[test]
fn repeated_unions_do_not_multiply_without_bound() {
    let nested = (0..60).fold(json!(1), |inner, _| json!([inner]));
    assert!(JsonPath::parse(&"[0,0]".repeat(60)).unwrap().find(&nested).len() <= 10_000);
}
