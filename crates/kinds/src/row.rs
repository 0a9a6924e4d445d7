//! What the table says about one kind.

use serde_json::Value;

use crate::columns::{self, Spec};
use crate::convert::View;
use crate::kind::Subresource;
use crate::syntax::{self, Syntax};
use crate::validate::Field;

pub const ALL_VERBS: &[&str] = &["create", "delete", "deletecollection", "get", "list", "patch", "update", "watch"];

pub struct Row {
    /// The API version, the kind and its plural.
    pub names: [&'static str; 3],
    pub short_names: &'static [&'static str],
    pub categories: &'static [&'static str],
    pub namespaced: bool,
    pub stored: bool,
    pub verbs: &'static [&'static str],
    pub subresources: &'static [Subresource],
    pub create_on_update: bool,
    pub unconditional_update: bool,
    pub delete_returns_object: bool,
    /// Whether `metadata.generation` counts the changes outside `metadata` and `status`.
    pub generations: bool,
    /// The JSON that replaces the status of a new object; empty to keep the client's.
    pub first_status: &'static str,
    /// Set if the objects are stored in another version's form.
    pub view: Option<View>,
    pub name: Syntax,
    pub defaults: fn(&mut Value),
    /// Gets the new object, the old one and the subresource, after the steps that all kinds share.
    pub prepare: fn(&mut Value, Option<&Value>, &str),
    /// Gets the stored form.
    pub validate: fn(Field),
    pub validate_status: fn(Field),
    pub columns: &'static [Spec],
    /// What a field selector may name besides name and namespace: a path, or `label=path`, then perhaps `|` and
    /// what an absent value reads as.
    pub fields: &'static [&'static str],
}

pub const NAMESPACED: Row = Row {
    names: ["", "", ""],
    short_names: &[],
    categories: &[],
    namespaced: true,
    stored: true,
    verbs: ALL_VERBS,
    subresources: &[],
    create_on_update: false,
    unconditional_update: true,
    delete_returns_object: false,
    generations: false,
    first_status: "{}",
    view: None,
    name: syntax::subdomain,
    defaults: |_| {},
    prepare: |_, _, _| {},
    validate: |_| {},
    validate_status: |_| {},
    columns: columns::CREATED_AT,
    fields: &[],
};

pub const CLUSTER_WIDE: Row = Row { namespaced: false, ..NAMESPACED };

/// A question to the server, which answers it and keeps nothing.
pub const REVIEW: Row = Row { stored: false, verbs: &["create"], ..CLUSTER_WIDE };
