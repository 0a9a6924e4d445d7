//! JSON, merge and strategic merge patches.

mod operations;
mod strategic;

use muster_model::ApiError;
use serde_json::Value;

use crate::Schema;
use crate::decode::{self, Decoded};

const STRATEGIC: &str = "application/strategic-merge-patch+json";
const JSON: &str = "application/json-patch+json";
const MERGE: &str = "application/merge-patch+json";
const APPLY: &str = "application/apply-patch+yaml";
/// Custom kinds take all but the first.
pub(crate) const MEDIA_TYPES: [&str; 4] = [STRATEGIC, JSON, MERGE, APPLY];

#[derive(Clone, Debug, PartialEq)]
pub enum Patch {
    Json(Value),
    Merge(Value),
    Strategic(Value),
    Apply(Value),
}

impl Patch {
    /// Reads the body of a PATCH request.
    pub fn decode(content_type: &str, bytes: &[u8]) -> Result<Decoded<Self>, ApiError> {
        let (syntax, patch): (_, fn(Value) -> Self) = match decode::media_type(content_type).as_str() {
            JSON => ("application/json", Self::Json),
            MERGE => ("application/json", Self::Merge),
            STRATEGIC => ("application/json", Self::Strategic),
            APPLY => ("application/yaml", Self::Apply),
            _ => return Err(decode::unsupported(&MEDIA_TYPES.join(", "))),
        };
        Ok(decode::body_and_duplicates(syntax, bytes)?.map(patch))
    }
}

impl Schema {
    /// Any patch but `Apply`, which needs [`Schema::apply`]. The result is not normalized.
    pub fn patch(&self, mut current: Value, patch: &Patch) -> Result<Value, ApiError> {
        match patch {
            Patch::Json(operations) => operations::run(&mut current, operations)?,
            Patch::Strategic(_) if self.is_custom() => return Err(decode::unsupported(&MEDIA_TYPES[1..].join(", "))),
            Patch::Merge(patch) | Patch::Strategic(patch) if !patch.is_object() => {
                return Err(ApiError::bad_request("error decoding patch: it must be a JSON object"));
            }
            Patch::Merge(patch) => json_patch::merge(&mut current, patch),
            Patch::Strategic(patch) => {
                strategic::run(&self.root, &mut current, patch).map_err(ApiError::bad_request)?
            }
            Patch::Apply(_) => return Err(ApiError::bad_request("an apply patch needs a field manager")),
        }
        if current.is_object() { Ok(current) } else { Err(ApiError::bad_request("the patch leaves no object")) }
    }
}
