//! The `token` subresource of a service account.

use std::sync::Arc;

use muster_kinds::Kind;
use muster_model::{ApiError, FieldError, Ref, Resource, Text};
use muster_registry::Operation;
use serde::Deserialize;
use serde_json::json;

use crate::admission::admit;
use crate::call::Call;
use crate::options::write_options;
use crate::reply::{Answer, with_warnings};
use crate::tokens::{ISSUER, TokenSpec};

const DEFAULT_SECONDS: i64 = 3600;
const FEWEST_SECONDS: i64 = 600;
const MOST_SECONDS: i64 = 1 << 32;

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Spec {
    audiences: Option<Vec<Text>>,
    expiration_seconds: Option<i64>,
    bound_object_ref: Option<Reference>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Reference {
    kind: Text,
    name: Text,
    uid: Text,
}

impl Spec {
    fn audiences(&self) -> Vec<Text> {
        self.audiences.clone().filter(|audiences| !audiences.is_empty()).unwrap_or_else(|| vec![ISSUER.into()])
    }

    fn seconds(&self) -> i64 {
        self.expiration_seconds.unwrap_or(DEFAULT_SECONDS)
    }
}

pub(crate) async fn serve(mut call: Call, kind: &Arc<Kind>) -> Answer {
    let options = write_options(&call, false)?;
    let mut request = call.read_as("authentication.k8s.io/v1", "TokenRequest").await?;
    let spec = Spec::deserialize(&request["spec"]).unwrap_or_default();
    // Admission sees what the token would get.
    request["spec"]["audiences"] = json!(spec.audiences());
    request["spec"]["expirationSeconds"] = spec.seconds().into();
    let (mut request, warnings) = admit(&call, kind, Operation::Create, options.dry_run, request).await?;
    let spec = Spec::deserialize(&request["spec"]).unwrap_or_default();
    let account = call.object(&Resource::ServiceAccounts)?;
    let (audiences, seconds) = (spec.audiences(), spec.seconds());
    if !(FEWEST_SECONDS..=MOST_SECONDS).contains(&seconds) {
        let bound = if seconds < FEWEST_SECONDS { "less than 10 minutes" } else { "larger than 2^32 seconds" };
        let error =
            FieldError::invalid("spec.expirationSeconds", seconds, format!("may not specify a duration {bound}"));
        return Err(ApiError::invalid("authentication.k8s.io", "TokenRequest", "", &[error]));
    }
    let bound_to = spec.bound_object_ref.map(|reference| find_bound(&call, &reference)).transpose()?;
    let wanted =
        TokenSpec { account, bound_to: bound_to.as_deref(), audiences: &audiences, lifetime_seconds: Some(seconds) };
    let token =
        if options.dry_run { String::new() } else { call.server.credentials.tokens().issue(&wanted, call.now)? };

    request["metadata"] =
        json!({"name": account.name(), "namespace": account.namespace(), "creationTimestamp": call.now});
    request["spec"]["audiences"] = json!(audiences);
    request["spec"]["expirationSeconds"] = seconds.into();
    request["status"] = json!({"token": token, "expirationTimestamp": call.now.plus_seconds(seconds)});
    Ok(with_warnings(call.reply(201, &request)?, &warnings))
}

fn find_bound(call: &Call, Reference { kind, name, uid }: &Reference) -> Result<Ref, ApiError> {
    #[derive(Default, Deserialize)]
    #[serde(rename_all = "camelCase", default)]
    struct PodSpec {
        service_account_name: Text,
    }
    let (resource, namespace) = match kind.as_str() {
        "Pod" => (Resource::Pods, call.route.namespace.as_str()),
        "Secret" => (Resource::Secrets, call.route.namespace.as_str()),
        "Node" => (Resource::Nodes, ""),
        _ => return Err(ApiError::bad_request(format!("cannot bind token to object of kind {kind:?}"))),
    };
    let object =
        call.state.find(resource.clone(), namespace, name).ok_or_else(|| ApiError::not_found(&resource, name))?;
    if resource == Resource::Pods && object.parse_spec::<PodSpec>().service_account_name != call.route.name {
        let account = &call.route.name;
        let message = format!("cannot bind token for serviceaccount {account:?} to pod running with a different one");
        return Err(ApiError::bad_request(message));
    }
    if !uid.is_empty() && *uid != object.meta.uid {
        let why = format!("the UID in the bound object reference ({uid}) does not match the UID in record");
        return Err(ApiError::conflict(&resource, name, why));
    }
    Ok(object.clone())
}
