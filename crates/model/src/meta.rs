use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use serde::de::{IgnoredAny, MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::{Revision, Text, Time};

/// A whole manifest, which only kubectl reads.
const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

/// The part of `metadata` that decisions depend on. An object's name and namespace are in its key.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Meta {
    pub uid: Text,
    #[serde(deserialize_with = "revision")]
    pub resource_version: Revision,
    pub generation: i64,
    #[serde(rename = "creationTimestamp", deserialize_with = "null_as_default")]
    pub created: Time,
    /// When the grace period ends, if the object is being deleted.
    #[serde(rename = "deletionTimestamp")]
    pub deletion: Option<Time>,
    pub deletion_grace_period_seconds: Option<i64>,
    pub labels: Labels,
    /// Without kubectl's last applied configuration, which would double an object's memory.
    #[serde(deserialize_with = "annotations")]
    pub annotations: Labels,
    #[serde(rename = "ownerReferences")]
    pub owners: Arc<[Owner]>,
    pub finalizers: Box<[Text]>,
}

impl Meta {
    pub fn is_deleting(&self) -> bool {
        self.deletion.is_some()
    }

    pub fn controller(&self) -> Option<&Owner> {
        self.owners.iter().find(|owner| owner.controller == Some(true))
    }

    pub fn has_finalizer(&self, name: &str) -> bool {
        self.finalizers.iter().any(|finalizer| finalizer == name)
    }

    /// Drops its own copy of what `other` has too.
    pub(crate) fn share_with(&mut self, other: &Self) {
        fn share<T: PartialEq>(own: &mut Arc<[T]>, other: &Arc<[T]>) {
            if !Arc::ptr_eq(own, other) && own == other {
                own.clone_from(other);
            }
        }
        share(&mut self.labels.0, &other.labels.0);
        share(&mut self.annotations.0, &other.annotations.0);
        share(&mut self.owners, &other.owners);
    }
}

/// An entry of `metadata.ownerReferences`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Owner {
    pub api_version: Text,
    pub kind: Text,
    pub name: Text,
    pub uid: Text,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub controller: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub block_owner_deletion: Option<bool>,
}

/// A small, sorted, immutable map of strings: labels, annotations, a node selector.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Labels(Arc<[(Text, Text)]>);

impl Labels {
    pub fn get(&self, key: &str) -> Option<&str> {
        let index = self.0.binary_search_by(|(own, _)| own.as_str().cmp(key)).ok()?;
        Some(&self.0[index].1)
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&str, &str)> {
        self.0.iter().map(|(key, value)| (key.as_str(), value.as_str()))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether every pair of `other` is here too.
    pub fn contains_all(&self, other: &Self) -> bool {
        other.iter().all(|(key, value)| self.get(key) == Some(value))
    }
}

impl<K: Into<Text>, V: Into<Text>> FromIterator<(K, V)> for Labels {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(pairs: I) -> Self {
        let sorted: BTreeMap<Text, Text> = pairs.into_iter().map(|(key, value)| (key.into(), value.into())).collect();
        Self(sorted.into_iter().collect())
    }
}

impl Serialize for Labels {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.iter())
    }
}

impl<'de> Deserialize<'de> for Labels {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Pairs { skip: None })
    }
}

struct Pairs {
    skip: Option<&'static str>,
}

impl<'de> Visitor<'de> for Pairs {
    type Value = Labels;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a map of strings")
    }

    fn visit_unit<E>(self) -> Result<Labels, E> {
        Ok(Labels::default())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Labels, A::Error> {
        let mut pairs: Vec<(Text, Text)> = Vec::new();
        while let Some(key) = map.next_key::<Text>()? {
            if self.skip == Some(key.as_str()) {
                map.next_value::<IgnoredAny>()?;
            } else {
                pairs.push((key, map.next_value()?));
            }
        }
        pairs.sort();
        Ok(Labels(pairs.into()))
    }
}

fn annotations<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Labels, D::Error> {
    deserializer.deserialize_any(Pairs { skip: Some(LAST_APPLIED) })
}

fn revision<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Revision, D::Error> {
    Text::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
}

fn null_as_default<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Time, D::Error> {
    Ok(Option::deserialize(deserializer)?.unwrap_or_default())
}
