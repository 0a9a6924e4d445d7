//! Schemas of built-in and custom kinds, and all that walks them: decoding, patches, apply and CEL.
//!
//! Nothing here does I/O or reads a clock.

mod apply;
pub mod cel;
mod custom;
pub mod decode;
mod json;
mod json_path;
mod node;
mod normalize;
pub mod openapi;
mod patch;
mod path;
mod pattern;
mod table;

use muster_model::ApiError;
use serde_json::Value;

pub use crate::apply::{Manager, keep_times_if_unchanged};
pub use crate::json_path::JsonPath;
use crate::node::{Link, Shape};
use crate::normalize::Normalizer;
pub use crate::patch::Patch;
use crate::path::Path;

pub const MAX_BODY_BYTES: usize = 3 << 20;

/// How deep objects and lists may nest. JSON is parsed to 128 levels, which leaves room for lists and managed fields.
pub const MAX_DEPTH: usize = 100;

/// The schema of a kind; cheap to clone.
#[derive(Clone)]
pub struct Schema {
    root: Link,
}

impl Schema {
    /// Also knows bodies that are never stored: `Scale`, `Binding`, `Eviction`, `DeleteOptions`, the reviews.
    pub fn built_in(api_version: &str, kind: &str) -> Option<Self> {
        table::serving(api_version, kind).map(|entry| Self { root: Link::Named(entry) })
    }

    /// Takes any object as it is.
    pub fn free_form() -> Self {
        Self { root: Shape::Any.into() }
    }

    pub fn is_custom(&self) -> bool {
        self.root.constraints.is_some()
    }

    /// Checks types, drops nulls, and makes quantities and times canonical, as a round trip through Go does:
    /// `env: []` goes and `resources: {}` appears. Returns the paths of the unknown fields, which are pruned.
    pub fn normalize(&self, object: &mut Value) -> Result<Vec<String>, ApiError> {
        let mut normalizer = Normalizer::default();
        if !object.is_object() {
            return Err(ApiError::bad_request(format!("expected an object, found {}", json::type_name(object))));
        }
        normalizer.walk(&self.root, object, &Path::ROOT, 0).map_err(|fault| {
            let kind = match &self.root {
                Link::Named(entry) => entry.kind,
                Link::Owned(_) => json::text(&object["kind"]),
            };
            let version = json::text(&object["apiVersion"]).rsplit('/').next().unwrap_or_default();
            ApiError::bad_request(format!("{kind} in version {version:?} cannot be handled as a {kind}: {fault}"))
        })?;
        Ok(normalizer.unknown)
    }
}

impl std::fmt::Debug for Schema {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match &self.root {
            Link::Named(entry) => entry.name,
            Link::Owned(_) => "custom schema",
        })
    }
}
