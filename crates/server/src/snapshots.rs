//! The states that paged lists are being read from, each of one resource.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use muster_model::{Resource, Revision, State};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until};

/// A snapshot shares all that has not changed since, but keeps alive all that has.
const MOST_SNAPSHOTS: usize = 64;
const KEPT_AFTER_USE: Duration = Duration::from_secs(120);

#[derive(Default)]
pub(crate) struct Snapshots(Mutex<Kept>);

#[derive(Default)]
struct Kept {
    states: BTreeMap<(Revision, Resource), (State, Instant)>,
    is_swept: bool,
}

impl Snapshots {
    pub fn get(&self, resource: &Resource, revision: Revision) -> Option<State> {
        self.0.lock().states.get(&(revision, resource.clone())).map(|(state, _)| state.clone())
    }

    /// When there are too many, the one unused for longest goes.
    pub fn keep(self: &Arc<Self>, resource: &Resource, state: &State) {
        let mut kept = self.0.lock();
        kept.states
            .insert((state.revision(), resource.clone()), (state.only(resource), Instant::now() + KEPT_AFTER_USE));
        if kept.states.len() > MOST_SNAPSHOTS
            && let Some(unused) = kept.states.iter().min_by_key(|(_, (_, expiry))| *expiry).map(|(key, _)| key.clone())
        {
            kept.states.remove(&unused);
        }
        if !std::mem::replace(&mut kept.is_swept, true) {
            let snapshots = self.clone();
            tokio::spawn(async move {
                while let Some(next) = snapshots.sweep() {
                    sleep_until(next).await;
                }
            });
        }
    }

    /// Drops what has expired, and tells when the next one will.
    fn sweep(&self) -> Option<Instant> {
        let (mut kept, now) = (self.0.lock(), Instant::now());
        kept.states.retain(|_, (_, expiry)| *expiry > now);
        kept.is_swept = !kept.states.is_empty();
        kept.states.values().map(|(_, expiry)| *expiry).min()
    }
}
