//! One of the byte streams that share a client's connection.

use std::io;
use std::time::Duration;

use bytes::Bytes;
use futures_util::{Sink, SinkExt};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::sync::mpsc;
use tokio::time::{Instant, interval_at, timeout};
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::{Reader, Writer};

/// Chunks start small, and double each time that one is filled.
const FIRST_CHUNK_BYTES: usize = 16 * 1024;
const LARGEST_CHUNK_BYTES: usize = 256 * 1024;
/// Neither protocol has flow control that clients honour, so a full queue stops the reading of the connection.
const QUEUED_CHUNKS: usize = 8;
/// A ping keeps load balancers from closing a quiet session, and finds a client that has vanished.
const PING_PERIOD: Duration = Duration::from_secs(30);
/// Closing a socket with unread input resets it, and the client may then lose the last output. So it closes first.
const WAIT_FOR_CLIENT_CLOSE: Duration = Duration::from_secs(5);

/// An upgraded HTTP connection.
pub trait Connection: AsyncRead + AsyncWrite + Unpin + Send + 'static {}

impl<T: AsyncRead + AsyncWrite + Unpin + Send + 'static> Connection for T {}

#[derive(Debug, PartialEq)]
pub(crate) enum Outgoing {
    Accept(u32),
    Refuse(u32),
    Data(u32, Bytes),
    End(u32),
    Ping,
    Pong(u32),
}

pub(crate) fn outgoing_queue() -> (mpsc::Sender<Outgoing>, mpsc::Receiver<Outgoing>) {
    mpsc::channel(QUEUED_CHUNKS)
}

pub(crate) struct Channel {
    pub input: mpsc::Receiver<Bytes>,
    pub output: Output,
    /// Cancelled when the client abandons the channel.
    pub abandoned: CancellationToken,
}

/// The connection's end of a channel. Dropping it abandons the channel.
pub(crate) struct Inlet {
    sender: Option<mpsc::Sender<Bytes>>,
    in_use: CancellationToken,
    _abandon: DropGuard,
}

pub(crate) struct Output {
    id: u32,
    queue: mpsc::Sender<Outgoing>,
    _in_use: DropGuard,
}

impl Channel {
    pub fn open(id: u32, queue: &mpsc::Sender<Outgoing>) -> (Inlet, Self) {
        let (sender, input) = mpsc::channel(QUEUED_CHUNKS);
        let (abandoned, in_use) = (CancellationToken::new(), CancellationToken::new());
        let output = Output { id, queue: queue.clone(), _in_use: in_use.clone().drop_guard() };
        let inlet = Inlet { sender: Some(sender), in_use, _abandon: abandoned.clone().drop_guard() };
        (inlet, Self { input, output, abandoned })
    }
}

impl Inlet {
    /// Input that nobody reads any more is dropped.
    pub async fn deliver(&self, data: Bytes) {
        if let Some(sender) = self.sender.as_ref().filter(|_| !data.is_empty()) {
            let _ = sender.send(data).await;
        }
    }

    pub fn end_input(&mut self) {
        self.sender = None;
    }

    pub fn is_in_use(&self) -> bool {
        !self.in_use.is_cancelled()
    }
}

/// Sending fails only once the connection has ended, and that ends the whole session anyway.
impl Output {
    pub async fn send(&self, data: impl Into<Bytes>) {
        let _ = self.queue.send(Outgoing::Data(self.id, data.into())).await;
    }

    pub async fn end(&self) {
        let _ = self.queue.send(Outgoing::End(self.id)).await;
    }

    /// Sends all that `reader` gives. A terminal reports its end as an error, so an error is just the end.
    pub async fn copy_from(&self, mut reader: Reader) {
        let mut buffer = vec![0; FIRST_CHUNK_BYTES];
        while let Ok(count @ 1..) = reader.read(&mut buffer).await {
            self.send(Bytes::copy_from_slice(&buffer[..count])).await;
            if count == buffer.len() {
                buffer.resize(LARGEST_CHUNK_BYTES.min(count * 2), 0);
            }
        }
        self.end().await;
    }
}

pub(crate) async fn copy_to(mut input: mpsc::Receiver<Bytes>, mut writer: Writer) -> io::Result<()> {
    while let Some(data) = input.recv().await {
        writer.write_all(&data).await?;
        writer.flush().await?;
    }
    writer.shutdown().await
}

/// Runs `work` until it ends and its output is sent, or until the client leaves.
pub(crate) async fn run_session(
    work: impl Future<Output = ()>,
    receive: impl Future<Output = ()>,
    mut queue: mpsc::Receiver<Outgoing>,
    sink: impl Sink<Outgoing>,
) {
    tokio::pin!(receive, sink);
    let finished = CancellationToken::new();
    let work = async {
        work.await;
        finished.cancel();
        std::future::pending::<()>().await;
    };
    let send = async {
        let mut pings = interval_at(Instant::now() + PING_PERIOD, PING_PERIOD);
        loop {
            let next = tokio::select! {
                biased;
                Some(next) = queue.recv() => next,
                // The queue also yields when the task has used up its turn, so look again.
                () = finished.cancelled() => match queue.try_recv() {
                    Ok(next) => next,
                    Err(_) => return sink.close().await.is_ok(),
                },
                _ = pings.tick() => Outgoing::Ping,
            };
            if sink.send(next).await.is_err() {
                return false;
            }
        }
    };
    let all_sent = tokio::select! {
        () = work => false,
        () = &mut receive => false,
        all_sent = send => all_sent,
    };
    if all_sent {
        let _ = timeout(WAIT_FOR_CLIENT_CLOSE, receive).await;
    } else {
        // Answers the client's own goodbye.
        let _ = timeout(WAIT_FOR_CLIENT_CLOSE, sink.close()).await;
    }
}
