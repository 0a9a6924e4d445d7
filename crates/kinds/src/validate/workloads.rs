//! The kinds that keep a number of pods running.

use muster_model::{Labels, Selector};
use serde::Deserialize;

use super::meta::{self, count_or_percent, count_or_share};
use super::{Field, pod, storage};
use crate::json::{Edit, Read, same_except};
use crate::syntax;

fn selects_own_template(spec: Field, selector: Option<Selector>) {
    let labels = spec.at("template.metadata.labels");
    let own = Labels::deserialize(labels.value).unwrap_or_default();
    labels.must(selector.is_some_and(|selector| selector.matches(&own)), "`selector` does not match template `labels`");
}

/// Gives whether the selector is well formed. If so, it must select the template, which an absent one does not.
pub fn selects_if_sound(spec: Field) -> bool {
    let selector = spec.at("selector");
    let sound = selector.passes(meta::selector);
    if sound {
        selects_own_template(spec, Option::deserialize(selector.value).unwrap_or_default());
    }
    sound
}

/// Gives whether the selector is well formed.
fn selector(spec: Field) -> bool {
    let (selector, sound) = (spec.at("selector").needed(), selects_if_sound(spec));
    selector.must(!selector.is_set() || !selector.is_blank(), "empty selector is invalid");
    selector.must(sound, "invalid label selector");
    sound
}

fn keeps_running(spec: Field) {
    spec.at("replicas").at_least(0);
    spec.at("minReadySeconds").at_least(0);
    spec.at("template.spec.restartPolicy").one_of(&["Always"]);
    spec.at("template.spec.activeDeadlineSeconds").forbidden("activeDeadlineSeconds is not supported in this kind");
}

pub fn replica_set(set: Field) {
    let spec = set.at("spec");
    spec.at("selector").immutable();
    if selector(spec) {
        pod::template(spec.at("template"));
    }
    keeps_running(spec);
}

pub fn replication_controller(controller: Field) {
    let spec = controller.at("spec");
    let selector = Labels::deserialize(spec.at("selector").required().value).unwrap_or_default();
    spec.at("template").needed().if_set(|template| {
        selects_own_template(spec, Some(Selector::from(&selector)));
        pod::template(template);
    });
    keeps_running(spec);
}

pub fn deployment(deployment: Field) {
    replica_set(deployment);
    let spec = deployment.at("spec");
    spec.at("revisionHistoryLimit").at_least(0);
    let deadline = spec.at("progressDeadlineSeconds").at_least(0);
    deadline.must(deadline.int() > spec.value["minReadySeconds"].int(), "must be greater than minReadySeconds");
    let (strategy, rolling) = (spec.at("strategy"), spec.at("strategy.rollingUpdate"));
    match strategy.value["type"].text() {
        "Recreate" => rolling.forbidden("may not be specified when strategy `type` is 'Recreate'"),
        "RollingUpdate" => {
            let unavailable = rolling.at("maxUnavailable");
            let budgets = (count_or_share(unavailable), count_or_percent(rolling.at("maxSurge")));
            unavailable.must(budgets != (0, 0), "may not be 0 when `maxSurge` is 0");
        }
        _ => strategy.unsupported(&["Recreate", "RollingUpdate"]),
    }
}

pub fn daemon_set(set: Field) {
    let spec = set.at("spec");
    spec.at("selector").immutable();
    let selector = spec.at("selector");
    selector.must(!selector.is_set() || !selector.is_blank(), "empty selector is invalid");
    selects_if_sound(spec);
    pod::template(spec.at("template"));
    keeps_running(spec);
    spec.at("revisionHistoryLimit").at_least(0);
    let (strategy, rolling) = (spec.at("updateStrategy"), spec.at("updateStrategy.rollingUpdate"));
    match strategy.value["type"].text() {
        "OnDelete" => {}
        "RollingUpdate" => {
            let (unavailable, surge) = (rolling.at("maxUnavailable"), rolling.at("maxSurge"));
            match (count_or_share(unavailable), count_or_share(surge)) {
                (0, 0) => unavailable.missing("cannot be 0 when maxSurge is 0"),
                (0, _) | (_, 0) => {}
                _ => surge.invalid("may not be set when maxUnavailable is non-zero"),
            }
        }
        _ => strategy.unsupported(&["RollingUpdate", "OnDelete"]),
    }
}

pub fn stateful_set(set: Field) {
    const MUTABLE: &[&str] = &[
        "replicas",
        "ordinals",
        "template",
        "updateStrategy",
        "revisionHistoryLimit",
        "persistentVolumeClaimRetentionPolicy",
        "minReadySeconds",
    ];
    let spec = set.at("spec");
    if selector(spec) {
        stateful_template(spec);
    }
    keeps_running(spec);

    spec.at("ordinals.start").at_least(0);
    spec.at("podManagementPolicy").one_of(&["OrderedReady", "Parallel"]);
    spec.at("persistentVolumeClaimRetentionPolicy.whenDeleted").one_of(&["Retain", "Delete"]);
    spec.at("persistentVolumeClaimRetentionPolicy.whenScaled").one_of(&["Retain", "Delete"]);
    if !spec.is_update() {
        spec.at("serviceName").optional().is(syntax::label);
        spec.at("volumeClaimTemplates").items().for_each(|template| storage::claim_spec(template.at("spec")));
    }
    let (strategy, rolling) = (spec.at("updateStrategy"), spec.at("updateStrategy.rollingUpdate"));
    match strategy.value["type"].text() {
        "OnDelete" => _ = rolling.must(!rolling.is_set(), "only allowed for updateStrategy 'RollingUpdate'"),
        "RollingUpdate" => _ = rolling.at("partition").at_least(0),
        _ => strategy.invalid("must be 'RollingUpdate' or 'OnDelete'"),
    }
    if spec.is_update() && !same_except(spec.value, spec.old, MUTABLE) {
        spec.refuse(
            "updates to statefulset spec for fields other than 'replicas', 'ordinals', 'template', 'updateStrategy', \
             'revisionHistoryLimit', 'persistentVolumeClaimRetentionPolicy' and 'minReadySeconds' are forbidden",
        );
    }
}

/// Checks the template as its pods will be: with a volume for each claim template, and the set's own host names.
fn stateful_template(spec: Field) {
    let mut completed = spec.value["template"].clone();
    let pod = completed.child("spec");
    let claims = spec.value["volumeClaimTemplates"].list().iter().map(|claim| claim.at("metadata.name").text());
    let claims: std::collections::BTreeSet<_> = claims.collect();
    let own = pod["volumes"].list().iter().filter(|volume| !claims.contains(volume["name"].text())).cloned();
    let claimed =
        claims.iter().map(|name| serde_json::json!({"name": name, "persistentVolumeClaim": {"claimName": name}}));
    pod.set("volumes", claimed.chain(own).collect::<Vec<_>>());
    pod.remove("hostname");
    pod.remove("subdomain");
    spec.add(super::inspect(&completed, None, |template| pod::template(template.reported_at("spec.template"))));
}

pub fn revision(revision: Field) {
    revision.at("revision").at_least(0);
    revision.at("data").needed().immutable();
}

pub fn budget(budget: Field) {
    let spec = budget.at("spec");
    spec.must(
        !spec.has("minAvailable") || !spec.has("maxUnavailable"),
        "minAvailable and maxUnavailable cannot be both set",
    );
    count_or_share(spec.at("minAvailable"));
    count_or_share(spec.at("maxUnavailable"));
    meta::selector(spec.at("selector"));
    spec.at("unhealthyPodEvictionPolicy").one_of(&["AlwaysAllow", "IfHealthyBudget"]);
}

/// A status whose numbers are all counts.
pub fn counts(object: Field) {
    let status = object.at("status");
    for (key, _) in status.value.entries().filter(|(_, value)| value.is_number()) {
        status.at(key).at_least(0);
    }
}

pub fn budget_status(budget: Field) {
    counts(budget);
    meta::conditions(budget.at("status.conditions"));
}

pub fn replica_counts(object: Field) {
    counts(object);
    let status = object.at("status");
    let at_most = |part, whole: &str| {
        let count = status.at(part);
        count.must(count.int() <= status.value[whole].int(), format_args!("cannot be greater than status.{whole}"));
    };
    for part in ["updatedReplicas", "currentReplicas", "fullyLabeledReplicas", "readyReplicas", "availableReplicas"] {
        at_most(part, "replicas");
    }
    at_most("availableReplicas", "readyReplicas");
    let collisions = status.at("collisionCount");
    collisions.must(collisions.int() >= collisions.old.int(), "cannot be decremented");
}
