//! HorizontalPodAutoscalers, in their `autoscaling/v2` form.

use super::{Field, resources};
use crate::json::Read;
use crate::syntax;

/// Each metric type, with the field that describes it.
const SOURCES: [(&str, &str); 5] = [
    ("Object", "object"),
    ("External", "external"),
    ("Pods", "pods"),
    ("Resource", "resource"),
    ("ContainerResource", "containerResource"),
];

pub fn autoscaler(autoscaler: Field) {
    let spec = autoscaler.at("spec");
    let (least, most) = (spec.at("minReplicas").at_least(1), spec.at("maxReplicas").at_least(1));
    most.must(most.int() >= least.int(), "must be greater than or equal to `minReplicas`");
    let target = spec.at("scaleTargetRef");
    reference(target);
    let version = target.at("apiVersion");
    let grouped = version.text().contains('/') || target.value["kind"] == "ReplicationController";
    version
        .or_empty()
        .must(grouped || version.is_update() && !version.has_changed(), "apiVersion must specify API group");
    let metrics = spec.at("metrics");
    metrics.items().for_each(metric);
    let measured_elsewhere = metrics.items().any(|metric| matches!(metric.value["type"].text(), "Object" | "External"));
    if least.int() == 0 && !measured_elsewhere {
        metrics.refuse("must specify at least one Object or External metric to support scaling to zero replicas");
    }
    spec.at("behavior.scaleUp").if_set(scaling_rules);
    spec.at("behavior.scaleDown").if_set(scaling_rules);
}

fn reference(reference: Field) {
    reference.at("kind").required().is(syntax::path_segment);
    reference.at("name").required().is(syntax::path_segment);
    reference
        .at("apiVersion")
        .is(|version| (version.matches('/').count() > 1).then_some("unexpected GroupVersion string"));
}

fn metric(metric: Field) {
    let kind = metric.at("type").required().one_of(&SOURCES.map(|(kind, _)| kind));
    let present: Vec<_> = SOURCES.into_iter().filter(|(_, key)| metric.has(key)).collect();
    if let Some((_, key)) = present.first() {
        source(key, metric.at(key));
    }
    for (name, key) in SOURCES {
        if name == kind.text() && !metric.has(key) {
            metric.at(key).missing("must populate information for the given metric source");
        } else if name != kind.text() && present.len() > 1 {
            metric.at(key).forbidden("must populate the given metric source only");
        }
    }
}

fn source(key: &str, source: Field) {
    let target = source.at("target");
    target.at("type").required().one_of(&["Utilization", "Value", "AverageValue"]);
    let (value, average) = (target.at("value").positive_amount(), target.at("averageValue").positive_amount());
    let utilization = target.at("averageUtilization").at_least(1);
    if key.ends_with("esource") {
        let name = source.at("name").required();
        if key == "containerResource" {
            name.is(resources::container_resource);
            source.at("container").required().is(syntax::label);
        }
        match (utilization.is_set(), average.is_set()) {
            (false, false) => utilization.missing("must set either a target raw value or a target utilization"),
            (true, true) => average.refuse("may not set both a target raw value and a target utilization"),
            _ => {}
        }
        return;
    }
    source.at("metric.name").required().is(syntax::path_segment);
    source.at("describedObject").if_set(reference);
    if !average.is_set() && (key == "pods" || !value.is_set()) {
        average.missing("must set a target value or averageValue");
    }
    if key == "external" && average.is_set() {
        value.forbidden("may not set both a target value for metric and a per-pod target");
    }
}

fn scaling_rules(rules: Field) {
    rules.at("stabilizationWindowSeconds").between(0, 3600);
    rules.at("selectPolicy").one_of(&["Disabled", "Max", "Min"]);
    for policy in rules.at("policies").required().items() {
        policy.at("type").one_of(&["Percent", "Pods"]);
        policy.at("value").at_least(1);
        policy.at("periodSeconds").between(1, 1800);
    }
}
