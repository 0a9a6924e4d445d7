//! The replica count and selector of anything that has a `scale` subresource.

use muster_kinds::parse_label_selector;
use muster_model::{Labels, Object, Ref, Resource, Selector, State, World};
use serde::Deserialize;
use serde_json::Value;

use crate::resources::Spec;

pub struct Scale {
    pub replicas: i64,
    pub selector: Option<Selector>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Selecting<S: Default> {
    selector: S,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Replicas {
    replicas: i64,
}

pub fn is_built_in(resource: &Resource) -> bool {
    use Resource::{Deployments, ReplicaSets, ReplicationControllers, StatefulSets};
    matches!(resource, Deployments | ReplicaSets | StatefulSets | ReplicationControllers)
}

/// Of a built-in workload.
pub fn selector_of(workload: &Object) -> Option<Selector> {
    match workload.key.resource {
        Resource::ReplicationControllers => Some((&workload.view::<Spec<Selecting<Labels>>>().spec.selector).into()),
        _ => workload.view::<Spec<Selecting<Option<Selector>>>>().spec.selector.clone(),
    }
}

pub fn scale_of(object: &Object, state: &State) -> Option<Scale> {
    if is_built_in(&object.key.resource) {
        let replicas = object.view::<Spec<Replicas>>().spec.replicas;
        return Some(Scale { replicas, selector: selector_of(object) });
    }
    let definition = state.find(Resource::CustomResourceDefinitions, "", object.key.resource.as_str())?;
    let versions = &definition.view::<Spec<Definition>>().spec.versions;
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
pub fn controller_of<'a>(object: &Object, world: &World<'a>) -> Option<&'a Ref> {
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
