//! What an object takes from its storage, ingress or runtime class.

use muster_model::{ApiError, Resource};
use serde_json::Value;

use super::{items, push};
use crate::transaction::Transaction;

/// The name that muster's own classes leave to any default that the user made.
const BUILT_IN: [&str; 2] = ["local", "muster"];

impl Transaction<'_> {
    pub(super) fn default_class(&self, object: &mut Value) {
        let (classes, field, older_way, mark) = match self.key.resource {
            Resource::Ingresses => (
                Resource::IngressClasses,
                "ingressClassName",
                "kubernetes.io/ingress.class",
                "ingressclass.kubernetes.io/is-default-class",
            ),
            _ => (
                Resource::StorageClasses,
                "storageClassName",
                "volume.beta.kubernetes.io/storage-class",
                "storageclass.kubernetes.io/is-default-class",
            ),
        };
        if object["spec"].get(field).is_some() || object["metadata"]["annotations"].get(older_way).is_some() {
            return;
        }
        let defaults = self.state().all(classes).filter(|class| class.meta.annotations.get(mark) == Some("true"));
        if let Some(class) = defaults.max_by_key(|class| (!BUILT_IN.contains(&class.name()), class.meta.created)) {
            object["spec"][field] = class.name().into();
        }
    }

    pub(super) fn apply_runtime_class(&self, pod: &mut Value) -> Result<(), ApiError> {
        let spec = &mut pod["spec"];
        let class = match spec["runtimeClassName"].as_str() {
            None => Value::Null,
            Some(name) => match self.state().find(Resource::RuntimeClasses, "", name) {
                Some(class) => class.to_value(),
                None => return Err(self.forbidden(format!("pod rejected: RuntimeClass {name:?} not found"))),
            },
        };
        match (spec.get("overhead"), class["overhead"].get("podFixed")) {
            (None, Some(overhead)) => spec["overhead"] = overhead.clone(),
            (given, fixed) if given != fixed => {
                return Err(
                    self.forbidden("pod rejected: Pod's Overhead doesn't match RuntimeClass's defined Overhead")
                );
            }
            _ => {}
        }
        for (label, value) in class["scheduling"]["nodeSelector"].as_object().into_iter().flatten() {
            if spec["nodeSelector"].get(label).is_some_and(|own| own != value) {
                return Err(
                    self.forbidden(format!("conflict: spec.nodeSelector[{label}] differs from the RuntimeClass's"))
                );
            }
            spec["nodeSelector"][label] = value.clone();
        }
        for toleration in items(&class["scheduling"]["tolerations"]) {
            if !items(&spec["tolerations"]).contains(toleration) {
                push(spec, "tolerations", toleration.clone());
            }
        }
        Ok(())
    }
}
