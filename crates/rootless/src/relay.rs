//! Passes what arrives at a port of the machine on to the node's network, from the client's own address.

use std::collections::BTreeMap;
use std::io;
use std::net::{SocketAddr, SocketAddrV4};
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use rustix::buffer::spare_capacity;
use rustix::net::{RecvFlags, recv};
use socket2::Type;
use tokio::io::Interest;
use tokio::net::{TcpListener, TcpSocket, TcpStream, UdpSocket};
use tokio::sync::Semaphore;
use tokio::task::{JoinHandle, JoinSet};
use tokio::time::{Instant, sleep, timeout};

use crate::kernel::{self, Ends};
use crate::origin::{InnerRanges, Origin};
use crate::outside::outside;
use crate::protocol::Port;

/// After running out of descriptors.
pub const PAUSE: Duration = Duration::from_millis(50);
/// For each port. Further TCP clients wait, and further UDP clients go unanswered.
const MOST_CLIENTS: usize = 4096;
/// A client that the node's rules ignore would otherwise keep its place for two minutes.
const CONNECT_PATIENCE: Duration = Duration::from_secs(10);
const UDP_IDLE: Duration = Duration::from_secs(30);
const LARGEST_DATAGRAM: usize = 65_536;

/// Aborting the task frees the port, and leaves open TCP connections to finish.
pub async fn open(Port { udp, outer, inner }: Port, ranges: InnerRanges) -> io::Result<JoinHandle<()>> {
    if !udp {
        return Ok(tokio::spawn(relay_connections(outside(listen(outer)).await?, inner, ranges)));
    }
    let front = outside(UdpSocket::bind(outer)).await?;
    kernel::report_destinations(&front)?;
    Ok(tokio::spawn(relay_datagrams(Arc::new(front), inner, ranges)))
}

async fn listen(address: SocketAddrV4) -> io::Result<TcpListener> {
    let socket = TcpSocket::new_v4()?;
    socket.set_reuseaddr(true)?;
    // Connections inherit it. Without it, a client that has vanished would keep its place for ever.
    socket.set_keepalive(true)?;
    socket.bind(address.into())?;
    socket.listen(MOST_CLIENTS as u32)
}

async fn relay_connections(listener: TcpListener, target: SocketAddrV4, ranges: InnerRanges) {
    let places = Arc::new(Semaphore::new(MOST_CLIENTS));
    while let Ok(place) = places.clone().acquire_owned().await {
        let Ok((client, _)) = listener.accept().await else {
            sleep(PAUSE).await;
            continue;
        };
        tokio::spawn(async move {
            let _place = place;
            relay_connection(client, target, ranges).await
        });
    }
}

async fn relay_connection(mut client: TcpStream, target: SocketAddrV4, ranges: InnerRanges) -> io::Result<()> {
    let (SocketAddr::V4(peer), SocketAddr::V4(asked)) = (client.peer_addr()?, client.local_addr()?) else {
        return Ok(());
    };
    let origin = Origin::of(*peer.ip(), *asked.ip(), ranges);
    let socket = TcpSocket::from_std_stream(origin.socket(Type::STREAM)?.into());
    let mut server = timeout(CONNECT_PATIENCE, socket.connect(target.into())).await??;
    client.set_nodelay(true).and(server.set_nodelay(true))?;
    tokio::io::copy_bidirectional(&mut client, &mut server).await.map(drop)
}

/// One UDP client's own socket to the server.
struct Flow {
    server: UdpSocket,
    last_heard: Mutex<Instant>,
}

impl Flow {
    fn open(origin: Origin, target: SocketAddrV4) -> io::Result<Arc<Self>> {
        let server = origin.socket(Type::DGRAM)?;
        server.connect(&target.into())?;
        Ok(Arc::new(Self { server: UdpSocket::from_std(server.into())?, last_heard: Mutex::new(Instant::now()) }))
    }

    /// Returns once the client has gone silent, or the server has refused it.
    async fn relay_replies(self: Arc<Self>, front: Weak<UdpSocket>, ends: Ends) -> Ends {
        loop {
            // The buffer is made only for a reply, so that a waiting flow costs none.
            let reply = self.server.async_io(Interest::READABLE | Interest::ERROR, || {
                let mut reply = Vec::with_capacity(LARGEST_DATAGRAM);
                recv(&self.server, spare_capacity(&mut reply), RecvFlags::empty())?;
                Ok(reply)
            });
            match (timeout(UDP_IDLE, reply).await, front.upgrade()) {
                (Ok(Ok(reply)), Some(front)) => {
                    _ = front.async_io(Interest::WRITABLE, || kernel::reply(&front, &reply, ends)).await
                }
                (Err(_), _) if self.last_heard.lock().elapsed() < UDP_IDLE => {}
                _ => return ends,
            }
        }
    }
}

async fn relay_datagrams(front: Arc<UdpSocket>, target: SocketAddrV4, ranges: InnerRanges) {
    let (mut flows, mut repliers) = (BTreeMap::new(), JoinSet::new());
    let mut datagram = vec![0; LARGEST_DATAGRAM];
    loop {
        let received = tokio::select! {
            Some(Ok(ends)) = repliers.join_next() => {
                flows.remove(&ends);
                continue;
            }
            received = front.async_io(Interest::READABLE, || kernel::receive(&front, &mut datagram)) => received,
        };
        let Ok((length, ends)) = received else { continue };
        if !flows.contains_key(&ends)
            && flows.len() < MOST_CLIENTS
            && let Ok(flow) = Flow::open(Origin::of(*ends.client.ip(), ends.asked, ranges), target)
        {
            repliers.spawn(flow.clone().relay_replies(Arc::downgrade(&front), ends));
            flows.insert(ends, flow);
        }
        if let Some(flow) = flows.get(&ends) {
            *flow.last_heard.lock() = Instant::now();
            _ = flow.server.send(&datagram[..length]).await;
        }
    }
}
