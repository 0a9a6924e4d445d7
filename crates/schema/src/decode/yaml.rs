//! YAML as kubectl reads it: `yes` is true, `0644` is octal, and the last of two equal keys wins.

use serde_json::Value;
use serde_saphyr::budget::EnforcingPolicy;
use serde_saphyr::{Budget, DuplicateKeyPolicy, NonFiniteFloatPolicy, Options, Spanned};

use super::{Decoded, Outline};
use crate::{MAX_BODY_BYTES, MAX_DEPTH};

/// How many nodes the aliases of one document may stand for.
const MAX_ALIASED_EVENTS: usize = 200_000;

/// One object of a manifest file.
#[derive(Clone, Debug, PartialEq)]
pub struct Document {
    pub value: Value,
    /// Where it starts, counted from 1.
    pub line: usize,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{file}:{line}: {message}")]
pub struct Error {
    pub file: String,
    pub line: usize,
    pub message: String,
}

fn options() -> Options {
    let mut budget = Budget::default();
    budget.max_depth = MAX_DEPTH;
    budget.max_total_scalar_bytes = 4 * MAX_BODY_BYTES;
    // Many aliases of one small anchor are usual; what they add up to is bounded below.
    budget.enforce_alias_anchor_ratio = false;
    let mut options = Options::default();
    options.budget = Some(budget);
    options.budget_scope = EnforcingPolicy::PerDocument;
    options.alias_limits.max_total_replayed_events = MAX_ALIASED_EVENTS;
    options.legacy_octal_numbers = true;
    options.duplicate_keys = DuplicateKeyPolicy::LastWins;
    options.non_finite_float_policy = NonFiniteFloatPolicy::Reject;
    // A snippet would quote the document, which may be a Secret.
    options.with_snippet = false;
    options
}

pub(super) fn single(bytes: &[u8]) -> Result<Decoded<Value>, serde_saphyr::Error> {
    serde_saphyr::from_slice_with_options(bytes, options())
}

/// The objects in a YAML or JSON file, with each `List` replaced by its items.
pub fn documents(file_name: &str, bytes: &[u8]) -> Result<Vec<Document>, Error> {
    let error = |line: usize, message: String| Error { file: file_name.to_owned(), line, message };
    let text = str::from_utf8(bytes).map_err(|why| {
        let line = 1 + bytes[..why.valid_up_to()].iter().filter(|&&byte| byte == b'\n').count();
        error(line, "the file is not UTF-8 text".into())
    })?;
    let parsed: Vec<Spanned<Decoded<Value>>> = serde_saphyr::from_str_multiple_with_options(text, options())
        .map_err(|why| error(why.location().map_or(1, |at| at.line() as usize), why.to_string()))?;

    let mut documents = Vec::new();
    let mut pending: Vec<_> = parsed
        .into_iter()
        .rev()
        .map(|it| Document { line: it.referenced.line() as usize, value: it.value.value })
        .collect();
    let mut outline = None;
    while let Some(Document { mut value, line }) = pending.pop() {
        if !value.is_object() {
            let found = crate::json::type_name(&value);
            return Err(error(line, format!("expected an object with apiVersion and kind, found {found}")));
        }
        let is_list = value["kind"] == "List"
            || (crate::json::text(&value["kind"]).ends_with("List") && value["items"].is_array());
        if !is_list {
            documents.push(Document { value, line });
        } else if let Value::Array(items) = value["items"].take() {
            let outline = outline.get_or_insert_with(|| Outline::of(text.as_bytes()));
            for (index, value) in items.into_iter().enumerate().rev() {
                pending.push(Document { value, line: outline.line_of(line, &format!("items[{index}]")) });
            }
        }
    }
    Ok(documents)
}
