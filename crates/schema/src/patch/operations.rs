//! JSON patches (RFC 6902), with bounds on what their operations add up to.

use json_patch::jsonptr::Pointer;
use json_patch::{AddOperation, CopyOperation, MoveOperation, PatchOperation, ReplaceOperation};
use muster_model::{ApiError, Cause};
use serde::Deserialize;
use serde_json::Value;

use crate::{MAX_BODY_BYTES, MAX_DEPTH, json};

const MAX_OPERATIONS: usize = 10_000;
/// An insertion or removal shifts the rest of its array.
const MAX_SHIFTED_ITEMS: usize = 50_000_000;

pub(super) fn run(document: &mut Value, operations: &Value) -> Result<(), ApiError> {
    let count = json::items(operations).len();
    if count > MAX_OPERATIONS {
        let message = format!("The allowed maximum operations in a JSON patch is {MAX_OPERATIONS}, got {count}");
        return Err(ApiError::too_large(message));
    }
    let operations = Vec::<PatchOperation>::deserialize(operations)
        .map_err(|why| ApiError::bad_request(format!("error decoding patch: {why}")))?;
    let (mut copied, mut shifted) = (0, 0);
    for (index, operation) in operations.into_iter().enumerate() {
        let Some(operation) = as_kubernetes_reads_it(operation, document) else { continue };
        let placed = match &operation {
            PatchOperation::Add(AddOperation { value, .. })
            | PatchOperation::Replace(ReplaceOperation { value, .. }) => Some(value),
            PatchOperation::Copy(CopyOperation { from, .. }) | PatchOperation::Move(MoveOperation { from, .. }) => {
                shifted += siblings(document, from);
                document.pointer(from.as_str()).inspect(|source| copied += json::size(source))
            }
            _ => None,
        };
        shifted += siblings(document, operation.path());
        if copied > MAX_BODY_BYTES || shifted > MAX_SHIFTED_ITEMS {
            return Err(ApiError::too_large(format!(
                "the JSON patch copies or moves more than {MAX_BODY_BYTES} bytes"
            )));
        }
        if placed.is_some_and(|value| operation.path().count() + json::depth(value) > MAX_DEPTH) {
            return Err(ApiError::bad_request(format!("the JSON patch exceeded max depth of {MAX_DEPTH}")));
        }
        json_patch::patch_unsafe(document, std::slice::from_ref(&operation)).map_err(|why| {
            let message = format!("operation {index} of the JSON patch failed at {}: {}", why.path, why.kind);
            let cause = Cause { reason: "FieldValueInvalid".into(), message: message.clone(), field: "patch".into() };
            ApiError::new(422, "Invalid", message).with_causes(vec![cause])
        })?;
    }
    Ok(())
}

/// Kubernetes lets `replace` set a missing key of an object, and lets a missing key pass a test for null.
fn as_kubernetes_reads_it(operation: PatchOperation, document: &Value) -> Option<PatchOperation> {
    let path = operation.path();
    let is_missing_key =
        parent(document, path).is_some_and(Value::is_object) && document.pointer(path.as_str()).is_none();
    match operation {
        PatchOperation::Replace(ReplaceOperation { path, value }) if is_missing_key => {
            Some(PatchOperation::Add(AddOperation { path, value }))
        }
        PatchOperation::Test(test) if is_missing_key && test.value.is_null() => None,
        other => Some(other),
    }
}

fn parent<'a>(document: &'a Value, path: &Pointer) -> Option<&'a Value> {
    document.pointer(path.parent()?.as_str())
}

fn siblings(document: &Value, path: &Pointer) -> usize {
    parent(document, path).map_or(0, |parent| json::items(parent).len())
}
