//! Image names. Parsed by hand: the usual regular expression costs megabytes to compile.

use std::fmt::{self, Display};
use std::str::FromStr;

use crate::{ImageError, digest};

pub const DOCKER_HUB: &str = "docker.io";

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Name {
    pub registry: String,
    pub repository: String,
    /// A tag, or a digest, which overrides any tag before it.
    pub version: String,
}

impl Name {
    pub fn digest(&self) -> Option<&str> {
        self.version.contains(':').then_some(&self.version)
    }

    pub fn full_repository(&self) -> String {
        format!("{}/{}", self.registry, self.repository)
    }
}

impl Display for Name {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let separator = if self.digest().is_some() { '@' } else { ':' };
        write!(formatter, "{}{separator}{}", self.full_repository(), self.version)
    }
}

impl FromStr for Name {
    type Err = ImageError;

    fn from_str(text: &str) -> Result<Self, ImageError> {
        let check = |holds: bool, rule: &str| {
            holds.then_some(()).ok_or_else(|| ImageError::InvalidName(text.into(), rule.into()))
        };
        let (rest, digest) = text.split_once('@').map_or((text, None), |(rest, digest)| (rest, Some(digest)));
        let (path, tag) = rest.rsplit_once(':').filter(|(_, tag)| !tag.contains('/')).unwrap_or((rest, "latest"));
        let (registry, repository) = match path.split_once('/') {
            Some(("index.docker.io", repository)) => (DOCKER_HUB, repository),
            Some((host, repository)) if host.contains(['.', ':']) || host == "localhost" => (host, repository),
            _ => (DOCKER_HUB, path),
        };
        check(path.len() <= 255, "the name is longer than 255 characters")?;
        check(is_host(registry), "the registry is not a host name or address")?;
        check(
            repository.split('/').all(is_word),
            "a repository has lowercase letters and digits, parted by . _ - or /",
        )?;
        check(is_tag(tag), "a tag has up to 128 letters, digits and . _ -")?;
        check(digest.is_none_or(|digest| digest::hex_of(digest).is_ok()), "a digest is sha256: and 64 hex digits")?;
        let library = if registry == DOCKER_HUB && !repository.contains('/') { "library/" } else { "" };
        Ok(Self {
            registry: registry.into(),
            repository: format!("{library}{repository}"),
            version: digest.unwrap_or(tag).into(),
        })
    }
}

fn is_host(text: &str) -> bool {
    let host = text.rsplit_once(':').filter(|(_, port)| port.parse::<u16>().is_ok()).map_or(text, |(host, _)| host);
    let is_label =
        |label: &str| !label.is_empty() && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-');
    match host.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
        Some(address) => address.parse::<std::net::Ipv6Addr>().is_ok(),
        None => host.split('.').all(is_label),
    }
}

fn is_word(text: &str) -> bool {
    let plain = |character: char| character.is_ascii_lowercase() || character.is_ascii_digit();
    let is_separator = |run: &str| [".", "_", "__"].contains(&run) || run.bytes().all(|byte| byte == b'-');
    text.starts_with(plain) && text.ends_with(plain) && text.split(plain).all(is_separator)
}

fn is_tag(text: &str) -> bool {
    (1..=128).contains(&text.len())
        && !text.starts_with(['.', '-'])
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn short_names_are_completed() {
        let digest = format!("sha256:{}", "a".repeat(64));
        for (short, full) in [
            ("nginx", "docker.io/library/nginx:latest".to_owned()),
            ("index.docker.io/lab/web:v1", "docker.io/lab/web:v1".into()),
            ("localhost:5000/a__b/c--d", "localhost:5000/a__b/c--d:latest".into()),
            ("[::1]:5000/app:V_1", "[::1]:5000/app:V_1".into()),
            (&format!("nginx:1@{digest}"), format!("docker.io/library/nginx@{digest}")),
        ] {
            assert_eq!(short.parse::<Name>().unwrap().to_string(), full);
        }
        for bad in ["", "Nginx", "a/../b", "a:", "a:b c", "a@sha256:12", "http://a/b", "a.io/", "a?b.io/c", "a..b"] {
            assert!(bad.parse::<Name>().is_err(), "{bad}");
        }
    }

    #[test]
    fn a_full_name_parses_to_itself() {
        let mut random = fastrand::Rng::with_seed(1);
        let pieces = ["a", "b1", ".", "/", ":", "-", "_", "5", "é", "@", "localhost"];
        for _ in 0..20_000 {
            let text: String = (0..random.usize(1..8)).map(|_| pieces[random.usize(..pieces.len())]).collect();
            if let Ok(name) = text.parse::<Name>() {
                assert_eq!(name.to_string().parse::<Name>().unwrap(), name, "{text}");
            }
        }
    }
}
