//! When a schedule fires, in its time zone.

use std::time::Duration;

use croner::Cron;
use croner::parser::{CronParser, Seconds};
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};
use muster_model::Time;

enum Rule {
    Calendar(Box<Cron>),
    /// `@every`: so many seconds apart, counted from the last run.
    Interval {
        seconds: i64,
        from: Time,
    },
}

pub struct Timetable {
    rule: Rule,
    zone: TimeZone,
}

/// In Kubernetes `?` and `*/1` leave a field as open as `*` does, also inside a list, and a week ends on day 6.
fn in_croners_terms(schedule: &str) -> String {
    let field = |(position, field): (usize, &str)| {
        if field.split(',').any(|range| matches!(range, "*" | "*/1")) {
            return "*".into();
        }
        let range = |range: &str| match range.split_once('/') {
            Some((start, step)) if position == 4 && !start.contains('-') => {
                format!("{}-6/{step}", start.replace('*', "0"))
            }
            _ => range.into(),
        };
        field.split(',').map(range).collect::<Vec<_>>().join(",")
    };
    let schedule = schedule.replace("@midnight", "@daily").replace('?', "*");
    schedule.split_whitespace().enumerate().map(field).collect::<Vec<String>>().join(" ")
}

impl Timetable {
    pub fn new(schedule: &str, zone: Option<&str>, last_run: Time) -> Result<Self, String> {
        let unparseable = |error: &dyn std::fmt::Display| format!("unparseable schedule: {schedule:?} : {error}");
        let rule = match schedule.strip_prefix("@every ") {
            Some(interval) => {
                let interval: SignedDuration = interval.parse().map_err(|error| unparseable(&error))?;
                Rule::Interval { seconds: interval.as_secs().max(1), from: last_run }
            }
            None => {
                let parser = CronParser::builder().seconds(Seconds::Disallowed).sloppy_ranges(true).build();
                Rule::Calendar(Box::new(
                    parser.parse(&in_croners_terms(schedule)).map_err(|error| unparseable(&error))?,
                ))
            }
        };
        Ok(Self { rule, zone: zone.map_or(Ok(TimeZone::UTC), TimeZone::get).map_err(|error| unparseable(&error))? })
    }

    pub fn next_after(&self, time: Time) -> Option<Time> {
        match &self.rule {
            Rule::Calendar(cron) => self.next_on_the_clock(cron, time.whole_seconds().plus_seconds(1).into()),
            Rule::Interval { seconds, from } => {
                let runs = time.since(*from).as_secs() as i64 / seconds + 1;
                Some(from.plus_seconds(runs.saturating_mul(*seconds)))
            }
        }
    }

    /// Fires whenever the wall clock shows a matching time: never in an hour that is skipped, twice in one repeated.
    fn next_on_the_clock(&self, cron: &Cron, mut start: Timestamp) -> Option<Time> {
        loop {
            let offset = self.zone.to_offset(start);
            let found = offset.to_timestamp(cron.find_next_occurrence(&offset.to_datetime(start), true).ok()?).ok()?;
            match self.zone.following(start).next().map(|change| change.timestamp()) {
                Some(change) if change <= found => start = change,
                _ => return Some(found.into()),
            }
        }
    }

    /// The last run after `since` and up to `now`. Halving the span keeps this cheap after years of missed runs.
    pub fn latest_between(&self, since: Time, now: Time) -> Option<Time> {
        let due_after = |time| self.next_after(time).filter(|next| *next <= now);
        let (mut latest, mut none_after) = (due_after(since)?, now);
        while none_after.since(latest) >= Duration::from_secs(1) && due_after(latest).is_some() {
            let middle = latest + none_after.since(latest) / 2;
            match due_after(middle) {
                Some(later) => latest = later,
                None => none_after = middle,
            }
        }
        Some(latest)
    }

    pub fn local(&self, time: Time) -> String {
        let time = Timestamp::from(time);
        match self.zone.to_offset(time) {
            offset if offset.is_zero() => time.to_string(),
            offset => time.display_with_offset(offset).to_string(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn runs(schedule: &str, zone: &str, after: &str) -> String {
        let start = after.parse().unwrap();
        let timetable = Timetable::new(schedule, Some(zone), start).unwrap();
        let times = std::iter::successors(timetable.next_after(start), |time| timetable.next_after(*time));
        times.take(2).map(|time| timetable.local(time)).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn fires_by_the_wall_clock_of_its_zone() {
        let berlin = |after| runs("30 2 * * *", "Europe/Berlin", after);
        assert_eq!(berlin("2030-03-30T00:00:00Z"), "2030-03-30T02:30:00+01:00 2030-04-01T02:30:00+02:00");
        assert_eq!(berlin("2030-10-26T12:00:00Z"), "2030-10-27T02:30:00+02:00 2030-10-27T02:30:00+01:00");
    }

    #[test]
    fn reads_every_form() {
        let utc = |schedule| runs(schedule, "UTC", "2030-01-01T00:00:00Z").replace("2030-", "");
        assert_eq!(utc("5/15 * ? * *"), "01-01T00:05:00Z 01-01T00:20:00Z");
        assert_eq!(utc("@every 1h30m"), "01-01T01:30:00Z 01-01T03:00:00Z");
        assert_eq!(utc("@midnight"), "01-02T00:00:00Z 01-03T00:00:00Z");
        assert_eq!(utc("0 0 3 * fri"), "01-03T00:00:00Z 01-04T00:00:00Z");
        assert_eq!(utc("0 0 */10 * FRI"), "01-04T00:00:00Z 01-11T00:00:00Z");
        assert_eq!(utc("0 0 */1 * fri"), "01-04T00:00:00Z 01-11T00:00:00Z");
        assert_eq!(utc("*/90 * * * sun-sat"), "01-01T01:00:00Z 01-01T02:00:00Z");
        assert_eq!(utc("0 0 1 feb/3 ?"), "02-01T00:00:00Z 05-01T00:00:00Z");
        assert_eq!(utc("0 0 * * 5/2"), "01-04T00:00:00Z 01-11T00:00:00Z");
        assert_eq!(utc("0 0 30 2 *"), "");
    }

    #[test]
    fn the_latest_run_is_the_one_that_a_walk_finds() {
        let mut rng = fastrand::Rng::with_seed(3);
        for schedule in ["* * * * *", "*/7 3-5 * * *", "0 0 * * *", "@every 1s", "@every 47m"].repeat(6) {
            let since = Time::from_unix_seconds(rng.i64(1_900_000_000..2_000_000_000));
            let span = if schedule.ends_with("1s") { 100 } else { 30_000 };
            let now = since + Duration::from_millis(rng.u64(..span * 1000));
            let timetable = Timetable::new(schedule, Some("America/New_York"), since).unwrap();
            let walk = std::iter::successors(timetable.next_after(since), |time| timetable.next_after(*time));
            assert_eq!(timetable.latest_between(since, now), walk.take_while(|time| *time <= now).last(), "{schedule}");
        }
    }
}
