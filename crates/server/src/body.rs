//! A request's body, within bounds of size and time.

use std::time::Duration;

use bytes::Bytes;
use http::Version;
use http::header::EXPECT;
use http::request::Parts;
use http_body_util::{BodyExt, LengthLimitError, Limited};
use hyper::body::{Body, Incoming};
use muster_model::ApiError;
use muster_schema::MAX_BODY_BYTES;
use tokio::time::timeout;

const READ_TIMEOUT: Duration = Duration::from_secs(60);
const MOST_DISCARDED_BYTES: usize = 64 << 20;
const DISCARD_TIMEOUT: Duration = Duration::from_secs(10);

pub(crate) struct RequestBody {
    unread: Option<Incoming>,
    /// Whether the client sends the whole body before it looks for a reply.
    is_sent_regardless: bool,
}

impl RequestBody {
    pub fn new(head: &Parts, body: Incoming) -> Self {
        let unread = Some(body).filter(|body| !body.is_end_stream());
        let is_sent_regardless =
            unread.is_some() && head.version < Version::HTTP_2 && !head.headers.contains_key(EXPECT);
        Self { unread, is_sent_regardless }
    }

    /// The most memory that reading it can take.
    pub fn most_bytes(&self) -> usize {
        let announced = self.unread.as_ref().map_or(Some(0), |body| body.size_hint().upper());
        announced.and_then(|bytes| bytes.try_into().ok()).unwrap_or(usize::MAX).min(MAX_BODY_BYTES)
    }

    pub async fn read(&mut self) -> Result<Bytes, ApiError> {
        let Some(body) = &mut self.unread else { return Ok(Bytes::new()) };
        let too_large = || ApiError::too_large(format!("Request entity too large: limit is {MAX_BODY_BYTES}"));
        if body.size_hint().lower() > MAX_BODY_BYTES as u64 {
            return Err(too_large());
        }
        let read = match timeout(READ_TIMEOUT, Limited::new(body, MAX_BODY_BYTES).collect()).await {
            Ok(Err(error)) if error.is::<LengthLimitError>() => return Err(too_large()),
            Ok(Ok(body)) => Ok(body.to_bytes()),
            Ok(Err(error)) => Err(ApiError::bad_request(format!("cannot read the request body: {error}"))),
            Err(_) => {
                Err(ApiError::new(408, "Timeout", format!("the request body took over {READ_TIMEOUT:?} to arrive")))
            }
        };
        self.unread = None;
        read
    }
}

/// A body left unread would end the connection, and its client would see a reset in place of the refusal.
impl Drop for RequestBody {
    fn drop(&mut self) {
        if let Some(body) = self.unread.take().filter(|_| self.is_sent_regardless)
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            let mut body = Limited::new(body, MOST_DISCARDED_BYTES);
            let discard = async move { while let Some(Ok(_)) = body.frame().await {} };
            runtime.spawn(async { timeout(DISCARD_TIMEOUT, discard).await });
        }
    }
}
