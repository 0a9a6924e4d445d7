use std::collections::BTreeSet;

use super::*;

pub const NAMESPACE: &[Spec] = &[NAME, text("Status", "status.phase", ""), AGE];
pub const SECRET: &[Spec] = &[NAME, text("Type", "type", ""), count("Data", "data"), AGE];
pub const SERVICE_ACCOUNT: &[Spec] = &[NAME, count("Secrets", "secrets"), AGE];
pub const LEASE: &[Spec] = &[NAME, text("Holder", "spec.holderIdentity", ""), AGE];
pub const RUNTIME_CLASS: &[Spec] = &[NAME, text("Handler", "handler", ""), AGE];
pub const WEBHOOKS: &[Spec] = &[NAME, count("Webhooks", "webhooks"), AGE];

pub const CONFIG_MAP: &[Spec] =
    &[NAME, computed("Data", |map| map["data"].entries().chain(map["binaryData"].entries()).count().into()), AGE];

pub const PRIORITY_CLASS: &[Spec] = &[
    NAME,
    number("Value", "value"),
    flag("Global-Default", "globalDefault"),
    AGE,
    text("PreemptionPolicy", "preemptionPolicy", ""),
];

pub const NODE: &[Spec] = &[
    NAME,
    computed("Status", |node| {
        let ready = match node.at("status.conditions").find("type", "Ready")["status"].as_str() {
            Some("True") => "Ready",
            Some(_) => "NotReady",
            None => "Unknown",
        };
        format!("{ready}{}", if node.at("spec.unschedulable") == true { ",SchedulingDisabled" } else { "" }).into()
    }),
    computed("Roles", |node| {
        let roles = node.at("metadata.labels").entries().filter_map(|(key, value)| match key {
            "kubernetes.io/role" => value.as_str(),
            _ => key.strip_prefix("node-role.kubernetes.io/"),
        });
        or(joined(roles.filter(|role| !role.is_empty()).collect::<BTreeSet<_>>(), ","), NONE)
    }),
    AGE,
    text("Version", "status.nodeInfo.kubeletVersion", ""),
    computed("Internal-IP", |node| address(node, "InternalIP")).wide(),
    computed("External-IP", |node| address(node, "ExternalIP")).wide(),
    text("OS-Image", "status.nodeInfo.osImage", "<unknown>").wide(),
    text("Kernel-Version", "status.nodeInfo.kernelVersion", "<unknown>").wide(),
    text("Container-Runtime", "status.nodeInfo.containerRuntimeVersion", "<unknown>").wide(),
];

fn address(node: &Value, kind: &str) -> Value {
    or(plain(&node.at("status.addresses").find("type", kind)["address"]), NONE)
}

pub const EVENT: &[Spec] = &[
    timed("Last Seen", |event, now| {
        age(first_of(event, &["series.lastObservedTime", "lastTimestamp", "firstTimestamp", "eventTime"]), now)
    }),
    text("Type", "type", ""),
    text("Reason", "reason", ""),
    computed("Object", |event| {
        let kind = event.at("involvedObject.kind").text().to_lowercase();
        joined([kind.as_str()].into_iter().chain(event.at("involvedObject.name").as_str()), "/").into()
    }),
    text("Subobject", "involvedObject.fieldPath", "").wide(),
    computed("Source", |event| {
        let component = first_of(event, &["source.component", "reportingComponent"]).text();
        let host = first_of(event, &["source.host", "reportingInstance"]).as_str();
        joined([component].into_iter().chain(host), ", ").into()
    })
    .wide(),
    computed("Message", |event| event["message"].text().trim().into()),
    timed("First Seen", |event, now| age(first_of(event, &["firstTimestamp", "eventTime"]), now)).wide(),
    computed("Count", |event| first_of(event, &["series.count", "count"]).as_i64().unwrap_or(1).into()).wide(),
    NAME.wide(),
];

fn first_of<'a>(object: &'a Value, paths: &[&str]) -> &'a Value {
    paths.iter().map(|path| object.at(path)).find(|value| !value.is_blank()).unwrap_or(&Value::Null)
}

pub const QUOTA: &[Spec] =
    &[NAME, computed("Request", |quota| usage(quota, false)), computed("Limit", |quota| usage(quota, true)), AGE];

fn usage(quota: &Value, of_limits: bool) -> Value {
    let bounds = quota.at("status.hard").entries().filter(|(name, _)| name.starts_with("limits.") == of_limits);
    let used = |name: &str| quota.at("status.used")[name].as_str().unwrap_or("0");
    joined(bounds.map(|(name, hard)| format!("{name}: {}/{}", used(name), hard.text())), ", ").into()
}

pub const ROLE_BINDING: &[Spec] = &[
    NAME,
    computed("Role", |binding| {
        format!("{}/{}", binding.at("roleRef.kind").text(), binding.at("roleRef.name").text()).into()
    }),
    AGE,
    computed("Users", |binding| subjects(binding, "User")).wide(),
    computed("Groups", |binding| subjects(binding, "Group")).wide(),
    computed("ServiceAccounts", |binding| subjects(binding, "ServiceAccount")).wide(),
];

fn subjects(binding: &Value, kind: &str) -> Value {
    let names = binding["subjects"].list().iter().filter(|subject| subject["kind"] == kind).map(|subject| match kind {
        "ServiceAccount" => format!("{}/{}", subject["namespace"].text(), subject["name"].text()),
        _ => plain(&subject["name"]),
    });
    joined(names, ", ").into()
}

pub const ADMISSION_POLICY: &[Spec] = &[
    NAME,
    count("Validations", "spec.validations"),
    computed("ParamKind", |policy| match policy.at("spec.paramKind") {
        Value::Null => UNSET.into(),
        kind => format!("{}/{}", kind["apiVersion"].text(), kind["kind"].text()).into(),
    }),
    AGE,
];

pub const POLICY_BINDING: &[Spec] = &[
    NAME,
    text("PolicyName", "spec.policyName", ""),
    computed("ParamRef", |binding| match binding.at("spec.paramRef") {
        Value::Null => UNSET.into(),
        source if source["name"].is_blank() => selector(&source["selector"]),
        source => format!("{}/{}", source["namespace"].as_str().unwrap_or("*"), source["name"].text()).into(),
    }),
    AGE,
];
