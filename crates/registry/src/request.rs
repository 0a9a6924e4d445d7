use std::sync::Arc;

use muster_kinds::{Catalog, Kind};
use muster_model::{ApiError, DeleteOptions, Key, Ref, Text, User};
use muster_schema::Patch;
use serde_json::Value;

use crate::transaction::text;

/// A write as a client asks for it. The caller has checked that the user may.
#[derive(Clone)]
pub struct Request {
    pub kind: Arc<Kind>,
    /// Empty for a cluster-wide kind.
    pub namespace: Text,
    /// Empty when creating in a collection.
    pub name: Text,
    /// Empty, or one that the kind has: `status`, `scale`, `binding`, `eviction`, `finalize`, `resize`, …
    pub subresource: Text,
    pub action: Action,
    pub user: Arc<User>,
    pub options: Options,
}

#[derive(Clone)]
pub enum Action {
    Create(Value),
    Update(Value),
    Patch(Patch),
    Delete(DeleteOptions),
}

#[derive(Clone, Debug, Default)]
pub struct Options {
    pub dry_run: bool,
    /// Empty only for muster's own writes; what they create has no managed fields until someone applies it.
    pub field_manager: Text,
    pub field_validation: FieldValidation,
    /// The paths of the keys that came twice in the body.
    pub duplicates: Vec<String>,
    /// An apply takes the fields that it conflicts on.
    pub force: bool,
    /// An update or an apply creates nothing, since the user may not.
    pub only_existing: bool,
}

/// What becomes of a request with unknown or duplicate fields.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum FieldValidation {
    Ignore,
    #[default]
    Warn,
    Strict,
}

#[derive(Clone, Debug)]
pub struct Outcome {
    /// In its stored form. For a subresource, the object that it belongs to.
    pub object: Ref,
    pub effect: Effect,
    pub warnings: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    Created,
    Updated,
    Unchanged,
    /// Marked for deletion; a grace period or a finalizer keeps it for now.
    Deleting,
    Deleted,
}

impl Request {
    /// A forced server-side apply of a manifest, in `namespace` unless it names another.
    pub fn apply(
        catalog: &Catalog,
        manifest: Value,
        namespace: &str,
        user: Arc<User>,
        manager: &str,
    ) -> Result<Self, ApiError> {
        let field = |name: &str| manifest[name].as_str().unwrap_or_default();
        let (api_version, kind) = (field("apiVersion"), field("kind"));
        let unknown =
            || ApiError::new(404, "NotFound", format!("no kind {kind:?} is served in version {api_version:?}"));
        let kind = catalog.by_kind(api_version, kind).ok_or_else(unknown)?.clone();
        let namespace = Some(text(&manifest, "namespace")).filter(|own| !own.is_empty()).unwrap_or(namespace);
        Ok(Self {
            namespace: if kind.namespaced { namespace.into() } else { Text::default() },
            name: text(&manifest, "name").into(),
            kind,
            subresource: Text::default(),
            action: Action::Patch(Patch::Apply(manifest)),
            user,
            options: Options {
                field_manager: manager.into(),
                field_validation: FieldValidation::Strict,
                force: true,
                ..Options::default()
            },
        })
    }

    pub fn key(&self) -> Key {
        Key::new(self.kind.resource.clone(), self.namespace.clone(), self.name.clone())
    }
}
