use std::sync::Arc;

use muster_model::{Object, Text, Time};
use muster_node::simulated::Fleet;
use muster_placement::usage::{Reading, UsageSource};
use muster_remote::Roster;

/// The usage of the simulated nodes and of the real ones.
#[derive(Default)]
pub struct Nodes {
    pub simulated: Fleet,
    pub real: Arc<Roster>,
}

impl UsageSource for Nodes {
    fn containers(&self, pod: &Object, now: Time) -> Vec<(Text, Reading)> {
        let real = self.real.containers(pod, now).into_iter();
        real.chain(self.simulated.containers(pod, now)).collect()
    }

    fn node(&self, name: &str, now: Time) -> Option<Reading> {
        self.real.node(name, now)
    }
}
