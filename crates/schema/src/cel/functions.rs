//! Operators and functions, and what each costs. The price is paid before the work is done.

use std::cmp::Ordering;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, LazyLock};

use ::cel::common::ast::{CallExpr, Expr};
use ::cel::{Context, ExecutionError, IdedExpr};
use kube_cel::KubeCelExt;

use super::authorizer::{self, Authorizer};
use super::evaluate::index;
use super::{Budget, Datum, Error, Outcome, as_optional, failed, no_overload, optional};
use crate::pattern::Pattern;

/// Handing values to the library and back takes about as long as this many steps.
const LIBRARY_CALL_STEPS: usize = 10;
/// So does compiling a pattern that is only known at run time.
const PATTERN_STEPS: usize = 20_000;
const TYPES: [&str; 13] = [
    "bool",
    "bytes",
    "double",
    "int",
    "list",
    "map",
    "null_type",
    "optional_type",
    "string",
    "type",
    "uint",
    "google.protobuf.Duration",
    "google.protobuf.Timestamp",
];

static LIBRARY: LazyLock<Context<'static>> = LazyLock::new(|| Context::default().with_all());

pub(super) fn named_type(name: &str) -> Option<Datum> {
    TYPES.contains(&name).then(|| Datum::Function(Arc::new(name.to_owned()), None))
}

pub(super) fn exists(name: &str) -> bool {
    authorizer::has_method(name)
        || ["type", "dyn", "bool"].contains(&name)
        || !matches!(invoke(name, false, Vec::new()), Some(Err(ExecutionError::UndeclaredReference(_))))
}

pub(super) fn call(name: &str, is_method: bool, arguments: Vec<Datum>, budget: &mut Budget) -> Outcome {
    use Datum::{Bool, Int, List, String as Text};
    let count = |length: usize| Int(length as i64);
    Ok(match (name, &*arguments) {
        ("==", [one, other]) => Bool(budget.equal(one, other)?),
        ("!=", [one, other]) => Bool(!budget.equal(one, other)?),
        ("<", [one, other]) => Bool(order(one, other, budget)?.is_lt()),
        ("<=", [one, other]) => Bool(order(one, other, budget)?.is_le()),
        (">", [one, other]) => Bool(order(one, other, budget)?.is_gt()),
        (">=", [one, other]) => Bool(order(one, other, budget)?.is_ge()),
        ("!", [Bool(flag)]) => Bool(!flag),
        ("-", [Int(number)]) => (Int(0) - Int(*number))?,
        ("-", [Datum::Float(number)]) => Datum::Float(-number),
        ("+", [Datum::Bytes(one), Datum::Bytes(other)]) => {
            budget.spend_on_bytes(one.len() + other.len())?;
            Datum::Bytes(Arc::new([&one[..], other].concat()))
        }
        ("+", [one, other]) => {
            match (one, other) {
                (List(one), List(other)) => budget.spend(one.len() + other.len())?,
                (Text(one), Text(other)) => budget.spend_on_bytes(one.len() + other.len())?,
                _ => {}
            }
            (one.clone() + other.clone())?
        }
        ("-", [one, other]) => (one.clone() - other.clone())?,
        ("*", [one, other]) => (one.clone() * other.clone())?,
        ("/", [one, other]) => (one.clone() / other.clone())?,
        ("%", [one, other]) => (one.clone() % other.clone())?,
        ("in", [wanted, List(items)]) => {
            let found = items.iter().map(|item| budget.equal(wanted, item)).find(|equal| *equal != Ok(false));
            Bool(found.unwrap_or(Ok(false))?)
        }
        ("in", [key, map @ Datum::Map(_)]) => Bool(budget.spend_on(key).and(index(map, key))?.is_some()),
        ("size", [List(items)]) => count(items.len()),
        ("size", [Datum::Map(map)]) => count(map.map.len()),
        ("size", [Text(text)]) => budget.spend_on_bytes(text.len()).map(|()| count(text.chars().count()))?,
        ("startsWith" | "endsWith" | "contains", [Text(text), Text(part)]) => {
            budget.spend_on_bytes(if name == "contains" { text.len() + part.len() } else { part.len() })?;
            Bool(match name {
                "startsWith" => text.starts_with(part.as_str()),
                "endsWith" => text.ends_with(part.as_str()),
                _ => text.contains(part.as_str()),
            })
        }
        ("matches" | "find" | "findAll", [text, Text(pattern), limit @ ..]) => {
            budget.spend(PATTERN_STEPS + pattern.len())?;
            search(name, text, &Pattern::new(pattern).map_err(Error::Failed)?, limit.first(), budget)?
        }
        ("dyn", [value]) | ("bool", [value @ Bool(_)]) | ("string", [value @ Text(_)]) => value.clone(),
        ("bool", [Text(text)]) => match text.as_str() {
            "1" | "t" | "true" | "True" | "TRUE" => Bool(true),
            "0" | "f" | "false" | "False" | "FALSE" => Bool(false),
            _ => return failed("type conversion error from 'string' to 'bool'"),
        },
        ("string", [Bool(flag)]) => flag.to_string().into(),
        ("int", [Datum::Timestamp(time)]) => Int(time.timestamp()),
        ("type", [value]) => Datum::Function(Arc::new(type_name(value).to_owned()), None),
        (_, [Datum::Opaque(own), rest @ ..]) if let Some(own) = own.downcast_ref::<Authorizer>() => {
            own.call(name, rest, budget)?
        }
        ("optional.of", [value]) => optional(Some(value.clone())),
        ("hasValue", [value]) if let Some(inner) = as_optional(value) => Bool(inner.is_some()),
        ("value", [value]) if let Some(Some(inner)) = as_optional(value) => inner.clone(),
        ("string", [Datum::Duration(duration)]) => format!("{}s", duration.as_seconds_f64()).into(),
        // The library takes a negative limit for zero, and would ignore a time zone.
        ("replace" | "split", [rest @ .., Int(..0)]) if rest.len() < 4 => call(name, is_method, rest.to_vec(), budget)?,
        (_, [Datum::Timestamp(_), Text(zone)]) if zone.as_str() != "UTC" => {
            return failed("only the time zone UTC is supported");
        }
        _ if name == "in" || !name.starts_with(|first: char| first.is_ascii_alphabetic()) => return no_overload(name),
        _ => {
            let weights = arguments.iter().map(|argument| budget.spend_on(argument)).collect::<Outcome<Vec<_>>>()?;
            budget.spend(surcharge(name, &arguments, &weights).saturating_add(LIBRARY_CALL_STEPS))?;
            library(name, is_method, arguments)?
        }
    })
}

/// The price of the library functions whose work or result outgrows their arguments.
fn surcharge(name: &str, arguments: &[Datum], weights: &[usize]) -> usize {
    match (name, arguments, weights) {
        ("lists.range", [Datum::Int(count)], _) => usize::try_from(*count).unwrap_or(0),
        ("distinct", [Datum::List(items)], [weight]) => items.len().saturating_mul(*weight) / 2,
        ("split", [Datum::String(text), Datum::String(separator), ..], _) => text.matches(separator.as_str()).count(),
        ("replace", [Datum::String(text), Datum::String(old), ..], [_, _, new, ..]) => {
            text.matches(old.as_str()).count().saturating_mul(*new)
        }
        // A precision such as `%.9999f` makes each value that long.
        ("format", [Datum::String(text), _], _) => text.matches("%.").count() << 12,
        ("join", [Datum::List(items), _], [_, separator]) => items.len().saturating_mul(*separator),
        ("sets.contains" | "sets.equivalent" | "sets.intersects" | "indexOf" | "lastIndexOf", _, [one, other, ..]) => {
            one.saturating_mul(*other)
        }
        _ => 0,
    }
}

pub(super) fn search(
    name: &str,
    text: &Datum,
    pattern: &Pattern,
    limit: Option<&Datum>,
    budget: &mut Budget,
) -> Outcome {
    let Datum::String(text) = text else { return no_overload(name) };
    // Kubernetes' price: 100 characters against a pattern of 20 cost 10 × 5.
    budget.spend((1 + text.len() / 10).saturating_mul(1 + pattern.source.len() / 4))?;
    let regex = pattern.regex().or_else(failed)?;
    Ok(match name {
        "matches" => Datum::Bool(regex.is_match(text)),
        "find" => regex.find(text).map_or("", |found| found.as_str()).into(),
        _ => {
            let limit = if let Some(Datum::Int(limit)) = limit { usize::try_from(*limit).ok() } else { None };
            let found = regex.find_iter(text).take(limit.unwrap_or(usize::MAX));
            // Each search may read to the end of the text.
            let found = found.map(|found| budget.spend(1 + text.len() / 256).map(|()| found.as_str().into()));
            Datum::List(Arc::new(found.collect::<Outcome<_>>()?))
        }
    })
}

fn order(one: &Datum, other: &Datum, budget: &mut Budget) -> Outcome<Ordering> {
    let order = match (one, other) {
        (Datum::Bytes(own), Datum::Bytes(theirs)) => budget.spend_on(one).map(|_| Some(own.cmp(theirs)))?,
        (Datum::String(_), _) => budget.spend_on(one).map(|_| one.partial_cmp(other))?,
        (Datum::Null, _) => None,
        _ => one.partial_cmp(other),
    };
    order.map_or_else(|| no_overload("comparison"), Ok)
}

fn type_name(value: &Datum) -> &str {
    match value {
        Datum::List(_) => "list",
        Datum::Map(_) => "map",
        Datum::Function(..) => "type",
        Datum::Int(_) => "int",
        Datum::UInt(_) => "uint",
        Datum::Float(_) => "double",
        Datum::String(_) => "string",
        Datum::Bytes(_) => "bytes",
        Datum::Bool(_) => "bool",
        Datum::Duration(_) => "google.protobuf.Duration",
        Datum::Timestamp(_) => "google.protobuf.Timestamp",
        Datum::Opaque(opaque) => opaque.runtime_type_name(),
        Datum::Null => "null_type",
    }
}

pub(super) fn library(name: &str, is_method: bool, arguments: Vec<Datum>) -> Outcome {
    invoke(name, is_method, arguments)
        .map_or_else(|| failed(format!("invalid argument to {name}")), |outcome| Ok(outcome?))
}

/// None if the library panics, which it does on some arguments that are out of range.
fn invoke(name: &str, is_method: bool, arguments: Vec<Datum>) -> Option<Result<Datum, ExecutionError>> {
    let run = || {
        let mut scope = LIBRARY.new_inner_scope();
        let mut names = arguments.into_iter().enumerate().map(|(index, argument)| {
            scope.add_variable_from_value(index.to_string(), argument);
            IdedExpr { id: 0, expr: Expr::Ident(index.to_string()) }
        });
        let target = if is_method { names.next().map(Box::new) } else { None };
        let call = CallExpr { func_name: name.to_owned(), target, args: names.collect() };
        scope.resolve(&IdedExpr { id: 0, expr: Expr::Call(call) })
    };
    catch_unwind(AssertUnwindSafe(run)).ok()
}
