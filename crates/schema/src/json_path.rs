//! The JSONPath of a CRD's printer columns, such as `.status.conditions[?(@.type=="Ready")].status`.

use std::cmp::Ordering;

use serde_json::Value;

use crate::json;

const MAX_LENGTH: usize = 1024;
/// How many values one step may select; unions and `..` would otherwise multiply them without bound.
const MAX_SELECTED: usize = 10_000;

#[derive(Clone, Debug, PartialEq)]
pub struct JsonPath(Vec<Step>);

#[derive(Clone, Debug, PartialEq)]
enum Step {
    Field(String),
    Children,
    /// The value and everything in it.
    Descendants,
    Index(i64),
    Slice {
        start: Option<i64>,
        end: Option<i64>,
        stride: usize,
    },
    Union(Vec<Step>),
    /// Keeps the items in which the path exists and passes the comparison.
    Filter(JsonPath, Option<(&'static [Ordering], Operand)>),
}

#[derive(Clone, Debug, PartialEq)]
enum Operand {
    Literal(Value),
    Path(JsonPath),
}

const COMPARISONS: [(&str, &[Ordering]); 6] = [
    ("==", &[Ordering::Equal]),
    ("!=", &[Ordering::Less, Ordering::Greater]),
    ("<=", &[Ordering::Less, Ordering::Equal]),
    (">=", &[Ordering::Greater, Ordering::Equal]),
    ("<", &[Ordering::Less]),
    (">", &[Ordering::Greater]),
];

impl JsonPath {
    pub fn parse(text: &str) -> Result<Self, String> {
        if text.len() > MAX_LENGTH {
            return Err(format!("a JSONPath may not be more than {MAX_LENGTH} bytes"));
        }
        let text = text.trim();
        let mut parser = Parser { rest: text.strip_prefix('$').unwrap_or(text), in_filter: false };
        let path = parser.path()?;
        if parser.rest.is_empty() { Ok(path) } else { Err(format!("unexpected {:?} in JSONPath", parser.rest)) }
    }

    /// Every value that the path selects, in order.
    pub fn find<'a>(&self, root: &'a Value) -> Vec<&'a Value> {
        self.0.iter().fold(vec![root], |values, step| {
            let mut selected = Vec::new();
            for value in values {
                if selected.len() < MAX_SELECTED {
                    step.select(value, &mut selected);
                }
            }
            selected
        })
    }

    pub fn first<'a>(&self, root: &'a Value) -> Option<&'a Value> {
        self.find(root).first().copied()
    }
}

impl Step {
    fn select<'a>(&self, value: &'a Value, selected: &mut Vec<&'a Value>) {
        let items = json::items(value);
        let children = || items.iter().chain(json::entries(value).map(|(_, child)| child));
        // -1 is the last item.
        let place = |index: i64| if index < 0 { index.saturating_add(items.len() as i64) } else { index };
        match self {
            Self::Field(name) => selected.extend(value.get(name)),
            Self::Children => selected.extend(children()),
            Self::Descendants => {
                selected.push(value);
                children().for_each(|child| self.select(child, selected));
            }
            Self::Index(index) => selected.extend(usize::try_from(place(*index)).ok().and_then(|at| items.get(at))),
            Self::Slice { start, end, stride } => {
                let bound = |index: i64| usize::try_from(place(index)).unwrap_or(0);
                let range = items.iter().take(end.map_or(items.len(), bound)).skip(start.map_or(0, bound));
                selected.extend(range.step_by(*stride));
            }
            Self::Union(steps) => {
                for step in steps {
                    if selected.len() < MAX_SELECTED {
                        step.select(value, selected);
                    }
                }
            }
            Self::Filter(path, comparison) => selected.extend(items.iter().filter(|item| {
                path.first(item).is_some_and(|left| {
                    comparison.as_ref().is_none_or(|(accepted, operand)| {
                        let right = match operand {
                            Operand::Literal(literal) => Some(literal),
                            Operand::Path(path) => path.first(item),
                        };
                        right.and_then(|right| compare(left, right)).is_some_and(|order| accepted.contains(&order))
                    })
                })
            })),
        }
    }
}

fn compare(left: &Value, right: &Value) -> Option<Ordering> {
    match (left, right) {
        (Value::String(left), Value::String(right)) => Some(left.cmp(right)),
        (Value::Bool(left), Value::Bool(right)) => Some(left.cmp(right)),
        _ => left.as_f64()?.partial_cmp(&right.as_f64()?),
    }
}

struct Parser<'a> {
    rest: &'a str,
    in_filter: bool,
}

impl Parser<'_> {
    fn eat(&mut self, token: &str) -> bool {
        self.rest.trim_start().strip_prefix(token).map(|rest| self.rest = rest).is_some()
    }

    fn expect(&mut self, token: &str) -> Result<(), String> {
        if self.eat(token) { Ok(()) } else { Err(format!("expected {token:?} at {:?} in JSONPath", self.rest)) }
    }

    fn path(&mut self) -> Result<JsonPath, String> {
        let mut steps = Vec::new();
        loop {
            if self.eat("[") {
                steps.push(self.brackets()?);
                self.expect("]")?;
            } else if self.eat("..") {
                steps.push(Step::Descendants);
                steps.extend(self.name());
            } else if self.eat(".") {
                steps.extend(self.name());
            } else {
                return Ok(JsonPath(steps));
            }
        }
    }

    fn name(&mut self) -> Option<Step> {
        let mut name = String::new();
        let mut characters = self.rest.chars();
        while let Some(character) = characters.next().filter(|next| !" .,[]()=!<>".contains(*next)) {
            name.extend(if character == '\\' { characters.next() } else { Some(character) });
            self.rest = characters.as_str();
        }
        match name.as_str() {
            "" => None,
            "*" => Some(Step::Children),
            _ => Some(Step::Field(name)),
        }
    }

    fn quoted(&mut self) -> Result<Option<String>, String> {
        let Some(quote) = ["'", "\""].into_iter().find(|quote| self.eat(quote)) else { return Ok(None) };
        let (text, rest) = self.rest.split_once(quote).ok_or("unterminated quoted string in JSONPath")?;
        self.rest = rest;
        Ok(Some(text.replace("\\.", ".")))
    }

    fn integer(&mut self) -> Option<i64> {
        let rest = self.rest.trim_start();
        let end = rest.find(|next: char| next != '-' && !next.is_ascii_digit()).unwrap_or(rest.len());
        rest[..end].parse().ok().inspect(|_| self.rest = &rest[end..])
    }

    fn brackets(&mut self) -> Result<Step, String> {
        if self.eat("?(") {
            return self.filter();
        }
        let mut steps = vec![self.selector()?];
        while self.eat(",") {
            steps.push(self.selector()?);
        }
        Ok(Step::Union(steps))
    }

    fn selector(&mut self) -> Result<Step, String> {
        if self.eat("*") {
            return Ok(Step::Children);
        }
        if let Some(name) = self.quoted()? {
            return Ok(Step::Field(name));
        }
        let start = self.integer();
        if !self.eat(":") {
            return start.map(Step::Index).ok_or_else(|| format!("invalid array index at {:?} in JSONPath", self.rest));
        }
        let end = self.integer();
        let stride = if self.eat(":") { self.integer().unwrap_or(1) } else { 1 };
        let stride = usize::try_from(stride).ok().filter(|stride| *stride > 0).ok_or("step must be > 0")?;
        Ok(Step::Slice { start, end, stride })
    }

    fn filter(&mut self) -> Result<Step, String> {
        if std::mem::replace(&mut self.in_filter, true) {
            return Err("filters cannot be nested in JSONPath".into());
        }
        self.expect("@")?;
        let path = self.path()?;
        let comparison = match COMPARISONS.into_iter().find(|(sign, _)| self.eat(sign)) {
            Some((_, accepted)) => Some((accepted, self.operand()?)),
            None => None,
        };
        self.expect(")")?;
        self.in_filter = false;
        Ok(Step::Filter(path, comparison))
    }

    fn operand(&mut self) -> Result<Operand, String> {
        if self.eat("@") {
            return self.path().map(Operand::Path);
        }
        if let Some(text) = self.quoted()? {
            return Ok(Operand::Literal(text.into()));
        }
        let (literal, rest) = self.rest.split_at(self.rest.find(')').unwrap_or(0));
        self.rest = rest;
        crate::decode::json(literal)
            .map(Operand::Literal)
            .map_err(|_| format!("cannot compare with {literal:?} in JSONPath"))
    }
}
