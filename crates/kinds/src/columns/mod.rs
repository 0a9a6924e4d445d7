//! What `kubectl get` shows.

pub mod cluster;
pub mod network;
pub mod pod;
mod printer;
pub mod storage;
pub mod workloads;

use muster_model::{Labels, Object, Resource, Selector, Text, Time};
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use self::printer::PrinterColumn;
use crate::Kind;
use crate::json::Read;

/// An entry of a `Table`'s `columnDefinitions`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Column {
    pub name: Text,
    #[serde(rename = "type")]
    pub kind: Text,
    pub format: Text,
    pub description: Text,
    /// Above 0 for a column that only `-o wide` shows.
    pub priority: i64,
}

/// A built-in kind's column.
#[derive(Clone, Copy)]
pub struct Spec {
    name: &'static str,
    kind: &'static str,
    wide: bool,
    cell: Cell,
}

#[derive(Clone, Copy)]
enum Cell {
    /// The value at a path, or a stand-in if it is absent.
    Field(&'static str, &'static str),
    Count(&'static str),
    Computed(fn(&Value) -> Value),
    Timed(fn(&Value, Time) -> String),
}

const NONE: &str = "<none>";
const UNSET: &str = "<unset>";

const fn column(name: &'static str, cell: Cell) -> Spec {
    Spec { name, kind: "string", wide: false, cell }
}

const fn text(name: &'static str, path: &'static str, absent: &'static str) -> Spec {
    column(name, Cell::Field(path, absent))
}

const fn number(name: &'static str, path: &'static str) -> Spec {
    text(name, path, "").typed("integer")
}

const fn flag(name: &'static str, path: &'static str) -> Spec {
    text(name, path, "").typed("boolean")
}

const fn count(name: &'static str, path: &'static str) -> Spec {
    column(name, Cell::Count(path)).typed("integer")
}

const fn computed(name: &'static str, cell: fn(&Value) -> Value) -> Spec {
    column(name, Cell::Computed(cell))
}

const fn timed(name: &'static str, cell: fn(&Value, Time) -> String) -> Spec {
    column(name, Cell::Timed(cell))
}

impl Spec {
    const fn wide(self) -> Self {
        Self { wide: true, ..self }
    }

    const fn typed(self, kind: &'static str) -> Self {
        Self { kind, ..self }
    }

    fn read(&self, object: &Value, now: Time) -> Value {
        match (self.cell, self.kind) {
            (Cell::Field(path, _), "integer") => object.at(path).int().into(),
            (Cell::Field(path, _), "boolean") => (object.at(path) == true).into(),
            (Cell::Field(path, absent), _) => or(plain(object.at(path)), absent),
            (Cell::Count(path), _) => (object.at(path).list().len() + object.at(path).entries().count()).into(),
            (Cell::Computed(cell), _) => cell(object),
            (Cell::Timed(cell), _) => cell(object, now).into(),
        }
    }
}

const NAME: Spec = text("Name", "metadata.name", "");
const AGE: Spec = timed("Age", |object, now| age(object.at("metadata.creationTimestamp"), now));
pub const CREATED_AT: &[Spec] = &[NAME, text("Created At", "metadata.creationTimestamp", "").typed("date")];

fn specs(kind: &Kind) -> &'static [Spec] {
    match &kind.custom {
        Some(custom) if custom.columns.is_empty() => const { &[NAME, AGE.typed("date")] },
        Some(_) => &[NAME],
        None => kind.row.columns,
    }
}

fn printer_columns(kind: &Kind) -> impl Iterator<Item = &PrinterColumn> {
    kind.custom.iter().flat_map(|custom| &custom.columns)
}

pub fn definitions(kind: &Kind) -> Vec<Column> {
    let built_in = specs(kind).iter().map(|spec| Column {
        name: spec.name.into(),
        kind: spec.kind.into(),
        format: if spec.name == "Name" { "name" } else { "" }.into(),
        description: Text::default(),
        priority: spec.wide.into(),
    });
    built_in.chain(printer_columns(kind).map(|printer| printer.column.clone())).collect()
}

pub fn cells(kind: &Kind, stored: &Object, now: Time) -> Vec<Value> {
    if kind.resource == Resource::Pods {
        return pod::cells(stored, now);
    }
    let object = if kind.is_custom() { kind.from_stored(stored) } else { stored.to_value() };
    let built_in = specs(kind).iter().map(|spec| spec.read(&object, now));
    built_in.chain(printer_columns(kind).map(|printer| printer.read(&object, now))).collect()
}

/// A value without JSON's quotes.
fn plain(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}

fn or(text: String, absent: &str) -> Value {
    if text.is_empty() { absent.into() } else { text.into() }
}

fn joined(parts: impl IntoIterator<Item = impl Into<String>>, separator: &str) -> String {
    parts.into_iter().map(Into::into).collect::<Vec<String>>().join(separator)
}

/// One field of each item of a list, with commas between.
fn each(list: &Value, key: &str) -> String {
    joined(list.list().iter().map(|item| item[key].text()), ",")
}

/// The first `most` parts, and how many are left out.
fn abridged(parts: &[String], most: usize, separator: &str) -> String {
    match parts.split_at_checked(most) {
        Some((shown, rest)) if !rest.is_empty() => format!("{} + {} more...", shown.join(separator), rest.len()),
        _ => parts.join(separator),
    }
}

fn labels(map: &Value) -> Value {
    or(Selector::from(&Labels::deserialize(map).unwrap_or_default()).to_string(), NONE)
}

fn selector(selector: &Value) -> Value {
    or(Selector::deserialize(selector).unwrap_or_default().to_string(), NONE)
}

fn is_true(object: &Value, condition: &str) -> bool {
    object.at("status.conditions").find("type", condition)["status"] == "True"
}

fn is_deleting(object: &Value) -> bool {
    !object.at("metadata.deletionTimestamp").is_null()
}

fn time(value: &Value) -> Option<Time> {
    value.as_str()?.parse().ok()
}

fn age(start: &Value, now: Time) -> String {
    time(start).map_or("<unknown>".to_owned(), |start| since(start, now))
}

fn since(start: Time, now: Time) -> String {
    duration(now.unix_seconds() - start.unix_seconds())
}

/// Two units while the second one matters: 119s, 2m5s, 45m, 3h10m, 30h, 2d3h, 40d, 2y10d.
fn duration(seconds: i64) -> String {
    let (minutes, hours, days) = (seconds / 60, seconds / 3600, seconds / 86_400);
    let pair = |large: i64, unit: char, small: i64, small_unit: char| match small {
        0 => format!("{large}{unit}"),
        _ => format!("{large}{unit}{small}{small_unit}"),
    };
    match seconds {
        ..-1 => "<invalid>".to_owned(),
        -1..120 => format!("{}s", seconds.max(0)),
        _ if minutes < 10 => pair(minutes, 'm', seconds % 60, 's'),
        _ if hours < 3 => format!("{minutes}m"),
        _ if hours < 8 => pair(hours, 'h', minutes % 60, 'm'),
        _ if days < 2 => format!("{hours}h"),
        _ if days < 8 => pair(days, 'd', hours % 24, 'h'),
        _ if days < 2 * 365 => format!("{days}d"),
        _ if days < 8 * 365 => pair(days / 365, 'y', days % 365, 'd'),
        _ => format!("{}y", days / 365),
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn an_age_keeps_its_second_unit_while_it_matters() {
        let ages = [-5, -1, 119, 125, 180, 2700, 11_400, 108_000, 183_600, 3_456_000, 63_936_000].map(super::duration);
        assert_eq!(ages.join(" "), "<invalid> 0s 119s 2m5s 3m 45m 3h10m 30h 2d3h 40d 2y10d");
    }
}
