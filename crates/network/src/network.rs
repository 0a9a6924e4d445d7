//! The handle through which the node's agent drives the network.

use std::collections::BTreeSet;
use std::net::Ipv4Addr;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::sync::Arc;
use std::thread::JoinHandle;

use ipnet::Ipv4Net;
use muster_model::pod::Health;
use muster_model::{Behaviour, Change, Event, Ref, Resource, Revision, State, Text};
use muster_services::addresses::{FIRST_SHARE, GATEWAY, POD_RANGE};
use muster_services::pod_ranges;
use parking_lot::Mutex;
use rustix::net::netlink::{NETFILTER, SOCK_DIAG};
use tokio::sync::{oneshot, watch};
use tokio::task::{JoinSet, spawn_blocking};

use crate::attached::{Directory, SharedSockets};
use crate::error::{Context, Error, Result};
use crate::host::{self, Uplink};
use crate::inbox::{Command, Inbox};
use crate::kernel::netlink::Socket;
use crate::kernel::nftables::Deletions;
use crate::links::Links;
use crate::overlay::Overlay;
use crate::resident::Feed;
use crate::rules::Rules;
use crate::sockets::{Connection, Handshakes, Sockets, await_packets_in_flight};
use crate::worker::Worker;

pub struct Settings {
    pub data_dir: PathBuf,
    pub node_name: Text,
    /// Which of the machine's addresses the node has, if not that of the default route.
    pub address: Option<Ipv4Addr>,
    pub behaviour: Behaviour,
    /// Takes warnings about Services and pods.
    pub report: Box<dyn Fn(Event) + Send>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Withdrawal {
    /// No Service sends the pod anything new.
    Complete,
    /// Some Service has nowhere else to send, so the pod keeps its traffic.
    LastEndpoint,
}

/// Dropping the last clone ends the thread and leaves the kernel as it is, so traffic goes on.
#[derive(Clone)]
pub struct Network(Arc<Shared>);

struct Shared {
    node_address: Ipv4Addr,
    share: Ipv4Net,
    inbox: Arc<Inbox>,
    feed: Feed,
    observed: watch::Sender<Revision>,
    directory: Directory,
    host_sockets: SharedSockets,
    handshakes: Mutex<Handshakes>,
    worker: Option<JoinHandle<()>>,
    _tasks: JoinSet<()>,
}

impl Drop for Shared {
    fn drop(&mut self) {
        self.inbox.close();
        self.worker.take().map(JoinHandle::join);
    }
}

impl Network {
    /// The resources whose changes [`Self::observe`] needs.
    pub const FOLLOWS: &[Resource] = &[
        Resource::Services,
        Resource::EndpointSlices,
        Resource::Pods,
        Resource::Namespaces,
        Resource::Nodes,
        Resource::NetworkPolicies,
        Resource::RolloutPolicies,
        Resource::GatewayClasses,
        Resource::Gateways,
        Resource::HttpRoutes,
        Resource::ReferenceGrants,
        Resource::IngressClasses,
        Resource::Ingresses,
        Resource::Secrets,
    ];

    /// Takes over what an earlier run left, without disturbing its traffic. Afterwards the gateway's address can be
    /// bound. It blocks for a few milliseconds, and must be called inside a tokio runtime.
    pub fn start(settings: Settings, state: &State) -> Result<Self> {
        let mut rules = host::open_rules(&settings.data_dir)?;
        let mut routing = host::open_routing()?;
        let uplink = host::survey(&mut rules, &mut routing, settings.address)?;
        let is_first = !rules.exist().doing("read the nftables rules")?;
        let data_dir = settings.data_dir.clone();
        Self::launch(settings, state, rules, routing, uplink).inspect_err(|_| {
            if is_first && let Err(error) = host::tear_down(&data_dir) {
                tracing::debug!("{error}");
            }
        })
    }

    fn launch(settings: Settings, state: &State, rules: Rules, mut routing: Socket, uplink: Uplink) -> Result<Self> {
        let diag = Socket::open(Some(SOCK_DIAG)).doing("read sockets")?;
        let conntrack = Socket::open(Some(NETFILTER)).doing("talk to netfilter")?;
        let folder = host::folder(&settings.data_dir)?;
        host::prepare(&mut routing, &folder)?;
        let share =
            pod_ranges::choose(state, &settings.node_name, Some(FIRST_SHARE)).ok_or(Error::NoAddress(POD_RANGE))?;
        let reported = state.pods_on(&settings.node_name).filter_map(|pod| Health::of(pod).ip.parse().ok());
        let highest = reported.filter(|address: &Ipv4Addr| share.contains(address)).max().unwrap_or(GATEWAY);
        let links = Links::new(routing, uplink.mtu, share, &folder, highest).doing("prepare for pod links")?;
        let overlay = Overlay::new(uplink, share).doing("talk to the kernel's routing")?;
        let feed = Feed::default();
        let mut worker = Worker::new(settings, state, uplink.address, rules, links, overlay, feed.clone());
        worker.take_over()?;

        let (inbox, directory) = (Arc::new(Inbox::default()), worker.attached.directory.clone());
        let mut tasks = JoinSet::new();
        tasks.spawn(feed.clone().deliver(folder));
        tasks.spawn(report_deletions(Deletions::subscribe().doing("watch the nftables rules")?, inbox.clone()));
        let work = inbox.clone();
        let thread = std::thread::Builder::new().name("network".into()).spawn(move || worker.run(&work));
        Ok(Self(Arc::new(Shared {
            node_address: uplink.address,
            share,
            inbox,
            feed,
            observed: watch::Sender::new(state.revision()),
            directory,
            host_sockets: Arc::new(Mutex::new(Sockets::new(diag, uplink.address))),
            handshakes: Mutex::new(Handshakes::new(conntrack)),
            worker: Some(thread.doing("start the network's thread")?),
            _tasks: tasks,
        })))
    }

    /// The address at which other machines reach this one; the gateway's if it has none.
    pub fn node_address(&self) -> Ipv4Addr {
        self.0.node_address
    }

    /// What the proxy has applied and counted; `None` until it has spoken.
    pub fn traffic(&self) -> watch::Receiver<Option<crate::TrafficStatus>> {
        self.0.feed.status.subscribe()
    }

    /// The addresses of this node's pods.
    pub fn share(&self) -> Ipv4Net {
        self.0.share
    }

    /// Never blocks. `state` is as of the last change.
    pub fn observe(&self, state: &State, changes: &[Change]) {
        self.0.inbox.tell(|news| {
            news.state = Some(state.clone());
            news.changes.extend(changes.iter().filter(|change| Self::FOLLOWS.contains(change.resource())).cloned());
        });
        self.0.observed.send_replace(state.revision());
    }

    /// For when changes were missed.
    pub fn resync(&self, state: &State) {
        self.0.inbox.tell(|news| (news.state, news.has_gap) = (Some(state.clone()), true));
        self.0.observed.send_replace(state.revision());
    }

    /// Whatever was written before this version of the pod, such as its policies or its replacement, comes first.
    async fn catch_up_with(&self, pod: &Ref) {
        self.reach(pod.meta.resource_version).await;
    }

    async fn reach(&self, revision: Revision) {
        self.0.observed.subscribe().wait_for(|observed| *observed >= revision).await.ok();
    }

    /// Resolves once no packet is sent by rules or proxy routes older than `revision`, which is that of an object that this follows.
    /// Gives false if the kernel has refused the newer ones.
    pub async fn settle(&self, revision: Revision) -> bool {
        self.reach(revision).await;
        let (done, answer) = oneshot::channel();
        self.0.inbox.ask(Command::Settle(done));
        let is_in_force = answer.await.is_ok();
        self.0.feed.confirmed().await;
        is_in_force && spawn_blocking(await_packets_in_flight).await.is_ok()
    }

    /// Gives the namespace its links, an address and a route. On return the pod's host ports and policies are in
    /// force. For a pod that is attached, as after a restart, it keeps the address and undoes a withdrawal.
    ///
    /// It waits until [`Self::observe`] has reached the pod's revision.
    pub async fn attach(&self, pod: &Ref, namespace: impl Into<Arc<OwnedFd>>) -> Result<Ipv4Addr> {
        let namespace = namespace.into();
        self.catch_up_with(pod).await;
        let (done, answer) = oneshot::channel();
        self.0.inbox.ask(Command::Attach { pod: pod.clone(), namespace, done });
        answer.await.unwrap_or(Err(Error::Stopped))
    }

    /// Returns at once; the link goes in the background.
    pub fn detach(&self, uid: &str) {
        self.0.inbox.ask(Command::Detach(uid.into()));
    }

    /// The uid and address of each pod, including those of an earlier run that still exist.
    pub fn attached(&self) -> Vec<(Text, Ipv4Addr)> {
        self.0.directory.lock().iter().map(|(uid, (address, _))| (uid.clone(), *address)).collect()
    }

    fn sockets(&self, uid: &str) -> Option<SharedSockets> {
        self.0.directory.lock().get(uid)?.1.clone()
    }

    /// The TCP ports on which the pod accepts connections to its address. A pod that is not attached has the host's.
    pub fn listening(&self, uid: &str) -> Result<BTreeSet<u16>> {
        let sockets = self.sockets(uid).unwrap_or_else(|| self.0.host_sockets.clone());
        sockets.lock().listening().doing("read the pod's listening sockets")
    }

    /// Takes a pod that is stopping for good out of the traffic, and resolves once the rules and the proxy say so.
    /// From then on [`Self::connections`] shows every connection that a Service has sent or will still deliver to it.
    pub async fn withdraw(&self, pod: &Ref) -> Withdrawal {
        self.catch_up_with(pod).await;
        let (done, answer) = oneshot::channel();
        self.0.inbox.ask(Command::Withdraw { uid: pod.meta.uid.clone(), done });
        let answer = answer.await;
        self.0.feed.confirmed().await;
        let Ok(Some(keeps_traffic)) = answer else { return Withdrawal::Complete };
        if let Some(sockets) = self.sockets(&pod.meta.uid) {
            spawn_blocking(await_packets_in_flight).await.ok();
            sockets.lock().expect_stragglers();
        }
        if keeps_traffic { Withdrawal::LastEndpoint } else { Withdrawal::Complete }
    }

    /// The pod's open inbound TCP connections, those in handshake or not yet accepted too.
    pub async fn connections(&self, uid: &str) -> Result<Vec<Connection>> {
        let Some(sockets) = self.sockets(uid) else { return Ok(Vec::new()) };
        let network = self.clone();
        let read = spawn_blocking(move || sockets.lock().connections(&network.0.handshakes));
        read.await.map_err(|_| Error::Stopped)?.doing("read the pod's connections")
    }
}

async fn report_deletions(deletions: Deletions, inbox: Arc<Inbox>) {
    loop {
        deletions.next().await;
        inbox.tell(|news| news.table_deleted = true);
    }
}
