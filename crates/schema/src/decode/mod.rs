//! From bytes to JSON values: request bodies and manifest files.

mod protobuf;
mod yaml;

use muster_model::ApiError;
use serde_json::Value;

pub use self::yaml::{Document, Error, documents, line_of};
use crate::MAX_BODY_BYTES;

/// Reads a request's body. Without a content type it is JSON.
pub fn body(content_type: &str, bytes: &[u8]) -> Result<Value, ApiError> {
    if bytes.len() > MAX_BODY_BYTES {
        return Err(ApiError::too_large(format!("Request entity too large: limit is {MAX_BODY_BYTES}")));
    }
    match media_type(content_type).as_str() {
        "" | "application/json" => json(bytes),
        // Most clients send JSON under this name, and its own parser is many times faster.
        "application/yaml" => serde_json::from_slice(bytes)
            .or_else(|_| yaml::single(bytes))
            .map_err(|why| ApiError::bad_request(format!("error decoding YAML: {why}"))),
        "application/vnd.kubernetes.protobuf" => {
            protobuf::object(bytes).map_err(|why| ApiError::bad_request(format!("error decoding protobuf: {why}")))
        }
        _ => Err(unsupported("application/json, application/yaml, application/vnd.kubernetes.protobuf")),
    }
}

pub(crate) fn json(bytes: &[u8]) -> Result<Value, ApiError> {
    serde_json::from_slice(bytes).map_err(|why| ApiError::bad_request(format!("error decoding JSON: {why}")))
}

pub(crate) fn media_type(content_type: &str) -> String {
    content_type.split(';').next().unwrap_or_default().trim().to_ascii_lowercase()
}

pub(crate) fn unsupported(accepted: &str) -> ApiError {
    let message =
        format!("the body of the request was in an unknown format - accepted media types include: {accepted}");
    ApiError::new(415, "UnsupportedMediaType", message)
}
