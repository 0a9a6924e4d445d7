//! Follows the cluster and the runtime, and passes on to each pod what concerns it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use futures_util::StreamExt;
use muster_model::pod::Health;
use muster_model::{Change, ChangeKind, Key, Ref, Resource, State, Text};
use muster_network::Network;
use muster_node::Room;
use muster_runtime::{Event, Events, Sandbox};
use muster_services::ServiceIndex;
use tokio::task::JoinSet;

use crate::control::Changes;
use crate::folders;
use crate::host::{Host, now};
use crate::pod::{Pod, remove_sandbox};

const RETRY: Duration = Duration::from_secs(1);

pub fn followed() -> Vec<Resource> {
    use Resource::*;
    let own = [Pods, Services, Nodes, ConfigMaps, Secrets, ServiceAccounts, PersistentVolumeClaims, PersistentVolumes];
    BTreeSet::from_iter(own.into_iter().chain(Network::FOLLOWS.iter().cloned())).into_iter().collect()
}

pub struct Dispatcher {
    host: Arc<Host>,
    /// Each gives the uid of its pod when nothing of that is left.
    workers: JoinSet<Text>,
    /// Objects, each with the uid of a pod that refers to it.
    references: BTreeSet<(Key, Text)>,
}

/// The pods and their host hold each other, and would keep the network's thread at work.
impl Drop for Dispatcher {
    fn drop(&mut self) {
        self.host.pods.lock().clear();
    }
}

impl Dispatcher {
    pub fn new(host: Arc<Host>) -> Self {
        Self { host, workers: JoinSet::new(), references: BTreeSet::new() }
    }

    /// Starts afresh from what the cluster wants and what the runtime holds, and removes what belongs to no pod.
    pub async fn take_over(&mut self, state: &State) -> Result<()> {
        self.workers.shutdown().await;
        self.references.clear();
        let host = self.host.clone();
        let listed = host.runtime.list().await?.into_iter();
        let mut sandboxes: BTreeMap<Text, Sandbox> =
            listed.map(|sandbox| (sandbox.id.as_str().into(), sandbox)).collect();
        let mut addresses: BTreeMap<Text, _> = host.network.attached().into_iter().collect();
        *host.room.lock() = Room::default();
        let mut pods = Vec::new();
        for object in state.pods_on(&host.machine.name) {
            let sandbox = sandboxes.remove(&object.meta.uid);
            let address = sandbox.as_ref().filter(|own| own.alive).and_then(|_| addresses.remove(&object.meta.uid));
            pods.push(Pod::recover(&host, object, sandbox, address).await);
        }
        addresses.keys().for_each(|uid| host.network.detach(uid));
        host.pods.lock().clear();
        pods.into_iter().for_each(|pod| self.employ(pod));
        for uid in sandboxes.into_keys() {
            let host = host.clone();
            self.workers.spawn(async move { remove_sandbox(&host, uid).await });
        }
        Ok(())
    }

    fn employ(&mut self, pod: Arc<Pod>) {
        self.references.extend(pod.references.iter().map(|key| (key.clone(), pod.uid.clone())));
        self.host.pods.lock().insert(pod.uid.clone(), pod.clone());
        self.workers.spawn(pod.work());
    }

    pub async fn run(mut self, mut state: State, mut changes: Changes, mut events: Events) {
        loop {
            tokio::select! {
                batch = changes.next() => match batch {
                    Some((batch, after)) => {
                        self.host.network.observe(&after, &batch);
                        batch.iter().for_each(|change| self.notice(change));
                        state = after;
                    }
                    None => {
                        (state, changes) = self.host.control.follow(&followed());
                        self.catch_up(&state);
                    }
                },
                event = events.next() => match event {
                    Event::Exited(id, exit) => {
                        if let Some(pod) = self.host.pod(&id.sandbox) {
                            pod.exited(&id, exit);
                        }
                    }
                    Event::Reset => self.start_over(&state).await,
                },
                Some(ended) = self.workers.join_next() => match ended {
                    Ok(uid) => self.forget(uid),
                    Err(error) => {
                        tracing::error!("a pod's task failed, so all pods are taken over anew: {error}");
                        tokio::time::sleep(RETRY).await;
                        self.start_over(&state).await;
                    }
                },
            }
        }
    }

    async fn start_over(&mut self, state: &State) {
        while let Err(error) = self.take_over(state).await {
            tracing::warn!("cannot list the node's containers: {error:#}");
            tokio::time::sleep(RETRY).await;
        }
    }

    fn forget(&mut self, uid: Text) {
        let Some(pod) = self.host.pods.lock().remove(&uid) else { return };
        self.host.room.lock().free(&pod.object());
        for key in &pod.references {
            self.references.remove(&(key.clone(), uid.clone()));
        }
    }

    fn notice(&mut self, change: &Change) {
        let (object, node) = (&change.object, &self.host.machine.name);
        match change.resource() {
            Resource::Pods if object.node == *node => self.notice_pod(object, change.kind == ChangeKind::Deleted),
            Resource::Services => self.host.services.lock().notice(change),
            Resource::Nodes if object.name() == node => self.host.needs_upkeep.notify_one(),
            Resource::PersistentVolumes if folders::awaits_reclaim(object, node) => self.host.needs_upkeep.notify_one(),
            _ => {
                let from = self.references.range((object.key.clone(), Text::default())..);
                let users = from.take_while(|(key, _)| *key == object.key).filter_map(|(_, uid)| self.host.pod(uid));
                users.for_each(|pod| pod.reference_changed());
            }
        }
    }

    fn notice_pod(&mut self, object: &Ref, removed: bool) {
        // The scheduler hands the room on from this moment.
        if removed || Health::of(object).has_ended() {
            self.host.room.lock().free(object);
        }
        match self.host.pod(&object.meta.uid) {
            Some(pod) if removed => pod.tell(|lifecycle| lifecycle.remove(now())),
            Some(pod) => pod.observe(object),
            None if removed => {}
            None => self.employ(Pod::new(&self.host, object)),
        }
    }

    /// After a gap in the changes, anything may have happened.
    fn catch_up(&mut self, state: &State) {
        self.host.network.resync(state);
        *self.host.services.lock() = ServiceIndex::new(state);
        self.host.needs_upkeep.notify_one();
        for pod in self.host.all_pods() {
            let object = pod.object();
            match state.get(&object.key).filter(|stored| stored.meta.uid == pod.uid) {
                Some(_) => pod.reference_changed(),
                None => self.notice_pod(&object, true),
            }
        }
        for object in state.pods_on(&self.host.machine.name) {
            self.notice_pod(object, false);
        }
    }
}
