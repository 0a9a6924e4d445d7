//! What the nodes that route traffic have applied and counted.

use std::collections::{BTreeMap, BTreeSet};

use muster_model::{Change, Condition, Object, Resource, Text};
use muster_services::BALANCER_LABEL;
use muster_services::split::{self, Counts, Report};
use serde::Deserialize;

#[derive(Default)]
pub struct Nodes {
    /// A node that is not ready cannot answer, and must not hold a release for ever.
    routing: BTreeSet<Text>,
    reports: BTreeMap<Text, Report>,
}

fn routes(node: &Object) -> bool {
    #[derive(Default, Deserialize)]
    #[serde(default)]
    struct Status {
        conditions: Vec<Condition>,
    }
    node.meta.labels.get(BALANCER_LABEL) == Some("true")
        && Condition::find(&node.parse_status::<Status>().conditions, "Ready").is_some_and(Condition::holds)
}

impl Nodes {
    /// Tells whether the change matters to a policy that waits for nodes or counts.
    pub fn notice(&mut self, change: &Change) -> bool {
        let name = &change.key().name;
        if *change.resource() == Resource::Nodes {
            return match change.after().is_some_and(|node| routes(node)) {
                true => self.routing.insert(name.clone()),
                false => self.routing.remove(name),
            };
        }
        let Some(node) = split::lease_node(change.key()) else { return false };
        match change.after() {
            Some(lease) => self.reports.insert(node.into(), split::report_of(lease)),
            None => self.reports.remove(node),
        };
        true
    }

    /// A node that does not have this serial in force.
    pub fn laggard(&self, policy: &Object, serial: i64) -> Option<&Text> {
        let applied = |node: &Text| Some(self.reports.get(node)?.get(&policy.meta.uid)?.serial);
        self.routing.iter().find(|node| applied(node) != Some(serial))
    }

    pub fn counts(&self, policy: &Object, serial: i64) -> BTreeMap<Text, Counts> {
        let mut sums = BTreeMap::<Text, Counts>::new();
        let applied = self.reports.values().filter_map(|report| report.get(&policy.meta.uid));
        for (hash, counts) in applied.filter(|applied| applied.serial == serial).flat_map(|applied| &applied.counts) {
            sums.entry(hash.clone()).or_default().merge(counts);
        }
        sums
    }
}
