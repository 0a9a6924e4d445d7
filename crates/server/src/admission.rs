//! Policies and webhooks, for the requests that write nothing and so never reach the registry: sessions, proxied
//! requests and tokens.

use std::sync::Arc;

use muster_admission::Admission;
use muster_cluster::Webhooks;
use muster_kinds::Kind;
use muster_model::{ApiError, Key, stable_hash};
use muster_registry::{Calls, Extension, Interrupt, Operation, Review};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::WebhookClient;
use crate::call::Call;

/// With the warnings for the client.
type Admitted<T> = Result<(T, Vec<String>), ApiError>;

/// Shows the options of a connection to admission, and gives them as its webhooks left them.
pub(crate) async fn admit_connection<T: Serialize + DeserializeOwned>(
    call: &Call,
    kind: &Arc<Kind>,
    options: T,
) -> Admitted<T> {
    let (api_version, name) = kind.subresource(&call.route.subresource).and_then(|own| own.body).unwrap_or_default();
    let mut object = json!(options);
    (object["apiVersion"], object["kind"]) = (api_version.into(), name.into());
    let (object, warnings) = admit(call, kind, Operation::Connect, false, object).await?;
    let options =
        T::deserialize(object).map_err(|why| ApiError::internal(format!("after a mutating webhook: {why}")))?;
    Ok((options, warnings))
}

/// Like a write, the review starts over each time that a webhook has answered.
pub(crate) async fn admit(
    call: &Call,
    kind: &Arc<Kind>,
    operation: Operation,
    dry_run: bool,
    object: Value,
) -> Admitted<Value> {
    let (state, catalog) = (call.server.cluster.state(), call.server.cluster.catalog());
    if !Admission.is_active(&state) {
        return Ok((object, Vec::new()));
    }
    let key = Key::new(kind.resource.clone(), call.route.namespace.clone(), call.route.name.clone());
    let (kind, subresource, user) = (kind.clone(), call.route.subresource.clone(), call.user.clone());
    let seed = stable_hash((call.now, call.peer.address));
    let run = Arc::new(move |calls: &mut Calls| {
        let (mut object, mut warnings) = (object.clone(), Vec::new());
        let mut review = Review {
            state: &state,
            catalog: &catalog,
            kind: &kind,
            key: &key,
            subresource: &subresource,
            operation,
            user: &user,
            dry_run,
            old: None,
            seed,
            calls,
            warnings: &mut warnings,
        };
        Admission.mutate(&mut review, Some(&mut object))?;
        Admission.validate(&mut review, Some(&object))?;
        Ok((object, warnings))
    });
    let mut calls = Calls::default();
    loop {
        // Costly expressions would hold up the other connections of this thread.
        let run = run.clone();
        let outcome;
        (outcome, calls) =
            tokio::task::spawn_blocking(move || (run(&mut calls), calls)).await.map_err(ApiError::internal)?;
        match outcome {
            Ok(admitted) => return Ok(admitted),
            Err(Interrupt::Refused(error)) => return Err(error),
            Err(Interrupt::Call(webhook)) => calls.answer(WebhookClient.call(*webhook).await),
        }
    }
}
