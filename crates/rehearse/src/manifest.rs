use std::fmt::Display;

use muster_model::ApiError;
use serde_json::Value;

/// One object of a file.
pub trait Manifest {
    fn value(&self) -> &Value;

    fn file(&self) -> &str;

    /// The line of a field such as `spec.replicas`, or of the nearest thing around it that is written.
    fn line(&self, field: &str) -> usize;
}

/// Why there is nothing to rehearse.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct BadInput(pub String);

impl BadInput {
    pub(crate) fn at(manifest: &dyn Manifest, field: &str, why: impl Display) -> Self {
        Self(format!("{}:{}: {why}", manifest.file(), manifest.line(field)))
    }

    /// A refusal of `manifest`, at the line of the field that it blames.
    pub fn refusal(manifest: &dyn Manifest, error: &ApiError) -> Self {
        Self::at(manifest, blamed_field(manifest.value(), error), detail(error))
    }
}

/// Without the words about the mechanics of an apply.
fn detail(error: &ApiError) -> &str {
    let wrapped = error.message.strip_prefix("failed to create typed patch object");
    wrapped.and_then(|rest| rest.split_once("): ")).map_or(&error.message, |(_, detail)| detail.trim_start_matches('.'))
}

/// Errors of validation list their fields, and those of decoding name theirs only in the message.
pub(crate) fn blamed_field<'a>(manifest: &Value, error: &'a ApiError) -> &'a str {
    let is_path = |word: &&str| word.split(['.', '[']).next().is_some_and(|top| manifest.get(top).is_some());
    let named = || detail(error).split(' ').map(|word| word.trim_matches(['.', ':', '"', ','])).find(is_path);
    error.details["causes"][0]["field"].as_str().filter(|field| !field.is_empty()).or_else(named).unwrap_or_default()
}
