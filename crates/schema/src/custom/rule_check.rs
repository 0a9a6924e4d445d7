//! Finds three faults of a rule when its CRD is written: a field that the schema lacks, a field of the wrong type as
//! the result, and nested loops without bounds.

use muster_model::FieldError;

use crate::cel::term::{LoopKind, Term};
use crate::cel::{Expression, unescaped};
use crate::node::{ANY, Node, Shape};
use crate::path::Path;

const MAX_TURNS: u64 = 10_000_000;
/// Less than Kubernetes assumes of a list without `maxItems`, so that no rule it accepts is refused.
/// One loop over such a list passes; two nested ones make 100,000,000 turns and do not.
const UNBOUNDED_ITEMS: u64 = 10_000;

pub(super) fn check(expression: &Expression, result: &str, node: &Node, path: &Path) -> Result<(), Box<FieldError>> {
    let mut check = Check { names: vec![("self", node), ("oldSelf", node)], most_turns: 1 };
    let invalid = |detail| Box::new(FieldError::invalid(path, expression.source(), detail));
    let found = check.schema_of(&expression.term, 1);
    let found = found.map_err(|field| invalid(format!("compilation failed: undefined field '{field}'")))?;
    if found.constraints.as_ref().is_some_and(|found| !found.kind.is_empty() && found.kind != result) {
        return Err(invalid(format!("cel expression must evaluate to a {result}")));
    }
    if check.most_turns > MAX_TURNS {
        let detail = "estimated rule cost exceeds budget; bound the lists and maps that it loops over with maxItems \
                      and maxProperties, or simplify it";
        return Err(FieldError::forbidden(path, detail).into());
    }
    Ok(())
}

struct Check<'a> {
    names: Vec<(&'a str, &'a Node)>,
    most_turns: u64,
}

impl<'a> Check<'a> {
    /// The schema of a term that is a part of the object, else `ANY`. Fails with the name of an unknown field.
    fn schema_of(&mut self, term: &'a Term, turns: u64) -> Result<&'a Node, &'a str> {
        self.most_turns = self.most_turns.max(turns);
        match term {
            Term::Name(name) => Ok(self.names.iter().rfind(|(own, _)| own == name).map_or(&ANY, |(_, node)| node)),
            Term::Select(operand, field, _) => match &self.schema_of(operand, turns)?.shape {
                Shape::Record(record) => record.child(field).or_else(|| record.child(&unescaped(field))).ok_or(field),
                _ => Ok(&ANY),
            },
            Term::Loop(it) => {
                let range = self.schema_of(&it.range, turns)?;
                let runs_once = matches!(it.kind, LoopKind::Bind | LoopKind::OptionalMap | LoopKind::OptionalFlatMap);
                let (count, item) = match &range.shape {
                    _ if runs_once => (Some(1), range),
                    Shape::List(list) => (range.extra().and_then(|extra| extra.items.most), &*list.items),
                    Shape::Record(_) => (range.extra().and_then(|extra| extra.properties.most), &ANY),
                    _ => (Some(1), &ANY),
                };
                let outer = self.names.len();
                self.names.extend(it.names.iter().rev().map(String::as_str).zip([item, &ANY]));
                for inner in it.filter.iter().chain([&it.body]) {
                    self.schema_of(inner, turns.saturating_mul(count.unwrap_or(UNBOUNDED_ITEMS)))?;
                }
                self.names.truncate(outer);
                Ok(&ANY)
            }
            _ => {
                term.children().into_iter().try_for_each(|child| self.schema_of(child, turns).map(drop)).map(|()| &ANY)
            }
        }
    }
}
