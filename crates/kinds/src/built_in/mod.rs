//! Every built-in kind, in discovery's order.

mod core;
mod groups;

use crate::kind::Subresource;
use crate::row::{CLUSTER_WIDE, NAMESPACED, REVIEW, Row};
use crate::{columns, convert, defaults, prepare, syntax, validate};

pub fn rows() -> impl Iterator<Item = &'static Row> {
    core::ROWS.iter().chain(groups::ROWS)
}

const STATUS: &[Subresource] = &[Subresource::STATUS];
const SCALABLE: &[Subresource] = &[Subresource::SCALE, Subresource::STATUS];

const fn action(name: &'static str, version: &'static str, kind: &'static str) -> Subresource {
    Subresource { name, body: Some((version, kind)), verbs: &["create"] }
}

const fn stream(name: &'static str, options: &'static str) -> Subresource {
    Subresource { verbs: &["create", "get"], ..action(name, "v1", options) }
}

const fn proxy(options: &'static str) -> Subresource {
    Subresource { verbs: &["create", "delete", "get", "patch", "update"], ..action("proxy", "v1", options) }
}

const WORKLOAD: Row =
    Row { categories: &["all"], subresources: STATUS, generations: true, prepare: prepare::workload, ..NAMESPACED };
const RBAC: Row = Row { name: syntax::path_segment, create_on_update: true, ..NAMESPACED };
const EXTENSION: Row =
    Row { categories: &["api-extensions"], generations: true, unconditional_update: false, ..CLUSTER_WIDE };
const STORAGE: Row = Row { delete_returns_object: true, unconditional_update: false, ..CLUSTER_WIDE };
const AUTOSCALER: Row = Row {
    short_names: &["hpa"],
    generations: false,
    prepare: prepare::autoscaler,
    columns: columns::workloads::AUTOSCALER,
    ..WORKLOAD
};
const EVENT: Row = Row {
    short_names: &["ev"],
    create_on_update: true,
    defaults: defaults::event,
    columns: columns::cluster::EVENT,
    ..NAMESPACED
};
