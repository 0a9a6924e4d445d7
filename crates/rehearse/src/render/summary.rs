//! What every format says, in the same words.

use std::collections::BTreeMap;

use muster_model::Text;

use super::words::{bytes, counted, listed, number, outage, time};
use crate::report::{Finding, Outcome, Report, Rollout, Severity};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Tone {
    Good,
    Doubtful,
    Bad,
}

pub struct Verdict {
    pub tone: Tone,
    pub headline: String,
    pub detail: String,
}

pub struct Figure {
    pub label: &'static str,
    pub value: String,
    pub note: String,
    pub is_bad: bool,
}

impl Tone {
    pub fn mark(self) -> &'static str {
        match self {
            Self::Good => "✓",
            Self::Doubtful => "!",
            Self::Bad => "✗",
        }
    }
}

impl Report {
    pub(super) fn verdict(&self) -> Verdict {
        let errors = self.findings.iter().filter(|finding| finding.severity == Severity::Error).count();
        let has = |code| self.findings.iter().any(|finding| finding.code == code);
        let flaw = match () {
            () if has("outage") => ", with an outage",
            () if has("overload") => ", but overloaded",
            () if self.requirements.iter().any(|check| !check.met) => ", but misses a requirement",
            () if self.recovery.as_ref().is_some_and(|own| own.seconds.is_none()) => ", but cannot be undone",
            () => "",
        };
        let is_idle = self.workloads.iter().all(Rollout::is_idle);
        let headline = match (self.outcome, self.seconds) {
            (Outcome::Refused, _) => "Refused: the cluster will not take this change".into(),
            (Outcome::Stuck, Some(seconds)) if has("rolled-back") => {
                format!("Stuck: rolled back after {}", time(seconds))
            }
            (Outcome::Stuck, Some(seconds)) if self.workloads.iter().any(|own| own.outcome == Outcome::Stuck) => {
                format!("Stuck: rollout status fails after {}", time(seconds))
            }
            (Outcome::Stuck, _) => "Stuck: it does not finish by itself".into(),
            (Outcome::Complete, _) if is_idle => format!("Complete: no rollout to rehearse{flaw}"),
            (Outcome::Complete, seconds) => format!("Complete in {}{flaw}", time(seconds.unwrap_or(0.0))),
        };
        let counts = [(errors, "error"), (self.findings.len() - errors, "warning")];
        let counts: Vec<_> =
            counts.iter().filter(|(count, _)| *count > 0).map(|(count, noun)| counted(count, noun)).collect();
        let mut detail = vec![format!("On {}", self.platform.name())];
        detail.extend(self.recovery.as_ref().map(|recovery| match recovery.seconds {
            Some(seconds) => format!("recovers {} after the {}", time(seconds), recovery.after),
            None => format!("does not recover after the {}", recovery.after),
        }));
        detail.push(if counts.is_empty() { "no findings".into() } else { counts.join(" and ") });
        detail
            .extend((!self.passed_over.is_empty()).then(|| counted(self.passed_over.len(), "object") + " passed over"));
        let tone = match () {
            () if !self.passes() || errors > 0 => Tone::Bad,
            () if self.findings.is_empty() => Tone::Good,
            () => Tone::Doubtful,
        };
        Verdict { tone, headline, detail: detail.join(" · ") }
    }

    /// The findings that say the same are told once, with all their places.
    pub(super) fn grouped(&self) -> Vec<(&Finding, Vec<String>)> {
        let (mut groups, mut positions) = (Vec::<(_, Vec<_>)>::new(), BTreeMap::new());
        for finding in &self.findings {
            let position = *positions.entry((finding.code, &finding.cause, &finding.fix)).or_insert(groups.len());
            groups.resize_with(groups.len().max(position + 1), || (finding, Vec::new()));
            groups[position].1.push(finding.place());
        }
        groups
    }

    pub(super) fn moving(&self) -> impl Iterator<Item = &Rollout> {
        self.workloads.iter().filter(|rollout| !rollout.is_idle())
    }

    /// The assumptions, and what was left out.
    pub(super) fn small_print(&self) -> Vec<String> {
        let idle: Vec<_> = self.workloads.iter().filter(|own| own.is_idle()).map(Rollout::title).collect();
        let idle = (!idle.is_empty()).then(|| format!("No pod changes in {}.", listed(idle)));
        let passed = (!self.passed_over.is_empty())
            .then(|| format!("Passed over, as their kinds are unknown: {}.", self.passed_over.join(", ")));
        self.assumptions.iter().cloned().chain(idle).chain(passed).collect()
    }

    /// Each requirement, with whether it is met.
    pub(super) fn checks(&self) -> impl Iterator<Item = (Tone, String)> {
        self.requirements.iter().map(|check| match &check.failure {
            Some(why) => (Tone::Bad, format!("{} is not met: {why}", check.requirement)),
            None => (Tone::Good, format!("{} is met", check.requirement)),
        })
    }
}

impl Rollout {
    pub(super) fn subtitle(&self) -> String {
        let from = match self.replicas_before {
            before if before == self.replicas => String::new(),
            before => format!("{before} → "),
        };
        let ending = match (self.outcome, self.seconds) {
            (Outcome::Complete, seconds) => format!("complete in {}", time(seconds.unwrap_or(0.0))),
            (Outcome::Stuck, _) => "stuck".into(),
            (Outcome::Refused, _) => "refused".into(),
        };
        format!("in {} · {from}{} · {ending}", self.namespace, counted(self.replicas, "replica"))
    }

    pub(super) fn figures(&self) -> [Figure; 6] {
        let figure = |label, value: String, note: String| Figure { label, value, note, is_bad: false };
        let only_if = |holds: bool, note: String| if holds { note } else { String::new() };
        let (downtime, how_long) = match self.outage() {
            Some(seconds) if seconds.is_normal() => (time(seconds), String::new()),
            Some(seconds) => ("yes".into(), outage(seconds)),
            None => ("none".into(), String::new()),
        };
        let (cpu, memory) = (number(self.peak_cpu_millis as f64 / 1000.0), bytes(self.peak_memory_bytes));
        let has_requests = self.peak_cpu_millis > 0 || self.peak_memory_bytes > 0;
        let (nodes, zones) = (self.placement.nodes.len(), self.placement.zones.len());
        [
            figure(
                "Fewest available",
                format!("{} of {}", self.min_available, self.replicas),
                only_if(self.min_serving < self.min_available, format!("only {} serving", self.min_serving)),
            ),
            figure(
                "Most pods",
                self.max_pods.to_string(),
                only_if(
                    self.max_pods_with_terminating > self.max_pods,
                    format!("{} with terminating", self.max_pods_with_terminating),
                ),
            ),
            Figure { is_bad: self.outage().is_some(), ..figure("Outage", downtime, how_long) },
            figure(
                "Versions overlap",
                if self.overlap_seconds > 0.0 { time(self.overlap_seconds) } else { "0s".into() },
                String::new(),
            ),
            figure(
                "Peak requests",
                if has_requests { format!("{cpu} CPU") } else { "none set".into() },
                only_if(has_requests, format!("{memory} of memory")),
            ),
            figure("Ends up on", counted(nodes, "node"), only_if(zones > 0, format!("in {}", counted(zones, "zone")))),
        ]
    }
}

/// Such as `zone-1: 2, zone-2: 1`.
pub fn spread(counts: &BTreeMap<Text, i64>) -> String {
    listed(counts.iter().map(|(name, count)| format!("{name}: {count}")))
}

impl Finding {
    pub(super) fn tone(&self) -> Tone {
        if self.severity == Severity::Error { Tone::Bad } else { Tone::Doubtful }
    }

    fn place(&self) -> String {
        match self.file.as_ref().zip(self.line) {
            Some((file, line)) => format!("{} · {file}:{line}", self.object),
            None => format!("{} · in the cluster", self.object),
        }
    }
}
