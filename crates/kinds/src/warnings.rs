//! What muster stores but does not act on. `docs/compatibility.md` has a row for each entry.

use serde_json::Value;

use crate::Kind;
use crate::defaults::CONTAINER_LISTS;
use crate::json::{Read, each_at};

/// Dotted paths that go through every item of a list, each with a test of the value found; an empty path stands for
/// the whole kind.
struct Unhonoured {
    within: Within,
    paths: &'static [&'static str],
    when: fn(&Value) -> bool,
    consequence: &'static str,
}

enum Within {
    Kinds(&'static [&'static str]),
    /// The spec of a pod or of a pod template.
    Pod,
    /// The security context of such a spec, and of each of its containers.
    Security,
    Container,
}

const fn any(within: Within, paths: &'static [&'static str], consequence: &'static str) -> Unhonoured {
    Unhonoured { within, paths, when: |_| true, consequence }
}

const NO_DRIVERS: &str = "muster runs no storage drivers";
const POD_FAILS: &str = "the pod fails with reason UnsupportedSetting";
const IPV4_ONLY: &str = "muster's network is IPv4 only";
const SERVICE: Within = Within::Kinds(&["Service"]);

/// The volume types that muster mounts, and the other objects found beside them.
const HONOURED_IN_VOLUMES: &[&str] = &[
    "capacity",
    "claimRef",
    "configMap",
    "downwardAPI",
    "emptyDir",
    "ephemeral",
    "hostPath",
    "local",
    "nodeAffinity",
    "persistentVolumeClaim",
    "projected",
    "secret",
];

fn needs_a_driver(volume: &Value) -> bool {
    volume.entries().any(|(key, source)| source.is_object() && !HONOURED_IN_VOLUMES.contains(&key))
}

static TABLE: &[Unhonoured] = &[
    any(
        Within::Kinds(&["CSIDriver", "CSINode", "CSIStorageCapacity", "VolumeAttachment", "VolumeAttributesClass"]),
        &[""],
        NO_DRIVERS,
    ),
    any(Within::Kinds(&["IPAddress", "ServiceCIDR"]), &[""], "Services take their addresses from one fixed range"),
    Unhonoured { when: needs_a_driver, ..any(Within::Kinds(&["PersistentVolume"]), &["spec"], NO_DRIVERS) },
    any(
        Within::Kinds(&["PersistentVolume", "PersistentVolumeClaim", "StorageClass"]),
        &["spec.dataSourceRef", "spec.volumeAttributesClassName", "spec.mountOptions", "mountOptions"],
        NO_DRIVERS,
    ),
    Unhonoured {
        when: |mode| mode == "Block",
        ..any(
            Within::Kinds(&["PersistentVolume", "PersistentVolumeClaim"]),
            &["spec.volumeMode"],
            "volumes are folders",
        )
    },
    Unhonoured {
        when: needs_a_driver,
        ..any(Within::Pod, &["volumes"], "its type needs a driver, so the pod stays Pending")
    },
    any(Within::Pod, &["resourceClaims"], "muster allocates no devices"),
    Unhonoured {
        when: |name| name == "windows",
        ..any(Within::Pod, &["os.name"], "muster runs Linux containers only")
    },
    any(Within::Security, &["windowsOptions"], "muster runs Linux containers only"),
    Unhonoured { when: |shared| shared == false, ..any(Within::Pod, &["hostUsers"], POD_FAILS) },
    Unhonoured { when: |options| !options.is_blank(), ..any(Within::Security, &["seLinuxOptions"], POD_FAILS) },
    Unhonoured { when: |kind| kind != "Unconfined", ..any(Within::Security, &["appArmorProfile.type"], POD_FAILS) },
    any(Within::Security, &["seccompProfile.localhostProfile"], POD_FAILS),
    any(Within::Container, &["volumeDevices"], POD_FAILS),
    Unhonoured {
        when: |family| family == "IPv6",
        ..any(Within::Kinds(&["EndpointSlice"]), &["addressType"], IPV4_ONLY)
    },
    Unhonoured { when: |address| address.text().contains(':'), ..any(SERVICE, &["spec.externalIPs"], IPV4_ONLY) },
    Unhonoured { when: |policy| policy == "PreferDualStack", ..any(SERVICE, &["spec.ipFamilyPolicy"], IPV4_ONLY) },
    any(SERVICE, &["spec.trafficDistribution"], "connections are spread over all endpoints"),
    Unhonoured {
        when: |annotations| {
            let keys = ["service.kubernetes.io/topology-mode", "service.kubernetes.io/topology-aware-hints"];
            keys.iter().any(|key| annotations[key].text().eq_ignore_ascii_case("auto"))
        },
        ..any(SERVICE, &["metadata.annotations"], "topology-aware routing is off, and connections go to all endpoints")
    },
    any(SERVICE, &["spec.loadBalancerIP", "spec.healthCheckNodePort"], "load balancers are the nodes' own addresses"),
    any(
        Within::Kinds(&["CustomResourceDefinition"]),
        &["spec.conversion.webhook"],
        "versions are converted by changing apiVersion alone",
    ),
    any(Within::Kinds(&["ValidatingAdmissionPolicy"]), &["spec.auditAnnotations"], "they are not evaluated"),
];

/// Follows the steps, each a dotted path, and says whether `test` holds for something at their end.
fn reaches(value: &Value, steps: &[&str], test: fn(&Value) -> bool) -> bool {
    let [step, later @ ..] = steps else { return test(value) };
    let mut found = false;
    each_at(value, step, &mut |value| found = found || reaches(value, later, test));
    found
}

pub fn of(kind: &Kind, object: &Value) -> Vec<String> {
    let (name, mut warnings) = (if kind.is_custom() { "" } else { kind.kind.as_str() }, Vec::new());
    let pod = kind.pod_spec_path();
    for entry in TABLE {
        let (root, holders, part): (_, &[&str], _) = match (&entry.within, pod) {
            (Within::Kinds(kinds), _) if kinds.contains(&name) => ("", &[""], ""),
            (Within::Pod, Some(pod)) => (pod, &[""], ""),
            (Within::Container, Some(pod)) => (pod, &CONTAINER_LISTS, ""),
            (Within::Security, Some(pod)) => (pod, &["", "containers", "initContainers"], "securityContext"),
            _ => continue,
        };
        for steps in holders.iter().flat_map(|holder| entry.paths.iter().map(|path| [root, holder, part, path])) {
            if reaches(object, &steps, entry.when) {
                let path = steps.into_iter().filter(|step| !step.is_empty()).collect::<Vec<_>>().join(".");
                let subject = if path.is_empty() { name } else { &path };
                warnings.push(format!("{subject} is stored but not honoured: {}", entry.consequence));
            }
        }
    }
    warnings
}
