//! Gives a new pod its account, with the token and the pull secrets that go with it.

use muster_model::{ApiError, Resource, name_suffix, stable_hash};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{items, push};
use crate::transaction::Transaction;

const VOLUME_PREFIX: &str = "kube-api-access-";
const MOUNT_PATH: &str = "/var/run/secrets/kubernetes.io/serviceaccount";

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Account {
    automount_service_account_token: Option<bool>,
    image_pull_secrets: Option<Value>,
}

impl Transaction<'_> {
    pub(super) fn attach_service_account(&mut self, pod: &mut Value) -> Result<(), ApiError> {
        // Replicas get the same name for the volume, so that they can share one spec in memory.
        let owner = pod["metadata"]["ownerReferences"][0]["uid"].as_str().map(stable_hash);
        let spec = &mut pod["spec"];
        let (namespace, name) =
            (&self.key.namespace, spec["serviceAccountName"].as_str().unwrap_or("default").to_owned());
        let plain = Account::default();
        let account = match self.ledger.state().find(Resource::ServiceAccounts, namespace, &name) {
            Some(account) => account.view::<Account>(),
            // It follows its namespace within moments, and a pod that is quicker still need not fail.
            None if name == "default" => &plain,
            None => {
                let why =
                    format!("error looking up service account {namespace}/{name}: serviceaccount {name:?} not found");
                return Err(self.forbidden(why));
            }
        };
        spec["serviceAccount"] = name.as_str().into();
        spec["serviceAccountName"] = name.into();
        if let (None, Some(secrets)) = (spec.get("imagePullSecrets"), &account.image_pull_secrets) {
            spec["imagePullSecrets"] = secrets.clone();
        }
        if spec["automountServiceAccountToken"].as_bool().or(account.automount_service_account_token) != Some(false) {
            mount_token(spec, name_suffix(owner.unwrap_or_else(|| self.rng.u64(..)), 5));
        }
        Ok(())
    }
}

fn mount_token(spec: &mut Value, suffix: String) {
    let mut names = items(&spec["volumes"]).iter().filter_map(|volume| volume["name"].as_str());
    let present = names.find(|name| name.starts_with(VOLUME_PREFIX)).map(str::to_owned);
    let name = present.clone().unwrap_or_else(|| format!("{VOLUME_PREFIX}{suffix}"));
    let mut mounted = false;
    for list in ["initContainers", "containers"] {
        for container in spec.get_mut(list).and_then(Value::as_array_mut).into_iter().flatten() {
            if !items(&container["volumeMounts"]).iter().any(|mount| mount["mountPath"] == MOUNT_PATH) {
                push(container, "volumeMounts", json!({"name": name, "readOnly": true, "mountPath": MOUNT_PATH}));
                mounted = true;
            }
        }
    }
    if mounted && present.is_none() {
        let namespace =
            json!({"path": "namespace", "fieldRef": {"apiVersion": "v1", "fieldPath": "metadata.namespace"}});
        let sources = json!([
            {"serviceAccountToken": {"expirationSeconds": 3607, "path": "token"}},
            {"configMap": {"name": "kube-root-ca.crt", "items": [{"key": "ca.crt", "path": "ca.crt"}]}},
            {"downwardAPI": {"items": [namespace]}},
        ]);
        push(spec, "volumes", json!({"name": name, "projected": {"defaultMode": 0o644, "sources": sources}}));
    }
}
