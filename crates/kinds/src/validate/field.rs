//! The vocabulary of validation: a cursor that knows its path and reports what is wrong there.
//!
//! A rule passes on an absent value unless it says otherwise, so `field.required().is(label)` gives one error at most.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::fmt::{Display, Write};
use std::sync::LazyLock;

use muster_model::{FieldError, Problem, Quantity};
use serde_json::Value;

use crate::json::{NULL, Read, same};
use crate::syntax::Syntax;

/// These bound the size of a refusal, whatever the size of the request.
const MOST_ERRORS: usize = 1000;
const MOST_ERRORS_THAT_QUOTE_A_TREE: usize = 16;
const LONGEST_QUOTED_TEXT: usize = 1024;

const ROOT: usize = usize::MAX;

#[derive(Clone, Copy)]
enum Step<'a> {
    Name(&'a str),
    Key(&'a str),
    Index(usize),
}

pub struct Report<'a> {
    /// Each step taken, after the index of the one before it. Paths are spelled out only for errors.
    steps: RefCell<Vec<(usize, Step<'a>)>>,
    errors: RefCell<Vec<FieldError>>,
    updating: bool,
}

/// Runs `rules` over an object, and gives what they found.
pub fn inspect(new: &Value, old: Option<&Value>, rules: impl FnOnce(Field)) -> Vec<FieldError> {
    let report = Report { steps: Vec::with_capacity(256).into(), errors: RefCell::default(), updating: old.is_some() };
    rules(Field { value: new, old: old.unwrap_or(&NULL), step: ROOT, report: &report });
    report.errors.take()
}

#[derive(Clone, Copy)]
pub struct Field<'a> {
    pub value: &'a Value,
    /// What was at the same place before an update. Within a list, it is the item of the same index.
    pub old: &'a Value,
    step: usize,
    report: &'a Report<'a>,
}

/// Moving and reading.
impl<'a> Field<'a> {
    fn step(self, step: Step<'a>, value: &'a Value, old: &'a Value) -> Self {
        let mut steps = self.report.steps.borrow_mut();
        steps.push((self.step, step));
        Self { value, old, step: steps.len() - 1, report: self.report }
    }

    /// Follows a dotted path.
    pub fn at(self, path: &'a str) -> Self {
        self.step(Step::Name(path), self.value.at(path), self.old.at(path))
    }

    /// A map's entry, written `[key]`.
    pub fn key(self, key: &'a str) -> Self {
        self.step(Step::Key(key), &self.value[key], &self.old[key])
    }

    pub fn item(self, index: usize) -> Self {
        self.step(Step::Index(index), &self.value[index], &self.old[index])
    }

    pub fn items(self) -> impl Iterator<Item = Self> {
        (0..self.len()).map(move |index| self.item(index))
    }

    pub fn entries(self) -> impl Iterator<Item = (&'a str, Self)> {
        self.value.entries().map(move |(key, value)| (key, self.step(Step::Key(key), value, &self.old[key])))
    }

    /// Another field's value under this path, for the places where Kubernetes reports a fault away from its field.
    pub fn holding(self, other: Self) -> Self {
        Self { step: self.step, ..other }
    }

    /// The child `key`, reported as if it were named `name`.
    pub fn renamed(self, key: &'a str, name: &'a str) -> Self {
        self.step(Step::Name(name), self.value.at(key), self.old.at(key))
    }

    /// The same value, reported under a path that starts at the top.
    pub fn reported_at(self, path: &'a str) -> Self {
        Self { step: ROOT, ..self }.step(Step::Name(path), self.value, self.old)
    }

    /// An absent string is checked as an empty one.
    pub fn or_empty(self) -> Self {
        static EMPTY: LazyLock<Value> = LazyLock::new(|| "".into());
        if self.is_set() { self } else { Self { value: &EMPTY, ..self } }
    }

    /// An empty value is checked as an absent one.
    pub fn optional(self) -> Self {
        if self.is_blank() { Self { value: &NULL, ..self } } else { self }
    }

    pub fn present(self) -> Option<Self> {
        self.is_set().then_some(self)
    }

    pub fn if_set(self, rules: impl FnOnce(Self)) {
        if self.is_set() {
            rules(self);
        }
    }

    pub fn is_set(self) -> bool {
        !self.value.is_null()
    }

    pub fn is_blank(self) -> bool {
        self.value.is_blank()
    }

    pub fn is_true(self) -> bool {
        self.value == true
    }

    pub fn has(self, path: &str) -> bool {
        !self.value.at(path).is_null()
    }

    pub fn text(self) -> &'a str {
        self.value.text()
    }

    pub fn int(self) -> i64 {
        self.value.int()
    }

    pub fn len(self) -> usize {
        self.value.list().len()
    }

    pub fn is_update(self) -> bool {
        self.report.updating
    }

    pub fn has_changed(self) -> bool {
        self.is_update() && !same(self.value, self.old)
    }

    /// Whether `rules` found nothing wrong.
    pub fn passes(self, rules: impl FnOnce(Self)) -> bool {
        let before = self.report.errors.borrow().len();
        rules(self);
        self.report.errors.borrow().len() == before
    }
}

/// Reporting.
impl Field<'_> {
    pub fn path(self) -> String {
        let steps = self.report.steps.borrow();
        let trail: Vec<_> = std::iter::successors(steps.get(self.step), |(before, _)| steps.get(*before)).collect();
        let mut path = String::new();
        for (_, step) in trail.into_iter().rev() {
            let _ = match step {
                Step::Name(name) if path.is_empty() => path.write_str(name),
                Step::Name(name) => write!(path, ".{name}"),
                Step::Key(key) => write!(path, "[{}]", shortened(key)),
                Step::Index(index) => write!(path, "[{index}]"),
            };
        }
        path
    }

    pub fn add(self, errors: Vec<FieldError>) {
        let mut all = self.report.errors.borrow_mut();
        all.extend(errors);
        all.truncate(MOST_ERRORS);
    }

    #[cold]
    pub fn report(self, problem: Problem, detail: impl Display) {
        let mut errors = self.report.errors.borrow_mut();
        if errors.len() < MOST_ERRORS {
            errors.push(FieldError::new(self.path(), problem, shortened(&detail.to_string())));
        }
    }

    fn quoted(self) -> Value {
        let many = self.report.errors.borrow().len() >= MOST_ERRORS_THAT_QUOTE_A_TREE;
        match self.value {
            Value::String(text) => shortened(text).into(),
            Value::Array(_) | Value::Object(_) if many => "...".into(),
            other => other.clone(),
        }
    }

    pub fn invalid(self, detail: impl Display) {
        self.report(Problem::Invalid(self.quoted()), detail);
    }

    pub fn missing(self, detail: impl Display) {
        self.report(Problem::Required, detail);
    }

    pub fn refuse(self, detail: impl Display) {
        self.report(Problem::Forbidden, detail);
    }

    pub fn duplicate(self) {
        self.report(Problem::Duplicate(self.quoted()), "");
    }

    pub fn not_found(self) {
        self.report(Problem::NotFound(self.quoted()), "");
    }

    pub fn unsupported(self, supported: &[&str]) {
        let listed: Vec<_> = supported.iter().map(|value| format!("{value:?}")).collect();
        self.report(Problem::NotSupported(self.quoted()), format_args!("supported values: {}", listed.join(", ")));
    }

    pub fn too_long(self, most: usize) {
        self.report(Problem::TooLong, format_args!("may not be more than {most} bytes"));
    }
}

fn shortened(text: &str) -> &str {
    &text[..text.floor_char_boundary(LONGEST_QUOTED_TEXT)]
}

/// Rules.
impl<'a> Field<'a> {
    /// Applies to an absent value too.
    pub fn must(self, holds: bool, detail: impl Display) -> Self {
        if !holds {
            self.invalid(detail);
        }
        self
    }

    fn must_if_set(self, holds: bool, detail: impl Display) -> Self {
        self.must(holds || !self.is_set(), detail)
    }

    /// Neither absent nor empty.
    pub fn required(self) -> Self {
        if self.is_blank() {
            self.missing("");
        }
        self.optional()
    }

    /// Not absent, though perhaps empty.
    pub fn needed(self) -> Self {
        if !self.is_set() {
            self.missing("");
        }
        self
    }

    pub fn requires(self, keys: &[&'a str]) -> Self {
        for key in keys.iter().filter(|_| self.is_set()) {
            self.at(key).required();
        }
        self
    }

    pub fn forbidden(self, detail: impl Display) {
        if self.is_set() {
            self.refuse(detail);
        }
    }

    pub fn is(self, syntax: Syntax) -> Self {
        if let Some(text) = self.value.as_str() {
            self.check_text(text, syntax);
        }
        self
    }

    /// Checks a text that belongs here without being the value, such as a map's key.
    pub fn check_text(self, text: &str, syntax: Syntax) {
        if let Some(why) = syntax(text) {
            self.report(Problem::Invalid(shortened(text).into()), why);
        }
    }

    pub fn each_is(self, syntax: Syntax) -> Self {
        for item in self.items() {
            item.is(syntax);
        }
        self
    }

    pub fn one_of(self, supported: &[&str]) -> Self {
        if self.is_set() && !supported.contains(&self.text()) {
            self.unsupported(supported);
        }
        self
    }

    pub fn each_one_of(self, supported: &[&str]) -> Self {
        for item in self.items() {
            item.one_of(supported);
        }
        self
    }

    pub fn at_least(self, least: i64) -> Self {
        self.must_if_set(self.int() >= least, format_args!("must be greater than or equal to {least}"))
    }

    pub fn between(self, least: i64, most: i64) -> Self {
        let within = (least..=most).contains(&self.int());
        self.must_if_set(within, format_args!("must be between {least} and {most}, inclusive"))
    }

    pub fn port(self) -> Self {
        self.between(1, 65_535)
    }

    pub fn not_negative_amount(self) -> Self {
        self.must(!self.text().starts_with('-'), "must be greater than or equal to 0")
    }

    pub fn positive_amount(self) -> Self {
        self.must_if_set(self.value.quantity() > Some(Quantity::ZERO), "must be greater than zero")
    }

    pub fn at_most_bytes(self, most: usize) -> Self {
        if self.text().len() > most {
            self.too_long(most);
        }
        self
    }

    pub fn at_most_items(self, most: usize) -> Self {
        if self.len() > most {
            self.report(Problem::TooMany(self.len()), format_args!("must have at most {most} items"));
        }
        self
    }

    /// No two items have the same text at `key`, or are the same text if `key` is empty.
    pub fn unique(self, key: &'a str) -> Self {
        let mut seen = BTreeSet::new();
        for item in self.items().take(if self.len() > 1 { usize::MAX } else { 0 }) {
            let field = if key.is_empty() { item } else { item.at(key) };
            if !field.is_blank() && !seen.insert(field.text()) {
                field.duplicate();
            }
        }
        self
    }

    /// The first of `keys` that is set; any later one is refused.
    pub fn first_of(self, keys: &[&'a str], what: &str) -> Option<(&'a str, Self)> {
        let mut set = keys.iter().filter(|key| self.has(key)).map(|key| (*key, self.at(key)));
        let first = set.next();
        set.for_each(|(_, extra)| extra.refuse(format_args!("may not specify more than 1 {what}")));
        first
    }

    pub fn immutable(self) -> Self {
        self.must(!self.has_changed(), "field is immutable")
    }

    /// As [`Self::immutable`], where Kubernetes says `Forbidden`.
    pub fn frozen(self, detail: impl Display) -> Self {
        if self.has_changed() {
            self.refuse(detail);
        }
        self
    }
}
