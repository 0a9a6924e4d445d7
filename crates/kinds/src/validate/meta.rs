//! Metadata, label selectors and conditions: what many kinds have.

use muster_model::well_known::{FOREGROUND_FINALIZER, ORPHAN_FINALIZER};
use muster_model::{Problem, Resource};

use super::Field;
use crate::Kind;
use crate::json::Read;
use crate::syntax;

const MOST_ANNOTATION_BYTES: usize = 256 * 1024;

pub fn metadata(object: Field, kind: &Kind) {
    let metadata = object.at("metadata");
    if metadata.is_update() {
        metadata.at("name").immutable();
        // Only a delete starts a deletion.
        for key in
            ["deletionTimestamp", "deletionGracePeriodSeconds"].into_iter().filter(|key| metadata.old[key].is_null())
        {
            metadata.at(key).immutable();
        }
    } else {
        let name = metadata.at("name").optional().is(kind.row.name);
        if !name.is_set() {
            name.missing("name or generateName is required");
        }
        if kind.namespaced {
            metadata.at("namespace").required().is(syntax::label);
        }
    }
    if let Some(prefix) = metadata.at("generateName").present() {
        // Random letters will follow, so a prefix may end in a hyphen.
        let completed = prefix.text().strip_suffix('-').map(|stem| format!("{stem}a"));
        prefix.check_text(completed.as_deref().unwrap_or(prefix.text()), kind.row.name);
    }
    metadata.at("uid").immutable();
    metadata.at("generation").at_least(0);
    // A Job that has only the four labels generated for its template is told of their faults there.
    let own = metadata.at("labels");
    if kind.resource != Resource::Jobs
        || own.value.entries().count() != 4
        || own.value != object.value.at("spec.template.metadata.labels")
    {
        labels(own);
    }
    annotations(metadata.at("annotations"));
    owners(metadata.at("ownerReferences"));

    let finalizers = metadata.at("finalizers");
    for finalizer in finalizers.items() {
        finalizers.holding(finalizer).is(syntax::qualified);
        if !kind.is_custom() && !kind.group.starts_with("admission") && !kind.group.starts_with("apiextensions") {
            finalizer.is(standard_or_prefixed);
        }
    }
    let both = finalizers.value.lists(ORPHAN_FINALIZER) && finalizers.value.lists(FOREGROUND_FINALIZER);
    finalizers.must(!both, "finalizer orphan and foregroundDeletion cannot be both set");
    if !metadata.old["deletionTimestamp"].is_null() {
        let before: std::collections::BTreeSet<_> = finalizers.old.texts().collect();
        let added: Vec<_> = finalizers.value.texts().filter(|name| !before.contains(name)).collect();
        if !added.is_empty() {
            finalizers.refuse(format_args!(
                "no new finalizers can be added if the object is being deleted, found new finalizers {added:?}"
            ));
        }
    }
}

pub fn standard_or_prefixed(finalizer: &str) -> Option<&'static str> {
    let fine = finalizer.contains('/') || matches!(finalizer, "kubernetes" | ORPHAN_FINALIZER | FOREGROUND_FINALIZER);
    (!fine).then_some("name is neither a standard finalizer name nor is it fully qualified")
}

fn owners(owners: Field) {
    for owner in owners.items() {
        let version = owner.value["apiVersion"].text();
        let version = version.split_once('/').map_or(version, |(_, version)| version);
        owners.at("apiVersion").must(!version.is_empty() && !version.contains('/'), "version must not be empty");
        for key in ["kind", "name", "uid"] {
            owners.at(key).or_empty().must(!owner.value[key].is_blank(), "must not be empty");
        }
        let is_event = owner.value["apiVersion"] == "v1" && owner.value["kind"] == "Event";
        owners.must(!is_event, "an Event is disallowed from being an owner");
    }
    let controllers = owners.value.list().iter().filter(|owner| owner["controller"] == true).count();
    owners.must(controllers < 2, "Only one reference can have Controller set to true");
}

pub fn labels(labels: Field) {
    for (key, value) in labels.value.entries() {
        labels.check_text(key, syntax::qualified);
        labels.check_text(value.text(), syntax::label_value);
    }
}

pub fn annotations(annotations: Field) {
    let mut bytes = 0;
    for (key, value) in annotations.value.entries() {
        annotations.check_text(key, syntax::annotation_key);
        bytes += key.len() + value.text().len();
    }
    if bytes > MOST_ANNOTATION_BYTES {
        annotations.too_long(MOST_ANNOTATION_BYTES);
    }
}

pub fn selector(selector: Field) {
    if selector.is_blank() {
        return;
    }
    labels(selector.at("matchLabels"));
    for requirement in selector.at("matchExpressions").items() {
        set_requirement(requirement, syntax::label_value);
    }
}

/// A key, one of the four set operators, and values.
pub fn set_requirement(requirement: Field, value: syntax::Syntax) {
    let (operator, values) = (requirement.at("operator"), requirement.at("values"));
    match operator.text() {
        "In" | "NotIn" if values.is_blank() => values.missing("must be specified when `operator` is 'In' or 'NotIn'"),
        "In" | "NotIn" => {}
        "Exists" | "DoesNotExist" => {
            values.optional().forbidden("may not be specified when `operator` is 'Exists' or 'DoesNotExist'");
        }
        _ => operator.invalid("not a valid selector operator"),
    }
    requirement.at("key").is(syntax::qualified);
    values.each_is(value);
}

pub fn conditions(conditions: Field) {
    for condition in conditions.unique("type").items() {
        condition.at("type").is(syntax::qualified);
        condition.at("status").one_of(&["False", "True", "Unknown"]);
        condition.at("observedGeneration").at_least(0);
        condition.at("lastTransitionTime").required();
        let reason = condition.at("reason").required().at_most_bytes(1024);
        reason.check_text(&reason.value.as_str().unwrap_or("Fine").replace([',', ':'], "_"), syntax::identifier);
        condition.at("message").at_most_bytes(32 * 1024);
    }
}

/// A port's number or name.
pub fn port_or_name(port: Field) {
    if port.value.is_string() {
        port.is(syntax::port_name)
    } else {
        port.port()
    };
}

pub const PROTOCOLS: &[&str] = &["SCTP", "TCP", "UDP"];

/// A count or a percentage. Gives its number.
pub fn count_or_percent(field: Field) -> i64 {
    let Some(text) = field.value.as_str() else { return field.at_least(0).int() };
    let digits = text.strip_suffix('%').filter(|rest| !rest.is_empty() && rest.bytes().all(|b| b.is_ascii_digit()));
    if digits.is_none() {
        let why = "a valid percent string must be a numeric string followed by an ending '%'";
        field.report(Problem::Invalid(field.value.clone()), why);
    }
    digits.map_or(0, |digits| digits.parse().unwrap_or(i64::MAX))
}

/// As [`count_or_percent`], up to 100%.
pub fn count_or_share(field: Field) -> i64 {
    let number = count_or_percent(field);
    field.must(field.value.is_number() || number <= 100, "must not be greater than 100%");
    number
}
