//! Applies manifests as `kubectl apply` would, and tells a malformed one from one that the cluster refuses.

use std::collections::BTreeMap;
use std::sync::Arc;

use muster_engine::Sandbox;
use muster_model::{ApiError, Key, Resource, User, Write};
use muster_registry::{Outcome, Request};
use serde_json::{Value, json};

use crate::json::{pod_pointer, remove, text};
use crate::manifest::{BadInput, Manifest};
use crate::stage::Stage;

pub const MANAGER: &str = "kubectl";
pub const KUSTOMIZATION: &str = "Kustomization";
/// What `kubectl get -o yaml` leaves in a manifest.
const SERVER_FIELDS: [&str; 5] = ["managedFields", "resourceVersion", "uid", "creationTimestamp", "generation"];

/// What became of a set of manifests.
#[derive(Default)]
pub struct Applied<'a> {
    pub manifests: BTreeMap<Key, &'a dyn Manifest>,
    pub refused: BTreeMap<Key, ApiError>,
    /// Of kinds that the cluster does not serve.
    pub unknown: Vec<&'a dyn Manifest>,
    pub has_webhooks: bool,
}

pub fn key_of(manifest: &Value, namespace: &str, sandbox: &Sandbox) -> Option<Key> {
    let kind = sandbox.registry().catalog().by_kind(text(&manifest["apiVersion"]), text(&manifest["kind"]))?;
    let mut key = Key::of(kind.resource.clone(), manifest);
    if !kind.namespaced || key.namespace.is_empty() {
        key.namespace = if kind.namespaced { namespace } else { "" }.into();
    }
    Some(key)
}

/// Goes on after a refusal, as kubectl does. A live cluster's Secrets are not known, so there they are only checked.
pub fn all<'a>(
    stage: &mut Stage,
    manifests: &[&'a dyn Manifest],
    namespace: &str,
    is_live: bool,
) -> Result<Applied<'a>, BadInput> {
    let mut applied = Applied::default();
    for &manifest in manifests {
        let value = manifest.value();
        let Some(key) = key_of(value, namespace, &stage.sandbox) else {
            check_version(manifest, &stage.sandbox)?;
            applied.unknown.push(manifest);
            continue;
        };
        let is_webhook =
            matches!(key.resource, Resource::MutatingWebhookConfigurations | Resource::ValidatingWebhookConfigurations);
        // Helm makes a hook anew each time, so it never meets its old self.
        let is_hook = value["metadata"]["annotations"]["helm.sh/hook"].is_string() && value["kind"] == "Job";
        if is_webhook || is_hook || (is_live && key.resource == Resource::Secrets) {
            check_alone(manifest, &key, &stage.sandbox)?;
            applied.has_webhooks |= is_webhook;
            continue;
        }
        if key.resource == Resource::Nodes && !is_live {
            stage.add_node(value.clone()).map_err(|error| BadInput::refusal(manifest, &error))?;
        } else if let Err(error) = send(&mut stage.sandbox, value, namespace) {
            check_alone(manifest, &key, &stage.sandbox)?;
            applied.refused.insert(key.clone(), error);
        }
        if key.resource == Resource::CustomResourceDefinitions {
            stage.settle()?;
        }
        applied.manifests.insert(key, manifest);
    }
    Ok(applied)
}

pub fn send(sandbox: &mut Sandbox, manifest: &Value, namespace: &str) -> Result<Outcome, ApiError> {
    let mut manifest = manifest.clone();
    SERVER_FIELDS.into_iter().for_each(|field| _ = remove(&mut manifest, "/metadata", field));
    do_without_outsiders(&mut manifest);
    let strategy = &manifest["spec"]["strategy"];
    let recreates = strategy["type"] == "Recreate" && strategy["rollingUpdate"].is_null();
    let user = Arc::new(User::master("admin"));
    let request = Request::apply(sandbox.registry().catalog(), manifest, namespace, user, MANAGER)?;
    if recreates && request.kind.resource == Resource::Deployments {
        // kubectl's own patch drops the defaults of the strategy that is left, and a server-side apply would not.
        _ = sandbox.patch(&request.key(), json!({"spec": {"strategy": {"type": "Recreate", "rollingUpdate": null}}}));
    }
    sandbox.request(request)
}

/// Takes out what only a controller that is not here could see to: readiness gates, and another scheduler.
pub fn do_without_outsiders(object: &mut Value) {
    if let Some(pod) = pod_pointer(object).and_then(|pointer| object.pointer_mut(pointer)) {
        remove(pod, "/spec", "readinessGates");
        if let Some(name) = pod.pointer_mut("/spec/schedulerName") {
            *name = "default-scheduler".into();
        }
    }
}

/// A manifest is malformed if even an empty cluster finds fault with it.
fn check_alone(manifest: &dyn Manifest, key: &Key, cluster: &Sandbox) -> Result<(), BadInput> {
    let mut empty = Sandbox::new(vec![muster_housekeeping::definitions()]);
    _ = empty.perform(Write::Create {
        resource: Resource::Namespaces,
        object: json!({"metadata": {"name": key.namespace}}),
    });
    if let Some(definition) = cluster.state().find(Resource::CustomResourceDefinitions, "", key.resource.as_str()) {
        _ = send(&mut empty, &definition.to_value(), "");
        empty.settle();
    }
    match send(&mut empty, manifest.value(), &key.namespace) {
        Err(error) if error.code == 404 && empty.state().find(Resource::Namespaces, "", &key.namespace).is_none() => {
            Err(BadInput::at(
                manifest,
                "metadata.namespace",
                format!("metadata.namespace: {:?} is not a valid name", key.namespace),
            ))
        }
        Err(error) if !matches!(error.code, 403 | 404 | 409) => Err(BadInput::refusal(manifest, &error)),
        _ => Ok(()),
    }
}

/// To pass over `extensions/v1beta1`, a misspelt kind or a file of Helm values would promise success for what no cluster
/// takes. The group of a custom kind has a dot.
fn check_version(manifest: &dyn Manifest, sandbox: &Sandbox) -> Result<(), BadInput> {
    let (api_version, kind) = (text(&manifest.value()["apiVersion"]), text(&manifest.value()["kind"]));
    let group = api_version.split_once('/').map_or("", |(group, _)| group);
    let mut known = sandbox.registry().catalog().all().filter(|own| !own.is_custom());
    let meant = known.find(|own| own.kind.eq_ignore_ascii_case(kind) && (!group.contains('.') || own.group == group));
    let advice = meant.map(|own| format!("; use apiVersion: {} and kind: {}", own.api_version, own.kind));
    let (field, why) = match meant {
        // kustomize needs no apiVersion in its own file.
        None if kind == KUSTOMIZATION || (group.contains('.') && !kind.is_empty()) => return Ok(()),
        _ if kind.is_empty() => ("kind", "kind is not set, so this is not a manifest".into()),
        _ if api_version.is_empty() => ("apiVersion", "apiVersion is not set".into()),
        Some(own) if own.kind == kind => ("apiVersion", format!("there is no kind {kind:?} in {api_version:?}")),
        _ => ("kind", format!("there is no kind {kind:?} in {api_version:?}")),
    };
    Err(BadInput::at(manifest, field, why + &advice.unwrap_or_default()))
}
