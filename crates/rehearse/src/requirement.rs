//! `--require`: a bound on one figure of the report.

use std::cmp::Ordering;
use std::str::FromStr;

use muster_model::Quantity;

use crate::options::duration;
use crate::render::words::{bytes, number, outage, time};
use crate::report::{Check, Report, Rollout};

#[derive(Clone, Debug)]
pub struct Requirement {
    text: String,
    figure: Figure,
    /// How the figure may compare to the bound.
    allowed: &'static [Ordering],
    bound: f64,
    /// The bound is a percentage of the replicas.
    is_share: bool,
}

#[derive(Clone, Copy, Debug)]
enum Figure {
    Available,
    Serving,
    Pods,
    Seconds,
    Outage,
    Overlap,
    Cpu,
    Memory,
    Findings,
}

const FIGURES: [(&str, Figure); 9] = [
    ("available", Figure::Available),
    ("serving", Figure::Serving),
    ("pods", Figure::Pods),
    ("seconds", Figure::Seconds),
    ("outage", Figure::Outage),
    ("overlap", Figure::Overlap),
    ("cpu", Figure::Cpu),
    ("memory", Figure::Memory),
    ("findings", Figure::Findings),
];

const COMPARISONS: [(&str, &[Ordering]); 6] = [
    (">=", &[Ordering::Greater, Ordering::Equal]),
    ("<=", &[Ordering::Less, Ordering::Equal]),
    ("==", &[Ordering::Equal]),
    (">", &[Ordering::Greater]),
    ("<", &[Ordering::Less]),
    ("=", &[Ordering::Equal]),
];

impl FromStr for Requirement {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let split = COMPARISONS.iter().find_map(|(sign, allowed)| Some((text.split_once(sign)?, *allowed)));
        let ((name, bound), allowed) = split.ok_or("expected a comparison such as 'available>=3', in quotes")?;
        let (name, bound) = (name.trim(), bound.trim());
        let known = || FIGURES.map(|(name, _)| name).join(", ");
        let found = FIGURES.iter().find(|(own, _)| *own == name);
        let figure = found.ok_or_else(|| format!("{name:?} is not one of {}", known()))?.1;
        let share =
            bound.strip_suffix('%').filter(|_| matches!(figure, Figure::Available | Figure::Serving | Figure::Pods));
        let value = match figure {
            Figure::Seconds | Figure::Outage | Figure::Overlap => Some(duration(bound)?.as_secs_f64()),
            Figure::Cpu | Figure::Memory => {
                bound.parse::<Quantity>().ok().map(|amount| amount.millis() as f64 / 1000.0)
            }
            _ => share.unwrap_or(bound).parse().ok().filter(|number: &f64| number.is_finite()),
        };
        let bound = value.ok_or_else(|| format!("{bound:?} is not a number"))?;
        Ok(Self { text: text.trim().into(), figure, allowed, bound, is_share: share.is_some() })
    }
}

impl Requirement {
    /// A figure of a workload must hold for each of them.
    pub(crate) fn check(&self, report: &Report) -> Check {
        let whole =
            |value: Option<f64>| self.breach(value.unwrap_or(f64::INFINITY), 0).map(|actual| format!("it is {actual}"));
        let each = |figure: fn(&Rollout) -> f64| {
            let breach =
                |own: &Rollout| Some(format!("{} has {}", own.title(), self.breach(figure(own), own.replicas)?));
            report.workloads.iter().find_map(breach)
        };
        let failure = match self.figure {
            Figure::Available => each(|own| own.min_available as f64),
            Figure::Serving => each(|own| own.min_serving as f64),
            Figure::Pods => each(|own| own.max_pods as f64),
            // An outage that takes no time here is still more than none.
            Figure::Outage => each(|own| own.outage().map_or(0.0, |seconds| seconds.max(f64::MIN_POSITIVE))),
            Figure::Overlap => each(|own| own.overlap_seconds),
            Figure::Seconds => whole(report.seconds),
            Figure::Cpu => whole(Some(report.peak_cpu_millis as f64 / 1000.0)),
            Figure::Memory => whole(Some(report.peak_memory_bytes as f64)),
            Figure::Findings => whole(Some(report.findings.len() as f64)),
        };
        Check { requirement: self.text.clone(), met: failure.is_none(), failure }
    }

    /// The value in words, if it is out of bounds.
    fn breach(&self, value: f64, replicas: i64) -> Option<String> {
        let bound = if self.is_share { self.bound * replicas as f64 / 100.0 } else { self.bound };
        (!self.allowed.contains(&value.partial_cmp(&bound)?)).then(|| match self.figure {
            Figure::Outage if value == 0.0 => "none".into(),
            Figure::Outage => format!("one {}", outage(if value > f64::MIN_POSITIVE { value } else { 0.0 })),
            Figure::Seconds if value.is_infinite() => "without end".into(),
            Figure::Seconds | Figure::Overlap => time(value),
            Figure::Memory => bytes(value as i64),
            _ => number(value),
        })
    }
}
