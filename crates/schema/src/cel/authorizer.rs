//! The `authorizer` of admission expressions: `authorizer.group('apps').resource('deployments').check('get').allowed()`.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use ::cel::objects::Opaque;

use super::{Budget, Datum, Outcome, no_overload};

/// Kubernetes allows two checks in an expression; this allows twenty.
const CHECK_STEPS: usize = 100_000;
const PARTS: [&str; 8] =
    ["path", "group", "resource", "subresource", "namespace", "name", "fieldSelector", "labelSelector"];
const OTHER_METHODS: [&str; 6] = ["serviceAccount", "check", "allowed", "reason", "errored", "error"];

/// What an expression asks, under the names of the methods that gave each part.
/// `check` holds the verb, and `serviceAccount` holds `namespace:name`.
pub type Question = BTreeMap<String, String>;

pub type Decide = Arc<dyn Fn(&Question) -> bool + Send + Sync>;

pub fn authorizer(decide: Decide, question: Question) -> Datum {
    Datum::Opaque(Arc::new(Authorizer { decide, question }))
}

pub(super) struct Authorizer {
    decide: Decide,
    question: Question,
}

pub(super) fn has_method(name: &str) -> bool {
    PARTS.contains(&name) || OTHER_METHODS.contains(&name)
}

impl Authorizer {
    pub fn call(&self, method: &str, arguments: &[Datum], budget: &mut Budget) -> Outcome {
        let is_complete = self.question.contains_key("check");
        let part = match (method, arguments) {
            ("allowed", []) if is_complete => {
                return budget.spend(CHECK_STEPS).map(|()| (self.decide)(&self.question).into());
            }
            ("errored", []) if is_complete => return Ok(false.into()),
            ("reason" | "error", []) if is_complete => return Ok("".into()),
            ("serviceAccount", [Datum::String(namespace), Datum::String(name)]) => format!("{namespace}:{name}"),
            (_, [Datum::String(part)]) if method == "check" || PARTS.contains(&method) => part.to_string(),
            _ => return no_overload(method),
        };
        let mut question = self.question.clone();
        question.insert(method.to_owned(), part);
        budget.spend_on_bytes(question.values().map(String::len).sum())?;
        Ok(authorizer(self.decide.clone(), question))
    }
}

impl Opaque for Authorizer {
    fn runtime_type_name(&self) -> &str {
        "kubernetes.authorization.Authorizer"
    }
}

impl PartialEq for Authorizer {
    fn eq(&self, other: &Self) -> bool {
        self.question == other.question
    }
}

impl Eq for Authorizer {}

impl fmt::Debug for Authorizer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.question.fmt(f)
    }
}
