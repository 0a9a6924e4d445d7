//! ResourceQuotas. Admission charges a quota's status in the same step as the write, so no two writes can spend the
//! same room; the controller gives back what is freed.

mod controller;
mod usage;

use std::collections::BTreeSet;

use muster_model::{Key, Object, Operator, Quantity, Ref, Requirement, Resource, State, Text};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

pub(crate) use self::controller::Quotas;
use crate::resources::{Amounts, add};

#[derive(Default, Deserialize)]
#[serde(default)]
struct Quota {
    spec: QuotaSpec,
    status: QuotaStatus,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct QuotaSpec {
    hard: Amounts,
    scopes: Vec<Text>,
    scope_selector: ScopeSelector,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ScopeSelector {
    match_expressions: Vec<ScopeRule>,
}

#[derive(PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
struct ScopeRule {
    scope_name: Text,
    operator: Operator,
    #[serde(default)]
    values: Vec<Text>,
}

#[derive(Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct QuotaStatus {
    #[serde(skip_serializing_if = "Amounts::is_empty")]
    hard: Amounts,
    #[serde(skip_serializing_if = "Amounts::is_empty")]
    used: Amounts,
}

impl Quota {
    fn of(quota: &Object) -> &Self {
        quota.view()
    }

    fn sources(&self) -> BTreeSet<Resource> {
        self.spec.hard.keys().map(|name| usage::source(name)).collect()
    }

    fn covers(&self, resource: &Resource, object: &Value) -> bool {
        let listed = self.spec.scopes.iter().map(|name| (name, Operator::Exists, Vec::new()));
        let rules = self.spec.scope_selector.match_expressions.iter();
        let mut scopes = listed.chain(rules.map(|rule| (&rule.scope_name, rule.operator, rule.values.clone())));
        scopes.all(|(name, operator, values)| {
            usage::is_in_scope(&Requirement { key: name.clone(), operator, values }, resource, object)
        })
    }

    /// What `object` takes of this quota.
    fn share(&self, resource: &Resource, object: &Value) -> Amounts {
        let mut share = if self.covers(resource, object) { usage::usage(resource, object) } else { Amounts::new() };
        share.retain(|name, _| self.spec.hard.contains_key(name) && usage::source(name) == *resource);
        share
    }

    /// Every object of the namespace that could count.
    fn subjects<'a>(&self, namespace: &'a str, state: &'a State) -> impl Iterator<Item = &'a Ref> + use<'a> {
        self.sources().into_iter().flat_map(move |resource| state.in_namespace(resource, namespace))
    }

    fn nothing_used(&self) -> Amounts {
        self.spec.hard.keys().map(|name| (name.clone(), Quantity::ZERO)).collect()
    }

    /// As reported, or counted afresh if the controller has not seen the latest limits yet.
    fn used(&self, namespace: &str, state: &State) -> Amounts {
        if self.status.used.keys().eq(self.spec.hard.keys()) {
            return self.status.used.clone();
        }
        let mut used = self.nothing_used();
        for object in self.subjects(namespace, state) {
            add(&mut used, &self.share(&object.key.resource, &object.to_value()));
        }
        used
    }
}

fn subtract(total: &mut Amounts, less: &Amounts) {
    for (name, amount) in less {
        *total.entry(name.clone()).or_default() -= *amount;
    }
}

/// The statuses that quotas must be given along with this write, or why it is forbidden.
pub fn charge(key: &Key, new: &Value, old: Option<&Value>, state: &State) -> Result<Vec<(Ref, Value)>, String> {
    let mut charged = Vec::new();
    for object in state.in_namespace(Resource::ResourceQuotas, &key.namespace) {
        let (quota, name) = (Quota::of(object), object.name());
        let hard = &quota.spec.hard;
        if !quota.sources().contains(&key.resource) || !quota.covers(&key.resource, new) {
            continue;
        }
        if key.resource == Resource::Pods && old.is_none() {
            let unstated = usage::unstated(hard, new);
            if !unstated.is_empty() {
                return Err(format!("failed quota: {name}: must specify {}", unstated.join("; ")));
            }
        }
        let mut growth = quota.share(&key.resource, new);
        subtract(&mut growth, &old.map(|old| quota.share(&key.resource, old)).unwrap_or_default());
        growth.retain(|_, amount| *amount > Quantity::ZERO);
        if growth.is_empty() {
            continue;
        }
        let mut used = quota.used(&key.namespace, state);
        let exceeded: Vec<_> = growth.keys().filter(|name| used[*name] + growth[*name] > hard[*name]).collect();
        if !exceeded.is_empty() {
            let list = |amounts: &Amounts| {
                exceeded.iter().map(|name| format!("{name}={}", amounts[*name])).collect::<Vec<_>>().join(",")
            };
            let (requested, used, limited) = (list(&growth), list(&used), list(hard));
            return Err(format!("exceeded quota: {name}, requested: {requested}, used: {used}, limited: {limited}"));
        }
        add(&mut used, &growth);
        charged.push((object.clone(), json!(QuotaStatus { hard: hard.clone(), used })));
    }
    Ok(charged)
}
