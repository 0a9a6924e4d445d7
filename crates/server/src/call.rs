use std::sync::Arc;

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::request::Parts;
use muster_kinds::Kind;
use muster_model::{ApiError, Ref, Resource, State, Text, Time, User};
use muster_schema::{Schema, decode};
use serde_json::Value;

use crate::Server;
use crate::body::RequestBody;
use crate::format::{Format, Printer};
use crate::listener::Peer;
use crate::reply::Answer;
use crate::route::{Query, Route};
use crate::seats::Seat;

/// Decoding more than this would hold up the other connections of the thread.
const DECODED_IN_PLACE_BYTES: usize = 64 * 1024;

/// An authorized request about objects.
pub(crate) struct Call {
    pub server: Arc<Server>,
    pub peer: Arc<Peer>,
    pub head: Parts,
    pub body: RequestBody,
    pub route: Route,
    pub query: Query,
    pub verb: &'static str,
    pub user: Arc<User>,
    /// As it was when the request came.
    pub state: State,
    pub now: Time,
    /// A streamed reply keeps it until it ends.
    pub seat: Seat<Text>,
}

impl Call {
    pub fn header(&self, name: impl http::header::AsHeaderName) -> &str {
        self.head.headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
    }

    pub fn printer(&self, kind: &Arc<Kind>) -> Result<Printer, ApiError> {
        Printer::new(kind.clone(), &self.head.headers, &self.query)
    }

    /// Replies with something that has no table.
    pub fn reply(&self, code: u16, value: &Value) -> Answer {
        Format::negotiate(&self.head.headers, &self.query, &[])?.reply_value(code, value)
    }

    /// The object that the path names.
    pub fn object(&self, resource: &Resource) -> Result<&Ref, ApiError> {
        let Route { namespace, name, group, plural, .. } = &self.route;
        let found = self.state.find(resource.clone(), namespace, name);
        found.ok_or_else(|| ApiError::not_found(&Resource::new(group, plural), name))
    }

    /// Runs a decoder on the content type and the body.
    pub async fn decode<T: Send + 'static>(
        &self,
        bytes: Bytes,
        decoder: fn(&str, &[u8]) -> Result<T, ApiError>,
    ) -> Result<T, ApiError> {
        if bytes.len() <= DECODED_IN_PLACE_BYTES {
            return decoder(self.header(CONTENT_TYPE), &bytes);
        }
        let content_type = self.header(CONTENT_TYPE).to_owned();
        tokio::task::spawn_blocking(move || decoder(&content_type, &bytes)).await.map_err(ApiError::internal)?
    }

    /// The body as a kind that is never stored, such as a review.
    pub async fn read_as(&mut self, api_version: &str, kind: &str) -> Result<Value, ApiError> {
        let bytes = self.body.read().await?;
        self.decode_as(bytes, api_version, kind).await
    }

    pub async fn decode_as(&self, bytes: Bytes, api_version: &str, kind: &str) -> Result<Value, ApiError> {
        let mut value = self.decode(bytes, decode::body).await?;
        if value["kind"].as_str().is_some_and(|given| !given.is_empty() && given != kind) {
            return Err(ApiError::bad_request(format!("{} cannot be handled as a {kind}", value["kind"])));
        }
        let schema =
            Schema::built_in(api_version, kind).ok_or_else(|| ApiError::internal(format!("no schema of {kind}")))?;
        schema.normalize(&mut value)?;
        let fields = value.as_object_mut().ok_or_else(|| ApiError::bad_request("the request body is not an object"))?;
        fields.extend([("apiVersion".into(), api_version.into()), ("kind".into(), kind.into())]);
        Ok(value)
    }
}
