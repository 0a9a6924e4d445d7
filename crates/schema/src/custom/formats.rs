//! The string formats that Kubernetes checks. It ignores all others.

use std::net::{Ipv4Addr, Ipv6Addr};
use std::sync::OnceLock;

use base64::prelude::{BASE64_STANDARD, Engine};
use regex::Regex;

const DATE: &str = "[0-9]{4}-[0-9]{2}-[0-9]{2}";
const LABEL: &str = "[a-z0-9]([-a-z0-9]*[a-z0-9])?";

macro_rules! fits {
    ($text:expr, $($pattern:tt)+) => {{
        static REGEX: OnceLock<Regex> = OnceLock::new();
        let compile = || Regex::new(&format!("^(?:{})$", format_args!($($pattern)+))).expect("the pattern is constant");
        REGEX.get_or_init(compile).is_match($text)
    }};
}

pub(super) fn allows(format: &str, text: &str) -> bool {
    let is_real_day =
        || text.get(..10).is_some_and(|day| format!("{day}T00:00:00Z").parse::<muster_model::Time>().is_ok());
    let is_uuid = || fits!(text, "(?i-u)[0-9a-f]{{8}}(-?[0-9a-f]{{4}}){{3}}-?[0-9a-f]{{12}}");
    match format {
        "byte" => BASE64_STANDARD.decode(text).is_ok(),
        "date" => fits!(text, "{DATE}") && is_real_day(),
        "date-time" | "datetime" => {
            fits!(text, r"(?i){DATE}T([01][0-9]|2[0-3])(:[0-5][0-9]){{2}}(\.[0-9]+)?(Z|[-+][0-9]{{2}}:[0-9]{{2}})")
                && is_real_day()
        }
        "duration" => fits!(
            text,
            r"(?i)[-+]?(0|(([0-9]+\.?[0-9]*|\.[0-9]+) *(ns|us|µs|ms|s|m|h|hr|d|w|wk|(nano|micro|milli|sec|min|hour|day|week)[a-z]*) *)+)"
        ),
        "ipv4" => text.parse::<Ipv4Addr>().is_ok(),
        "ipv6" => text.parse::<Ipv6Addr>().is_ok(),
        "cidr" => text.parse::<ipnet::IpNet>().is_ok(),
        "mac" => fits!(text, r"(?i-u)[0-9a-f]{{2}}([:-][0-9a-f]{{2}}){{5,19}}|[0-9a-f]{{4}}(\.[0-9a-f]{{4}}){{2,9}}"),
        "hostname" => text.len() <= 255 && text.split('.').all(is_host_label),
        "email" => fits!(text, r#"[^@<>]*<[^@ <>]+@[^@ <>]+>|("[^"]+"|[^@ <>"]+)@[^@ <>]+"#),
        "uri" => fits!(text, r"([A-Za-z][-+.A-Za-z0-9]*:|/)[^\x00-\x1f\x7f]*"),
        "uuid" => is_uuid(),
        "uuid3" | "uuid4" | "uuid5" => is_uuid() && text.replace('-', "").get(12..13) == format.get(4..),
        "bsonobjectid" => fits!(text, "[0-9a-fA-F]{{24}}"),
        "hexcolor" => fits!(text, "#?([0-9a-fA-F]{{3}}){{1,2}}"),
        "rgbcolor" => {
            let channels = text.strip_prefix("rgb(").and_then(|rest| rest.strip_suffix(')')).unwrap_or_default();
            channels.split(',').map(|channel| channel.trim().parse::<u8>().is_ok()).eq([true; 3])
        }
        "ssn" => fits!(text, "[0-9]{{3}}[- ]?[0-9]{{2}}[- ]?[0-9]{{4}}"),
        "isbn" => allows("isbn10", text) || allows("isbn13", text),
        "isbn10" => has_checksum(text, 10..=10, 11, |place, digit| (place + 1) * digit),
        "isbn13" => has_checksum(text, 13..=13, 10, |place, digit| (1 + 2 * (place % 2)) * digit),
        "creditcard" => has_checksum(text, 13..=19, 10, |place, digit| [digit, digit * 2 % 10 + digit / 5][place % 2]),
        "k8s-short-name" => text.len() <= 63 && fits!(text, "{LABEL}"),
        "k8s-long-name" => text.len() <= 253 && fits!(text, r"{LABEL}(\.{LABEL})*"),
        _ => true,
    }
}

fn is_host_label(label: &str) -> bool {
    let is_allowed = |character: char| character.is_alphanumeric() || character == '-';
    (1..=63).contains(&label.len()) && label.chars().all(is_allowed) && !label.starts_with('-') && !label.ends_with('-')
}

/// Places count from the right, from 0, and `X` is ten. The ISBN `0-306-40615-2` weighs 1×2 + 2×5 + … = 132 = 12 × 11.
fn has_checksum(
    text: &str,
    length: std::ops::RangeInclusive<usize>,
    modulus: usize,
    weigh: fn(usize, usize) -> usize,
) -> bool {
    let digits =
        text.chars().rev().filter(|character| !" -".contains(*character)).map(|digit| "0123456789X".find(digit));
    digits.collect::<Option<Vec<_>>>().is_some_and(|digits| {
        length.contains(&digits.len())
            && digits.into_iter().enumerate().map(|(place, digit)| weigh(place, digit)).sum::<usize>() % modulus == 0
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tells_good_from_bad() {
        for (format, good, bad) in [
            ("byte", "YQ==", "a"),
            ("date", "2028-02-29", "2027-02-29"),
            ("date-time", "2027-01-02T08:30:00.5+01:00", "2027-01-02 08:30"),
            ("duration", "1h30m", "soon"),
            ("ipv4", "10.0.0.1", "::1"),
            ("ipv6", "::1", "10.0.0.1"),
            ("cidr", "10.0.0.1/8", "10.0.0.1"),
            ("mac", "00:1A:2b:3c:4d:5e", "00:1a"),
            ("hostname", "a-b.example.com", "a..b"),
            ("email", "Ops <ops@example.com>", "ops"),
            ("uri", "https://example.com/a", "example.com"),
            ("uuid4", "0b3f2a52-7c1e-4d0a-9a51-2f1d6c8e7b90", "0b3f2a52-7c1e-1d0a-9a51-2f1d6c8e7b90"),
            ("bsonobjectid", "507f1f77bcf86cd799439011", "507f"),
            ("hexcolor", "#fff", "#ffff"),
            ("rgbcolor", "rgb(0, 128, 255)", "rgb(0, 0, 256)"),
            ("ssn", "000-00-0000", "0"),
            ("isbn", "0-306-40615-2", "0-306-40615-3"),
            ("isbn13", "978-0-306-40615-7", "978-0-306-40615-8"),
            ("creditcard", "4111 1111 1111 1111", "4111 1111 1111 1112"),
            ("k8s-short-name", "web-1", "web.1"),
            ("k8s-long-name", "web.1", "Web"),
        ] {
            assert!(allows(format, good) && !allows(format, bad), "{format}");
        }
    }
}
