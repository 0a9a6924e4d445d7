//! CEL with a bound on cost.
//!
//! The `cel` and `kube-cel` crates supply the values and Kubernetes' functions. Parsing and evaluation are done here:
//! their parser misreads `!!x` and overflows the stack, and their interpreter cannot be stopped.

mod authorizer;
mod budget;
mod convert;
mod evaluate;
mod functions;
mod parse;
mod scan;
pub(crate) mod term;

/// A value inside an expression; cheap to clone.
pub use ::cel::Value as Datum;

pub use self::authorizer::{Decide, Question, authorizer};
pub use self::budget::Budget;
pub use self::convert::from_json;
pub(crate) use self::convert::{from_typed_json, unescaped};
use self::term::Term;

/// What the expressions of a webhook may name.
pub const WEBHOOK_NAMES: &[&str] = &["object", "oldObject", "request", "authorizer", "authorizer.requestResource"];
/// What those of a policy may name besides, along with their variables.
pub const POLICY_NAMES: &[&str] = &["params", "namespaceObject"];

const MAX_SOURCE_BYTES: usize = 32 << 10;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("operation cancelled: actual cost limit exceeded")]
    TooCostly,
    #[error("{0}")]
    Failed(String),
}

pub type Outcome<T = Datum> = Result<T, Error>;

/// A name and its value. A failure only counts if the name is used. A name may have one dot: `variables.replicas`.
pub type Binding<'a> = (&'a str, Outcome);

pub struct Expression {
    source: String,
    pub(crate) term: Term,
}

impl Expression {
    /// Fails on a syntax error, an unknown function, or a name that is not among `names`.
    pub fn compile(source: &str, names: &[&str]) -> Result<Self, String> {
        if source.len() > MAX_SOURCE_BYTES {
            return Err(format!("compilation failed: the expression is longer than {MAX_SOURCE_BYTES} bytes"));
        }
        let term = parse::parse(source, names).map_err(|why| format!("compilation failed: {why}"))?;
        Ok(Self { source: source.trim().to_owned(), term })
    }

    pub fn source(&self) -> &str {
        &self.source
    }

    pub fn mentions(&self, name: &str) -> bool {
        self.term.mentions(name)
    }

    /// The result is measured, since variables that wrap one another could otherwise nest until the stack overflows.
    pub fn evaluate(&self, bindings: &[Binding], budget: &mut Budget) -> Outcome {
        budget.for_one_expression(|budget| {
            let value = evaluate::run(&self.term, bindings, budget)?;
            if budget.spend_on(&value) == Err(Error::TooCostly) { Err(Error::TooCostly) } else { Ok(value) }
        })
    }

    pub fn test(&self, bindings: &[Binding], budget: &mut Budget) -> Outcome<bool> {
        evaluate::truth(self.evaluate(bindings, budget)?)
    }

    /// The result if it is fit to be shown as a message: one short line of text.
    pub fn message(&self, bindings: &[Binding], budget: &mut Budget) -> Option<String> {
        const MAX_MESSAGE_BYTES: usize = 5 << 10;
        let Ok(Datum::String(text)) = self.evaluate(bindings, budget) else { return None };
        let text = text.trim();
        (!text.is_empty() && text.len() <= MAX_MESSAGE_BYTES && !text.contains(['\r', '\n'])).then(|| text.to_owned())
    }
}

pub(crate) fn optional(value: Option<Datum>) -> Datum {
    use ::cel::objects::OptionalValue;
    Datum::Opaque(std::sync::Arc::new(value.map_or_else(OptionalValue::none, OptionalValue::of)))
}

fn as_optional(value: &Datum) -> Option<Option<&Datum>> {
    let Datum::Opaque(opaque) = value else { return None };
    opaque.downcast_ref::<::cel::objects::OptionalValue>().map(|optional| optional.value())
}

fn failed<T>(why: impl Into<String>) -> Outcome<T> {
    Err(Error::Failed(why.into()))
}

fn no_overload<T>(operation: &str) -> Outcome<T> {
    failed(format!("no such overload: {operation}"))
}

impl From<::cel::ExecutionError> for Error {
    /// The library's own messages print the operands, which may be large or secret.
    fn from(error: ::cel::ExecutionError) -> Self {
        use ::cel::ExecutionError::{DivisionByZero, FunctionError, Overflow, RemainderByZero};
        Self::Failed(match error {
            DivisionByZero(_) => "division by zero".into(),
            RemainderByZero(_) => "modulus by zero".into(),
            Overflow(..) => "integer overflow".into(),
            FunctionError { function, .. } => format!("invalid argument to {function}"),
            _ => "no such overload".into(),
        })
    }
}

#[cfg(test)]
mod tests;
