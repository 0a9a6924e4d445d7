//! The part of SPDY/3.1 that client-go uses: the client opens streams, and there is no flow control.

mod dictionary;
mod frames;

use std::collections::BTreeMap;

use futures_util::StreamExt;
use tokio::sync::mpsc;
use tokio_util::codec::{FramedRead, FramedWrite};

use self::frames::{Frame, FrameReader, FrameWriter};
use crate::channel::{Channel, Inlet, Outgoing, outgoing_queue, run_session};
use crate::{Connection, Duplex, Protocol, websocket};

/// A forwarded connection takes two.
const MOST_STREAMS: usize = 2048;

/// Names are in lower case.
pub(crate) type Headers = BTreeMap<String, String>;
pub(crate) type Streams = mpsc::Receiver<(Headers, Channel)>;

/// Runs `work` on the streams that the client opens.
pub(crate) async fn serve<F: Future<Output = ()>>(
    connection: impl Connection,
    protocol: Protocol,
    work: impl FnOnce(Streams) -> F,
) {
    let Duplex { reader, writer } = if protocol == Protocol::SpdyInWebSocket {
        websocket::tunnel(connection).await
    } else {
        let (reader, writer) = tokio::io::split(connection);
        Duplex { reader: Box::pin(reader), writer: Box::pin(writer) }
    };
    let (sender, queue) = outgoing_queue();
    let (opened, streams) = mpsc::channel(1);
    let receive = async {
        let mut frames = FramedRead::new(reader, FrameReader::new());
        let mut inlets: BTreeMap<u32, Inlet> = BTreeMap::new();
        while let Some(Ok(frame)) = frames.next().await {
            let (id, last) = match frame {
                Frame::Open { id, headers, last } => {
                    inlets.retain(|_, inlet| inlet.is_in_use());
                    if inlets.len() >= MOST_STREAMS {
                        let _ = sender.send(Outgoing::Refuse(id)).await;
                        continue;
                    }
                    let (inlet, channel) = Channel::open(id, &sender);
                    inlets.insert(id, inlet);
                    let _ = sender.send(Outgoing::Accept(id)).await;
                    let _ = opened.send((headers, channel)).await;
                    (id, last)
                }
                Frame::Data { id, data, last } => {
                    if let Some(inlet) = inlets.get(&id) {
                        inlet.deliver(data).await;
                    }
                    (id, last)
                }
                Frame::Reset { id } => {
                    inlets.remove(&id);
                    continue;
                }
                // The client's pings are odd; an even one is its answer to ours.
                Frame::Ping { id } if id % 2 == 1 => {
                    let _ = sender.send(Outgoing::Pong(id)).await;
                    continue;
                }
                Frame::Ping { .. } | Frame::Other => continue,
            };
            if last && let Some(inlet) = inlets.get_mut(&id) {
                inlet.end_input();
            }
        }
    };
    run_session(work(streams), receive, queue, FramedWrite::new(writer, FrameWriter::default())).await;
}
