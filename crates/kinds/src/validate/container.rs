//! One container of a pod.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::meta::{PROTOCOLS, port_or_name};
use super::{Field, resources, security};
use crate::json::Read;
use crate::syntax;

/// What a container's rules need to know about its pod.
pub struct Surroundings<'a> {
    pub spec: &'a Value,
    /// The volumes that passed validation, by name.
    pub volumes: BTreeMap<&'a str, &'a Value>,
    pub claims: BTreeSet<&'a str>,
}

pub const PROBES: [&str; 3] = ["livenessProbe", "readinessProbe", "startupProbe"];

pub fn container(container: Field, pod: &Surroundings) {
    container.at("name").required().is(syntax::label);
    container.at("image").required();
    container.at("imagePullPolicy").one_of(&["Always", "IfNotPresent", "Never"]);
    container.at("terminationMessagePolicy").one_of(&["File", "FallbackToLogsOnError"]);
    ports(container.at("ports"));
    container.at("env").items().for_each(variable);
    container.at("envFrom").if_set(variable_sources);
    mounts(container, pod);
    container.at("volumeDevices").if_set(|list| devices(list, container.value, pod));
    resources::requirements(container.at("resources"), resources::container_resource);
    claims(container.at("resources.claims"), pod);
    container.at("resizePolicy").if_set(|policies| resize_policies(policies, pod));
    container.at("securityContext").if_set(|context| security::container(context, pod.spec));
}

fn ports(ports: Field) {
    for port in ports.unique("name").items() {
        port.at("name").is(syntax::port_name);
        match port.at("containerPort") {
            number if number.int() == 0 => number.missing(""),
            number => _ = number.port(),
        }
        port.at("hostPort").port();
        port.at("protocol").one_of(PROTOCOLS);
    }
}

const VARIABLE_FIELDS: &[&str] = &[
    "metadata.name",
    "metadata.namespace",
    "metadata.uid",
    "spec.nodeName",
    "spec.serviceAccountName",
    "status.hostIP",
    "status.hostIPs",
    "status.podIP",
    "status.podIPs",
];

fn variable(variable: Field) {
    variable.at("name").required().is(syntax::variable_name);
    let Some(source) = variable.at("valueFrom").present() else { return };
    source.at("fieldRef").if_set(|reference| field_reference(reference, VARIABLE_FIELDS));
    source.at("resourceFieldRef").if_set(resource_reference);
    for reference in ["configMapKeyRef", "secretKeyRef"].into_iter().filter_map(|key| source.at(key).present()) {
        reference.at("name").or_empty().is(syntax::subdomain);
        reference.at("key").required().is(syntax::data_key);
    }
    match source.value.entries().count() {
        0 => source.invalid("must specify one of: `fieldRef`, `resourceFieldRef`, `configMapKeyRef` or `secretKeyRef`"),
        _ if variable.has("value") => source.invalid("may not be specified when `value` is not empty"),
        1 => {}
        _ => source.invalid("may not have more than one field specified at a time"),
    }
}

pub fn field_reference(reference: Field, supported: &[&str]) {
    let Some(path) = reference.at("fieldPath").required().present() else { return };
    if reference.value["apiVersion"] != "v1" {
        return path.invalid("error converting fieldPath: unsupported pod version");
    }
    match path.text().strip_suffix("']").and_then(|rest| rest.split_once("['")) {
        Some(("metadata.labels", key)) => reference.check_text(key, syntax::qualified),
        Some(("metadata.annotations", key)) => reference.check_text(key, syntax::annotation_key),
        Some(_) => path.invalid("does not support subscript"),
        None if path.text() == "spec.host" && supported.contains(&"spec.nodeName") => {}
        None => _ = path.one_of(supported),
    }
}

pub fn resource_reference(reference: Field) {
    const BYTES: &[&str] = &["0", "1", "1k", "1M", "1G", "1T", "1P", "1E", "1Ki", "1Mi", "1Gi", "1Ti", "1Pi", "1Ei"];
    let (resource, divisor) = (reference.at("resource").required(), reference.at("divisor"));
    let name = resource.text().strip_prefix("limits.").or(resource.text().strip_prefix("requests."));
    let divisors = match name.unwrap_or_default() {
        "cpu" => &["0", "1", "1m"],
        name if matches!(name, "memory" | "ephemeral-storage") || name.starts_with("hugepages-") => BYTES,
        _ => {
            let known = ["limits.cpu", "limits.memory", "limits.ephemeral-storage"];
            resource.one_of(&[known, ["requests.cpu", "requests.memory", "requests.ephemeral-storage"]].concat());
            return;
        }
    };
    let fits = !divisor.is_set() || divisors.contains(&divisor.text());
    divisor.must(fits, format_args!("only the divisors {:?} are supported with this resource", &divisors[1..]));
}

fn variable_sources(sources: Field) {
    for source in sources.items() {
        source.at("prefix").is(syntax::variable_name);
        let references = ["configMapRef", "secretRef"].into_iter().filter_map(|key| source.at(key).present());
        match references.inspect(|reference| _ = reference.at("name").required().is(syntax::subdomain_prefix)).count() {
            0 => sources.invalid("must specify one of: `configMapRef` or `secretRef`"),
            1 => {}
            _ => sources.invalid("may not have more than one field specified at a time"),
        }
    }
}

fn texts_at<'a>(list: &'a Value, key: &str) -> BTreeSet<&'a str> {
    list.list().iter().map(|item| item[key].text()).collect()
}

fn mounts(container: Field, pod: &Surroundings) {
    let Some(mounts) = container.at("volumeMounts").present() else { return };
    let devices = &container.value["volumeDevices"];
    let (device_names, device_paths) = (texts_at(devices, "name"), texts_at(devices, "devicePath"));
    let mut paths = BTreeSet::new();
    for mount in mounts.items() {
        let (name, path) = (mount.at("name"), mount.at("mountPath"));
        name.required().must(!device_names.contains(name.text()), "must not already exist in volumeDevices");
        if !pod.volumes.contains_key(name.text()) {
            name.not_found();
        }
        path.required().must(paths.insert(path.text()), "must be unique");
        path.must(!device_paths.contains(path.text()), "must not already exist as a path in volumeDevices");

        let unindexed = |key| mounts.holding(mount).at(key);
        unindexed("subPath").is(syntax::inner_path);
        if unindexed("subPathExpr").is(syntax::inner_path).is_set() {
            mount.at("subPathExpr").must(!mount.has("subPath"), "subPathExpr and subPath are mutually exclusive");
        }
        let propagation = unindexed("mountPropagation").one_of(&["Bidirectional", "HostToContainer", "None"]);
        if propagation.text() == "Bidirectional" && container.value.at("securityContext.privileged") != true {
            propagation.refuse("Bidirectional mount propagation is available only to privileged containers");
        }
        let recursive = unindexed("recursiveReadOnly").one_of(&["Disabled", "Enabled", "IfPossible"]);
        let propagates = propagation.is_set() && propagation.text() != "None";
        if matches!(recursive.text(), "Enabled" | "IfPossible") && (propagates || mount.value["readOnly"] != true) {
            recursive.refuse("may only be specified when readOnly is true and mountPropagation is None");
        }
    }
}

fn devices(devices: Field, container: &Value, pod: &Surroundings) {
    let mounts = &container["volumeMounts"];
    let (mut names, mut paths) = (texts_at(mounts, "name"), texts_at(mounts, "mountPath"));
    for device in devices.items() {
        let (name, path) = (device.at("name"), device.at("devicePath"));
        name.required().must(names.insert(name.text()), "must be unique among volumeDevices and volumeMounts");
        path.required().is(syntax::no_backsteps);
        path.must(paths.insert(path.text()), "must be unique among volumeDevices and volumeMounts");
        match pod.volumes.get(name.text()) {
            None => name.not_found(),
            Some(volume) if volume["persistentVolumeClaim"].is_object() || volume["ephemeral"].is_object() => {}
            Some(_) => {
                name.invalid("can only use volume source type of PersistentVolumeClaim or Ephemeral for block mode")
            }
        }
    }
}

fn claims(claims: Field, pod: &Surroundings) {
    let mut seen = BTreeSet::new();
    for claim in claims.items() {
        let name = claim.holding(claim.at("name")).required();
        if !seen.insert((name.text(), claim.at("request").is(syntax::label).text())) {
            name.duplicate();
        }
        if name.is_set() && !pod.claims.contains(name.text()) {
            name.not_found();
        }
    }
}

fn resize_policies(policies: Field, pod: &Surroundings) {
    let mut seen = BTreeSet::new();
    for policy in policies.items() {
        let [resource, restart] = ["resourceName", "restartPolicy"].map(|key| policies.holding(policy.at(key)));
        if !seen.insert(resource.text()) {
            policy.holding(resource).duplicate();
        }
        resource.required().one_of(&["cpu", "memory"]);
        restart.required().one_of(&["NotRequired", "RestartContainer"]);
        let fits = pod.spec["restartPolicy"] != "Never" || restart.text() == "NotRequired";
        restart.must(fits, "must be 'NotRequired' when `restartPolicy` is 'Never'");
    }
}

/// The probes and hooks of a container that keeps running.
pub fn probes_and_hooks(container: Field, pod: &Surroundings) {
    let grace = pod.spec["terminationGracePeriodSeconds"].int();
    for hook in ["lifecycle.postStart", "lifecycle.preStop"] {
        container.at(hook).if_set(|hook| handler(hook, grace));
    }
    for name in PROBES {
        let Some(probe) = container.at(name).present() else { continue };
        handler(probe, grace);
        for key in ["initialDelaySeconds", "timeoutSeconds", "periodSeconds", "successThreshold", "failureThreshold"] {
            probe.at(key).at_least(0);
        }
        let own_grace = probe.at("terminationGracePeriodSeconds").at_least(1);
        if name == "readinessProbe" {
            own_grace.must(!own_grace.is_set(), "must not be set for readinessProbes");
        } else {
            probe.at("successThreshold").must(probe.value["successThreshold"] == 1, "must be 1");
        }
    }
}

fn handler(handler: Field, grace: i64) {
    match handler.first_of(&["exec", "httpGet", "tcpSocket", "grpc", "sleep"], "handler type") {
        None => handler.missing("must specify a handler type"),
        Some(("exec", action)) => _ = action.at("command").required(),
        Some(("sleep", action)) => _ = action.holding(action.at("seconds")).between(0, grace),
        Some((_, action)) => {
            port_or_name(action.at("port"));
            action.at("scheme").one_of(&["HTTP", "HTTPS"]);
            let headers = action.at("httpHeaders");
            for header in headers.items() {
                headers.holding(header.at("name")).is(syntax::header_name);
            }
        }
    }
}
