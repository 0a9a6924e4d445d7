//! One request: where it goes, getting it there, and the answer.

use std::convert::Infallible;
use std::future::poll_fn;
use std::net::SocketAddrV4;
use std::rc::Rc;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use http::header::{CONNECTION, CONTENT_TYPE, LOCATION};
use http::{HeaderName, HeaderValue, Request, Response, StatusCode, Version};
use hyper::body::Incoming;
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use muster_gateway::table::{Filter, HeaderChanges};
use muster_model::Text;

use crate::bodies::{Answer, Relay, Upload, Visit};
use crate::client::{Client, Door};
use crate::counting::Tally;
use crate::filters::{self, Entrance};
use crate::headers::{self, Refusal};
use crate::table::{Pool, Table};
use crate::upstream::{Path, Upstream, unbox};

const NO_ROUTE: Refusal = Refusal(StatusCode::NOT_FOUND, "No route fits this host and path.\n");
const BAD_ROUTE: Refusal =
    Refusal(StatusCode::INTERNAL_SERVER_ERROR, "The route is not valid; see its status or events.\n");
const NO_BACKEND: Refusal = Refusal(StatusCode::SERVICE_UNAVAILABLE, "No pod is ready, or none can be reached.\n");
const NO_ANSWER: Refusal = Refusal(StatusCode::BAD_GATEWAY, "The pod gave no valid answer.\n");
const FULL: Refusal =
    Refusal(StatusCode::SERVICE_UNAVAILABLE, "The proxy has too many connections, or too many from this address.\n");
const BAD_BODY: Refusal = Refusal(StatusCode::BAD_REQUEST, "The request's body is not valid.\n");
const LOOP: Refusal = Refusal(StatusCode::LOOP_DETECTED, "The endpoint is the proxy itself.\n");
const TOO_LATE: Refusal = Refusal(StatusCode::GATEWAY_TIMEOUT, "The pod did not answer in time.\n");

/// How many backends may turn a request away, and how many kept connections may turn out to be closed.
const MOST_FAILURES: usize = 3;
const MOST_TRIES: usize = 32;

/// What a listener's rule says. A Service port has the default.
#[derive(Default)]
struct Course {
    pool: Text,
    timeout: Option<Duration>,
    redirect: Option<(StatusCode, HeaderValue)>,
    answer_changes: Vec<HeaderChanges>,
}

fn route(client: &Client, request: &mut Request<Incoming>) -> Result<Course, Refusal> {
    let Door::Listener { port, is_tls, client: address } = &client.door else { return Ok(Course::default()) };
    filters::normalize_path(request)?;
    filters::mark_forwarded(request.headers_mut(), address, *is_tls);
    let table = client.local.table.borrow();
    let listener = table.listeners.get(port).filter(|listener| listener.is_tls == *is_tls).ok_or(NO_ROUTE)?;
    let rule = listener.rule(&filters::host_of(request)?, request).ok_or(NO_ROUTE)?;
    let backend = rule.turns.choose(&rule.backends, |backend| backend.weight);
    let all = rule.filters.iter().chain(backend.iter().flat_map(|backend| &backend.filters));
    let redirect = filters::apply(request, all.clone(), &rule.matcher, Entrance { port: *port, is_tls: *is_tls })?;
    let pool = backend.and_then(|backend| backend.pool.clone()).or(redirect.as_ref().map(|_| Text::default()));
    let changes =
        all.filter_map(|filter| if let Filter::ResponseHeaders(own) = filter { Some(own.clone()) } else { None });
    Ok(Course { pool: pool.ok_or(BAD_ROUTE)?, timeout: rule.timeout, redirect, answer_changes: changes.collect() })
}

/// Where to try next. It is chosen from the table of that moment, and connected to with no wait in between, so no
/// backend gets anything new once the thread has confirmed its withdrawal.
fn choose(
    Visit { client, pace, .. }: &Visit,
    pool: &Text,
    request: &Request<Upload>,
    failed: &[SocketAddrV4],
) -> Option<(Path, Option<Box<Tally>>)> {
    let table = client.local.table.borrow();
    let choose = |table: &Table, pool: &Pool| {
        let backend = table.choose(pool, client.guest.address, request.headers(), failed)?;
        let is_http2 = pool.route.http.as_ref().is_some_and(|http| http.is_h2c);
        Some((
            Path { backend, origin: client.origin(pool, backend, table.is_guarded), is_http2 },
            table.tally(pool, &backend, pace),
        ))
    };
    let Door::Service(frontend, last) = &client.door else { return choose(&table, table.pools.get(pool)?) };
    match table.frontends.get(frontend) {
        Some(pool) if !Arc::ptr_eq(pool, &last.borrow()) => _ = last.replace(pool.clone()),
        Some(_) => {}
        None => client.must_leave.set(true),
    }
    choose(&table, &last.borrow())
}

/// Tries again only with a request that provably never reached an app.
async fn forward(
    visit: &Visit,
    pool: &Text,
    mut request: Box<Request<Upload>>,
    is_upgrade: bool,
) -> Result<Response<Relay>, Refusal> {
    let client = &visit.client;
    let (mut failed, mut speaks_http2, idle) = (Vec::new(), None, &client.local.idle);
    for _ in 0..MOST_TRIES {
        let chosen = (failed.len() < MOST_FAILURES).then(|| choose(visit, pool, &request, &failed)).flatten();
        let (mut path, mut tally) = chosen.ok_or(NO_BACKEND)?;
        if speaks_http2.is_none() {
            let is_http2 = !is_upgrade && (path.is_http2 || headers::is_grpc(&request));
            headers::translate(&mut request, *speaks_http2.insert(is_http2))?;
        }
        path.is_http2 = speaks_http2 == Some(true);
        let mut upstream = match idle.take(&path) {
            Some(kept) => kept,
            None => {
                if client.local.table.borrow().leads_back(path.backend) {
                    tally.iter_mut().for_each(|tally| tally.see_failure());
                    return Err(LOOP);
                }
                let Some(place) = client.guest.take_place() else {
                    tally.iter_mut().for_each(|tally| tally.cancel());
                    return Err(FULL);
                };
                let Ok(fresh) = Box::pin(Upstream::connect(path, place)).await else {
                    tally.iter_mut().for_each(|tally| tally.see_failure());
                    failed.push(path.backend);
                    continue;
                };
                if let Some(shared) = fresh.share() {
                    idle.keep(path, shared, &client.local.table.borrow());
                }
                fresh
            }
        };
        match upstream.send(request).await {
            Ok(mut response) => {
                tally.iter_mut().for_each(|tally| tally.see_head(&response));
                headers::pass_back(&mut response);
                return Ok(response.map(|body| Relay { body, path, upstream, tally }));
            }
            Err(Some(unsent)) => {
                request = unsent;
                tally.iter_mut().for_each(|tally| tally.cancel());
                // The others on this path have been idle for longer.
                idle.forget(&path);
            }
            Err(None) => {
                tally.iter_mut().for_each(|tally| tally.see_failure());
                return Err(if visit.pace.is_broken() { BAD_BODY } else { NO_ANSWER });
            }
        }
    }
    Err(NO_BACKEND)
}

async fn tunnel(_client: Rc<Client>, near: OnUpgrade, far: OnUpgrade, mut upstream: Upstream) {
    poll_fn(|context| if upstream.drive(context) { Poll::Ready(()) } else { Poll::Pending }).await;
    if let (Ok(near), Ok(far)) = tokio::join!(near, far) {
        tokio::io::copy_bidirectional(&mut TokioIo::new(near), &mut TokioIo::new(far)).await.ok();
    }
}

fn own_answer(status: StatusCode, name: HeaderName, value: HeaderValue) -> Response<Option<Relay>> {
    let mut response = Response::new(None);
    *response.status_mut() = status;
    response.headers_mut().insert(name, value);
    response
}

async fn serve(
    visit: &Visit,
    mut request: Box<Request<Incoming>>,
    had_length: bool,
) -> Result<Response<Option<Relay>>, Refusal> {
    let client = &visit.client;
    let upgrade = headers::admit(&mut request, had_length)?.then(|| hyper::upgrade::on(&mut *request));
    let course = route(client, &mut request)?;
    let mut response = if let Some((status, location)) = course.redirect {
        own_answer(status, LOCATION, location)
    } else {
        let request = Box::new(unbox(request).map(|body| Upload::Direct(body, visit.pace.clone())));
        let forwarded = || forward(visit, &course.pool, request, upgrade.is_some());
        let answered = match course.timeout {
            Some(limit) => {
                let mut timed = Box::pin(tokio::time::timeout(limit, forwarded()));
                let answered = timed.as_mut().await;
                // The request is counted when `timed` is dropped.
                visit.pace.is_overdue.set(answered.is_err());
                answered.unwrap_or(Err(TOO_LATE))
            }
            None => forwarded().await,
        };
        answered?.map(Some)
    };
    if response.status() == StatusCode::SWITCHING_PROTOCOLS {
        let (near, relay) = upgrade.zip(response.body_mut().take()).ok_or(NO_ANSWER)?;
        tokio::task::spawn_local(tunnel(client.clone(), near, hyper::upgrade::on(&mut response), relay.upstream));
    }
    course.answer_changes.iter().for_each(|changes| filters::change_headers(response.headers_mut(), changes));
    Ok(response)
}

/// The request is boxed all the way down. Otherwise each call would hold a copy in this future, which is written anew
/// for each request, and among many connections into memory that is no longer cached.
pub async fn answer(client: Rc<Client>, request: Box<Request<Incoming>>) -> Result<Response<Answer>, Infallible> {
    let is_http2 = request.version() == Version::HTTP_2;
    let had_length = client.activity.begin_request(is_http2);
    let visit = Visit::new(client, is_http2);
    visit.pace.begin_request(headers::is_grpc(&request));
    let (mut response, text) = match serve(&visit, request, had_length).await {
        Ok(response) => (response, ""),
        Err(Refusal(status, text)) => {
            let is_malformed = matches!(status, StatusCode::BAD_REQUEST | StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE);
            visit.client.must_leave.update(|must| must || is_malformed);
            (own_answer(status, CONTENT_TYPE, HeaderValue::from_static("text/plain")), text)
        }
    };
    if visit.client.must_leave.get() && response.status() != StatusCode::SWITCHING_PROTOCOLS {
        response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
    }
    visit.pace.begin_answer();
    Ok(response.map(|relay| Answer { relay, unsent: text.into(), visit }))
}
