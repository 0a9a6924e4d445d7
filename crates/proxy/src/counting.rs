//! Counts the requests of each revision while a rollout splits traffic.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use http::HeaderMap;
use muster_model::Text;
use muster_services::split::{Applied, Counts};
use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::pace::Pace;

/// The gRPC statuses that blame the server: unknown, deadline exceeded, unimplemented, internal, unavailable, data loss.
const GRPC_FAULTS: [&str; 6] = ["2", "4", "12", "13", "14", "15"];
/// A client that gives up after this long has had no answer. One that leaves sooner may have changed its mind.
const FAIR_WAIT: Duration = Duration::from_secs(1);

/// For one serial of one policy.
pub struct Counter {
    pub serial: i64,
    counts: Mutex<BTreeMap<Text, Counts>>,
    has_news: AtomicBool,
    news: Arc<Notify>,
}

impl Counter {
    pub fn new(serial: i64, news: Arc<Notify>) -> Self {
        Self { serial, counts: Mutex::default(), has_news: false.into(), news }
    }

    pub fn read(&self) -> Applied {
        self.has_news.store(false, Ordering::SeqCst);
        Applied { serial: self.serial, counts: self.counts.lock().clone() }
    }
}

/// One request. It counts when it is dropped, so one that the client gives up on still shows as slow. What a slow or
/// broken client causes does not count: anyone could abort a release with it.
pub struct Tally {
    counter: Option<Arc<Counter>>,
    hash: Text,
    pace: Rc<Pace>,
    began: Instant,
    latency: Option<Duration>,
    is_error: bool,
}

impl Tally {
    pub fn begin(counter: Arc<Counter>, hash: Text, pace: Rc<Pace>) -> Box<Self> {
        Box::new(Self { counter: Some(counter), hash, pace, began: Instant::now(), latency: None, is_error: false })
    }

    /// The request never reached the pod, through no fault of the pod's.
    pub fn cancel(&mut self) {
        self.counter = None;
    }

    /// The pod could not be reached, or broke off.
    pub fn see_failure(&mut self) {
        self.is_error |= !self.pace.is_broken();
    }

    fn stop_clock(&mut self) -> Duration {
        *self.latency.get_or_insert_with(|| {
            self.counter.take_if(|_| self.pace.is_client_at_fault());
            self.pace.heard_at().map_or(self.began, |heard| heard.max(self.began)).elapsed()
        })
    }

    pub fn see_head<B>(&mut self, response: &http::Response<B>) {
        self.stop_clock();
        self.is_error = response.status().is_server_error();
        self.see_fields(response.headers());
    }

    pub fn see_fields(&mut self, fields: &HeaderMap) {
        self.is_error |=
            fields.get("grpc-status").is_some_and(|status| GRPC_FAULTS.iter().any(|fault| status == fault));
    }
}

impl Drop for Tally {
    fn drop(&mut self) {
        let (has_head, latency) = (self.latency.is_some(), self.stop_clock());
        let was_left_waiting = self.pace.is_overdue.get() || (latency >= FAIR_WAIT && !self.pace.awaits_body());
        let is_error = self.is_error || (!has_head && was_left_waiting);
        let Some(counter) = &self.counter else { return };
        match counter.counts.lock().entry(self.hash.clone()).or_default() {
            counts if has_head || is_error => counts.record(latency, is_error),
            // It is no success, or a pod that hangs would pass the check of errors.
            counts => counts.latency.record(latency),
        }
        if !counter.has_news.swap(true, Ordering::SeqCst) {
            counter.news.notify_one();
        }
    }
}
