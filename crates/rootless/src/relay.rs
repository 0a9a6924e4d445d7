//! Passes what arrives at a port of the machine on to the node's network.

use std::collections::BTreeMap;
use std::io;
use std::net::{Ipv4Addr, SocketAddr, SocketAddrV4};
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::net::{TcpListener, TcpStream, UdpSocket};
use tokio::sync::Semaphore;
use tokio::task::{JoinHandle, JoinSet};
use tokio::time::{Instant, sleep, timeout};

use crate::outside::outside;
use crate::protocol::Port;

/// After running out of descriptors.
pub const PAUSE: Duration = Duration::from_millis(50);
/// For each port. Further TCP clients wait, and further UDP clients go unanswered.
const MOST_CLIENTS: usize = 4096;
const UDP_IDLE: Duration = Duration::from_secs(30);
const LARGEST_DATAGRAM: usize = 65_536;

/// Aborting the task frees the port, and leaves open TCP connections to finish.
pub async fn open(Port { udp, outer, inner }: Port) -> io::Result<JoinHandle<()>> {
    Ok(match udp {
        true => tokio::spawn(relay_datagrams(Arc::new(outside(UdpSocket::bind(outer)).await?), inner)),
        false => tokio::spawn(relay_connections(outside(TcpListener::bind(outer)).await?, inner)),
    })
}

async fn relay_connections(listener: TcpListener, target: SocketAddrV4) {
    let places = Arc::new(Semaphore::new(MOST_CLIENTS));
    while let Ok(place) = places.clone().acquire_owned().await {
        let Ok((mut client, _)) = listener.accept().await else {
            sleep(PAUSE).await;
            continue;
        };
        tokio::spawn(async move {
            let _place = place;
            let mut server = TcpStream::connect(target).await?;
            client.set_nodelay(true).and(server.set_nodelay(true))?;
            tokio::io::copy_bidirectional(&mut client, &mut server).await
        });
    }
}

/// One UDP client's own socket to the server.
struct Flow {
    server: UdpSocket,
    last_heard: Mutex<Instant>,
}

impl Flow {
    async fn open(target: SocketAddrV4) -> io::Result<Arc<Self>> {
        let server = UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0)).await?;
        server.connect(target).await?;
        Ok(Arc::new(Self { server, last_heard: Mutex::new(Instant::now()) }))
    }

    async fn relay_replies(self: Arc<Self>, front: Weak<UdpSocket>, client: SocketAddr) -> SocketAddr {
        loop {
            let mut reply = Vec::with_capacity(LARGEST_DATAGRAM);
            match (timeout(UDP_IDLE, self.server.recv_buf(&mut reply)).await, front.upgrade()) {
                (Ok(Ok(_)), Some(front)) => _ = front.send_to(&reply, client).await,
                (Err(_), _) if self.last_heard.lock().elapsed() < UDP_IDLE => {}
                _ => return client,
            }
        }
    }
}

async fn relay_datagrams(front: Arc<UdpSocket>, target: SocketAddrV4) {
    let (mut flows, mut repliers) = (BTreeMap::new(), JoinSet::new());
    let mut datagram = vec![0; LARGEST_DATAGRAM];
    loop {
        tokio::select! {
            Some(Ok(client)) = repliers.join_next() => drop(flows.remove(&client)),
            received = front.recv_from(&mut datagram) => {
                let Ok((length, client)) = received else { continue };
                if !flows.contains_key(&client) && flows.len() < MOST_CLIENTS && let Ok(flow) = Flow::open(target).await {
                    repliers.spawn(flow.clone().relay_replies(Arc::downgrade(&front), client));
                    flows.insert(client, flow);
                }
                if let Some(flow) = flows.get(&client) {
                    *flow.last_heard.lock() = Instant::now();
                    _ = flow.server.send(&datagram[..length]).await;
                }
            }
        }
    }
}
