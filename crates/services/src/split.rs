//! How a RolloutPolicy asks for a split of traffic, and how each node reports what it applied and counted.

use std::collections::BTreeMap;
use std::time::Duration;

use muster_model::well_known::NODE_LEASE_NAMESPACE;
use muster_model::{Key, Object, Resource, Text};
use serde::{Deserialize, Serialize};

/// The annotation of a node's traffic Lease that holds its [`Report`].
pub const REPORT_ANNOTATION: &str = "muster.dev/traffic";
const LEASE_SUFFIX: &str = ".traffic";
/// Each doubling of a latency has 2⁴ buckets.
const BUCKET_BITS: u32 = 4;

/// A RolloutPolicy's `status.routing`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Routing {
    /// Changes whenever the split does, or the counts should start again.
    pub serial: i64,
    pub services: Vec<Split>,
}

/// The Service sends traffic only to ready pods of these hashes. A group without one gives its share to the others.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Split {
    /// A Service in the policy's namespace.
    pub name: Text,
    pub groups: Vec<Group>,
    #[serde(rename = "match", skip_serializing_if = "Option::is_none")]
    pub matched: Option<Match>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Group {
    pub pod_template_hash: Text,
    /// A share of the sum of weights. A group of weight 0 gets traffic only while no other has a ready pod.
    pub weight: u32,
}

/// Requests with this header or cookie go to one hash, whatever the weights.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Match {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub header: Option<Pair>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cookie: Option<Pair>,
    pub pod_template_hash: Text,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Pair {
    pub name: Text,
    pub value: Text,
}

impl Routing {
    pub fn of(policy: &Object) -> Option<&Self> {
        #[derive(Default, Deserialize)]
        #[serde(default)]
        struct Policy {
            status: Status,
        }
        #[derive(Default, Deserialize)]
        #[serde(default)]
        struct Status {
            routing: Option<Routing>,
        }
        policy.view::<Policy>().status.routing.as_ref()
    }
}

/// What one node says, by the uid of each policy that has a routing.
pub type Report = BTreeMap<Text, Applied>;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Applied {
    /// In force in both the node's rules and its proxy.
    pub serial: i64,
    /// By pod-template-hash, since that serial, over all of the policy's Services.
    pub counts: BTreeMap<Text, Counts>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Counts {
    pub requests: u64,
    /// Answers of 500 and above, gRPC statuses that blame the server, and requests that the pod dropped.
    pub errors: u64,
    /// The time until the head of each answer, or until the client left.
    pub latency: Histogram,
}

impl Counts {
    pub fn record(&mut self, latency: Duration, is_error: bool) {
        self.requests += 1;
        self.errors += u64::from(is_error);
        self.latency.record(latency);
    }

    pub fn merge(&mut self, other: &Self) {
        self.requests = self.requests.saturating_add(other.requests);
        self.errors = self.errors.saturating_add(other.errors);
        self.latency.merge(&other.latency);
    }
}

/// How many latencies were at most each number of microseconds, and above the bucket before.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Histogram(BTreeMap<u32, u64>);

impl Histogram {
    /// Keeps the five leading bits and rounds the rest up, so at most 1/16 is added: 1,000 µs is 0b11111_01000, and
    /// counts as 0b11111_11111, or 1,023 µs.
    pub fn record(&mut self, latency: Duration) {
        let micros = u32::try_from(latency.as_micros()).unwrap_or(u32::MAX);
        let rest = micros.max(1).ilog2().saturating_sub(BUCKET_BITS);
        *self.0.entry(micros | ((1 << rest) - 1)).or_default() += 1;
    }

    pub fn merge(&mut self, other: &Self) {
        for (bucket, count) in &other.0 {
            let own = self.0.entry(*bucket).or_default();
            *own = own.saturating_add(*count);
        }
    }

    pub fn count(&self) -> u64 {
        self.0.values().fold(0, |sum, count| sum.saturating_add(*count))
    }

    /// `None` without data. Of 250 latencies the slowest 2 are left out, and the 248th counts.
    pub fn p99(&self) -> Option<Duration> {
        let mut left_out = self.count() / 100;
        let (micros, _) =
            self.0.iter().rfind(|(_, count)| left_out.checked_sub(**count).map(|rest| left_out = rest).is_none())?;
        Some(Duration::from_micros((*micros).into()))
    }
}

/// Where a node keeps its report.
pub fn lease_key(node: &str) -> Key {
    Key::new(Resource::Leases, NODE_LEASE_NAMESPACE, format!("{node}{LEASE_SUFFIX}"))
}

/// The node whose traffic Lease this is, if it is one.
pub fn lease_node(key: &Key) -> Option<&str> {
    key.name
        .strip_suffix(LEASE_SUFFIX)
        .filter(|_| key.resource == Resource::Leases && key.namespace == NODE_LEASE_NAMESPACE)
}

/// Empty if the Lease holds nothing readable.
pub fn report_of(lease: &Object) -> Report {
    lease.meta.annotations.get(REPORT_ANNOTATION).and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn p99_of_merged_histograms_is_at_most_a_sixteenth_above_the_true_one() {
        let mut rng = fastrand::Rng::with_seed(1);
        assert_eq!(Histogram::default().p99(), None);
        for size in 1..300 {
            let mut micros: Vec<u64> = (0..size).map(|_| rng.u64(..1 << 30) >> rng.u32(..30)).collect();
            let mut halves = [Histogram::default(), Histogram::default()];
            micros.iter().for_each(|one| halves[rng.usize(..2)].record(Duration::from_micros(*one)));
            let [mut whole, other] = halves;
            whole.merge(&serde_json::from_str(&serde_json::to_string(&other).unwrap()).unwrap());
            micros.sort();
            let (exact, found) = (micros[size - 1 - size / 100], whole.p99().unwrap().as_micros() as u64);
            assert!((exact..=exact + exact / 16).contains(&found), "{exact} {found}");
        }
    }
}
