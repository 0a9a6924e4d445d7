//! Invents what manifests name and leave to the cluster: namespaces, accounts, classes and claims.

use std::collections::{BTreeMap, BTreeSet};

use muster_engine::Sandbox;
use muster_model::{Key, Resource, Write};
use muster_placement::volumes::{AWAITED_PROVISIONER, DEFAULT_CLASS};
use serde_json::{Value, json};

use crate::apply;
use crate::json::{items, pod_of, text};
use crate::options::Platform;
use crate::render::words::listed;
use crate::report::title;
use crate::storage::PROVISIONER;

/// Stands for the default class of a Kubernetes cluster; muster brings its own.
const STANDARD_CLASS: &str = "standard";

pub struct Setting<'a> {
    pub namespace: &'a str,
    pub platform: Platform,
    /// The resources that a live cluster did not show; `None` without a cluster. What one does show to be missing is so.
    pub unread: Option<&'a [Resource]>,
}

impl Setting<'_> {
    /// Creates what `manifests` need and lack. Its definition comes from `later` manifests, if they have one.
    pub fn furnish(
        &self,
        sandbox: &mut Sandbox,
        manifests: &[&Value],
        later: &[&Value],
        assumptions: &mut Vec<String>,
    ) {
        let [own, later] = [manifests, later].map(|set| {
            let keyed = set.iter().filter_map(|value| Some((apply::key_of(value, self.namespace, sandbox)?, *value)));
            keyed.collect::<BTreeMap<_, _>>()
        });
        let has_default_class = own.values().any(|value| value["metadata"]["annotations"][DEFAULT_CLASS] == "true");
        let default_class = (self.platform == Platform::Kubernetes && !has_default_class).then_some(STANDARD_CLASS);
        let needs: BTreeSet<Key> = own.iter().flat_map(|(key, value)| needs(key, value, default_class)).collect();
        let mut invented = Vec::new();
        for key in needs {
            let is_unknown = self.unread.is_none_or(|unread| unread.contains(&key.resource));
            if !is_unknown || own.contains_key(&key) || sandbox.state().get(&key).is_some() {
                continue;
            }
            // What is wrong with a name or a definition is reported when the manifest that has it is applied.
            if let Some(definition) = later.get(&key) {
                _ = apply::send(sandbox, definition, self.namespace);
            } else if let Ok(made) = sandbox.perform(Write::Create { object: stand_in(&key), resource: key.resource }) {
                invented.push(title(&made.object.kind, made.object.name()));
            }
        }
        if !invented.is_empty() {
            assumptions.push(format!("What the manifests name and do not define exists: {}.", listed(invented)));
        }
    }
}

fn needs(key: &Key, manifest: &Value, default_class: Option<&str>) -> Vec<Key> {
    let global = |resource, name: &str| Key::new(resource, "", name);
    let mut needs = vec![global(Resource::Namespaces, &key.namespace)];
    let mut claims: Vec<&Value> = items(&manifest["spec"]["volumeClaimTemplates"]).iter().collect();
    claims.extend((key.resource == Resource::PersistentVolumeClaims).then_some(manifest));
    if let Some(spec) = pod_of(manifest).map(|pod| &pod["spec"]) {
        let account = spec["serviceAccountName"].as_str().or(spec["serviceAccount"].as_str());
        needs
            .extend(account.filter(|name| *name != "default").map(|name| key.sibling(Resource::ServiceAccounts, name)));
        needs.push(global(Resource::PriorityClasses, text(&spec["priorityClassName"])));
        needs.push(global(Resource::RuntimeClasses, text(&spec["runtimeClassName"])));
        for volume in items(&spec["volumes"]) {
            let name = text(&volume["persistentVolumeClaim"]["claimName"]);
            if !items(&manifest["spec"]["volumeClaimTemplates"])
                .iter()
                .any(|own| own["metadata"]["name"] == volume["name"])
            {
                needs.push(key.sibling(Resource::PersistentVolumeClaims, name));
            }
            claims.extend(volume["ephemeral"].get("volumeClaimTemplate"));
        }
    }
    let classes = claims.into_iter().filter_map(|claim| claim["spec"]["storageClassName"].as_str().or(default_class));
    needs.extend(classes.map(|name| global(Resource::StorageClasses, name)));
    needs.retain(|need| !need.name.is_empty());
    needs
}

fn stand_in(key: &Key) -> Value {
    let mut object = match key.resource {
        Resource::PriorityClasses => json!({"value": 0}),
        Resource::RuntimeClasses => json!({"handler": "any"}),
        Resource::StorageClasses => json!({
            "metadata": {"annotations": {DEFAULT_CLASS: (key.name == STANDARD_CLASS).to_string()}},
            "provisioner": PROVISIONER,
            "allowVolumeExpansion": true,
        }),
        Resource::PersistentVolumeClaims => json!({
            "metadata": {"annotations": {AWAITED_PROVISIONER: PROVISIONER}},
            "spec": {"accessModes": ["ReadWriteMany"], "resources": {"requests": {"storage": "1Gi"}}, "storageClassName": ""},
        }),
        _ => json!({}),
    };
    object["metadata"]["name"] = key.name.as_str().into();
    object["metadata"]["namespace"] = key.namespace.as_str().into();
    object
}
