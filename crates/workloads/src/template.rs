//! Pod templates: telling them apart cheaply, and reading one in full when pods are to be made.

use muster_model::well_known::HASH_LABEL;
use muster_model::{Labels, Object, Resource, Text, name_suffix, stable_hash};
use serde::de::Error;
use serde::{Deserialize, Deserializer};
use serde_json::Value;
use serde_json::value::RawValue;

use crate::config;

const HASH_LENGTH: usize = 10;
const LONGEST_NAME: usize = 253;

/// What a view keeps of a template. The hash covers all that reaches a pod; stored JSON has sorted keys, so equal
/// templates have equal bytes.
#[derive(Clone, Debug, Default)]
pub struct Digest {
    pub hash: u64,
    pub labels: Labels,
    /// The versions of config that it uses; usually empty.
    pub pins: Text,
}

impl Digest {
    /// The end of the name of this template's revision.
    pub fn suffix(&self, collisions: i64) -> String {
        name_suffix(stable_hash((self.hash.to_le(), collisions.to_le())), HASH_LENGTH)
    }
}

impl<'de> Deserialize<'de> for Digest {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Default, Deserialize)]
        #[serde(default)]
        struct Template {
            metadata: Metadata,
            spec: Option<Box<RawValue>>,
        }
        #[derive(Default, Deserialize)]
        #[serde(default)]
        struct Metadata {
            labels: Labels,
            annotations: Labels,
            finalizers: Vec<Text>,
        }
        let Template { metadata: Metadata { labels, annotations, finalizers }, spec } =
            Template::deserialize(deserializer)?;
        let own_labels = labels.iter().filter(|(key, _)| *key != HASH_LABEL).collect::<Labels>();
        let identity =
            serde_json::to_string(&(own_labels, &annotations, finalizers, spec)).map_err(D::Error::custom)?;
        let hash = stable_hash(identity);
        Ok(Self { hash, labels, pins: annotations.get(config::PINS).unwrap_or_default().into() })
    }
}

/// Decodes the template of a workload or a ControllerRevision, always to an object.
pub fn decode(holder: &Object) -> Value {
    let path =
        if holder.key.resource == Resource::ControllerRevisions { "/data/spec/template" } else { "/spec/template" };
    let mut whole = holder.to_value();
    let mut part = |name: &str| {
        let part = whole.pointer_mut(&format!("{path}/{name}")).filter(|part| part.is_object());
        (name.to_owned(), part.map_or_else(|| Value::Object(Default::default()), Value::take))
    };
    Value::Object([part("metadata"), part("spec")].into_iter().collect())
}

/// Sets one label or annotation of a template or an object.
pub fn mark(object: &mut Value, map: &str, key: &str, value: impl Into<Value>) {
    let entries = &mut object["metadata"][map];
    if !entries.is_object() {
        *entries = Value::Null;
    }
    entries[key] = value.into();
}

/// `base-suffix`, with the base cut short if the whole would be too long a name.
pub fn derived_name(base: &str, suffix: &str) -> String {
    format!("{}-{suffix}", shortened(base, LONGEST_NAME.saturating_sub(suffix.len() + 1)))
}

/// A cut must not leave a dot before the dash that follows.
pub fn shortened(name: &str, length: usize) -> &str {
    name[..name.floor_char_boundary(length)].trim_end_matches('.')
}

#[cfg(test)]
mod tests {
    use super::*;

    fn suffix(metadata: &str) -> String {
        let template = format!(r#"{{"metadata":{metadata},"spec":{{"containers":[{{"image":"a","name":"a"}}]}}}}"#);
        serde_json::from_str::<Digest>(&template).unwrap().suffix(0)
    }

    /// Stored names end in this, so it must not change between releases.
    #[test]
    fn the_hash_is_fixed_and_ignores_its_own_label() {
        assert_eq!(suffix(r#"{"labels":{"app":"web"}}"#), "zcwpjdln9b");
        assert_eq!(suffix(r#"{"annotations":{},"labels":{"app":"web","pod-template-hash":"x"}}"#), "zcwpjdln9b");
        assert_ne!(suffix(r#"{"annotations":{"app":"web"}}"#), "zcwpjdln9b");
    }
}
