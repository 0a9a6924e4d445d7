//! JSON, merge and strategic merge patches.

mod operations;
mod strategic;

use muster_model::ApiError;
use serde_json::Value;

use crate::{Schema, decode};

#[derive(Clone, Debug, PartialEq)]
pub enum Patch {
    Json(Value),
    Merge(Value),
    Strategic(Value),
    Apply(Value),
}

impl Patch {
    /// Reads the body of a PATCH request.
    pub fn decode(content_type: &str, bytes: &[u8]) -> Result<Self, ApiError> {
        match decode::media_type(content_type).as_str() {
            "application/json-patch+json" => decode::json(bytes).map(Self::Json),
            "application/merge-patch+json" => decode::json(bytes).map(Self::Merge),
            "application/strategic-merge-patch+json" => decode::json(bytes).map(Self::Strategic),
            "application/apply-patch+yaml" => decode::body("application/yaml", bytes).map(Self::Apply),
            _ => Err(decode::unsupported(&format!("{CUSTOM_TYPES}, application/strategic-merge-patch+json"))),
        }
    }
}

const CUSTOM_TYPES: &str = "application/json-patch+json, application/merge-patch+json, application/apply-patch+yaml";

impl Schema {
    /// Any patch but `Apply`, which needs [`Schema::apply`]. The result is not normalized.
    pub fn patch(&self, mut current: Value, patch: &Patch) -> Result<Value, ApiError> {
        match patch {
            Patch::Json(operations) => operations::run(&mut current, operations)?,
            Patch::Strategic(_) if self.is_custom() => return Err(decode::unsupported(CUSTOM_TYPES)),
            Patch::Merge(patch) | Patch::Strategic(patch) if !patch.is_object() => {
                return Err(ApiError::bad_request("error decoding patch: it must be a JSON object"));
            }
            Patch::Merge(patch) => json_patch::merge(&mut current, patch),
            Patch::Strategic(patch) => {
                strategic::merge(&self.root, &mut current, patch).map_err(ApiError::bad_request)?
            }
            Patch::Apply(_) => return Err(ApiError::bad_request("an apply patch needs a field manager")),
        }
        if current.is_object() { Ok(current) } else { Err(ApiError::bad_request("the patch leaves no object")) }
    }
}
