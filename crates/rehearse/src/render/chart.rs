//! A workload's pods over time, as a stack of layers.

use super::words::time;
use crate::report::{Pods, Rollout};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Layer {
    New,
    Old,
    Waiting,
    Terminating,
}

impl Layer {
    /// From the bottom up, so that the pods that serve make one solid block.
    pub const ALL: [Self; 4] = [Self::New, Self::Old, Self::Waiting, Self::Terminating];

    pub fn name(self) -> &'static str {
        match self {
            Self::New => "new",
            Self::Old => "old",
            Self::Waiting => "not serving",
            Self::Terminating => "terminating",
        }
    }

    /// How high the stack is, up to and including this layer.
    pub fn top(self, pods: &Pods) -> i64 {
        match self {
            Self::New => pods.new_serving,
            Self::Old => pods.serving(),
            Self::Waiting => pods.active(),
            Self::Terminating => pods.active() + pods.terminating,
        }
    }
}

/// A stretch in which the pods stay the same. Positions run from 0 to 1.
pub struct Span {
    pub from: f64,
    pub to: f64,
    pub label: String,
    pub pods: Pods,
}

pub struct Chart {
    pub spans: Vec<Span>,
    pub ticks: Vec<(f64, String)>,
    pub peak: i64,
    /// Says so where the axis is not plain time.
    pub caption: Option<&'static str>,
}

/// The share of the width that shows the state before the apply, and again the state in the end.
const MARGIN: f64 = 0.06;
const MOST_TICKS: f64 = 6.0;
const TICK_SECONDS: [f64; 17] =
    [0.1, 0.5, 1.0, 2.0, 5.0, 10.0, 15.0, 30.0, 60.0, 120.0, 300.0, 600.0, 1800.0, 3600.0, 7200.0, 21600.0, 86400.0];

impl Chart {
    pub fn of(rollout: &Rollout) -> Self {
        let samples = &rollout.timeline;
        let is_stepwise = samples.get(2).is_some_and(|third| third.seconds == 0.0);
        let length = samples.last().filter(|_| !is_stepwise).map_or(0.0, |last| last.seconds);
        let steps = samples.len().saturating_sub(2).max(1);
        let place = |share: f64| MARGIN + share * (1.0 - 2.0 * MARGIN);
        let start_of = |index: usize| match samples.get(index) {
            None => 1.0,
            Some(_) if index == 0 => 0.0,
            Some(sample) if length > 0.0 => place(sample.seconds / length),
            Some(_) => place((index - 1) as f64 / steps as f64),
        };
        let spans = samples.iter().enumerate().map(|(index, sample)| {
            let label = match index {
                0 => "before".into(),
                _ if length > 0.0 => time(sample.seconds),
                _ => format!("step {index}"),
            };
            Span { from: start_of(index), to: start_of(index + 1), label, pods: sample.pods }
        });
        let interval =
            TICK_SECONDS.into_iter().find(|interval| length / interval <= MOST_TICKS).unwrap_or(length / MOST_TICKS);
        let times = (0..).map(|index| f64::from(index) * interval).take_while(|own| *own <= length);
        Self {
            spans: spans.collect(),
            ticks: times.map(|own| (place(own / length.max(f64::MIN_POSITIVE)), time(own))).collect(),
            peak: samples.iter().map(|sample| Layer::Terminating.top(&sample.pods)).max().unwrap_or(0).max(1),
            caption: (length == 0.0).then_some("no time passes between these steps"),
        }
    }

    /// Of the states between two positions, the one with the fewest pods serving, so that no dip goes unseen.
    pub fn worst(&self, from: f64, to: f64) -> Pods {
        let first = self.spans.partition_point(|span| span.to <= from);
        let within = self.spans[first..].iter().take_while(|span| span.from < to).filter(|span| span.to > span.from);
        within
            .map(|span| span.pods)
            .min_by_key(|pods| (pods.serving(), -pods.active() - pods.terminating))
            .unwrap_or_default()
    }

    pub fn layers(&self) -> impl Iterator<Item = Layer> {
        let shows = |index: usize, pods: &Pods| {
            Layer::ALL[index].top(pods) > index.checked_sub(1).map_or(0, |below| Layer::ALL[below].top(pods))
        };
        [1, 0, 2, 3]
            .into_iter()
            .filter(move |index| self.spans.iter().any(|span| shows(*index, &span.pods)))
            .map(|index| Layer::ALL[index])
    }
}
