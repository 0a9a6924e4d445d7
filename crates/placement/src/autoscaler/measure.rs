//! From what the pods use to the replica count that would bring one metric to its target.

use std::time::Duration;

use muster_model::pod::{Health, Phase};
use muster_model::{Condition, Object, Quantity, Text, Time};
use serde::Deserialize;

use super::objects::{Level, ResourceMetric};
use crate::resources::{Container, PodResources};
use crate::usage::Usage;

/// For this long after its start, a pod's CPU counts only if it was ready throughout the reading.
const WARM_UP: Duration = Duration::from_secs(300);
/// A pod that is not ready, and has been so since this soon after its start, never was.
const FIRST_READINESS: Duration = Duration::from_secs(30);

/// One pod, as one metric sees it. Amounts are in thousandths.
#[derive(Clone, Copy)]
pub struct Sample {
    pub request: f64,
    pub reading: Reading,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Reading {
    Used(f64),
    Unready,
    Missing,
}

/// The ratios of use to target between which nothing is scaled.
pub type Tolerance = std::ops::RangeInclusive<f64>;

pub fn sample(pod: &Object, usage: &[(Text, Usage)], metric: &ResourceMetric, now: Time) -> Result<Sample, String> {
    let is_measured = |container: &str| metric.container.is_empty() || metric.container == container;
    let usage: Vec<_> = usage.iter().filter(|(name, _)| is_measured(name)).map(|(_, usage)| usage).collect();
    let total = |amount: fn(&Usage) -> Quantity| usage.iter().map(|usage| amount(usage).millis() as f64).sum();
    let reading = match (usage.iter().map(|usage| usage.window).max(), metric.name.as_str()) {
        _ if Health::of(pod).phase == Phase::Pending => Reading::Unready,
        (Some(window), "cpu") if is_starting(pod, now - window, now) => Reading::Unready,
        (Some(_), "cpu") => Reading::Used(total(|usage| usage.cpu)),
        (Some(_), "memory") => Reading::Used(total(|usage| usage.memory)),
        _ => Reading::Missing,
    };
    if metric.target.average_utilization.is_none() {
        return Ok(Sample { request: 0.0, reading });
    }
    let (resources, name) = (PodResources::of(pod), &metric.name);
    let requested = |container: &Container| {
        let missing = || format!("missing request for {name} in container {} of Pod {}", container.name, pod.name());
        container.resources.requests.get(name).copied().ok_or_else(missing)
    };
    let request: Quantity = match resources.resources.requests.get(name).filter(|_| metric.container.is_empty()) {
        Some(whole) => *whole,
        None => resources.lasting().filter(|one| is_measured(&one.name)).map(requested).sum::<Result<_, _>>()?,
    };
    Ok(Sample { request: request.millis() as f64, reading })
}

/// Whether CPU use since `from` may include the burst of starting up.
fn is_starting(pod: &Object, from: Time, now: Time) -> bool {
    #[derive(Default, Deserialize)]
    #[serde(default, rename_all = "camelCase")]
    struct Started {
        start_time: Option<Time>,
        conditions: Vec<Condition>,
    }
    let Started { start_time, conditions } = pod.parse_status();
    let Some((started, ready)) = start_time.zip(Condition::find(&conditions, "Ready")) else { return true };
    // Stored times are rounded down to the second.
    let changed = ready.last_transition_time.unwrap_or(started).plus_seconds(1);
    if now < started + WARM_UP {
        !ready.holds() || from < changed
    } else {
        !ready.holds() && changed < started + FIRST_READINESS
    }
}

/// Four pods at 90% with a target of 60% have a ratio of 1.5, and ask for 6.
///
/// Pods without a usable reading are assumed to lean against the change: idle when the rest want more, and busy when
/// the rest want fewer. With two such pods beside those four, the ratio is 1 and nothing happens.
pub fn propose(
    samples: &[Sample],
    target: Level,
    replicas: i64,
    tolerance: &Tolerance,
) -> Result<(i64, Level), String> {
    let measured = |sample: &Sample| if let Reading::Used(used) = sample.reading { Some(used) } else { None };
    let (level, ratio, _) = compare(samples, target, measured)?;
    let goal = target.average_value.unwrap_or_default().millis() as f64;
    let busy = |sample: &Sample| {
        target.average_utilization.map_or(goal, |percent| sample.request * percent.max(100) as f64 / 100.0)
    };
    let assumed = |sample: &Sample| match sample.reading {
        Reading::Used(used) => Some(used),
        _ if ratio > 1.0 => Some(0.0),
        Reading::Missing => Some(busy(sample)),
        Reading::Unready => None,
    };
    let (_, cautious, pods) = compare(samples, target, assumed)?;
    let wanted = if tolerance.contains(&ratio) || tolerance.contains(&cautious) || (ratio > 1.0) != (cautious > 1.0) {
        replicas
    } else if cautious > 1.0 {
        // The extra pods of a rollout are no reason for more replicas.
        rounded_up(cautious * pods.min(replicas) as f64).max(replicas)
    } else {
        rounded_up(cautious * pods as f64).min(replicas)
    };
    Ok((wanted, level))
}

/// 1.1 times 10 is a hair over 11 in floating point, and must not become 12.
pub fn rounded_up(replicas: f64) -> i64 {
    (replicas - 1e-9).ceil().min(i32::MAX.into()) as i64
}

/// The average of the pods for which `used` has a figure, its ratio to the target, and their number.
fn compare(
    samples: &[Sample],
    target: Level,
    used: impl Fn(&Sample) -> Option<f64>,
) -> Result<(Level, f64, i64), String> {
    let counted: Vec<_> = samples.iter().filter_map(|sample| Some((used(sample)?, sample.request))).collect();
    if counted.is_empty() {
        return Err(match samples.iter().all(|sample| sample.reading == Reading::Missing) {
            true => "no metrics returned from resource metrics API".into(),
            false => "did not receive metrics for targeted pods (pods might be unready)".into(),
        });
    }
    let (total, requested) = counted.iter().fold((0.0, 0.0), |sums, pod| (sums.0 + pod.0, sums.1 + pod.1));
    let average = (total / counted.len() as f64).floor();
    let mut level = Level { average_value: Some(Quantity::from_millis(average as i64)), average_utilization: None };
    let ratio = match target.average_utilization {
        Some(_) if requested == 0.0 => return Err("the pods request none of the resource".into()),
        Some(goal) => {
            let percent = (total * 100.0 / requested).floor().min(i32::MAX.into());
            level.average_utilization = Some(percent as i64);
            percent / goal.max(1) as f64
        }
        None => average / target.average_value.unwrap_or_default().millis().max(1) as f64,
    };
    Ok((level, ratio, counted.len() as i64))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Pods in percent of their request, `u` for unready and `?` for missing; the target is 60%.
    fn wanted(pods: &str, replicas: i64) -> i64 {
        let reading = |word: &str| match word {
            "u" => Reading::Unready,
            "?" => Reading::Missing,
            percent => Reading::Used(percent.parse().unwrap()),
        };
        let samples: Vec<_> = pods.split(' ').map(|word| Sample { request: 100.0, reading: reading(word) }).collect();
        let target = Level { average_utilization: Some(60), average_value: None };
        propose(&samples, target, replicas, &(0.9..=1.1)).unwrap().0
    }

    #[test]
    fn follows_the_ratio_and_is_cautious_about_what_it_cannot_see() {
        assert_eq!(wanted("90 90 90 90", 4), 6);
        assert_eq!(wanted("65 65 65 65", 4), 4, "within the tolerance");
        assert_eq!(wanted("90 90 90 90 u ?", 6), 6);
        assert_eq!(wanted("10 10 10 10", 4), 1);
        assert_eq!(wanted("10 10 10 ?", 4), 3);
        assert_eq!(wanted("90 90 90 90 90 90", 4), 6, "two are a rollout's surge");
    }
}
