//! The real nodes as a server knows them, its own and the joined ones: their streams, usage and confirmations.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::{FutureExt, TryFutureExt};
use muster_cluster::Cluster;
use muster_model::{ApiError, Condition, Object, Ref, Resource, Revision, State, Text, Time};
use muster_placement::usage::{Reading, UsageSource};
use muster_server::Link;
use muster_streams::{Duplex, LogOptions, Opened, PodStreams, Process, Reader, Stdio};
use parking_lot::Mutex;
use serde::Deserialize;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::timeout;

use super::KEY_ANNOTATION;
use crate::relay;
use crate::wire::{Down, Stream, Target, Usage, hear_answer, unavailable};

/// How long a node that does not confirm is waited for.
pub const SILENT_NODE_WAIT: Duration = Duration::from_secs(2);
const CALL_BACK_WAIT: Duration = Duration::from_secs(15);
const USAGE_KEEPS: Duration = Duration::from_secs(30);
const MOST_ORDERS: usize = 256;
const MOST_REASONS: usize = 512;
const LONGEST_REASON: usize = 128;

/// What the server asks of the node in its own process.
pub trait LocalNode: Send + Sync {
    fn name(&self) -> &Text;
    fn settle(&self, revision: Revision) -> BoxFuture<'_, bool>;
    fn streams(&self) -> Arc<dyn PodStreams>;
    fn usage(&self) -> Arc<dyn UsageSource>;
}

/// It outlives a server's terms, since the controllers of each term ask it for usage.
#[derive(Default)]
pub struct Roster {
    local: OnceLock<Weak<dyn LocalNode>>,
    members: Mutex<BTreeMap<Text, Arc<Member>>>,
    /// Raised for each pod that leaves. A node confirms a number, and with it all lower ones.
    fence: watch::Sender<u64>,
    /// The streams that wait for their node's call, by node and number.
    calls: Mutex<BTreeMap<(Text, u64), oneshot::Sender<Link>>>,
    calls_made: AtomicU64,
    reasons: Mutex<BTreeSet<&'static str>>,
}

#[derive(Default)]
pub(super) struct Member {
    orders: Mutex<Option<mpsc::Sender<Down>>>,
    confirmed: watch::Sender<u64>,
    usage: Mutex<(Time, Usage)>,
}

impl Member {
    pub fn confirm(&self, number: u64) {
        self.confirmed.send_modify(|confirmed| *confirmed = number.max(*confirmed));
    }

    pub fn measured(&self, usage: Usage, now: Time) {
        *self.usage.lock() = (now, usage);
    }

    fn link(&self) -> Option<mpsc::Sender<Down>> {
        self.orders.lock().clone().filter(|orders| !orders.is_closed())
    }

    /// Gives `read` the usage, if that is recent, and what dates a reading of it.
    fn read<T>(&self, now: Time, read: impl FnOnce(&Usage, &dyn Fn(Reading) -> Reading) -> Option<T>) -> Option<T> {
        let (taken, usage) = &*self.usage.lock();
        let age = Some(now.since(*taken)).filter(|age| *age < USAGE_KEEPS)?;
        read(usage, &|reading| Reading { age, ..reading })
    }
}

impl Roster {
    /// The node that runs in this process, straight on the store.
    pub fn set_local(&self, node: &Arc<impl LocalNode + 'static>) {
        self.local.get_or_init(|| Arc::downgrade(node) as _);
    }

    fn local(&self) -> Option<Arc<dyn LocalNode>> {
        self.local.get()?.upgrade()
    }

    fn member(&self, node: &str) -> Option<Arc<Member>> {
        self.members.lock().get(node).cloned()
    }

    /// Makes this the node's one link. Gives what it is to be sent, and the numbers that it is to confirm.
    pub(super) fn enlist(
        &self,
        node: &Ref,
        state: &State,
    ) -> (Arc<Member>, mpsc::Receiver<Down>, watch::Receiver<u64>) {
        let mut members = self.members.lock();
        members.retain(|name, _| state.find(Resource::Nodes, "", name).is_some());
        let member = members.entry(node.key.name.clone()).or_default().clone();
        let ((sender, orders), mut fences) = (mpsc::channel(MOST_ORDERS), self.fence.subscribe());
        *member.orders.lock() = Some(sender);
        fences.mark_changed();
        (member, orders, fences)
    }

    /// An event's reason is a constant, so each is kept for good.
    pub(super) fn reason(&self, reason: &str) -> Option<&'static str> {
        let mut known = self.reasons.lock();
        if !known.contains(reason) && known.len() < MOST_REASONS && reason.len() <= LONGEST_REASON {
            known.insert(reason.to_owned().leak());
        }
        known.get(reason).copied()
    }

    /// Resolves once every node but the pod's own sends it nothing new. That takes a message to and from each node,
    /// which pods that leave together share, and no write.
    pub async fn withdraw(&self, cluster: &Cluster, pod: &Ref) {
        let local = self.local();
        let joined = self.awaited(&cluster.state(), [&pod.node, local.as_ref().map_or(&pod.node, |own| own.name())]);
        let local = local.filter(|local| *local.name() != pod.node);
        if local.is_none() && joined.is_empty() {
            return;
        }
        let confirmed = async {
            let (mut state, mut slices) = cluster.follow(&[Resource::EndpointSlices]);
            while is_offered(&state, pod) {
                state = slices.next().await?.state;
            }
            let mut number = 0;
            self.fence.send_modify(|fence| (*fence, number) = (*fence + 1, *fence + 1));
            if let Some(local) = local {
                let slices = state.in_namespace(Resource::EndpointSlices, pod.namespace());
                local.settle(slices.chain([pod]).map(|object| object.meta.resource_version).max()?).await;
            }
            for member in joined {
                member.confirmed.subscribe().wait_for(|confirmed| *confirmed >= number).await.ok()?;
            }
            Some(())
        };
        timeout(SILENT_NODE_WAIT, confirmed).await.ok();
    }

    /// A node without a link counts until it is known to be down. The local node may once have been a joined one.
    fn awaited(&self, state: &State, except: [&Text; 2]) -> Vec<Arc<Member>> {
        let joined = state.all(Resource::Nodes).filter(|node| node.meta.annotations.get(KEY_ANNOTATION).is_some());
        let awaited = joined.filter(|node| !except.contains(&&node.key.name)).filter_map(|node| {
            let member = self.members.lock().entry(node.key.name.clone()).or_default().clone();
            (member.link().is_some() || is_ready(node)).then_some(member)
        });
        awaited.collect()
    }

    pub(super) fn take_call(&self, node: &Ref, id: u64, link: Link) {
        if let Some(caller) = self.calls.lock().remove(&(node.key.name.clone(), id)) {
            caller.send(link).ok();
        }
    }

    async fn open(&self, pod: Ref, stream: Stream) -> Result<Link, ApiError> {
        let node = &pod.node;
        let orders = self.member(node).and_then(|member| member.link());
        let orders = orders
            .ok_or_else(|| ApiError::bad_request(format!("node {node} is not connected, or runs no containers")))?;
        let (id, (caller, called)) = (self.calls_made.fetch_add(1, Ordering::Relaxed), oneshot::channel());
        {
            let mut calls = self.calls.lock();
            calls.retain(|_, caller| !caller.is_closed());
            calls.insert((node.clone(), id), caller);
        }
        let call = async move {
            orders.send(Down::Open(id, Target::of(&pod), stream)).await.ok()?;
            drop(orders);
            called.await.ok()
        };
        let link = timeout(CALL_BACK_WAIT, call).await.ok().flatten();
        let mut link = link.ok_or_else(|| unavailable("the pod's node does not answer"))?;
        hear_answer::<()>(&mut link).await.map(|()| link)
    }

    fn local_streams(&self, pod: &Object) -> Option<Arc<dyn PodStreams>> {
        self.local().filter(|local| *local.name() == pod.node).map(|local| local.streams())
    }
}

impl PodStreams for Roster {
    fn logs(&self, pod: Ref, options: LogOptions) -> Opened<'_, Reader> {
        match self.local_streams(&pod) {
            Some(local) => async move { local.logs(pod, options).await }.boxed(),
            None => self.open(pod, Stream::Logs(options)).map_ok(|link| Box::pin(link) as Reader).boxed(),
        }
    }

    fn exec(&self, pod: Ref, container: Text, command: Vec<String>, stdio: Stdio) -> Opened<'_, Process> {
        match self.local_streams(&pod) {
            Some(local) => async move { local.exec(pod, container, command, stdio).await }.boxed(),
            None => {
                let opened = self.open(pod, Stream::Exec { container, command, stdio });
                opened.map_ok(move |link| relay::process(link, stdio)).boxed()
            }
        }
    }

    fn attach(&self, pod: Ref, container: Text, stdio: Stdio) -> Opened<'_, Process> {
        match self.local_streams(&pod) {
            Some(local) => async move { local.attach(pod, container, stdio).await }.boxed(),
            None => self
                .open(pod, Stream::Attach { container, stdio })
                .map_ok(move |link| relay::process(link, stdio))
                .boxed(),
        }
    }

    fn port_forward(&self, pod: Ref, port: u16) -> Opened<'_, Duplex> {
        let duplex = |(reader, writer)| Duplex { reader: Box::pin(reader), writer: Box::pin(writer) };
        match self.local_streams(&pod) {
            Some(local) => async move { local.port_forward(pod, port).await }.boxed(),
            None => self.open(pod, Stream::Port(port)).map_ok(tokio::io::split).map_ok(duplex).boxed(),
        }
    }
}

impl UsageSource for Roster {
    fn containers(&self, pod: &Object, now: Time) -> Vec<(Text, Reading)> {
        let Some(member) = self.member(&pod.node) else {
            return self.local().map(|local| local.usage().containers(pod, now)).unwrap_or_default();
        };
        let readings = member.read(now, |usage, dated| {
            Some(usage.pods.get(&pod.meta.uid)?.iter().map(|(name, reading)| (name.clone(), dated(*reading))).collect())
        });
        readings.unwrap_or_default()
    }

    fn node(&self, name: &str, now: Time) -> Option<Reading> {
        match self.member(name) {
            Some(member) => member.read(now, |usage, dated| usage.node.map(dated)),
            None => self.local()?.usage().node(name, now),
        }
    }
}

/// Whether a slice still offers the pod for new connections.
fn is_offered(state: &State, pod: &Object) -> bool {
    #[derive(Default, Deserialize)]
    #[serde(default)]
    struct Slice {
        endpoints: Option<Vec<Endpoint>>,
    }
    #[derive(Default, Deserialize)]
    #[serde(default, rename_all = "camelCase")]
    struct Endpoint {
        target_ref: Reference,
        conditions: Conditions,
    }
    #[derive(Default, Deserialize)]
    #[serde(default)]
    struct Reference {
        uid: Text,
    }
    #[derive(Default, Deserialize)]
    #[serde(default)]
    struct Conditions {
        ready: Option<bool>,
        terminating: bool,
    }
    let slices = state.in_namespace(Resource::EndpointSlices, pod.namespace());
    slices.flat_map(|slice| slice.view::<Slice>().endpoints.iter().flatten()).any(|endpoint| {
        endpoint.target_ref.uid == pod.meta.uid
            && endpoint.conditions.ready != Some(false)
            && !endpoint.conditions.terminating
    })
}

fn is_ready(node: &Object) -> bool {
    let conditions = Vec::<Condition>::deserialize(&node.to_value()["status"]["conditions"]).unwrap_or_default();
    Condition::find(&conditions, "Ready").is_some_and(Condition::holds)
}
