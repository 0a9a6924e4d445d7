//! Configuration, nodes, quotas, events and the small cluster-wide kinds.

use std::collections::BTreeSet;

use base64::prelude::{BASE64_STANDARD, Engine};
use muster_model::Problem;

use super::{Field, meta, placement, resources};
use crate::json::Read;
use crate::syntax;

const MOST_DATA_BYTES: usize = 1 << 20;

/// Checks the keys of `data`, and gives the size of its values.
fn data(data: Field, encoded: bool) -> usize {
    let sizes = data.entries().map(|(key, value)| {
        value.check_text(key, syntax::data_key);
        // Four letters of base64 hold three bytes.
        if encoded { value.text().trim_end_matches('=').len() * 3 / 4 } else { value.text().len() }
    });
    sizes.sum()
}

fn sealed(object: Field) {
    if object.old["immutable"] == true {
        for key in ["immutable", "data", "binaryData"] {
            object.at(key).frozen("field is immutable when `immutable` is set");
        }
    }
}

pub fn config_map(map: Field) {
    sealed(map);
    if data(map.at("data"), false) + data(map.at("binaryData"), true) > MOST_DATA_BYTES {
        map.reported_at("[]").too_long(MOST_DATA_BYTES);
    }
    for (key, value) in map.at("data").entries().filter(|(key, _)| map.value["binaryData"][key].is_string()) {
        value.report(Problem::Invalid(key.into()), "duplicate of key present in binaryData");
    }
}

/// No error here quotes a value.
pub fn secret(secret: Field) {
    sealed(secret);
    let content = secret.at("data");
    if data(content, true) > MOST_DATA_BYTES {
        content.too_long(MOST_DATA_BYTES);
    }
    let json = |key| {
        let Some(field) = content.key(key).needed().present() else { return };
        let bytes = BASE64_STANDARD.decode(field.text()).unwrap_or_default();
        if !muster_schema::decode::json(bytes).is_ok_and(|config| config.is_object() || config.is_null()) {
            field.report(Problem::Invalid("<secret contents redacted>".into()), "must be a JSON object");
        }
    };
    match secret.at("type").immutable().text() {
        "kubernetes.io/service-account-token" => {
            _ = secret.at("metadata.annotations").key("kubernetes.io/service-account.name").required()
        }
        "kubernetes.io/dockercfg" => json(".dockercfg"),
        "kubernetes.io/dockerconfigjson" => json(".dockerconfigjson"),
        "kubernetes.io/basic-auth" if !content.has("username") && !content.has("password") => {
            content.key("username").missing("");
            content.key("password").missing("");
        }
        "kubernetes.io/ssh-auth" => _ = content.key("ssh-privatekey").required(),
        "kubernetes.io/tls" => _ = ["tls.crt", "tls.key"].map(|key| content.key(key).needed()),
        _ => {}
    }
}

pub fn namespace(namespace: Field) {
    let finalizers = namespace.at("spec.finalizers");
    for finalizer in finalizers.items() {
        finalizers.holding(finalizer).is(syntax::qualified).is(meta::standard_or_prefixed);
    }
}

pub fn namespace_status(namespace: Field) {
    let expected = if namespace.has("metadata.deletionTimestamp") { "Terminating" } else { "Active" };
    let phase = namespace.renamed("status.phase", "status.Phase");
    phase.must(phase.text() == expected, format_args!("may only be '{expected}', given `deletionTimestamp`"));
}

pub fn node(node: Field) {
    let (spec, mut seen) = (node.at("spec"), BTreeSet::new());
    for taint in spec.at("taints").reported_at("metadata.taints").items() {
        let key = taint.at("key").is(syntax::qualified);
        taint.at("value").is(syntax::label_value);
        if !seen.insert((key.text(), taint.at("effect").required().one_of(placement::EFFECTS).text())) {
            taint.duplicate();
        }
    }
    for field in [spec.at("podCIDRs").each_is(syntax::cidr), spec.at("providerID")] {
        if !field.old.is_blank() {
            field.frozen("node updates may not change this field except from \"\" to valid");
        }
    }
    node_status(node);
}

pub fn node_status(node: Field) {
    for list in ["status.capacity", "status.allocatable"].map(|list| node.at(list)) {
        list.entries().for_each(|(name, amount)| resources::amount(name, list.at(name).holding(amount)));
    }
}

pub fn limit_range(range: Field) {
    for limit in range.at("spec.limits").unique("type").items() {
        let kind = limit.at("type").is(syntax::qualified);
        let standard =
            matches!(kind.text(), "Pod" | "Container" | "PersistentVolumeClaim") || kind.text().contains('/');
        kind.must(standard, "must be a standard limit type or fully qualified");
        let form = if matches!(kind.text(), "Pod" | "Container") {
            resources::container_resource
        } else {
            resources::any_resource
        };
        let lists = ["min", "defaultRequest", "default", "max", "maxLimitRequestRatio"].map(|key| limit.at(key));
        let [least, request, default, most, _] = lists;
        if kind.text() == "Pod" {
            request.forbidden("may not be specified when `type` is 'Pod'");
            default.forbidden("may not be specified when `type` is 'Pod'");
        }
        if kind.text() == "PersistentVolumeClaim" && !least.has("storage") && !most.has("storage") {
            limit.at("limits").missing("either minimum or maximum storage value is required, but neither was provided");
        }
        let mut names = BTreeSet::new();
        for (name, amount) in lists.into_iter().flat_map(Field::entries) {
            amount.check_text(name, form);
            names.insert(name);
        }
        names.into_iter().for_each(|name| limit_order(name, lists.map(|list| list.key(name))));
    }
}

fn limit_order(name: &str, [least, request, default, most, ratio]: [Field; 5]) {
    let ordered = |low: Field, high: Field, blamed: Field| {
        let fine = !high.is_set() || low.value.quantity() <= high.value.quantity();
        blamed.must(fine, format_args!("value {} is greater than {}, which bounds it", low.text(), high.text()));
    };
    ordered(least, most, least);
    ordered(least, request, request);
    ordered(request, most, request);
    ordered(request, default, request);
    ordered(least, default, default);
    ordered(default, most, default);
    let [low, high, factor] =
        [least, most, ratio].map(|field| field.value.quantity().map(|amount| amount.millis() as f64));
    ratio.must(factor.is_none_or(|factor| factor >= 1000.0), "ratio is less than 1");
    if let (Some(low), Some(high), Some(factor)) = (low, high, factor) {
        ratio.must(factor / 1000.0 <= high / low, "ratio is greater than max/min");
    }
    if !resources::can_overcommit(name) && request.is_set() && default.is_set() {
        request.must(
            request.value.quantity() == default.value.quantity(),
            "must equal the default value for this resource",
        );
    }
}

pub fn quota(quota: Field) {
    let spec = quota.at("spec");
    resources::amounts(spec.at("hard"), resources::quota_resource);
    let (scopes, expressions) = (spec.at("scopes").immutable(), spec.at("scopeSelector.matchExpressions"));
    quota_scopes(scopes, scopes.value.texts().collect(), scopes, spec);
    let names = expressions.value.list().iter().map(|expression| expression["scopeName"].text()).collect();
    quota_scopes(expressions.at("scopeName"), names, expressions, spec);
    for expression in expressions.items().map(|expression| expressions.holding(expression)) {
        let (operator, values) = (expression.at("operator"), expression.at("values"));
        let valued = matches!(expression.value["scopeName"].text(), "PriorityClass" | "VolumeAttributesClass");
        let known = SCOPES.contains(&expression.value["scopeName"].text());
        operator.must(valued || !known || operator.text() == "Exists", "must be 'Exists' for this scope");
        match operator.text() {
            "In" | "NotIn" => _ = values.required(),
            "Exists" | "DoesNotExist" => _ = values.must(values.is_blank(), "must be no value for this operator"),
            _ => operator.invalid("not a valid selector operator"),
        }
    }
}

const SCOPES: &[&str] = &[
    "Terminating",
    "NotTerminating",
    "BestEffort",
    "NotBestEffort",
    "PriorityClass",
    "CrossNamespacePodAffinity",
    "VolumeAttributesClass",
];

fn quota_scopes(name: Field, scopes: BTreeSet<&str>, list: Field, spec: Field) {
    for scope in &scopes {
        if !SCOPES.contains(scope) {
            name.invalid("unsupported scope");
            continue;
        }
        let counted = |resource: &str| match *scope {
            "BestEffort" => resource == "pods",
            "VolumeAttributesClass" => matches!(resource, "persistentvolumeclaims" | "requests.storage"),
            _ => matches!(resource.rsplit('.').next(), Some("pods" | "cpu" | "memory")),
        };
        let standard = |resource: &&str| !resource.contains('/') && resources::quota_resource(resource).is_none();
        let applies = spec.value["hard"].entries().map(|(resource, _)| resource).filter(standard).all(counted);
        list.must(applies, "unsupported scope applied to resource");
    }
    for pair in [["BestEffort", "NotBestEffort"], ["Terminating", "NotTerminating"]] {
        list.must(!pair.iter().all(|scope| scopes.contains(scope)), "conflicting scopes");
    }
}

pub fn quota_status(quota: Field) {
    resources::amounts(quota.at("status.hard"), resources::quota_resource);
    resources::amounts(quota.at("status.used"), resources::quota_resource);
}

pub fn event(event: Field) {
    any_event(event, "reportingComponent");
}

fn any_event(event: Field, reporter: &'static str) {
    let (own, involved) = (event.value.at("metadata.namespace").text(), event.at("involvedObject.namespace"));
    let for_cluster = !involved.is_set() && (own == "default" || event.has("eventTime") && own == "kube-system");
    let fits = for_cluster || involved.text() == own || event.has("eventTime") && involved.is_set();
    involved.or_empty().must(fits, "does not match event.namespace");
    if !event.has("eventTime") {
        return;
    }
    event.renamed("reportingComponent", reporter).required().is(syntax::qualified);
    for key in ["reportingInstance", "action", "reason"] {
        event.at(key).required().at_most_bytes(128);
    }
    event.at("message").at_most_bytes(1024);
}

/// An Event written through `events.k8s.io`.
pub fn strict_event(new: Field) {
    any_event(new, "reportingController");
    if let Some(series) = new.at("series").present() {
        series.at("count").at_least(2);
        series.at("lastObservedTime").needed();
    }
    if new.is_update() {
        let fixed = "involvedObject reason message source firstTimestamp lastTimestamp count type eventTime action related reportingInstance";
        fixed.split(' ').for_each(|key| _ = new.at(key).immutable());
        new.renamed("reportingComponent", "reportingController").immutable();
        return;
    }
    new.at("eventTime").needed();
    new.at("type").or_empty().one_of(&["Normal", "Warning"]);
    for field in ["firstTimestamp", "lastTimestamp", "count", "source"].map(|key| new.at(key)) {
        field.must(field.is_blank(), "needs to be unset");
    }
}

pub fn lease(lease: Field) {
    lease.at("spec.leaseDurationSeconds").at_least(1);
    lease.at("spec.leaseTransitions").at_least(0);
}

pub fn priority_class(class: Field) {
    let (name, value) = (class.at("metadata.name"), class.at("value"));
    value.frozen("may not be changed in an update.");
    class.at("preemptionPolicy").immutable().required().one_of(&["PreemptLowerPriority", "Never"]);
    let built_in = matches!(
        (name.text(), value.int(), class.at("globalDefault").is_true()),
        ("system-cluster-critical", 2_000_000_000, false) | ("system-node-critical", 2_000_001_000, false)
    );
    if !name.text().starts_with("system-") {
        if value.int() > 1_000_000_000 {
            value.refuse("maximum allowed value of a user defined priority is 1000000000");
        }
    } else if !built_in {
        name.refuse("priority class names with 'system-' prefix are reserved for system use only");
    }
}

pub fn runtime_class(class: Field) {
    class.at("handler").immutable().is(syntax::label);
    resources::amounts(class.renamed("overhead.podFixed", "overhead.limits"), resources::container_resource);
    meta::labels(class.at("scheduling.nodeSelector"));
    let (tolerations, mut seen) = (class.at("scheduling.tolerations"), BTreeSet::new());
    placement::tolerations(tolerations.at("tolerations").holding(tolerations));
    tolerations.items().filter(|toleration| !seen.insert(toleration.value.to_string())).for_each(Field::duplicate);
}
