use muster_schema::decode::{Outline, body, body_and_duplicates, documents, json};
use muster_schema::{MAX_BODY_BYTES, MAX_DEPTH};
use serde_json::json;

use crate::{normalized, pods};

pub const PROTOBUF: &str = "application/vnd.kubernetes.protobuf";

pub const MANIFESTS: &str = "\
# A comment
---
kind: A
shared: &shared {mode: 0644, hex: 0x10, lit: on, quoted: 'on', day: 2027-01-02}
merged:
  <<: *shared
  mode: 1
  80: größe
---
---
kind: List
items:
- kind: B
  spec:
    ports:
    - port: 80
    - name: x
      port: 81
- {kind: C}
";

/// A field of a protobuf message whose number is under 16 and whose content is under 16 KiB.
fn field(number: u8, parts: &[&[u8]]) -> Vec<u8> {
    let content = parts.concat();
    [&[number << 3 | 2, content.len() as u8 | 0x80, (content.len() >> 7) as u8], &content[..]].concat()
}

fn envelope(api_version: &str, kind: &str, object: &[&[u8]]) -> Vec<u8> {
    let type_meta = field(1, &[&field(1, &[api_version.as_bytes()]), &field(2, &[kind.as_bytes()])]);
    [b"k8s\0", &type_meta[..], &field(2, object)].concat()
}

pub fn protobuf_pod() -> Vec<u8> {
    let label = field(11, &[&field(1, &[b"app"]), &field(2, &[b"web"])]);
    let named_port = field(2, &[&[1 << 3, 1], &field(3, &[b"http"])]);
    let probe = field(10, &[&field(1, &[&field(2, &[&named_port])]), &[2 << 3, 0]]);
    let limits = field(8, &[&field(1, &[&field(1, &[b"cpu"]), &field(2, &[&field(1, &[b"500m"])])])]);
    let container = field(2, &[&field(1, &[b"app"]), &field(3, &[b"a"]), &field(3, &[b"b"]), &limits, &probe]);
    let (no_grace, no_host_network) = ([4 << 3, 0], [11 << 3, 0]);
    envelope(
        "v1",
        "Pod",
        &[&field(1, &[&label, &field(8, &[])]), &field(2, &[&container, &no_grace, &no_host_network])],
    )
}

#[test]
fn protobuf_keeps_only_the_zeros_that_mean_something() {
    let container = json!({
        "name": "app", "command": ["a", "b"], "resources": {"limits": {"cpu": "500m"}}, "livenessProbe": {"httpGet": {"port": "http"}},
    });
    let expected = json!({
        "apiVersion": "v1", "kind": "Pod", "metadata": {"labels": {"app": "web"}},
        "spec": {"containers": [container], "terminationGracePeriodSeconds": 0}, "status": {},
    });
    assert_eq!(normalized(&pods(), body(PROTOBUF, &protobuf_pod()).unwrap()), expected);
}

#[test]
fn refuses_bodies_past_a_limit() {
    let mut bomb = "a0: &a0 [x, x, x, x, x, x, x, x, x]\n".to_owned();
    for level in 1..12 {
        bomb += &format!("a{level}: &a{level} [{}]\n", format!("*a{}, ", level - 1).repeat(9));
    }
    let long_aliases = format!("a: &a {}\nb: [{}]", "x".repeat(100_000), "*a, ".repeat(10_000));
    let deep = format!("a: {}{}", "[".repeat(10 * MAX_DEPTH), "]".repeat(10 * MAX_DEPTH));
    for yaml in [bomb, long_aliases, deep, "- ".repeat(100_000), "a: &a [*a]".to_owned()] {
        assert_eq!(body("application/yaml", yaml.as_bytes()).err().map(|error| error.code), Some(400));
    }
    // `oneOf` inside `oneOf`, in the schema of a CRD's version.
    let schema = (0..200).fold(Vec::new(), |inner, _| [&[0xd2, 1], &field(1, &[&inner])[1..]].concat());
    let spec = field(2, &[&field(7, &[&field(4, &[&field(1, &[&schema])])])]);
    let definition = envelope("apiextensions.k8s.io/v1", "CustomResourceDefinition", &[&spec]);
    assert!(body(PROTOBUF, &definition).unwrap_err().message.contains("max depth"));
    assert_eq!(body("", &vec![b' '; MAX_BODY_BYTES + 1]).unwrap_err().code, 413);
    assert_eq!(body("text/plain", b"{}").unwrap_err().code, 415);
}

#[test]
fn reads_yaml_nested_as_deep_as_allowed() {
    let yaml = format!("a: {}{}", "{a: ".repeat(MAX_DEPTH - 1), "}".repeat(MAX_DEPTH - 1));
    assert!(body("application/yaml", yaml.as_bytes()).is_ok());
}

#[test]
fn reads_a_file_as_kubectl_does_however_it_was_saved() {
    let read = documents("a.yaml", MANIFESTS.as_bytes()).unwrap();
    let found: Vec<_> = read.iter().map(|document| (document.value["kind"].as_str().unwrap(), document.line)).collect();
    assert_eq!(found, [("A", 3), ("B", 13), ("C", 19)]);
    assert_eq!(read[0].value["shared"]["mode"], 0o644);
    assert_eq!(
        read[0].value["merged"],
        json!({"mode": 1, "hex": 16, "lit": true, "quoted": "on", "day": "2027-01-02", "80": "größe"})
    );
    let from_windows = format!("\u{feff}{}", MANIFESTS.replace('\n', "\r\n"));
    assert_eq!(documents("a.yaml", from_windows.as_bytes()).unwrap(), read);
    assert_eq!(documents("a.yaml", b"# nothing\n"), Ok(Vec::new()));
}

#[test]
fn reads_scalars_as_kubectl_does() {
    let yaml = "a: [y, No, 1_000, 1e3, 0o17, 1.10, 1:30, ~, '', 0b11, =]\nb: |\n  x\n\nb: last";
    let expected = json!([true, false, 1000, 1000.0, 15, 1.1, "1:30", null, "", 3, "="]);
    assert_eq!(body("application/yaml", yaml.as_bytes()).unwrap(), json!({"a": expected, "b": "last"}));
}

#[test]
fn finds_the_line_of_a_field_or_of_the_nearest_one() {
    for (path, line) in
        [("spec.ports[1].port", 18), ("spec.ports[0]", 16), ("spec.ports[1].absent", 17), ("absent", 13)]
    {
        assert_eq!(Outline::of(MANIFESTS.as_bytes()).line_of(13, path), line, "{path}");
    }
}

#[test]
fn an_error_names_file_and_line() {
    for file in [
        &b"a: 1\nb: 2\nc: d: e\n"[..],
        b"a: 1\n---\njust text\n",
        b"a: 1\nb: 2\nc: \xff\n",
        b"a: 1\nb: 2\nc: *missing\n",
    ] {
        let error = documents("a.yaml", file).unwrap_err().to_string();
        assert!(error.starts_with("a.yaml:3: "), "{error}");
    }
}

#[test]
fn names_each_key_that_comes_twice() {
    for (content_type, text) in [
        ("application/json", r#"{"a": [{}, {"b": 1, "b": 2}], "c": 1, "\u0063": 2, "d": {"c": 1}}"#),
        ("application/yaml", "a: [{}, {b: 1, b: 2}]\nc: 1\nc: 2\nd: {<<: {c: 0}, c: 1}"),
    ] {
        let decoded = body_and_duplicates(content_type, text.as_bytes()).unwrap();
        assert_eq!(decoded.value, json!({"a": [{}, {"b": 2}], "c": 2, "d": {"c": 1}}));
        assert_eq!(decoded.duplicates, ["a[1].b", "c"], "{content_type}");
    }
}

#[test]
fn text_under_the_json_librarys_own_key_is_never_read_as_a_document() {
    let text = br#"{"a": {"$serde_json::private::RawValue": "[1]"}}"#;
    let refusals = [
        body("application/json", text).unwrap_err().message,
        body("application/yaml", text).unwrap_err().message,
        documents("a.yaml", text).unwrap_err().message,
        json(text).unwrap_err().to_string(),
    ];
    assert!(
        refusals.iter().all(|why| why.contains("a: a key may not start with $serde_json::private::")),
        "{refusals:?}"
    );
}
