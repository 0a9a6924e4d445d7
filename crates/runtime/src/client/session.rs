//! Exec and attach.

use std::io;
use std::os::fd::OwnedFd;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use anyhow::Context as _;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use rustix::io::Errno;
use rustix::termios::{Winsize, tcsetwinsize};
use tokio::io::unix::AsyncFd;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::Runtime;
use crate::kernel::watch_descriptor;
use crate::log::Stream;
use crate::protocol::{Attachment, Request};
use crate::wire::Connection;
use crate::{ContainerId, Result, Stdio};

pub type Output = Pin<Box<dyn AsyncRead + Send>>;

/// The streams that were asked for. Read `stdout` and `stderr` side by side, or the process may block.
pub struct Session {
    /// Drop it to end the input.
    pub stdin: Option<Pin<Box<dyn AsyncWrite + Send>>>,
    pub stdout: Option<Output>,
    pub stderr: Option<Output>,
    pub terminal: Option<Terminal>,
    /// The exit code. Dropping this earlier kills an exec's process group, and leaves an attached container alone.
    pub exit: BoxFuture<'static, Result<i32>>,
}

#[derive(Clone)]
pub struct Terminal(Descriptor);

impl Terminal {
    pub fn resize(&self, columns: u16, rows: u16) {
        // Fails only when the terminal is gone.
        let _ = tcsetwinsize(&*self.0.0, Winsize { ws_col: columns, ws_row: rows, ws_xpixel: 0, ws_ypixel: 0 });
    }
}

impl Runtime {
    /// Runs a command as the container's own process runs. A missing program is an error of kind `Start`.
    pub async fn exec(&self, id: &ContainerId, command: Vec<String>, stdio: Stdio) -> Result<Session> {
        let ((), descriptors, connection) = self.supervisor.call(&Request::Exec(id.clone(), command, stdio)).await?;
        let mut ends = descriptors.into_iter().map(Descriptor::new).collect::<anyhow::Result<Vec<_>>>()?.into_iter();
        let terminal = if stdio.tty { ends.next() } else { None };
        let mut end = |wanted: bool| wanted.then(|| terminal.clone().or_else(|| ends.next())).flatten();
        let (stdin, stdout, stderr) = (end(stdio.stdin), end(stdio.stdout), end(stdio.stderr && !stdio.tty));
        let exit = exit_code(connection);
        Ok(Session {
            stdin: stdin.map(|end| Box::pin(end) as _),
            stdout: stdout.map(|end| Box::pin(end) as _),
            stderr: stderr.map(|end| Box::pin(end) as _),
            terminal: terminal.map(Terminal),
            exit,
        })
    }

    /// Joins the main process's streams from now on. The container decides whether there is a terminal or an input.
    pub async fn attach(&self, id: &ContainerId, stdio: Stdio) -> Result<Session> {
        let request = Request::Attach(id.clone(), stdio.stdin);
        let (Attachment { from, tty, stdin }, mut descriptors, connection) = self.supervisor.call(&request).await?;
        let input = descriptors.pop().map(Descriptor::new).transpose()?;
        // The log already has every byte, so a slow reader neither loses output nor holds up the container.
        let output = |stream| self.follow_stream(id, from, stream);
        Ok(Session {
            stdout: stdio.stdout.then(|| output(Stream::Out)),
            stderr: (stdio.stderr && !tty).then(|| output(Stream::Err)),
            terminal: input.clone().filter(|_| tty).map(Terminal),
            stdin: input.filter(|_| stdin).map(|end| Box::pin(end) as _),
            exit: exit_code(connection),
        })
    }
}

fn exit_code(connection: Connection) -> BoxFuture<'static, Result<i32>> {
    async move { Ok(connection.receive().await.context("lost the supervisor")?.0) }.boxed()
}

/// An end of a pipe, or a terminal's master.
#[derive(Clone)]
struct Descriptor(Arc<AsyncFd<Arc<OwnedFd>>>);

impl Descriptor {
    fn new(descriptor: OwnedFd) -> anyhow::Result<Self> {
        Ok(Self(Arc::new(watch_descriptor(descriptor)?)))
    }
}

impl AsyncRead for Descriptor {
    fn poll_read(self: Pin<&mut Self>, context: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        loop {
            let mut ready = ready!(self.0.poll_read_ready(context))?;
            match rustix::io::read(&*self.0, buffer.initialize_unfilled()) {
                Ok(count) => buffer.advance(count),
                Err(Errno::AGAIN) if !ready.ready().is_read_closed() => {
                    ready.clear_ready();
                    continue;
                }
                // How a terminal says that its last user has left.
                Err(Errno::IO | Errno::AGAIN) => {}
                Err(error) => return Poll::Ready(Err(error.into())),
            }
            return Poll::Ready(Ok(()));
        }
    }
}

impl AsyncWrite for Descriptor {
    fn poll_write(self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        loop {
            let mut ready = ready!(self.0.poll_write_ready(context))?;
            match rustix::io::write(&*self.0, bytes) {
                Err(Errno::AGAIN) if ready.ready().is_write_closed() => return Poll::Ready(Err(Errno::PIPE.into())),
                Err(Errno::AGAIN) => ready.clear_ready(),
                written => return Poll::Ready(Ok(written?)),
            }
        }
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}
