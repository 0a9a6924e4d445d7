//! Names and amounts of resources.

use std::collections::BTreeMap;

use muster_model::Quantity;

use super::Field;
use crate::json::Read;
use crate::syntax;

const OBJECT_COUNTS: &[&str] = &[
    "pods",
    "resourcequotas",
    "services",
    "replicationcontrollers",
    "secrets",
    "configmaps",
    "persistentvolumeclaims",
    "services.nodeports",
    "services.loadbalancers",
];

fn is_huge_pages(name: &str) -> bool {
    name.starts_with("hugepages-")
}

fn is_compute(name: &str) -> bool {
    matches!(name, "cpu" | "memory" | "ephemeral-storage") || is_huge_pages(name)
}

fn is_extended(name: &str) -> bool {
    name.contains('/') && !name.contains("kubernetes.io/")
}

/// Whether a request may be less than its limit.
pub fn can_overcommit(name: &str) -> bool {
    !is_extended(name) && !is_huge_pages(name)
}

pub fn container_resource(name: &str) -> Option<&'static str> {
    syntax::qualified(name).or(match name.contains('/') {
        false => (!is_compute(name)).then_some("must be a standard resource for containers"),
        true => (is_extended(name) && name.starts_with("requests."))
            .then_some("doesn't follow extended resource name standard"),
    })
}

pub fn quota_resource(name: &str) -> Option<&'static str> {
    let measured = name.strip_prefix("requests.").or(name.strip_prefix("limits.").filter(|rest| !is_huge_pages(rest)));
    let standard = is_compute(measured.unwrap_or(name)) || name == "requests.storage" || OBJECT_COUNTS.contains(&name);
    syntax::qualified(name).or((!standard && !name.contains('/')).then_some("must be a standard resource for quota"))
}

pub fn any_resource(name: &str) -> Option<&'static str> {
    quota_resource(name).filter(|_| name != "storage").map(|_| "must be a standard resource type or fully qualified")
}

pub fn amount(name: &str, amount: Field) {
    amount.not_negative_amount();
    if is_extended(name) && !name.starts_with("requests.") || OBJECT_COUNTS.contains(&name) {
        amount.must(amount.value.quantity().unwrap_or_default().millis() % 1000 == 0, "must be an integer");
    }
}

pub fn amounts(list: Field, syntax: syntax::Syntax) {
    for (name, field) in list.entries() {
        field.check_text(name, syntax);
        amount(name, field);
        if let Some(size) = name.strip_prefix("hugepages-") {
            let size = size.parse().map_or(0, Quantity::units);
            let whole = size > 0 && field.value.quantity().unwrap_or_default().units() % size == 0;
            field.must(whole, format_args!("must be a whole number of {name}"));
        }
    }
}

pub fn requirements(resources: Field, syntax: syntax::Syntax) {
    if resources.is_blank() {
        return;
    }
    let (limits, requests) = (resources.at("limits"), resources.at("requests"));
    amounts(limits, syntax);
    amounts(requests, syntax);
    for (name, request) in requests.entries() {
        let (request, limit) = (requests.holding(request), &limits.value[name]);
        match limit.as_str() {
            _ if limit == request.value => {}
            None if can_overcommit(name) => {}
            None => limits.missing("Limit must be set for non overcommitable resources"),
            Some(text) if can_overcommit(name) => {
                let fits = request.value.quantity() <= limit.quantity();
                request.must(fits, format_args!("must be less than or equal to {name} limit of {text}"));
            }
            Some(text) => {
                let equal = request.value.quantity() == limit.quantity();
                request.must(equal, format_args!("must be equal to {name} limit of {text}"));
            }
        }
    }
    let names = || limits.value.entries().chain(requests.value.entries()).map(|(name, _)| name);
    if names().any(is_huge_pages) && !names().any(|name| matches!(name, "cpu" | "memory")) {
        resources.refuse("HugePages require cpu or memory");
    }
}

pub fn pod_level(spec: Field) {
    let Some(resources) = spec.at("resources").present() else { return };
    resources.at("claims").forbidden("claims may not be set for Resources at pod-level");
    requirements(resources, |name| {
        let supported = matches!(name, "cpu" | "memory") || is_huge_pages(name);
        (!supported).then_some("a pod may set only cpu, memory and hugepages-*")
    });
    let requests: BTreeMap<_, _> = resources.at("requests").entries().collect();
    for (name, total) in crate::defaults::container_totals(spec.value, "requests") {
        if let Some(request) = requests.get(name.as_str()) {
            let covers = request.value.quantity() >= Some(total);
            request
                .must(covers, format_args!("must be greater than or equal to aggregate container requests of {total}"));
        }
    }
    let containers = resources.at("containers").holding(spec.at("containers"));
    for container in containers.items() {
        for (name, limit) in container.holding(container.at("resources.limits")).entries() {
            if let Some(most) = resources.value["limits"][name].quantity() {
                let fits = limit.value.quantity() <= Some(most);
                limit
                    .at("limits")
                    .holding(limit)
                    .must(fits, format_args!("must be less than or equal to pod limits of {most}"));
            }
        }
    }
}
