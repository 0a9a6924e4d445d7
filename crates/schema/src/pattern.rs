//! Regular expressions in Go's syntax, which schemas and CEL use.

use std::sync::OnceLock;

use regex::{Regex, RegexBuilder};

const MAX_LENGTH: usize = 16 << 10;
const MAX_COMPILED_BYTES: usize = 4 << 20;

/// Checked at once and compiled on first use: a large CRD has hundreds that no object ever reaches.
pub(crate) struct Pattern {
    pub source: String,
    compiled: OnceLock<Result<Regex, String>>,
}

impl Pattern {
    pub fn new(source: &str) -> Result<Self, String> {
        if source.len() > MAX_LENGTH {
            return Err(format!("error parsing regexp: it is longer than {MAX_LENGTH} bytes"));
        }
        match regex_syntax::ast::parse::ParserBuilder::new().octal(true).build().parse(&translated(source)) {
            Ok(_) => Ok(Self { source: source.to_owned(), compiled: OnceLock::new() }),
            Err(why) => Err(format!("error parsing regexp: {}", why.kind())),
        }
    }

    pub fn regex(&self) -> Result<&Regex, &str> {
        let compile =
            || RegexBuilder::new(&translated(&self.source)).octal(true).size_limit(MAX_COMPILED_BYTES).build();
        let compiled = self.compiled.get_or_init(|| compile().map_err(|why| why.to_string()));
        compiled.as_ref().map_err(String::as_str)
    }
}

/// In Go `\d`, `\w`, `\s` and `\b` are ASCII, `\Q…\E` quotes, a stray brace is a brace, and classes do not nest.
fn translated(source: &str) -> String {
    let mut out = String::new();
    let mut rest = source;
    while let Some(character) = take(&mut rest) {
        match character {
            '\\' if rest.starts_with('Q') => {
                let (quoted, after) = rest[1..].split_once("\\E").unwrap_or((&rest[1..], ""));
                out += &regex::escape(quoted);
                rest = after;
            }
            '\\' => out += &escape(&mut rest),
            '[' => class(&mut rest, &mut out),
            '{' if !is_repetition(rest) => out += "\\{",
            other => out.push(other),
        }
    }
    out
}

fn take(rest: &mut &str) -> Option<char> {
    let mut characters = rest.chars();
    characters.next().inspect(|_| *rest = characters.as_str())
}

fn is_repetition(after_brace: &str) -> bool {
    let end = after_brace.find(|next: char| next != ',' && !next.is_ascii_digit()).unwrap_or(0);
    after_brace.starts_with(|next: char| next.is_ascii_digit()) && after_brace[end..].starts_with('}')
}

/// Reads what follows a backslash.
fn escape(rest: &mut &str) -> String {
    match take(rest) {
        Some('d') => "[0-9]".into(),
        Some('D') => "[^0-9]".into(),
        Some('w') => "[0-9A-Za-z_]".into(),
        Some('W') => "[^0-9A-Za-z_]".into(),
        Some('s') => r"[\t\n\f\r ]".into(),
        Some('S') => r"[^\t\n\f\r ]".into(),
        Some(boundary @ ('b' | 'B')) => format!(r"(?-u:\{boundary})"),
        Some(sign @ ('<' | '>')) => sign.into(),
        Some(letter @ ('p' | 'P' | 'x')) if rest.starts_with('{') => {
            let (braces, after) = rest.split_at(rest.find('}').map_or(rest.len(), |end| end + 1));
            *rest = after;
            format!("\\{letter}{braces}")
        }
        Some(other) => format!("\\{other}"),
        None => "\\".into(),
    }
}

/// Reads what follows an opening bracket.
fn class(rest: &mut &str, out: &mut String) {
    out.push('[');
    if rest.starts_with('^') {
        out.extend(take(rest));
    }
    let start = out.len();
    while !rest.is_empty() {
        if rest.starts_with(']') && out.len() > start {
            return out.extend(take(rest));
        }
        let first = class_item(rest);
        *out += &first;
        let is_one_character = !first.starts_with('[') && !first.to_ascii_lowercase().starts_with("\\p");
        if is_one_character && rest.starts_with('-') && !rest.starts_with("-]") {
            out.extend(take(rest));
            *out += &class_item(rest);
        }
    }
}

fn class_item(rest: &mut &str) -> String {
    if let Some((name, after)) = rest.strip_prefix("[:").and_then(|inside| inside.split_once(":]")) {
        *rest = after;
        return format!("[:{name}:]");
    }
    match take(rest) {
        Some('\\') => escape(rest),
        other => regex::escape(&String::from_iter(other)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_as_go_does() {
        for (pattern, matching, other) in [
            (r"^[\w-.]+$", "a-b.c", "é"),
            (r"^\d{2}$", "42", "٤٢"),
            (r"^{{.*}}$", "{{x}}", "x"),
            (r"^[a[&&~~]+$", "[&~", "b"),
            (r"^[]+--]$", ",", "a"),
            (r"^\Qa.b\E\<\/$", "a.b</", "axb</"),
            (r"^[[:alpha:]\x{e9}\p{Greek}-]+$", "aéλ-", "1"),
            (r"^[^\s]\b", "a b", " "),
        ] {
            let pattern = Pattern::new(pattern).unwrap();
            let regex = pattern.regex().unwrap();
            assert!(regex.is_match(matching) && !regex.is_match(other), "{}", pattern.source);
        }
        for broken in ["(", "[a", "(?=a)", "a\\", "[z-a]"] {
            assert!(Pattern::new(broken).is_err(), "{broken}");
        }
    }
}
