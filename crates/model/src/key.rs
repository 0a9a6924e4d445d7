use std::fmt::{self, Display};

use serde_json::Value;

use crate::{Resource, Text};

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
