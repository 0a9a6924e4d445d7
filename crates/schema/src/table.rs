//! The built-in types, each parsed from `types.txt` when first needed. `xtask schema` writes that file.
//!
//! A block is a line `NAME [serves=API_VERSION] [atomic]` and then a line `NAME PROTOBUF_NUMBERS TYPE FLAGS…` for each
//! field. A type is a scalar, another block's name, `[]ITEM` or `{}VALUE`.

use std::sync::{LazyLock, OnceLock};

use crate::node::{Empty, Field, Identity, Link, List, Node, Record, Scalar, Shape, Strategy};

pub(crate) const OBJECT_META: &str = "apimachinery.pkg.apis.meta.v1.ObjectMeta";
pub(crate) const DELETE_OPTIONS: &str = "apimachinery.pkg.apis.meta.v1.DeleteOptions";
pub(crate) const CRD_SCHEMA: &str = "apiextensions-apiserver.pkg.apis.apiextensions.v1.JSONSchemaProps";

static ENTRIES: LazyLock<Vec<Entry>> =
    LazyLock::new(|| include_str!("types.txt").split("\n\n").map(Entry::new).collect());

pub(crate) struct Entry {
    pub name: &'static str,
    pub kind: &'static str,
    pub flags: Flags,
    rows: &'static str,
    node: OnceLock<Node>,
}

/// A field's line.
pub(crate) struct Row {
    pub name: &'static str,
    numbers: &'static str,
    pub type_name: &'static str,
    pub flags: Flags,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Flags(&'static str);

impl Flags {
    pub fn has(self, flag: &str) -> bool {
        self.0.split(' ').any(|word| word == flag)
    }

    pub fn get(self, key: &str) -> Option<&'static str> {
        self.0.split(' ').find_map(|word| word.strip_prefix(key)?.strip_prefix('='))
    }
}

pub(crate) fn named(name: &str) -> &'static Entry {
    &ENTRIES[ENTRIES.binary_search_by(|entry| entry.name.cmp(name)).expect("the table holds every type it names")]
}

pub(crate) fn serving(api_version: &str, kind: &str) -> Option<&'static Entry> {
    if kind == "DeleteOptions" {
        return Some(named(DELETE_OPTIONS));
    }
    ENTRIES.iter().find(|entry| entry.kind == kind && entry.flags.get("serves") == Some(api_version))
}

impl Entry {
    fn new(block: &'static str) -> Self {
        let (header, rows) = block.split_once('\n').unwrap_or((block, ""));
        let (name, flags) = header.split_once(' ').unwrap_or((header, ""));
        let kind = name.rsplit('.').next().unwrap_or(name);
        Self { name, kind, flags: Flags(flags), rows, node: OnceLock::new() }
    }

    pub fn node(&self) -> &Node {
        self.node.get_or_init(|| Node { shape: self.shape(self.flags.has("atomic")), constraints: None })
    }

    pub fn rows(&self) -> impl Iterator<Item = Row> {
        self.rows.lines().map(|line| {
            let mut words = line.splitn(4, ' ');
            let mut word = || words.next().unwrap_or_default();
            Row { name: word(), numbers: word(), type_name: word(), flags: Flags(word()) }
        })
    }

    fn shape(&self, atomic: bool) -> Shape {
        Shape::Scalar(match self.kind {
            "Time" => Scalar::Time,
            "MicroTime" => Scalar::MicroTime,
            "Quantity" => Scalar::Quantity,
            "IntOrString" => Scalar::IntOrString,
            "RawExtension" | "JSON" => Scalar::Json,
            "FieldsV1" => Scalar::FieldSet,
            "JSONSchemaPropsOrBool" => Scalar::SchemaOrBool,
            "JSONSchemaPropsOrArray" => Scalar::SchemaOrSchemas,
            "JSONSchemaPropsOrStringArray" => Scalar::SchemaOrStrings,
            _ => return Shape::Record(Record { fields: self.rows().map(Row::field).collect(), others: None, atomic }),
        })
    }
}

impl Row {
    fn field(self) -> Field {
        let flags = self.flags;
        let empty = match () {
            () if flags.has("keep") => Empty::Keep,
            () if flags.has("fill") => Empty::Fill,
            () => Empty::Drop,
        };
        let strategy = match flags.get("patch").unwrap_or_default() {
            "replace" => Strategy::Replace,
            names if names.contains("merge") => flags.get("by").map_or(Strategy::MergeValues, Strategy::MergeBy),
            _ => Strategy::Usual,
        };
        Field {
            name: muster_model::Text::new_static(self.name),
            node: link(self.type_name, flags),
            empty,
            default: flags.get("default").and_then(|json| serde_json::from_str(json).ok()),
            numbers: self.numbers.split('.').filter_map(|number| number.parse().ok()).collect(),
            strategy,
        }
    }
}

fn link(type_name: &str, flags: Flags) -> Link {
    if let Some(item) = type_name.strip_prefix("[]") {
        let identity = match flags.get("keys") {
            Some(keys) => Identity::Keys(keys.split(',').map(Into::into).collect()),
            None if flags.has("set") => Identity::Set,
            None => Identity::Atomic,
        };
        return Shape::List(List { items: link(item, Flags::default()), identity }).into();
    }
    if let Some(value) = type_name.strip_prefix("{}") {
        let others = Some(link(value, Flags::default()));
        return Shape::Record(Record { fields: Box::default(), others, atomic: flags.has("atomic") }).into();
    }
    let scalar = match type_name {
        "boolean" => Scalar::Bool,
        "int32" => Scalar::Int32,
        "int64" => Scalar::Int64,
        "double" => Scalar::Double,
        "string" => Scalar::String,
        "byte" => Scalar::Bytes,
        name if flags.has("granular") => return named(name).shape(false).into(),
        name => return Link::Named(named(name)),
    };
    Shape::Scalar(scalar).into()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::Schema;

    #[test]
    fn every_type_parses_and_every_kind_normalizes_when_empty() {
        for entry in ENTRIES.iter() {
            if let Shape::Record(record) = &entry.node().shape {
                assert!(record.fields.is_sorted_by_key(|field| &field.name), "{}", entry.name);
            }
            if let Some(api_version) = entry.flags.get("serves") {
                let schema = Schema::built_in(api_version, entry.kind).unwrap();
                let mut object = json!({});
                schema.normalize(&mut object).unwrap();
                let once = object.clone();
                schema.normalize(&mut object).unwrap();
                assert_eq!(object, once, "{}", entry.name);
            }
        }
    }
}
