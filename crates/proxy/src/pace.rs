//! Notes when a request waits for its client, so that a slow one is cut off and no pod is blamed for it.

use std::cell::Cell;
use std::rc::Rc;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use tokio::task::spawn_local;

use crate::watched::{IDLE_TICKS, STALL_TICKS};

/// After this long a silence in mid-body, whatever the pod does is the client's doing.
const SUSPECT_SILENCE: Duration = Duration::from_secs(1);

tokio::task_local! {
    static STREAM: Rc<Pace>;
}

/// Of one HTTP/2 stream, or of the latest request of an HTTP/1 connection.
#[derive(Default)]
pub struct Pace {
    /// Its client may be silent for as long as it likes.
    is_grpc: Cell<bool>,
    is_answered: Cell<bool>,
    /// The rule's timeout has passed.
    pub is_overdue: Cell<bool>,
    /// The body will never be whole.
    is_broken: Cell<bool>,
    /// Since when the proxy has waited for more of the body, and for the client to take more of the answer.
    unsent_since: Cell<Option<Instant>>,
    unread_since: Cell<Option<Instant>>,
    /// When the last wait for the body ended.
    heard_at: Cell<Option<Instant>>,
    uploader: Cell<Option<Waker>>,
}

impl Pace {
    /// `None` outside the task of an HTTP/2 stream.
    pub fn of_stream() -> Option<Rc<Self>> {
        STREAM.try_with(Rc::clone).ok()
    }

    pub fn begin_request(&self, is_grpc: bool) {
        self.is_grpc.set(is_grpc);
        self.is_overdue.set(false);
        self.unsent_since.take();
    }

    pub fn begin_answer(&self) {
        self.is_answered.set(true);
    }

    pub fn see_upload<T, E>(&self, polled: &Poll<Option<Result<T, E>>>, context: &Context) {
        match polled {
            Poll::Pending => {
                self.unsent_since.update(|since| since.or_else(|| Some(Instant::now())));
                self.uploader.set(Some(context.waker().clone()));
            }
            Poll::Ready(Some(Err(_))) => self.is_broken.set(true),
            Poll::Ready(_) if self.unsent_since.take().is_some() => self.heard_at.set(Some(Instant::now())),
            Poll::Ready(_) => {}
        }
    }

    /// Hyper asks for the next frame of an answer once the client has made room for the last.
    pub fn see_download(&self, has_frame: bool) {
        self.unread_since.set(has_frame.then(Instant::now));
    }

    pub fn awaits_body(&self) -> bool {
        self.unsent_since.get().is_some()
    }

    pub fn is_broken(&self) -> bool {
        self.is_broken.get()
    }

    pub fn heard_at(&self) -> Option<Instant> {
        self.heard_at.get()
    }

    pub fn is_client_at_fault(&self) -> bool {
        self.is_broken() || self.has_withheld_body(SUSPECT_SILENCE)
    }

    fn has_withheld_body(&self, limit: Duration) -> bool {
        !self.is_grpc.get() && self.unsent_since.get().is_some_and(|since| since.elapsed() >= limit)
    }

    /// Once the pod has begun to answer, it is a conversation, in which either side may be silent.
    fn is_stalled(&self, tick: Duration) -> bool {
        let to_read = tick * if self.is_grpc.get() { IDLE_TICKS } else { STALL_TICKS };
        (!self.is_answered.get() && self.has_withheld_body(tick * STALL_TICKS))
            || self.unread_since.get().is_some_and(|since| since.elapsed() >= to_read)
    }

    async fn end_when_stalled(&self, tick: Duration) {
        while !self.is_stalled(tick) {
            tokio::time::sleep(tick).await;
        }
        // The upload to an HTTP/2 pod has a task of its own, which would keep both streams open.
        self.is_broken.set(true);
        self.uploader.take().into_iter().for_each(Waker::wake);
    }
}

/// Runs each HTTP/2 stream of a client until it ends or stalls. Hyper resets a stream whose task is dropped.
#[derive(Clone, Copy)]
pub struct Streams {
    pub tick: Duration,
}

impl<F: Future + 'static> hyper::rt::Executor<F> for Streams {
    fn execute(&self, stream: F) {
        let (pace, tick) = (Rc::<Pace>::default(), self.tick);
        let stream = Box::pin(stream);
        spawn_local(STREAM.scope(pace.clone(), async move {
            tokio::select! {
                biased;
                _ = stream => {}
                () = pace.end_when_stalled(tick) => {}
            }
        }));
    }
}
