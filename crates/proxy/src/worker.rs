//! One of the proxy's threads.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::net::{SocketAddr, SocketAddrV4};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use hyper_util::server::conn::auto;
use rustix::thread::{CpuSet, sched_setaffinity};
use tokio::net::TcpListener;
use tokio::sync::{mpsc, oneshot};
use tokio::task::{JoinHandle, spawn_local};

use crate::headers::LARGEST_HEAD;
use crate::idle::Idle;
use crate::pace::Streams;
use crate::room::Room;
use crate::table::Table;
use crate::{Settings, client};

const MOST_STREAMS: u32 = 256;

pub struct Order {
    pub table: Arc<Table>,
    /// The sockets of other addresses are closed.
    pub wanted: BTreeSet<SocketAddrV4>,
    pub opened: Vec<(SocketAddrV4, std::net::TcpListener)>,
    pub done: oneshot::Sender<()>,
}

/// What the connections of one thread share.
pub struct Local {
    pub settings: Settings,
    pub table: RefCell<Arc<Table>>,
    pub idle: Rc<Idle>,
    pub server: auto::Builder<Streams>,
    pub room: Arc<Room>,
    _in_use: oneshot::Sender<()>,
}

pub fn start(settings: Settings, room: Arc<Room>, cores: CpuSet) -> io::Result<mpsc::Sender<Order>> {
    let (sender, orders) = mpsc::channel(1);
    std::thread::Builder::new().name("proxy".into()).spawn(move || {
        if let Err(error) = sched_setaffinity(None, &cores) {
            tracing::warn!("a thread of the proxy cannot keep to its own cores: {error}");
        }
        match tokio::runtime::Builder::new_current_thread().enable_all().build_local(Default::default()) {
            Ok(runtime) => runtime.block_on(run(settings, room, orders)),
            Err(error) => tracing::error!("cannot start a thread of the proxy: {error}"),
        }
    })?;
    Ok(sender)
}

async fn run(settings: Settings, room: Arc<Room>, mut orders: mpsc::Receiver<Order>) {
    let mut server = auto::Builder::new(Streams { tick: settings.tick });
    server.http1().max_buf_size(LARGEST_HEAD).header_read_timeout(None).auto_date_header(false);
    server.http1().preserve_header_case(true).title_case_headers(true);
    server
        .http2()
        .max_header_list_size(LARGEST_HEAD as u32)
        .max_concurrent_streams(MOST_STREAMS)
        .auto_date_header(false);
    let (_in_use, unused) = oneshot::channel();
    let local = Rc::new(Local { settings, table: RefCell::default(), idle: Rc::default(), server, room, _in_use });
    let mut accepting: BTreeMap<SocketAddrV4, JoinHandle<()>> = BTreeMap::new();
    while let Some(Order { table, wanted, opened, done }) = orders.recv().await {
        local.idle.keep_only(&table);
        local.table.replace(table);
        for (_, task) in Vec::from_iter(accepting.extract_if(.., |address, _| !wanted.contains(address))) {
            task.abort();
            task.await.ok();
        }
        for (address, socket) in opened {
            match TcpListener::from_std(socket) {
                Ok(listener) => _ = accepting.insert(address, spawn_local(accept(local.clone(), listener, address))),
                Err(error) => tracing::error!("the proxy cannot accept on {address}: {error}"),
            }
        }
        done.send(()).ok();
    }
    accepting.values().for_each(JoinHandle::abort);
    local.table.take();
    drop(local);
    unused.await.ok();
}

async fn accept(local: Rc<Local>, listener: TcpListener, address: SocketAddrV4) {
    loop {
        match listener.accept().await {
            Ok((stream, SocketAddr::V4(peer))) => {
                let guest = local.room.guest(*peer.ip());
                if let Some(place) = guest.take_place() {
                    client::welcome(&local, stream, address, guest, place);
                }
            }
            // Out of descriptors or memory, for now.
            _ => tokio::time::sleep(Duration::from_millis(10)).await,
        }
    }
}
