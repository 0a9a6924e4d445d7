//! The security context. A setting is enforced, or the pod fails and says why.

use std::collections::BTreeMap;

use muster_model::{Resource, State, Text};
use serde::Deserialize;

use super::{Container, Manifest};
use crate::protocol::Refusal;

/// The handlers that promise an ordinary container and no more.
const PLAIN_HANDLERS: [&str; 3] = ["muster", "runc", "crun"];

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodSecurity {
    /// What its containers inherit.
    #[serde(flatten)]
    shared: Security,
    pub fs_group: Option<u32>,
    pub fs_group_change_policy: Text,
    pub supplemental_groups: Vec<u32>,
    pub supplemental_groups_policy: Text,
    pub sysctls: Vec<Sysctl>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Sysctl {
    pub name: String,
    pub value: String,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Security {
    pub run_as_user: Option<u32>,
    pub run_as_group: Option<u32>,
    pub run_as_non_root: Option<bool>,
    pub privileged: bool,
    pub allow_privilege_escalation: Option<bool>,
    pub read_only_root_filesystem: bool,
    pub capabilities: Capabilities,
    pub proc_mount: Text,
    seccomp_profile: Option<Profile>,
    app_armor_profile: Option<Profile>,
    se_linux_options: Option<BTreeMap<Text, Text>>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Capabilities {
    pub add: Vec<String>,
    pub drop: Vec<String>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct Profile {
    #[serde(rename = "type")]
    kind: Text,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct RuntimeClass {
    handler: Text,
}

impl Security {
    /// Whether the default seccomp profile applies.
    pub fn filters_system_calls(&self) -> bool {
        self.seccomp_profile.as_ref().is_some_and(|profile| profile.kind == "RuntimeDefault")
    }

    fn unsupported(&self) -> Option<&'static str> {
        if self.seccomp_profile.as_ref().is_some_and(|profile| profile.kind == "Localhost") {
            Some("a seccompProfile of type Localhost; use RuntimeDefault")
        } else if self.app_armor_profile.as_ref().is_some_and(|profile| profile.kind != "Unconfined") {
            Some("an AppArmor profile; remove appArmorProfile")
        } else if self.se_linux_options.iter().flatten().any(|(_, value)| !value.is_empty()) {
            Some("an SELinux label; remove seLinuxOptions")
        } else {
            None
        }
    }
}

impl PodSecurity {
    pub fn run_as_user(&self) -> Option<u32> {
        self.shared.run_as_user
    }
}

impl Manifest {
    /// The container's own settings, and the pod's where it has none.
    pub fn security_of(&self, container: &Container) -> Result<Security, String> {
        let (own, pod) = (container.security_context.clone(), self.security_context.shared.clone());
        let security = Security {
            run_as_user: own.run_as_user.or(pod.run_as_user),
            run_as_group: own.run_as_group.or(pod.run_as_group),
            run_as_non_root: own.run_as_non_root.or(pod.run_as_non_root),
            seccomp_profile: own.seccomp_profile.or(pod.seccomp_profile),
            app_armor_profile: own.app_armor_profile.or(pod.app_armor_profile),
            se_linux_options: own.se_linux_options.or(pod.se_linux_options),
            ..own
        };
        let devices = (!container.volume_devices.is_empty()).then_some("raw block devices; use volumeMounts");
        match security.unsupported().or(devices) {
            Some(what) => Err(format!("muster cannot give container {} {what}", container.name)),
            None => Ok(security),
        }
    }

    /// Refuses a pod that asks for a kind of isolation that this node cannot give.
    pub fn check_support(&self, state: &State) -> Result<(), Refusal> {
        let refuse = |reason, message: String| Refusal { reason, message, hopeless: true };
        let unsupported = |message| refuse("UnsupportedSetting", message);
        if !matches!(self.os.name.as_str(), "" | "linux") {
            return Err(refuse(
                "PodOSNotSupported",
                format!("the pod is for {}, and the node runs Linux", self.os.name),
            ));
        }
        if self.host_users == Some(false) {
            return Err(unsupported("muster cannot give a pod a user namespace; remove hostUsers: false".into()));
        }
        if !self.runtime_class_name.is_empty() {
            let class = state.find(Resource::RuntimeClasses, "", &self.runtime_class_name);
            if !class.is_some_and(|class| PLAIN_HANDLERS.contains(&class.parse::<RuntimeClass>().handler.as_str())) {
                let (class, handlers) = (&self.runtime_class_name, PLAIN_HANDLERS.join(", "));
                return Err(unsupported(format!(
                    "the runtime class {class} has none of muster's handlers: {handlers}"
                )));
            }
        }
        self.containers().try_for_each(|container| self.security_of(container).map(drop)).map_err(unsupported)
    }
}
