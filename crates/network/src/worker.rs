//! The thread that changes the kernel's network, one transaction for all that has happened since the last.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::net::Ipv4Addr;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant};

use muster_model::{Event, Ref, State};
use muster_proxy::Update;
use muster_services::addresses::{DNS_ADDRESS, GATEWAY, SERVICE_RANGE};
use muster_services::{Claim, Frontend, PolicyTable, Protocol, ServiceNames, ServiceTable};

use crate::Settings;
use crate::attached::{Attached, current};
use crate::error::{Context, Error, Result};
use crate::inbox::{Command, Inbox, News};
use crate::links::{Entry, Links};
use crate::overlay::Overlay;
use crate::ports::Ports;
use crate::proxying::Proxying;
use crate::resident::Feed;
use crate::rules::Rules;
use crate::sockets::Sockets;

/// No event tells that a pod has begun to listen, or that a process has let go of a port.
const LISTEN_CHECK: Duration = Duration::from_millis(25);
const RETRY: Duration = Duration::from_secs(1);

pub struct Worker {
    settings: Settings,
    node_address: Ipv4Addr,
    state: State,
    services: ServiceTable,
    policies: PolicyTable,
    rules: Rules,
    /// The kernel does not have what `rules` thinks it has.
    must_start_over: bool,
    links: Links,
    overlay: Overlay,
    pub attached: Attached,
    ports: Ports,
    feed: Feed,
    proxying: Proxying,
    /// UDP frontends whose flows may be tied to a backend that has left.
    stale_udp: BTreeSet<Frontend>,
    next_check: Option<Instant>,
}

impl Worker {
    pub fn new(
        settings: Settings,
        state: &State,
        node_address: Ipv4Addr,
        rules: Rules,
        links: Links,
        overlay: Overlay,
        feed: Feed,
    ) -> Self {
        Self {
            services: ServiceTable::new(settings.node_name.clone(), &State::default()),
            settings,
            node_address,
            state: state.clone(),
            policies: PolicyTable::default(),
            rules,
            must_start_over: true,
            attached: Attached { share: links.share, ..Attached::default() },
            links,
            overlay,
            ports: Ports::default(),
            feed,
            proxying: Proxying::default(),
            stale_udp: BTreeSet::new(),
            next_check: None,
        }
    }

    /// Adopts the links of an earlier run, and installs the first rules.
    pub fn take_over(&mut self) -> Result<()> {
        let pods: BTreeMap<_, _> =
            self.state.pods_on(&self.settings.node_name).map(|pod| (&*pod.meta.uid, pod)).collect();
        for (address, link) in self.links.existing().doing("read the links")? {
            match pods.get(&*link.alias) {
                Some(pod) if self.attached.find(&link.alias).is_none() && self.links.share.contains(&address) => {
                    self.attached.insert((*pod).clone(), address, link.index, None)
                }
                _ => self.links.delete(link.index),
            }
        }
        self.install()
    }

    pub fn run(mut self, inbox: &Inbox) {
        self.tidy();
        while let Some((news, command)) = inbox.take(self.next_check) {
            self.learn(news);
            match command {
                Some(Command::Attach { pod, namespace, done }) => {
                    let attached = self.attach(&pod, namespace.as_fd());
                    done.send(self.keep_installing().and(attached)).ok();
                }
                Some(Command::Withdraw { uid, done }) => {
                    let address = self.attached.find(&uid).map(|(address, pod)| {
                        pod.is_leaving = true;
                        self.services.reconsider(address);
                        address
                    });
                    let is_in_force = self.keep_installing().is_ok();
                    let listed = address.filter(|address| self.services.lists(*address));
                    done.send(listed.map(|address| !is_in_force || self.services.sends_to(address))).ok();
                }
                Some(Command::Detach(uid)) => {
                    self.detach(&uid);
                    self.keep_installing().ok();
                }
                Some(Command::Settle(done)) => _ = self.keep_installing().map(|()| done.send(())),
                None => _ = self.keep_installing(),
            }
            self.tidy();
        }
    }

    fn learn(&mut self, news: News) {
        if let Some(state) = news.state {
            self.state = state;
        }
        self.must_start_over |= news.has_gap || (news.table_deleted && !self.rules.exist().unwrap_or(false));
        for change in &news.changes {
            self.overlay.notice(change);
            self.services.notice(change);
            self.proxying.notice(change);
            self.policies.notice(&self.state, change);
        }
    }

    fn attach(&mut self, pod: &Ref, namespace: BorrowedFd) -> Result<Ipv4Addr> {
        let (uid, mut entry) = (&pod.meta.uid, Entry::open(namespace)?);
        let known = self.attached.find(uid).map(|(address, pod)| (address, pod.link));
        let (address, link) = match known.filter(|_| entry.is_linked()) {
            Some(known) => known,
            None => {
                // A pod that has a new namespace starts afresh.
                self.detach(uid);
                self.links.add(uid, namespace, &mut entry, |address| self.attached.pods.contains_key(address))?
            }
        };
        let pod = current(&self.state, pod);
        self.attached.insert(pod.clone(), address, link, Some(Sockets::new(entry.diag, address)));
        self.services.open_host_ports(pod, address);
        self.services.reconsider(address);
        self.policies.attach(&self.state, pod, address);
        Ok(address)
    }

    fn detach(&mut self, uid: &str) {
        let Some((address, pod)) = self.attached.remove(uid) else { return };
        self.services.close_host_ports(&pod.object);
        self.services.reconsider(address);
        self.policies.detach(&self.state, uid);
        self.links.delete(pod.link);
    }

    /// A refused change is tried once more as a whole new table, and then again every second.
    fn keep_installing(&mut self) -> Result<()> {
        let was_whole = self.must_start_over;
        let installed = self.install().or_else(|error| {
            tracing::warn!("{error}");
            if was_whole { Err(error) } else { self.install() }
        });
        installed.inspect_err(|_| self.next_check = Some(Instant::now() + RETRY))
    }

    fn install(&mut self) -> Result<()> {
        if let Err(error) = self.overlay.update(&self.state, self.must_start_over).doing("link to the other nodes") {
            tracing::warn!("{error}");
            self.next_check.get_or_insert(Instant::now() + RETRY);
        }
        let installed = self.write_rules();
        self.must_start_over = installed.is_err();
        let action = "install the nftables rules";
        match installed {
            // The kernel's answer to an expression or a type of chain that it lacks.
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                Err(Error::Unsupported { action: action.into(), cause: error.to_string() })
            }
            installed => installed.doing(action),
        }
    }

    fn start_over(&mut self) -> io::Result<()> {
        self.services = ServiceTable::new(self.settings.node_name.clone(), &self.state);
        (self.policies, self.proxying) = Default::default();
        for (address, pod) in &self.attached.pods {
            let pod = current(&self.state, &pod.object);
            self.services.open_host_ports(pod, *address);
            self.policies.attach(&self.state, pod, *address);
        }
        self.rules.start_over(self.links.share)
    }

    fn write_rules(&mut self) -> io::Result<()> {
        let mut frontends = BTreeSet::new();
        if self.must_start_over {
            self.start_over()?;
            frontends.extend(self.ports.frontends());
        }
        if self.next_check.take_if(|due| *due <= Instant::now()).is_some() {
            std::mem::take(&mut self.attached.held_back)
                .into_iter()
                .for_each(|address| self.services.reconsider(address));
            frontends.extend(&self.ports.refused);
        }
        self.proxying.resolve(&self.state, &mut self.services);
        let waits = self.settings.behaviour.wait_for_ports;
        let standing =
            |backend, protocol| self.attached.standing(&self.state, backend, waits && protocol == Protocol::Tcp);
        let touched = self.services.update(&self.state, standing);
        frontends.extend(touched.frontends);
        // Ports are given up before others are taken.
        let (kept, dropped): (Vec<_>, Vec<_>) = frontends.into_iter().partition(|own| self.services.get(own).is_some());
        dropped.into_iter().chain(kept).for_each(|frontend| self.write_route(frontend));
        self.rules.set_policies(self.policies.update(&self.state));
        self.proxying.updates.extend(touched.pools.into_iter().map(|(name, route)| Update::Pool(name, route)));
        if self.proxying.is_needed {
            self.rules.serve_proxy()?;
        }
        self.feed.introduce(&self.proxying.updates);
        let committed = self.rules.commit().inspect(|()| self.proxying.confirm_serials(&self.state));
        self.feed.publish_proxy(std::mem::take(&mut self.proxying.updates), self.must_start_over);
        let names = touched.services.into_iter().map(|key| (ServiceNames::of(&self.state, &key), key));
        self.feed.publish_names(names, self.must_start_over);
        committed
    }

    fn write_route(&mut self, frontend: Frontend) {
        let mut claim = self.services.get(&frontend);
        let was_refused = self.ports.refused.contains(&frontend);
        if claim.is_none() {
            self.ports.release(&frontend);
        } else if let Err(error) = self.ports.hold(frontend)
            && let Some(owner) = claim.take().and_then(|claim| claim.owner.as_ref())
            && !was_refused
        {
            let message = format!("{frontend} is not served on node {}: {error}", self.settings.node_name);
            (self.settings.report)(Event::warning(owner, "PortInUse", message));
        }
        let old = self.rules.route(&frontend).map_or(&[][..], |route| &route.backends);
        let new = claim.map_or(&[][..], |claim| &claim.route.backends);
        let lost_one = || old.iter().any(|backend| new.binary_search(backend).is_err());
        // Before it had a route, a cluster IP refused everything, while other addresses let flows pass untranslated.
        let may_have_flows =
            !SERVICE_RANGE.contains(&frontend.address) || (self.must_start_over && frontend.address != DNS_ADDRESS);
        if frontend.protocol == Protocol::Udp && ((old.is_empty() && !new.is_empty() && may_have_flows) || lost_one()) {
            self.stale_udp.insert(frontend);
        }
        let diverted = self.proxying.divert(frontend, claim.map(|claim| &claim.route));
        self.rules.set_route(frontend, diverted.map(|route| Claim { owner: None, route }).as_ref().or(claim));
    }

    /// What nobody waits for.
    fn tidy(&mut self) {
        let pause = if self.attached.held_back.is_empty() {
            (!self.ports.refused.is_empty()).then_some(RETRY)
        } else {
            Some(LISTEN_CHECK)
        };
        self.next_check = self.next_check.into_iter().chain(pause.map(|pause| Instant::now() + pause)).min();
        if !self.must_start_over
            && let Err(error) = self.rules.forget_affinity().and(self.forget_stale_udp())
        {
            tracing::warn!("cannot untie clients from the backends that have left: {error}");
        }
    }

    /// UDP has no end of connection, so a client that keeps sending would keep its translation for ever.
    fn forget_stale_udp(&mut self) -> io::Result<()> {
        let frontends = std::mem::take(&mut self.stale_udp);
        if frontends.is_empty() {
            return Ok(());
        }
        let mut flows = self.rules.netfilter.flows(Protocol::Udp, false)?;
        flows.retain(|flow| {
            let exact =
                Frontend { address: *flow.destination.ip(), protocol: Protocol::Udp, port: flow.destination.port() };
            let is_to_node = flow.server != flow.destination || [self.node_address, GATEWAY].contains(&exact.address);
            let by_port = is_to_node && !frontends.contains(&exact) && self.rules.route(&exact).is_none();
            let frontend = if by_port { Frontend { address: Ipv4Addr::UNSPECIFIED, ..exact } } else { exact };
            let route = self.rules.route(&frontend);
            frontends.contains(&frontend)
                && route.is_none_or(|route| route.backends.binary_search(&flow.server).is_err())
        });
        self.rules.netfilter.forget(&flows)
    }
}
