//! What a node offers for the pods that it runs.

use std::pin::Pin;

use futures_util::future::BoxFuture;
use muster_model::{ApiError, Ref, Text, Time};
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncRead, AsyncWrite};

pub type Reader = Pin<Box<dyn AsyncRead + Send>>;
pub type Writer = Pin<Box<dyn AsyncWrite + Send>>;

/// The client gets a refusal as a `Status`, such as 400 for a container that has not started.
pub type Opened<'a, T> = BoxFuture<'a, Result<T, ApiError>>;

/// The caller has checked that the pod is bound to a node, and that its spec names the container.
pub trait PodStreams: Send + Sync {
    /// The log as the client is to see it. The caller applies `limitBytes`, and ends a follow by dropping the reader.
    fn logs(&self, pod: Ref, options: LogOptions) -> Opened<'_, Reader>;

    fn exec(&self, pod: Ref, container: Text, command: Vec<String>, stdio: Stdio) -> Opened<'_, Process>;

    fn attach(&self, pod: Ref, container: Text, stdio: Stdio) -> Opened<'_, Process>;

    /// A TCP connection to `localhost:port`, as the pod sees it.
    fn port_forward(&self, pod: Ref, port: u16) -> Opened<'_, Duplex>;
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct LogOptions {
    pub container: Text,
    pub follow: bool,
    /// The log of the run before the current one.
    pub previous: bool,
    /// Starts each line with its RFC 3339 time and a space.
    pub timestamps: bool,
    pub since: Option<Time>,
    pub tail_lines: Option<u64>,
}

/// The streams that the client asks for. With a terminal, all output comes on `stdout`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Stdio {
    pub stdin: bool,
    pub stdout: bool,
    pub stderr: bool,
    pub tty: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct TerminalSize {
    pub width: u16,
    pub height: u16,
}

/// A command or container that a client is connected to. All of it is dropped when the client leaves.
pub struct Process {
    /// Shut down and dropped when the client's input ends.
    pub stdin: Option<Writer>,
    /// Both outputs are read to their end before the exit is reported.
    pub stdout: Option<Reader>,
    pub stderr: Option<Reader>,
    pub resize: Box<dyn Fn(TerminalSize) + Send + Sync>,
    /// The exit code, or why the command could not run.
    pub exit: BoxFuture<'static, Result<i32, String>>,
}

/// Both directions of a connection. Shutting the writer down closes only its direction.
pub struct Duplex {
    pub reader: Reader,
    pub writer: Writer,
}
