//! Defaults for pods and their templates.

use std::collections::BTreeMap;

use muster_model::Quantity;
use serde_json::{Value, json};

use super::{claim_spec, round_amounts, round_requirements};
use crate::json::{Edit, Read};

/// Followed by a container's name.
pub const APP_ARMOR_ANNOTATION: &str = "container.apparmor.security.beta.kubernetes.io/";
pub const CONTAINER_LISTS: [&str; 3] = ["containers", "initContainers", "ephemeralContainers"];

pub fn pod(pod: &mut Value) {
    let spec = pod.child("spec");
    pod_spec(spec);
    spec.fill("enableServiceLinks", true);
    if spec["terminationGracePeriodSeconds"].int() < 0 {
        spec.set("terminationGracePeriodSeconds", 1);
    }
    let host_network = spec["hostNetwork"] == true;
    for list in ["containers", "initContainers"] {
        spec.visit(list, |container| {
            container.visit("resources", request_the_limits);
            if host_network {
                container.visit("ports", |port| {
                    port.fill("hostPort", port["containerPort"].as_i64().filter(|number| *number != 0))
                });
            }
        });
    }
    if !spec.at("resources.limits").is_blank() {
        for (name, total) in container_totals(spec, "requests") {
            if name == "cpu" || name == "memory" {
                spec.child("resources.requests").fill(&name, total.to_string());
            }
        }
        spec.visit("resources", request_the_limits);
    }
    pod.visit("status", |status| {
        mirror_first_address(status, "podIP", "podIPs");
    });
}

/// Where the two disagree, the single field wins: older clients know only that one.
fn mirror_first_address(status: &mut Value, single: &str, list: &str) {
    let first = status[list][0]["ip"].clone();
    if status[single].is_blank() {
        status.set(single, first);
    } else if status[single] != first {
        status.set(list, json!([{"ip": status[single]}]));
    }
}

fn request_the_limits(resources: &mut Value) {
    for (name, limit) in resources["limits"].clone().entries() {
        resources.child("requests").fill(name, limit.clone());
    }
}

/// The most that a pod's containers hold at once, for `requests` or `limits`.
///
/// With an init container of 3, a sidecar of 1 before it and a container of 2, start-up takes 4 and running 3: so 4.
pub fn container_totals(spec: &Value, side: &str) -> BTreeMap<String, Quantity> {
    let (mut running, mut peak) = (BTreeMap::<String, Quantity>::new(), BTreeMap::<String, Quantity>::new());
    for list in ["initContainers", "containers"] {
        for container in spec[list].list() {
            for (name, amount) in container["resources"][side].entries() {
                let held = running.entry(name.to_owned()).or_default();
                let together = *held + amount.quantity().unwrap_or_default();
                if list == "containers" || container["restartPolicy"] == "Always" {
                    *held = together;
                }
                let most = peak.entry(name.to_owned()).or_default();
                *most = together.max(*most);
            }
        }
    }
    peak
}

pub fn pod_spec(spec: &mut Value) {
    spec.fill("dnsPolicy", "ClusterFirst");
    spec.fill("restartPolicy", "Always");
    spec.fill("schedulerName", "default-scheduler");
    spec.fill("securityContext", json!({}));
    spec.fill("terminationGracePeriodSeconds", 30);
    spec.fill("serviceAccountName", spec["serviceAccount"].clone());
    spec.set("serviceAccount", spec["serviceAccountName"].clone());
    for list in CONTAINER_LISTS {
        spec.visit(list, container);
    }
    spec.visit("volumes", volume);
    spec.visit("overhead", round_amounts);
    spec.visit("resources", round_requirements);
}

fn container(container: &mut Value) {
    container.fill("imagePullPolicy", pull_policy(container["image"].text()));
    container.fill("terminationMessagePath", "/dev/termination-log");
    container.fill("terminationMessagePolicy", "File");
    container.visit("ports", |port| port.fill("protocol", "TCP"));
    container.visit("env.valueFrom", field_reference);
    container.visit("resources", round_requirements);
    for name in ["livenessProbe", "readinessProbe", "startupProbe"] {
        container.visit(name, |probe| {
            probe.fill("timeoutSeconds", 1);
            probe.fill("periodSeconds", 10);
            probe.fill("successThreshold", 1);
            probe.fill("failureThreshold", 3);
            probe.visit("httpGet", http_get);
            probe.visit("grpc", |grpc| grpc.fill("service", ""));
        });
    }
    container.visit("lifecycle.postStart.httpGet", http_get);
    container.visit("lifecycle.preStop.httpGet", http_get);
}

/// `Always` for the tag `latest`, written or implied. A reference that cannot be read has no tag.
fn pull_policy(image: &str) -> &'static str {
    let (named, digest) = image.split_once('@').map_or((image, None), |(named, digest)| (named, Some(digest)));
    let tagged = named.rsplit_once(':').filter(|(_, tag)| !tag.contains('/'));
    let (repository, tag) = tagged.map_or((named, None), |(repository, tag)| (repository, Some(tag)));
    let is_host = |first: &str| first.contains(['.', ':']) || first.contains(char::is_uppercase);
    let path = repository.split_once('/').filter(|(first, _)| is_host(first)).map_or(repository, |(_, path)| path);
    let plain = |letter: char| letter.is_ascii_lowercase() || letter.is_ascii_digit();
    let readable = path.len() <= 255
        && path.split('/').all(|part| {
            part.starts_with(plain) && part.ends_with(plain) && part.chars().all(|c| plain(c) || "._-".contains(c))
        });
    let latest = tag.map_or(digest.is_none(), |tag| tag == "latest");
    if readable && latest { "Always" } else { "IfNotPresent" }
}

fn http_get(action: &mut Value) {
    action.fill("path", "/");
    action.fill("scheme", "HTTP");
}

fn field_reference(source: &mut Value) {
    source.visit("fieldRef", |reference| reference.fill("apiVersion", "v1"));
}

fn volume(volume: &mut Value) {
    if volume.entries().all(|(key, _)| key == "name") {
        volume.set("emptyDir", json!({}));
    }
    for source in ["secret", "configMap", "downwardAPI", "projected"] {
        volume.visit(source, |source| source.fill("defaultMode", 0o644));
    }
    volume.visit("downwardAPI.items", field_reference);
    volume.visit("projected.sources", |source| {
        source.visit("downwardAPI.items", field_reference);
        source.visit("serviceAccountToken", |token| token.fill("expirationSeconds", 3600));
    });
    volume.visit("ephemeral.volumeClaimTemplate.spec", claim_spec);
    storage_source(volume);
}

/// The sources that a pod's volume and a PersistentVolume share.
pub fn storage_source(volume: &mut Value) {
    volume.visit("hostPath", |source| source.fill("type", ""));
    volume.visit("iscsi", |source| source.fill("iscsiInterface", "default"));
    volume.visit("rbd", |source| {
        source.fill("pool", "rbd");
        source.fill("user", "admin");
        source.fill("keyring", "/etc/ceph/keyring");
    });
    volume.visit("azureDisk", |source| {
        source.fill("cachingMode", "ReadWrite");
        source.fill("fsType", "ext4");
        source.fill("kind", "Shared");
        source.fill("readOnly", false);
    });
    volume.visit("scaleIO", |source| {
        source.fill("storageMode", "ThinProvisioned");
        source.fill("fsType", "xfs");
    });
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_latest_is_always_pulled() {
        for image in ["nginx", "nginx:latest", "host:5000/team/app", "a:latest@sha256:00"] {
            assert_eq!(pull_policy(image), "Always", "{image}");
        }
        for image in ["nginx:1", "host:5000/app:2", "a@sha256:00", "", "Not_Valid!"] {
            assert_eq!(pull_policy(image), "IfNotPresent", "{image}");
        }
    }

    #[test]
    fn an_init_container_runs_beside_the_sidecars_before_it() {
        let asking =
            |cpu: &str, policy: &str| json!({"restartPolicy": policy, "resources": {"requests": {"cpu": cpu}}});
        let spec = json!({"initContainers": [asking("1", "Always"), asking("3", "")], "containers": [asking("2", "")]});
        assert_eq!(container_totals(&spec, "requests")["cpu"], Quantity::from_units(4));
    }
}
