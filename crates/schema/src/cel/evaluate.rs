use std::collections::HashMap;
use std::sync::Arc;

use ::cel::objects::{AsKeyRef, Key, KeyRef, Map};

use super::term::{Access, Loop, LoopKind, Term};
use super::{Binding, Budget, Datum, Error, Outcome, as_optional, failed, functions, no_overload, optional, unescaped};

pub(super) fn run(term: &Term, bindings: &[Binding], budget: &mut Budget) -> Outcome {
    Evaluation { bindings, locals: Vec::new(), budget }.value(term)
}

pub(super) fn truth(value: Datum) -> Outcome<bool> {
    if let Datum::Bool(flag) = value { Ok(flag) } else { failed(format!("expected a bool, got {}", value.type_of())) }
}

struct Evaluation<'a> {
    bindings: &'a [Binding<'a>],
    locals: Vec<(&'a str, Datum)>,
    budget: &'a mut Budget,
}

impl<'a> Evaluation<'a> {
    fn value(&mut self, term: &'a Term) -> Outcome {
        self.budget.spend(1)?;
        match term {
            Term::Literal(value) => Ok(value.clone()),
            Term::Name(name) => self.named(name),
            Term::Select(operand, field, access) => {
                accessed(&self.value(operand)?, *access, |operand| select(operand, field), || field.clone())
            }
            Term::Index(operands, access) => {
                let (operand, key) = (self.value(&operands[0])?, self.value(&operands[1])?);
                self.budget.spend_on(&key)?;
                accessed(&operand, *access, |operand| index(operand, &key), || describe(&key))
            }
            Term::List(items) => self.list(items),
            Term::Map(entries) => self.map(entries),
            Term::Logic { deciding, operands } => {
                let mut verdict = Verdict::until(*deciding);
                for operand in operands {
                    if verdict.is_decided_by(self.value(operand))? {
                        break;
                    }
                }
                verdict.outcome
            }
            Term::Conditional(operands) => {
                let condition = truth(self.value(&operands[0])?)?;
                self.value(&operands[if condition { 1 } else { 2 }])
            }
            Term::Loop(it) => self.repeat(it),
            Term::Search(name, text, pattern) => {
                functions::search(name, &self.value(text)?, pattern, None, self.budget)
            }
            Term::Call { name, is_method, arguments } => self.call(name, *is_method, arguments),
        }
    }

    fn named(&self, name: &str) -> Outcome {
        let local = self.locals.iter().rfind(|(own, _)| *own == name).map(|(_, value)| Ok(value.clone()));
        let bound = || self.bindings.iter().find(|(own, _)| *own == name).map(|(_, value)| value.clone());
        local.or_else(bound).unwrap_or_else(|| failed(format!("no such attribute: {name}")))
    }

    fn call(&mut self, name: &str, is_method: bool, arguments: &'a [Term]) -> Outcome {
        if let ("or" | "orValue", [first, fallback]) = (name, arguments) {
            let first = self.value(first)?;
            return match as_optional(&first) {
                Some(Some(value)) => Ok(if name == "or" { first.clone() } else { value.clone() }),
                Some(None) => self.value(fallback),
                None => no_overload(name),
            };
        }
        let arguments = arguments.iter().map(|argument| self.value(argument)).collect::<Outcome<_>>()?;
        functions::call(name, is_method, arguments, self.budget)
    }

    /// The value of an item of a literal; none if it is optional and absent.
    fn item(&mut self, term: &'a Term, access: Access) -> Outcome<Option<Datum>> {
        let value = self.value(term)?;
        if access == Access::Plain {
            return Ok(Some(value));
        }
        as_optional(&value).map_or_else(|| no_overload("?"), |inner| Ok(inner.cloned()))
    }

    fn list(&mut self, items: &'a [(Term, Access)]) -> Outcome {
        let items = items.iter().filter_map(|(item, access)| self.item(item, *access).transpose());
        Ok(Datum::List(Arc::new(items.collect::<Outcome<_>>()?)))
    }

    fn map(&mut self, entries: &'a [([Term; 2], Access)]) -> Outcome {
        let mut map = HashMap::new();
        for ([key, value], access) in entries {
            let key = self.value(key)?;
            self.budget.spend_on(&key)?;
            if let Some(value) = self.item(value, *access)? {
                map.insert(key_of(key)?, value);
            }
        }
        Ok(map_of(map))
    }

    /// The loop's body with its names bound; none if the filter rejects them.
    fn turn(&mut self, it: &'a Loop, values: [Datum; 2]) -> Outcome<Option<Datum>> {
        let outer = self.locals.len();
        self.locals.extend(it.names.iter().map(String::as_str).zip(values));
        let passes = it.filter.as_ref().map_or(Ok(true), |filter| self.value(filter).and_then(truth));
        let outcome = passes.and_then(|passes| passes.then(|| self.value(&it.body)).transpose());
        self.locals.truncate(outer);
        outcome
    }

    fn repeat(&mut self, it: &'a Loop) -> Outcome {
        let range = self.value(&it.range)?;
        let turns: Box<dyn Iterator<Item = [Datum; 2]>> = match (it.kind, &range) {
            (LoopKind::Bind, _) => Box::new([[range.clone(), Datum::Null]].into_iter()),
            (LoopKind::OptionalMap | LoopKind::OptionalFlatMap, _) => match as_optional(&range) {
                Some(inner) => Box::new(inner.map(|inner| [inner.clone(), Datum::Null]).into_iter()),
                None => return no_overload("optMap"),
            },
            (_, Datum::List(items)) if it.names.len() == 1 => {
                Box::new(items.iter().map(|item| [item.clone(), Datum::Null]))
            }
            (_, Datum::List(items)) => {
                Box::new((0..).zip(items.iter()).map(|(at, item)| [Datum::Int(at), item.clone()]))
            }
            (_, Datum::Map(map)) => {
                self.budget.spend(map.map.len())?;
                let mut entries: Vec<_> = map.map.iter().collect();
                entries.sort_by_key(|(key, _)| *key);
                Box::new(entries.into_iter().map(|(key, value)| [key.into(), value.clone()]))
            }
            _ => return failed(format!("cannot loop over {}", range.type_of())),
        };
        if matches!(it.kind, LoopKind::All | LoopKind::Exists) {
            let mut verdict = Verdict::until(it.kind == LoopKind::Exists);
            for values in turns {
                if verdict.is_decided_by(self.turn(it, values).map(|body| body.unwrap_or(Datum::Null)))? {
                    break;
                }
            }
            return verdict.outcome;
        }
        let mut results = Vec::new();
        for values in turns {
            let first = values[0].clone();
            results.extend(self.turn(it, values)?.map(|result| (first, result)));
        }
        gather(it.kind, results, self.budget)
    }
}

/// Makes a loop's value from its first variable and its body's value in each turn.
fn gather(kind: LoopKind, mut results: Vec<(Datum, Datum)>, budget: &mut Budget) -> Outcome {
    Ok(match kind {
        LoopKind::ExistsOne => {
            let verdicts = results.into_iter().map(|(_, result)| truth(result).map(usize::from));
            Datum::Bool(verdicts.sum::<Outcome<usize>>()? == 1)
        }
        LoopKind::Filter => {
            let kept = results
                .into_iter()
                .filter_map(|(item, verdict)| truth(verdict).map(|keep| keep.then_some(item)).transpose());
            Datum::List(Arc::new(kept.collect::<Outcome<_>>()?))
        }
        LoopKind::MapValues => {
            map_of(results.into_iter().map(|(key, value)| Ok((key_of(key)?, value))).collect::<Outcome<_>>()?)
        }
        LoopKind::MapEntries => {
            let mut merged = HashMap::new();
            for (_, result) in results {
                let Datum::Map(map) = result else { return no_overload("transformMapEntry") };
                budget.spend(map.map.len())?;
                if map.map.iter().any(|(key, value)| merged.insert(key.clone(), value.clone()).is_some()) {
                    return failed("insert failed: key already exists");
                }
            }
            map_of(merged)
        }
        LoopKind::SortBy => {
            for (_, key) in &results {
                budget.spend_on(key)?;
                if key.partial_cmp(&results[0].1).is_none() {
                    return no_overload("sortBy");
                }
            }
            results.sort_by(|one, other| one.1.partial_cmp(&other.1).unwrap_or(std::cmp::Ordering::Equal));
            Datum::List(Arc::new(results.into_iter().map(|(item, _)| item).collect()))
        }
        LoopKind::OptionalMap => optional(results.pop().map(|(_, result)| result)),
        LoopKind::Bind | LoopKind::OptionalFlatMap => {
            results.pop().map_or_else(|| optional(None), |(_, result)| result)
        }
        LoopKind::List | LoopKind::All | LoopKind::Exists => {
            Datum::List(Arc::new(results.into_iter().map(|(_, result)| result).collect()))
        }
    })
}

/// `&&`, `||`, `all` and `exists` forget a failure if another operand decides them.
struct Verdict {
    deciding: bool,
    outcome: Outcome,
}

impl Verdict {
    fn until(deciding: bool) -> Self {
        Self { deciding, outcome: Ok(Datum::Bool(!deciding)) }
    }

    fn is_decided_by(&mut self, operand: Outcome) -> Outcome<bool> {
        match operand.and_then(truth) {
            Ok(flag) if flag == self.deciding => {
                self.outcome = Ok(Datum::Bool(flag));
                return Ok(true);
            }
            Err(Error::TooCostly) => return Err(Error::TooCostly),
            Err(failure) if self.outcome.is_ok() => self.outcome = Err(failure),
            _ => {}
        }
        Ok(false)
    }
}

/// After an optional value, every further access is optional too.
fn accessed(
    operand: &Datum,
    access: Access,
    look_up: impl FnOnce(&Datum) -> Outcome<Option<&Datum>>,
    key: impl FnOnce() -> String,
) -> Outcome {
    let wrapped = as_optional(operand);
    let found = match wrapped.unwrap_or(Some(operand)) {
        None => None,
        Some(Datum::Null) if access != Access::Plain || wrapped.is_some() => None,
        Some(operand) => look_up(operand)?,
    };
    match (access, found) {
        (Access::Test, found) => Ok(Datum::Bool(found.is_some())),
        (Access::Plain, Some(found)) if wrapped.is_none() => Ok(found.clone()),
        (Access::Plain, None) if wrapped.is_none() => failed(format!("no such key: {}", key())),
        (_, found) => Ok(optional(found.cloned())),
    }
}

fn select<'v>(operand: &'v Datum, field: &str) -> Outcome<Option<&'v Datum>> {
    let Datum::Map(map) = operand else { return failed(format!("no such key: {field}")) };
    let get = |name: &str| map.map.get(&KeyRef::String(name) as &dyn AsKeyRef);
    Ok(get(field).or_else(|| field.contains("__").then(|| get(&unescaped(field)))?))
}

pub(super) fn index<'v>(operand: &'v Datum, key: &Datum) -> Outcome<Option<&'v Datum>> {
    match (operand, key) {
        (Datum::List(items), Datum::Int(at)) => Ok(usize::try_from(*at).ok().and_then(|at| items.get(at))),
        (Datum::List(items), Datum::UInt(at)) => Ok(usize::try_from(*at).ok().and_then(|at| items.get(at))),
        (Datum::Map(map), _) => Ok(map.map.get(&key_of(key.clone())?)),
        _ => no_overload("[]"),
    }
}

fn describe(key: &Datum) -> String {
    key_of(key.clone()).map(|key| key.to_string()).unwrap_or_default()
}

fn key_of(value: Datum) -> Outcome<Key> {
    value.try_into().or_else(|_| failed("unsupported key type"))
}

fn map_of(map: HashMap<Key, Datum>) -> Datum {
    Datum::Map(Map { map: Arc::new(map) })
}
