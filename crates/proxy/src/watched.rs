//! Notes what a client's connection does, so that one slow timer can enforce every limit on it.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

/// In ticks: for a request's head, between bytes of a body, and between requests.
pub const HEAD_TICKS: u32 = 2;
const STALL_TICKS: u32 = 12;
const IDLE_TICKS: u32 = 120;

/// Only one thread touches it. Hyper asks that a connection which may be upgraded can be sent to another.
#[derive(Default)]
pub struct Activity {
    requests: AtomicU32,
    /// Ticks since the last byte, and since a request last began or ended.
    silent_ticks: AtomicU32,
    idle_ticks: AtomicU32,
    has_read: AtomicBool,
    is_http2: AtomicBool,
    is_between_heads: AtomicBool,
    head_has_length: AtomicBool,
    is_write_blocked: AtomicBool,
    pub awaits_body: AtomicBool,
}

#[derive(PartialEq)]
pub enum Verdict {
    Fine,
    Idle,
    TooSlow,
}

/// Adds without locking the bus, and returns the old value.
fn add(count: &AtomicU32, amount: i32) -> u32 {
    let old = count.load(Relaxed);
    count.store(old.saturating_add_signed(amount), Relaxed);
    old
}

impl Activity {
    /// Returns whether the head had a `Content-Length`, which hyper hides beside a `Transfer-Encoding`.
    pub fn begin_request(&self) -> bool {
        add(&self.requests, 1);
        self.is_between_heads.store(true, Relaxed);
        let has_length = self.head_has_length.load(Relaxed);
        self.head_has_length.store(false, Relaxed);
        has_length
    }

    pub fn end_request(&self) {
        add(&self.requests, -1);
        self.idle_ticks.store(0, Relaxed);
    }

    fn see_input(&self, bytes: &[u8]) {
        self.silent_ticks.store(0, Relaxed);
        if !self.has_read.load(Relaxed) {
            self.has_read.store(true, Relaxed);
            self.idle_ticks.store(0, Relaxed);
            self.is_http2.store(bytes.starts_with(b"PRI "), Relaxed);
        }
        // Some clients send a spare line break after a body.
        if self.requests.load(Relaxed) > 0 || self.is_http2.load(Relaxed) || bytes.trim_ascii().is_empty() {
            return;
        }
        if self.is_between_heads.load(Relaxed) {
            self.is_between_heads.store(false, Relaxed);
            self.idle_ticks.store(0, Relaxed);
        }
        const LENGTH: &[u8] = b"content-length:";
        let mut lines = bytes.split(|byte| *byte == b'\n').take_while(|line| !matches!(line, [] | [b'\r']));
        if lines.any(|line| line.get(..LENGTH.len()).is_some_and(|name| name.eq_ignore_ascii_case(LENGTH))) {
            self.head_has_length.store(true, Relaxed);
        }
    }

    pub fn tick(&self) -> Verdict {
        let (silent, idle) = (add(&self.silent_ticks, 1), add(&self.idle_ticks, 1));
        let (is_http1, is_idle) = (!self.is_http2.load(Relaxed), self.requests.load(Relaxed) == 0);
        let is_writing = self.is_write_blocked.load(Relaxed);
        let is_stalled = is_writing || (is_http1 && !is_idle && self.awaits_body.load(Relaxed));
        let is_in_head =
            is_http1 && is_idle && !is_writing && self.has_read.load(Relaxed) && !self.is_between_heads.load(Relaxed);
        // Pools and browsers open connections ahead of need, so one that has said nothing gets the longer limit.
        let is_mute = !self.has_read.load(Relaxed);
        let ignores_goodbye = is_idle && idle >= IDLE_TICKS + STALL_TICKS;
        if ((is_stalled || is_mute) && silent >= STALL_TICKS) || (is_in_head && idle >= HEAD_TICKS) || ignores_goodbye {
            Verdict::TooSlow
        } else if is_idle && idle >= IDLE_TICKS {
            Verdict::Idle
        } else {
            Verdict::Fine
        }
    }
}

pub struct Watched<T> {
    pub stream: T,
    pub activity: Arc<Activity>,
}

impl<T: AsyncRead + Unpin> AsyncRead for Watched<T> {
    fn poll_read(mut self: Pin<&mut Self>, context: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        let before = buffer.filled().len();
        ready!(Pin::new(&mut self.stream).poll_read(context, buffer))?;
        self.activity.see_input(&buffer.filled()[before..]);
        Poll::Ready(Ok(()))
    }
}

impl<T: AsyncWrite + Unpin> AsyncWrite for Watched<T> {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut self.stream).poll_write(context, bytes);
        self.activity.is_write_blocked.store(written.is_pending(), Relaxed);
        if written.is_ready() {
            self.activity.silent_ticks.store(0, Relaxed);
        }
        written
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
