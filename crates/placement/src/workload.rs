//! What placing pods and rolling them out both read of a workload: its selector, its strategy and its scale.

use muster_kinds::parse_label_selector;
use muster_model::{IntOrString, Labels, Object, Ref, Resource, Selector, State, Text, World};
use serde::{Deserialize, Deserializer};
use serde_json::Value;

/// A Deployment's `strategy`, or the `updateStrategy` of a StatefulSet or a DaemonSet.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Strategy {
    #[serde(rename = "type")]
    kind: Text,
    pub rolling_update: RollingUpdate,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct RollingUpdate {
    pub max_surge: IntOrString,
    pub max_unavailable: IntOrString,
    pub partition: i64,
}

impl Strategy {
    pub fn recreates(&self) -> bool {
        self.kind == "Recreate"
    }

    /// Whether a new template replaces the pods that exist.
    pub fn replaces_pods(&self) -> bool {
        self.kind != "OnDelete"
    }
}

pub(crate) struct Scale {
    pub replicas: i64,
    pub selector: Option<Selector>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Selecting<S: Default> {
    selector: S,
}

/// A ReplicationController's selector is a plain map.
#[derive(Default)]
struct Plain(Selector);

impl<'de> Deserialize<'de> for Plain {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(Self(Selector::from(&Labels::deserialize(deserializer)?)))
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Replicas {
    replicas: i64,
}

/// Whether it is a built-in kind with a `scale` subresource.
pub(crate) fn is_built_in(resource: &Resource) -> bool {
    use Resource::{Deployments, ReplicaSets, ReplicationControllers, StatefulSets};
    matches!(resource, Deployments | ReplicaSets | StatefulSets | ReplicationControllers)
}

/// Of a built-in workload.
pub fn selector_of(workload: &Object) -> &Selector {
    match workload.key.resource {
        Resource::ReplicationControllers => &workload.spec::<Selecting<Plain>>().selector.0,
        _ => &workload.spec::<Selecting<Selector>>().selector,
    }
}

pub(crate) fn scale_of(object: &Object, state: &State) -> Option<Scale> {
    if is_built_in(&object.key.resource) {
        let replicas = object.spec::<Replicas>().replicas;
        return Some(Scale { replicas, selector: Some(selector_of(object).clone()) });
    }
    let definition = state.find(Resource::CustomResourceDefinitions, "", object.key.resource.as_str())?;
    let versions = &definition.spec::<Definition>().versions;
    let paths = versions.iter().find_map(|version| version.subresources.scale.as_ref())?;
    let value = object.to_value();
    let at = |path: &str| value.pointer(&path.replace('.', "/"));
    Some(Scale {
        replicas: at(&paths.spec_replicas_path).and_then(Value::as_i64)?.clamp(0, i32::MAX.into()),
        selector: at(&paths.label_selector_path)
            .and_then(Value::as_str)
            .and_then(|text| parse_label_selector(text).ok()),
    })
}

/// The controller of `object`, if it exists.
pub(crate) fn controller_of<'a>(object: &Object, world: &World<'a>) -> Option<&'a Ref> {
    let owner = object.meta.controller()?;
    let located = (world.locate)(&owner.api_version, &owner.kind)?;
    let namespace = if located.namespaced { object.namespace() } else { "" };
    world.state.find(located.resource, namespace, &owner.name).filter(|found| found.meta.uid == owner.uid)
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Definition {
    versions: Vec<Version>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Version {
    subresources: Subresources,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Subresources {
    scale: Option<ScalePaths>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ScalePaths {
    spec_replicas_path: String,
    label_selector_path: String,
}
