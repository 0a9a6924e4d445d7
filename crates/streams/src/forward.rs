//! `kubectl port-forward`.

use std::collections::BTreeMap;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;

use crate::channel::{Channel, copy_to};
use crate::{Connection, Duplex, Opened, Protocol, spdy, websocket};

/// Forwards until the client leaves. Over SPDY each connection names its port; plain channels get `ports`, one
/// connection each, and no more than 127 of them.
pub async fn forward_ports<'a>(
    connection: impl Connection,
    protocol: Protocol,
    ports: &[u16],
    connect: impl Fn(u16) -> Opened<'a, Duplex>,
) {
    if protocol != Protocol::Channels {
        return spdy::serve(connection, protocol, |streams| pair_streams(streams, connect)).await;
    }
    let work = async |channels: Vec<Channel>| {
        let (mut channels, running) = (channels.into_iter(), FuturesUnordered::new());
        for port in ports {
            let Some((data, errors)) = channels.next().zip(channels.next()) else { break };
            // Each channel starts with its port.
            data.output.send(port.to_le_bytes().to_vec()).await;
            errors.output.send(port.to_le_bytes().to_vec()).await;
            running.push(forward(*port, connect(*port), data, errors));
        }
        running.count().await;
    };
    websocket::serve(connection, ports.len().min(127) as u8 * 2, work).await;
}

/// A connection comes as two streams with one request id, for errors and for data.
async fn pair_streams<'a>(mut streams: spdy::Streams, connect: impl Fn(u16) -> Opened<'a, Duplex>) {
    let (mut halves, mut running) = (BTreeMap::<String, Channel>::new(), FuturesUnordered::new());
    loop {
        let (mut headers, channel) = tokio::select! {
            Some(()) = running.next() => continue,
            Some(opened) = streams.recv() => opened,
            else => return,
        };
        let request = headers.remove("requestid").unwrap_or_default();
        let Some(other) = halves.remove(&request) else {
            halves.retain(|_, half| !half.abandoned.is_cancelled());
            halves.insert(request, channel);
            continue;
        };
        let is_data = headers.get("streamtype").is_some_and(|name| name == "data");
        let (data, errors) = if is_data { (channel, other) } else { (other, channel) };
        // Nothing listens on port 0, so a port that cannot be read gets its refusal like any other.
        let port = headers.get("port").and_then(|port| port.parse().ok()).unwrap_or(0);
        running.push(forward(port, connect(port), data, errors));
    }
}

async fn forward(port: u16, connecting: Opened<'_, Duplex>, data: Channel, errors: Channel) {
    match connecting.await {
        Ok(Duplex { reader, writer }) => {
            let inbound = async {
                let _ = copy_to(data.input, writer).await;
                data.abandoned.cancelled().await;
            };
            tokio::select! {
                () = data.output.copy_from(reader) => {}
                () = inbound => {}
            }
        }
        Err(error) => {
            errors.output.send(format!("error forwarding port {port}: {error}")).await;
            data.output.end().await;
        }
    }
    errors.output.end().await;
}
