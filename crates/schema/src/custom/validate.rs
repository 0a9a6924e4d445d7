//! Checks a value against the OpenAPI keywords of a custom schema.

use std::cmp::Ordering;
use std::collections::HashSet;
use std::fmt::Display;

use muster_model::{FieldError, Problem};
use serde_json::Value;

use super::structure::unsupported;
use super::{Constraints, Extra, formats, identity_of, with_old_items};
use crate::json::{self, Map};
use crate::node::{Identity, Link, List, Node, Shape};
use crate::path::Path;

pub(super) const MAX_ERRORS: usize = 100;
/// Junctors check a value many times over. The largest object has about 1,500,000 values.
const MAX_CHECKS: usize = 10_000_000;

pub(super) fn check(node: &Node, value: &Value, old: Option<&Value>, path: &Path) -> Vec<FieldError> {
    let mut validation = Validation::default();
    validation.value(node, value, old, path);
    if validation.checks > MAX_CHECKS {
        return vec![FieldError::forbidden(path.shown(), "validating this object against its schema costs too much")];
    }
    validation.errors
}

#[derive(Default)]
struct Validation {
    errors: Vec<FieldError>,
    checks: usize,
}

impl Validation {
    fn invalid(&mut self, path: &Path, value: impl Into<Value>, demand: impl Display) {
        self.errors.push(FieldError::invalid(path.shown(), value, format!("{path} in body {demand}")));
    }

    fn wrong_type(&mut self, path: &Path, expected: &str, found: &str) {
        let detail = format!("{path} in body must be of type {expected}: {found:?}");
        self.errors.push(FieldError::new(path.shown(), Problem::TypeInvalid(found.into()), detail));
    }

    fn value(&mut self, node: &Node, value: &Value, old: Option<&Value>, path: &Path) {
        let Some(constraints) = &node.constraints else { return };
        self.checks += 1 + value.as_str().map_or(0, str::len) / 16;
        let is_over = self.errors.len() >= MAX_ERRORS || self.checks > MAX_CHECKS;
        if is_over || old == Some(value) || (value.is_null() && constraints.nullable) {
            return;
        }
        self.kind(constraints, value, path);
        match (value, &node.shape) {
            (Value::Object(map), _) => self.object(node, constraints, map, old, path),
            (Value::Array(items), Shape::List(list)) => self.list(list, items, old, path),
            (Value::String(text), _) if !formats::allows(&constraints.format, text) => {
                self.wrong_type(path, &constraints.format, text);
            }
            _ => {}
        }
        if let Some(extra) = &constraints.extra {
            self.checks += extra.allowed.len() / 8;
            self.bounds(extra, value, path);
            self.junctors(extra, value, path);
            if !extra.allowed.is_empty()
                && !extra.allowed.iter().any(|it| it == value || compare(it, value) == Some(Ordering::Equal))
            {
                self.errors.push(unsupported(*path, value, &extra.allowed));
            }
        }
    }

    fn kind(&mut self, constraints: &Constraints, value: &Value, path: &Path) {
        let found = if json::integer(value).is_some() { "integer" } else { json::type_name(value) };
        let (expected, fits) = match constraints.kind.as_str() {
            _ if constraints.int_or_string => ("integer,string", found == "integer" || found == "string"),
            "" => return,
            "number" => ("number", value.is_number()),
            kind => (kind, kind == found),
        };
        if !fits {
            self.wrong_type(path, expected, found);
        }
    }

    fn object(&mut self, node: &Node, constraints: &Constraints, map: &Map, old: Option<&Value>, path: &Path) {
        self.checks += constraints.required.len() + map.len();
        for (name, value) in map {
            self.value(node.declared_child(name), value, old.and_then(|old| old.get(name)), &path.field(name));
        }
        let implied: &[&str] = if constraints.embedded { &["apiVersion", "kind"] } else { &[] };
        let required = constraints.required.iter().map(|name| name.as_str()).chain(implied.iter().copied());
        for name in required.filter(|name| !map.contains_key(*name)).take(MAX_ERRORS) {
            self.errors.push(FieldError::required(path.field(name), ""));
        }
    }

    fn list(&mut self, list: &List, items: &[Value], old: Option<&Value>, path: &Path) {
        let mut seen = HashSet::new();
        self.checks += items.len();
        for (index, (item, old)) in with_old_items(list, items, old).into_iter().enumerate() {
            self.value(&list.items, item, old, &path.index(index));
            if list.identity != Identity::Atomic
                && !seen.insert(identity_of(list, item))
                && self.errors.len() < MAX_ERRORS
            {
                self.errors.push(FieldError::new(path.index(index), Problem::Duplicate(identity_of(list, item)), ""));
            }
        }
    }

    fn bounds(&mut self, extra: &Extra, value: &Value, path: &Path) {
        let (counts, count, unit) = match value {
            Value::Number(_) => return self.number(extra, value, path),
            Value::String(text) => (&extra.length, text.chars().count(), "chars"),
            Value::Array(items) => (&extra.items, items.len(), "items"),
            Value::Object(map) => (&extra.properties, map.len(), "properties"),
            _ => return,
        };
        if let Some(most) = counts.most.filter(|&most| count as u64 > most) {
            let plural = if most == 1 { "" } else { "s" };
            self.errors.push(match value {
                Value::String(_) => {
                    FieldError::new(path, Problem::TooLong, format!("may not be more than {most} byte{plural}"))
                }
                _ => FieldError::new(
                    path.shown(),
                    Problem::TooMany(count),
                    format!("must have at most {most} item{plural}"),
                ),
            });
        } else if let Some(least) = counts.least.filter(|&least| (count as u64) < least) {
            match value {
                Value::String(_) => {
                    self.invalid(path, value.clone(), format!("should be at least {least} {unit} long"))
                }
                _ => self.invalid(path, count, format!("should have at least {least} {unit}")),
            }
        } else if let (Some(pattern), Some(text)) = (&extra.pattern, value.as_str()) {
            match pattern.regex() {
                Ok(regex) if regex.is_match(text) => {}
                Ok(_) => self.invalid(path, text, format!("should match '{}'", pattern.source)),
                Err(why) => self.invalid(
                    path,
                    text,
                    format!("should match '{}', but pattern is invalid: {why}", pattern.source),
                ),
            }
        }
    }

    fn number(&mut self, extra: &Extra, value: &Value, path: &Path) {
        for (limit, beyond, word) in
            [(&extra.minimum, Ordering::Less, "greater"), (&extra.maximum, Ordering::Greater, "less")]
        {
            let Some(limit) = limit else { continue };
            let order = compare(value, &limit.value);
            if order == Some(beyond) || (limit.is_exclusive && order == Some(Ordering::Equal)) {
                let or_equal = if limit.is_exclusive { "" } else { " or equal to" };
                let bound = limit.value.as_f64().unwrap_or_default();
                self.invalid(path, value.clone(), format!("should be {word} than{or_equal} {bound}"));
            }
        }
        if let Some((factor, number)) = extra.multiple_of.zip(value.as_f64()) {
            // 0.3 / 0.1 is 2.9999999999999996.
            let quotient = number / factor;
            if factor <= 0.0 || (quotient - quotient.round()).abs() > 1e-9 {
                self.invalid(path, value.clone(), format!("should be a multiple of {factor}"));
            }
        }
    }

    fn junctors(&mut self, extra: &Extra, value: &Value, path: &Path) {
        let mut attempts = |branches: &[Link]| {
            let mut failures: Vec<_> = branches.iter().map(|branch| self.attempt(branch, value, path)).collect();
            failures.retain(|errors| !errors.is_empty());
            (branches.len() - failures.len(), failures)
        };
        let [all, any, one, not] =
            [&extra.all_of, &extra.any_of, &extra.one_of, extra.not.as_slice()].map(&mut attempts);
        let closest = |failures: Vec<Vec<FieldError>>| failures.into_iter().min_by_key(Vec::len).unwrap_or_default();
        let mut refuse = |demand: &str, causes: Vec<FieldError>| {
            self.errors.push(FieldError::invalid("<nil>", "", format!("\"{path}\" must {demand}")));
            self.errors.extend(causes);
        };
        if !all.1.is_empty() {
            refuse("validate all the schemas (allOf)", all.1.concat());
        }
        if any.0 == 0 && !any.1.is_empty() {
            refuse("validate at least one schema (anyOf)", closest(any.1));
        }
        match one.0 {
            0 if !one.1.is_empty() => {
                refuse("validate one and only one schema (oneOf). Found none valid", closest(one.1))
            }
            0 | 1 => {}
            count => refuse(
                &format!("validate one and only one schema (oneOf). Found {count} valid alternatives"),
                Vec::new(),
            ),
        }
        if not.0 > 0 {
            refuse("not validate the schema (not)", Vec::new());
        }
    }

    /// The errors that a branch would give.
    fn attempt(&mut self, branch: &Link, value: &Value, path: &Path) -> Vec<FieldError> {
        let outer = std::mem::take(&mut self.errors);
        self.value(branch, value, None, path);
        self.checks += 10 * self.errors.len();
        std::mem::replace(&mut self.errors, outer)
    }
}

fn compare(one: &Value, other: &Value) -> Option<Ordering> {
    match json::integer(one).zip(json::integer(other)) {
        Some((one, other)) => Some(one.cmp(&other)),
        None => one.as_f64()?.partial_cmp(&other.as_f64()?),
    }
}
