//! Pods and pod templates.

use std::collections::BTreeSet;

use serde_json::Value;

use super::container::{self, PROBES, Surroundings};
use super::{Field, meta, placement, resources, security, volume};
use crate::defaults::{APP_ARMOR_ANNOTATION, CONTAINER_LISTS};
use crate::json::{Edit, Read, same, same_except};
use crate::{qos_class, syntax};

const RUN_LISTS: [&str; 2] = ["containers", "initContainers"];

pub fn pod(pod: Field) {
    let spec = pod.at("spec");
    let notes = pod.at("metadata.annotations");
    annotations(notes, spec.value);
    for (key, _) in
        notes.value.entries().chain(notes.old.entries()).filter(|(key, _)| key.starts_with(APP_ARMOR_ANNOTATION))
    {
        notes.key(key).frozen("may not add, remove or update AppArmor annotations");
    }
    if pod.is_update() && !spec.has_changed() {
        return;
    }
    pod_spec(spec);
    for container in RUN_LISTS.iter().flat_map(|list| spec.at(list).items()) {
        let image = container.at("image");
        image.must(image.text().trim() == image.text(), "must not have leading or trailing whitespace");
    }
    if pod.is_update() {
        return update(spec);
    }
    for name in spec
        .at("volumes")
        .items()
        .filter(|volume| volume.has("ephemeral") && pod.has("metadata.name"))
        .map(|volume| volume.at("name"))
    {
        // The claim that will be made for it.
        name.check_text(&format!("{}-{}", pod.value.at("metadata.name").text(), name.text()), syntax::subdomain);
    }
    spec.at("ephemeralContainers").forbidden("cannot be set on create; use the ephemeralcontainers updates instead");
    if spec.has("schedulingGates") {
        spec.at("nodeName").forbidden("cannot be set until all schedulingGates have been cleared");
    }
}

pub fn template(template: Field) {
    let metadata = template.holding(template.at("metadata"));
    meta::labels(metadata.at("labels"));
    meta::annotations(metadata.at("annotations"));
    annotations(metadata.at("annotations"), &template.value["spec"]);
    pod_spec(template.at("spec"));
    template.at("spec.ephemeralContainers").forbidden("ephemeral containers not allowed in pod template");
}

pub fn pod_template(holder: Field) {
    template(holder.at("template"));
}

fn annotations(annotations: Field, spec: &Value) {
    annotations.key("controller.kubernetes.io/pod-deletion-cost").is(|cost| {
        let plain = cost == "0" || !cost.starts_with(['+', '0']);
        (!plain || cost.parse::<i32>().is_err()).then_some("must be a 32bit integer")
    });
    let profile = |field: Field, special: &str| {
        let known = [special, "runtime/default", "unconfined"].contains(&field.text());
        field.must(
            known || field.text().starts_with("localhost/"),
            "must be runtime/default, unconfined or localhost/NAME",
        );
    };
    let mut containers = None;
    for (key, value) in annotations.entries() {
        if let Some(name) = key.strip_prefix(APP_ARMOR_ANNOTATION) {
            let containers = containers.get_or_insert_with(|| container_names(spec, &CONTAINER_LISTS));
            value.must(containers.contains(name), "container not found");
            profile(value, "");
        } else if key.starts_with("container.seccomp.security.alpha.")
            || key == "seccomp.security.alpha.kubernetes.io/pod"
        {
            profile(annotations.at(key).holding(value), "docker/default");
        }
    }
}

fn container_names<'a>(spec: &'a Value, lists: &[&str]) -> BTreeSet<&'a str> {
    lists.iter().flat_map(|list| spec[list].list()).map(|container| container["name"].text()).collect()
}

fn pod_spec(spec: Field) {
    let claims = spec.at("resourceClaims").unique("name");
    let pod = Surroundings {
        spec: spec.value,
        volumes: volume::volumes(spec.at("volumes")),
        claims: claims.items().map(resource_claim).collect(),
    };
    containers(spec, &pod);
    resources::pod_level(spec);
    security::pod(spec);
    name_resolution(spec);
    spec.at("restartPolicy").one_of(&["Always", "OnFailure", "Never"]);
    meta::labels(spec.at("nodeSelector"));
    spec.at("affinity").if_set(placement::affinity);
    placement::tolerations(spec.at("tolerations"));
    placement::spread(spec.at("topologySpreadConstraints"));
    for key in ["serviceAccountName", "nodeName", "priorityClassName", "runtimeClassName"] {
        spec.at(key).is(syntax::subdomain);
    }
    spec.at("activeDeadlineSeconds").between(1, i32::MAX.into());
    spec.at("preemptionPolicy").one_of(&["PreemptLowerPriority", "Never"]);
    spec.at("overhead")
        .if_set(|overhead| resources::amounts(overhead.at("limits").holding(overhead), resources::container_resource));
    for gate in spec.at("readinessGates").items() {
        gate.at("conditionType").is(syntax::qualified);
    }
    let mut gates = BTreeSet::new();
    for gate in spec.at("schedulingGates").items() {
        let name = gate.holding(gate.at("name")).is(syntax::qualified);
        if !gates.insert(name.text()) {
            name.duplicate();
        }
    }
}

fn resource_claim<'a>(claim: Field<'a>) -> &'a str {
    let sources =
        ["resourceClaimName", "resourceClaimTemplateName"].map(|key| claim.at(key).is(syntax::subdomain).is_set());
    claim.must(
        sources[0] != sources[1],
        "must specify exactly one of: `resourceClaimName`, `resourceClaimTemplateName`",
    );
    claim.at("name").required().is(syntax::label).text()
}

fn containers(spec: Field, pod: &Surroundings) {
    let (mut names, mut host_ports, mut targets) = (BTreeSet::new(), BTreeSet::new(), None);
    spec.at("containers").required();
    for list in CONTAINER_LISTS {
        for container in spec.at(list).items() {
            container::container(container, pod);
            if !names.insert(container.value["name"].text()) {
                container.at("name").duplicate();
            }
            match list {
                "containers" => container::probes_and_hooks(container, pod),
                "initContainers" => {
                    // They run one at a time, so each may use the same ports.
                    host_ports.clear();
                    init_container(container, pod);
                }
                _ => ephemeral_container(
                    container,
                    targets.get_or_insert_with(|| container_names(spec.value, &RUN_LISTS)),
                ),
            }
            for port in container.at("ports").items().filter(|port| port.has("hostPort")) {
                let number = port.at("hostPort");
                if !host_ports.insert((number.int(), port.value["protocol"].text(), port.value["hostIP"].text())) {
                    number.duplicate();
                }
                let free = list != "containers" || spec.value["hostNetwork"] != true;
                number.must(
                    free || port.value["containerPort"] == *number.value,
                    "must match `containerPort` when `hostNetwork` is true",
                );
            }
        }
    }
}

fn init_container(container: Field, pod: &Surroundings) {
    if container.value["restartPolicy"] == "Always" {
        return container::probes_and_hooks(container, pod);
    }
    for key in PROBES.into_iter().chain(["lifecycle"]) {
        container.at(key).forbidden("may not be set for init containers without restartPolicy=Always");
    }
}

fn ephemeral_container(container: Field, targets: &BTreeSet<&str>) {
    for key in PROBES.into_iter().chain(["lifecycle", "ports", "resources", "resizePolicy"]) {
        container.at(key).optional().forbidden("cannot be set for an Ephemeral Container");
    }
    for mount in container.at("volumeMounts").items() {
        mount.at("subPath").forbidden("cannot be set for an Ephemeral Container");
        mount.at("subPathExpr").forbidden("cannot be set for an Ephemeral Container");
    }
    container.at("targetContainerName").if_set(|target| {
        if !targets.contains(target.text()) {
            target.not_found();
        }
    });
}

fn name_resolution(spec: Field) {
    spec.at("hostname").is(syntax::label);
    spec.at("subdomain").is(syntax::label);
    for alias in spec.at("hostAliases").items() {
        alias.at("ip").is(syntax::ip);
        alias.at("hostnames").each_is(syntax::subdomain);
    }
    let config = spec.at("dnsConfig");
    if spec.at("dnsPolicy").one_of(&["ClusterFirstWithHostNet", "ClusterFirst", "Default", "None"]).text() == "None" {
        config.needed().requires(&["nameservers"]);
    }
    if !config.is_set() {
        return;
    }
    let (servers, searches) = (config.at("nameservers").each_is(syntax::ip), config.at("searches"));
    servers.must(servers.len() <= 3, "must not have more than 3 nameservers");
    searches.must(searches.len() <= 32, "must not have more than 32 search paths");
    let letters: usize = searches.value.texts().map(|domain| domain.len() + 1).sum();
    searches.must(letters <= 2049, "must not have more than 2048 characters (including spaces) in the search list");
    searches.each_is(|domain| {
        let name = domain.strip_suffix('.').unwrap_or(domain);
        syntax::subdomain(&name.replace('_', "a")).filter(|_| domain != ".")
    });
    for option in config.at("options").items() {
        option.holding(option.at("name")).required();
    }
}

fn update(spec: Field) {
    let mut allowed = spec.old.clone();
    for list in RUN_LISTS.map(|list| (list, spec.at(list))) {
        let (name, containers) = list;
        if containers.len() != containers.old.list().len() {
            return containers.refuse("pod updates may not add or remove containers");
        }
        let mut new = containers.value.list().iter();
        allowed.visit(name, |container| container.copy("image", new.next().unwrap_or(&Value::Null)));
    }
    let deadline = spec.at("activeDeadlineSeconds");
    if let Some(before) = deadline.old.as_i64() {
        deadline.must(deadline.is_set() && deadline.int() <= before, "must be less than or equal to previous value");
    }
    let tolerations = spec.at("tolerations");
    let identity = |toleration: &Value| ["key", "operator", "value", "effect"].map(|key| toleration[key].to_string());
    let kept: BTreeSet<_> = tolerations.value.list().iter().map(identity).collect();
    if !tolerations.old.list().iter().all(|before| kept.contains(&identity(before))) {
        tolerations.refuse("existing toleration can not be modified except its tolerationSeconds");
    }
    let gates = spec.at("schedulingGates");
    let before: BTreeSet<_> = gates.old.list().iter().map(|gate| gate["name"].text()).collect();
    for name in gates.items().map(|gate| gate.at("name")).filter(|name| !before.contains(name.text())) {
        name.refuse(format_args!("only deletion is allowed, but found new scheduling gate '{}'", name.text()));
    }
    if !before.is_empty() {
        narrowed_while_gated(spec, &mut allowed);
    }
    if !same_except(spec.value, &allowed, &["activeDeadlineSeconds", "tolerations", "schedulingGates"]) {
        spec.refuse(
            "pod updates may not change fields other than `spec.containers[*].image`,`spec.initContainers[*].image`,\
             `spec.activeDeadlineSeconds`,`spec.tolerations` (only additions to existing tolerations),\
             `spec.terminationGracePeriodSeconds` (allow it to be set to 1 if it was previously negative)",
        );
    }
}

/// Until it may be scheduled, a pod's choice of nodes can be narrowed.
fn narrowed_while_gated(spec: Field, allowed: &mut Value) {
    let selector = spec.at("nodeSelector");
    let kept = selector.old.entries().all(|(key, value)| selector.value[key] == *value);
    selector.must(kept, "only additions to spec.nodeSelector are allowed (no mutations or deletions)");
    allowed.copy("nodeSelector", spec.value);

    let terms = spec.at("affinity.nodeAffinity.requiredDuringSchedulingIgnoredDuringExecution.nodeSelectorTerms");
    if terms.len() == terms.old.list().len() {
        for term in terms.items() {
            let kept = ["matchExpressions", "matchFields"]
                .iter()
                .all(|key| term.value[key].list().starts_with(term.old[key].list()));
            term.must(kept, "only additions are allowed (no mutations or deletions)");
        }
    } else {
        terms.must(terms.old.is_blank(), "no additions/deletions to non-empty NodeSelectorTerms list are allowed");
    }
    if same_except(&spec.value["affinity"], &spec.old["affinity"], &["nodeAffinity"]) {
        allowed.copy("affinity", spec.value);
    }
}

pub fn ephemeral_containers(pod: Field) {
    pod_spec(pod.at("spec"));
    let list = pod.at("spec.ephemeralContainers");
    let current = list.value.by_name();
    for before in list.old.list() {
        match current.get(before["name"].text()) {
            None => list.refuse(format_args!("existing ephemeral containers {} may not be removed", before["name"])),
            Some(now) if *now != before => {
                list.refuse(format_args!("existing ephemeral containers {} may not be changed", before["name"]))
            }
            _ => {}
        }
    }
}

pub fn resize(pod: Field) {
    const ONLY_CPU_AND_MEMORY: &str = "only cpu and memory resources are mutable";
    let spec = pod.at("spec");
    pod_spec(spec);
    if spec.has("resources") {
        return spec.refuse("pods with pod-level resources cannot be resized");
    }
    spec.must(qos_class(spec.value) == qos_class(spec.old), "Pod QOS Class may not change as a result of resizing");
    for list in RUN_LISTS.map(|list| (list == "containers", spec.at(list))) {
        let (main, containers) = list;
        if containers.len() != containers.old.list().len() {
            return containers.refuse("containers may not be added or removed on resize");
        }
        for container in containers.items() {
            container.at("name").frozen("containers may not be renamed or reordered on resize");
            let resources = container.at("resources");
            if !main && container.value["restartPolicy"] != "Always" && resources.has_changed() {
                spec.refuse("resources for non-sidecar init containers are immutable");
            }
            if container.at("resizePolicy").has_changed() {
                spec.refuse(ONLY_CPU_AND_MEMORY);
            }
            for side in ["requests", "limits"].map(|side| resources.at(side)) {
                if side.old.entries().any(|(name, _)| side.value[name].is_null()) {
                    side.refuse("resource requests and limits cannot be removed");
                }
                if !same_except(side.value, side.old, &["cpu", "memory"])
                    || !same(&resources.value["claims"], &resources.old["claims"])
                {
                    spec.refuse(ONLY_CPU_AND_MEMORY);
                }
            }
        }
    }
}

pub fn status(pod: Field) {
    let status = pod.at("status");
    status.at("qosClass").immutable();
    status.at("observedGeneration").at_least(0);
    status.at("nominatedNodeName").is(syntax::subdomain);
    for condition in status.at("conditions").items() {
        condition.renamed("type", "Type").is(syntax::qualified);
    }
    for address in ["podIPs", "hostIPs"].into_iter().flat_map(|list| status.at(list).items()) {
        address.holding(address.at("ip")).is(syntax::ip);
    }
    let policy = pod.value.at("spec.restartPolicy").text();
    if policy == "Always" {
        return;
    }
    for (list, specs) in [("containerStatuses", "containers"), ("initContainerStatuses", "initContainers")] {
        let containers = status.at(list);
        let (before, specs) = (containers.old.by_name(), pod.value["spec"][specs].by_name());
        for container in containers.items().filter(|container| !container.has("state.terminated")) {
            let name = container.value["name"].text();
            let ended = before.get(name).map_or(&Value::Null, |before| before.at("state.terminated"));
            let is_final = ended.is_object() && (policy == "Never" || ended["exitCode"] == 0);
            if is_final && specs.get(name).is_none_or(|spec| spec["restartPolicy"] != "Always") {
                container.at("state").refuse("may not be transitioned to non-terminated state");
            }
        }
    }
}
