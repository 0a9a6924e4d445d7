//! From the parser's tree to terms, with every name and function checked.

use std::sync::Arc;

use ::cel::IdedExpr;
use ::cel::common::ast::{CallExpr, ComprehensionExpr, EntryExpr, Expr, LiteralValue, operators};

use super::term::{Access, Loop, LoopKind, Term};
use super::{Datum, functions};
use crate::pattern::Pattern;

const MAX_NESTING: usize = 100;

type Outcome<T = Term> = Result<T, String>;

pub(super) fn lower(expression: &IdedExpr, names: &[&str]) -> Outcome {
    Lowering { names: names.iter().map(|&name| name.to_owned()).collect(), depth: 0 }.term(expression)
}

struct Lowering {
    names: Vec<String>,
    depth: usize,
}

impl Lowering {
    fn term(&mut self, expression: &IdedExpr) -> Outcome {
        if self.depth == MAX_NESTING {
            return Err(format!("the expression nests deeper than {MAX_NESTING} levels"));
        }
        self.depth += 1;
        let term = self.nested(expression);
        self.depth -= 1;
        term
    }

    fn nested(&mut self, expression: &IdedExpr) -> Outcome {
        let dotted = dotted_name(expression);
        if let Some(name) = &dotted {
            if self.names.contains(name) {
                return Ok(Term::Name(name.clone()));
            }
            if let Some(named_type) = functions::named_type(name) {
                return Ok(Term::Literal(named_type));
            }
        }
        let access = |optional| if optional { Access::Optional } else { Access::Plain };
        Ok(match &expression.expr {
            Expr::Literal(literal) => Term::Literal(datum(literal)),
            Expr::Ident(name) => return Err(format!("undeclared reference to '{name}'")),
            Expr::Select(select) => {
                let qualified = dotted_name(&select.operand).map(|operand| format!("{operand}.{}", select.field));
                if select.test && qualified.is_some_and(|name| self.names.contains(&name)) {
                    return Ok(Term::Literal(true.into()));
                }
                let access = if select.test { Access::Test } else { Access::Plain };
                Term::Select(Box::new(self.term(&select.operand)?), select.field.clone(), access)
            }
            Expr::List(list) => {
                let items = list.elements.iter().enumerate();
                let items =
                    items.map(|(index, item)| Ok((self.term(item)?, access(list.optional_indices.contains(&index)))));
                Term::List(items.collect::<Outcome<_>>()?)
            }
            Expr::Map(map) => {
                let entries = map.entries.iter().map(|entry| match &entry.expr {
                    EntryExpr::MapEntry(it) => Ok(([self.term(&it.key)?, self.term(&it.value)?], access(it.optional))),
                    EntryExpr::StructField(_) => Err(no_messages()),
                });
                Term::Map(entries.collect::<Outcome<_>>()?)
            }
            Expr::Comprehension(comprehension) => self.comprehension(comprehension)?,
            Expr::Call(call) => self.call(call)?,
            Expr::Struct(_) | Expr::Unspecified => return Err(no_messages()),
        })
    }

    fn call(&mut self, call: &CallExpr) -> Outcome {
        let prefix = call.target.as_deref().and_then(dotted_name).filter(|prefix| !self.names.contains(prefix));
        let qualified = prefix.map(|prefix| format!("{prefix}.{}", call.func_name));
        let (name, target) = match &qualified {
            Some(name) if name == "cel.bind" || functions::exists(name) => (name.as_str(), None),
            _ => (call.func_name.as_str(), call.target.as_deref()),
        };
        let arguments: Vec<&IdedExpr> = target.into_iter().chain(&call.args).collect();
        Ok(match (name, &*arguments) {
            (operators::LOGICAL_AND | operators::LOGICAL_OR, [left, right]) => Term::Logic {
                deciding: name == operators::LOGICAL_OR,
                operands: Box::new([self.term(left)?, self.term(right)?]),
            },
            (operators::CONDITIONAL, [condition, then, otherwise]) => {
                Term::Conditional(Box::new([self.term(condition)?, self.term(then)?, self.term(otherwise)?]))
            }
            (operators::INDEX | operators::OPT_INDEX | operators::OPT_SELECT, [operand, key]) => {
                let access = if name == operators::INDEX { Access::Plain } else { Access::Optional };
                match (self.term(operand)?, self.term(key)?) {
                    (operand, Term::Literal(Datum::String(field))) if name == operators::OPT_SELECT => {
                        Term::Select(Box::new(operand), field.to_string(), access)
                    }
                    (operand, key) => Term::Index(Box::new([operand, key]), access),
                }
            }
            (
                "matches" | "find" | "findAll",
                [text, IdedExpr { expr: Expr::Literal(LiteralValue::String(pattern)), .. }],
            ) => Term::Search(name.to_owned(), Box::new(self.term(text)?), Pattern::new(pattern.inner())?),
            ("cel.bind", [name, value, body]) => self.bind(LoopKind::Bind, value, &[name], None, body)?,
            ("optMap", [value, name, body]) => self.bind(LoopKind::OptionalMap, value, &[name], None, body)?,
            ("optFlatMap", [value, name, body]) => self.bind(LoopKind::OptionalFlatMap, value, &[name], None, body)?,
            ("sortBy", [list, name, key]) => self.bind(LoopKind::SortBy, list, &[name], None, key)?,
            (_, [range, key, value, rest @ .., body]) if let Some(kind) = loop_with_two_names(name) => {
                self.bind(kind, range, &[key, value], rest.first().copied(), body)?
            }
            _ if functions::exists(name) => Term::Call {
                name: name.to_owned(),
                is_method: target.is_some(),
                arguments: arguments.iter().map(|argument| self.term(argument)).collect::<Outcome<_>>()?,
            },
            _ => return Err(format!("undeclared reference to '{name}'")),
        })
    }

    /// The parser spells the standard macros out as folds; this reads them back.
    fn comprehension(&mut self, fold: &ComprehensionExpr) -> Outcome {
        let name = &IdedExpr { id: 0, expr: Expr::Ident(fold.iter_var.clone()) };
        let (kind, filter, body) = match (&fold.accu_init.expr, arguments_of(&fold.loop_step)) {
            (Expr::Literal(LiteralValue::Boolean(start)), [_, body]) => {
                (if *start.inner() { LoopKind::All } else { LoopKind::Exists }, None, Some(body))
            }
            (Expr::Literal(_), [body, _, _]) => (LoopKind::ExistsOne, None, Some(body)),
            (_, [filter, append, _]) => (LoopKind::List, Some(filter), appended(append)),
            _ => (LoopKind::List, None, appended(&fold.loop_step)),
        };
        self.bind(kind, &fold.iter_range, &[name], filter, body.ok_or("unknown macro")?)
    }

    fn bind(
        &mut self,
        kind: LoopKind,
        range: &IdedExpr,
        names: &[&IdedExpr],
        filter: Option<&IdedExpr>,
        body: &IdedExpr,
    ) -> Outcome {
        let range = self.term(range)?;
        let names = names.iter().map(|name| match &name.expr {
            Expr::Ident(name) => Ok(name.clone()),
            _ => Err("argument must be a simple name".to_owned()),
        });
        let names = names.collect::<Outcome<Vec<_>>>()?;
        let outer = self.names.len();
        self.names.extend_from_slice(&names);
        let (filter, body) = (filter.map(|filter| self.term(filter)).transpose()?, self.term(body)?);
        self.names.truncate(outer);
        Ok(Term::Loop(Box::new(Loop { kind, range, names, filter, body })))
    }
}

fn loop_with_two_names(name: &str) -> Option<LoopKind> {
    Some(match name {
        "all" => LoopKind::All,
        "exists" => LoopKind::Exists,
        "existsOne" | "exists_one" => LoopKind::ExistsOne,
        "transformList" => LoopKind::List,
        "transformMap" => LoopKind::MapValues,
        "transformMapEntry" => LoopKind::MapEntries,
        _ => return None,
    })
}

fn arguments_of(expression: &IdedExpr) -> &[IdedExpr] {
    if let Expr::Call(call) = &expression.expr { &call.args } else { &[] }
}

/// The `item` of `result + [item]`.
fn appended(step: &IdedExpr) -> Option<&IdedExpr> {
    if let Expr::List(list) = &arguments_of(step).last()?.expr { list.elements.first() } else { None }
}

/// `a`, `a.b` or `a.b.c`.
fn dotted_name(mut expression: &IdedExpr) -> Option<String> {
    let mut suffix = String::new();
    for _ in 0..3 {
        match &expression.expr {
            Expr::Ident(name) => return Some(format!("{name}{suffix}")),
            Expr::Select(select) if !select.test => {
                suffix = format!(".{}{suffix}", select.field);
                expression = &select.operand;
            }
            _ => break,
        }
    }
    None
}

fn datum(literal: &LiteralValue) -> Datum {
    match literal {
        LiteralValue::Boolean(flag) => Datum::Bool(*flag.inner()),
        LiteralValue::Bytes(bytes) => Datum::Bytes(Arc::new(bytes.inner().to_vec())),
        LiteralValue::Double(number) => Datum::Float(*number.inner()),
        LiteralValue::Int(number) => Datum::Int(*number.inner()),
        LiteralValue::Null => Datum::Null,
        LiteralValue::String(text) => text.inner().into(),
        LiteralValue::UInt(number) => Datum::UInt(*number.inner()),
    }
}

fn no_messages() -> String {
    "message literals are not supported".into()
}
