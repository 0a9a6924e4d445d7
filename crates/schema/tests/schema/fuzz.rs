//! Seeded random input. Besides the properties that each test names, nothing may panic.

use fastrand::Rng;
use muster_model::{Meta, Time};
use muster_schema::cel::{Budget, Expression, from_json};
use muster_schema::{JsonPath, Manager, Patch, Schema, decode, openapi};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::decode::{MANIFESTS, PROTOBUF, protobuf_pod};
use crate::{normalized, pods};

const KEYS: &str = "metadata spec name containers labels finalizers managedFields fieldsV1 f:spec . a $patch $retainKeys \
    $setElementOrder/containers $deleteFromPrimitiveList/finalizers type properties items default enum oneOf not nullable \
    additionalProperties x-kubernetes-list-type x-kubernetes-embedded-resource x-kubernetes-validations multipleOf";
const WORDS: &str = "a b delete replace object array string integer map set é";

/// `FUZZ_ROUNDS` asks for a longer run.
fn each_seed(rounds: u64, mut test: impl FnMut(&mut Rng, u64)) {
    let rounds = std::env::var("FUZZ_ROUNDS").map_or(rounds, |rounds| rounds.parse().unwrap());
    (0..rounds).for_each(|seed| test(&mut Rng::with_seed(seed), seed));
}

fn word(rng: &mut Rng, words: &'static str) -> &'static str {
    rng.choice(words.split_whitespace().collect::<Vec<_>>()).unwrap()
}

fn any_value(rng: &mut Rng, depth: u8) -> Value {
    match rng.u8(..if depth == 0 { 4 } else { 7 }) {
        0 => Value::Null,
        1 => rng.bool().into(),
        2 => rng.i64(-1..3).into(),
        3 => word(rng, WORDS).into(),
        4 => (0..rng.u8(..3)).map(|_| any_value(rng, depth - 1)).collect(),
        _ => (0..rng.u8(..3)).map(|_| (word(rng, KEYS), any_value(rng, depth - 1))).collect(),
    }
}

/// Changes one random place.
fn damage(rng: &mut Rng, value: &mut Value) {
    match value {
        Value::Object(map) if rng.u8(..5) == 0 || map.is_empty() => {
            drop(map.insert(word(rng, KEYS).into(), any_value(rng, 2)))
        }
        Value::Object(map) if rng.u8(..9) > 0 => {
            let child = rng.choice(map.values_mut()).unwrap();
            damage(rng, child);
        }
        Value::Array(items) if !items.is_empty() && rng.u8(..5) > 0 => {
            let item = rng.choice(items).unwrap();
            damage(rng, item);
        }
        _ => *value = any_value(rng, 2),
    }
}

fn damaged(rng: &mut Rng, mut value: Value) -> Value {
    damage(rng, &mut value);
    value
}

fn garbled(rng: &mut Rng, original: &[u8]) -> Vec<u8> {
    let mut bytes = original.to_vec();
    for _ in 0..rng.u8(1..4) {
        let (at, borrowed) = (rng.usize(..bytes.len()), *rng.choice(original).unwrap());
        match rng.u8(..4) {
            0 => drop(bytes.remove(at)),
            1 => bytes.insert(at, borrowed),
            2 => bytes[at] = borrowed,
            _ => bytes[at] = rng.u8(..),
        }
    }
    bytes
}

fn garbled_text(rng: &mut Rng, original: &str) -> String {
    String::from_utf8_lossy(&garbled(rng, original.as_bytes())).into_owned()
}

fn any_pod(rng: &mut Rng) -> Value {
    let mut letters = ["a", "b", "c", "d"];
    let mut some = |rng: &mut Rng| {
        rng.shuffle(&mut letters);
        letters[..rng.usize(1..4)].to_vec()
    };
    let containers: Vec<_> = some(rng).iter().map(|name| json!({"name": name, "image": word(rng, "x y")})).collect();
    let labels: Value = some(rng).into_iter().map(|key| (key, word(rng, "1 2"))).collect();
    json!({"metadata": {"labels": labels, "finalizers": some(rng)}, "spec": {"containers": containers}})
}

fn manager(name: &str) -> Manager<'_> {
    Manager { name, api_version: "v1", subresource: "", now: Time::EPOCH, ignored: &[] }
}

fn check_normalizing(schema: &Schema, mut object: Value, seed: u64) -> Option<Value> {
    schema.normalize(&mut object).ok()?;
    assert_eq!(normalized(schema, object.clone()), object, "seed {seed}");
    assert!(object.get("metadata").is_none_or(|meta| Meta::deserialize(meta).is_ok()), "seed {seed}");
    Some(object)
}

#[test]
fn whatever_protobuf_decodes_normalizes_once_and_for_all() {
    each_seed(5000, |rng, seed| {
        if let Ok(object) = decode::body(PROTOBUF, &garbled(rng, &protobuf_pod())) {
            check_normalizing(&pods(), object, seed);
        }
    });
}

#[test]
fn every_line_that_yaml_reports_is_in_the_file() {
    each_seed(1000, |rng, seed| {
        let bytes = garbled(rng, MANIFESTS.as_bytes());
        let lines = match decode::documents("a.yaml", &bytes) {
            Ok(documents) => {
                documents.iter().map(|it| decode::Outline::of(&bytes).line_of(it.line, "spec.ports[1].é")).collect()
            }
            Err(error) => vec![error.line],
        };
        assert!(lines.iter().all(|line| (1..25).contains(line)), "seed {seed}: {lines:?}");
    });
}

#[test]
fn a_patched_object_can_be_tracked_and_applied_to() {
    each_seed(3000, |rng, seed| {
        let (pod, patch) = (any_pod(rng), any_pod(rng));
        let mut old = normalized(&pods(), pod);
        pods().track_update(None, &mut old, &manager("maker"));
        let pointer = |rng: &mut Rng| garbled_text(rng, "/spec/containers/0/name");
        let op = word(rng, "add remove replace move copy test");
        let operation = json!([{"op": op, "path": pointer(rng), "from": pointer(rng), "value": any_value(rng, 2)}]);
        let patch = damaged(rng, patch);
        for patch in [Patch::Strategic(patch), Patch::Merge(damaged(rng, old.clone())), Patch::Json(operation)] {
            let patched = pods().patch(old.clone(), &patch).ok();
            if let Some(mut new) = patched.and_then(|patched| check_normalizing(&pods(), patched, seed)) {
                pods().track_update(Some(&old), &mut new, &manager("patcher"));
                let config = any_pod(rng);
                let applied = pods().apply(Some(&new), damaged(rng, config), &manager("applier"), true);
                assert!(applied.err().is_none_or(|error| error.code == 400), "seed {seed}");
            }
        }
    });
}

#[test]
fn applies_settle_and_leave_nothing_once_everyone_withdraws() {
    each_seed(300, |rng, seed| {
        let apply = |live: &Value, name, config, force| {
            normalized(&pods(), pods().apply(Some(live), config, &manager(name), force).unwrap())
        };
        let blank = normalized(&pods(), json!({}));
        let mut live = blank.clone();
        for _ in 0..6 {
            let (name, config) = (word(rng, "al bo cy"), any_pod(rng));
            live = apply(&live, name, config.clone(), true);
            assert_eq!(apply(&live, name, config, false), live, "seed {seed}");
        }
        let rest = ["al", "bo", "cy"].into_iter().fold(live, |live, name| apply(&live, name, json!({}), false));
        assert_eq!(rest, blank, "seed {seed}");
    });
}

#[test]
fn an_accepted_schema_never_refuses_an_update_that_changes_nothing() {
    let item = json!({"type": "object", "required": ["name"], "properties": {
        "name": {"type": "string", "enum": ["a", "b"]}, "image": {"type": "string", "default": "x", "pattern": "^x"},
    }});
    let containers = json!({"type": "array", "items": item, "x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["name"]});
    let source =
        json!({"type": "object", "properties": {"spec": {"type": "object", "properties": {"containers": containers}}}});
    let definitions = Schema::built_in("apiextensions.k8s.io/v1", "CustomResourceDefinition").unwrap();
    each_seed(3000, |rng, seed| {
        let definition = json!({"spec": {"versions": [{"schema": {"openAPIV3Schema": damaged(rng, source.clone())}}]}});
        let Some(definition) = check_normalizing(&definitions, definition, seed) else { return };
        let source = &definition["spec"]["versions"][0]["schema"]["openAPIV3Schema"];
        let Ok(schema) = Schema::custom(source, "") else { return };
        let served = openapi::Served {
            api_version: "example.com/v1",
            kind: "Widget",
            list_kind: "WidgetList",
            plural: "widgets",
            namespaced: true,
            verbs: &[],
            subresources: Vec::new(),
            custom: Some(source.clone()),
        };
        assert!(!openapi::v2_protobuf(&openapi::v2([served], &Value::Null)).is_empty());
        let object = any_pod(rng);
        let Some(mut object) = check_normalizing(&schema, damaged(rng, object), seed) else { return };
        schema.apply_defaults(&mut object);
        schema.track_update(None, &mut object, &manager("maker"));
        assert!(schema.validate(&object, None).len() < 100, "seed {seed}");
        assert_eq!(schema.validate(&object, Some(&object)), [], "seed {seed}");
    });
}

#[test]
fn a_json_path_selects_only_a_bounded_number_of_values() {
    each_seed(5000, |rng, seed| {
        let text = garbled_text(rng, r#"..containers[?(@.name!="é")]['image',*][-2:9:1].a\.b"#);
        assert!(JsonPath::parse(&text).map_or(0, |path| path.find(&any_pod(rng)).len()) < 100, "seed {seed}");
    });
}

#[test]
fn an_expression_gives_the_same_result_every_time() {
    let source =
        r"self.metadata.labels.map(k, k.substring(0, 1) + '\n').sort()[0].matches('^[a-c]{1}') ? -7 / 2 : [?self.?a]";
    each_seed(5000, |rng, seed| {
        let Ok(expression) = Expression::compile(&garbled_text(rng, source), &["self"]) else { return };
        let pod = any_pod(rng);
        let run = || expression.evaluate(&[("self", Ok(from_json(&pod)))], &mut Budget::default());
        assert_eq!(run(), run(), "seed {seed}");
    });
}
