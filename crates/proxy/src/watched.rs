//! Notes what a client's connection does, so that one slow timer can enforce every limit on it.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize};
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

/// In ticks: for a request's head, between bytes of a body, and between requests.
pub const HEAD_TICKS: u32 = 2;
pub const STALL_TICKS: u32 = 12;
pub const IDLE_TICKS: u32 = 120;
const LENGTH: &[u8] = b"\ncontent-length:";

/// Only one thread touches it. Hyper asks that a connection which may be upgraded can be sent to another.
#[derive(Default)]
pub struct Activity {
    requests: AtomicU32,
    /// Ticks since the last byte, and since a request last began or ended.
    silent_ticks: AtomicU32,
    idle_ticks: AtomicU32,
    has_read: AtomicBool,
    is_http2: AtomicBool,
    is_in_head: AtomicBool,
    head_has_length: AtomicBool,
    /// How much of `LENGTH` the last read ended with.
    matched: AtomicUsize,
    is_write_blocked: AtomicBool,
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
    pub fn begin_request(&self, is_http2: bool) -> bool {
        self.is_http2.store(is_http2, Relaxed);
        self.matched.store(0, Relaxed);
        add(&self.requests, 1);
        self.is_in_head.store(false, Relaxed);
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
            self.is_http2.store(bytes.starts_with(b"PRI * HTTP/2"), Relaxed);
        }
        if self.requests.load(Relaxed) > 0 || self.is_http2.load(Relaxed) {
            return;
        }
        // Some clients send a spare line break after a body.
        let bytes = if self.is_in_head.load(Relaxed) { bytes } else { bytes.trim_ascii_start() };
        if !bytes.is_empty() && !self.is_in_head.load(Relaxed) {
            self.is_in_head.store(true, Relaxed);
            self.idle_ticks.store(0, Relaxed);
        }
        self.see_head(bytes);
    }

    fn see_head(&self, bytes: &[u8]) {
        let mut matched = self.matched.load(Relaxed);
        for byte in bytes {
            matched = match (matched, byte) {
                // An empty line ends the head.
                (1, b'\n') => break,
                (1, b'\r') | (_, b'\n') => 1,
                (0, _) => 0,
                _ if LENGTH.get(matched) == Some(&byte.to_ascii_lowercase()) => matched + 1,
                _ => 0,
            };
            if matched == LENGTH.len() {
                return self.head_has_length.store(true, Relaxed);
            }
        }
        self.matched.store(matched, Relaxed);
    }

    pub fn tick(&self, awaits_body: bool) -> Verdict {
        let (silent, idle) = (add(&self.silent_ticks, 1), add(&self.idle_ticks, 1));
        let is_idle = self.requests.load(Relaxed) == 0;
        let is_writing = self.is_write_blocked.load(Relaxed);
        let is_stalled = is_writing || (!is_idle && awaits_body);
        let is_in_head = !is_writing && self.is_in_head.load(Relaxed);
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_length_is_seen_in_a_head_however_it_is_split_and_not_in_a_body() {
        let cases = [
            ("\r\nPOST / HTTP/1.1\r\nContent-Type: a\r\nContent-LENGTH: 1\r\n\r\n", true),
            ("POST / HTTP/1.1\r\nX-Content-Length: 1\r\n\r\n", false),
        ];
        for (head, has_length) in cases {
            let activity = Activity::default();
            for split in 1..head.len() {
                activity.see_input(&head.as_bytes()[..split]);
                activity.see_input(format!("{}\ncontent-length: 1", &head[split..]).as_bytes());
                assert_eq!(activity.begin_request(false), has_length, "{head:?} at {split}");
                activity.end_request();
            }
        }
    }
}
