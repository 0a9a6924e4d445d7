//! `kubectl exec` and `attach`.

use std::time::Duration;

use bytes::Bytes;
use futures_util::future::OptionFuture;
use muster_model::ApiError;
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use tokio::sync::mpsc;
use tokio::time::timeout;

use crate::channel::{Channel, copy_to};
use crate::{Connection, Process, Protocol, Reader, Stdio, TerminalSize, spdy, websocket};

/// SPDY's names for the channels, in the order of their numbers in a WebSocket.
const CHANNEL_NAMES: [&str; 5] = ["stdin", "stdout", "stderr", "error", "resize"];
const WAIT_FOR_STREAMS: Duration = Duration::from_secs(30);

type Channels = [Option<Channel>; 5];

/// Returns when the process has ended and the client has heard of it, or when the client leaves.
pub async fn connect_process(connection: impl Connection, protocol: Protocol, stdio: Stdio, process: Process) {
    if protocol == Protocol::Channels {
        let work = async |opened: Vec<Channel>| {
            // Some clients wait for a first message, however empty, before they take the session as open.
            opened[if stdio.stdout { 1 } else { 3 }].output.send(Bytes::new()).await;
            let mut opened = opened.into_iter();
            run(process, CHANNEL_NAMES.map(|_| opened.next())).await;
        };
        return websocket::serve(connection, CHANNEL_NAMES.len() as u8, work).await;
    }
    let work = async |streams| {
        if let Ok(Some(channels)) = timeout(WAIT_FOR_STREAMS, gather(streams, stdio)).await {
            run(process, channels).await;
        }
    };
    spdy::serve(connection, protocol, work).await;
}

async fn gather(mut streams: spdy::Streams, stdio: Stdio) -> Option<Channels> {
    let expected = [stdio.stdin, stdio.stdout, stdio.stderr, true, stdio.tty];
    let mut channels = Channels::default();
    while channels.iter().zip(expected).any(|(channel, expected)| expected && channel.is_none()) {
        let (headers, channel) = streams.recv().await?;
        let name = headers.get("streamtype")?;
        channels[CHANNEL_NAMES.iter().position(|known| known == name)?] = Some(channel);
    }
    Some(channels)
}

async fn run(process: Process, [stdin, stdout, stderr, status, resize]: Channels) {
    // The inputs keep their channels whole, since a channel whose output is dropped counts as closed.
    let feed = async {
        if let Some((Channel { input, output: _open, .. }, writer)) = stdin.zip(process.stdin) {
            let _ = copy_to(input, writer).await;
        }
    };
    let follow_size = async {
        if let Some(Channel { input, output: _open, .. }) = resize {
            read_sizes(input, &*process.resize).await;
        }
    };
    let inputs = async {
        tokio::join!(feed, follow_size);
        std::future::pending().await
    };
    let drain = async |channel: Option<Channel>, reader: Option<Reader>| match (channel, reader) {
        (Some(channel), Some(reader)) => channel.output.copy_from(reader).await,
        (Some(channel), None) => channel.output.end().await,
        (None, reader) => {
            let discard = async |mut reader: Reader| tokio::io::copy(&mut reader, &mut tokio::io::sink()).await;
            OptionFuture::from(reader.map(discard)).await;
        }
    };
    let outputs = async { tokio::join!(process.exit, drain(stdout, process.stdout), drain(stderr, process.stderr)).0 };
    let exit = tokio::select! {
        exit = outputs => exit,
        never = inputs => never,
    };
    if let Some(status) = status {
        status.output.send(exit_status(exit).to_string()).await;
        status.output.end().await;
    }
}

/// Go ignores the case of field names, so clients send either.
#[derive(Deserialize)]
struct Size {
    #[serde(alias = "Width")]
    width: u16,
    #[serde(alias = "Height")]
    height: u16,
}

/// Sizes come as JSON objects, which SPDY may split or join.
async fn read_sizes(mut input: mpsc::Receiver<Bytes>, resize: &(dyn Fn(TerminalSize) + Sync)) {
    const MOST_PENDING_BYTES: usize = 1024;
    let mut pending = Vec::new();
    while let Some(data) = input.recv().await.filter(|_| pending.len() < MOST_PENDING_BYTES) {
        pending.extend_from_slice(&data);
        let mut sizes = serde_json::Deserializer::from_slice(&pending).into_iter::<&RawValue>();
        while let Some(Ok(size)) = sizes.next() {
            if let Ok(Size { width, height }) = serde_json::from_str(size.get()) {
                resize(TerminalSize { width, height });
            }
        }
        pending.drain(..sizes.byte_offset());
    }
}

fn exit_status(exit: Result<i32, String>) -> Value {
    match exit {
        Ok(0) => json!({"metadata": {}, "status": "Success"}),
        Ok(code) => json!({
            "metadata": {}, "status": "Failure", "reason": "NonZeroExitCode",
            "message": format!("command terminated with non-zero exit code: {code}"),
            "details": {"causes": [{"reason": "ExitCode", "message": code.to_string()}]},
        }),
        Err(cause) => ApiError::internal(cause).to_status(),
    }
}
