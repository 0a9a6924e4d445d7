//! Fills Secrets of the type `kubernetes.io/service-account-token`, and deletes those whose account has gone.

use std::collections::BTreeSet;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use muster_model::{Change, Controller, Key, Object, Plan, Resource, Text, World};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::json;

use crate::{Credentials, TokenSpec};

const TYPE: &str = "kubernetes.io/service-account-token";
const ACCOUNT_NAME: &str = "kubernetes.io/service-account.name";
const ACCOUNT_UID: &str = "kubernetes.io/service-account.uid";

pub fn token_secret_controller(credentials: Arc<Credentials>) -> Box<dyn Controller> {
    Box::new(TokenSecrets { credentials, waiting: BTreeSet::new() })
}

struct TokenSecrets {
    credentials: Arc<Credentials>,
    /// The Secrets whose account may yet come.
    waiting: BTreeSet<Key>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Secret {
    r#type: Text,
    data: Data,
}

#[derive(Default, Deserialize)]
struct Data {
    token: Option<IgnoredAny>,
}

fn account_of(secret: &Object) -> Option<&str> {
    secret.meta.annotations.get(ACCOUNT_NAME).filter(|_| secret.view::<Secret>().r#type == TYPE)
}

impl Controller for TokenSecrets {
    fn name(&self) -> &'static str {
        "token-controller"
    }

    fn notice(&mut self, change: &Change, world: &World, wake: &mut Vec<Key>) {
        match change.resource() {
            Resource::Secrets if account_of(&change.object).is_some() => wake.push(change.key().clone()),
            Resource::ServiceAccounts if change.after().is_none() => {
                let secrets = world.state.in_namespace(Resource::Secrets, change.object.namespace());
                let own = secrets.filter(|secret| account_of(secret) == Some(change.object.name()));
                wake.extend(own.map(|secret| secret.key.clone()));
            }
            Resource::ServiceAccounts => wake.extend(std::mem::take(&mut self.waiting)),
            _ => {}
        }
    }

    fn plan(&mut self, key: &Key, world: &World) -> Plan {
        // A chart may create the Secret just before its account.
        const WAIT_FOR_ACCOUNT_SECONDS: i64 = 5;
        let mut plan = Plan::default();
        self.waiting.remove(key);
        let Some((secret, name)) = world.state.get(key).and_then(|secret| Some((secret, account_of(secret)?))) else {
            return plan;
        };
        let uid = secret.meta.annotations.get(ACCOUNT_UID).filter(|uid| !uid.is_empty());
        let account = world.state.find(Resource::ServiceAccounts, &key.namespace, name);
        let waits_until = secret.meta.created.plus_seconds(WAIT_FOR_ACCOUNT_SECONDS);
        match account.filter(|account| uid.is_none_or(|uid| account.meta.uid == uid)) {
            _ if secret.meta.is_deleting() => {}
            None if uid.is_none() && world.now < waits_until => {
                self.waiting.insert(key.clone());
                plan.wake_by(waits_until);
            }
            None => plan.delete(secret),
            Some(account) if secret.view::<Secret>().data.token.is_none() => {
                let spec = TokenSpec { account, bound_to: Some(secret), audiences: &[], lifetime_seconds: None };
                let Ok(token) = self.credentials.tokens().issue(&spec, world.now) else { return plan };
                let [token, ca, namespace] = [&token, self.credentials.ca_certificate(), secret.namespace()]
                    .map(|text| BASE64_STANDARD.encode(text));
                let data = json!({"token": token, "ca.crt": ca, "namespace": namespace});
                plan.patch(secret, json!({"metadata": {"annotations": {ACCOUNT_UID: account.meta.uid}}, "data": data}));
            }
            Some(_) => {}
        }
        plan
    }
}
