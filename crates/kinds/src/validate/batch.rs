//! Jobs and CronJobs.

use std::collections::BTreeSet;

use muster_model::Selector;
use serde::Deserialize;

use super::workloads::{counts, selects_if_sound};
use super::{Field, pod};
use crate::json::{Edit, Read};
use crate::syntax;

const MOST_INDEXES: i64 = 100_000;
const MOST_FAILURE_RULES: usize = 20;

pub fn job(job: Field) {
    let spec = job.at("spec");
    job_spec(spec);
    spec.at("selector").needed();
    selects_if_sound(spec);
    if spec.value["manualSelector"] != true {
        generated_labels(job);
    }
    if job.is_update() {
        return update(job);
    }
    let (name, completions) = (job.at("metadata.name"), spec.value["completions"].int());
    if spec.value["completionMode"] == "Indexed" && completions > 0 {
        let fits = syntax::label(&format!("{}-{}", name.text(), completions - 1)).is_none();
        name.must(fits, "will not able to create pod with invalid DNS label: the name and index are its host name");
    }
}

fn generated_labels(job: Field) {
    let (labels, metadata) = (job.at("spec.template.metadata.labels"), &job.value["metadata"]);
    let generated = [
        ("job-name", "name"),
        ("batch.kubernetes.io/job-name", "name"),
        ("controller-uid", "uid"),
        ("batch.kubernetes.io/controller-uid", "uid"),
    ];
    let expected = |label: &str| !job.is_update() || !label.contains('/') || labels.old[label].is_string();
    for (label, source) in generated.into_iter().filter(|(label, _)| expected(label)) {
        labels
            .key(label)
            .must(labels.value[label].text() == metadata[source].text(), format_args!("must be {}", metadata[source]));
    }
    let own = generated.into_iter().map(|(label, source)| (label, metadata[source].text())).collect();
    let selector = job.at("spec.selector");
    selector
        .must(Selector::deserialize(selector.value).unwrap_or_default().matches(&own), "`selector` not auto-generated");
}

fn update(job: Field) {
    let spec = job.at("spec");
    for key in ["selector", "completionMode", "podFailurePolicy", "backoffLimitPerIndex", "managedBy", "successPolicy"]
    {
        spec.at(key).immutable();
    }
    let completions = spec.at("completions");
    if spec.value["completionMode"] != "Indexed" {
        completions.immutable();
    } else if completions.has_changed() {
        completions.must(
            *completions.value == spec.value["parallelism"],
            "can only be modified in tandem with spec.parallelism",
        );
    }
    let template = spec.at("template");
    if spec.old["suspend"] != true || !job.old.at("status.startTime").is_null() {
        template.immutable();
        return;
    }
    // A Job that never started may still be steered to other nodes.
    let [new, old] = [template.value, template.old].map(|template| {
        let mut fixed = template.clone();
        fixed.child("metadata").remove("labels");
        fixed.child("metadata").remove("annotations");
        fixed.child("spec.affinity").remove("nodeAffinity");
        for key in ["nodeSelector", "tolerations", "schedulingGates"] {
            fixed.child("spec").remove(key);
        }
        fixed
    });
    template.must(new == old, "field is immutable");
}

fn job_spec(spec: Field) {
    for key in ["parallelism", "completions", "activeDeadlineSeconds", "backoffLimit", "ttlSecondsAfterFinished"] {
        spec.at(key).at_least(0);
    }
    spec.at("managedBy").is(syntax::domain_prefixed).at_most_bytes(63);
    indexes(spec);
    pod::template(spec.at("template"));
    let restart = spec.at("template.spec.restartPolicy");
    match restart.text() {
        "Always" => restart.missing("valid values: \"OnFailure\", \"Never\""),
        "OnFailure" if spec.has("podFailurePolicy") => {
            restart.invalid("only \"Never\" is supported when podFailurePolicy is specified")
        }
        _ => _ = restart.one_of(&["OnFailure", "Never"]),
    }
    let replacements: &[&str] =
        if spec.has("podFailurePolicy") { &["Failed"] } else { &["Failed", "TerminatingOrFailed"] };
    spec.at("podReplacementPolicy").one_of(replacements);
    let rules = spec.at("podFailurePolicy.rules").at_most_items(MOST_FAILURE_RULES);
    rules.items().take(MOST_FAILURE_RULES).for_each(|rule| failure_rule(rule, spec));
}

fn indexes(spec: Field) {
    let [per_index, most_failed] = ["backoffLimitPerIndex", "maxFailedIndexes"].map(|key| spec.at(key).at_least(0));
    let (completions, success) = (spec.at("completions"), spec.at("successPolicy"));
    if most_failed.is_set() {
        per_index.needed();
    }
    let mode = spec.at("completionMode").one_of(&["NonIndexed", "Indexed"]);
    if mode.text() != "Indexed" {
        let known = !mode.is_set() || mode.text() == "NonIndexed";
        for field in [per_index, most_failed].into_iter().filter(|_| known).chain([success]) {
            field.must(!field.is_set(), "requires indexed completion mode");
        }
        return;
    }
    if !completions.is_set() {
        completions.missing("when completion mode is Indexed");
    }
    let parallelism = spec.at("parallelism");
    parallelism.must(
        parallelism.int() <= MOST_INDEXES,
        "must be less than or equal to 100000 when completion mode is Indexed",
    );
    let fits = !completions.is_set() || !most_failed.is_set() || most_failed.int() <= completions.int();
    most_failed.must(fits, "must be less than or equal to completions");
    if completions.int() > MOST_INDEXES && per_index.is_set() {
        most_failed.needed().between(0, 10_000);
        parallelism.between(0, 10_000);
    }
    for rule in success.requires(&["rules"]).at("rules").at_most_items(20).items() {
        if rule.is_blank() {
            rule.missing("at least one of succeededCount or succeededIndexes must be specified");
        }
        let listed = rule.at("succeededIndexes").at_most_bytes(64 * 1024);
        let available =
            if listed.is_set() { count_indexes(listed.text(), completions.int()) } else { Some(completions.int()) };
        listed.must(available.is_some(), "must be increasing indexes and ranges below completions, such as 1,3-5");
        rule.at("succeededCount").between(0, available.unwrap_or(0));
    }
}

/// `1,3-5` has four.
fn count_indexes(text: &str, completions: i64) -> Option<i64> {
    let (mut count, mut previous) = (0, -1);
    for interval in text.split(',').filter(|_| !text.is_empty()) {
        let (first, last) = interval.split_once('-').unwrap_or((interval, interval));
        let (first, last): (i64, i64) = (first.parse().ok()?, last.parse().ok()?);
        if first <= previous || last < first || last >= completions {
            return None;
        }
        (count, previous) = (count + last - first + 1, last);
    }
    Some(count)
}

fn failure_rule(rule: Field, spec: Field) {
    let action = rule.at("action").required().one_of(&["Count", "FailIndex", "FailJob", "Ignore"]);
    action.must(
        action.text() != "FailIndex" || spec.has("backoffLimitPerIndex"),
        "requires the backoffLimitPerIndex to be set",
    );
    rule.must(
        rule.has("onExitCodes") != rule.has("onPodConditions"),
        "specifying exactly one of OnExitCodes and OnPodConditions is required",
    );
    for pattern in rule.at("onPodConditions").at_most_items(20).items() {
        pattern.at("type").is(syntax::qualified);
        pattern.at("status").required().one_of(&["False", "True", "Unknown"]);
    }
    let Some(exits) = rule.at("onExitCodes").present() else { return };
    let operator = exits.at("operator").required().one_of(&["In", "NotIn"]);
    exits.at("containerName").if_set(|name| {
        let pod = spec.value.at("template.spec");
        let known = ["containers", "initContainers"].iter().any(|list| pod[list].find("name", name.text()).is_object());
        name.must(known, "must be one of the container or initContainer names in the pod template");
    });
    let (codes, mut seen) = (exits.at("values").at_most_items(255), BTreeSet::new());
    codes.must(codes.len() > 0, "at least one value is required");
    codes.must(codes.value.list().is_sorted_by_key(Read::int), "must be ordered");
    for code in codes.items() {
        code.must(code.int() != 0 || operator.text() != "In", "must not be 0 for the In operator");
        if !seen.insert(code.int()) {
            code.duplicate();
        }
    }
}

pub fn job_status(job: Field) {
    counts(job);
    let conditions = job.at("status.conditions");
    let holds = |list: &serde_json::Value, name| list.find("type", name)["status"] == "True";
    for name in ["Complete", "Failed", "FailureTarget", "SuccessCriteriaMet"] {
        let kept = !holds(conditions.old, name) || holds(conditions.value, name);
        conditions.must(kept, format_args!("cannot disable the terminal {name}=True condition"));
    }
    let both = holds(conditions.value, "Complete") && holds(conditions.value, "Failed");
    conditions.must(!both, "cannot set Complete=True and Failed=true conditions");
}

pub fn cron_job(cron_job: Field) {
    let (spec, name) = (cron_job.at("spec"), cron_job.at("metadata.name"));
    // Its Jobs' names add a hyphen and up to ten digits, and must fit in a label's 63.
    name.must(cron_job.is_update() || name.text().len() <= 52, "must be no more than 52 characters");
    spec.at("schedule").required().is(crate::schedule::check);
    spec.at("timeZone").is(|zone| {
        let known = jiff::tz::TimeZone::get(zone).is_ok_and(|found| found.iana_name() == Some(zone));
        (!known).then_some("unknown time zone")
    });
    spec.at("concurrencyPolicy").one_of(&["Allow", "Forbid", "Replace"]);
    for key in ["startingDeadlineSeconds", "successfulJobsHistoryLimit", "failedJobsHistoryLimit"] {
        spec.at(key).at_least(0);
    }
    let job = spec.at("jobTemplate.spec");
    job_spec(job);
    job.at("selector").must(!job.has("selector"), "`selector` will be auto-generated");
    if job.value["manualSelector"] == true {
        job.at("manualSelector").unsupported(&["nil", "false"]);
    }
}
