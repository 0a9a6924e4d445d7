//! The Pod Security Standards as a table. Neighbours with the same name are reported as one.

use serde_json::Value;

use self::Within::{Annotations, Containers, PodAndContainers, Spec, Volumes};
use super::policy::Level::{self, Baseline, Restricted};
use crate::admission::items;

pub struct Control {
    pub name: &'static str,
    pub levels: &'static [Level],
    pub within: Within,
    pub rule: Rule,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Within {
    Annotations,
    Spec,
    Containers,
    /// A container inherits what it does not set.
    PodAndContainers,
    Volumes,
}

pub enum Rule {
    /// Dotted paths that go through every item of a list; `*` stands for every field.
    Forbid(&'static [&'static str], fn(&Field) -> bool),
    Require {
        path: &'static str,
        wanted: &'static str,
        is_met: fn(&Value) -> bool,
        on_windows: bool,
    },
}

/// A field that is set.
pub struct Field<'a> {
    pub path: &'a str,
    pub value: &'a Value,
    /// The version of the standard that judges it.
    pub minor: u32,
}

impl Field<'_> {
    fn text(&self) -> &str {
        self.value.as_str().unwrap_or_default()
    }

    fn is_none_of(&self, allowed: &[&str]) -> bool {
        !allowed.contains(&self.text())
    }

    /// Each value comes with the version that first allowed it.
    fn is_not_yet(&self, allowed: &[(&str, u32)]) -> bool {
        !allowed.iter().any(|(value, since)| self.value == value && self.minor >= *since)
    }
}

const BOTH: &[Level] = &[Baseline, Restricted];
const CONFINED: &[&str] = &["RuntimeDefault", "Localhost"];
const ADDED_CAPABILITIES: &[&str] = &["securityContext.capabilities.add"];
const NON_ROOT: &str = "securityContext.runAsNonRoot";
const SECCOMP: &str = "securityContext.seccompProfile.type";

const BASELINE_CAPABILITIES: &[&str] = &[
    "AUDIT_WRITE",
    "CHOWN",
    "DAC_OVERRIDE",
    "FOWNER",
    "FSETID",
    "KILL",
    "MKNOD",
    "NET_BIND_SERVICE",
    "SETFCAP",
    "SETGID",
    "SETPCAP",
    "SETUID",
    "SYS_CHROOT",
];
const PROBED_HOSTS: &[&str] = &[
    "livenessProbe.httpGet.host",
    "livenessProbe.tcpSocket.host",
    "readinessProbe.httpGet.host",
    "readinessProbe.tcpSocket.host",
    "startupProbe.httpGet.host",
    "startupProbe.tcpSocket.host",
    "lifecycle.postStart.httpGet.host",
    "lifecycle.postStart.tcpSocket.host",
    "lifecycle.preStop.httpGet.host",
    "lifecycle.preStop.tcpSocket.host",
];
const SELINUX_TYPES: &[(&str, u32)] =
    &[("", 0), ("container_t", 0), ("container_init_t", 0), ("container_kvm_t", 0), ("container_engine_t", 31)];
const SAFE_SYSCTLS: &[(&str, u32)] = &[
    ("kernel.shm_rmid_forced", 0),
    ("net.ipv4.ip_local_port_range", 0),
    ("net.ipv4.ip_unprivileged_port_start", 0),
    ("net.ipv4.ping_group_range", 0),
    ("net.ipv4.tcp_syncookies", 0),
    ("net.ipv4.ip_local_reserved_ports", 27),
    ("net.ipv4.tcp_fin_timeout", 29),
    ("net.ipv4.tcp_keepalive_intvl", 29),
    ("net.ipv4.tcp_keepalive_probes", 29),
    ("net.ipv4.tcp_keepalive_time", 29),
    ("net.ipv4.tcp_rmem", 32),
    ("net.ipv4.tcp_wmem", 32),
];
const RESTRICTED_VOLUMES: &[&str] = &[
    "configMap",
    "csi",
    "downwardAPI",
    "emptyDir",
    "ephemeral",
    "image",
    "persistentVolumeClaim",
    "projected",
    "secret",
];

const fn forbid(
    name: &'static str,
    levels: &'static [Level],
    within: Within,
    paths: &'static [&'static str],
    when: fn(&Field) -> bool,
) -> Control {
    Control { name, levels, within, rule: Rule::Forbid(paths, when) }
}

const fn require(
    name: &'static str,
    within: Within,
    (path, wanted): (&'static str, &'static str),
    is_met: fn(&Value) -> bool,
    on_windows: bool,
) -> Control {
    Control { name, levels: &[Restricted], within, rule: Rule::Require { path, wanted, is_met, on_windows } }
}

fn is_true(field: &Field) -> bool {
    field.value == true
}

fn is_unconfined(field: &Field) -> bool {
    field.is_none_of(CONFINED)
}

fn is_set(value: &Value) -> bool {
    !value.is_null()
}

/// A control for `Baseline` alone has a stricter one further down.
#[rustfmt::skip]
pub static CONTROLS: &[Control] = &[
    forbid("forbidden AppArmor profile", BOTH, PodAndContainers, &["securityContext.appArmorProfile.type"],
        is_unconfined),
    forbid("forbidden AppArmor profile", BOTH, Annotations, &["*"], |it| {
        it.path.starts_with("container.apparmor.security.beta.kubernetes.io/")
            && it.is_none_of(&["", "runtime/default"])
            && !it.text().starts_with("localhost/")
    }),
    forbid("non-default capabilities", &[Baseline], Containers, ADDED_CAPABILITIES,
        |it| it.is_none_of(BASELINE_CAPABILITIES)),
    forbid("host namespaces", BOTH, Spec, &["hostNetwork", "hostPID", "hostIPC"], is_true),
    forbid("hostPath volumes", &[Baseline], Volumes, &["hostPath"], |_| true),
    forbid("hostPort", BOTH, Containers, &["ports.hostPort"], |it| it.value != 0),
    forbid("probe or lifecycle host", BOTH, Containers, PROBED_HOSTS, |it| it.minor >= 34 && it.value != ""),
    forbid("privileged", BOTH, Containers, &["securityContext.privileged"], is_true),
    forbid("procMount", BOTH, Containers, &["securityContext.procMount"], |it| it.value != "Default"),
    forbid("seLinuxOptions", BOTH, PodAndContainers, &["securityContext.seLinuxOptions.type"],
        |it| it.is_not_yet(SELINUX_TYPES)),
    forbid("seLinuxOptions", BOTH, PodAndContainers,
        &["securityContext.seLinuxOptions.user", "securityContext.seLinuxOptions.role"], |it| it.value != ""),
    forbid("seccompProfile", &[Baseline], PodAndContainers, &[SECCOMP], is_unconfined),
    forbid("seccompProfile", BOTH, Annotations, &["*"], |it| {
        it.minor < 19
            && it.path.contains("seccomp.security.alpha.kubernetes.io/")
            && it.is_none_of(&["runtime/default", "docker/default"])
            && !it.text().starts_with("localhost/")
    }),
    forbid("forbidden sysctls", BOTH, Spec, &["securityContext.sysctls.name"], |it| it.is_not_yet(SAFE_SYSCTLS)),
    forbid("hostProcess", BOTH, PodAndContainers, &["securityContext.windowsOptions.hostProcess"], is_true),

    require("allowPrivilegeEscalation != false", Containers, ("securityContext.allowPrivilegeEscalation", "=false"),
        |allowed| allowed == false, false),
    require("unrestricted capabilities", Containers, ("securityContext.capabilities.drop", r#"=["ALL"]"#),
        |dropped| items(dropped).iter().any(|name| name == "ALL"), false),
    forbid("unrestricted capabilities", &[Restricted], Containers, ADDED_CAPABILITIES,
        |it| it.value != "NET_BIND_SERVICE"),
    forbid("restricted volume types", &[Restricted], Volumes, &["*"],
        |it| it.value.is_object() && !RESTRICTED_VOLUMES.contains(&it.path)),
    forbid("runAsNonRoot != true", &[Restricted], PodAndContainers, &[NON_ROOT], |it| it.value == false),
    require("runAsNonRoot != true", PodAndContainers, (NON_ROOT, "=true"), is_set, true),
    forbid("runAsUser=0", &[Restricted], PodAndContainers, &["securityContext.runAsUser"], |it| it.value == 0),
    forbid("seccompProfile", &[Restricted], PodAndContainers, &[SECCOMP], is_unconfined),
    require("seccompProfile", PodAndContainers, (SECCOMP, r#" to "RuntimeDefault" or "Localhost""#), is_set, false),
];
