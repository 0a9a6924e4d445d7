//! A standby passes connections on without opening them, so the active server sees each client's own certificate.

use std::convert::Infallible;
use std::net::{SocketAddr, TcpListener};
use std::time::Duration;

use futures_util::future::select_all;
use tokio::io::copy_bidirectional;
use tokio::net::TcpStream;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

const MAX_CONNECTIONS: usize = 16_384;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
/// Accepting fails when descriptors run out, and would fail again at once.
const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(100);

/// Dropping the future closes every connection, which makes their clients find the next active server. Without a
/// target, connections are closed at once for the same reason.
pub async fn forward(listeners: &[TcpListener], target: Option<SocketAddr>) -> std::io::Result<Infallible> {
    let share = |listener: &TcpListener| {
        listener.set_nonblocking(true)?;
        tokio::net::TcpListener::from_std(listener.try_clone()?)
    };
    let listeners = listeners.iter().map(share).collect::<Result<Vec<_>, _>>()?;
    let mut connections = JoinSet::new();
    loop {
        let (accepted, ..) = select_all(listeners.iter().map(|listener| Box::pin(listener.accept()))).await;
        while connections.try_join_next().is_some() {}
        match (accepted, target) {
            (Ok((client, _)), Some(target)) if connections.len() < MAX_CONNECTIONS => {
                _ = connections.spawn(splice(client, target))
            }
            (Ok(_), _) => {}
            (Err(_), _) => sleep(PAUSE_AFTER_FAILURE).await,
        }
    }
}

async fn splice(mut client: TcpStream, target: SocketAddr) -> std::io::Result<()> {
    let mut server = timeout(CONNECT_TIMEOUT, TcpStream::connect(target)).await??;
    for side in [&client, &server] {
        side.set_nodelay(true)?;
        rustix::net::sockopt::set_socket_keepalive(side, true)?;
    }
    copy_bidirectional(&mut client, &mut server).await.map(drop)
}
