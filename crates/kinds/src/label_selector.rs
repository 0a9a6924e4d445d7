//! The text form of a label selector, such as `app=web,tier notin (cache, db),!canary`.

use muster_model::{ApiError, Operator, Requirement, Selector, Text};

use crate::syntax;

pub fn parse_label_selector(text: &str) -> Result<Selector, ApiError> {
    let mut rest = Rest(text);
    let mut requirements = Vec::new();
    let mut more = !text.trim_ascii().is_empty();
    while more {
        let requirement = rest.requirement();
        requirements
            .push(requirement.map_err(|why| ApiError::bad_request(format!("unable to parse requirement: {why}")))?);
        more = rest.eat(",");
    }
    if !rest.0.trim_ascii().is_empty() {
        return Err(ApiError::bad_request(rest.expected("',' or 'end of string'")));
    }
    Ok(requirements.into_iter().collect())
}

/// What is still to be read.
struct Rest<'a>(&'a str);

impl<'a> Rest<'a> {
    fn eat(&mut self, symbol: &str) -> bool {
        self.0.trim_ascii_start().strip_prefix(symbol).inspect(|rest| self.0 = rest).is_some()
    }

    /// Empty at a symbol or the end.
    fn word(&mut self) -> &'a str {
        let text = self.0.trim_ascii_start();
        let end = text.find(|letter: char| letter.is_ascii_whitespace() || "=!(),<>".contains(letter));
        let (word, rest) = text.split_at(end.unwrap_or(text.len()));
        self.0 = rest;
        word
    }

    fn expected(&self, what: &str) -> String {
        format!("found '{}', expected: {what}", self.0.trim_ascii().chars().take(40).collect::<String>())
    }

    fn requirement(&mut self) -> Result<Requirement, String> {
        let negated = self.eat("!");
        let key = self.word();
        if key.is_empty() {
            return Err(self.expected("identifier"));
        }
        if let Some(why) = syntax::qualified(key) {
            return Err(format!("key: Invalid value: {key:?}: {why}"));
        }
        let (operator, values) = if negated { (Operator::DoesNotExist, Vec::new()) } else { self.comparison()? };
        for value in &values {
            let ordered = matches!(operator, Operator::Gt | Operator::Lt);
            let not_a_number = (ordered && value.parse::<i64>().is_err()).then_some("must be an integer");
            if let Some(why) = not_a_number.or(syntax::label_value(value)) {
                return Err(format!("values[{key}]: Invalid value: {value:?}: {why}"));
            }
        }
        Ok(Requirement { key: key.into(), operator, values })
    }

    fn comparison(&mut self) -> Result<(Operator, Vec<Text>), String> {
        use Operator::*;
        for (symbol, operator) in [("==", Equals), ("=", Equals), ("!=", NotIn), (">", Gt), ("<", Lt)] {
            if self.eat(symbol) {
                return Ok((operator, vec![self.word().into()]));
            }
        }
        let before = Rest(self.0);
        let operator = match self.word() {
            "" => return Ok((Exists, Vec::new())),
            "in" => In,
            "notin" => NotIn,
            _ => return Err(before.expected("in, notin, =, ==, !=, gt, lt")),
        };
        if !self.eat("(") {
            return Err(self.expected("'('"));
        }
        let mut values = vec![Text::new(self.word())];
        while self.eat(",") {
            values.push(self.word().into());
        }
        values.sort();
        values.dedup();
        if self.eat(")") { Ok((operator, values)) } else { Err(self.expected("',' or ')'")) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_every_operator() {
        for (text, printed) in [
            ("", ""),
            (" a = b , c==d", "a=b,c=d"),
            ("a!=b", "a notin (b)"),
            ("a=", "a="),
            ("x.io/a in (c, b,b),!d,e", "!d,e,x.io/a in (b,c)"),
            ("in in (in),n>1,m<2", "in in (in),m<2,n>1"),
            ("a notin ()", "a notin ()"),
        ] {
            assert_eq!(parse_label_selector(text).unwrap().to_string(), printed);
        }
    }

    #[test]
    fn refuses_malformed_text() {
        for text in ["a,", ",", "=b", "a b", "a in b", "a in (b", "a=b=c", "!a=b", "a>x", "a=b!", "é", "a=-", "a(b)"] {
            assert_eq!(parse_label_selector(text).unwrap_err().code, 400, "{text}");
        }
    }

    #[test]
    fn any_text_is_refused_or_prints_back_to_the_same_selector() {
        let mut rng = fastrand::Rng::with_seed(1);
        let pieces = ["a", "b", "1", "/", " ", ",", "=", "!=", "!", " in ", " notin ", "(", ")", "<", ">", "é", "\0"];
        let mut accepted = 0;
        for _ in 0..30_000 {
            let text: String = (0..rng.usize(1..8)).map(|_| pieces[rng.usize(..pieces.len())]).collect();
            if let Ok(selector) = parse_label_selector(&text) {
                assert_eq!(parse_label_selector(&selector.to_string()), Ok(selector), "{text}");
                accepted += 1;
            }
        }
        assert!(accepted > 500);
    }
}
