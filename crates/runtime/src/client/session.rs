//! Exec and attach.

use std::io;
use std::os::fd::OwnedFd;
use std::pin::Pin;

use anyhow::Context;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use rustix::termios::{Winsize, tcsetwinsize};
use tokio::io::{AsyncRead, AsyncWrite};

use super::Runtime;
use super::pipe::{Sink, Source};
use crate::log::Stream;
use crate::protocol::{Attachment, Request};
use crate::wire::Connection;
use crate::{ContainerId, Result, Stdio};

type Input = Pin<Box<dyn AsyncWrite + Send>>;
pub type Output = Pin<Box<dyn AsyncRead + Send>>;

/// The streams that were asked for. Read `stdout` and `stderr` side by side, or the process may block.
pub struct Session {
    /// Drop it to end the input.
    pub stdin: Option<Input>,
    pub stdout: Option<Output>,
    pub stderr: Option<Output>,
    pub terminal: Option<Terminal>,
    /// The exit code. Dropping this earlier kills an exec's process group, and leaves an attached container alone.
    pub exit: BoxFuture<'static, Result<i32>>,
}

pub struct Terminal(OwnedFd);

impl Terminal {
    pub fn resize(&self, columns: u16, rows: u16) {
        // Fails only when the terminal is gone.
        let _ = tcsetwinsize(&self.0, Winsize { ws_col: columns, ws_row: rows, ws_xpixel: 0, ws_ypixel: 0 });
    }
}

impl Runtime {
    /// Runs a command as the container's own process runs. A missing program is an error of kind `Start`.
    pub async fn exec(&self, id: &ContainerId, command: Vec<String>, stdio: Stdio) -> Result<Session> {
        let ((), descriptors, connection) = self.supervisor.call(&Request::Exec(id.clone(), command, stdio)).await?;
        let mut descriptors = descriptors.into_iter();
        let terminal = if stdio.tty { descriptors.next() } else { None };
        // A terminal's input and output are watched apart, so each needs a descriptor of its own.
        let mut end = |wanted: bool| match &terminal {
            _ if !wanted => None,
            Some(terminal) => Some(terminal.try_clone()),
            None => descriptors.next().map(Ok),
        };
        Ok(Session {
            stdin: end(stdio.stdin).map(input).transpose()?,
            stdout: end(stdio.stdout).map(output).transpose()?,
            stderr: end(stdio.stderr && !stdio.tty).map(output).transpose()?,
            terminal: terminal.map(Terminal),
            exit: exit_code(connection),
        })
    }

    /// Joins the main process's streams from now on. The container decides whether there is a terminal or an input.
    pub async fn attach(&self, id: &ContainerId, stdio: Stdio) -> Result<Session> {
        let request = Request::Attach(id.clone(), stdio.stdin);
        let (Attachment { from, tty, stdin }, mut descriptors, connection) = self.supervisor.call(&request).await?;
        let end = descriptors.pop();
        // The log already has every byte, so a slow reader neither loses output nor holds up the container.
        let follow = |stream| self.follow_stream(id, from, stream);
        Ok(Session {
            stdout: stdio.stdout.then(|| follow(Stream::Out)),
            stderr: (stdio.stderr && !tty).then(|| follow(Stream::Err)),
            stdin: end.as_ref().filter(|_| stdin).map(OwnedFd::try_clone).map(input).transpose()?,
            terminal: end.filter(|_| tty).map(Terminal),
            exit: exit_code(connection),
        })
    }
}

fn input(end: io::Result<OwnedFd>) -> anyhow::Result<Input> {
    Ok(Box::pin(Sink::new(end?)?))
}

fn output(end: io::Result<OwnedFd>) -> anyhow::Result<Output> {
    Ok(Box::pin(Source::new(end?)?))
}

fn exit_code(connection: Connection) -> BoxFuture<'static, Result<i32>> {
    async move { Ok(connection.receive().await.context("lost the supervisor")?.0) }.boxed()
}
