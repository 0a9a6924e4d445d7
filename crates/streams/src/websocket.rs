//! Channels in a WebSocket, and a WebSocket as a plain tunnel.

use std::future::ready;
use std::io;

use bytes::Bytes;
use futures_util::stream::{SplitSink, Stream};
use futures_util::{SinkExt, StreamExt, stream};
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::protocol::frame::coding::CloseCode;
use tokio_tungstenite::tungstenite::protocol::{CloseFrame, Role, WebSocketConfig};
use tokio_tungstenite::tungstenite::{Error, Message};
use tokio_util::io::{CopyToBytes, SinkWriter, StreamReader};

use crate::channel::{Channel, Outgoing, outgoing_queue, run_session};
use crate::{Connection, Duplex};

const MOST_MESSAGE_BYTES: usize = 16 << 20;
/// Followed by a channel's number, it ends the client's input there.
const END_OF_INPUT: u8 = 255;

async fn split<C: Connection>(connection: C) -> (SplitSink<WebSocketStream<C>, Message>, impl Stream<Item = Bytes>) {
    let config = WebSocketConfig::default().read_buffer_size(16 * 1024).max_message_size(Some(MOST_MESSAGE_BYTES));
    let (sink, messages) = WebSocketStream::from_raw_socket(connection, Role::Server, Some(config)).await.split();
    let messages = messages.take_while(|message| ready(message.as_ref().is_ok_and(|message| !message.is_close())));
    let payload = |message: Message| (message.is_binary() || message.is_text()).then(|| message.into_data());
    (sink, messages.filter_map(move |message| ready(message.ok().and_then(payload))))
}

/// Runs `work` on the channels from 0 to `count - 1`.
pub(crate) async fn serve<F: Future<Output = ()>>(
    connection: impl Connection,
    count: u8,
    work: impl FnOnce(Vec<Channel>) -> F,
) {
    let (sink, payloads) = split(connection).await;
    let (sender, queue) = outgoing_queue();
    let (mut inlets, channels): (Vec<_>, Vec<_>) = (0..count).map(|id| Channel::open(id.into(), &sender)).unzip();
    let receive = async {
        tokio::pin!(payloads);
        while let Some(payload) = payloads.next().await {
            match payload[..] {
                [END_OF_INPUT, id] if id < count => inlets[usize::from(id)].end_input(),
                [id, ..] if id < count => inlets[usize::from(id)].deliver(payload.slice(1..)).await,
                _ => {}
            }
        }
    };
    let goodbye = u32::from(END_OF_INPUT);
    let work = async {
        work(channels).await;
        let _ = sender.send(Outgoing::End(goodbye)).await;
    };
    let sink = sink.with_flat_map(|outgoing| {
        let message = match outgoing {
            Outgoing::Data(id, data) => Some(Message::binary([&[id as u8], &data[..]].concat())),
            Outgoing::Ping => Some(Message::Ping(Bytes::new())),
            // kubectl takes a close without this code for a failure.
            Outgoing::End(id) if id == goodbye => {
                Some(Message::Close(Some(CloseFrame { code: CloseCode::Normal, reason: "".into() })))
            }
            _ => None,
        };
        stream::iter(message.map(Ok))
    });
    run_session(work, receive, queue, sink).await;
}

pub(crate) async fn tunnel(connection: impl Connection) -> Duplex {
    let (sink, payloads) = split(connection).await;
    let sink = sink.with(|data: Bytes| ready(Ok::<_, Error>(Message::Binary(data)))).sink_map_err(io::Error::other);
    Duplex {
        reader: Box::pin(StreamReader::new(payloads.map(Ok::<_, io::Error>))),
        writer: Box::pin(SinkWriter::new(CopyToBytes::new(sink))),
    }
}
