//! Service account tokens: JWTs signed with ES256.

use std::collections::HashMap;
use std::sync::Arc;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD as BASE64, Engine};
use muster_access::{account_user, account_username};
use muster_model::{ApiError, Object, Resource, State, Text, Time, User};
use parking_lot::RwLock;
use ring::digest::{SHA256, digest};
use ring::rand::SystemRandom;
use ring::signature::{
    ECDSA_P256_SHA256_FIXED, ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair, KeyPair, UnparsedPublicKey,
};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::identity::AUTHENTICATED;

/// Also the audience of a token that asks for none.
pub(crate) const ISSUER: &str = "https://kubernetes.default.svc.cluster.local";
/// Either one names the API server.
pub(crate) const OWN_AUDIENCES: [&str; 2] = [ISSUER, "https://kubernetes.default.svc"];
const MOST_REMEMBERED: usize = 2048;
const LONGEST_REMEMBERED: usize = 4096;
/// A pod that is shutting down may still need the API, and clocks get set back.
const LEEWAY_SECONDS: i64 = 60;

pub struct TokenSpec<'a> {
    pub account: &'a Object,
    /// A pod, secret or node: the token ends when it goes.
    pub bound_to: Option<&'a Object>,
    /// None stands for the API server.
    pub audiences: &'a [Text],
    /// `None` for a token that lasts as long as its objects do.
    pub lifetime_seconds: Option<i64>,
}

#[derive(Serialize, Deserialize)]
struct Claims {
    iss: Text,
    sub: Text,
    aud: Vec<Text>,
    iat: i64,
    nbf: i64,
    #[serde(skip_serializing_if = "Option::is_none")]
    exp: Option<i64>,
    jti: Text,
    #[serde(rename = "kubernetes.io")]
    objects: Objects,
}

#[derive(Serialize, Deserialize)]
struct Objects {
    namespace: Text,
    serviceaccount: Named,
    #[serde(skip_serializing_if = "Option::is_none")]
    pod: Option<Named>,
    #[serde(skip_serializing_if = "Option::is_none")]
    secret: Option<Named>,
    /// Beside a pod it only informs.
    #[serde(skip_serializing_if = "Option::is_none")]
    node: Option<Named>,
}

#[derive(Serialize, Deserialize)]
struct Named {
    name: Text,
    #[serde(default, skip_serializing_if = "str::is_empty")]
    uid: Text,
}

impl From<&Object> for Named {
    fn from(object: &Object) -> Self {
        Self { name: object.key.name.clone(), uid: object.meta.uid.clone() }
    }
}

/// A token whose signature is sound.
pub(crate) struct Signed {
    claims: Claims,
    pub user: Arc<User>,
}

impl Signed {
    pub fn is_meant_for(&self, audience: &str) -> bool {
        self.claims.aud.iter().any(|own| own == audience)
    }
}

pub struct Tokens {
    key: EcdsaKeyPair,
    key_id: String,
    /// Checking a signature costs more than the rest of a request. Whether a token still holds is never remembered.
    signed: RwLock<HashMap<Box<str>, Arc<Signed>>>,
}

impl Tokens {
    pub(crate) fn new(pkcs8: &[u8]) -> Result<Self, String> {
        let key = EcdsaKeyPair::from_pkcs8(&ECDSA_P256_SHA256_FIXED_SIGNING, pkcs8, &SystemRandom::new())
            .map_err(|error| format!("token key: {error}"))?;
        Ok(Self { key_id: BASE64.encode(digest(&SHA256, key.public_key().as_ref())), key, signed: RwLock::default() })
    }

    pub fn issue(&self, spec: &TokenSpec, now: Time) -> Result<String, ApiError> {
        let random = SystemRandom::new();
        let id: [u8; 16] = ring::rand::generate(&random).map_err(ApiError::internal)?.expose();
        let bound = |resource| spec.bound_to.filter(|object| object.key.resource == resource);
        let pod = bound(Resource::Pods);
        let pod_node =
            pod.filter(|pod| !pod.node.is_empty()).map(|pod| Named { name: pod.node.clone(), uid: "".into() });
        let aud = if spec.audiences.is_empty() { vec![Text::new_static(ISSUER)] } else { spec.audiences.to_vec() };
        let claims = Claims {
            iss: Text::new_static(ISSUER),
            sub: account_username(spec.account.namespace(), spec.account.name()),
            aud,
            iat: now.unix_seconds(),
            nbf: now.unix_seconds(),
            exp: spec.lifetime_seconds.map(|seconds| now.plus_seconds(seconds).unix_seconds()),
            jti: BASE64.encode(id).into(),
            objects: Objects {
                namespace: spec.account.key.namespace.clone(),
                serviceaccount: spec.account.into(),
                pod: pod.map(Named::from),
                secret: bound(Resource::Secrets).map(Named::from),
                node: bound(Resource::Nodes).map(Named::from).or(pod_node),
            },
        };
        let header = BASE64.encode(json!({"alg": "ES256", "kid": self.key_id}).to_string());
        let message = format!("{header}.{}", BASE64.encode(serde_json::to_vec(&claims).map_err(ApiError::internal)?));
        let signature = self.key.sign(&random, message.as_bytes()).map_err(ApiError::internal)?;
        Ok(format!("{message}.{}", BASE64.encode(signature)))
    }

    /// Checks everything but the audience.
    pub(crate) fn verify(&self, token: &str, state: &State, now: Time) -> Result<Arc<Signed>, &'static str> {
        let remembered = self.signed.read().get(token).cloned();
        let signed = remembered.or_else(|| self.check_signature(token)).ok_or("invalid bearer token")?;
        let Claims { nbf, exp, objects, .. } = &signed.claims;
        if exp.is_some_and(|exp| now.unix_seconds() >= exp) {
            return Err("service account token has expired");
        }
        if now.unix_seconds() + LEEWAY_SECONDS < *nbf {
            return Err("service account token is not valid yet");
        }
        let lives = |resource, namespace: &str, named: Option<&Named>| {
            named.is_none_or(|named| {
                state.find(resource, namespace, &named.name).is_some_and(|object| {
                    object.meta.uid == named.uid
                        && object.meta.deletion.is_none_or(|deleted| now < deleted.plus_seconds(LEEWAY_SECONDS))
                })
            })
        };
        let holds = lives(Resource::ServiceAccounts, &objects.namespace, Some(&objects.serviceaccount))
            && lives(Resource::Pods, &objects.namespace, objects.pod.as_ref())
            && lives(Resource::Secrets, &objects.namespace, objects.secret.as_ref())
            && (objects.pod.is_some() || lives(Resource::Nodes, "", objects.node.as_ref()));
        if holds { Ok(signed) } else { Err("service account token has been invalidated") }
    }

    /// There is one key and one algorithm, so the token's header has no say.
    fn check_signature(&self, token: &str) -> Option<Arc<Signed>> {
        let (message, signature) = token.rsplit_once('.')?;
        let key = UnparsedPublicKey::new(&ECDSA_P256_SHA256_FIXED, self.key.public_key());
        key.verify(message.as_bytes(), &BASE64.decode(signature).ok()?).ok()?;
        let claims: Claims = serde_json::from_slice(&BASE64.decode(message.split_once('.')?.1).ok()?).ok()?;
        let signed = Arc::new(Signed { user: Arc::new(user_of(&claims)), claims });
        if token.len() <= LONGEST_REMEMBERED {
            let mut remembered = self.signed.write();
            if remembered.len() >= MOST_REMEMBERED {
                remembered.clear();
            }
            remembered.insert(token.into(), signed.clone());
        }
        Some(signed)
    }

    /// The public key as a JWK set, for those who verify tokens themselves.
    pub(crate) fn key_set(&self) -> Value {
        // The key is one byte that says "uncompressed", and two coordinates.
        let (x, y) = self.key.public_key().as_ref()[1..].split_at(32);
        json!({"keys": [{"use": "sig", "kty": "EC", "crv": "P-256", "alg": "ES256", "kid": self.key_id,
                         "x": BASE64.encode(x), "y": BASE64.encode(y)}]})
    }
}

fn user_of(claims: &Claims) -> User {
    let Objects { namespace, serviceaccount, pod, node, .. } = &claims.objects;
    let mut user = User { uid: serviceaccount.uid.clone(), ..account_user(namespace, &serviceaccount.name) };
    user.groups.push(AUTHENTICATED.into());
    let mut note = |key: &str, value: &str| {
        if !value.is_empty() {
            user.extra.insert(format!("authentication.kubernetes.io/{key}").into(), vec![value.into()]);
        }
    };
    note("credential-id", &format!("JTI={}", claims.jti));
    for (kind, named) in [("pod", pod), ("node", node)] {
        if let Some(named) = named {
            note(&format!("{kind}-name"), &named.name);
            note(&format!("{kind}-uid"), &named.uid);
        }
    }
    user
}

#[cfg(test)]
mod tests {
    use muster_model::Ledger;

    use super::*;

    fn tokens() -> Tokens {
        Tokens::new(rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap().serialized_der()).unwrap()
    }

    #[test]
    fn a_token_ends_with_its_time_its_pod_or_its_account_even_when_remembered() {
        let (tokens, mut ledger, start) = (tokens(), Ledger::default(), Time::from_unix_seconds(1000));
        let object = |uid: &str| json!({"metadata": {"namespace": "shop", "name": "web", "uid": uid}});
        let (account, pod) =
            (ledger.put(Resource::ServiceAccounts, object("1")), ledger.put(Resource::Pods, object("2")));
        let spec = |bound_to| TokenSpec { account: &account, bound_to, audiences: &[], lifetime_seconds: Some(600) };
        let [free, bound] = [None, Some(&*pod)].map(|bound_to| tokens.issue(&spec(bound_to), start).unwrap());
        let holds =
            |token, ledger: &Ledger, after| tokens.verify(token, ledger.state(), start.plus_seconds(after)).is_ok();

        assert!(holds(&free, &ledger, 599) && holds(&bound, &ledger, 599));
        assert!(!holds(&free, &ledger, 600));
        assert!(self::tokens().verify(&free, ledger.state(), start).is_err());
        let spliced = format!("{}.{}", bound.rsplit_once('.').unwrap().0, free.rsplit_once('.').unwrap().1);
        assert!(!holds(&spliced, &ledger, 0));

        ledger.put(Resource::Pods, object("a namesake"));
        assert!(holds(&free, &ledger, 0) && !holds(&bound, &ledger, 0));
        ledger.remove(&account);
        assert!(!holds(&free, &ledger, 0));
    }
}
