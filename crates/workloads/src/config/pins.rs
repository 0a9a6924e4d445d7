//! Which version of each ConfigMap and Secret a template uses, and where a pod's spec names them.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{self, Display};

use muster_model::{Resource, Text};
use serde_json::Value;

use crate::template;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Source {
    pub resource: Resource,
    pub name: Text,
}

impl Source {
    pub fn copy_name(&self, version: &str) -> String {
        template::derived_name(&self.name, version)
    }
}

/// Written as `configmaps/settings=x7k2bq9dfm,secrets/login=4hw8zc5tnp`.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Pins(pub BTreeMap<Source, Text>);

impl Pins {
    pub fn parse(text: &str) -> Self {
        let pin = |entry: &str| {
            let (resource, rest) = entry.split_once('/')?;
            let (name, version) = rest.split_once('=')?;
            Some((Source { resource: Resource::named(resource), name: name.into() }, version.into()))
        };
        Self(text.split(',').filter_map(pin).collect())
    }

    /// Makes a pod's spec name the copies.
    pub fn apply(&self, spec: &mut Value) {
        visit_sources(spec, |source, name| {
            if let Some(version) = self.0.get(&source) {
                *name = source.copy_name(version).into();
            }
        });
    }
}

impl Display for Pins {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let entries = self.0.iter().map(|(Source { resource, name }, version)| format!("{resource}/{name}={version}"));
        f.write_str(&entries.collect::<Vec<_>>().join(","))
    }
}

/// Image pull secrets are left out: they are the node's business, and an old one would only stop working.
const PLACES: [(Resource, &str); 12] = [
    (Resource::ConfigMaps, "volumes.configMap.name"),
    (Resource::ConfigMaps, "volumes.projected.sources.configMap.name"),
    (Resource::ConfigMaps, "containers.envFrom.configMapRef.name"),
    (Resource::ConfigMaps, "containers.env.valueFrom.configMapKeyRef.name"),
    (Resource::ConfigMaps, "initContainers.envFrom.configMapRef.name"),
    (Resource::ConfigMaps, "initContainers.env.valueFrom.configMapKeyRef.name"),
    (Resource::Secrets, "volumes.secret.secretName"),
    (Resource::Secrets, "volumes.projected.sources.secret.name"),
    (Resource::Secrets, "containers.envFrom.secretRef.name"),
    (Resource::Secrets, "containers.env.valueFrom.secretKeyRef.name"),
    (Resource::Secrets, "initContainers.envFrom.secretRef.name"),
    (Resource::Secrets, "initContainers.env.valueFrom.secretKeyRef.name"),
];

pub fn sources(spec: &mut Value) -> BTreeSet<Source> {
    let mut sources = BTreeSet::new();
    visit_sources(spec, |source, _| _ = sources.insert(source));
    sources
}

fn visit_sources(spec: &mut Value, mut visit: impl FnMut(Source, &mut Value)) {
    for (resource, path) in PLACES {
        let mut found = vec![&mut *spec];
        for field in path.split('.') {
            found = found.into_iter().filter_map(|value| value.get_mut(field)).flat_map(elements).collect();
        }
        for value in found {
            // A volume may spell a name that no object can have, and that would not read back from an annotation.
            if let Some(name) = value.as_str().filter(|name| !name.contains([',', '='])) {
                visit(Source { resource: resource.clone(), name: name.into() }, value);
            }
        }
    }
}

fn elements(value: &mut Value) -> &mut [Value] {
    match value {
        Value::Array(items) => items,
        single => std::slice::from_mut(single),
    }
}
