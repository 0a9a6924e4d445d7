//! Which of a pod's pull secrets apply to an image.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Deserialize;

use super::sources::Store;
use super::{Manifest, Site};

#[derive(Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Login {
    pub username: String,
    pub password: String,
    /// `username:password` in base64, which wins over the two.
    auth: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct DockerConfig {
    auths: BTreeMap<String, Login>,
}

impl Manifest {
    /// The logins for a repository such as `docker.io/library/nginx`, the most specific first, and the names of the
    /// secrets that are missing or unreadable.
    pub fn logins(&self, repository: &str, site: Site) -> (Vec<Login>, Vec<&str>) {
        let (mut found, mut unusable) = (Vec::new(), Vec::new());
        for secret in self.image_pull_secrets.iter().filter(|secret| !secret.name.is_empty()) {
            let entries = Store::Secret.read(site, &secret.name, true, true).unwrap_or_default();
            let auths = match (entries.get(".dockerconfigjson"), entries.get(".dockercfg")) {
                (Some(json), _) => serde_json::from_slice::<DockerConfig>(json).ok().map(|config| config.auths),
                (_, json) => json.and_then(|json| serde_json::from_slice(json).ok()),
            };
            unusable.extend(auths.is_none().then_some(secret.name.as_str()));
            let fitting = |(scope, login): (String, Login)| Some((closeness(&scope, repository)?, login.decoded()));
            found.extend(auths.into_iter().flatten().filter_map(fitting));
        }
        found.sort_by_key(|(closeness, _)| std::cmp::Reverse(*closeness));
        (found.into_iter().map(|(_, login)| login).collect(), unusable)
    }
}

impl Login {
    fn decoded(self) -> Self {
        let pair = BASE64_STANDARD.decode(self.auth.trim()).ok().and_then(|bytes| String::from_utf8(bytes).ok());
        match pair.as_deref().and_then(|pair| pair.split_once(':')) {
            Some((username, password)) => Self { username: username.into(), password: password.into(), ..self },
            None => self,
        }
    }
}

/// How much of the repository a scope such as `https://*.example.com/team` names, if it covers it at all.
fn closeness(scope: &str, repository: &str) -> Option<usize> {
    let scope = scope.split_once("://").map_or(scope, |(_, rest)| rest);
    let (host, path) = scope.split_once('/').unwrap_or((scope, ""));
    let host = if matches!(host, "index.docker.io" | "registry-1.docker.io") { "docker.io" } else { host };
    let mut wanted = path.split('/').filter(|part| !part.is_empty()).peekable();
    wanted.next_if(|part| matches!(*part, "v1" | "v2"));
    let wanted: Vec<&str> = wanted.collect();

    let (own_host, own_path) = repository.split_once('/')?;
    let label_fits = |(pattern, label): (&str, &str)| match pattern.split_once('*') {
        // A star never stands for a port.
        Some((start, end)) => {
            label.strip_prefix(start).and_then(|rest| rest.strip_suffix(end)).is_some_and(|rest| !rest.contains(':'))
        }
        None => pattern.eq_ignore_ascii_case(label),
    };
    let host_fits = host.split('.').count() == own_host.split('.').count()
        && host.split('.').zip(own_host.split('.')).all(label_fits);
    (host_fits && own_path.split('/').collect::<Vec<_>>().starts_with(&wanted)).then_some(wanted.len())
}
