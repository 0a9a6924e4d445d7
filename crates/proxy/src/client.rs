//! One client's connection, from the accept to its end.

use std::cell::{Cell, RefCell};
use std::net::{Ipv4Addr, SocketAddr, SocketAddrV4};
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;

use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use muster_services::addresses::{GATEWAY, POD_RANGE, SERVICE_RANGE};
use socket2::SockRef;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::task::spawn_local;
use tokio::time::{Instant, sleep, timeout};
use tokio_rustls::TlsAcceptor;

use crate::exchange;
use crate::pace::Pace;
use crate::room::{Guest, Place};
use crate::table::{Pool, Table};
use crate::upstream::Origin;
use crate::watched::{Activity, HEAD_TICKS, Verdict, Watched};
use crate::worker::Local;

pub struct Client {
    pub local: Rc<Local>,
    pub guest: Arc<Guest>,
    pub door: Door,
    pub activity: Arc<Activity>,
    /// For HTTP/1. Each HTTP/2 stream has its own.
    pub pace: Rc<Pace>,
    /// The connection ends after the current answer.
    pub must_leave: Cell<bool>,
    _place: Place,
}

/// What the client connected to.
pub enum Door {
    /// With the pool that the frontend last had.
    Service(SocketAddrV4, RefCell<Arc<Pool>>),
    /// With the client's address as text.
    Listener { port: u16, is_tls: bool, client: http::HeaderValue },
}

fn service_door(stream: &TcpStream, table: &Table) -> Option<Door> {
    let translated = SockRef::from(stream).original_dst_v4().ok().and_then(|address| address.as_socket());
    let SocketAddr::V4(exact) = translated.or_else(|| stream.local_addr().ok())? else { return None };
    let mut frontends = [exact, SocketAddrV4::new(Ipv4Addr::UNSPECIFIED, exact.port())].into_iter();
    frontends.find_map(|frontend| Some(Door::Service(frontend, table.frontends.get(&frontend)?.clone().into())))
}

fn listener_door(port: u16, client: Ipv4Addr, table: &Table) -> Option<Door> {
    Some(Door::Listener {
        port,
        is_tls: table.listeners.get(&port)?.is_tls,
        client: client.to_string().try_into().ok()?,
    })
}

/// Starts the task of a connection that came in on the socket of `socket`.
pub fn welcome(local: &Rc<Local>, stream: TcpStream, socket: SocketAddrV4, guest: Arc<Guest>, place: Place) {
    let table = local.table.borrow();
    let is_service = socket == local.settings.service_address;
    let door =
        if is_service { service_door(&stream, &table) } else { listener_door(socket.port(), guest.address, &table) };
    let Some(door) = door else { return };
    let client = Client {
        local: local.clone(),
        guest,
        pace: Rc::default(),
        door,
        activity: Arc::default(),
        must_leave: false.into(),
        _place: place,
    };
    match client.door {
        Door::Listener { is_tls: true, port, .. } => {
            spawn_local(serve_tls(client, stream, table.acceptors.get(&port).cloned()))
        }
        _ => spawn_local(serve(client, stream)),
    };
}

async fn serve_tls(client: Client, stream: TcpStream, acceptor: Option<TlsAcceptor>) {
    let Some(acceptor) = acceptor else { return };
    if let Ok(Ok(stream)) = timeout(client.local.settings.tick * HEAD_TICKS, acceptor.accept(stream)).await {
        serve(client, stream).await;
    }
}

async fn serve(client: Client, stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static) {
    let client = Rc::new(client);
    let (local, asking) = (&client.local, client.clone());
    let stream = TokioIo::new(Watched { stream, activity: client.activity.clone() });
    let service = service_fn(move |request| exchange::answer(asking.clone(), Box::new(request)));
    let mut connection = pin!(local.server.serve_connection_with_upgrades(stream, service));
    let mut tick = pin!(sleep(local.settings.tick));
    loop {
        tokio::select! {
            biased;
            _ = &mut connection => return,
            () = &mut tick => match client.activity.tick(client.pace.awaits_body()) {
                Verdict::TooSlow => return,
                Verdict::Fine if client.has_door(&local.table.borrow()) => {}
                _ => connection.as_mut().graceful_shutdown(),
            },
        }
        tick.as_mut().reset(Instant::now() + local.settings.tick);
    }
}

impl Client {
    fn has_door(&self, table: &Table) -> bool {
        match &self.door {
            Door::Service(frontend, _) => table.frontends.contains_key(frontend),
            Door::Listener { port, is_tls, .. } => table.listeners.get(port).is_some_and(|own| own.is_tls == *is_tls),
        }
    }

    /// As whom to connect to a backend. The pod sees the address that the node's rules would show it, and where
    /// that is the node's, the client's is needed only for NetworkPolicies to judge.
    pub fn origin(&self, pool: &Pool, backend: SocketAddrV4, is_guarded: bool) -> Origin {
        let address = self.guest.address;
        let is_shown = match &self.door {
            Door::Service(frontend, _) if SERVICE_RANGE.contains(frontend.ip()) => POD_RANGE.contains(&address),
            Door::Service(..) => !pool.route.masquerade,
            Door::Listener { .. } => false,
        };
        if address == GATEWAY || address.is_loopback() || address == *backend.ip() {
            Origin::Node
        } else if is_shown {
            Origin::Shown(address)
        } else if is_guarded {
            Origin::Disguised(address)
        } else {
            Origin::Node
        }
    }
}
