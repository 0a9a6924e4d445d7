//! What a Namespace's labels ask for.

use std::fmt::{self, Display};

use muster_model::{FieldError, Labels};
use serde_json::Value;

const PREFIX: &str = "pod-security.kubernetes.io/";
const MODES: [&str; 3] = ["enforce", "audit", "warn"];
const LEVELS: [&str; 3] = ["privileged", "baseline", "restricted"];
const LATEST: u32 = u32::MAX;

#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub enum Level {
    Privileged,
    Baseline,
    Restricted,
}

/// A level, as Kubernetes 1.`minor` defines it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Standard {
    pub level: Level,
    pub minor: u32,
}

impl Display for Standard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let level = LEVELS[self.level as usize];
        if self.minor == LATEST { write!(f, "\"{level}:latest\"") } else { write!(f, "\"{level}:v1.{}\"", self.minor) }
    }
}

pub struct Policy {
    pub enforce: Standard,
    pub audit: Standard,
    pub warn: Standard,
}

impl Policy {
    /// `None` without any such label.
    pub fn of(labels: &Labels) -> Option<Self> {
        labels.iter().find(|(key, _)| key.starts_with(PREFIX))?;
        let label = |mode: &str, suffix: &str| labels.get(&format!("{PREFIX}{mode}{suffix}"));
        let standard = |mode, otherwise: Standard| {
            // A mistyped level can have been stored before the labels were validated, and must not open the namespace.
            let level = label(mode, "").map(|text| level(text).unwrap_or(Level::Restricted));
            let version = label(mode, "-version").map(|text| minor(text).unwrap_or(LATEST));
            Standard {
                level: level.unwrap_or(otherwise.level),
                minor: version.unwrap_or(if level.is_some() { LATEST } else { otherwise.minor }),
            }
        };
        let open = Standard { level: Level::Privileged, minor: LATEST };
        let enforce = standard("enforce", open);
        // Whoever applies a workload learns at once that its pods will be refused.
        Some(Self { enforce, audit: standard("audit", open), warn: standard("warn", enforce) })
    }
}

fn level(text: &str) -> Option<Level> {
    let index = LEVELS.iter().position(|name| *name == text)?;
    Some([Level::Privileged, Level::Baseline, Level::Restricted][index])
}

fn minor(version: &str) -> Option<u32> {
    if version == "latest" {
        return Some(LATEST);
    }
    let digits = version.strip_prefix("v1.")?;
    digits.parse().ok().filter(|minor: &u32| minor.to_string() == digits)
}

/// Only new values count, so that a Namespace with a bad label can still be changed and deleted.
pub fn label_errors(labels: &Value, old: &Value) -> Vec<FieldError> {
    let error = |name: String, is_valid: fn(&str) -> bool, expected: &str| {
        let key = format!("{PREFIX}{name}");
        let bad = labels[&key].as_str().filter(|text| !is_valid(text) && old[&key] != *text)?;
        Some(FieldError::invalid(format!("metadata.labels[{key}]"), bad, expected))
    };
    let of_mode = |mode: &str| {
        [
            error(mode.into(), |text| level(text).is_some(), "must be one of privileged, baseline, restricted"),
            error(format!("{mode}-version"), |text| minor(text).is_some(), r#"must be "latest" or "v1.x""#),
        ]
    };
    MODES.into_iter().flat_map(of_mode).flatten().collect()
}
