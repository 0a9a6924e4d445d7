//! A version 2 document as gnostic's `openapi.v2.Document`, the only form of it that client-go asks for.
//! It holds the parts that clients read: definitions, and each operation's kind and query parameters.

use serde_json::Value;

use crate::json::{entries, items, text};

pub fn v2_protobuf(document: &Value) -> Vec<u8> {
    let mut out = Message::default();
    out.text(1, &document["swagger"]);
    out.nested(2, |info| {
        info.text(1, &document["info"]["title"]);
        info.text(2, &document["info"]["version"]);
    });
    out.nested(8, |paths| paths.named(2, entries(&document["paths"]), path_item));
    out.nested(9, |definitions| definitions.named(1, entries(&document["definitions"]), schema));
    out.0
}

fn path_item(out: &mut Message, item: &Value) {
    for (number, method) in [(2, "get"), (3, "put"), (4, "post"), (5, "delete"), (8, "patch")] {
        if let Some(own) = item.get(method) {
            out.nested(number, |out| operation(out, own));
        }
    }
}

fn operation(out: &mut Message, operation: &Value) {
    items(&operation["consumes"]).iter().for_each(|media_type| out.text(7, media_type));
    for parameter in items(&operation["parameters"]).iter().filter(|parameter| parameter["in"] == "query") {
        // A list item, holding a parameter, which is not a body, but part of the query.
        out.deeply_nested(&[8, 1, 2, 3], &|query| {
            [(2, "in"), (4, "name"), (6, "type")].iter().for_each(|(number, key)| query.text(*number, &parameter[key]));
        });
    }
    out.extensions(13, operation);
}

fn schema(out: &mut Message, own: &Value) {
    for (number, keyword) in [(1, "$ref"), (2, "format"), (4, "description")] {
        out.text(number, &own[keyword]);
    }
    items(&own["required"]).iter().for_each(|name| out.text(19, name));
    items(&own["enum"]).iter().for_each(|value| out.nested(20, |out| any(out, value)));
    for (number, keyword) in [(21, "additionalProperties"), (23, "items")] {
        if own[keyword].is_object() {
            out.deeply_nested(&[number, 1], &|out| schema(out, &own[keyword]));
        }
    }
    if let Some(kind) = own.get("type") {
        out.nested(22, |types| types.text(1, kind));
    }
    if let Some(properties) = own.get("properties") {
        out.nested(25, |out| out.named(1, entries(properties), schema));
    }
    out.extensions(31, own);
}

/// Free-form values travel as YAML, of which JSON is a part.
fn any(out: &mut Message, value: &Value) {
    out.bytes(2, value.to_string().as_bytes());
}

#[derive(Default)]
struct Message(Vec<u8>);

impl Message {
    fn varint(&mut self, mut number: usize) {
        while number >= 0x80 {
            self.0.push(number as u8 | 0x80);
            number >>= 7;
        }
        self.0.push(number as u8);
    }

    fn bytes(&mut self, number: usize, bytes: &[u8]) {
        self.varint(number << 3 | 2);
        self.varint(bytes.len());
        self.0.extend_from_slice(bytes);
    }

    fn text(&mut self, number: usize, value: &Value) {
        if value.is_string() {
            self.bytes(number, text(value).as_bytes());
        }
    }

    fn nested(&mut self, number: usize, fill: impl FnOnce(&mut Self)) {
        let mut inner = Self::default();
        fill(&mut inner);
        self.bytes(number, &inner.0);
    }

    fn deeply_nested(&mut self, numbers: &[usize], fill: &dyn Fn(&mut Self)) {
        match numbers {
            [] => fill(self),
            [first, rest @ ..] => self.nested(*first, |inner| inner.deeply_nested(rest, fill)),
        }
    }

    fn named<'a>(
        &mut self,
        number: usize,
        pairs: impl Iterator<Item = (&'a String, &'a Value)>,
        fill: fn(&mut Self, &Value),
    ) {
        for (name, value) in pairs {
            self.nested(number, |pair| {
                pair.bytes(1, name.as_bytes());
                pair.nested(2, |out| fill(out, value));
            });
        }
    }

    fn extensions(&mut self, number: usize, owner: &Value) {
        self.named(number, entries(owner).filter(|(key, _)| key.starts_with("x-")), any);
    }
}
