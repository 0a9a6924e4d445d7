//! Which objects a list or watch asks for.

use std::borrow::Cow;
use std::collections::BTreeMap;

use muster_model::pod::{Health, Phase};
use muster_model::{ApiError, Object, Resource, Selector, Text};
use serde_json::Value;
use serde_json::value::RawValue;

use crate::{Kind, parse_label_selector};

/// A label selector and a field selector. The default one matches everything.
#[derive(Clone, Debug, Default)]
pub struct Filter {
    labels: Selector,
    /// Sorted, so that a field is decoded once however often it is named.
    terms: Vec<Term>,
}

#[derive(Clone, Debug)]
struct Term {
    label: Text,
    source: Source,
    equal: bool,
    value: String,
}

#[derive(Clone, Debug)]
enum Source {
    Name,
    Namespace,
    Node,
    PodPhase,
    Path { path: Text, absent: &'static str },
}

impl Filter {
    pub fn parse(kind: &Kind, label_selector: &str, field_selector: &str) -> Result<Self, ApiError> {
        let labels = parse_label_selector(label_selector)?;
        let malformed = |why| ApiError::bad_request(format!("invalid selector: '{field_selector}'; {why}"));
        let terms = split_terms(field_selector).map_err(malformed)?.into_iter().map(|(label, equal, value)| {
            let unsupported = || ApiError::bad_request(format!("field label not supported: {label}"));
            Ok(Term { source: source(kind, &label).ok_or_else(unsupported)?, label: label.into(), equal, value })
        });
        let mut terms = terms.collect::<Result<Vec<_>, _>>()?;
        terms.sort_by(|one, other| one.label.cmp(&other.label));
        Ok(Self { labels, terms })
    }

    pub fn matches(&self, stored: &Object) -> bool {
        let holds = |of_one_field: &[Term]| {
            let actual = of_one_field[0].source.read(stored);
            of_one_field.iter().all(|term| (actual == term.value) == term.equal)
        };
        self.labels.matches(&stored.meta.labels)
            && self.terms.chunk_by(|one, other| one.label == other.label).all(holds)
    }

    pub fn is_empty(&self) -> bool {
        self.labels.is_empty() && self.terms.is_empty()
    }

    pub fn labels(&self) -> &Selector {
        &self.labels
    }

    /// The value that every match has in this field, if the selector fixes one.
    pub fn fixed_field(&self, label: &str) -> Option<&str> {
        self.terms.iter().find(|term| term.equal && term.label == label).map(|term| term.value.as_str())
    }
}

fn source(kind: &Kind, label: &str) -> Option<Source> {
    match (label, &kind.resource, &kind.custom) {
        ("metadata.name", ..) => Some(Source::Name),
        ("metadata.namespace", ..) => Some(Source::Namespace),
        ("spec.nodeName", Resource::Pods, _) => Some(Source::Node),
        ("status.phase", Resource::Pods, _) => Some(Source::PodPhase),
        (.., Some(custom)) => {
            custom.fields.iter().any(|field| field == label).then(|| Source::Path { path: label.into(), absent: "" })
        }
        _ => kind.row.fields.iter().find_map(|field| {
            let (field, absent) = field.split_once('|').unwrap_or((field, ""));
            let (own, path) = field.split_once('=').unwrap_or((field, field));
            (own == label).then(|| Source::Path { path: path.into(), absent })
        }),
    }
}

impl Source {
    fn read<'a>(&self, stored: &'a Object) -> Cow<'a, str> {
        match self {
            Self::Name => stored.name().into(),
            Self::Namespace => stored.namespace().into(),
            Self::Node => stored.node.as_str().into(),
            Self::PodPhase => Cow::Borrowed(match Health::of(stored).phase {
                Phase::Pending => "Pending",
                Phase::Running => "Running",
                Phase::Succeeded => "Succeeded",
                Phase::Failed => "Failed",
                Phase::Unknown => "Unknown",
            }),
            Self::Path { path, absent } => {
                let json = stored.json();
                // Alternatives are tried in order: an Event's source is one of two fields.
                path.split(',').find_map(|path| scalar_at(&json, path)).map_or((*absent).into(), Cow::Owned)
            }
        }
    }
}

/// Decodes only the levels on the way to the field.
fn scalar_at(mut json: &[u8], path: &str) -> Option<String> {
    for key in path.split('.') {
        let fields: BTreeMap<Text, &RawValue> = serde_json::from_slice(json).ok()?;
        json = fields.get(key).copied()?.get().as_bytes();
    }
    match serde_json::from_slice(json).ok()? {
        Value::Null => None,
        Value::String(text) => Some(text),
        other => Some(other.to_string()),
    }
}

/// Each term's field, whether it must equal, and its value. In a value, a backslash escapes `\`, `,` and `=`.
fn split_terms(selector: &str) -> Result<Vec<(String, bool, String)>, String> {
    let (mut terms, mut rest) = (Vec::new(), selector.trim_start_matches(','));
    while !rest.is_empty() {
        let term = rest.split(',').next().unwrap_or(rest);
        let sign = term.find('=').ok_or_else(|| format!("can't understand '{term}'"))?;
        let (label, after) = (&rest[..sign], &rest[sign + 1..]);
        let (label, equal, after) = match label.strip_suffix('!') {
            Some(label) => (label, false, after),
            None => (label, true, after.strip_prefix('=').unwrap_or(after)),
        };
        let (mut letters, mut value) = (after.chars(), String::new());
        while let Some(letter) = letters.next().filter(|letter| *letter != ',') {
            value.push(match letter {
                '\\' => letters.next().filter(|next| "\\,=".contains(*next)).ok_or("invalid escape sequence")?,
                '=' => return Err("unescaped '=' in a value".to_owned()),
                other => other,
            });
        }
        terms.push((label.to_owned(), equal, value));
        rest = letters.as_str().trim_start_matches(',');
    }
    Ok(terms)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::Catalog;

    #[test]
    fn selects_by_the_fields_of_the_kind() {
        let catalog = Catalog::built_in();
        let kind = catalog.by_kind("v1", "Pod").unwrap();
        let pod = json!({
            "metadata": {"name": "a", "labels": {"app": "web"}},
            "spec": {"nodeName": "n", "restartPolicy": "Never"}, "status": {"phase": "Running"},
        });
        let pod = Object::encode(Resource::Pods, pod, 1);
        let matches = |fields| Filter::parse(kind, "app=web", fields).map(|filter| filter.matches(&pod));
        assert_eq!(matches("metadata.name==a,spec.nodeName=n,status.phase!=Failed"), Ok(true));
        assert_eq!(matches("spec.restartPolicy=Never,spec.hostNetwork=false,status.podIP="), Ok(true));
        assert_eq!(matches("spec.nodeName="), Ok(false));
        assert_eq!(matches("spec.restartPolicy!=Always,metadata.name=a,spec.restartPolicy!=Never"), Ok(false));
        assert_eq!(matches("spec.priority=1").unwrap_err().message, "field label not supported: spec.priority");
    }

    #[test]
    fn any_value_survives_escaping_and_no_text_panics() {
        let mut rng = fastrand::Rng::with_seed(2);
        for _ in 0..10_000 {
            let text: String =
                (0..rng.usize(..8)).map(|_| rng.choice(['a', ',', '=', '!', '\\', 'é']).unwrap()).collect();
            let _ = split_terms(&text);
            let escaped = text.replace('\\', "\\\\").replace(',', "\\,").replace('=', "\\=");
            let expected = vec![("f".to_owned(), false, text), ("g".to_owned(), true, String::new())];
            assert_eq!(split_terms(&format!("f!={escaped},g=")), Ok(expected));
        }
    }
}
