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
}

pub(crate) fn blamed_field(error: &ApiError) -> &str {
    error.details["causes"][0]["field"].as_str().unwrap_or_default()
}
