//! Group commit: what is appended while one group syncs becomes the next group.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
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

/// After this much has come or gone, the next pause of `QUIET` is the time to give memory back. The heartbeats of many
/// nodes leave no pause, so one is awaited for `PATIENCE` at most.
const CHURN_BYTES: usize = 1 << 20;
const QUIET: Duration = Duration::from_secs(2);
const PATIENCE: Duration = Duration::from_secs(8);

/// What the committing thread calls.
pub struct Hooks {
    /// [`Journal::take_reloaded`] has something for the writer.
    pub on_reload: Box<dyn Fn() + Send>,
    /// Much memory may have been freed.
    pub on_churn: Box<dyn Fn() + Send>,
}

/// Hears whether everything appended up to its own append became durable.
pub type Waiter = Box<dyn FnOnce(Result<(), StoreError>) + Send>;

/// The writing side. Dropping it commits what is left.
pub struct Journal {
    shared: Arc<Shared>,
    committer: Option<JoinHandle<()>>,
}

#[derive(Default)]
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
        let shared = Arc::<Shared>::default();
        let (loaded, load) = mpsc::channel();
        let own = shared.clone();
        // Only the thread that took memory can give it back, so the state is loaded by the one that calls the hooks.
        let committer = thread::Builder::new().name("commit".into()).spawn(move || {
            let store = backend.load().map(Store::new);
            own.has_reserve.store(backend.keep_reserve(), Ordering::Relaxed);
            _ = loaded.send(store.clone());
            if let Ok(store) = store {
                Committer { backend, shared: own, store, churn: CHURN_BYTES, churning_since: Instant::now() }
                    .run(&hooks);
            }
        });
        let journal = Self { shared, committer: Some(committer.expect("a thread can be started")) };
        Ok((journal, load.recv().expect("loading does not panic")?))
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
    churning_since: Instant,
}

impl<B: Backend> Committer<B> {
    fn run(&mut self, hooks: &Hooks) {
        while let Some(group) = self.next_group() {
            self.churn += group.bytes + self.store.expire_history();
            let is_quiet = group.is_empty();
            if let Err(failure) = self.commit(group) {
                self.recover(failure);
                (hooks.on_reload)();
            }
            if self.churn < CHURN_BYTES {
                self.churning_since = Instant::now();
            } else if is_quiet || self.churning_since.elapsed() >= PATIENCE {
                // The pause after a busy time still gets its turn.
                (self.churn, self.churning_since) = (if is_quiet { 0 } else { CHURN_BYTES }, Instant::now());
                (hooks.on_churn)();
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
