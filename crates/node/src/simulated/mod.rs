//! Nodes whose containers are only a timetable. They run the real lifecycle, on the real clock or a virtual one.
//!
//! Every Node with the label [`LABEL`] is simulated. A [`Fleet`] stands for their machines, and outlives the
//! controllers that it hands out, as containers outlive muster.

mod conduct;
mod controller;
mod machine;
#[cfg(test)]
mod tests;

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use muster_model::well_known::{HOSTNAME_LABEL, ZONE_LABEL};
use muster_model::{Controller, Object, Text, Time};
use muster_placement::usage::{Reading, UsageSource};
use parking_lot::Mutex;
use serde_json::{Value, json};

pub use self::conduct::{Conduct, Launch};
use self::controller::SimulatedNodes;
use self::machine::SimulatedPod;
use crate::heartbeat;

pub const LABEL: &str = "muster.dev/simulated";

type Script = dyn Fn(&Launch) -> Conduct + Send + Sync;

/// Nothing may depend on its order, or a seed would not replay.
type ByUid<T> = HashMap<Text, Box<T>>;

/// Also gives back the table's room once most of it is empty.
fn forget<T>(pods: &mut ByUid<T>, uid: &Text) {
    pods.remove(uid);
    if pods.len() < pods.capacity() / 8 {
        pods.shrink_to_fit();
    }
}

#[derive(Clone)]
pub struct Fleet {
    script: Arc<Script>,
    machines: Arc<Mutex<Machines>>,
}

#[derive(Default)]
struct Machines {
    pods: ByUid<SimulatedPod>,
    silent: BTreeSet<Text>,
    addresses_given: u32,
}

#[derive(Clone, Copy, Debug)]
pub struct Settings {
    /// At the start, brings the nodes named `sim-0`, `sim-1` and so on to this number. `None` leaves Nodes to the caller.
    pub nodes: Option<usize>,
    /// Renews each node's Lease every 10 s. Only a cluster with the node lifecycle controller needs that.
    pub leases: bool,
}

/// Containers behave as their pod's `muster.dev/simulate-*` annotations say.
impl Default for Fleet {
    fn default() -> Self {
        Self::scripted(Conduct::annotated)
    }
}

impl Fleet {
    /// `script` is asked at each pull and each start of a container. It must not call the fleet.
    pub fn scripted(script: impl Fn(&Launch) -> Conduct + Send + Sync + 'static) -> Self {
        Self { script: Arc::new(script), machines: Arc::default() }
    }

    /// A new one takes over the running containers of the one before.
    pub fn controller(&self, settings: Settings) -> Box<dyn Controller> {
        Box::new(SimulatedNodes::new(self.clone(), settings))
    }

    /// A silent node writes nothing and acts on nothing, while its containers run on. It is back within 10 s.
    pub fn set_silent(&self, node: &str, silent: bool) {
        let nodes = &mut self.machines.lock().silent;
        match silent {
            true => nodes.insert(node.into()),
            false => nodes.remove(node),
        };
    }

    /// Whether every app container would answer a request, whatever the status says. One that got its stop signal
    /// would not.
    pub fn is_serving(&self, pod: &Object, now: Time) -> bool {
        self.machines.lock().pods.get(&pod.meta.uid).is_some_and(|own| own.is_serving(now))
    }

    /// Whether any container of the pod has a process. The pod may be gone from the API.
    pub fn is_running(&self, pod: &Object, now: Time) -> bool {
        self.machines.lock().pods.get(&pod.meta.uid).is_some_and(|own| own.readings(now).next().is_some())
    }
}

impl UsageSource for Fleet {
    fn containers(&self, pod: &Object, now: Time) -> Vec<(Text, Reading)> {
        self.machines.lock().pods.get(&pod.meta.uid).map(|own| own.readings(now).collect()).unwrap_or_default()
    }

    fn node(&self, _name: &str, _now: Time) -> Option<Reading> {
        None
    }
}

/// A Node to create, with 32 cores, 128 GiB and room for 110 pods. The controller makes it ready.
pub fn node(name: &str, zone: &str) -> Value {
    let size = json!({"cpu": "32", "memory": "128Gi", "ephemeral-storage": "1Ti", "pods": "110"});
    json!({
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": {
            LABEL: "true",
            HOSTNAME_LABEL: name,
            "kubernetes.io/os": "linux",
            "kubernetes.io/arch": "amd64",
            ZONE_LABEL: zone,
        }},
        "status": {
            "capacity": size,
            "allocatable": size,
            "nodeInfo": {"architecture": "amd64", "operatingSystem": "linux", "kubeletVersion": heartbeat::VERSION},
            "addresses": [
                {"type": "InternalIP", "address": machine::node_address(name)},
                {"type": "Hostname", "address": name},
            ],
        },
    })
}
