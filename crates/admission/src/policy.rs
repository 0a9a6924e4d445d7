//! ValidatingAdmissionPolicies and their bindings.

use muster_model::{ApiError, Cause, Ref, Resource, Selector, Text};
use muster_registry::Review;
use muster_schema::cel::{self, Binding, Budget, Datum};
use serde::{Deserialize, Deserializer};
use serde_json::Value;

use crate::FailurePolicy;
use crate::conditions::{Condition, Source, all_hold};
use crate::matching::Matching;
use crate::subject::Subject;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Policy {
    match_constraints: Matching,
    match_conditions: Vec<Condition>,
    param_kind: Option<ParamKind>,
    variables: Vec<Variable>,
    validations: Vec<Validation>,
    failure_policy: FailurePolicy,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ParamKind {
    api_version: Text,
    kind: Text,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Variable {
    #[serde(deserialize_with = "qualified")]
    name: String,
    expression: Source,
}

fn qualified<'de, D: Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
    Text::deserialize(deserializer).map(|name| format!("variables.{name}"))
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Validation {
    expression: Source,
    message: String,
    message_expression: Option<Source>,
    reason: Text,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PolicyBinding {
    policy_name: Text,
    match_resources: Matching,
    param_ref: Option<ParamRef>,
    validation_actions: Vec<Text>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ParamRef {
    name: Text,
    namespace: Text,
    selector: Option<Selector>,
    parameter_not_found_action: Text,
}

struct Violation<'a> {
    message: String,
    reason: &'a str,
}

/// A violation of a binding whose action is `Audit`.
pub(crate) struct Audit {
    policy: Text,
    binding: Text,
}

impl Audit {
    /// The message stays out of the log, since an expression may put a Secret's values into it.
    pub fn log(&self, review: &Review) {
        let (policy, binding, user) = (&*self.policy, &*self.binding, &*review.user.username);
        tracing::warn!(policy, binding, user, object = review.key.to_string(), "a write violates a policy");
    }
}

pub(crate) fn enforce(review: &mut Review, object: Option<&Value>) -> Result<Vec<Audit>, ApiError> {
    let (state, mut audits) = (review.state, Vec::new());
    for stored in state.all(Resource::ValidatingAdmissionPolicyBindings) {
        let binding = stored.spec::<PolicyBinding>();
        let Some(policy) = state.find(Resource::ValidatingAdmissionPolicies, "", &binding.policy_name) else {
            continue;
        };
        let policy = policy.spec::<Policy>();
        let Some(kind) = policy.match_constraints.kind(review, object) else { continue };
        if !binding.match_resources.narrows_to(review, object) {
            continue;
        }
        let title = format!("ValidatingAdmissionPolicy '{}' with binding '{}'", binding.policy_name, stored.name());
        let violations = match policy.parameters(binding, review) {
            Ok(parameters) => policy.violations(review, &Subject::new(review, kind, object), parameters),
            Err(_) if policy.failure_policy == FailurePolicy::Ignore => continue,
            Err(message) => return Err(denial(review, &title, &Violation { message, reason: "" })),
        };
        let Some(first) = violations.first() else { continue };
        for action in &binding.validation_actions {
            match action.as_str() {
                "Warn" => review
                    .warnings
                    .extend(violations.iter().map(|it| format!("Validation failed for {title}: {}", it.message))),
                "Audit" => audits.push(Audit { policy: binding.policy_name.clone(), binding: stored.name().into() }),
                _ => return Err(denial(review, &title, first)),
            }
        }
    }
    Ok(audits)
}

fn denial(review: &Review, title: &str, violation: &Violation) -> ApiError {
    let message = format!("{title} denied request: {}", violation.message);
    let (code, reason) = match violation.reason {
        "Unauthorized" => (401, violation.reason),
        "Forbidden" => (403, violation.reason),
        "RequestEntityTooLarge" => (413, violation.reason),
        _ => (422, "Invalid"),
    };
    let forbidden = ApiError::forbidden(&review.key.resource, &review.key.name, &message);
    let cause = Cause { reason: Text::default(), message, field: String::new() };
    ApiError { code, reason: reason.into(), ..forbidden }.with_causes(vec![cause])
}

impl Policy {
    /// The policy is evaluated once for each.
    fn parameters(&self, binding: &PolicyBinding, review: &Review) -> Result<Vec<Datum>, String> {
        let Some(ParamKind { api_version, kind }) = &self.param_kind else { return Ok(vec![Datum::Null]) };
        let kind = review.catalog.by_kind(api_version, kind).ok_or_else(|| {
            format!("failed to configure policy: failed to find resource referenced by paramKind: '{api_version}, Kind={kind}'")
        })?;
        let Some(reference) = &binding.param_ref else { return Ok(vec![Datum::Null]) };
        let misconfigured = |why: &str| Err(format!("failed to configure binding: {why}"));
        let namespace = match (kind.namespaced, &*reference.namespace, &*review.key.namespace) {
            (false, "", _) => "",
            (false, ..) => {
                return misconfigured("paramRef.namespace must not be provided for a cluster-scoped `paramKind`");
            }
            (true, "", "") => {
                return misconfigured(
                    "cannot use namespaced paramRef in policy binding that matches cluster-scoped resources",
                );
            }
            (true, "", namespace) | (true, namespace, _) => namespace,
        };
        let found: Vec<&Ref> = match &reference.selector {
            Some(selector) => review.state.select(kind.resource.clone(), namespace, selector),
            None => review.state.find(kind.resource.clone(), namespace, &reference.name).into_iter().collect(),
        };
        if found.is_empty() && reference.parameter_not_found_action != "Allow" {
            return misconfigured("no params found for policy binding with `Deny` parameterNotFoundAction");
        }
        Ok(found.into_iter().map(|stored| cel::from_json(&kind.from_stored(stored))).collect())
    }

    fn violations(&self, review: &Review, subject: &Subject, parameters: Vec<Datum>) -> Vec<Violation<'_>> {
        let namespace = review.state.find(Resource::Namespaces, "", &review.key.namespace);
        let mut shared = subject.bindings(review);
        shared.push(("namespaceObject", Ok(namespace.map_or(Datum::Null, |it| cel::from_json(&it.to_value())))));
        let mut budget = Budget::default();
        let with = |parameter| shared.iter().cloned().chain([("params", Ok(parameter))]).collect();
        parameters.into_iter().flat_map(|parameter| self.evaluate(with(parameter), &mut budget)).collect()
    }

    fn evaluate<'a>(&'a self, mut bindings: Vec<Binding<'a>>, budget: &mut Budget) -> Vec<Violation<'a>> {
        let failure =
            |message| (self.failure_policy == FailurePolicy::Fail).then_some(Violation { message, reason: "" });
        match all_hold(&self.match_conditions, &bindings, budget) {
            Ok(true) => {}
            other => return other.err().and_then(failure).into_iter().collect(),
        }
        for variable in &self.variables {
            let value = variable.expression.evaluate(&bindings, budget);
            bindings.push((&variable.name, value));
        }
        let judge = |validation: &'a Validation| match validation.expression.test(&bindings, budget) {
            Ok(true) => None,
            Ok(false) => Some(Violation { message: validation.message(&bindings, budget), reason: &validation.reason }),
            Err(why) => failure(why),
        };
        self.validations.iter().filter_map(judge).collect()
    }
}

impl Validation {
    fn message(&self, bindings: &[Binding], budget: &mut Budget) -> String {
        let computed = self.message_expression.as_ref().and_then(|source| source.message(bindings, budget));
        computed.unwrap_or_else(|| match self.message.trim() {
            "" => format!("failed expression: {}", self.expression.text),
            message => message.to_owned(),
        })
    }
}
