//! Steadies the recommendations over time, and limits how fast the count may move.

use std::collections::VecDeque;

use muster_model::Time;

use super::measure::rounded_up;
use super::objects::{AutoscalerSpec, Policy, Rules};

const DEFAULT_DOWN_WINDOW: i64 = 300;
/// An hour, the longest window allowed, at one entry a round, and room for edits in between.
const MAX_ENTRIES: usize = 512;

/// A condition's reason and message.
pub type Note = (&'static str, &'static str);

/// It starts with the current count, so nothing scales down in the first window after a restart.
pub struct History {
    recommendations: VecDeque<(Time, i64)>,
    /// By how much the count was changed.
    moves: VecDeque<(Time, i64)>,
}

fn remember(entries: &mut VecDeque<(Time, i64)>, now: Time, value: i64) {
    entries.truncate(MAX_ENTRIES - 1);
    entries.push_front((now, value));
}

fn within(entries: &VecDeque<(Time, i64)>, seconds: i64, now: Time) -> impl Iterator<Item = i64> {
    entries.iter().take_while(move |(time, _)| time.plus_seconds(seconds) > now).map(|(_, value)| *value)
}

impl History {
    pub fn new(replicas: i64, now: Time) -> Self {
        Self { recommendations: [(now, replicas)].into(), moves: VecDeque::new() }
    }

    pub fn moved(&mut self, by: i64, now: Time) {
        remember(&mut self.moves, now, by);
    }

    pub fn forget_last_move(&mut self) {
        self.moves.pop_front();
    }

    /// Goes up only as far as every recommendation of the up window does, and down likewise.
    pub fn steady(&mut self, proposed: i64, replicas: i64, spec: &AutoscalerSpec, now: Time) -> (i64, Note) {
        let behavior = spec.behavior.as_ref();
        let up = behavior.and_then(|behavior| behavior.scale_up.stabilization_window_seconds).unwrap_or(0);
        let down = behavior.and_then(|behavior| behavior.scale_down.stabilization_window_seconds);
        let lowest = within(&self.recommendations, up, now).fold(proposed, i64::min);
        let highest = within(&self.recommendations, down.unwrap_or(DEFAULT_DOWN_WINDOW), now).fold(proposed, i64::max);
        remember(&mut self.recommendations, now, proposed);
        let steadied = replicas.clamp(lowest, highest);
        let note = match steadied.cmp(&proposed) {
            std::cmp::Ordering::Equal => ("ReadyForNewScale", "recommended size matches current size"),
            std::cmp::Ordering::Less => (
                "ScaleUpStabilized",
                "recent recommendations were lower than current one, applying the lowest recent recommendation",
            ),
            std::cmp::Ordering::Greater => (
                "ScaleDownStabilized",
                "recent recommendations were higher than current one, applying the highest recent recommendation",
            ),
        };
        (steadied, note)
    }

    /// The count to move to, and what held it back if anything did.
    pub fn limit(&self, wanted: i64, replicas: i64, spec: &AutoscalerSpec, now: Time) -> (i64, Option<Note>) {
        let (ceiling, floor) = match &spec.behavior {
            None => ((2 * replicas).max(4), 0),
            Some(rules) => {
                (self.reach(&rules.scale_up, 1, replicas, now), self.reach(&rules.scale_down, -1, replicas, now))
            }
        };
        let (bound, note) = if wanted > ceiling && ceiling < spec.max_replicas {
            (ceiling, ("ScaleUpLimit", "the desired replica count is increasing faster than the maximum scale rate"))
        } else if wanted > spec.max_replicas {
            (spec.max_replicas, ("TooManyReplicas", "the desired replica count is more than the maximum replica count"))
        } else if wanted < floor && floor > spec.min_replicas {
            (floor, ("ScaleDownLimit", "the desired replica count is decreasing faster than the maximum scale rate"))
        } else if wanted < spec.min_replicas {
            (spec.min_replicas, ("TooFewReplicas", "the desired replica count is less than the minimum replica count"))
        } else {
            return (wanted, None);
        };
        (bound, Some(note))
    }

    /// How far the policies let the count go in `direction`, 1 or -1. A policy counts from where its period began:
    /// at 12 replicas, 2 of them added in the period, 50% reaches 10 + 5.
    fn reach(&self, rules: &Rules, direction: i64, replicas: i64, now: Time) -> i64 {
        let distance = |policy: &Policy| {
            let start = replicas - within(&self.moves, policy.period_seconds, now).sum::<i64>();
            let share = || rounded_up(start as f64 * policy.value as f64 / 100.0);
            let step = if policy.unit == "Percent" { share() } else { policy.value };
            step + direction * (start - replicas)
        };
        let distances = rules.policies.iter().map(distance);
        let chosen = match rules.select_policy.as_str() {
            "Disabled" => None,
            "Min" => distances.min(),
            _ => distances.max(),
        };
        replicas + direction * chosen.unwrap_or(0).max(0)
    }
}

#[cfg(test)]
mod tests {
    use serde::Deserialize;
    use serde_json::json;

    use super::*;

    #[test]
    fn a_policy_counts_from_the_start_of_its_period() {
        let policies = json!([{"type": "Percent", "value": 50, "periodSeconds": 60},
                              {"type": "Pods", "value": 1, "periodSeconds": 15}]);
        let behavior =
            json!({"scaleUp": {"policies": policies}, "scaleDown": {"policies": policies, "selectPolicy": "Min"}});
        let spec =
            AutoscalerSpec::deserialize(json!({"minReplicas": 1, "maxReplicas": 99, "behavior": behavior})).unwrap();
        let mut history = History::new(10, Time::EPOCH);
        history.moved(2, Time::EPOCH);
        let limit = |wanted, seconds| history.limit(wanted, 12, &spec, Time::from_unix_seconds(seconds)).0;
        assert_eq!([limit(50, 30), limit(50, 60), limit(1, 60)], [15, 18, 11]);
    }
}
