//! Responses, whole or streamed.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use http::header::{CACHE_CONTROL, CONTENT_TYPE, RETRY_AFTER, WARNING, X_CONTENT_TYPE_OPTIONS};
use http::{HeaderValue, Response, StatusCode};
use http_body_util::{Either, Full};
use hyper::body::Frame;
use muster_model::ApiError;
use serde_json::{Value, json};
use tokio::sync::mpsc;

use crate::listener::Peer;

pub(crate) const JSON: &str = "application/json";
pub(crate) const TEXT: &str = "text/plain; charset=utf-8";
/// Streamed replies are sent in pieces of about this size.
pub(crate) const CHUNK_BYTES: usize = 64 * 1024;
/// A client that reads nothing of a list or watch for this long is dropped.
const STALL_TIMEOUT: Duration = Duration::from_secs(30);
/// Python refuses a response with over 100 headers.
const MOST_WARNINGS: usize = 64;
const LONGEST_WARNING: usize = 1024;

pub(crate) type Reply = Response<Either<Full<Bytes>, Streamed>>;
pub(crate) type Answer = Result<Reply, ApiError>;

fn with_headers<B>(code: u16, content_type: &'static str, body: B) -> Response<B> {
    let mut response = Response::new(body);
    *response.status_mut() = StatusCode::from_u16(code).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
    let headers = response.headers_mut();
    headers.insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    headers.insert(CACHE_CONTROL, const { HeaderValue::from_static("no-cache, private") });
    if content_type.starts_with("text/") {
        headers.insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    }
    response
}

pub(crate) fn whole(code: u16, content_type: &'static str, body: impl Into<Bytes>) -> Reply {
    with_headers(code, content_type, Either::Left(Full::new(body.into())))
}

pub(crate) fn refusal(error: &ApiError) -> Reply {
    let mut reply = whole(error.code, JSON, format!("{}\n", error.to_status()));
    if let Some(seconds) = error.details["retryAfterSeconds"].as_u64() {
        reply.headers_mut().insert(RETRY_AFTER, seconds.into());
    }
    reply
}

pub(crate) fn success_status() -> Value {
    json!({"kind": "Status", "apiVersion": "v1", "metadata": {}, "status": "Success"})
}

pub(crate) fn no_such_resource() -> ApiError {
    ApiError {
        details: json!({}),
        ..ApiError::new(404, "NotFound", "the server could not find the requested resource")
    }
}

pub(crate) fn method_not_allowed() -> ApiError {
    let message = "the server does not allow this method on the requested resource";
    ApiError { details: json!({}), ..ApiError::new(405, "MethodNotAllowed", message) }
}

pub(crate) fn with_warnings(mut reply: Reply, warnings: &[String]) -> Reply {
    for warning in warnings.iter().take(MOST_WARNINGS) {
        let text: String =
            warning.chars().take(LONGEST_WARNING).map(|c| if c.is_control() { ' ' } else { c }).collect();
        let quoted = format!("299 - \"{}\"", text.replace('\\', "\\\\").replace('"', "\\\""));
        reply.headers_mut().extend(HeaderValue::try_from(quoted).ok().map(|value| (WARNING, value)));
    }
    reply
}

/// The client has left or has stopped reading, or the source of the reply has failed.
pub(crate) struct Cut;

/// Where a streamed reply is written. Unless it is finished, the client sees the reply as broken off.
pub(crate) struct Outlet {
    /// `None` marks the proper end.
    chunks: mpsc::Sender<Option<Bytes>>,
    peer: Arc<Peer>,
}

impl Outlet {
    pub async fn send(&self, chunk: impl Into<Bytes>) -> Result<(), Cut> {
        self.chunks.send_timeout(Some(chunk.into()), STALL_TIMEOUT).await.map_err(|_| {
            if !self.chunks.is_closed() {
                self.peer.hang_up.notify_one();
            }
            Cut
        })
    }

    /// For output that a person may be paging through.
    pub async fn send_patiently(&self, chunk: Bytes) -> Result<(), Cut> {
        self.chunks.send(Some(chunk)).await.map_err(|_| Cut)
    }
}

/// A reply that a task of its own writes. The task ends as soon as the client leaves.
pub(crate) fn streamed<F>(content_type: &'static str, peer: Arc<Peer>, write: impl FnOnce(Outlet) -> F) -> Reply
where
    F: Future<Output = Result<(), Cut>> + Send + 'static,
{
    let (chunks, receiver) = mpsc::channel(2);
    let writing = write(Outlet { chunks: chunks.clone(), peer });
    tokio::spawn(async move {
        let finished = tokio::select! {
            written = writing => written.is_ok(),
            () = chunks.closed() => false,
        };
        if finished {
            let _ = chunks.send(None).await;
        }
    });
    with_headers(200, content_type, Either::Right(Streamed(receiver)))
}

pub(crate) struct Streamed(mpsc::Receiver<Option<Bytes>>);

impl hyper::body::Body for Streamed {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        Poll::Ready(match ready!(self.0.poll_recv(context)) {
            Some(chunk) => chunk.map(|chunk| Ok(Frame::data(chunk))),
            None => Some(Err(io::ErrorKind::BrokenPipe.into())),
        })
    }
}
