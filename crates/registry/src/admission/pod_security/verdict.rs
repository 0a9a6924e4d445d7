//! Holds a pod, or a pod template, against the table of controls.

use std::collections::BTreeMap;

use muster_kinds::each_at;
use serde_json::Value;

use super::controls::{CONTROLS, Control, Field, Rule, Within};
use super::policy::Standard;
use crate::admission::items;

/// How many names, or complaints under one control, a message spells out.
const MOST_LISTED: usize = 10;
/// The first version that asks less of a Windows pod.
const KNOWS_WINDOWS: u32 = 25;

pub struct Violation {
    pub control: &'static str,
    complaints: Vec<String>,
}

pub fn containers(spec: &Value) -> impl Iterator<Item = &Value> {
    ["initContainers", "containers", "ephemeralContainers"].into_iter().flat_map(|list| items(&spec[list]))
}

pub fn violations(pod: &Value, standard: Standard) -> Vec<Violation> {
    let mut found = Vec::<Violation>::new();
    for control in CONTROLS.iter().filter(|control| control.levels.contains(&standard.level)) {
        let complaints = complaints(control, pod, standard.minor);
        match found.last_mut() {
            Some(last) if last.control == control.name => last.complaints.extend(complaints),
            _ if complaints.is_empty() => {}
            _ => found.push(Violation { control: control.name, complaints }),
        }
    }
    found
}

/// `None` if the pod meets the standard.
pub fn objection(pod: &Value, standard: Standard) -> Option<String> {
    let describe = |one: &Violation| format!("{} ({})", one.control, abridged(&one.complaints, "; "));
    let described: Vec<_> = violations(pod, standard).iter().map(describe).collect();
    (!described.is_empty()).then(|| format!("PodSecurity {standard}: {}", described.join(", ")))
}

fn complaints(control: &Control, pod: &Value, minor: u32) -> Vec<String> {
    let (spec, inherits) = (&pod["spec"], control.within == Within::PodAndContainers);
    let (whole, noun, parts): (_, _, Vec<&Value>) = match control.within {
        Within::Annotations => (Some(&pod["metadata"]["annotations"]), "", Vec::new()),
        Within::Spec => (Some(spec), "", Vec::new()),
        Within::Containers | Within::PodAndContainers => {
            (inherits.then_some(spec), "container", containers(spec).collect())
        }
        Within::Volumes => (None, "volume", items(&spec["volumes"]).iter().collect()),
    };
    let named = |names: &[String]| format!("{noun}{} {}", plural(names.len()), abridged(names, ", "));
    match control.rule {
        Rule::Forbid(paths, is_forbidden) => {
            // For each setting: whether the pod itself has it, and which of its parts do.
            let mut settings = BTreeMap::<String, (bool, Vec<String>)>::new();
            let holders = whole.map(|whole| (whole, true)).into_iter().chain(parts.iter().map(|part| (*part, false)));
            for (holder, is_pod) in holders {
                each_field(holder, paths, &mut |path, value| {
                    if is_forbidden(&Field { path, value, minor }) {
                        let setting = if value.is_object() { path.into() } else { format!("{path}={value}") };
                        let (on_pod, names) = settings.entry(setting).or_default();
                        *on_pod |= is_pod;
                        names.extend((!is_pod).then(|| holder["name"].to_string()));
                    }
                });
            }
            let complaint = |(setting, (on_pod, names)): (String, (bool, Vec<String>))| match on_pod {
                _ if names.is_empty() => format!("pod must not set {setting}"),
                true => format!("pod and {} must not set {setting}", named(&names)),
                false => format!("{} must not set {setting}", named(&names)),
            };
            settings.into_iter().map(complaint).collect()
        }
        Rule::Require { path, wanted, is_met, on_windows } => {
            let meets = |holder: &Value| is_met(path.split('.').fold(holder, |value, key| &value[key]));
            let is_exempt = !on_windows && minor >= KNOWS_WINDOWS && spec["os"]["name"] == "windows";
            let names: Vec<_> = parts.iter().filter(|part| !meets(part)).map(|part| part["name"].to_string()).collect();
            if is_exempt || names.is_empty() || whole.is_some_and(meets) {
                return Vec::new();
            }
            vec![format!("{}{} must set {path}{wanted}", if inherits { "pod or " } else { "" }, named(&names))]
        }
    }
}

fn each_field(holder: &Value, paths: &[&str], visit: &mut impl FnMut(&str, &Value)) {
    for path in paths {
        match *path {
            "*" => holder.as_object().into_iter().flatten().for_each(|(key, value)| visit(key, value)),
            _ => each_at(holder, path, &mut |value| visit(path, value)),
        }
    }
}

pub fn plural(count: usize) -> &'static str {
    if count == 1 { "" } else { "s" }
}

fn abridged(all: &[String], separator: &str) -> String {
    match all.split_at_checked(MOST_LISTED) {
        Some((first, rest @ [_, ..])) => format!("{} and {} more", first.join(separator), rest.len()),
        _ => all.join(separator),
    }
}
