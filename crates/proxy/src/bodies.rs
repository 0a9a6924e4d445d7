//! The bodies of requests and answers, as they stream through.

use std::cell::RefCell;
use std::pin::Pin;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use hyper::body::{Body, Frame, Incoming, SizeHint};

use crate::Failure;
use crate::client::Client;
use crate::counting::Tally;
use crate::upstream::{Path, Upstream, unwatched};
use crate::watched::Activity;

/// How much of a body is kept, in case an HTTP/2 server turns the request away unread.
const LONGEST_RECORDING: usize = 64 * 1024;
/// What a kept frame costs beside its bytes.
const FRAME_COST: usize = 256;

type Polled = Poll<Option<Result<Frame<Bytes>, Failure>>>;

pub enum Upload {
    Direct(Incoming, Arc<Activity>),
    Recorded { recording: Recording, reader: u32, position: usize },
}

#[derive(Clone)]
pub struct Recording(Rc<RefCell<Tape>>);

struct Tape {
    source: Upload,
    /// `None` once it has grown too long.
    frames: Option<Vec<Frame<Bytes>>>,
    size: usize,
    /// Only the latest reader gets anything.
    reader: u32,
}

fn copy(frame: &Frame<Bytes>) -> Frame<Bytes> {
    frame
        .data_ref()
        .cloned()
        .map_or_else(|| Frame::trailers(frame.trailers_ref().cloned().unwrap_or_default()), Frame::data)
}

impl Recording {
    /// The body from its start, if all that was read of it is kept.
    pub fn replay(self) -> Option<Upload> {
        let mut tape = self.0.borrow_mut();
        tape.frames.as_ref()?;
        tape.reader += 1;
        Some(Upload::Recorded { recording: self.clone(), reader: tape.reader, position: 0 })
    }
}

impl Tape {
    fn kept(&self, position: usize) -> Option<&Frame<Bytes>> {
        self.frames.as_ref()?.get(position)
    }

    fn poll(&mut self, context: &mut Context, position: &mut usize) -> Polled {
        if let Some(frame) = self.kept(*position) {
            *position += 1;
            return Poll::Ready(Some(Ok(copy(frame))));
        }
        let next = ready!(Pin::new(&mut self.source).poll_frame(context));
        match (&next, &mut self.frames) {
            (Some(Ok(frame)), Some(frames)) if self.size < LONGEST_RECORDING => {
                self.size += frame.data_ref().map_or(0, Bytes::len) + FRAME_COST;
                *position += 1;
                frames.push(copy(frame));
            }
            (None, _) => {}
            _ => self.frames = None,
        }
        Poll::Ready(next)
    }
}

impl Upload {
    pub fn record(self) -> (Self, Recording) {
        if let Self::Recorded { recording, .. } = &self {
            let recording = recording.clone();
            return (self, recording);
        }
        let recording =
            Recording(Rc::new(RefCell::new(Tape { source: self, frames: Some(Vec::new()), size: 0, reader: 0 })));
        (Self::Recorded { recording: recording.clone(), reader: 0, position: 0 }, recording)
    }
}

impl Body for Upload {
    type Data = Bytes;
    type Error = Failure;

    fn poll_frame(self: Pin<&mut Self>, context: &mut Context) -> Polled {
        match self.get_mut() {
            Self::Direct(body, activity) => {
                let polled = Pin::new(body).poll_frame(context);
                activity.awaits_body.store(polled.is_pending(), Relaxed);
                polled.map_err(Into::into)
            }
            Self::Recorded { recording, reader, position } => match &mut *recording.0.borrow_mut() {
                tape if tape.reader == *reader => tape.poll(context, position),
                _ => Poll::Ready(Some(Err("the request has moved to another connection".into()))),
            },
        }
    }

    fn is_end_stream(&self) -> bool {
        match self {
            Self::Direct(body, _) => body.is_end_stream(),
            Self::Recorded { recording, position, .. } => {
                let tape = recording.0.borrow();
                tape.kept(*position).is_none() && tape.source.is_end_stream()
            }
        }
    }

    fn size_hint(&self) -> SizeHint {
        match self {
            Self::Direct(body, _) => body.size_hint(),
            Self::Recorded { .. } => SizeHint::default(),
        }
    }
}

/// A request that is under way. It lasts until the body of its answer is dropped.
pub struct Visit(pub Rc<Client>);

impl Drop for Visit {
    fn drop(&mut self) {
        self.0.activity.end_request();
    }
}

/// What comes with a pod's answer.
pub struct Relay {
    pub body: Incoming,
    pub path: Path,
    pub upstream: Upstream,
    pub tally: Option<Box<Tally>>,
}

pub struct Answer {
    /// Without one, the proxy itself answers with `text`.
    pub relay: Option<Relay>,
    pub text: &'static str,
    pub visit: Visit,
}

impl Relay {
    fn poll(&mut self, context: &mut Context) -> Polled {
        let mut body = Pin::new(&mut self.body);
        let mut polled = if self.path.is_http2 { Poll::Pending } else { body.as_mut().poll_frame(&mut unwatched()) };
        if polled.is_pending() {
            let is_over = self.upstream.drive(context);
            polled = if is_over { body.poll_frame(context) } else { body.poll_frame(&mut unwatched()) };
        }
        if let (Some(tally), Poll::Ready(Some(frame))) = (&mut self.tally, &polled) {
            tally.is_error |= frame.is_err();
            frame.iter().filter_map(Frame::trailers_ref).for_each(|trailers| tally.see_fields(trailers));
        }
        polled.map_err(Into::into)
    }
}

impl Body for Answer {
    type Data = Bytes;
    type Error = Failure;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context) -> Polled {
        match &mut self.relay {
            Some(relay) => relay.poll(context),
            None => Poll::Ready(
                Some(std::mem::take(&mut self.text))
                    .filter(|text| !text.is_empty())
                    .map(|text| Ok(Frame::data(text.into()))),
            ),
        }
    }

    fn is_end_stream(&self) -> bool {
        self.relay.as_ref().map_or(self.text.is_empty(), |relay| relay.body.is_end_stream())
    }

    fn size_hint(&self) -> SizeHint {
        self.relay.as_ref().map_or(SizeHint::with_exact(self.text.len() as u64), |relay| relay.body.size_hint())
    }
}

impl Drop for Answer {
    fn drop(&mut self) {
        if let Some(Relay { body, path, upstream, .. }) = self.relay.take().filter(|relay| !relay.path.is_http2) {
            drop(body);
            let local = &self.visit.0.local;
            local.idle.keep(path, upstream, &local.table.borrow());
        }
    }
}
