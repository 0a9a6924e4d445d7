//! Expressions as they are stored in webhooks and policies.

use std::sync::OnceLock;

use muster_schema::cel::{self, Binding, Budget, Datum, Expression};
use serde::Deserialize;

/// Compiled on first use, and then kept for as long as its object does not change.
#[derive(Default, Deserialize)]
#[serde(from = "String")]
pub(crate) struct Source {
    pub text: String,
    compiled: OnceLock<Result<Expression, String>>,
}

impl From<String> for Source {
    fn from(text: String) -> Self {
        Self { text: text.trim().to_owned(), compiled: OnceLock::new() }
    }
}

impl Source {
    /// Every call must bind the same names.
    fn compiled(&self, bindings: &[Binding]) -> Result<&Expression, cel::Error> {
        let compile = || Expression::compile(&self.text, &bindings.iter().map(|(name, _)| *name).collect::<Vec<_>>());
        self.compiled.get_or_init(compile).as_ref().map_err(|why| cel::Error::Failed(why.clone()))
    }

    pub fn evaluate(&self, bindings: &[Binding], budget: &mut Budget) -> cel::Outcome<Datum> {
        self.compiled(bindings)?.evaluate(bindings, budget)
    }

    pub fn test(&self, bindings: &[Binding], budget: &mut Budget) -> Result<bool, String> {
        let outcome = self.compiled(bindings).and_then(|expression| expression.test(bindings, budget));
        outcome.map_err(|why| format!("expression '{}' resulted in error: {why}", self.text))
    }

    pub fn message(&self, bindings: &[Binding], budget: &mut Budget) -> Option<String> {
        self.compiled(bindings).ok()?.message(bindings, budget)
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Condition {
    expression: Source,
}

/// One false condition settles it, even if another fails.
pub(crate) fn all_hold(conditions: &[Condition], bindings: &[Binding], budget: &mut Budget) -> Result<bool, String> {
    let mut outcome = Ok(true);
    for condition in conditions {
        match condition.expression.test(bindings, budget) {
            Ok(false) => return Ok(false),
            other => outcome = outcome.and(other),
        }
    }
    outcome
}
