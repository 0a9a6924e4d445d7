//! `/metrics`, in Prometheus' text form and under the names that Kubernetes dashboards look for.

use std::collections::BTreeMap;
use std::fmt::{Display, Write};
use std::time::Duration;

use muster_model::{Resource, Time};
use parking_lot::Mutex;
use serde_json::json;

use crate::Server;

const BUCKET_SECONDS: [f64; 12] =
    [0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.025, 0.1, 0.5, 2.5, 10.0, f64::INFINITY];
/// Custom kinds come and go; past this, their requests are counted without the resource.
const MOST_SERIES: usize = 4096;

/// Verb and resource stay empty for a request that is not about objects, or is refused before they are known.
#[derive(Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Series {
    pub verb: &'static str,
    pub code: u16,
    pub resource: Option<Resource>,
}

pub(crate) struct Metrics {
    started: Time,
    counts: Mutex<Counts>,
}

#[derive(Default)]
struct Counts {
    requests: BTreeMap<Series, u64>,
    /// By verb: how many requests fell in each bucket, and their total time.
    durations: BTreeMap<&'static str, ([u64; BUCKET_SECONDS.len()], Duration)>,
}

impl Metrics {
    pub fn new(started: Time) -> Self {
        Self { started, counts: Mutex::default() }
    }

    pub fn count(&self, mut series: Series, took: Duration) {
        let bucket = BUCKET_SECONDS.partition_point(|bound| *bound < took.as_secs_f64());
        let mut counts = self.counts.lock();
        let (buckets, total) = counts.durations.entry(series.verb).or_default();
        buckets[bucket] += 1;
        *total += took;
        if counts.requests.len() >= MOST_SERIES && !counts.requests.contains_key(&series) {
            series.resource = None;
        }
        *counts.requests.entry(series).or_default() += 1;
    }
}

#[derive(Default)]
struct Page {
    text: String,
    family: &'static str,
}

impl Page {
    fn family(&mut self, name: &'static str, kind: &str, help: &str) -> &mut Self {
        self.family = name;
        let _ = writeln!(self.text, "# HELP {name} {help}\n# TYPE {name} {kind}");
        self
    }

    fn sample(&mut self, suffix: &str, labels: &[(&str, &str)], value: impl Display) {
        let labels: Vec<_> = labels.iter().map(|(name, value)| format!("{name}={}", json!(value))).collect();
        let labels = if labels.is_empty() { String::new() } else { format!("{{{}}}", labels.join(",")) };
        let _ = writeln!(self.text, "{}{suffix}{labels} {value}", self.family);
    }
}

pub(crate) fn render(server: &Server) -> String {
    let mut page = Page::default();
    render_requests(&mut page, &server.metrics.counts.lock());

    page.family("apiserver_storage_objects", "gauge", "Stored objects.");
    let state = server.cluster.state();
    for resource in state.resources() {
        page.sample("", &[("resource", resource.as_str())], state.count(resource.clone()));
    }
    let gauges = [
        ("apiserver_current_inflight_requests", "Seats taken by requests.", server.requests.total_taken()),
        ("apiserver_longrunning_requests", "Open watches, logs and sessions.", server.streams.total_taken()),
        ("apiserver_connections", "Open HTTP connections.", server.connections.total_taken()),
    ];
    for (name, help, value) in gauges {
        page.family(name, "gauge", help).sample("", &[], value);
    }
    page.family("apiserver_audit_error_total", "counter", "Audit entries lost.").sample("", &[], server.audit.lost());
    page.family("muster_store_revision", "counter", "Objects written, ever.").sample("", &[], state.revision());

    let started = server.metrics.started.unix_seconds();
    page.family("process_start_time_seconds", "gauge", "When the server started.").sample("", &[], started);
    let cpu = rustix::time::clock_gettime(rustix::time::ClockId::ProcessCPUTime);
    let cpu = Duration::try_from(cpu).unwrap_or_default().as_secs_f64();
    page.family("process_cpu_seconds_total", "counter", "CPU time used.").sample("", &[], cpu);
    if let Some(bytes) = resident_bytes() {
        page.family("process_resident_memory_bytes", "gauge", "Resident memory.").sample("", &[], bytes);
    }
    page.text
}

fn render_requests(page: &mut Page, counts: &Counts) {
    let label = |verb: &str| match verb {
        "create" => "POST".into(),
        "update" => "PUT".into(),
        other => other.to_ascii_uppercase(),
    };
    page.family("apiserver_request_total", "counter", "Requests answered.");
    for (Series { verb, code, resource }, count) in &counts.requests {
        let (group, plural) = resource.as_ref().map_or(("", ""), |resource| (resource.group(), resource.plural()));
        page.sample(
            "",
            &[("code", &code.to_string()), ("group", group), ("resource", plural), ("verb", &label(verb))],
            count,
        );
    }
    page.family("apiserver_request_duration_seconds", "histogram", "Time until the reply began.");
    for (verb, (buckets, total)) in &counts.durations {
        let (verb, mut count) = (label(verb), 0);
        for (bound, within) in BUCKET_SECONDS.iter().zip(buckets) {
            count += within;
            let bound = if bound.is_finite() { bound.to_string() } else { "+Inf".into() };
            page.sample("_bucket", &[("verb", &verb), ("le", &bound)], count);
        }
        page.sample("_sum", &[("verb", &verb)], total.as_secs_f64());
        page.sample("_count", &[("verb", &verb)], count);
    }
}

fn resident_bytes() -> Option<usize> {
    let pages: usize = std::fs::read_to_string("/proc/self/statm").ok()?.split(' ').nth(1)?.parse().ok()?;
    Some(pages * rustix::param::page_size())
}
