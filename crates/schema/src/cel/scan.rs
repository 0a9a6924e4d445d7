//! The words of CEL: signs, names and literals.

use std::sync::Arc;

use super::Datum;

pub(super) type Parsed<T> = Result<T, String>;

/// What is left to read. A copy looks ahead.
#[derive(Clone, Copy)]
pub(super) struct Scanner<'a> {
    pub rest: &'a str,
}

fn is_word_character(character: char) -> bool {
    character.is_ascii_alphanumeric() || character == '_'
}

impl<'a> Scanner<'a> {
    fn skip_blanks(&mut self) {
        self.rest = self.rest.trim_start();
        while self.rest.starts_with("//") {
            self.rest = self.rest.split_once('\n').map_or("", |(_, after)| after.trim_start());
        }
    }

    fn take(&mut self, length: usize) -> &'a str {
        let taken;
        (taken, self.rest) = self.rest.split_at(length);
        taken
    }

    fn take_while(&mut self, wanted: impl Fn(char) -> bool) -> &'a str {
        self.take(self.rest.find(|next| !wanted(next)).unwrap_or(self.rest.len()))
    }

    pub fn is_at_end(&mut self) -> bool {
        self.skip_blanks();
        self.rest.is_empty()
    }

    pub fn eat(&mut self, token: &str) -> bool {
        self.skip_blanks();
        let is_whole = |after: &&str| !(token.starts_with(is_word_character) && after.starts_with(is_word_character));
        self.rest.strip_prefix(token).filter(is_whole).map(|after| self.rest = after).is_some()
    }

    pub fn expect(&mut self, token: &str) -> Parsed<()> {
        if self.eat(token) { Ok(()) } else { Err(format!("Syntax error: expected '{token}'")) }
    }

    pub fn name(&mut self) -> Parsed<&'a str> {
        self.skip_blanks();
        if self.rest.starts_with(|first: char| is_word_character(first) && !first.is_ascii_digit()) {
            Ok(self.take_while(is_word_character))
        } else {
            Err("Syntax error: expected a name or a value".into())
        }
    }

    pub fn literal(&mut self) -> Parsed<Option<Datum>> {
        for (word, value) in [("true", Datum::Bool(true)), ("false", Datum::Bool(false)), ("null", Datum::Null)] {
            if self.eat(word) {
                return Ok(Some(value));
            }
        }
        let unsigned = self.rest.strip_prefix('-').unwrap_or(self.rest);
        if unsigned.strip_prefix('.').unwrap_or(unsigned).starts_with(|first: char| first.is_ascii_digit()) {
            return self.number().map(Some).ok_or_else(|| "Syntax error: invalid number".into());
        }
        let mut ahead = *self;
        let prefix = ahead.take_while(is_word_character).to_ascii_lowercase();
        let quote = ["'''", "\"\"\"", "'", "\""].into_iter().find(|quote| ahead.rest.starts_with(quote));
        let Some(quote) = quote.filter(|_| ["", "r", "b", "br"].contains(&prefix.as_str())) else { return Ok(None) };
        self.rest = &ahead.rest[quote.len()..];
        self.quoted(quote, &prefix).map(Some).ok_or_else(|| "Syntax error: invalid or unterminated string".into())
    }

    fn number(&mut self) -> Option<Datum> {
        let start = self.rest;
        let sign = if self.eat("-") { -1 } else { 1 };
        let magnitude = if let Some(hexadecimal) = self.rest.strip_prefix("0x") {
            self.rest = hexadecimal;
            i128::from_str_radix(self.take_while(|next| next.is_ascii_hexdigit()), 16)
        } else {
            let whole = self.take_while(|next| next.is_ascii_digit());
            let has_fraction = self.digits_after(&["."]);
            if self.digits_after(&["e", "E", "e+", "E+", "e-", "E-"]) || has_fraction {
                return start[..start.len() - self.rest.len()].parse().ok().map(Datum::Float);
            }
            whole.parse()
        };
        let number = sign * magnitude.ok()?;
        match self.take_while(is_word_character) {
            "" => number.try_into().ok().map(Datum::Int),
            "u" | "U" => number.try_into().ok().map(Datum::UInt),
            _ => None,
        }
    }

    /// Skips one of the marks if digits follow it, and those digits.
    fn digits_after(&mut self, marks: &[&str]) -> bool {
        let is_digit = |next: char| next.is_ascii_digit();
        let digits =
            marks.iter().find_map(|mark| self.rest.strip_prefix(mark).filter(|after| after.starts_with(is_digit)));
        digits.map(|digits| self.rest = digits.trim_start_matches(is_digit)).is_some()
    }

    fn quoted(&mut self, quote: &str, prefix: &str) -> Option<Datum> {
        let (is_bytes, is_raw) = (prefix.contains('b'), prefix.contains('r'));
        let mut bytes = Vec::new();
        while !self.rest.starts_with(quote) {
            let next = self.rest.chars().next().filter(|next| *next != '\n' || quote.len() == 3)?;
            self.take(next.len_utf8());
            let (code, is_byte) = if next == '\\' && !is_raw { self.escape()? } else { (next.into(), false) };
            if is_bytes && is_byte {
                bytes.push(code.try_into().ok()?);
            } else {
                bytes.extend(char::from_u32(code)?.encode_utf8(&mut [0; 4]).bytes());
            }
        }
        self.take(quote.len());
        if is_bytes { Some(Datum::Bytes(Arc::new(bytes))) } else { String::from_utf8(bytes).ok().map(Datum::from) }
    }

    /// The code after a backslash, and whether it stands for one byte in a literal of bytes.
    fn escape(&mut self) -> Option<(u32, bool)> {
        let first = self.rest.chars().next()?;
        if let Some(index) = "abfnrtv\\?\"'`".find(first) {
            self.take(1);
            return Some((b"\x07\x08\x0c\n\r\t\x0b\\?\"'`"[index].into(), true));
        }
        let (digits, radix) = match first {
            'x' | 'X' => (1..3, 16),
            'u' => (1..5, 16),
            'U' => (1..9, 16),
            _ => (0..3, 8),
        };
        let code = u32::from_str_radix(self.rest.get(digits.clone())?, radix).ok()?;
        self.take(digits.end);
        Some((code, digits.end == 3))
    }
}
