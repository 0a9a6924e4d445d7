//! Group commit: what is appended while one group syncs becomes the next group.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use muster_model::{Change, State};
use parking_lot::{Condvar, Mutex};

use crate::history::weight;
use crate::{Backend, Store, StoreError};

/// The writer waits while this much has gathered, so that it cannot outrun the disk.
const MAX_GROUP_BYTES: usize = 8 << 20;
/// How often to try a disk that cannot be read, or to look for space on one that is full.
const RETRY: Duration = Duration::from_secs(1);

/// After this much has come or gone, the next pause of `QUIET` is the time to give memory back.
const CHURN_BYTES: usize = 1 << 20;
const QUIET: Duration = Duration::from_secs(2);

/// What the committing thread calls.
pub struct Hooks {
    /// [`Journal::take_reloaded`] has something for the writer.
    pub on_reload: Box<dyn Fn() + Send>,
    /// Much memory may have been freed, and nothing is going on.
    pub on_quiet: fn(),
}

/// Hears whether everything appended up to its own append became durable.
pub type Waiter = Box<dyn FnOnce(Result<(), StoreError>) + Send>;

/// The writing side. Dropping it commits what is left.
pub struct Journal {
    shared: Arc<Shared>,
    committer: Option<JoinHandle<()>>,
}

struct Shared {
    queue: Mutex<Queue>,
    appended: Condvar,
    taken: Condvar,
    has_reserve: AtomicBool,
}

#[derive(Default)]
struct Queue {
    group: Group,
    /// From a failed commit until the writer has started over: whatever it appends builds on what was lost.
    failure: Option<StoreError>,
    reloaded: Option<State>,
    closing: bool,
}

#[derive(Default)]
struct Group {
    changes: Vec<Change>,
    state: Option<State>,
    waiters: Vec<Waiter>,
    bytes: usize,
}

impl Group {
    fn is_empty(&self) -> bool {
        self.changes.is_empty() && self.waiters.is_empty()
    }
}

impl Journal {
    /// Loads the state.
    pub fn open(mut backend: impl Backend, hooks: Hooks) -> Result<(Self, Store), StoreError> {
        let store = Store::new(backend.load()?);
        let shared = Arc::new(Shared {
            queue: Mutex::default(),
            appended: Condvar::new(),
            taken: Condvar::new(),
            has_reserve: backend.keep_reserve().into(),
        });
        let mut committer = Committer { backend, shared: shared.clone(), store: store.clone(), churn: CHURN_BYTES };
        let committer = thread::Builder::new().name("commit".into()).spawn(move || committer.run(&hooks));
        Ok((Self { shared, committer: Some(committer.expect("a thread can be started")) }, store))
    }

    /// Queues `changes`, which led to `state`, as one atomic unit.
    pub fn append(&self, changes: Vec<Change>, state: &State, waiters: Vec<Waiter>) {
        let mut queue = self.shared.queue.lock();
        self.shared.taken.wait_while(&mut queue, |queue| queue.group.bytes > MAX_GROUP_BYTES);
        if let Some(failure) = queue.failure.clone() {
            drop(queue);
            return waiters.into_iter().for_each(|waiter| waiter(Err(failure.clone())));
        }
        let group = &mut queue.group;
        if !changes.is_empty() {
            group.state = Some(state.clone());
        }
        group.bytes += changes.iter().map(weight).sum::<usize>();
        group.changes.extend(changes);
        group.waiters.extend(waiters);
        if !group.is_empty() {
            self.shared.appended.notify_one();
        }
    }

    /// After a failed commit: the state on disk, from which the writer must go on.
    pub fn take_reloaded(&self) -> Option<State> {
        let mut queue = self.shared.queue.lock();
        let state = queue.reloaded.take()?;
        queue.failure = None;
        Some(state)
    }

    /// False while the disk is so full that only writes which free space should be made.
    pub fn has_room(&self) -> bool {
        self.shared.has_reserve.load(Ordering::Relaxed)
    }
}

impl Drop for Journal {
    fn drop(&mut self) {
        self.shared.queue.lock().closing = true;
        self.shared.appended.notify_one();
        if let Some(committer) = self.committer.take() {
            let _ = committer.join();
        }
    }
}

struct Committer<B> {
    backend: B,
    shared: Arc<Shared>,
    store: Store,
    churn: usize,
}

impl<B: Backend> Committer<B> {
    fn run(&mut self, hooks: &Hooks) {
        while let Some(group) = self.next_group() {
            self.churn += group.bytes + self.store.expire_history();
            if group.is_empty() && self.churn >= CHURN_BYTES {
                self.churn = 0;
                (hooks.on_quiet)();
            }
            if let Err(failure) = self.commit(group) {
                self.recover(failure);
                (hooks.on_reload)();
            }
            let has_reserve = self.backend.keep_reserve();
            if self.shared.has_reserve.swap(has_reserve, Ordering::Relaxed) && !has_reserve {
                tracing::error!("the data folder's disk is full; nothing new is accepted until space is freed");
            }
        }
    }

    /// Waits for work. An empty group means that it is time for upkeep; `None`, that the journal has closed.
    fn next_group(&self) -> Option<Group> {
        let upkeep = match self.shared.has_reserve.load(Ordering::Relaxed) {
            false => Some(Instant::now() + RETRY),
            true if self.churn >= CHURN_BYTES => Some(Instant::now() + QUIET),
            true => self.store.history_stale_at(),
        };
        let mut queue = self.shared.queue.lock();
        let idle = |queue: &mut Queue| queue.group.is_empty() && !queue.closing;
        match upkeep {
            Some(time) => _ = self.shared.appended.wait_while_until(&mut queue, idle, time),
            None => self.shared.appended.wait_while(&mut queue, idle),
        }
        self.shared.taken.notify_one();
        (!queue.closing || !queue.group.is_empty()).then(|| std::mem::take(&mut queue.group))
    }

    fn commit(&mut self, group: Group) -> Result<(), StoreError> {
        let outcome = match group.state {
            Some(state) => self.backend.commit(&group.changes).map(|()| self.store.publish(&group.changes, state)),
            None => Ok(Vec::new()),
        };
        let verdict = outcome.as_ref().map(|_| ()).map_err(Clone::clone);
        group.waiters.into_iter().for_each(|waiter| waiter(verdict.clone()));
        outcome?.iter().for_each(|inbox| inbox.filled.notify_one());
        Ok(())
    }

    /// After a failed sync nobody knows what the disk holds, so the commit is not tried again: the disk is asked.
    fn recover(&mut self, failure: StoreError) {
        tracing::error!("{failure}; reloading the state from disk");
        let doomed = {
            let mut queue = self.shared.queue.lock();
            queue.failure = Some(failure.clone());
            self.shared.taken.notify_one();
            std::mem::take(&mut queue.group)
        };
        doomed.waiters.into_iter().for_each(|waiter| waiter(Err(failure.clone())));
        while !self.shared.queue.lock().closing {
            match self.backend.load() {
                Ok(state) => {
                    self.store.reset(state.clone());
                    self.shared.queue.lock().reloaded = Some(state);
                    return;
                }
                Err(error) => tracing::debug!("{error}"),
            }
            self.shared.appended.wait_while_for(&mut self.shared.queue.lock(), |queue| !queue.closing, RETRY);
        }
    }
}
