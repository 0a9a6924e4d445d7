//! Holds the table, opens and closes ports, and starts the threads while any is open.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::net::{Ipv4Addr, SocketAddrV4, TcpListener};
use std::sync::Arc;
use std::time::Duration;

use muster_rootless::Port;
use muster_services::addresses::GATEWAY;
use socket2::{Domain, Socket, TcpKeepalive, Type};
use tokio::sync::{Notify, mpsc, oneshot};

use crate::counting::Counter;
use crate::room::Room;
use crate::table::{Table, replace};
use crate::worker::{self, Order};
use crate::{Settings, Status, Update, cores, tls};

const BACKLOG: i32 = 4096;
/// Nothing announces that a port has become free.
const BIND_RETRY: Duration = Duration::from_secs(1);

/// Dropping it closes the ports. Its threads end with their last connection.
pub struct Proxy {
    settings: Settings,
    table: Table,
    threads: Vec<mpsc::Sender<Order>>,
    /// Each address that is asked for, with the error if it is not open.
    ports: BTreeMap<SocketAddrV4, Option<String>>,
    room: Arc<Room>,
    news: Arc<Notify>,
}

/// Each thread has a socket of its own, and the kernel spreads connections over them.
fn listen(address: SocketAddrV4) -> io::Result<TcpListener> {
    let socket = Socket::new(Domain::IPV4, Type::STREAM.nonblocking(), None)?;
    socket.set_reuse_address(true)?;
    socket.set_reuse_port(true)?;
    socket.set_freebind_v4(true)?;
    // Accepted connections inherit these two.
    socket.set_tcp_nodelay(true)?;
    socket.set_tcp_keepalive(&TcpKeepalive::new().with_time(Duration::from_secs(120)))?;
    socket.bind(&address.into())?;
    socket.listen(BACKLOG)?;
    Ok(socket.into())
}

/// What a node without root needs relayed from the machine: the listeners, but not the Services' own address.
fn on_the_machine(outer: SocketAddrV4) -> Option<Port> {
    outer.ip().is_unspecified().then_some(Port { udp: false, outer, inner: SocketAddrV4::new(GATEWAY, outer.port()) })
}

impl Proxy {
    pub fn new(settings: Settings) -> Self {
        Self {
            settings,
            table: Table::default(),
            threads: Vec::new(),
            ports: BTreeMap::new(),
            room: Room::new(settings.places),
            news: Arc::default(),
        }
    }

    /// With `is_all`, the entries that `updates` leaves out are gone. On return no thread picks a backend that has
    /// left, and the idle connections to those are closed.
    pub async fn apply(&mut self, updates: Vec<Update>, is_all: bool) {
        let (counters, table) = (self.table.counters.clone(), &mut self.table);
        if is_all {
            *table = Table { affinity: table.affinity.clone(), ..Table::default() };
        }
        for update in updates {
            match update {
                Update::Frontend(address, route) => replace(&mut table.frontends, &mut table.backends, address, route),
                Update::Pool(name, route) => replace(&mut table.pools, &mut table.backends, name, route),
                Update::Listeners(listeners) => {
                    (table.acceptors, table.listeners) = (tls::acceptors(&listeners), listeners)
                }
                Update::Guarded(is_guarded) => table.is_guarded = is_guarded,
                Update::Serials(serials) => {
                    let counters = serials.into_iter().map(|(policy, serial)| {
                        let running = counters.get(&policy).filter(|counter| counter.serial == serial).cloned();
                        (policy, running.unwrap_or_else(|| Arc::new(Counter::new(serial, self.news.clone()))))
                    });
                    table.counters = Arc::new(counters.collect());
                }
            }
        }
        self.instruct_threads().await;
    }

    async fn instruct_threads(&mut self) {
        let listeners = self.table.listeners.keys().map(|port| SocketAddrV4::new(Ipv4Addr::UNSPECIFIED, *port));
        let wanted: BTreeSet<_> =
            listeners.chain((!self.table.frontends.is_empty()).then_some(self.settings.service_address)).collect();
        let unwanted = self.ports.extract_if(.., |address, _| !wanted.contains(address));
        unwanted.filter_map(|(address, _)| on_the_machine(address)).for_each(muster_rootless::unpublish);
        let started = if wanted.is_empty() { Ok(()) } else { self.start_threads() };
        let mut sockets: Vec<Vec<_>> = self.threads.iter().map(|_| Vec::new()).collect();
        for address in &wanted {
            if self.ports.get(address) == Some(&None) {
                continue;
            }
            let opened = sockets.iter().map(|_| listen(*address)).collect::<io::Result<Vec<_>>>();
            let publish = || on_the_machine(*address).map_or(Ok(()), muster_rootless::publish);
            let opened = opened.and_then(|opened| publish().map(|()| opened));
            let error = started.as_ref().and(opened.as_ref()).err().map(ToString::to_string);
            if let (None, Some(error)) = (self.ports.insert(*address, error.clone()), error) {
                tracing::warn!("the proxy cannot listen on {address}: {error}");
            }
            sockets.iter_mut().zip(opened.unwrap_or_default()).for_each(|(own, socket)| own.push((*address, socket)));
        }
        let (table, mut answers) = (Arc::new(self.table.clone()), Vec::new());
        for (thread, opened) in self.threads.iter().zip(sockets) {
            let (done, answer) = oneshot::channel();
            thread.send(Order { table: table.clone(), wanted: wanted.clone(), opened, done }).await.ok();
            answers.push(answer);
        }
        for answer in answers {
            answer.await.ok();
        }
        if wanted.is_empty() {
            self.threads.clear();
        }
    }

    fn start_threads(&mut self) -> io::Result<()> {
        if self.threads.is_empty() {
            let start = |cores| worker::start(self.settings, self.room.clone(), cores);
            self.threads = cores::of_each_thread().into_iter().map(start).collect::<io::Result<_>>()?;
        }
        Ok(())
    }

    pub fn status(&self) -> Status {
        let ports = self.ports.iter().filter(|(address, _)| **address != self.settings.service_address);
        Status {
            traffic: self.table.counters.iter().map(|(policy, counter)| (policy.clone(), counter.read())).collect(),
            ports: ports.map(|(address, error)| (address.port(), error.clone())).collect(),
        }
    }

    /// Resolves when the status may have changed by itself. Follow it with an empty [`Self::apply`] if it gives
    /// `true`: a port is due for another try.
    pub async fn news(&self) -> bool {
        tokio::select! {
            () = self.news.notified() => {}
            () = tokio::time::sleep(BIND_RETRY), if self.lacks_a_port() => {}
        }
        self.lacks_a_port()
    }

    fn lacks_a_port(&self) -> bool {
        self.ports.values().any(Option::is_some)
    }
}
