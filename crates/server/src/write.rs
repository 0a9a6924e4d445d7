//! Create, update, patch and delete: decoded here, and decided by the registry.

use std::sync::Arc;

use futures_util::{StreamExt, stream};
use muster_access::{Attempt, Target, authorize};
use muster_kinds::Kind;
use muster_model::{ApiError, Text};
use muster_registry::{Action, Effect, Options, Outcome, Request};
use muster_schema::Patch;
use muster_schema::decode::{self, Decoded};
use serde_json::json;

use crate::audit::Pending;
use crate::call::Call;
use crate::list;
use crate::options::{delete_options, write_options};
use crate::reply::{Answer, method_not_allowed, success_status, with_warnings};
use crate::scope::Scope;

/// Enough to share a sync among many deletions, and few enough to leave the writer's queue to others.
const DELETIONS_AT_ONCE: usize = 128;

pub(crate) async fn serve(mut call: Call, kind: Arc<Kind>, audited: &mut Option<Pending>) -> Answer {
    // A client that cannot read the reply must not have written.
    let printer = call.printer(&kind)?;
    let (action, options) = read_action(&mut call).await?;
    if let Some(entry) = audited.take_if(|_| options.dry_run) {
        entry.discard();
    }
    let (namespace, name) = (call.route.namespace.clone(), call.route.name.clone());
    let subresource = call.route.subresource.clone();
    let request =
        Request { kind: kind.clone(), namespace, name, subresource, action, user: call.user.clone(), options };
    if call.verb == "deletecollection" {
        let scope = Scope::of(&call, &kind)?;
        let objects = scope.objects(&call.state);
        delete_all(&call, request, objects.iter().map(|object| object.key.name.clone()).collect()).await?;
        let metadata = json!({"resourceVersion": call.state.revision().to_string()});
        return list::reply_with(call, printer, &metadata, objects);
    }
    let mut request = if kind.stored { request } else { as_pod_binding(&call, request)? };
    let before = call.state.get(&request.key());
    match check_may_create(&call, &request) {
        Err(refusal) if before.is_none() => return Err(refusal),
        // The object may be gone by the time that the writer gets to this.
        checked => request.options.only_existing = checked.is_err(),
    }

    let subresource = request.subresource.clone();
    let Outcome { object, effect, warnings } = call.server.cluster.write(request).await?;
    if let Some(entry) = audited {
        entry.set_written(&kind, before, &object);
    }
    let reply = match subresource.as_str() {
        "scale" => call.reply(200, &kind.read_scale(&kind.from_stored(&object))?),
        "binding" | "eviction" => {
            let mut status = success_status();
            status["code"] = 201.into();
            call.reply(201, &status)
        }
        _ if call.verb == "delete" && effect == Effect::Deleted && !kind.delete_returns_object => {
            let mut status = success_status();
            status["details"] = json!({"name": object.name(), "kind": kind.plural, "uid": object.meta.uid});
            if !kind.group.is_empty() {
                status["details"]["group"] = json!(kind.group);
            }
            call.reply(200, &status)
        }
        _ => printer.reply(if effect == Effect::Created { 201 } else { 200 }, &object, call.now),
    }?;
    Ok(with_warnings(reply, &warnings))
}

async fn read_action(call: &mut Call) -> Result<(Action, Options), ApiError> {
    if call.verb.starts_with("delete") {
        return delete_options(call).await.map(|(deletion, options)| (Action::Delete(deletion), options));
    }
    let bytes = call.body.read().await?;
    let Decoded { value: action, duplicates } = match call.verb {
        "create" => call.decode(bytes, decode::body_and_duplicates).await?.map(Action::Create),
        "update" => call.decode(bytes, decode::body_and_duplicates).await?.map(Action::Update),
        _ => call.decode(bytes, Patch::decode).await?.map(Action::Patch),
    };
    let options = write_options(call, matches!(action, Action::Patch(Patch::Apply(_))))?;
    Ok((action, Options { duplicates, ..options }))
}

/// An update or an apply that would make a new object also needs the right to create it.
fn check_may_create(
    call: &Call,
    Request { kind, namespace, name, subresource, action, .. }: &Request,
) -> Result<(), ApiError> {
    let creates = match action {
        Action::Update(_) => kind.create_on_update,
        Action::Patch(patch) => matches!(patch, Patch::Apply(_)),
        Action::Create(_) | Action::Delete(_) => false,
    };
    if !creates || !subresource.is_empty() {
        return Ok(());
    }
    let target = Target::objects(&kind.group, &kind.plural, name);
    authorize(&call.state, &call.user, &Attempt { verb: "create", namespace, target })
}

/// The `bindings` collection is an older way to a pod's `binding`.
fn as_pod_binding(call: &Call, request: Request) -> Result<Request, ApiError> {
    let catalog = call.server.cluster.catalog();
    match (&request.action, catalog.by_kind("v1", "Pod")) {
        (Action::Create(binding), Some(pods)) if request.kind.kind == "Binding" => {
            let name = binding["metadata"]["name"].as_str().unwrap_or_default().into();
            Ok(Request { kind: pods.clone(), name, subresource: "binding".into(), ..request })
        }
        _ => Err(method_not_allowed()),
    }
}

async fn delete_all(call: &Call, request: Request, names: Vec<Text>) -> Result<(), ApiError> {
    let deletions = stream::iter(names).map(|name| call.server.cluster.write(Request { name, ..request.clone() }));
    let mut outcomes = deletions.buffered(DELETIONS_AT_ONCE);
    while let Some(outcome) = outcomes.next().await {
        match outcome {
            Err(error) if error.code != 404 => return Err(error),
            _ => {}
        }
    }
    Ok(())
}
