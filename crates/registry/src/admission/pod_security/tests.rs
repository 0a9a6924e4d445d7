use muster_model::Object;
use serde_json::json;

use super::*;

fn policy(labels: &[(&str, &str)]) -> Option<Policy> {
    Policy::of(&labels.iter().map(|(name, value)| (format!("pod-security.kubernetes.io/{name}"), *value)).collect())
}

fn standard(level: &str, version: &str) -> Standard {
    policy(&[("enforce", level), ("enforce-version", version)]).unwrap().enforce
}

/// A pod that meets every level, with one field set.
fn pod_with(path: &str, value: Value) -> Value {
    let mut pod = json!({"spec": {
        "securityContext": {"runAsNonRoot": true, "seccompProfile": {"type": "RuntimeDefault"}},
        "containers": [{"name": "app", "image": "web", "securityContext": {
            "allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]},
        }}],
    }});
    *path.split('.').fold(&mut pod, |at, key| match key {
        "app" => &mut at["spec"]["containers"][0],
        _ => &mut at[key],
    }) = value;
    pod
}

fn broken(pod: &Value, level: &str, version: &str) -> String {
    violations(pod, standard(level, version)).iter().map(|violation| violation.control).collect::<Vec<_>>().join(", ")
}

#[test]
fn baseline_controls_hold_at_both_levels() {
    let app_armor = json!({"container.apparmor.security.beta.kubernetes.io/app": "unconfined"});
    for (path, value, control) in [
        ("app.securityContext.privileged", json!(false), ""),
        ("app.securityContext.privileged", json!(true), "privileged"),
        ("app.securityContext.procMount", json!("Unmasked"), "procMount"),
        ("app.securityContext.seccompProfile.type", json!("Unconfined"), "seccompProfile"),
        ("app.securityContext.seLinuxOptions", json!({"type": "container_t", "level": "s0"}), ""),
        ("app.securityContext.seLinuxOptions", json!({"type": "spc_t", "user": "root"}), "seLinuxOptions"),
        ("app.securityContext.windowsOptions.hostProcess", json!(true), "hostProcess"),
        ("app.ports", json!([{"containerPort": 80}, {"hostPort": 443}]), "hostPort"),
        ("app.lifecycle.preStop.httpGet.host", json!("db"), "probe or lifecycle host"),
        ("spec.hostPID", json!(true), "host namespaces"),
        ("spec.securityContext.appArmorProfile.type", json!("Unconfined"), "forbidden AppArmor profile"),
        ("spec.securityContext.sysctls", json!([{"name": "kernel.msgmax"}]), "forbidden sysctls"),
        ("metadata.annotations", app_armor, "forbidden AppArmor profile"),
    ] {
        let pod = pod_with(path, value);
        let verdicts = ["privileged", "baseline", "restricted"].map(|level| broken(&pod, level, "latest"));
        assert_eq!(verdicts, ["", control, control], "{path}");
    }
}

#[test]
fn restricted_asks_for_more() {
    let (capabilities, volumes) = ("unrestricted capabilities", "restricted volume types");
    let unhardened = "allowPrivilegeEscalation != false, unrestricted capabilities";
    for (path, value, baseline, restricted) in [
        ("app.securityContext.capabilities.add", json!(["NET_BIND_SERVICE"]), "", ""),
        ("app.securityContext.capabilities.add", json!(["CHOWN"]), "", capabilities),
        ("app.securityContext.capabilities.add", json!(["NET_RAW"]), "non-default capabilities", capabilities),
        ("app.securityContext.runAsNonRoot", json!(false), "", "runAsNonRoot != true"),
        ("spec.securityContext.runAsUser", json!(0), "", "runAsUser=0"),
        ("spec.securityContext", json!({}), "", "runAsNonRoot != true, seccompProfile"),
        ("spec.initContainers", json!([{"name": "first"}]), "", unhardened),
        ("spec.ephemeralContainers", json!([{"name": "debug"}]), "", unhardened),
        ("spec.volumes", json!([{"name": "a", "emptyDir": {}}]), "", ""),
        ("spec.volumes", json!([{"name": "a", "nfs": {}}]), "", volumes),
        ("spec.volumes", json!([{"name": "a", "hostPath": {"path": "/"}}]), "hostPath volumes", volumes),
    ] {
        let pod = pod_with(path, value);
        let verdicts = ["baseline", "restricted"].map(|level| broken(&pod, level, "latest"));
        assert_eq!(verdicts, [baseline, restricted], "{path}");
    }
}

#[test]
fn a_pinned_version_has_its_own_allowances() {
    let sysctl = pod_with("spec.securityContext.sysctls", json!([{"name": "net.ipv4.tcp_rmem"}]));
    assert_eq!(["v1.31", "v1.32"].map(|version| broken(&sysctl, "baseline", version)), ["forbidden sysctls", ""]);
    let probe = pod_with("app.livenessProbe.tcpSocket.host", json!("db"));
    assert_eq!(["v1.33", "v1.34"].map(|version| broken(&probe, "baseline", version)), ["", "probe or lifecycle host"]);
}

#[test]
fn a_message_names_the_culprits_up_to_a_bound() {
    let privileged = |index| json!({"name": format!("c{index}"), "securityContext": {"privileged": true}});
    let message = |count| {
        objection(&pod_with("spec.containers", (0..count).map(privileged).collect()), standard("baseline", "v1.30"))
    };
    let one =
        r#"PodSecurity "baseline:v1.30": privileged (container "c0" must not set securityContext.privileged=true)"#;
    assert_eq!(message(1).unwrap(), one);
    assert!(message(500).unwrap().contains(r#""c9" and 490 more must not"#));
}

#[test]
fn warn_follows_enforce_unless_it_is_set() {
    assert!(policy(&[]).is_none());
    let pinned = [("enforce", "baseline"), ("enforce-version", "v1.30"), ("warn", "restricted")];
    assert_eq!(policy(&pinned[..2]).unwrap().warn, standard("baseline", "v1.30"));
    assert_eq!(policy(&pinned).unwrap().warn, standard("restricted", "latest"));
}

#[test]
fn a_bad_label_is_refused_when_new_and_strict_when_stored() {
    for (name, value) in [("enforce", "Baseline"), ("warn", ""), ("audit-version", "1.2"), ("warn-version", "v1.02")] {
        let labels = json!({format!("pod-security.kubernetes.io/{name}"): value});
        assert_eq!([&Value::Null, &labels].map(|old| label_errors(&labels, old).len()), [1, 0], "{name}");
    }
    assert_eq!(standard("Baseline", "1.2"), standard("restricted", "latest"));
}

#[test]
fn existing_pods_are_grouped_and_checked_up_to_a_bound() {
    let pod = |index: usize| {
        let mut pod = pod_with(if index == 1 { "app.securityContext.privileged" } else { "spec.hostIPC" }, json!(true));
        pod["metadata"] = json!({"name": format!("p{index}"), "namespace": "shop"});
        Object::encode(Resource::Pods, pod, 1)
    };
    let pods: Vec<_> = (0..=MOST_PODS_CHECKED).map(pod).collect();
    assert_eq!(
        existing_pod_warnings("shop", pods.iter(), standard("baseline", "latest")),
        [
            "only the first 3000 pods were checked against the new PodSecurity level",
            r#"existing pods in namespace "shop" violate the new PodSecurity enforce level "baseline:latest""#,
            "p0 (and 2998 other pods): host namespaces",
            "p1: privileged",
        ]
    );
}
