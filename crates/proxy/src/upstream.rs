//! A connection to a pod.

use std::cell::RefCell;
use std::error::Error;
use std::future::poll_fn;
use std::net::{Ipv4Addr, SocketAddrV4};
use std::pin::{Pin, pin};
use std::rc::Rc;
use std::task::{Context, Waker};
use std::time::Duration;

use http::{Request, Response};
use hyper::body::Incoming;
use hyper::client::conn::{http1, http2};
use hyper_util::rt::TokioIo;
use socket2::SockRef;
use tokio::net::{TcpSocket, TcpStream};
use tokio::task::spawn_local;
use tokio::time::timeout;

use crate::bodies::Upload;
use crate::room::Place;
use crate::{Failure, MARK_DISGUISED, MARK_SHOWN};

/// A SYN that a full backlog dropped comes again after one second, and at the latest after three.
const CONNECT_PATIENCE: Duration = Duration::from_millis(3500);
/// Clients share an HTTP/2 connection to a pod, so the streams of slow ones must not be able to fill its window.
const STREAM_WINDOW: u32 = 256 * 1024;
const CONNECTION_WINDOW: u32 = 1 << 30;
const MOST_STREAMS: usize = (CONNECTION_WINDOW / STREAM_WINDOW / 2) as usize;

/// As whom the proxy connects.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Origin {
    Node,
    Shown(Ipv4Addr),
    /// Policies see the client, and the pod sees the node.
    Disguised(Ipv4Addr),
}

/// Connections with the same path can stand in for each other.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Path {
    pub backend: SocketAddrV4,
    pub origin: Origin,
    pub is_http2: bool,
}

pub enum Upstream {
    /// It has no task: whoever holds it must [`Upstream::drive`] it. The connection is gone once it has closed or
    /// become a tunnel, which still needs the place.
    Http1 {
        sender: http1::SendRequest<Upload>,
        connection: Option<Pin<Box<dyn Future<Output = hyper::Result<()>>>>>,
        _place: Place,
    },
    /// Each open stream has a reference to the connection, and so have its task and the idle list.
    Http2(http2::SendRequest<Upload>, Rc<RefCell<http2::Connection<TokioIo<TcpStream>, Upload, OnThisThread>>>),
}

#[derive(Clone, Copy)]
pub struct OnThisThread;

impl<F: Future + 'static> hyper::rt::Executor<F> for OnThisThread {
    fn execute(&self, future: F) {
        spawn_local(future);
    }
}

/// With the request, if it provably never reached the app.
pub type Unanswered = Option<Box<Request<Upload>>>;

/// For polling what only the caller's own polling can complete. A real waker would make the task wake itself.
pub fn unwatched() -> Context<'static> {
    Context::from_waker(Waker::noop())
}

/// Frees the box at once, so that the next request gets it while it is still cached.
#[expect(clippy::boxed_local)]
pub fn unbox<B>(request: Box<Request<B>>) -> Request<B> {
    *request
}

/// Whether an HTTP/2 server has said that it did not look at the stream.
fn is_refusal(error: &hyper::Error) -> bool {
    error.source().and_then(|cause| cause.downcast_ref::<h2::Error>()).is_some_and(|cause| {
        let expected = if cause.is_go_away() { h2::Reason::NO_ERROR } else { h2::Reason::REFUSED_STREAM };
        cause.is_remote() && cause.reason() == Some(expected)
    })
}

impl Upstream {
    pub async fn connect(path: Path, place: Place) -> Result<Self, Failure> {
        let socket = TcpSocket::new_v4()?;
        socket.set_nodelay(true)?;
        if let Origin::Shown(client) | Origin::Disguised(client) = path.origin {
            let options = SockRef::from(&socket);
            options.set_ip_transparent_v4(true)?;
            options.set_mark(if path.origin == Origin::Shown(client) { MARK_SHOWN } else { MARK_DISGUISED })?;
            socket.bind((client, 0).into())?;
        }
        let stream = TokioIo::new(timeout(CONNECT_PATIENCE, socket.connect(path.backend.into())).await??);
        if path.is_http2 {
            let mut builder = http2::Builder::new(OnThisThread);
            builder.initial_stream_window_size(STREAM_WINDOW).initial_connection_window_size(CONNECTION_WINDOW);
            let (sender, connection) = builder.handshake(stream).await?;
            let connection = Rc::new(RefCell::new(connection));
            let driven = connection.clone();
            spawn_local(async move {
                let _place = place;
                poll_fn(|context| Pin::new(&mut *driven.borrow_mut()).poll(context)).await
            });
            return Ok(Self::Http2(sender, connection));
        }
        let mut builder = http1::Builder::new();
        let (sender, connection) =
            builder.preserve_header_case(true).title_case_headers(true).writev(false).handshake(stream).await?;
        Ok(Self::Http1 { sender, connection: Some(Box::pin(connection.with_upgrades())), _place: place })
    }

    /// An HTTP/2 connection again, if the pod takes another stream on it. One too many would wait for some other
    /// client's to end.
    pub fn share(&self) -> Option<Self> {
        let Self::Http2(sender, connection) = self else { return None };
        let open = Rc::strong_count(connection).saturating_sub(2);
        let has_room = open < connection.borrow().current_max_send_streams().clamp(1, MOST_STREAMS);
        (has_room && !sender.is_closed()).then(|| Self::Http2(sender.clone(), connection.clone()))
    }

    /// Moves an HTTP/1 connection on, and says whether it is over.
    pub fn drive(&mut self, context: &mut Context) -> bool {
        let Self::Http1 { connection, .. } = self else { return true };
        if connection.as_mut().is_some_and(|connection| connection.as_mut().poll(context).is_ready()) {
            *connection = None;
        }
        connection.is_none()
    }

    pub async fn send(&mut self, request: Box<Request<Upload>>) -> Result<Response<Incoming>, Unanswered> {
        match self {
            Self::Http1 { sender, .. } => {
                let mut response = pin!(sender.try_send_request(unbox(request)));
                let response = poll_fn(|context| {
                    let is_over = self.drive(context);
                    if is_over { response.as_mut().poll(context) } else { response.as_mut().poll(&mut unwatched()) }
                });
                response.await.map_err(|mut error| error.take_message().map(Box::new))
            }
            Self::Http2(sender, _) => Box::pin(send_http2(sender, unbox(request))).await,
        }
    }
}

async fn send_http2(
    sender: &mut http2::SendRequest<Upload>,
    request: Request<Upload>,
) -> Result<Response<Incoming>, Unanswered> {
    let (head, body) = request.into_parts();
    let (body, recording) = body.record();
    sender.try_send_request(Request::from_parts(head.clone(), body)).await.map_err(|mut error| {
        let is_unsent = error.take_message().is_some() || is_refusal(error.error());
        recording.replay().filter(|_| is_unsent).map(|body| Box::new(Request::from_parts(head, body)))
    })
}
