//! From source to terms, with every name and function checked.

use super::scan::{Parsed, Scanner};
use super::term::{Access, Loop, LoopKind, Term};
use super::{Datum, functions};
use crate::pattern::Pattern;

/// Bounds both brackets within brackets and chains like `1 + 1 + 1`.
const MAX_NESTING: usize = 100;
/// From the loosest to the tightest; a sign comes before any that it starts with.
const BINARY_OPERATORS: [&[&str]; 3] = [&["==", "!=", "<=", ">=", "<", ">", "in"], &["+", "-"], &["*", "/", "%"]];

pub(super) fn parse(source: &str, names: &[&str]) -> Parsed<Term> {
    let mut parser = Parser { text: Scanner { rest: source }, names: names.to_vec(), depth: 0 };
    let term = parser.expression().and_then(|term| match parser.text.is_at_end() {
        true => Ok(term),
        false => Err("Syntax error: expected an operator".into()),
    });
    term.map_err(|why| {
        let mut lines = source[..source.len() - parser.text.rest.len()].split('\n');
        let (line, column) = (lines.clone().count(), lines.next_back().map_or(0, |line| line.chars().count()) + 1);
        format!("ERROR: <input>:{line}:{column}: {why}")
    })
}

struct Parser<'a> {
    text: Scanner<'a>,
    names: Vec<&'a str>,
    depth: usize,
}

fn too_deep() -> String {
    format!("the expression nests deeper than {MAX_NESTING} levels")
}

/// For each link of a chain, which deepens the term without deepening the parser.
fn bounded(term: Term) -> Parsed<Term> {
    if term.height() > MAX_NESTING { Err(too_deep()) } else { Ok(term) }
}

fn operator(sign: &str, arguments: Vec<Term>) -> Parsed<Term> {
    bounded(Term::Call { name: sign.to_owned(), is_method: false, arguments })
}

impl<'a> Parser<'a> {
    fn expression(&mut self) -> Parsed<Term> {
        if self.depth == MAX_NESTING {
            return Err(too_deep());
        }
        self.depth += 1;
        let mut term = self.logic(true)?;
        if self.text.eat("?") {
            let then = self.logic(true)?;
            self.text.expect(":")?;
            term = Term::Conditional(Box::new([term, then, self.expression()?]));
        }
        self.depth -= 1;
        Ok(term)
    }

    fn logic(&mut self, is_or: bool) -> Parsed<Term> {
        let mut operands = Vec::new();
        while operands.is_empty() || self.text.eat(if is_or { "||" } else { "&&" }) {
            operands.push(if is_or { self.logic(false) } else { self.binary(&BINARY_OPERATORS) }?);
        }
        Ok(if operands.len() == 1 { operands.remove(0) } else { Term::Logic { deciding: is_or, operands } })
    }

    fn binary(&mut self, levels: &[&[&str]]) -> Parsed<Term> {
        let [signs, tighter @ ..] = levels else { return self.unary() };
        let mut term = self.binary(tighter)?;
        while let Some(sign) = signs.iter().find(|sign| self.text.eat(sign)) {
            term = operator(sign, vec![term, self.binary(tighter)?])?;
        }
        Ok(term)
    }

    fn unary(&mut self) -> Parsed<Term> {
        let mut signs = Vec::new();
        let operand = loop {
            // A number takes its own sign: the least integer has no positive counterpart.
            if let Some(literal) = self.text.literal()? {
                break Term::Literal(literal);
            }
            match ["!", "-"].into_iter().find(|sign| self.text.eat(sign)) {
                Some(sign) => signs.push(sign),
                None => break self.primary()?,
            }
        };
        let operand = self.members(operand)?;
        signs.into_iter().rev().try_fold(operand, |term, sign| operator(sign, vec![term]))
    }

    fn access(&mut self) -> Access {
        if self.text.eat("?") { Access::Optional } else { Access::Plain }
    }

    fn members(&mut self, mut term: Term) -> Parsed<Term> {
        loop {
            term = bounded(if self.text.eat(".") {
                let (access, name) = (self.access(), self.text.name()?);
                if access == Access::Plain && self.text.eat("(") {
                    self.method(term, name)?
                } else {
                    Term::Select(Box::new(term), name.to_owned(), access)
                }
            } else if self.text.eat("[") {
                let (access, key) = (self.access(), self.expression()?);
                self.text.expect("]")?;
                Term::Index(Box::new([term, key]), access)
            } else {
                return Ok(term);
            })?;
        }
    }

    /// Items with commas between them, up to and including the closing sign.
    fn until<T>(&mut self, closing: &str, item: impl Fn(&mut Self) -> Parsed<T>) -> Parsed<Vec<T>> {
        let mut items = Vec::new();
        while !self.text.eat(closing) {
            items.push(item(self)?);
            if !self.text.eat(",") {
                self.text.expect(closing)?;
                break;
            }
        }
        Ok(items)
    }

    fn primary(&mut self) -> Parsed<Term> {
        if self.text.eat("(") {
            let term = self.expression()?;
            self.text.expect(")").map(|()| term)
        } else if self.text.eat("[") {
            let item = |parser: &mut Self| {
                let access = parser.access();
                Ok((parser.expression()?, access))
            };
            self.until("]", item).map(Term::List)
        } else if self.text.eat("{") {
            let entry = |parser: &mut Self| {
                let (access, key) = (parser.access(), parser.expression()?);
                parser.text.expect(":")?;
                Ok(([key, parser.expression()?], access))
            };
            self.until("}", entry).map(Term::Map)
        } else {
            self.named()
        }
    }

    /// A variable, a type or a function. Of `a`, `a.b` and `a.b.c`, the longest that is known counts.
    fn named(&mut self) -> Parsed<Term> {
        let first = self.text.name()?;
        let (mut readings, mut ahead) = (vec![(first.to_owned(), self.text)], self.text);
        while readings.len() < 3
            && ahead.eat(".")
            && let Ok(part) = ahead.name()
        {
            readings.push((format!("{}.{part}", readings[readings.len() - 1].0), ahead));
        }
        for (name, after) in readings.into_iter().rev() {
            let mut inside = after;
            if inside.eat("(") {
                let is_method_of_variable = name != first && self.names.contains(&first);
                if !is_method_of_variable && (name == first || name == "cel.bind" || functions::exists(&name)) {
                    self.text = inside;
                    return self.function(&name);
                }
            } else if self.names.contains(&name.as_str()) {
                self.text = after;
                return Ok(Term::Name(name));
            } else if let Some(named_type) = functions::named_type(&name) {
                self.text = after;
                return Ok(Term::Literal(named_type));
            }
        }
        Err(format!("undeclared reference to '{first}'"))
    }

    fn function(&mut self, name: &str) -> Parsed<Term> {
        match name {
            "has" => match <[Term; 1]>::try_from(self.until(")", Self::expression)?) {
                Ok([Term::Select(operand, field, Access::Plain)]) => Ok(Term::Select(operand, field, Access::Test)),
                Ok([Term::Name(name)]) if name.contains('.') => Ok(Term::Literal(true.into())),
                _ => Err("invalid argument to has() macro".into()),
            },
            "cel.bind" => {
                let names = self.loop_names(1);
                let value = self.expression()?;
                self.text.expect(",")?;
                self.loop_body(LoopKind::Bind, value, names, 1..=1)
            }
            _ => self.call(name, None),
        }
    }

    fn method(&mut self, receiver: Term, name: &str) -> Parsed<Term> {
        let (kind, most_names, arguments) = match name {
            "all" => (LoopKind::All, 2, 1..=1),
            "exists" => (LoopKind::Exists, 2, 1..=1),
            "exists_one" | "existsOne" => (LoopKind::ExistsOne, 2, 1..=1),
            "filter" => (LoopKind::Filter, 1, 1..=1),
            "map" => (LoopKind::List, 1, 1..=2),
            "transformList" => (LoopKind::List, 2, 1..=2),
            "transformMap" => (LoopKind::MapValues, 2, 1..=2),
            "transformMapEntry" => (LoopKind::MapEntries, 2, 1..=2),
            "sortBy" => (LoopKind::SortBy, 1, 1..=1),
            "optMap" => (LoopKind::OptionalMap, 1, 1..=1),
            "optFlatMap" => (LoopKind::OptionalFlatMap, 1, 1..=1),
            _ => return self.call(name, Some(receiver)),
        };
        let names = self.loop_names(most_names);
        self.loop_body(kind, receiver, names, arguments)
    }

    fn loop_names(&mut self, most: usize) -> Vec<&'a str> {
        let (mut names, mut ahead) = (Vec::new(), self.text);
        while names.len() < most
            && let Ok(name) = ahead.name()
            && ahead.eat(",")
        {
            names.push(name);
            self.text = ahead;
        }
        names
    }

    /// Reads the arguments that see `names`: the body, and perhaps a filter before it.
    fn loop_body(
        &mut self,
        kind: LoopKind,
        range: Term,
        names: Vec<&'a str>,
        count: std::ops::RangeInclusive<usize>,
    ) -> Parsed<Term> {
        let outer = self.names.len();
        self.names.extend(&names);
        let mut arguments = self.until(")", Self::expression)?;
        self.names.truncate(outer);
        let is_well_formed = !names.is_empty() && count.contains(&arguments.len());
        let body =
            arguments.pop().filter(|_| is_well_formed).ok_or("a macro takes a simple name and then an expression")?;
        let names = names.into_iter().map(str::to_owned).collect();
        Ok(Term::Loop(Box::new(Loop { kind, range, names, filter: arguments.pop(), body })))
    }

    fn call(&mut self, name: &str, receiver: Option<Term>) -> Parsed<Term> {
        if !functions::exists(name) {
            return Err(format!("undeclared reference to '{name}'"));
        }
        let is_method = receiver.is_some();
        let mut arguments: Vec<_> = receiver.into_iter().chain(self.until(")", Self::expression)?).collect();
        if let ("matches" | "find" | "findAll", [_, Term::Literal(Datum::String(pattern))]) = (name, &*arguments) {
            let pattern = Pattern::new(pattern)?;
            return Ok(Term::Search(name.to_owned(), Box::new(arguments.remove(0)), pattern));
        }
        Ok(Term::Call { name: name.to_owned(), is_method, arguments })
    }
}
