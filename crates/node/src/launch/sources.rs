//! The entries of ConfigMaps and Secrets.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use muster_model::{Resource, Text};
use serde::Deserialize;

use super::Site;

pub(super) type Entries = BTreeMap<Text, Vec<u8>>;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Store {
    ConfigMap,
    Secret,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Data {
    data: BTreeMap<Text, Option<String>>,
    binary_data: BTreeMap<Text, Option<String>>,
}

impl Store {
    pub fn resource(self) -> Resource {
        match self {
            Self::ConfigMap => Resource::ConfigMaps,
            Self::Secret => Resource::Secrets,
        }
    }

    pub fn kind(self) -> &'static str {
        match self {
            Self::ConfigMap => "ConfigMap",
            Self::Secret => "Secret",
        }
    }

    /// A missing object that is optional has no entries. A ConfigMap's `binaryData` is for files only.
    pub fn read(self, site: Site, name: &str, optional: bool, for_files: bool) -> Result<Entries, String> {
        let Some(object) = site.state.find(self.resource(), site.pod.namespace(), name) else {
            return if optional {
                Ok(Entries::new())
            } else {
                Err(format!("{} {name:?} not found", self.kind().to_lowercase()))
            };
        };
        let Data { data, binary_data } = object.parse();
        let (plain, encoded) = match self {
            Self::ConfigMap => (data, if for_files { binary_data } else { BTreeMap::new() }),
            Self::Secret => (BTreeMap::new(), data),
        };
        let plain = plain.into_iter().map(|(key, text)| (key, text.unwrap_or_default().into_bytes()));
        let decode = |text: Option<String>| BASE64_STANDARD.decode(text.unwrap_or_default()).unwrap_or_default();
        Ok(plain.chain(encoded.into_iter().map(|(key, text)| (key, decode(text)))).collect())
    }
}
