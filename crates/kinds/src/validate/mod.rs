//! Why an object is refused. Field paths are those that Kubernetes gives, its oddities included.

pub mod access;
pub mod admission;
pub mod autoscaler;
pub mod batch;
pub mod cluster;
mod container;
pub mod definition;
mod field;
mod meta;
pub mod network;
mod placement;
pub mod pod;
mod resources;
mod security;
pub mod service;
pub mod storage;
mod volume;
pub mod workloads;

use std::borrow::Cow;

use muster_model::FieldError;
use serde_json::Value;

pub use self::field::Field;
use self::field::inspect;
use crate::json::Read;
use crate::{Kind, ScalePaths};

/// Some kinds take any name that fits in a path. It is also part of a key in etcd, whose requests are limited.
const LONGEST_NAME: usize = 4096;

pub fn object(kind: &Kind, new: &Value, old: Option<&Value>, subresource: &str) -> Vec<FieldError> {
    let stored = |object| match kind.row.view {
        Some(_) => Cow::Owned(kind.to_stored(Value::clone(object))),
        None => Cow::Borrowed(object),
    };
    inspect(&stored(new), old.map(stored).as_deref(), |object| {
        let name = object.at("metadata.name");
        if !object.is_update() && name.text().len() > LONGEST_NAME {
            return name.too_long(LONGEST_NAME);
        }
        if kind.stored {
            meta::metadata(object, kind);
        }
        match subresource {
            _ if kind.is_custom() => {
                object.add(kind.schema().validate(new, old));
                kind.scale.iter().for_each(|paths| scale_fields(new, paths, object));
            }
            "status" => (kind.row.validate_status)(object),
            "resize" => pod::resize(object),
            "ephemeralcontainers" => pod::ephemeral_containers(object),
            _ => (kind.row.validate)(object),
        }
    })
}

fn scale_fields(object: &Value, paths: &ScalePaths, report: Field) {
    for path in [&paths.spec_replicas, &paths.status_replicas] {
        let count = object.at(path);
        if !count.is_null() && !count.as_i64().is_some_and(|count| (0..=i32::MAX.into()).contains(&count)) {
            report.add(vec![FieldError::invalid(
                format!(".{path}"),
                count.clone(),
                "should be a non-negative integer",
            )]);
        }
    }
}
