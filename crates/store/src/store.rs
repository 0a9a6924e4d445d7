use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Instant;

use muster_model::{Change, Resource, Revision, State, Text};
use parking_lot::Mutex;

use crate::history::History;
use crate::watch::Inbox;
use crate::{Expired, Watch};

/// The reading side: the durable state, and watches on it.
#[derive(Clone)]
pub struct Store(Arc<Mutex<Published>>);

struct Published {
    state: State,
    history: History,
    watchers: HashMap<Resource, BTreeMap<u64, Arc<Inbox>>>,
    watches_opened: u64,
}

impl Store {
    pub(crate) fn new(state: State) -> Self {
        let history = History::starting_at(state.revision());
        Self(Arc::new(Mutex::new(Published { state, history, watchers: HashMap::new(), watches_opened: 0 })))
    }

    pub fn state(&self) -> State {
        self.0.lock().state.clone()
    }

    /// Every change of `resource` after a revision, in one namespace or all.
    pub fn watch(&self, resource: Resource, namespace: Option<Text>, after: Revision) -> Result<Watch, Expired> {
        let mut published = self.0.lock();
        let oldest = published.history.horizon(&resource);
        if after < oldest {
            return Err(Expired { asked: after, oldest });
        }
        let inbox = published.register(vec![resource], namespace, after);
        inbox.offer(published.history.after(after), &published.state);
        Ok(Watch { store: self.clone(), inbox })
    }

    /// A snapshot, and every change of `resources` after it.
    pub fn follow(&self, resources: &[Resource]) -> (State, Watch) {
        let mut published = self.0.lock();
        let state = published.state.clone();
        let inbox = published.register(resources.to_vec(), None, state.revision());
        (state, Watch { store: self.clone(), inbox })
    }

    /// Shows a durable group. The caller wakes the watchers that it returns.
    pub(crate) fn publish(&self, changes: &[Change], state: State) -> Vec<Arc<Inbox>> {
        let mut published = self.0.lock();
        published.history.extend(changes, Instant::now());
        let resources: BTreeSet<_> = changes.iter().map(Change::resource).collect();
        let concerned: BTreeMap<_, _> =
            resources.into_iter().filter_map(|resource| published.watchers.get(resource)).flatten().collect();
        let filled: Vec<_> =
            concerned.into_values().filter(|inbox| inbox.offer(changes.iter(), &state)).cloned().collect();
        filled.iter().for_each(|inbox| inbox.audience.store(filled.len(), Ordering::Relaxed));
        let previous = std::mem::replace(&mut published.state, state);
        // Freeing what only the old state held can take a while, and readers need not wait for it.
        drop(published);
        drop(previous);
        filled
    }

    /// Starts over from what the disk holds. Every watch ends, as it may have missed a change.
    pub(crate) fn reset(&self, state: State) {
        let mut published = self.0.lock();
        published.watchers.drain().flat_map(|(_, inboxes)| inboxes.into_values()).for_each(|inbox| inbox.close());
        published.history = History::starting_at(state.revision());
        published.state = state;
    }

    /// Forgets old history, and tells roughly how many bytes that freed.
    pub(crate) fn expire_history(&self) -> usize {
        self.0.lock().history.extend(&[], Instant::now())
    }

    pub(crate) fn history_stale_at(&self) -> Option<Instant> {
        self.0.lock().history.stale_at()
    }

    pub(crate) fn forget(&self, inbox: &Inbox) {
        let mut published = self.0.lock();
        for resource in &inbox.resources {
            published.watchers.get_mut(resource).map(|inboxes| inboxes.remove(&inbox.id));
        }
    }
}

impl Published {
    fn register(&mut self, resources: Vec<Resource>, namespace: Option<Text>, after: Revision) -> Arc<Inbox> {
        self.watches_opened += 1;
        let (id, (queue, filled, audience)) = (self.watches_opened, Default::default());
        let inbox = Arc::new(Inbox { id, resources, namespace, after, queue, filled, audience });
        for resource in &inbox.resources {
            self.watchers.entry(resource.clone()).or_default().insert(id, inbox.clone());
        }
        inbox
    }
}
