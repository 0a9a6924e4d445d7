//! The forms that names and other strings must have. Each check gives what is wrong, if anything.

use std::net::IpAddr;

pub type Syntax = fn(&str) -> Option<&'static str>;

fn unless(holds: bool, why: &'static str) -> Option<&'static str> {
    (!holds).then_some(why)
}

fn lower_or_digit(byte: u8) -> bool {
    byte.is_ascii_lowercase() || byte.is_ascii_digit()
}

/// Starts and ends with a `letter`, and has only those and `inner` characters between.
fn shaped(text: &str, letter: impl Fn(u8) -> bool, inner: &[u8]) -> bool {
    let bytes = text.as_bytes();
    bytes.first().zip(bytes.last()).is_some_and(|(first, last)| letter(*first) && letter(*last))
        && bytes.iter().all(|byte| letter(*byte) || inner.contains(byte))
}

fn alphanumeric(text: &str) -> bool {
    shaped(text, |byte| byte.is_ascii_alphanumeric(), b"-_.")
}

fn only(text: &str, others: &[u8]) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || others.contains(&byte))
}

pub fn label(text: &str) -> Option<&'static str> {
    unless(text.len() <= 63, "must be no more than 63 characters").or(unless(
        shaped(text, lower_or_digit, b"-"),
        "a lowercase RFC 1123 label must consist of lower case alphanumeric characters or '-', and must start and \
         end with an alphanumeric character",
    ))
}

/// A label that starts with a letter, as a Service's name.
pub fn strict_label(text: &str) -> Option<&'static str> {
    unless(text.len() <= 63, "must be no more than 63 characters").or(unless(
        shaped(text, lower_or_digit, b"-") && text.starts_with(|first: char| first.is_ascii_lowercase()),
        "a DNS-1035 label must consist of lower case alphanumeric characters or '-', start with an alphabetic \
         character, and end with an alphanumeric character",
    ))
}

pub fn subdomain(text: &str) -> Option<&'static str> {
    unless(text.len() <= 253, "must be no more than 253 characters").or(unless(
        text.split('.').all(|part| shaped(part, lower_or_digit, b"-")),
        "a lowercase RFC 1123 subdomain must consist of lower case alphanumeric characters, '-' or '.', and must \
         start and end with an alphanumeric character",
    ))
}

/// Any name that fits in a URL's path.
pub fn path_segment(text: &str) -> Option<&'static str> {
    unless(text != "." && text != "..", "may not be '.' or '..'")
        .or(unless(!text.contains('/'), "may not contain '/'"))
        .or(unless(!text.contains('%'), "may not contain '%'"))
}

/// A label's key: a name, perhaps after a domain and a slash.
pub fn qualified(text: &str) -> Option<&'static str> {
    let (prefix, name) = text.split_once('/').map_or((None, text), |(prefix, name)| (Some(prefix), name));
    unless(prefix.and_then(subdomain).is_none(), "prefix part must be a lowercase RFC 1123 subdomain")
        .or(unless(!name.is_empty(), "name part must be non-empty"))
        .or(unless(name.len() <= 63, "name part must be no more than 63 characters"))
        .or(unless(
            alphanumeric(name),
            "name part must consist of alphanumeric characters, '-', '_' or '.', and must start and end with an \
             alphanumeric character",
        ))
}

pub fn annotation_key(text: &str) -> Option<&'static str> {
    qualified(text).and_then(|_| qualified(&text.to_lowercase()))
}

pub fn label_value(text: &str) -> Option<&'static str> {
    unless(text.len() <= 63, "must be no more than 63 characters").or(unless(
        text.is_empty() || alphanumeric(text),
        "a valid label must be an empty string or consist of alphanumeric characters, '-', '_' or '.', and must \
         start and end with an alphanumeric character",
    ))
}

/// A key of a ConfigMap or Secret, which becomes a file's name.
pub fn data_key(text: &str) -> Option<&'static str> {
    unless(text.len() <= 253, "must be no more than 253 characters")
        .or(unless(only(text, b"-_."), "a valid config key must consist of alphanumeric characters, '-', '_' or '.'"))
        .or(unless(text != "." && !text.starts_with(".."), "must not be '.' or start with '..'"))
}

pub fn port_name(text: &str) -> Option<&'static str> {
    unless(text.len() <= 15, "must be no more than 15 characters")
        .or(unless(shaped(text, lower_or_digit, b"-"), "must contain only a-z, 0-9 and inner hyphens"))
        .or(unless(text.bytes().any(|byte| byte.is_ascii_lowercase()), "must contain at least one letter (a-z)"))
        .or(unless(!text.contains("--"), "must not contain consecutive hyphens"))
}

pub fn variable_name(text: &str) -> Option<&'static str> {
    unless(
        text.bytes().all(|byte| (b' '..=b'~').contains(&byte) && byte != b'='),
        "a valid environment variable name must consist only of printable ASCII characters other than '='",
    )
}

pub fn header_name(text: &str) -> Option<&'static str> {
    unless(only(text, b"-"), "a valid HTTP header must consist of alphanumeric characters or '-'")
}

pub fn identifier(text: &str) -> Option<&'static str> {
    unless(
        only(text, b"_") && !text.starts_with(|first: char| first.is_ascii_digit()),
        "must start with a letter or '_', followed by letters, digits or '_'",
    )
}

pub fn sysctl(text: &str) -> Option<&'static str> {
    unless(
        text.len() <= 253 && text.split(['.', '/']).all(|part| shaped(part, lower_or_digit, b"-_")),
        "must have at most 253 characters: words of a-z, 0-9, '-' and '_', joined by '.' or '/'",
    )
}

pub fn ip(text: &str) -> Option<&'static str> {
    unless(text.parse::<IpAddr>().is_ok(), "must be a valid IP address, (e.g. 10.9.8.7 or 2001:db8::ffff)")
}

/// An address that traffic may be sent to on a user's word.
pub fn routable_ip(text: &str) -> Option<&'static str> {
    let Ok(address) = text.parse::<IpAddr>().map(|address| address.to_canonical()) else { return ip(text) };
    let link_local = match address {
        IpAddr::V4(v4) => v4.is_link_local() || v4.octets()[..3] == [224, 0, 0],
        IpAddr::V6(v6) => v6.is_unicast_link_local() || v6.segments()[0] & 0xff0f == 0xff02,
    };
    unless(!address.is_unspecified(), "may not be unspecified")
        .or(unless(!address.is_loopback(), "may not be in the loopback range (127.0.0.0/8, ::1/128)"))
        .or(unless(!link_local, "may not be in the link-local range (169.254.0.0/16, 224.0.0.0/24, fe80::/10)"))
}

pub fn cidr(text: &str) -> Option<&'static str> {
    unless(text.parse::<ipnet::IpNet>().is_ok(), "must be a valid CIDR value, (e.g. 10.9.8.0/24 or 2001:db8::/64)")
}

pub fn no_backsteps(text: &str) -> Option<&'static str> {
    unless(!text.split('/').any(|part| part == ".."), "must not contain '..'")
}

/// A path that stays inside the folder it starts from.
pub fn inner_path(text: &str) -> Option<&'static str> {
    unless(!text.starts_with('/'), "must be a relative path").or(no_backsteps(text))
}

/// A file in a projected volume, where names that start with `..` are the node's own.
pub fn projected_path(text: &str) -> Option<&'static str> {
    inner_path(text).or(unless(!text.starts_with(".."), "must not start with '..'"))
}

/// Such as `example.com/controller`.
pub fn domain_prefixed(text: &str) -> Option<&'static str> {
    let fits = |(host, path): (&str, &str)| subdomain(host).is_none() && only(path, b"/-._~%!$&'()*+,;=:");
    unless(text.split_once('/').is_some_and(fits), "must be a domain-prefixed path (such as \"acme.io/foo\")")
}

/// A subdomain, perhaps with a hyphen at its end.
pub fn subdomain_prefix(text: &str) -> Option<&'static str> {
    subdomain(text.strip_suffix('-').unwrap_or(text))
}

/// A subdomain of at least `parts` labels.
pub fn domain(text: &str, parts: usize) -> Option<&'static str> {
    subdomain(text)
        .or(unless(text.split('.').count() >= parts, "should be a domain with more segments separated by dots"))
}

pub fn host_name(text: &str) -> Option<&'static str> {
    unless(ip(text).is_some(), "must be a DNS name, not an IP address").or(subdomain(text))
}

pub fn kind_name(text: &str) -> Option<&'static str> {
    strict_label(&text.to_lowercase())
}

pub fn driver_name(text: &str) -> Option<&'static str> {
    unless(text.len() <= 63, "must be no more than 63 characters").or(subdomain(&text.to_lowercase()))
}

pub fn absolute_path(text: &str) -> Option<&'static str> {
    unless(text.starts_with('/'), "must be an absolute path")
}
