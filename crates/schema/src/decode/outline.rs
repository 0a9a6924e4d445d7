//! Finds the line of a field in a YAML or JSON file.

use serde_saphyr::granit_parser::{Event, Parser};

use crate::MAX_DEPTH;

/// The lines on which a file's keys and items stand.
#[derive(Default)]
pub struct Outline {
    /// A key, or an index in a list.
    name: String,
    line: usize,
    is_object: bool,
    children: Vec<Outline>,
}

impl Outline {
    pub fn of(bytes: &[u8]) -> Self {
        let text = str::from_utf8(bytes).unwrap_or_default();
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

    /// The line of a field such as `spec.containers[0].image` in the document that starts at `document_line`.
    /// For a field that the file leaves out, it is the line of the nearest one around it.
    pub fn line_of(&self, document_line: usize, field_path: &str) -> usize {
        let Some(mut at) = self.object_at(document_line) else { return document_line };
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

    fn child(&self, name: &str) -> Option<&Self> {
        let item = name.parse().ok().filter(|_| !self.is_object).and_then(|index: usize| self.children.get(index));
        item.or_else(|| self.children.iter().rfind(|child| child.name == name))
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
