//! Watches: what exists, if asked for, and then each change.

use std::sync::Arc;
use std::time::Duration;

use muster_kinds::Kind;
use muster_model::{Change, Object, Ref, Revision, stable_hash};
use muster_store::Watch;
use serde_json::json;
use tokio::time::{Instant, MissedTickBehavior, interval_at, sleep};

use crate::Server;
use crate::call::Call;
use crate::format::Printer;
use crate::list::{check_reached, expired};
use crate::options::ListOptions;
use crate::reply::{self, Answer, CHUNK_BYTES, Cut, JSON, Outlet};
use crate::scope::Scope;

const BOOKMARK_PERIOD: Duration = Duration::from_secs(60);
/// A watch that names no timeout ends after one to two of these, so that clients do not all come back at once.
const DEFAULT_SECONDS: u64 = 1800;
const CROWD: usize = 100;
const REST_PER_WATCHER: Duration = Duration::from_micros(20);
const LONGEST_REST: Duration = Duration::from_millis(50);

pub(crate) fn serve(call: Call, kind: Arc<Kind>) -> Answer {
    let (options, scope, printer) = (ListOptions::of(&call)?, Scope::of(&call, &kind)?, call.printer(&kind)?);
    let asked = options.revision.filter(|revision| *revision > 0);
    let sends_initial = options.send_initial_events.unwrap_or(asked.is_none());
    let start = asked.filter(|_| !sends_initial).unwrap_or(call.state.revision());
    let opened = check_reached(asked, &call.state).and_then(|()| {
        call.server.cluster.watch(scope.resource.clone(), scope.namespace.clone(), start).map_err(expired)
    });
    let watch = match opened {
        Ok(watch) => watch,
        Err(error) => {
            return Ok(reply::whole(200, JSON, format!("{}\n", json!({"type": "ERROR", "object": error.to_status()}))));
        }
    };
    let initial = if sends_initial { scope.objects(&call.state) } else { Vec::new() };
    let seconds = options.timeout_seconds.unwrap_or(DEFAULT_SECONDS + stable_hash((start, call.now)) % DEFAULT_SECONDS);
    let Call { server, peer, seat, .. } = call;
    Ok(reply::streamed(JSON, peer, async move |outlet| {
        let _seat = seat;
        let mut events = Events { server, kind, printer, outlet, pending: Vec::new(), told: start };
        for object in initial {
            events.push("ADDED", &object).await?;
        }
        if options.send_initial_events == Some(true) && options.bookmarks {
            events.push_bookmark(start, true);
        }
        events.follow(watch, &scope, Duration::from_secs(seconds), options.bookmarks).await?;
        events.flush().await
    }))
}

/// Gathers events, so that those of one batch go out in one write.
struct Events {
    server: Arc<Server>,
    kind: Arc<Kind>,
    printer: Printer,
    outlet: Outlet,
    pending: Vec<u8>,
    /// The revision of the last bookmark.
    told: Revision,
}

impl Events {
    /// A watcher that fell too far behind just sees the end: it resumes from its last event, or gets 410 then.
    async fn follow(&mut self, mut watch: Watch, scope: &Scope, timeout: Duration, bookmarks: bool) -> Result<(), Cut> {
        let mut ticks = interval_at(Instant::now() + BOOKMARK_PERIOD, BOOKMARK_PERIOD);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let deadline = sleep(timeout);
        tokio::pin!(deadline);
        loop {
            self.flush().await?;
            let is_over = tokio::select! {
                biased;
                () = &mut deadline => true,
                _ = ticks.tick() => self.is_outdated() != Some(false),
                batch = watch.next() => {
                    let Some(changes) = batch.map(|batch| batch.changes) else { return Ok(()) };
                    if self.is_outdated() == Some(true) {
                        return Ok(());
                    }
                    for (kind, object) in changes.into_iter().filter_map(|change| event(change, scope)) {
                        self.push(kind, &object).await?;
                    }
                    if let Some(rest) = rest(watch.audience()) {
                        self.flush().await?;
                        sleep(rest).await;
                    }
                    continue;
                }
            };
            if bookmarks && let Some(revision) = watch.caught_up_to().filter(|revision| *revision > self.told) {
                self.push_bookmark(revision, false);
            }
            if is_over {
                return Ok(());
            }
        }
    }

    /// Whether the kind's definition has changed, so that the client must start again. `None` if it has gone.
    fn is_outdated(&self) -> Option<bool> {
        let catalog = self.server.cluster.catalog();
        let current = catalog.find(&self.kind.group, &self.kind.version, &self.kind.plural);
        current.map(|current| !Arc::ptr_eq(current, &self.kind))
    }

    async fn push(&mut self, kind: &str, object: &Object) -> Result<(), Cut> {
        let now = self.server.cluster.now();
        self.pending.reserve(object.size() + 32);
        frame(&mut self.pending, kind, |out| self.printer.write_single(out, object, now));
        if self.pending.len() >= CHUNK_BYTES { self.flush().await } else { Ok(()) }
    }

    fn push_bookmark(&mut self, revision: Revision, ends_initial_events: bool) {
        let mut metadata = json!({"resourceVersion": revision.to_string()});
        if ends_initial_events {
            metadata["annotations"] = json!({"k8s.io/initial-events-end": "true"});
        }
        frame(&mut self.pending, "BOOKMARK", |out| out.extend(self.printer.hollow(metadata).to_string().bytes()));
        self.told = revision;
    }

    async fn flush(&mut self) -> Result<(), Cut> {
        if self.pending.is_empty() { Ok(()) } else { self.outlet.send(std::mem::take(&mut self.pending)).await }
    }
}

fn frame(out: &mut Vec<u8>, kind: &str, write_object: impl FnOnce(&mut Vec<u8>)) {
    for part in [r#"{"type":""#, kind, r#"","object":"#] {
        out.extend_from_slice(part.as_bytes());
    }
    write_object(out);
    out.extend_from_slice(b"}\n");
}

/// A write to a socket costs about 4 µs, so a stream of changes to a crowd would take every core. After each write, a
/// watcher among 1,000 rests for 20 ms, and what comes meanwhile goes out together: a fifth of a core in all.
fn rest(audience: usize) -> Option<Duration> {
    (audience >= CROWD)
        .then(|| REST_PER_WATCHER.saturating_mul(audience.try_into().unwrap_or(u32::MAX)).min(LONGEST_REST))
}

/// How a change looks from within a scope.
fn event(change: Change, scope: &Scope) -> Option<(&'static str, Ref)> {
    let before = change.before.as_ref().filter(|before| scope.contains(before));
    match (before, change.after().map(|after| scope.contains(after))) {
        (None, Some(true)) => Some(("ADDED", change.object)),
        (Some(_), Some(true)) => Some(("MODIFIED", change.object)),
        (Some(_), None) => Some(("DELETED", change.object)),
        // The watcher learns nothing of the state outside its scope, but must be able to resume after this revision.
        (Some(before), Some(false)) => Some(("DELETED", before.draft().finish(change.revision()))),
        (None, _) => None,
    }
}
