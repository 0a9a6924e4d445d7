//! Carries a log, a port or a process over a link of its own.
//!
//! A log and a port are bare bytes. A process goes in frames, whose first byte names the channel.

use std::future::{pending, ready};
use std::io;

use bytes::{Bytes, BytesMut};
use futures_util::{FutureExt, StreamExt, stream};
use muster_model::{ApiError, Ref};
use muster_server::Link;
use muster_streams::{PodStreams, Process, Reader, Stdio, TerminalSize, Writer};
use tokio::io::{AsyncReadExt, AsyncWriteExt, copy, copy_bidirectional, duplex, join, split};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio_util::io::ReaderStream;

use crate::wire::{Stream, answer, encode, frames};

/// An empty frame ends the input.
const STDIN: u8 = 0;
const STDOUT: u8 = 1;
const STDERR: u8 = 2;
const EXIT: u8 = 3;
const RESIZE: u8 = 4;
const CHUNK_BYTES: usize = 32 * 1024;
const MOST_PENDING_SIZES: usize = 64;

fn frame(channel: u8, data: &[u8]) -> Bytes {
    [&[channel], data].concat().into()
}

fn frames_of(channel: u8, reader: Option<Reader>) -> impl futures_util::Stream<Item = io::Result<Bytes>> {
    let chunks = stream::iter(reader).flat_map(|reader| ReaderStream::with_capacity(reader, CHUNK_BYTES));
    // A terminal whose program has ended reads as an error.
    chunks.filter_map(move |chunk| ready(chunk.ok().map(|chunk| Ok(frame(channel, &chunk)))))
}

/// Data for a program that has stopped reading is dropped.
async fn deliver(writer: &mut Option<Writer>, data: &[u8]) {
    let Some(open) = writer else { return };
    if data.is_empty() || open.write_all(data).await.is_err() || open.flush().await.is_err() {
        open.shutdown().await.ok();
        *writer = None;
    }
}

/// The node's end.
pub async fn serve(
    mut link: Link,
    pods: &dyn PodStreams,
    pod: Result<Ref, ApiError>,
    stream: Stream,
) -> io::Result<()> {
    let pod = accept_or_refuse(&mut link, pod, false).await?;
    let opened = match stream {
        Stream::Logs(options) => {
            let mut log = accept_or_refuse(&mut link, pods.logs(pod, options).await, true).await?;
            let (mut reader, mut writer) = split(link);
            return tokio::select! {
                copied = async { copy(&mut log, &mut writer).await?; writer.shutdown().await } => copied,
                _ = reader.read_u8() => Ok(()),
            };
        }
        Stream::Port(port) => {
            let port = accept_or_refuse(&mut link, pods.port_forward(pod, port).await, true).await?;
            return copy_bidirectional(&mut link, &mut join(port.reader, port.writer)).await.map(drop);
        }
        Stream::Exec { container, command, stdio } => pods.exec(pod, container, command, stdio).await,
        Stream::Attach { container, stdio } => pods.attach(pod, container, stdio).await,
    };
    let Process { mut stdin, stdout, stderr, resize, exit } = accept_or_refuse(&mut link, opened, true).await?;
    let (sink, mut source) = frames(link).split();
    let output = async {
        let exit = exit.map(|exit| Ok(frame(EXIT, &encode(&exit)?))).into_stream();
        stream::select(frames_of(STDOUT, stdout), frames_of(STDERR, stderr)).chain(exit).forward(sink).await?;
        // Closing with unread input would reset the connection, and might take the last output with it.
        pending().await
    };
    let input = async {
        while let Some(frame) = source.next().await {
            match frame?[..] {
                [STDIN, ref data @ ..] => deliver(&mut stdin, data).await,
                [RESIZE, a, b, c, d] => {
                    resize(TerminalSize { width: u16::from_be_bytes([a, b]), height: u16::from_be_bytes([c, d]) })
                }
                _ => {}
            }
        }
        Ok(())
    };
    tokio::select! {
        ended = output => ended,
        ended = input => ended,
    }
}

/// Tells the server of a refusal, and of success if this step `is_last`.
async fn accept_or_refuse<T>(link: &mut Link, step: Result<T, ApiError>, is_last: bool) -> io::Result<T> {
    if is_last || step.is_err() {
        answer(link, step.as_ref().map(drop).map_err(ApiError::clone)).await?;
    }
    step.map_err(io::Error::other)
}

/// The server's end of a process.
pub fn process(link: Link, stdio: Stdio) -> Process {
    let pipe = |wanted: bool| {
        let ends = wanted.then(|| duplex(CHUNK_BYTES));
        ends.map(|(reader, writer)| (Box::pin(reader) as Reader, Box::pin(writer) as Writer)).unzip()
    };
    let ((typed, stdin), (stdout, mut to_stdout)) = (pipe(stdio.stdin), pipe(stdio.stdout));
    let (stderr, mut to_stderr) = pipe(stdio.stderr);
    let (resized, mut sizes) = mpsc::channel(MOST_PENDING_SIZES);
    let (sink, mut source) = frames(link).split();
    let input = async move {
        let end = stream::iter(stdio.stdin.then(|| Ok(frame(STDIN, &[]))));
        let sizes = stream::poll_fn(move |context| sizes.poll_recv(context)).map(Ok);
        stream::select(frames_of(STDIN, typed).chain(end), sizes).chain(stream::pending()).forward(sink).await.ok();
        pending().await
    };
    let output = async move {
        loop {
            let frame = source.next().await.and_then(Result::ok).unwrap_or_else(BytesMut::new);
            match frame[..] {
                [STDOUT, ref data @ ..] => deliver(&mut to_stdout, data).await,
                [STDERR, ref data @ ..] => deliver(&mut to_stderr, data).await,
                [EXIT, ref exit @ ..] => return serde_json::from_slice(exit).ok(),
                _ => return None,
            }
        }
    };
    // It runs whether or not the exit is awaited, and ends when that is dropped.
    let mut task = JoinSet::new();
    task.spawn(async {
        tokio::select! {
            exit = output => exit,
            never = input => never,
        }
    });
    let exit = async move {
        let exit = task.join_next().await.and_then(Result::ok).flatten();
        exit.unwrap_or_else(|| Err("the connection to the node was lost".into()))
    };
    let resize = move |TerminalSize { width, height }| {
        resized.try_send(frame(RESIZE, &[width.to_be_bytes(), height.to_be_bytes()].concat())).ok();
    };
    Process { stdin, stdout, stderr, resize: Box::new(resize), exit: exit.boxed() }
}
