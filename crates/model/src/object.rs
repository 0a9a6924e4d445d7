use std::any::Any;
use std::collections::BTreeMap;
use std::fmt::{self, Debug, Display};
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Value, json};

use crate::{Meta, Owner, Resource, Revision, Text};

/// Names an object. The namespace of a cluster-wide object is empty.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key {
    pub resource: Resource,
    pub namespace: Text,
    pub name: Text,
}

impl Key {
    pub fn new(resource: Resource, namespace: impl Into<Text>, name: impl Into<Text>) -> Self {
        Self { resource, namespace: namespace.into(), name: name.into() }
    }

    /// Another object in the same namespace.
    pub fn sibling(&self, resource: Resource, name: impl Into<Text>) -> Self {
        Self::new(resource, self.namespace.clone(), name)
    }

    /// The key that an object's own metadata gives it.
    pub fn of(resource: Resource, object: &Value) -> Self {
        let text = |field: &str| object["metadata"][field].as_str().unwrap_or_default();
        Self::new(resource, text("namespace"), text("name"))
    }
}

impl Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let slash = if self.namespace.is_empty() { "" } else { "/" };
        write!(f, "{} {}{slash}{}", self.resource, self.namespace, self.name)
    }
}

pub type Ref = Arc<Object>;

/// One version of a stored object. It is encoded once, and the disk, lists and watchers share its bytes.
pub struct Object {
    pub key: Key,
    pub meta: Meta,
    pub api_version: Text,
    pub kind: Text,
    /// A pod's `spec.nodeName`; empty while it is unbound, and for other kinds.
    pub node: Text,
    json: Bytes,
    views: Views,
}

/// An append-only list of the projections made so far.
#[derive(Default)]
struct Views(OnceLock<Box<(Box<dyn Any + Send + Sync>, Views)>>);

type Fields<'a> = BTreeMap<Text, &'a RawValue>;

impl Object {
    /// `value` must have passed its kind's schema. Revision 0 marks an object that is not stored.
    pub fn encode(resource: Resource, mut value: Value, revision: Revision) -> Ref {
        if revision > 0 {
            value["metadata"]["resourceVersion"] = revision.to_string().into();
        }
        let json = serde_json::to_vec(&value).unwrap_or_default();
        Self::describe(resource, &value, json.into_boxed_slice().into())
    }

    /// Reads back what [`Self::json`] gave.
    pub fn decode(resource: Resource, json: Bytes) -> serde_json::Result<Ref> {
        let value: Value = serde_json::from_slice(&json)?;
        Meta::deserialize(&value["metadata"])?;
        Ok(Self::describe(resource, &value, json))
    }

    fn describe(resource: Resource, value: &Value, json: Bytes) -> Ref {
        let text = |field: &Value| Text::new(field.as_str().unwrap_or_default());
        Arc::new(Self {
            meta: fitted(Meta::deserialize(&value["metadata"])),
            api_version: text(&value["apiVersion"]),
            kind: text(&value["kind"]),
            node: if resource == Resource::Pods { text(&value["spec"]["nodeName"]) } else { Text::default() },
            key: Key::of(resource, value),
            json,
            views: Views::default(),
        })
    }

    /// A copy at another revision, perhaps with another status. Only the two outer levels are decoded.
    pub(crate) fn revised(&self, revision: Revision, status: Option<&RawValue>) -> Ref {
        let splice = || -> serde_json::Result<Vec<u8>> {
            let mut fields: Fields = serde_json::from_slice(&self.json)?;
            let mut metadata: Fields = serde_json::from_str(fields.get("metadata").map_or("{}", |raw| raw.get()))?;
            let version = to_raw_value(&revision.to_string())?;
            metadata.insert("resourceVersion".into(), &version);
            let metadata = to_raw_value(&metadata)?;
            fields.insert("metadata".into(), &metadata);
            fields.extend(status.map(|status| ("status".into(), status)));
            serde_json::to_vec(&fields)
        };
        Arc::new(Self {
            key: self.key.clone(),
            meta: Meta { resource_version: revision, ..self.meta.clone() },
            api_version: self.api_version.clone(),
            kind: self.kind.clone(),
            node: self.node.clone(),
            json: fitted(splice()).into_boxed_slice().into(),
            views: Views::default(),
        })
    }

    pub fn name(&self) -> &str {
        &self.key.name
    }

    pub fn namespace(&self) -> &str {
        &self.key.namespace
    }

    pub fn json(&self) -> &Bytes {
        &self.json
    }

    /// Decodes the whole object, every time. To read a few fields, use [`Self::view`].
    pub fn to_value(&self) -> Value {
        self.parse()
    }

    /// Decodes a projection without keeping it.
    pub fn parse<T: DeserializeOwned + Default>(&self) -> T {
        fitted(serde_json::from_slice(&self.json))
    }

    /// A typed projection, decoded on first use and kept for as long as this version lives: keep it small.
    pub fn view<T: DeserializeOwned + Default + Send + Sync + 'static>(&self) -> &T {
        let mut views = &self.views;
        loop {
            let (view, rest) = &**views.0.get_or_init(|| Box::new((Box::new(self.parse::<T>()), Views::default())));
            match view.downcast_ref() {
                Some(view) => return view,
                None => views = rest,
            }
        }
    }

    /// The owner reference that marks this object as a dependent's controller.
    pub fn as_controller(&self) -> Owner {
        Owner {
            api_version: self.api_version.clone(),
            kind: self.kind.clone(),
            name: self.key.name.clone(),
            uid: self.meta.uid.clone(),
            controller: Some(true),
            block_owner_deletion: Some(true),
        }
    }

    pub fn is_controlled_by(&self, owner: &Self) -> bool {
        self.meta.controller().is_some_and(|controller| controller.uid == owner.meta.uid)
    }

    /// An `ObjectReference` to this object.
    pub fn reference(&self) -> Value {
        let mut reference =
            json!({"apiVersion": self.api_version, "kind": self.kind, "name": self.key.name, "uid": self.meta.uid});
        if !self.key.namespace.is_empty() {
            reference["namespace"] = self.namespace().into();
        }
        reference
    }
}

/// Stored objects have passed their schema, so a projection that does not fit is a bug: it stops a test, and in
/// production costs only the decision about that object.
fn fitted<T: Default>(decoded: serde_json::Result<T>) -> T {
    decoded.unwrap_or_else(|error| {
        debug_assert!(false, "{} does not fit a stored object: {error}", std::any::type_name::<T>());
        T::default()
    })
}

/// Names the object and hides its content, which may be a Secret's.
impl Debug for Object {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} @{}", self.key, self.meta.resource_version)
    }
}
