//! The form in which a client wants objects: as they are, as a table, or their metadata alone.

use std::sync::Arc;

use bytes::Bytes;
use http::HeaderMap;
use http::header::ACCEPT;
use muster_kinds::Kind;
use muster_model::{ApiError, Object, Time};
use serde_json::{Value, json};

use crate::reply::{self, Answer, JSON};
use crate::route::Query;

const YAML: &str = "application/yaml";
const PROTOBUF: &str = "application/vnd.kubernetes.protobuf";

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum Shape {
    #[default]
    Plain,
    Table,
    Metadata,
    AggregatedDiscovery,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum Syntax {
    #[default]
    Json,
    PrettyJson,
    Yaml,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Format {
    pub shape: Shape,
    syntax: Syntax,
    /// Tables and metadata also come as `meta.k8s.io/v1beta1`.
    beta: bool,
}

impl Format {
    /// The client's most wanted form among plain objects and `shapes`.
    pub fn negotiate(headers: &HeaderMap, query: &Query, shapes: &[Shape]) -> Result<Self, ApiError> {
        let accept = headers.get(ACCEPT).and_then(|accept| accept.to_str().ok()).unwrap_or_default();
        let mut best = accept.trim().is_empty().then(|| (1.0, Self::default()));
        for (quality, format) in accept.split(',').filter_map(Self::parse) {
            let is_served = format.shape == Shape::Plain || shapes.contains(&format.shape);
            if is_served && best.is_none_or(|(highest, _)| quality > highest) {
                best = Some((quality, format));
            }
        }
        let message = "only the following media types are accepted: application/json, application/yaml";
        let (_, mut format) = best.ok_or_else(|| ApiError::new(406, "NotAcceptable", message))?;
        if format.syntax == Syntax::Json && matches!(query.text("pretty"), "true" | "1") {
            format.syntax = Syntax::PrettyJson;
        }
        Ok(format)
    }

    fn parse(range: &str) -> Option<(f32, Self)> {
        let mut parts = range.split(';').map(str::trim);
        let (media_type, mut format, mut quality) = (parts.next()?, Self::default(), 1.0);
        for parameter in parts {
            match parameter.split_once('=')? {
                ("as", "Table") => format.shape = Shape::Table,
                ("as", "PartialObjectMetadata" | "PartialObjectMetadataList") => format.shape = Shape::Metadata,
                ("as", "APIGroupDiscoveryList") => format.shape = Shape::AggregatedDiscovery,
                ("v", "v1beta1") => format.beta = true,
                ("v", "v1" | "v2") => {}
                ("as" | "v", _) => return None,
                ("q", value) => quality = value.parse().ok()?,
                _ => {}
            }
        }
        match media_type {
            JSON | "application/*" | "*/*" => {}
            YAML => format.syntax = Syntax::Yaml,
            // Go clients decode by the reply's type, so one that offers nothing else is still served by JSON.
            PROTOBUF => quality = 0.0,
            _ => return None,
        }
        Some((quality, format))
    }

    /// Whether stored bytes can go out as they are, piece by piece.
    pub fn is_compact_json(self) -> bool {
        self.syntax == Syntax::Json
    }

    pub fn reply(self, code: u16, json: impl Into<Bytes>) -> Answer {
        let json = json.into();
        let value = || serde_json::from_slice::<Value>(&json).map_err(ApiError::internal);
        Ok(match self.syntax {
            Syntax::Json => reply::whole(code, JSON, json),
            Syntax::PrettyJson => reply::whole(code, JSON, format!("{:#}\n", value()?)),
            Syntax::Yaml => reply::whole(code, YAML, serde_saphyr::to_string(&value()?).map_err(ApiError::internal)?),
        })
    }

    pub fn reply_value(self, code: u16, value: &Value) -> Answer {
        self.reply(code, value.to_string())
    }
}

/// Writes the objects of one kind in a format, as JSON.
#[derive(Clone)]
pub(crate) struct Printer {
    pub format: Format,
    kind: Arc<Kind>,
    /// What each row of a table carries besides its cells.
    row_object: Option<Shape>,
}

impl Printer {
    pub fn new(kind: Arc<Kind>, headers: &HeaderMap, query: &Query) -> Result<Self, ApiError> {
        let format = Format::negotiate(headers, query, &[Shape::Table, Shape::Metadata])?;
        let row_object = match query.text("includeObject") {
            "" | "Metadata" => Some(Shape::Metadata),
            "Object" => Some(Shape::Plain),
            "None" => None,
            other => {
                let why = "must be 'Metadata', 'Object', 'None', or empty";
                return Err(ApiError::bad_request(format!("includeObject: Invalid value: {other:?}: {why}")));
            }
        };
        Ok(Self { format, kind, row_object })
    }

    fn meta_version(&self) -> &'static str {
        if self.format.beta { "meta.k8s.io/v1beta1" } else { "meta.k8s.io/v1" }
    }

    pub fn reply(&self, code: u16, object: &Object, now: Time) -> Answer {
        let mut json = Vec::with_capacity(object.size());
        self.write_single(&mut json, object, now);
        self.format.reply(code, json)
    }

    /// An object by itself: in a reply, or in a watch event.
    pub fn write_single(&self, out: &mut Vec<u8>, object: &Object, now: Time) {
        let is_table = self.format.shape == Shape::Table;
        if is_table {
            self.open_list(out, &json!({"resourceVersion": object.meta.resource_version.to_string()}));
        }
        self.item(out, object, now);
        if is_table {
            out.extend_from_slice(b"]}");
        }
    }

    /// An object that has nothing but this metadata, as in a bookmark.
    pub fn hollow(&self, metadata: Value) -> Value {
        match self.format.shape {
            Shape::Table => {
                json!({"kind": "Table", "apiVersion": self.meta_version(), "metadata": metadata, "rows": []})
            }
            Shape::Metadata => {
                json!({"kind": "PartialObjectMetadata", "apiVersion": self.meta_version(), "metadata": metadata})
            }
            _ => json!({"kind": self.kind.kind, "apiVersion": self.kind.api_version, "metadata": metadata}),
        }
    }

    /// All of a list before its first item. `]}` closes it.
    pub fn open_list(&self, out: &mut Vec<u8>, metadata: &Value) {
        let (kind, version, items) = match self.format.shape {
            Shape::Table => {
                let items = format!(r#""columnDefinitions":{},"rows""#, json!(self.kind.columns()));
                (json!("Table"), self.meta_version(), items)
            }
            Shape::Metadata => (json!("PartialObjectMetadataList"), self.meta_version(), r#""items""#.into()),
            _ => (json!(self.kind.list_kind), self.kind.api_version.as_str(), r#""items""#.into()),
        };
        let head = format!(r#"{{"kind":{kind},"apiVersion":{},"metadata":{metadata},{items}:["#, json!(version));
        out.extend_from_slice(head.as_bytes());
    }

    pub fn item(&self, out: &mut Vec<u8>, object: &Object, now: Time) {
        if self.format.shape != Shape::Table {
            return self.write_as(self.format.shape, out, object);
        }
        out.extend_from_slice(br#"{"cells":"#);
        serde_json::to_writer(&mut *out, &self.kind.cells(object, now)).expect("a Value can be written to memory");
        out.extend_from_slice(br#","object":"#);
        match self.row_object {
            Some(shape) => self.write_as(shape, out, object),
            None => out.extend_from_slice(b"null"),
        }
        out.push(b'}');
    }

    fn write_as(&self, shape: Shape, out: &mut Vec<u8>, object: &Object) {
        if shape == Shape::Plain {
            return self.kind.write_served(object, out);
        }
        let head = r#"{"kind":"PartialObjectMetadata","apiVersion":""#;
        for part in [head, self.meta_version(), r#"","metadata":"#] {
            out.extend_from_slice(part.as_bytes());
        }
        object.write_metadata(out);
        out.push(b'}');
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_of_the_most_wanted_forms_that_is_served_wins() {
        let choose = |accept: &str| {
            let headers = [(ACCEPT, accept.parse().unwrap())].into_iter().collect();
            let format = Format::negotiate(&headers, &Query::parse(""), &[Shape::Table]).ok()?;
            Some((format.shape, format.syntax))
        };
        let plain = Some((Shape::Plain, Syntax::Json));
        assert_eq!(choose("application/json;as=Table;v=v1;g=meta.k8s.io, */*"), Some((Shape::Table, Syntax::Json)));
        assert_eq!(choose("application/json;as=PartialObjectMetadata;v=v1,application/json"), plain);
        assert_eq!(choose("application/json;q=0.5, application/yaml"), Some((Shape::Plain, Syntax::Yaml)));
        assert_eq!([choose(""), choose(PROTOBUF), choose("text/html")], [plain, plain, None]);
    }
}
