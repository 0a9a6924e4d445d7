//! The table of kinds, with their defaults, validation and columns.
//!
//! A write passes through [`Kind::apply_defaults`], [`Kind::prepare`], [`Kind::validate`] and [`Kind::to_stored`], in
//! that order. Nothing here does I/O or reads a clock.

mod built_in;
mod catalog;
mod columns;
mod convert;
mod custom;
mod defaults;
mod filter;
mod json;
mod kind;
mod label_selector;
mod prepare;
mod row;
mod schedule;
mod syntax;
mod validate;
mod warnings;

pub use catalog::Catalog;
pub use columns::Column;
pub use custom::maturity;
pub use filter::Filter;
pub use json::each_at;
pub use kind::{Kind, ScalePaths, Subresource};
pub use label_selector::parse_label_selector;
pub use prepare::qos_class;
