//! Numbers and lists, as a sentence has them.

use std::fmt::Display;

const MOST_LISTED: usize = 8;
const KEPT_BYTES: usize = 150;

/// Spells out the characters that would move a cursor, end a line or turn the text around.
pub fn printable(text: &str) -> String {
    let mut plain = String::with_capacity(text.len());
    for own in text.chars() {
        match own.is_control() || matches!(own, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}') {
            true => plain.extend(own.escape_default()),
            false => plain.push(own),
        }
    }
    plain
}

/// A refusal may quote a whole template between the field and the reason.
pub fn shortened(text: &str) -> String {
    match text.len() > 3 * KEPT_BYTES {
        true => format!(
            "{}…{}",
            &text[..text.floor_char_boundary(KEPT_BYTES)],
            &text[text.floor_char_boundary(text.len() - KEPT_BYTES)..]
        ),
        false => text.into(),
    }
}

pub fn counted(count: impl Display, noun: &str) -> String {
    let count = count.to_string();
    format!("{count} {noun}{}", if count == "1" { "" } else { "s" })
}

pub fn listed(items: impl IntoIterator<Item = impl Display>) -> String {
    let all: Vec<String> = items.into_iter().map(|item| item.to_string()).collect();
    match all.split_at_checked(MOST_LISTED) {
        Some((shown, rest)) if !rest.is_empty() => format!("{} and {} more", shown.join(", "), rest.len()),
        _ => all.join(", "),
    }
}

/// With two decimals at most.
pub fn number(value: f64) -> String {
    ((value * 100.0).round() / 100.0).to_string()
}

/// As `2.5s`, `1m30s` or `2h5m`.
pub fn time(seconds: f64) -> String {
    let whole = seconds.round() as u64;
    let (large, small) = match whole {
        ..10 => return format!("{}s", (seconds * 10.0).round() / 10.0),
        10..60 => return format!("{whole}s"),
        60..3600 => ((whole / 60, 'm'), (whole % 60, 's')),
        _ => ((whole / 3600, 'h'), (whole % 3600 / 60, 'm')),
    };
    [large, small].iter().filter(|(count, _)| *count > 0).map(|(count, unit)| format!("{count}{unit}")).collect()
}

pub fn bytes(count: i64) -> String {
    let (shift, unit) =
        [(40, "Ti"), (30, "Gi")].into_iter().find(|(shift, _)| count >> shift > 0).unwrap_or((20, "Mi"));
    format!("{}{unit}", number(count as f64 / (1_i64 << shift) as f64))
}

/// How long an outage of so many seconds lasts.
pub fn outage(seconds: f64) -> String {
    match seconds {
        f64::INFINITY => "until someone steps in".into(),
        0.0 => "for as long as a pod takes to start".into(),
        _ => format!("for {}", time(seconds)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_and_sizes_read_as_people_write_them() {
        assert_eq!([0.0, 2.54, 59.6, 90.0, 600.0, 7500.0].map(time), ["0s", "2.5s", "1m", "1m30s", "10m", "2h5m"]);
        assert_eq!([64 << 20, 1536 << 20].map(bytes), ["64Mi", "1.5Gi"]);
    }
}
