//! The CEL rules of a custom schema (`x-kubernetes-validations`).

use std::collections::HashMap;
use std::sync::Arc;

use muster_model::{FieldError, Problem, Text};
use serde_json::Value;

use super::structure::unsupported;
use super::validate::MAX_ERRORS;
use super::{identity_of, rule_check, with_old_items};
use crate::cel::{self, Binding, Budget, Expression, from_typed_json};
use crate::json::{self, text};
use crate::node::{Identity, Node, Shape};
use crate::path::Path;

const REASONS: [&str; 4] = ["FieldValueDuplicate", "FieldValueForbidden", "FieldValueInvalid", "FieldValueRequired"];

pub(super) struct Rule {
    test: Arc<Expression>,
    message: String,
    message_expression: Option<Arc<Expression>>,
    reason: Text,
    /// Leads from the rule's value to the one that is blamed, as in `.a[b]`.
    field_path: String,
    /// It mentions `oldSelf`.
    is_transition: bool,
    optional_old_self: bool,
}

/// Generated CRDs repeat the same rules many times, so each is parsed once.
#[derive(Default)]
pub(super) struct RuleCompiler(HashMap<String, Result<Arc<Expression>, String>>);

impl RuleCompiler {
    pub fn compile(
        &mut self,
        rules: &Value,
        node: &Node,
        has_old_self: bool,
        path: &Path,
        errors: &mut Vec<FieldError>,
    ) -> Vec<Rule> {
        let mut compiled = Vec::new();
        for (index, rule) in json::items(rules).iter().enumerate() {
            match self.rule(rule, node, has_old_self, &path.index(index)) {
                Ok(rule) => compiled.push(rule),
                Err(_) if errors.len() >= MAX_ERRORS => break,
                Err(error) => errors.push(*error),
            }
        }
        compiled
    }

    fn rule(&mut self, rule: &Value, node: &Node, has_old_self: bool, path: &Path) -> Result<Rule, Box<FieldError>> {
        let invalid = |key: &str, why: &str| Box::new(FieldError::invalid(path.field(key), rule[key].clone(), why));
        if text(&rule["rule"]).trim().is_empty() {
            return Err(FieldError::required(path.field("rule"), "rule is not specified").into());
        }
        let message = text(&rule["message"]).trim();
        if message.contains('\n') {
            return Err(invalid("message", "message must not contain line breaks"));
        }
        if let Some(reason) = rule.get("reason").filter(|reason| !REASONS.contains(&text(reason))) {
            return Err(unsupported(path.field("reason"), reason, &REASONS.map(Value::from)).into());
        }
        let test = self.expression(text(&rule["rule"]), "boolean", node, &path.field("rule"))?;
        let (is_transition, optional_old_self) = (test.mentions("oldSelf"), rule["optionalOldSelf"] == true);
        if is_transition && !has_old_self {
            return Err(invalid("rule", "oldSelf cannot be used on the uncorrelatable portion of the schema"));
        }
        if optional_old_self && !is_transition {
            return Err(invalid("optionalOldSelf", "may not be set if oldSelf is not used in rule"));
        }
        let message_expression = rule["messageExpression"].as_str();
        let message_expression =
            message_expression.map(|source| self.expression(source, "string", node, &path.field("messageExpression")));
        Ok(Rule {
            message_expression: message_expression.transpose()?,
            field_path: field_path(text(&rule["fieldPath"]), node)
                .ok_or_else(|| invalid("fieldPath", "must be a valid path"))?,
            reason: text(&rule["reason"]).into(),
            message: message.to_owned(),
            test,
            is_transition,
            optional_old_self,
        })
    }

    fn expression(
        &mut self,
        source: &str,
        result: &str,
        node: &Node,
        path: &Path,
    ) -> Result<Arc<Expression>, Box<FieldError>> {
        let compile = || Expression::compile(source, &["self", "oldSelf"]).map(Arc::new);
        let expression = self.0.entry(source.to_owned()).or_insert_with(compile).clone();
        let expression = expression.map_err(|why| FieldError::invalid(path, source, why))?;
        rule_check::check(&expression, result, node, path)?;
        Ok(expression)
    }
}

/// Reads `.a['b.c']`. None if it does not lead to a part of the schema.
fn field_path(mut rest: &str, mut node: &Node) -> Option<String> {
    let mut path = String::new();
    while !rest.is_empty() {
        let (name, after) = match rest.strip_prefix("['") {
            Some(quoted) => quoted.split_once("']")?,
            None => {
                rest.strip_prefix('.').map(|plain| plain.split_at(plain.find(['.', '[']).unwrap_or(plain.len())))?
            }
        };
        let Shape::Record(record) = &node.shape else { return None };
        path += &if record.field(name).is_some() { format!(".{name}") } else { format!("[{name}]") };
        (node, rest) = (record.child(name)?, after);
    }
    Some(path)
}

/// Adds to the errors found so far. Rules rely on types and bounds, so they do not run where those are broken.
pub(super) fn check(root: &Node, object: &Value, old: Option<&Value>, errors: &mut Vec<FieldError>) {
    use Problem::{NotSupported, Required, TooLong, TooMany, TypeInvalid};
    if !has_rules_within(root) {
        return;
    }
    if errors
        .iter()
        .any(|error| matches!(error.problem, NotSupported(_) | Required | TooLong | TooMany(_) | TypeInvalid(_)))
    {
        let detail = "some validation rules were not checked because the object was invalid; \
                      correct the existing errors to complete validation";
        return errors.push(FieldError::invalid("<nil>", Value::Null, detail));
    }
    let mut run = Run { budget: Budget::default(), errors };
    if let Err(last) = run.value(root, object, old, false, &Path::ROOT) {
        errors.push(*last);
    }
}

fn has_rules_within(node: &Node) -> bool {
    node.constraints.as_ref().is_some_and(|constraints| constraints.has_rules_within)
}

/// Puts the items of `old`'s sets and keyed lists into the order of `new`'s, so that `self == oldSelf` ignores it.
fn align(node: &Node, old: &mut Value, new: &Value) {
    match (old, &node.shape) {
        (Value::Object(old), _) => old.iter_mut().for_each(|(name, old)| align(node.child(name), old, &new[name])),
        (Value::Array(old), Shape::List(list)) if list.identity != Identity::Atomic => {
            let places: HashMap<_, _> = json::items(new).iter().map(|item| identity_of(list, item)).zip(0..).collect();
            let place = |item: &Value| places.get(&identity_of(list, item)).copied().unwrap_or(usize::MAX);
            old.sort_by_cached_key(place);
            old.iter_mut().for_each(|item| align(&list.items, item, &new[place(item)]));
        }
        _ => {}
    }
}

struct Run<'a> {
    budget: Budget,
    errors: &'a mut Vec<FieldError>,
}

/// The error after which no more rules run.
type Halt = Result<(), Box<FieldError>>;

impl Run<'_> {
    fn value(&mut self, node: &Node, value: &Value, old: Option<&Value>, is_unchanged: bool, path: &Path) -> Halt {
        if !has_rules_within(node) || value.is_null() || self.errors.len() >= MAX_ERRORS {
            return Ok(());
        }
        let old = old.filter(|old| !old.is_null());
        let is_unchanged = is_unchanged || old == Some(value);
        let rules = node.extra().into_iter().flat_map(|extra| &extra.rules).filter(|rule| match rule.is_transition {
            true => old.is_some() || rule.optional_old_self,
            false => !is_unchanged,
        });
        self.rules(&rules.collect::<Vec<_>>(), node, value, old, path)?;
        match (value, &node.shape) {
            (Value::Object(map), _) => map.iter().try_for_each(|(name, value)| {
                let path = if node.field(name).is_some() { path.field(name) } else { path.key(name) };
                self.value(node.declared_child(name), value, old.and_then(|old| old.get(name)), is_unchanged, &path)
            }),
            (Value::Array(items), Shape::List(list)) => {
                let mut items = with_old_items(list, items, old).into_iter().enumerate();
                items.try_for_each(|(index, (item, old))| {
                    self.value(&list.items, item, old, is_unchanged, &path.index(index))
                })
            }
            _ => Ok(()),
        }
    }

    fn rules(&mut self, rules: &[&Rule], node: &Node, value: &Value, old: Option<&Value>, path: &Path) -> Halt {
        let Some(first) = rules.first() else { return Ok(()) };
        let failure = |detail: String| FieldError::invalid(path.shown(), json::type_name(value), detail);
        let too_costly = |rule: &Rule| {
            let (cause, name) = (cel::Error::TooCostly, rule.name());
            failure(format!(
                "'{cause}': no further validation rules will be run due to call cost exceeds limit for rule: {name}"
            ))
        };
        self.budget.spend_on_bytes(json::size(value)).map_err(|_| too_costly(first))?;
        let own = from_typed_json(node, value);
        let old = old.filter(|_| rules.iter().any(|rule| rule.is_transition)).cloned();
        let old = old.map(|mut old| {
            align(node, &mut old, value);
            from_typed_json(node, &old)
        });
        for rule in rules {
            let old_self = if rule.optional_old_self { Some(cel::optional(old.clone())) } else { old.clone() };
            let bindings: Vec<Binding> =
                [("self", Ok(own.clone()))].into_iter().chain(old_self.map(|it| ("oldSelf", Ok(it)))).collect();
            match rule.test.test(&bindings, &mut self.budget) {
                Ok(true) => {}
                Ok(false) => {
                    let message =
                        rule.message_expression.as_ref().and_then(|it| it.message(&bindings, &mut self.budget));
                    self.errors.push(rule.violation(message, value, path));
                }
                Err(cel::Error::TooCostly) => return Err(too_costly(rule).into()),
                Err(why) => self.errors.push(failure(format!("{why} evaluating rule: {}", rule.name()))),
            }
        }
        Ok(())
    }
}

impl Rule {
    fn name(&self) -> &str {
        if self.message.is_empty() { self.test.source() } else { &self.message }
    }

    fn violation(&self, computed: Option<String>, value: &Value, path: &Path) -> FieldError {
        let prefix = if self.message.is_empty() { "failed rule: " } else { "" };
        let detail = computed.unwrap_or_else(|| format!("{prefix}{}", self.name()));
        let field = Path::Root(format!("{path}{}", self.field_path).trim_start_matches('.')).shown();
        let value = Value::from(json::type_name(value));
        match self.reason.as_str() {
            "FieldValueForbidden" => FieldError::forbidden(field, detail),
            "FieldValueRequired" => FieldError::required(field, detail),
            "FieldValueDuplicate" => FieldError::new(field, Problem::Duplicate(value), ""),
            _ => FieldError::invalid(field, value, detail),
        }
    }
}
