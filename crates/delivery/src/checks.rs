//! Judges a new revision by the proxies' counts and by its restarts.

use muster_model::pod::Health;
use muster_model::{Object, Resource, State};
use muster_services::split::Counts;

use crate::policy::AbortIf;

/// From best to worst, so that the greatest of several counts.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verdict {
    Pass,
    /// Names what has yet to give data.
    NoData(String),
    Fail(String),
}

fn error_percent(counts: &Counts) -> f64 {
    100.0 * counts.errors as f64 / counts.requests as f64
}

fn p99_milliseconds(counts: &Counts) -> f64 {
    counts.latency.p99().unwrap_or_default().as_micros() as f64 / 1000.0
}

/// With `compares` off, the checks against the stable revision are left out. Against its 2% of errors and p99 of
/// 40 ms, `errorPercentAboveStable: 1` allows 3%, and `p99PercentAboveStable: 50` allows 60 ms.
pub fn traffic(limits: &AbortIf, new: Option<&Counts>, stable: Option<&Counts>, compares: bool) -> Verdict {
    let least = limits.min_requests.max(1);
    // A request that its client soon gave up on has a latency, but neither failed nor succeeded.
    let enough = |count: fn(&Counts) -> u64| [new, stable].map(|counts| counts.filter(|counts| count(counts) >= least));
    let [answered, old_answered] = enough(|counts| counts.requests);
    let [timed, old_timed] = enough(|counts| counts.requests.max(counts.latency.count()));
    let lacking = |whose: &str| Verdict::NoData(format!("{least} requests to the {whose} revision through the proxy"));
    let errors = |limit: f64| match answered {
        Some(new) if error_percent(new) > limit => {
            Verdict::Fail(format!("{} of {} requests failed, above {limit:.1}%", new.errors, new.requests))
        }
        Some(_) => Verdict::Pass,
        None => lacking("new"),
    };
    let latency = |limit: f64| match timed.map(p99_milliseconds) {
        Some(p99) if p99 > limit => Verdict::Fail(format!("the p99 latency was {p99:.1} ms, above {limit:.1} ms")),
        Some(_) => Verdict::Pass,
        None => lacking("new"),
    };
    let relative = |margin: Option<f64>, stable: Option<&Counts>, judge: &dyn Fn(f64, &Counts) -> Verdict| {
        margin.filter(|_| compares).map(|margin| stable.map_or_else(|| lacking("stable"), |old| judge(margin, old)))
    };
    let verdicts = [
        limits.error_percent_above.map(errors),
        limits.p99_milliseconds_above.map(latency),
        relative(limits.error_percent_above_stable, old_answered, &|points, old| errors(error_percent(old) + points)),
        relative(limits.p99_percent_above_stable, old_timed, &|more, old| {
            latency(p99_milliseconds(old) * (1.0 + more / 100.0))
        }),
    ];
    verdicts.into_iter().flatten().max().unwrap_or(Verdict::Pass)
}

pub fn restarts(limit: u64, set: &Object, state: &State) -> Verdict {
    let count: u64 = state.controlled_by(Resource::Pods, set).map(|pod| u64::from(Health::of(pod).restarts)).sum();
    if count > limit {
        Verdict::Fail(format!("restarts of its pods reached {count}, above {limit}"))
    } else {
        Verdict::Pass
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use serde_json::json;

    use super::*;

    fn counts(requests: u64, errors: u64, millis: u64) -> Counts {
        let mut counts = Counts::default();
        (0..requests).for_each(|number| counts.record(Duration::from_millis(millis), number < errors));
        counts
    }

    #[test]
    fn the_worked_case_holds_and_few_requests_decide_nothing() {
        let limits = json!({"errorPercentAboveStable": 1, "p99PercentAboveStable": 50, "minRequests": 20});
        let limits: AbortIf = serde_json::from_value(limits).unwrap();
        let judge = |new, stable| traffic(&limits, Some(&new), Some(&stable), true);
        assert_eq!(judge(counts(100, 3, 58), counts(100, 2, 40)), Verdict::Pass);
        assert!(
            matches!(judge(counts(100, 4, 58), counts(100, 2, 40)), Verdict::Fail(why) if why.contains("4 of 100"))
        );
        assert!(matches!(judge(counts(100, 0, 65), counts(100, 2, 40)), Verdict::Fail(why) if why.contains("p99")));
        assert!(matches!(judge(counts(19, 19, 1), counts(100, 0, 1)), Verdict::NoData(what) if what.contains("new")));
        assert!(matches!(judge(counts(100, 0, 1), counts(0, 0, 1)), Verdict::NoData(what) if what.contains("stable")));
    }

    #[test]
    fn requests_that_were_given_up_on_can_be_too_slow_but_pass_no_check_of_errors() {
        let abandoned = Counts { requests: 0, ..counts(50, 0, 500) };
        let judge = |limits| traffic(&serde_json::from_value(limits).unwrap(), Some(&abandoned), None, true);
        assert!(matches!(judge(json!({"errorPercentAbove": 5})), Verdict::NoData(_)));
        assert!(matches!(judge(json!({"p99MillisecondsAbove": 200})), Verdict::Fail(_)));
    }
}
