//! YAML as kubectl reads it: `yes` is true, `0644` is octal, and the last of two equal keys wins.

use serde_json::Value;
use serde_saphyr::budget::EnforcingPolicy;
use serde_saphyr::granit_parser::{Event, Parser};
use serde_saphyr::{Budget, DuplicateKeyPolicy, NonFiniteFloatPolicy, Options, Spanned};

use super::Decoded;
use crate::{MAX_BODY_BYTES, MAX_DEPTH};

/// How many nodes the aliases of one document may stand for.
const MAX_ALIASED_EVENTS: usize = 200_000;

/// One object of a manifest file.
#[derive(Clone, Debug, PartialEq)]
pub struct Document {
    pub value: Value,
    /// Where it starts, counted from 1.
    pub line: usize,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{file}:{line}: {message}")]
pub struct Error {
    pub file: String,
    pub line: usize,
    pub message: String,
}

fn options() -> Options {
    let mut budget = Budget::default();
    budget.max_depth = MAX_DEPTH;
    budget.max_total_scalar_bytes = 4 * MAX_BODY_BYTES;
    // Many aliases of one small anchor are usual; what they add up to is bounded below.
    budget.enforce_alias_anchor_ratio = false;
    let mut options = Options::default();
    options.budget = Some(budget);
    options.budget_scope = EnforcingPolicy::PerDocument;
    options.alias_limits.max_total_replayed_events = MAX_ALIASED_EVENTS;
    options.legacy_octal_numbers = true;
    options.duplicate_keys = DuplicateKeyPolicy::LastWins;
    options.non_finite_float_policy = NonFiniteFloatPolicy::Reject;
    // A snippet would quote the document, which may be a Secret.
    options.with_snippet = false;
    options
}

pub(super) fn single(bytes: &[u8]) -> Result<Decoded<Value>, serde_saphyr::Error> {
    serde_saphyr::from_slice_with_options(bytes, options())
}

/// The objects in a YAML or JSON file, with each `List` replaced by its items.
pub fn documents(file_name: &str, bytes: &[u8]) -> Result<Vec<Document>, Error> {
    let error = |line: usize, message: String| Error { file: file_name.to_owned(), line, message };
    let text = str::from_utf8(bytes).map_err(|why| {
        let line = 1 + bytes[..why.valid_up_to()].iter().filter(|&&byte| byte == b'\n').count();
        error(line, "the file is not UTF-8 text".into())
    })?;
    let parsed: Vec<Spanned<Decoded<Value>>> = serde_saphyr::from_str_multiple_with_options(text, options())
        .map_err(|why| error(why.location().map_or(1, |at| at.line() as usize), why.to_string()))?;

    let mut documents = Vec::new();
    let mut pending: Vec<_> = parsed
        .into_iter()
        .rev()
        .map(|it| Document { line: it.referenced.line() as usize, value: it.value.value })
        .collect();
    let mut outline = None;
    while let Some(Document { mut value, line }) = pending.pop() {
        if !value.is_object() {
            let found = crate::json::type_name(&value);
            return Err(error(line, format!("expected an object with apiVersion and kind, found {found}")));
        }
        let is_list = value["kind"] == "List"
            || (crate::json::text(&value["kind"]).ends_with("List") && value["items"].is_array());
        if !is_list {
            documents.push(Document { value, line });
        } else if let Value::Array(items) = value["items"].take() {
            let list =
                outline.get_or_insert_with(|| Outline::of(text)).object_at(line).and_then(|it| it.child("items"));
            for (index, value) in items.into_iter().enumerate().rev() {
                let item = list.and_then(|list| list.children.get(index));
                pending.push(Document { value, line: item.map_or(line, |item| item.line) });
            }
        }
    }
    Ok(documents)
}

/// The line of a field such as `spec.containers[0].image` in the document that starts at `document_line`.
/// For a field that the file leaves out, it is the line of the nearest one around it.
pub fn line_of(bytes: &[u8], document_line: usize, field_path: &str) -> usize {
    let outline = Outline::of(str::from_utf8(bytes).unwrap_or_default());
    let Some(mut at) = outline.object_at(document_line) else { return document_line };
    let mut rest = field_path;
    while !rest.is_empty() {
        let (step, after) = match rest.strip_prefix('[') {
            Some(inside) => inside.split_once(']').unwrap_or((inside, "")),
            None => rest.split_at(rest.find(['.', '[']).unwrap_or(rest.len())),
        };
        let Some(child) = at.child(step) else { break };
        (at, rest) = (child, after.trim_start_matches('.'));
    }
    at.line
}

/// The lines on which a file's keys and items stand.
#[derive(Default)]
struct Outline {
    /// A key, or an index in a list.
    name: String,
    line: usize,
    is_object: bool,
    children: Vec<Outline>,
}

impl Outline {
    fn of(text: &str) -> Self {
        let mut open = vec![Self::default()];
        let mut key: Option<(String, usize)> = None;
        for (event, span) in Parser::new_from_str(text.trim_start_matches('\u{feff}')).map_while(Result::ok) {
            let depth = open.len();
            let Some(parent) = open.last_mut().filter(|_| depth <= MAX_DEPTH + 1) else { break };
            let line = span.start.line();
            match event {
                Event::Scalar { value, .. } if parent.is_object && key.is_none() => {
                    key = Some((value.into_owned(), line))
                }
                Event::Scalar { .. }
                | Event::Alias { .. }
                | Event::MappingStart { .. }
                | Event::SequenceStart { .. } => {
                    let (name, line) = key.take().unwrap_or_else(|| (parent.children.len().to_string(), line));
                    let is_object = matches!(event, Event::MappingStart { .. });
                    let node = Self { name, line, is_object, children: Vec::new() };
                    if is_object || matches!(event, Event::SequenceStart { .. }) {
                        open.push(node);
                    } else {
                        parent.children.push(node);
                    }
                }
                Event::MappingEnd { .. } | Event::SequenceEnd { .. } => {
                    if let (Some(closed), Some(parent)) = (open.pop(), open.last_mut()) {
                        parent.children.push(closed);
                    }
                }
                _ => {}
            }
        }
        open.into_iter().next().unwrap_or_default()
    }

    fn child(&self, name: &str) -> Option<&Self> {
        self.children.iter().rfind(|child| child.name == name)
    }

    /// The outermost object that starts on a line.
    fn object_at(&self, line: usize) -> Option<&Self> {
        if self.is_object && self.line == line {
            return Some(self);
        }
        let after = self.children.partition_point(|child| child.line <= line);
        self.children[..after].last()?.object_at(line)
    }
}
