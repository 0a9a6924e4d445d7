use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use muster_model::{Change, Resource, Revision, State, Text};
use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::Store;
use crate::history::weight;

/// A watcher this far behind is dropped. All watchers share the objects, so the bound does not multiply.
const MAX_BACKLOG_BYTES: usize = 64 << 20;

/// The changes that a watch asked for are no longer all known.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("too old resource version: {asked} ({oldest})")]
pub struct Expired {
    pub asked: Revision,
    pub oldest: Revision,
}

/// Changes in order, and the durable state that they led to.
pub struct Batch {
    pub changes: Vec<Change>,
    pub state: State,
}

/// A stream of durable changes, without gaps.
pub struct Watch {
    pub(crate) store: Store,
    pub(crate) inbox: Arc<Inbox>,
}

impl Watch {
    /// `None` once the watcher has fallen too far behind, or the store has reloaded. Safe to cancel.
    pub async fn next(&mut self) -> Option<Batch> {
        loop {
            {
                let mut queue = self.inbox.queue.lock();
                if queue.closed {
                    return None;
                }
                if let Some(batch) = queue.batch.take() {
                    queue.bytes = 0;
                    return Some(batch);
                }
            }
            self.inbox.filled.notified().await;
        }
    }

    /// How many watches the commit that last had something for this one concerned.
    pub fn audience(&self) -> usize {
        self.inbox.audience.load(Ordering::Relaxed)
    }

    /// The store's revision, if this watch has been given every change up to it.
    pub fn caught_up_to(&self) -> Option<Revision> {
        let revision = self.store.state().revision();
        let queue = self.inbox.queue.lock();
        (queue.batch.is_none() && !queue.closed).then_some(revision)
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        self.store.forget(&self.inbox);
    }
}

pub(crate) struct Inbox {
    pub id: u64,
    pub resources: Vec<Resource>,
    pub namespace: Option<Text>,
    pub after: Revision,
    pub queue: Mutex<Queue>,
    pub filled: Notify,
    pub audience: AtomicUsize,
}

#[derive(Default)]
pub(crate) struct Queue {
    batch: Option<Batch>,
    bytes: usize,
    closed: bool,
}

impl Inbox {
    /// Queues those of `changes` that this watcher wants, and tells whether there were any.
    pub fn offer<'a>(&self, changes: impl Iterator<Item = &'a Change>, state: &State) -> bool {
        let mut wanted = changes.filter(|change| self.wants(change)).peekable();
        if wanted.peek().is_none() {
            return false;
        }
        let mut queue = self.queue.lock();
        if queue.closed || queue.bytes > MAX_BACKLOG_BYTES {
            *queue = Queue { closed: true, ..Queue::default() };
            return true;
        }
        let mut changes = queue.batch.take().map(|batch| batch.changes).unwrap_or_default();
        changes.extend(wanted.inspect(|change| queue.bytes += weight(change)).cloned());
        queue.batch = Some(Batch { changes, state: state.clone() });
        true
    }

    pub fn close(&self) {
        *self.queue.lock() = Queue { closed: true, ..Queue::default() };
        self.filled.notify_one();
    }

    fn wants(&self, change: &Change) -> bool {
        change.revision() > self.after
            && self.resources.contains(change.resource())
            && self.namespace.as_ref().is_none_or(|namespace| *namespace == change.key().namespace)
    }
}
