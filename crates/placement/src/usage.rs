//! What pods and nodes use, for `metrics.k8s.io` and the autoscaler. Nothing is read until someone asks.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use muster_model::{Object, Quantity, Text, Time};
use serde::{Deserialize, Serialize};

/// Over a shorter window, a rate shows the kernel's throttling periods and not the load.
const SHORTEST_WINDOW: Duration = Duration::from_secs(5);
/// A reading that nobody has followed up for this long is forgotten.
const LONGEST_WINDOW: Duration = Duration::from_secs(300);

/// The counters of one container or node.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reading {
    /// When `cpu_time` was zero: the container's start, or the machine's.
    pub started: Time,
    pub cpu_time: Duration,
    /// The working set, in bytes.
    pub memory: u64,
    /// How long ago the counters were read, which on another machine is not just now.
    #[serde(skip)]
    pub age: Duration,
}

/// Reads counters on demand. The autoscaler calls it while the writer is held, so it must not wait.
pub trait UsageSource: Send + Sync {
    /// The pod's running containers by name; none if it does not run here.
    fn containers(&self, pod: &Object, now: Time) -> Vec<(Text, Reading)>;

    fn node(&self, name: &str, now: Time) -> Option<Reading>;
}

/// The source of a cluster without a node.
pub struct NoUsage;

impl UsageSource for NoUsage {
    fn containers(&self, _pod: &Object, _now: Time) -> Vec<(Text, Reading)> {
        Vec::new()
    }

    fn node(&self, _name: &str, _now: Time) -> Option<Reading> {
        None
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Usage {
    /// Cores, averaged over the `window` that ends now.
    pub cpu: Quantity,
    pub memory: Quantity,
    pub window: Duration,
}

/// Turns counters into rates, by remembering earlier readings. Clones share that memory.
#[derive(Clone)]
pub struct Meter {
    source: Arc<dyn UsageSource>,
    history: Arc<Mutex<History>>,
}

#[derive(Default)]
struct History {
    /// By pod uid and container name, or by node name and an empty one.
    series: BTreeMap<(Text, Text), Series>,
    swept: Time,
}

/// Two marks of CPU time, so that a caller who asks again at once still gets a full window.
struct Series {
    started: Time,
    older: (Time, Duration),
    newer: (Time, Duration),
}

impl Meter {
    pub fn new(source: Arc<dyn UsageSource>) -> Self {
        Self { source, history: Arc::default() }
    }

    /// By container. The first answer about a container is its average since it started.
    pub fn pod(&self, pod: &Object, now: Time) -> Vec<(Text, Usage)> {
        let rate = |(name, reading): (Text, _)| (name.clone(), self.rate((pod.meta.uid.clone(), name), reading, now));
        self.source.containers(pod, now).into_iter().map(rate).collect()
    }

    pub fn node(&self, name: &str, now: Time) -> Option<Usage> {
        Some(self.rate((name.into(), Text::default()), self.source.node(name, now)?, now))
    }

    fn rate(&self, key: (Text, Text), reading: Reading, now: Time) -> Usage {
        let mut history = self.history.lock().unwrap_or_else(PoisonError::into_inner);
        if now.since(history.swept) > LONGEST_WINDOW {
            history.series.retain(|_, series| now.since(series.newer.0) <= LONGEST_WINDOW);
            history.swept = now;
        }
        let now = now - reading.age;
        let start = (reading.started, Duration::ZERO);
        let fresh = || Series { started: reading.started, older: start, newer: start };
        let series = history.series.entry(key).or_insert_with(fresh);
        if series.started != reading.started || reading.cpu_time < series.newer.1 {
            *series = fresh();
        }
        if now.since(series.newer.0) >= SHORTEST_WINDOW {
            series.older = std::mem::replace(&mut series.newer, (now, reading.cpu_time));
        }
        let window = now.since(series.older.0);
        // 3 s of CPU time in a window of 15 s is 200,000,000 nanocores.
        let nanocores = (reading.cpu_time - series.older.1).as_nanos() * 1_000_000_000 / window.as_nanos().max(1);
        Usage {
            cpu: Quantity::from_nanos(if window.is_zero() { 0 } else { nanocores as i128 }),
            memory: Quantity::from_bytes(reading.memory.try_into().unwrap_or(i64::MAX)),
            window,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rate_spans_back_to_an_earlier_reading_or_to_the_start() {
        let meter = Meter::new(Arc::new(NoUsage));
        let cpu = |started, now, seconds| {
            let started = Time::from_unix_seconds(started);
            let reading = Reading { started, cpu_time: Duration::from_secs(seconds), ..Reading::default() };
            meter.rate(Default::default(), reading, Time::from_unix_seconds(now)).cpu.to_string()
        };
        assert_eq!(cpu(0, 15, 3), "200m");
        assert_eq!(cpu(0, 25, 13), "1");
        assert_eq!(cpu(0, 27, 15), "1", "asked again at once");
        assert_eq!(cpu(30, 40, 1), "100m", "restarted");
    }
}
