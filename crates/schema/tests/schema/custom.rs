use muster_schema::Schema;
use serde_json::{Value, json};

const RULES: &str = "x-kubernetes-validations";

/// A kind with one field, `f`.
fn with_field(schema: &Value) -> Result<Schema, String> {
    Schema::custom(&json!({"type": "object", "properties": {"f": schema}}), "").map_err(|errors| errors[0].to_string())
}

fn first_error(schema: &Value, new: Value, old: Option<Value>) -> String {
    let errors = with_field(schema).unwrap().validate(&json!({"f": new}), old.map(|old| json!({"f": old})).as_ref());
    errors.first().map(ToString::to_string).unwrap_or_default()
}

fn keyed(value: Value) -> Value {
    json!({
        "type": "array", "x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["k"],
        "items": {"type": "object", "required": ["k"], "properties": {"k": {"type": "string"}, "v": value}},
    })
}

#[test]
fn prunes_and_then_defaults() {
    let schema = with_field(&json!({"type": "object", "properties": {
        "nested": {"type": "object", "default": {}, "properties": {"size": {"type": "integer", "default": 1}}},
        "nullable": {"type": "string", "nullable": true, "default": "x"},
        "plain": {"type": "string"},
        "free": {"x-kubernetes-preserve-unknown-fields": true},
        "inner": {"type": "object", "x-kubernetes-embedded-resource": true, "x-kubernetes-preserve-unknown-fields": true},
    }}))
    .unwrap();
    let mut object = json!({"kind": "Widget", "metadata": {"name": "a", "stray": 1}, "f": {
        "nested": null, "nullable": null, "plain": null, "stray": 1, "free": {"a": null}, "inner": {"metadata": {"stray": 1}, "x": 1},
    }});
    assert_eq!(schema.normalize(&mut object).unwrap(), ["f.inner.metadata.stray", "f.stray", "metadata.stray"]);
    schema.apply_defaults(&mut object);
    let field =
        json!({"nested": {"size": 1}, "nullable": null, "free": {"a": null}, "inner": {"metadata": {}, "x": 1}});
    assert_eq!(object, json!({"kind": "Widget", "metadata": {"name": "a"}, "f": field}));
}

#[test]
fn reports_each_keyword_as_kubernetes_does() {
    let choice = json!({"type": "object", "oneOf": [{"required": ["a"]}, {"required": ["b"]}]});
    for (schema, good, bad, error) in [
        (json!({"type": "integer"}), json!(2.0), json!("2"), r#"f in body must be of type integer: "string""#),
        (
            json!({"type": "number", "maximum": 2, "exclusiveMaximum": true}),
            json!(1.5),
            json!(2),
            "should be less than 2",
        ),
        (json!({"type": "number", "multipleOf": 0.1}), json!(0.3), json!(0.35), "should be a multiple of 0.1"),
        (
            json!({"type": "string", "maxLength": 2}),
            json!("éé"),
            json!("abc"),
            "Too long: may not be more than 2 bytes",
        ),
        (json!({"type": "string", "pattern": "^a"}), json!("ab"), json!("ba"), "should match '^a'"),
        (
            json!({"type": "string", "enum": ["a"]}),
            json!("a"),
            json!("b"),
            r#"Unsupported value: "b": supported values: "a""#,
        ),
        (json!({"x-kubernetes-int-or-string": true}), json!("5%"), json!(true), "must be of type integer,string"),
        (choice, json!({"a": 1}), json!({"a": 1, "b": 1}), "Found 2 valid alternatives"),
        (
            keyed(json!({"type": "integer"})),
            json!([{"k": "a"}]),
            json!([{"k": "a"}, {"k": "a"}]),
            r#"f[1]: Duplicate value: {"k":"a"}"#,
        ),
        (
            json!({"type": "string", RULES: [{"rule": "self != 'b'"}]}),
            json!("a"),
            json!("b"),
            "failed rule: self != 'b'",
        ),
    ] {
        assert_eq!(first_error(&schema, good, None), "");
        assert!(first_error(&schema, bad, None).contains(error), "{error}");
    }
}

#[test]
fn what_an_update_leaves_alone_may_stay_invalid() {
    let old = json!([{"k": "a", "v": -1}]);
    for value in [json!({"type": "integer", "minimum": 0}), json!({"type": "integer", RULES: [{"rule": "self >= 0"}]})]
    {
        let update = |new| first_error(&keyed(value.clone()), new, Some(old.clone()));
        assert_eq!(update(json!([{"k": "b", "v": 1}, {"k": "a", "v": -1}])), "");
        assert!(update(json!([{"k": "a", "v": -2}])).starts_with("f[0].v: Invalid value"));
    }
}

#[test]
fn a_transition_rule_sees_the_earlier_item() {
    let rule = json!({"rule": "self >= oldSelf", "messageExpression": "'was %d'.format([oldSelf])", "reason": "FieldValueForbidden"});
    let growing = keyed(json!({"type": "integer", RULES: [rule]}));
    let (old, new) = (json!([{"k": "a", "v": 5}, {"k": "b", "v": 1}]), json!([{"k": "b", "v": 2}, {"k": "a", "v": 4}]));
    assert_eq!(first_error(&growing, new.clone(), None), "");
    assert_eq!(first_error(&growing, new, Some(old)), "f[1].v: Forbidden: was 5");

    let frozen = json!({"type": "array", "items": {"type": "integer"}, "x-kubernetes-list-type": "set", RULES: [{"rule": "self == oldSelf"}]});
    assert_eq!(first_error(&frozen, json!([2, 1]), Some(json!([1, 2]))), "");
    assert_ne!(first_error(&frozen, json!([2, 3]), Some(json!([1, 2]))), "");

    let rule = json!({"rule": "oldSelf.hasValue()", "optionalOldSelf": true, "fieldPath": "['a.b']", "message": "not at first"});
    let late = json!({"type": "object", "additionalProperties": {"type": "string"}, RULES: [rule]});
    assert_eq!(first_error(&late, json!({}), None), r#"f[a.b]: Invalid value: "object": not at first"#);
}

#[test]
fn refuses_a_schema_that_is_not_structural_or_whose_rules_cannot_work() {
    let numbers = |rule: &str| json!({"type": "array", "items": {"type": "integer"}, RULES: [{"rule": rule}]});
    for (schema, error) in [
        (json!({}), "properties[f].type: Required value"),
        (json!({"type": "array"}), "properties[f].items: Required value"),
        (json!({"type": "string", "$ref": "#/x"}), "$ref is not supported"),
        (json!({"type": "string", "pattern": "("}), "must be a valid regular expression"),
        (json!({"type": "string", "default": 1}), "properties[f].default: Invalid value"),
        (json!({"type": "object", "default": {"a": 1}}), "must not have unknown fields"),
        (json!({"type": "string", "anyOf": [{"default": "a"}]}), "must be undefined to be structural"),
        (json!({"type": "object", RULES: [{"rule": "self.typo == 1"}]}), "undefined field 'typo'"),
        (json!({"type": "array", "items": numbers("self == oldSelf")}), "uncorrelatable"),
        (numbers("self"), "must evaluate to a bool"),
        (numbers("self.all(a, self.all(b, a <= b))"), "estimated rule cost exceeds budget"),
    ] {
        assert!(with_field(&schema).is_err_and(|found| found.contains(error)), "{error}");
    }
}

#[test]
fn a_refusal_stays_small_however_many_faults_lie_under_a_long_name() {
    let untyped: Value = (0..10_000).map(|n| (n.to_string(), json!({}))).collect();
    let schema =
        json!({"type": "object", "properties": {"x".repeat(100_000): {"type": "object", "properties": untyped}}});
    let errors = Schema::custom(&schema, "").unwrap_err();
    assert!(errors.len() == 100 && errors.iter().all(|error| error.field.len() < 1000));
}
