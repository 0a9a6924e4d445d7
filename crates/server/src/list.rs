//! Lists, whole or in pages from one snapshot.

use std::collections::BTreeMap;
use std::sync::Arc;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD as BASE64, Engine};
use futures_util::FutureExt;
use muster_kinds::Kind;
use muster_model::{ApiError, Cause, Ref, Revision, State, Text};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::call::Call;
use crate::format::Printer;
use crate::options::ListOptions;
use crate::reply::{self, Answer, CHUNK_BYTES, JSON};
use crate::scope::Scope;

/// What a `continue` token holds.
#[derive(Default, Serialize, Deserialize)]
struct Cursor {
    /// `None` carries on in whatever is there now.
    revision: Option<Revision>,
    next: (Text, Text),
    /// Counted once, for the first page.
    remaining: Option<usize>,
}

impl Cursor {
    fn parse(token: &str) -> Result<Self, ApiError> {
        let cursor = BASE64.decode(token).ok().and_then(|json| serde_json::from_slice(&json).ok());
        cursor.ok_or_else(|| ApiError::bad_request("invalid continue token: continue key is not valid"))
    }

    fn token(&self) -> String {
        BASE64.encode(json!(self).to_string())
    }
}

/// Refuses a resourceVersion from the future, as a client holds after a restore from a backup.
pub(crate) fn check_reached(asked: Option<Revision>, state: &State) -> Result<(), ApiError> {
    let Some(asked) = asked.filter(|asked| *asked > state.revision()) else { return Ok(()) };
    let message = format!("Timeout: Too large resource version: {asked}, current: {}", state.revision());
    let cause = Cause {
        reason: "ResourceVersionTooLarge".into(),
        message: "Too large resource version".into(),
        field: "".into(),
    };
    Err(ApiError::new(504, "Timeout", message).with_causes(vec![cause]).retry_after(1))
}

pub(crate) fn expired(message: impl ToString) -> ApiError {
    ApiError::new(410, "Expired", message.to_string())
}

pub(crate) fn serve(call: Call, kind: Arc<Kind>) -> Answer {
    let (options, scope, printer) = (ListOptions::of(&call)?, Scope::of(&call, &kind)?, call.printer(&kind)?);
    let cursor = match call.query.text("continue") {
        "" => Cursor { revision: options.revision.filter(|_| options.exact), ..Cursor::default() },
        token => Cursor::parse(token)?,
    };
    check_reached(options.revision.max(cursor.revision), &call.state)?;
    let revision = cursor.revision.unwrap_or(call.state.revision());
    let kept = if revision == call.state.revision() {
        Some(call.state.clone())
    } else {
        call.server.snapshots.get(&scope.resource, revision)
    };
    let state = match kept.clone().map_or_else(|| rewind(&call, &scope, revision), Ok) {
        Err(_) if !call.query.text("continue").is_empty() => return refuse_old_cursor(&call, cursor),
        state => state?,
    };

    let mut rest = scope.starting_at(&state, cursor.next).peekable();
    let page: Vec<Ref> = rest.by_ref().take(options.limit).cloned().collect();
    let mut metadata = json!({"resourceVersion": revision.to_string()});
    if let Some(next) = rest.peek().map(|next| (next.key.namespace.clone(), next.key.name.clone())) {
        let counted = cursor.remaining.map(|before| before.saturating_sub(page.len()));
        let remaining = scope.filter.is_empty().then(|| counted.unwrap_or_else(|| rest.count()));
        metadata["continue"] = Cursor { revision: Some(revision), next, remaining }.token().into();
        if let Some(remaining) = remaining {
            metadata["remainingItemCount"] = remaining.into();
        }
        // A rewound state holds only this scope, so it is of no use to other lists.
        kept.inspect(|state| call.server.snapshots.keep(&scope.resource, state));
    }
    reply_with(call, printer, &metadata, page)
}

/// The scope as it was at an earlier revision, found by undoing the changes since.
fn rewind(call: &Call, scope: &Scope, revision: Revision) -> Result<State, ApiError> {
    let mut watch =
        call.server.cluster.watch(scope.resource.clone(), scope.namespace.clone(), revision).map_err(expired)?;
    let (state, changes) = match watch.next().now_or_never() {
        Some(Some(batch)) => (batch.state, batch.changes),
        Some(None) => return Err(expired(format!("too old resource version: {revision}"))),
        None => (call.state.clone(), Vec::new()),
    };
    let mut objects: BTreeMap<_, _> =
        scope.objects(&state).into_iter().map(|object| (object.key.clone(), Some(object))).collect();
    objects.extend(changes.into_iter().rev().map(|change| (change.key().clone(), change.before)));
    Ok(State::restore(revision, objects.into_values().flatten()))
}

fn refuse_old_cursor(call: &Call, cursor: Cursor) -> Answer {
    let message =
        "the continue token is too old: list again without it, or use this reply's token to get the rest as it is now";
    let mut status = expired(message).to_status();
    status["metadata"]["continue"] = Cursor { revision: None, remaining: None, ..cursor }.token().into();
    call.reply(410, &status)
}

/// A long list in compact JSON is never in memory as a whole: it is copied from the objects' shared bytes as the client reads.
pub(crate) fn reply_with(call: Call, printer: Printer, metadata: &Value, objects: Vec<Ref>) -> Answer {
    let (format, now) = (printer.format, call.now);
    let mut chunk = Vec::new();
    printer.open_list(&mut chunk, metadata);
    let mut objects = objects.into_iter().enumerate();
    // Tells whether it reached the end.
    let mut fill = move |chunk: &mut Vec<u8>, bytes: usize| {
        while chunk.len() < bytes {
            let Some((index, object)) = objects.next() else {
                chunk.extend_from_slice(b"]}\n");
                return true;
            };
            if index > 0 {
                chunk.push(b',');
            }
            printer.item(chunk, &object, now);
        }
        false
    };
    if fill(&mut chunk, if format.is_compact_json() { CHUNK_BYTES } else { usize::MAX }) {
        return format.reply(200, chunk);
    }
    let seat = call.seat;
    Ok(reply::streamed(JSON, call.peer, async move |outlet| {
        let _seat = seat;
        loop {
            outlet.send(std::mem::replace(&mut chunk, Vec::with_capacity(CHUNK_BYTES + CHUNK_BYTES / 4))).await?;
            if fill(&mut chunk, CHUNK_BYTES) {
                return outlet.send(chunk).await;
            }
        }
    }))
}
