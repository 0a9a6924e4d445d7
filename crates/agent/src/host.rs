//! What the node's tasks share.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::SystemTime;

use anyhow::Result;
use muster_model::{Behaviour, Labels, Object, State, Text, Time};
use muster_network::Network;
use muster_node::{Context, Room};
use muster_placement::usage::{Reading, UsageSource};
use muster_runtime::{Events, Runtime};
use muster_services::ServiceIndex;
use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::machine::{self, Machine};
use crate::pod::Pod;
use crate::{ControlPlane, Settings};

pub struct Host {
    pub machine: Machine,
    pub labels: Labels,
    pub ip: Text,
    pub data_dir: PathBuf,
    pub behaviour: Behaviour,
    /// The node is going down, so each pod is stopped as soon as it is taken over.
    pub closing: bool,
    pub control: Arc<dyn ControlPlane>,
    pub runtime: Runtime,
    pub network: Network,
    pub services: Mutex<ServiceIndex>,
    pub room: Mutex<Room>,
    /// By uid, which is also the id of a pod's sandbox.
    pub pods: Mutex<BTreeMap<Text, Arc<Pod>>>,
    /// The Node object, or a persistent volume of this node, may need a write.
    pub needs_upkeep: Notify,
}

pub fn now() -> Time {
    SystemTime::now().into()
}

impl Host {
    pub async fn open(
        settings: Settings,
        control: Arc<dyn ControlPlane>,
        state: &State,
        closing: bool,
    ) -> Result<(Arc<Self>, Events)> {
        let Settings { data_dir, mirrors, name, labels, address } = settings;
        let behaviour = Behaviour::MUSTER;
        let machine = Machine::read(&data_dir, name)?;
        let recorder = control.clone();
        let report = Box::new(move |event| recorder.record(event));
        let network = muster_network::Settings {
            data_dir: data_dir.clone(),
            node_name: machine.name.clone(),
            address,
            behaviour,
            report,
        };
        // The network holds a socket for each node port.
        muster_runtime::raise_file_limit();
        let network = Network::start(network, state)?;
        let opened = Runtime::open(muster_runtime::Settings { data_dir: data_dir.clone(), mirrors, executable: None });
        let (runtime, events) = match opened.await {
            Err(error) if network.attached().is_empty() => {
                drop(network);
                muster_network::tear_down(&data_dir)?;
                return Err(error.into());
            }
            opened => opened?,
        };
        let host = Self {
            machine,
            labels,
            ip: network.node_address().to_string().into(),
            data_dir,
            behaviour,
            closing,
            control,
            runtime,
            network,
            services: Mutex::new(ServiceIndex::new(state)),
            room: Mutex::default(),
            pods: Mutex::default(),
            needs_upkeep: Notify::new(),
        };
        Ok((Arc::new(host), events))
    }

    pub fn context(&self) -> Context<'_> {
        Context { now: now(), behaviour: &self.behaviour, host_ip: &self.ip }
    }

    pub fn pod(&self, uid: &str) -> Option<Arc<Pod>> {
        self.pods.lock().get(uid).cloned()
    }

    pub fn all_pods(&self) -> Vec<Arc<Pod>> {
        self.pods.lock().values().cloned().collect()
    }

    /// Where the folders of provisioned persistent volumes are.
    pub fn volumes_path(&self) -> PathBuf {
        self.data_dir.join("volumes")
    }
}

impl UsageSource for Host {
    fn containers(&self, pod: &Object, _now: Time) -> Vec<(Text, Reading)> {
        self.pod(&pod.meta.uid).map(|pod| pod.readings()).unwrap_or_default()
    }

    fn node(&self, name: &str, _now: Time) -> Option<Reading> {
        (name == self.machine.name).then(machine::reading)?
    }
}
