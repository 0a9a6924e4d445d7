//! From bytes to JSON values: request bodies and manifest files.

mod outline;
mod protobuf;
mod value;
mod yaml;

use muster_model::ApiError;
use serde_json::Value;

pub use self::outline::Outline;
pub use self::value::Decoded;
pub use self::yaml::{Document, Error, documents};
use crate::MAX_BODY_BYTES;

/// Reads a request's body. Without a content type it is JSON.
pub fn body(content_type: &str, bytes: &[u8]) -> Result<Value, ApiError> {
    body_and_duplicates(content_type, bytes).map(|decoded| decoded.value)
}

pub fn body_and_duplicates(content_type: &str, bytes: &[u8]) -> Result<Decoded<Value>, ApiError> {
    if bytes.len() > MAX_BODY_BYTES {
        return Err(ApiError::too_large(format!("Request entity too large: limit is {MAX_BODY_BYTES}")));
    }
    let (format, decoded) = match media_type(content_type).as_str() {
        "" | "application/json" => ("JSON", serde_json::from_slice(bytes).map_err(|why| why.to_string())),
        // Most clients send JSON under this name, and its own parser is many times faster.
        "application/yaml" => {
            ("YAML", serde_json::from_slice(bytes).or_else(|_| yaml::single(bytes)).map_err(|why| why.to_string()))
        }
        "application/vnd.kubernetes.protobuf" => {
            ("protobuf", protobuf::object(bytes).map(|value| Decoded { value, duplicates: Vec::new() }))
        }
        _ => return Err(unsupported("application/json, application/yaml, application/vnd.kubernetes.protobuf")),
    };
    decoded.map_err(|why| ApiError::bad_request(format!("error decoding {format}: {why}")))
}

/// Reads JSON that muster did not write itself, for which `Value`'s own reader is not safe.
pub fn json(text: impl AsRef<[u8]>) -> serde_json::Result<Value> {
    serde_json::from_slice::<Decoded<Value>>(text.as_ref()).map(|decoded| decoded.value)
}

pub(crate) fn media_type(content_type: &str) -> String {
    content_type.split(';').next().unwrap_or_default().trim().to_ascii_lowercase()
}

pub(crate) fn unsupported(accepted: &str) -> ApiError {
    let message =
        format!("the body of the request was in an unknown format - accepted media types include: {accepted}");
    ApiError::new(415, "UnsupportedMediaType", message)
}
