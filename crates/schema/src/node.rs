//! The one representation of a schema, for built-in and custom kinds alike.

use std::ops::Deref;
use std::sync::Arc;

use muster_model::Text;
use serde_json::Value;

use crate::custom::Constraints;
use crate::table::Entry;

/// The schema of one value.
#[derive(Default)]
pub(crate) struct Node {
    pub shape: Shape,
    /// Only in custom schemas, where a value of the wrong type is left for validation to report.
    pub constraints: Option<Box<Constraints>>,
}

pub(crate) static ANY: Node = Node { shape: Shape::Any, constraints: None };

#[derive(Default)]
pub(crate) enum Shape {
    /// Objects in it merge field by field; lists are atomic.
    #[default]
    Any,
    Scalar(Scalar),
    List(List),
    Record(Record),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Scalar {
    Bool,
    Int32,
    Int64,
    Double,
    String,
    Bytes,
    Time,
    MicroTime,
    Quantity,
    IntOrString,
    /// Any JSON, taken as a whole.
    Json,
    /// A manager's `fieldsV1`.
    FieldSet,
    /// Parts of a CRD that hold either a schema or something else.
    SchemaOrBool,
    SchemaOrSchemas,
    SchemaOrStrings,
}

pub(crate) struct List {
    pub items: Link,
    pub identity: Identity,
}

/// What tells the items of a list apart.
#[derive(Default, PartialEq)]
pub(crate) enum Identity {
    #[default]
    Atomic,
    Set,
    Keys(Box<[Text]>),
}

/// A struct, a map, or a struct that keeps unknown fields.
#[derive(Default)]
pub(crate) struct Record {
    /// Sorted by name.
    pub fields: Box<[Field]>,
    /// The schema under every other key; without one such keys are pruned.
    pub others: Option<Link>,
    pub atomic: bool,
}

pub(crate) struct Field {
    pub name: Text,
    pub node: Link,
    pub empty: Empty,
    /// Stands in for a missing key of a list item.
    pub default: Option<Value>,
    /// The protobuf numbers of the inlined structs around the field, then its own.
    pub numbers: Box<[u32]>,
    pub strategy: Strategy,
}

/// What a round trip through Go does to a field that is empty or zero.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Empty {
    Drop,
    Keep,
    /// It even appears when it was absent.
    Fill,
}

/// How a strategic merge patch treats a field.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Strategy {
    /// Objects merge, lists are replaced.
    #[default]
    Usual,
    Replace,
    MergeValues,
    MergeBy(&'static str),
}

#[derive(Clone)]
pub(crate) enum Link {
    Named(&'static Entry),
    Owned(Arc<Node>),
}

impl Deref for Link {
    type Target = Node;

    fn deref(&self) -> &Node {
        match self {
            Self::Named(entry) => entry.node(),
            Self::Owned(node) => node,
        }
    }
}

impl From<Shape> for Link {
    fn from(shape: Shape) -> Self {
        Self::Owned(Arc::new(Node { shape, constraints: None }))
    }
}

impl Record {
    pub fn field(&self, name: &str) -> Option<&Field> {
        self.fields.binary_search_by(|field| field.name.as_str().cmp(name)).ok().map(|index| &self.fields[index])
    }

    pub fn child(&self, name: &str) -> Option<&Node> {
        self.field(name).map(|field| &*field.node).or(self.others.as_deref())
    }
}

impl Node {
    pub fn field(&self, name: &str) -> Option<&Field> {
        match &self.shape {
            Shape::Record(record) => record.field(name),
            _ => None,
        }
    }

    pub fn child(&self, name: &str) -> &Self {
        match &self.shape {
            Shape::Record(record) => record.child(name).unwrap_or(&ANY),
            _ => &ANY,
        }
    }

    pub fn items(&self) -> &Self {
        match &self.shape {
            Shape::List(list) => &list.items,
            _ => &ANY,
        }
    }
}
