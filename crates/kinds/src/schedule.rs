//! Which CronJob schedules Kubernetes accepts: fewer than most cron programs do.

use jiff::SignedDuration;

const MONTHS: &[&str] = &["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"];
const DAYS: &[&str] = &["sun", "mon", "tue", "wed", "thu", "fri", "sat"];
/// Each field's least and greatest number, and the names of its numbers.
const FIELDS: [(usize, usize, &[&str]); 5] = [(0, 59, &[]), (0, 23, &[]), (1, 31, &[]), (1, 12, MONTHS), (0, 6, DAYS)];

pub fn check(schedule: &str) -> Option<&'static str> {
    if schedule.contains("TZ") {
        return Some("cannot use TZ or CRON_TZ in schedule, use timeZone field instead");
    }
    if let Some(interval) = schedule.strip_prefix("@every ") {
        return interval.parse::<SignedDuration>().err().map(|_| "failed to parse duration");
    }
    if let Some(name) = schedule.strip_prefix('@') {
        let known = ["yearly", "annually", "monthly", "weekly", "daily", "midnight", "hourly"].contains(&name);
        return (!known).then_some("unrecognized descriptor");
    }
    if schedule.split_whitespace().count() != FIELDS.len() {
        return Some("expected exactly 5 fields");
    }
    let mut fields = schedule.split_whitespace().zip(FIELDS);
    let sound = fields.all(|(field, bounds)| field.split(',').all(|range| read_range(range, bounds).is_some()));
    (!sound).then_some("each field must list numbers, ranges and steps within its bounds, such as 0,10-30/5")
}

fn read_range(range: &str, (least, most, names): (usize, usize, &[&str])) -> Option<()> {
    let (span, step) = range.split_once('/').unwrap_or((range, "1"));
    step.parse::<usize>().ok().filter(|step| *step > 0)?;
    if matches!(span, "*" | "?") {
        return Some(());
    }
    let number = |text: &str| {
        let named = names.iter().position(|name| name.eq_ignore_ascii_case(text)).map(|index| least + index);
        named.or(text.parse().ok())
    };
    let (first, last) = span.split_once('-').unwrap_or((span, span));
    [least, number(first)?, number(last)?, most].is_sorted().then_some(())
}

#[cfg(test)]
mod tests {
    #[test]
    fn accepts_only_the_standard_forms() {
        for schedule in ["* * * * *", "5/15 0-23/2 ? JAN-mar,12 sun", "@hourly", "@every 1h30m"] {
            assert_eq!(super::check(schedule), None, "{schedule}");
        }
        for schedule in ["* * * *", "60 * * * *", "* * L * *", "* * * * 7", "*/0 * * * *", "5-1 * * * *", "@reboot"] {
            assert!(super::check(schedule).is_some(), "{schedule}");
        }
    }
}
