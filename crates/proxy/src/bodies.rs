//! The bodies of requests and answers, as they stream through.

use std::cell::RefCell;
use std::pin::Pin;
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use hyper::body::{Body, Frame, Incoming, SizeHint};

use crate::Failure;
use crate::client::Client;
use crate::counting::Tally;
use crate::pace::Pace;
use crate::room::Guest;
use crate::upstream::{Path, Upstream, unwatched};

/// How much of a body is kept, in case an HTTP/2 server turns the request away unread.
const LONGEST_RECORDING: usize = 64 * 1024;
/// What a kept frame costs beside its bytes.
const FRAME_COST: usize = 256;
/// An HTTP/2 client has to take this much of an answer within the time limit. It is the size of a frame.
const PORTION: usize = 16 * 1024;

type Polled = Poll<Option<Result<Frame<Bytes>, Failure>>>;

pub enum Upload {
    Direct(Incoming, Rc<Pace>),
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
            Self::Direct(_, pace) if pace.is_broken() => Poll::Ready(Some(Err("the client has stalled".into()))),
            Self::Direct(body, pace) => {
                let polled = Pin::new(body).poll_frame(context);
                pace.see_upload(&polled, context);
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
pub struct Visit {
    pub client: Rc<Client>,
    pub pace: Rc<Pace>,
    /// An HTTP/2 stream counts towards its address's share, since it may take a connection to a pod.
    stream: Option<Arc<Guest>>,
}

impl Visit {
    pub fn new(client: Rc<Client>, is_http2: bool) -> Self {
        let pace = is_http2.then(Pace::of_stream).flatten().unwrap_or_else(|| client.pace.clone());
        Self { pace, stream: is_http2.then(|| client.guest.clone()), client }
    }
}

impl Drop for Visit {
    fn drop(&mut self) {
        self.client.activity.end_request();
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
    pub relay: Option<Relay>,
    /// Goes first: the proxy's own text, or the rest of a large frame.
    pub unsent: Bytes,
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
            if frame.is_err() {
                tally.see_failure();
            }
            frame.iter().filter_map(Frame::trailers_ref).for_each(|trailers| tally.see_fields(trailers));
        }
        polled.map_err(Into::into)
    }
}

impl Answer {
    fn poll(&mut self, context: &mut Context) -> Polled {
        if self.unsent.is_empty() {
            let Some(relay) = &mut self.relay else { return Poll::Ready(None) };
            match ready!(relay.poll(context)).transpose()?.map(Frame::into_data) {
                Some(Ok(data)) => self.unsent = data,
                other => return Poll::Ready(other.and_then(Result::err).map(Ok)),
            }
        }
        let is_too_much = self.visit.stream.is_some() && self.unsent.len() > PORTION;
        let data = if is_too_much { self.unsent.split_to(PORTION) } else { std::mem::take(&mut self.unsent) };
        Poll::Ready(Some(Ok(Frame::data(data))))
    }
}

impl Body for Answer {
    type Data = Bytes;
    type Error = Failure;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context) -> Polled {
        let polled = Answer::poll(&mut self, context);
        if self.visit.stream.is_some() {
            self.visit.pace.see_download(polled.is_ready());
        }
        polled
    }

    fn is_end_stream(&self) -> bool {
        self.unsent.is_empty() && self.relay.as_ref().is_none_or(|relay| relay.body.is_end_stream())
    }

    fn size_hint(&self) -> SizeHint {
        let coming = self.relay.as_ref().map_or(Some(0), |relay| relay.body.size_hint().exact());
        coming.map_or_else(SizeHint::default, |size| SizeHint::with_exact(size + self.unsent.len() as u64))
    }
}

impl Drop for Answer {
    fn drop(&mut self) {
        if let Some(Relay { body, path, upstream, .. }) = self.relay.take().filter(|relay| !relay.path.is_http2) {
            drop(body);
            let local = &self.visit.client.local;
            local.idle.keep(path, upstream, &local.table.borrow());
        }
    }
}
