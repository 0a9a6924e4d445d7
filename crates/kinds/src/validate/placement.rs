//! Where a pod may run: affinity, tolerations and spread.

use std::collections::BTreeSet;

use super::{Field, meta};
use crate::json::Read;
use crate::syntax;

const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";
const PREFERRED: &str = "preferredDuringSchedulingIgnoredDuringExecution";
pub const EFFECTS: &[&str] = &["NoSchedule", "PreferNoSchedule", "NoExecute"];

pub fn affinity(affinity: Field) {
    affinity.at("nodeAffinity").if_set(|nodes| {
        nodes.at(REQUIRED).if_set(node_selector);
        for weighted in nodes.at(PREFERRED).items() {
            weighted.at("weight").between(1, 100);
            node_term(weighted.at("preference"), |_| None);
        }
    });
    for pods in ["podAffinity", "podAntiAffinity"].map(|key| affinity.at(key)) {
        pods.at(REQUIRED).items().for_each(pod_term);
        for weighted in pods.at(PREFERRED).items() {
            weighted.at("weight").between(1, 100);
            pod_term(weighted.at("podAffinityTerm"));
        }
    }
}

pub fn node_selector(selector: Field) {
    selector.at("nodeSelectorTerms").required().items().for_each(|term| node_term(term, syntax::label_value));
}

fn node_term(term: Field, value: syntax::Syntax) {
    for requirement in term.at("matchExpressions").items() {
        if matches!(requirement.value["operator"].text(), "Gt" | "Lt") {
            requirement.at("key").is(syntax::qualified);
            one_value(requirement).each_is(value);
        } else {
            meta::set_requirement(requirement, value);
        }
    }
    for requirement in term.at("matchFields").items() {
        match requirement.at("operator") {
            operator if matches!(operator.text(), "In" | "NotIn") => _ = one_value(requirement),
            operator => operator.invalid("not a valid selector operator"),
        }
        match requirement.at("key") {
            key if key.text() == "metadata.name" => _ = requirement.at("values").each_is(syntax::subdomain),
            key => key.invalid("not a valid field selector key"),
        }
    }
}

fn one_value(requirement: Field) -> Field {
    let values = requirement.at("values");
    if values.len() != 1 {
        values.missing("must be a single value for this operator");
    }
    values
}

fn pod_term(term: Field) {
    meta::selector(term.at("labelSelector"));
    meta::selector(term.at("namespaceSelector"));
    for namespace in term.at("namespaces").items() {
        term.at("namespace").holding(namespace).is(syntax::label);
    }
    own_label_keys(term, "matchLabelKeys");
    own_label_keys(term, "mismatchLabelKeys");
    let mismatched: BTreeSet<_> = term.value["mismatchLabelKeys"].texts().collect();
    for key in term.at("matchLabelKeys").items() {
        key.must(!mismatched.contains(key.text()), "exists in both matchLabelKeys and mismatchLabelKeys");
    }
    term.at("topologyKey").required().is(syntax::qualified);
}

fn own_label_keys(term: Field, list: &'static str) {
    let Some(keys) = term.at(list).present() else { return };
    if !term.has("labelSelector") {
        return keys.refuse("must not be specified when labelSelector is not set");
    }
    keys.each_is(syntax::qualified);
    if list == "mismatchLabelKeys" {
        return;
    }
    // A pod's selector has had one requirement added for each key, so only a second one is the user's.
    let selector = &term.value["labelSelector"];
    let mut seen: BTreeSet<_> = selector["matchLabels"].entries().map(|(key, _)| key).collect();
    let required = selector["matchExpressions"].list().iter().map(|requirement| requirement["key"].text());
    let repeated: BTreeSet<_> = required.filter(|key| !seen.insert(key)).collect();
    for key in term.holding(keys).items().filter(|_| !term.is_update()) {
        key.must(!repeated.contains(key.text()), "exists in both matchLabelKeys and labelSelector");
    }
}

pub fn tolerations(tolerations: Field) {
    for toleration in tolerations.items() {
        let (key, operator, effect) = (toleration.at("key"), toleration.at("operator"), toleration.at("effect"));
        let value = operator.holding(toleration.at("value"));
        key.is(syntax::qualified);
        operator.one_of(&["Equal", "Exists"]);
        if operator.text() == "Exists" {
            value.must(!value.is_set(), "value must be empty when `operator` is 'Exists'");
        } else {
            operator.must(
                key.is_set(),
                "operator must be Exists when `key` is empty, which means \"match all values and all keys\"",
            );
            value.is(syntax::label_value);
        }
        let timed = toleration.has("tolerationSeconds");
        effect
            .one_of(EFFECTS)
            .must(!timed || effect.text() == "NoExecute", "effect must be 'NoExecute' when `tolerationSeconds` is set");
    }
}

pub fn spread(constraints: Field) {
    let mut later = BTreeSet::new();
    for constraint in (0..constraints.len()).rev().map(|index| constraints.item(index)) {
        constraint.at("maxSkew").at_least(1);
        let key = constraint.at("topologyKey").required();
        let action = constraint.at("whenUnsatisfiable").one_of(&["DoNotSchedule", "ScheduleAnyway"]);
        if !later.insert((key.text(), action.text())) {
            constraint.at("{topologyKey, whenUnsatisfiable}").holding(key).duplicate();
        }
        let domains = constraint.at("minDomains").at_least(1);
        domains.must(
            !domains.is_set() || action.text() == "DoNotSchedule",
            "can only use minDomains if whenUnsatisfiable=DoNotSchedule",
        );
        constraint.at("nodeAffinityPolicy").one_of(&["Honor", "Ignore"]);
        constraint.at("nodeTaintsPolicy").one_of(&["Honor", "Ignore"]);
        own_label_keys(constraint, "matchLabelKeys");
        meta::selector(constraint.at("labelSelector"));
    }
}
