//! Nobody hands out rights that they do not hold, unless they may `escalate` or `bind`.

use std::collections::{BTreeMap, BTreeSet};

use muster_model::{ApiError, Resource, State, Text, User};
use serde::Deserialize;
use serde_json::Value;

use crate::decide::{Binding, Role};
use crate::{Attempt, RBAC_GROUP, Rule, Target, is_allowed, rules_of};

/// A rule grants the product of its lists: 2 groups, 3 resources and 4 verbs are 24 rights. `admin` has about 450.
const MOST_RIGHTS: usize = 20_000;
const MOST_NAMED_IN_REFUSAL: usize = 50;

/// Checks a write of a role or a binding; any other resource passes. `new` and `old` have passed their schema.
pub fn prevent_escalation(
    state: &State,
    user: &User,
    resource: &Resource,
    new: &Value,
    old: Option<&Value>,
) -> Result<(), ApiError> {
    if user.is_master() || resource.group() != RBAC_GROUP || old.is_some_and(|old| grants_the_same(old, new)) {
        return Ok(());
    }
    let text = |field: &str| new["metadata"][field].as_str().unwrap_or_default();
    let (namespace, name) = (text("namespace"), text("name"));
    let may = |verb, resource: &Resource, name| {
        let target = Target::objects(RBAC_GROUP, resource.plural(), name);
        is_allowed(state, user, &Attempt { verb, namespace, target })
    };
    let must_hold = |rules: &[Rule]| {
        check_held(&rules_of(state, user, namespace), rules).map_err(|problem| {
            let groups = quoted(user.groups.iter().map(Text::as_str));
            ApiError::forbidden(resource, name, format!("user {:?} (groups={groups}) {problem}", user.username))
        })
    };

    if matches!(resource, Resource::RoleBindings | Resource::ClusterRoleBindings) {
        let role = Binding::deserialize(new).map_err(ApiError::internal)?.role_ref;
        if may("bind", &role.role_resource(), &role.name) {
            return Ok(());
        }
        let rules = role.role_rules(state, namespace);
        return must_hold(rules.ok_or_else(|| ApiError::not_found(&role.role_resource(), &role.name))?);
    }
    if may("escalate", resource, if old.is_some() { name } else { "" }) {
        return Ok(());
    }
    must_hold(&Role::deserialize(new).map_err(ApiError::internal)?.rules.unwrap_or_default())?;
    // An aggregation rule can gather any right at all.
    if old.into_iter().chain([new]).any(|role| !role["aggregationRule"].is_null()) {
        let why = "must have cluster-admin privileges to use the aggregationRule";
        must_hold(&[everything()]).map_err(|_| ApiError::forbidden(resource, name, why))?;
    }
    Ok(())
}

/// Labels count, since they feed aggregated roles. Owners and finalizers do not.
fn grants_the_same(old: &Value, new: &Value) -> bool {
    let fields = ["/rules", "/aggregationRule", "/roleRef", "/subjects", "/metadata/labels", "/metadata/annotations"];
    fields.iter().all(|field| old.pointer(field) == new.pointer(field))
}

fn everything() -> Rule {
    let any = || vec![Text::new_static("*")];
    Rule { verbs: any(), api_groups: any(), resources: any(), resource_names: Vec::new(), paths: any() }
}

fn right_count(rule: &Rule) -> usize {
    let objects = rule.api_groups.len().saturating_mul(rule.resources.len());
    let targets = objects.saturating_mul(rule.resource_names.len().max(1)).saturating_add(rule.paths.len());
    targets.saturating_mul(rule.verbs.len().max(1))
}

/// Each thing that a rule is about. The name is `None` where the rule is about every object.
fn targets(rule: &Rule) -> Vec<(Target<'_>, Option<&str>)> {
    let mut targets: Vec<_> = rule.paths.iter().map(|path| (Target::Path(path), Some(""))).collect();
    for group in &rule.api_groups {
        for resource in &rule.resources {
            let names = rule.resource_names.iter().map(|name| Some(name.as_str()));
            let names = names.chain(rule.resource_names.is_empty().then_some(None));
            targets.extend(names.map(|name| (Target::objects(group, resource, name.unwrap_or_default()), name)));
        }
    }
    targets
}

fn check_held(held: &[&Rule], wanted: &[Rule]) -> Result<(), String> {
    if wanted.iter().map(right_count).fold(0, usize::saturating_add) > MOST_RIGHTS {
        return Err(format!("needs the escalate or bind verb to grant more than {MOST_RIGHTS} permissions at once"));
    }
    let mut missing: BTreeMap<Target, BTreeSet<&str>> = BTreeMap::new();
    for rule in wanted {
        for (target, name) in targets(rule) {
            for verb in &rule.verbs {
                let attempt = Attempt { verb, namespace: "", target };
                if !held.iter().any(|own| (name.is_some() || own.resource_names.is_empty()) && own.allows(&attempt)) {
                    missing.entry(target).or_default().insert(verb);
                }
            }
        }
    }
    if missing.is_empty() {
        return Ok(());
    }
    let lines: Vec<_> = missing.into_iter().take(MOST_NAMED_IN_REFUSAL).map(describe).collect();
    Err(format!("is attempting to grant RBAC permissions not currently held:\n{}", lines.join("\n")))
}

fn describe((target, verbs): (Target, BTreeSet<&str>)) -> String {
    let verbs = quoted(verbs.into_iter());
    match target {
        Target::Path(path) => format!("{{NonResourceURLs:[{path:?}], Verbs:{verbs}}}"),
        Target::Objects { group, resource, subresource, name } => {
            let resource =
                if subresource.is_empty() { resource.to_owned() } else { format!("{resource}/{subresource}") };
            let names = if name.is_empty() { String::new() } else { format!("ResourceNames:[{name:?}], ") };
            format!("{{APIGroups:[{group:?}], Resources:[{resource:?}], {names}Verbs:{verbs}}}")
        }
    }
}

fn quoted<'a>(words: impl Iterator<Item = &'a str>) -> String {
    format!("[{}]", words.map(|word| format!("{word:?}")).collect::<Vec<_>>().join(" "))
}
