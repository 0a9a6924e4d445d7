//! Security contexts, and what a pod may share with its host.

use serde_json::Value;

use super::Field;
use crate::json::Read;
use crate::syntax;

const PROFILE_TYPES: &[&str] = &["Localhost", "RuntimeDefault", "Unconfined"];

fn id(id: Field) {
    id.between(0, i32::MAX.into());
}

fn shared(context: Field) {
    id(context.at("runAsUser"));
    id(context.at("runAsGroup"));
    context.at("seccompProfile").if_set(|seccomp| _ = profile(seccomp).is(syntax::inner_path));
    context.at("appArmorProfile").if_set(|app_armor| {
        if !PROFILE_TYPES.contains(&app_armor.value["type"].text()) {
            return app_armor.at("type").unsupported(PROFILE_TYPES);
        }
        let name = profile(app_armor).at_most_bytes(4095);
        if name.is_set() {
            name.required().must(name.text().trim() == name.text(), "must not be padded with whitespace");
        }
    });
    context.at("windowsOptions").if_set(|options| {
        options.at("gmsaCredentialSpecName").is(syntax::subdomain);
        options
            .at("gmsaCredentialSpec")
            .at_most_bytes(64 * 1024)
            .must(options.value["gmsaCredentialSpec"] != "", "cannot be empty");
        options.at("runAsUserName").is(|name| {
            let (domain, user) = name.split_once('\\').unwrap_or(("", name));
            let odd = |letter: char| letter.is_control() || "\"/\\:;|=,+*?<>@[]".contains(letter);
            let fine = domain.len() < 256 && user.len() <= 104 && !user.contains(odd);
            (!fine || user.trim_matches(['.', ' ']).is_empty()).then_some("must be a Windows user name")
        });
    });
}

/// Gives the local profile's name.
fn profile(profile: Field) -> Field {
    let kind = profile.at("type").required().one_of(PROFILE_TYPES);
    let name = profile.at("localhostProfile");
    match kind.text() {
        "Localhost" => name.needed(),
        _ => name.must(!name.is_set(), "can only be set when the type is Localhost"),
    }
}

pub fn container(context: Field, spec: &Value) {
    shared(context);
    let proc_mount = context.at("procMount").one_of(&["Default", "Unmasked"]);
    proc_mount.must(
        proc_mount.text() != "Unmasked" || spec["hostUsers"] == false,
        "`hostUsers` must be false to use `Unmasked`",
    );
    if context.value["allowPrivilegeEscalation"] == false {
        let conflict = "cannot set `allowPrivilegeEscalation` to false and";
        context.must(context.value["privileged"] != true, format_args!("{conflict} `privileged` to true"));
        let admin = context.value.at("capabilities.add").lists("CAP_SYS_ADMIN");
        context.must(!admin, format_args!("{conflict} `capabilities.Add` CAP_SYS_ADMIN"));
    }
}

pub fn pod(spec: Field) {
    let context = spec.at("securityContext");
    if spec.value["shareProcessNamespace"] == true && spec.value["hostPID"] == true {
        context
            .holding(spec)
            .at("shareProcessNamespace")
            .invalid("ShareProcessNamespace and HostPID cannot both be enabled");
    }
    if spec.value["hostUsers"] == false {
        for (key, name) in [("hostNetwork", "hostNetwork"), ("hostPID", "HostPID"), ("hostIPC", "HostIPC")] {
            spec.renamed(key, name).forbidden("when `hostUsers` is false");
        }
        for container in spec.at("containers").items().chain(spec.at("initContainers").items()) {
            container.at("volumeDevices").forbidden("when `hostUsers` is false");
        }
    }
    spec.at("os").if_set(|os| operating_system(os, spec));
    if context.is_blank() {
        return;
    }
    shared(context);
    id(context.at("fsGroup"));
    context.at("supplementalGroups").items().for_each(id);
    context.at("fsGroupChangePolicy").one_of(&["Always", "OnRootMismatch"]);
    context.at("supplementalGroupsPolicy").one_of(&["Merge", "Strict"]);
    context.at("seLinuxChangePolicy").one_of(&["Recursive"]);
    for sysctl in context.at("sysctls").unique("name").items() {
        let name = sysctl.at("name").required().is(syntax::sysctl);
        let dotted = name.text().replace('/', ".");
        let of_ipc =
            ["kernel.shm", "kernel.msg", "kernel.sem", "fs.mqueue."].iter().any(|start| dotted.starts_with(start));
        for (switch, applies) in [("hostNetwork", dotted.starts_with("net.")), ("hostIPC", of_ipc)] {
            name.must(
                !applies || spec.value[switch] != true,
                format_args!("may not be specified when '{switch}' is true"),
            );
        }
    }
}

const LINUX_ONLY: &[&str] = &[
    "allowPrivilegeEscalation",
    "appArmorProfile",
    "capabilities",
    "fsGroup",
    "fsGroupChangePolicy",
    "privileged",
    "procMount",
    "readOnlyRootFilesystem",
    "runAsGroup",
    "runAsUser",
    "seLinuxChangePolicy",
    "seLinuxOptions",
    "seccompProfile",
    "supplementalGroups",
    "supplementalGroupsPolicy",
    "sysctls",
];

fn operating_system(os: Field, spec: Field) {
    let name = os.at("name").required();
    let (of_contexts, of_spec): (&[&str], &[&str]) = match name.text() {
        "linux" => (&["windowsOptions"], &[]),
        "windows" => (LINUX_ONLY, &["hostUsers", "hostPID", "hostIPC", "shareProcessNamespace", "resources"]),
        "" => return,
        _ => return os.holding(name).unsupported(&["linux", "windows"]),
    };
    let refuse = |field: Field| field.forbidden(format_args!("cannot be set for a {} pod", name.text()));
    of_spec.iter().for_each(|key| refuse(spec.at(key)));
    for holder in spec.at("containers").items().chain(spec.at("initContainers").items()).chain([spec]) {
        of_contexts.iter().for_each(|key| refuse(holder.at("securityContext").at(key)));
    }
}
