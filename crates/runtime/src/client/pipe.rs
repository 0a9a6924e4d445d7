//! A session's ends of its pipes, or of its terminal's master.

use std::io;
use std::os::fd::OwnedFd;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use rustix::io::Errno;
use tokio::io::unix::AsyncFd;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::task::coop::poll_proceed;

use crate::kernel::watch_descriptor;

/// A pipe that has carried this much grows to this size, the most that the kernel grants any user by default.
const BULK_BYTES: usize = 1 << 20;

pub struct Source {
    descriptor: Arc<OwnedFd>,
    /// Only while it is empty, since a watched pipe wakes a thread at each write, and programs write in small pieces.
    watch: Option<AsyncFd<Arc<OwnedFd>>>,
    carried: usize,
}

impl Source {
    pub fn new(descriptor: OwnedFd) -> io::Result<Self> {
        rustix::io::ioctl_fionbio(&descriptor, true)?;
        Ok(Self { descriptor: descriptor.into(), watch: None, carried: 0 })
    }

    fn count(&mut self, bytes: usize) {
        if self.carried < BULK_BYTES {
            self.carried += bytes;
            if self.carried >= BULK_BYTES {
                // A terminal has no size to set, and a refusal costs only speed.
                _ = rustix::pipe::fcntl_setpipe_size(&self.descriptor, BULK_BYTES);
            }
        }
    }
}

impl AsyncRead for Source {
    fn poll_read(self: Pin<&mut Self>, context: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let (this, turn) = (self.get_mut(), ready!(poll_proceed(context)));
        let count = loop {
            let event = match &this.watch {
                Some(watch) => Some(ready!(watch.poll_read_ready(context))?),
                None => None,
            };
            match (rustix::io::read(&this.descriptor, buffer.initialize_unfilled()), event) {
                (Ok(count), _) => break count,
                (Err(Errno::AGAIN), None) => this.watch = Some(watch_descriptor(this.descriptor.clone())?),
                (Err(Errno::AGAIN), Some(mut event)) if !event.ready().is_read_closed() => event.clear_ready(),
                // How a terminal says that its last user has left.
                (Err(Errno::IO | Errno::AGAIN), _) => break 0,
                (Err(error), _) => return Poll::Ready(Err(error.into())),
            }
        };
        turn.made_progress();
        this.watch = None;
        this.count(count);
        buffer.advance(count);
        Poll::Ready(Ok(()))
    }
}

pub struct Sink(AsyncFd<Arc<OwnedFd>>);

impl Sink {
    pub fn new(descriptor: OwnedFd) -> io::Result<Self> {
        watch_descriptor(descriptor).map(Self)
    }
}

impl AsyncWrite for Sink {
    fn poll_write(self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        loop {
            let mut ready = ready!(self.0.poll_write_ready(context))?;
            match rustix::io::write(&self.0, bytes) {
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
