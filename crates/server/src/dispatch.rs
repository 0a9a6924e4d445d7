//! The way of every request: who asks, whether they may, and which module answers.

use std::sync::Arc;
use std::time::Instant;

use http::Request;
use hyper::body::Incoming;
use muster_access::{Attempt, Target, authorize};
use muster_kinds::{Filter, Kind};
use muster_model::{ApiError, Resource, Text};
use percent_encoding::percent_decode_str;

use crate::body::RequestBody;
use crate::call::Call;
use crate::identity::{authenticate, impersonate};
use crate::listener::Peer;
use crate::metrics::Series;
use crate::reply::{self, Answer, Reply, method_not_allowed, no_such_resource};
use crate::route::{Query, Route};
use crate::{Server, audit, list, paths, pods, proxy, reviews, token_request, usage, watch, write};

/// A request takes one seat, and one more for each of these in its body: 3 MiB take 1 + 12. So a user's 256 seats
/// hold no more than 64 MiB.
const BODY_BYTES_PER_SEAT: usize = 256 * 1024;

pub(crate) async fn answer(server: Arc<Server>, peer: Arc<Peer>, request: Request<Incoming>) -> Reply {
    let (started, mut series) = (Instant::now(), Series::default());
    let mut audited = None;
    let answer = route_request(&server, peer, request, &mut series, &mut audited).await;
    let reply = answer.unwrap_or_else(|error| {
        if error.code == 500 {
            tracing::error!(verb = series.verb, %error, "request failed");
        }
        reply::refusal(&error)
    });
    series.code = reply.status().as_u16();
    if let Some(entry) = &mut audited {
        entry.set_code(series.code);
    }
    server.metrics.count(series, started.elapsed());
    reply
}

async fn route_request(
    server: &Arc<Server>,
    peer: Arc<Peer>,
    request: Request<Incoming>,
    series: &mut Series,
    audited: &mut Option<audit::Pending>,
) -> Answer {
    let (head, body) = request.into_parts();
    let body = RequestBody::new(&head, body);
    let path = percent_decode_str(head.uri.path()).decode_utf8_lossy();
    let query = Query::parse(head.uri.query().unwrap_or_default());
    server.cluster.confirm_active().await?;
    if let Some(answer) = paths::public(&head, &path, &query) {
        return answer;
    }

    let (state, now) = (server.cluster.state(), server.cluster.now());
    let actor = authenticate(peer.certified.as_ref(), &head.headers, server.credentials.tokens(), &state, now)?;
    let route = Route::parse(&path);
    let verb = route.as_ref().and_then(|route| route.verb(&head.method, &query));
    let is_stream = verb == Some("watch") || route.as_ref().is_some_and(pods::is_stream);
    // A stream's many seats must not buy room for bodies.
    let seats = if is_stream && body.most_bytes() == 0 { &server.streams } else { &server.requests };
    let seat = seats.take(&actor.username, 1 + body.most_bytes() / BODY_BYTES_PER_SEAT).ok_or_else(|| {
        ApiError::new(429, "TooManyRequests", "Too many requests, please try again later.").retry_after(1)
    })?;
    let user = impersonate(&actor, &head.headers, &state).map(|other| other.map_or_else(|| actor.clone(), Arc::new));

    let Some(route) = route else {
        let verb = head.method.as_str().to_ascii_lowercase();
        let target = Target::Path(if path.len() > 1 { path.trim_end_matches('/') } else { &path });
        authorize(&state, &*user?, &Attempt { verb: &verb, namespace: "", target })?;
        return paths::private(server, &peer, &head, path.trim_matches('/'), &query).await;
    };
    let verb = verb.ok_or_else(method_not_allowed)?;
    series.verb = verb;
    // A refused impersonation ends the request only once the audit log has its entry.
    let (refusal, user) = (user.as_ref().err().cloned(), user.unwrap_or_else(|_| actor.clone()));
    let mut call = Call { server: server.clone(), peer, head, body, route, query, verb, user, state, now, seat };
    *audited = audit::Pending::start(&call, actor);
    let kind = server.cluster.catalog().find(&call.route.group, &call.route.version, &call.route.plural).cloned();
    series.resource = kind.as_ref().map(|kind| kind.resource.clone());
    refusal.map_or_else(|| check_access(&call, kind.as_deref()), Err)?;
    if call.route.group == usage::GROUP {
        return usage::serve(&call);
    }

    let kind = kind.ok_or_else(no_such_resource)?;
    if kind.resource == Resource::Namespaces && call.route.namespace == call.route.name {
        call.route.namespace = Text::default();
    }
    check_route(&call, &kind)?;
    let reply = match (verb, call.route.subresource.as_str()) {
        ("list", _) => list::serve(call, kind.clone()),
        ("watch", _) => watch::serve(call, kind.clone()),
        // Boxed, so that a plain read does not pay for moving these larger futures.
        (_, "proxy") => Box::pin(proxy::serve(call, &kind)).await,
        _ if is_stream => Box::pin(pods::serve(call, &kind)).await,
        ("get", "scale") => call.reply(200, &kind.read_scale(&kind.from_stored(call.object(&kind.resource)?))?),
        ("get", _) => get(&call, &kind),
        ("create", "token") => Box::pin(token_request::serve(call, &kind)).await,
        _ if !kind.stored && reviews::GROUPS.contains(&kind.group.as_str()) => {
            Box::pin(reviews::serve(call, &kind)).await
        }
        _ => Box::pin(write::serve(call, kind.clone(), audited)).await,
    }?;
    Ok(reply::with_warnings(reply, kind.deprecation.as_slice()))
}

fn check_access(call: &Call, kind: Option<&Kind>) -> Result<(), ApiError> {
    let Route { group, namespace, plural, name, subresource, .. } = &call.route;
    // A list of one name needs no more than the right to that name.
    let listed = kind.filter(|_| name.is_empty() && matches!(call.verb, "list" | "watch"));
    let filter = listed.and_then(|kind| Filter::parse(kind, "", call.query.text("fieldSelector")).ok());
    let name = filter.as_ref().and_then(|filter| filter.fixed_field("metadata.name")).unwrap_or(name);
    let target = Target::Objects { group, resource: plural, subresource, name };
    authorize(&call.state, &call.user, &Attempt { verb: call.verb, namespace, target })
}

fn check_route(call: &Call, kind: &Kind) -> Result<(), ApiError> {
    let Route { namespace, name, subresource, overlong, .. } = &call.route;
    let lacks_namespace = kind.namespaced && namespace.is_empty();
    if *overlong
        || (!kind.namespaced && !namespace.is_empty())
        || (lacks_namespace && !name.is_empty())
        || (!subresource.is_empty() && !kind.has_subresource(subresource))
    {
        return Err(no_such_resource());
    }
    let verbs = kind.subresource(subresource).map_or(kind.verbs, |subresource| subresource.verbs);
    if !verbs.contains(&call.verb) || (lacks_namespace && !matches!(call.verb, "list" | "watch")) {
        return Err(method_not_allowed());
    }
    Ok(())
}

fn get(call: &Call, kind: &Arc<Kind>) -> Answer {
    list::check_reached(call.query.value("resourceVersion")?, &call.state)?;
    call.printer(kind)?.reply(200, call.object(&kind.resource)?, call.now)
}
