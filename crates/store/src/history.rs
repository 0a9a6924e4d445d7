use std::collections::{HashMap, VecDeque};
use std::time::{Duration, Instant};

use muster_model::{Change, Resource, Revision};

const MAX_BYTES: usize = 16 << 20;
const MAX_AGE: Duration = Duration::from_secs(300);

/// Roughly the memory that holding on to a change pins.
pub(crate) fn weight(change: &Change) -> usize {
    change.object.size() + 1024
}

/// The latest changes, for watches that start in the past.
pub(crate) struct History {
    changes: VecDeque<(Instant, Change)>,
    bytes: usize,
    /// Nothing is known of what happened up to this revision.
    start: Revision,
    /// The newest forgotten change of each resource, so that a busy resource does not expire a quiet one's watches.
    forgotten: HashMap<Resource, Revision>,
}

impl History {
    pub fn starting_at(start: Revision) -> Self {
        Self { changes: VecDeque::new(), bytes: 0, start, forgotten: HashMap::new() }
    }

    /// Returns the weight of what it forgot.
    pub fn extend(&mut self, changes: &[Change], now: Instant) -> usize {
        self.bytes += changes.iter().map(weight).sum::<usize>();
        self.changes.extend(changes.iter().map(|change| (now, change.clone())));
        let held = self.bytes;
        while let Some((_, oldest)) =
            self.changes.pop_front_if(|(at, _)| self.bytes > MAX_BYTES || *at + MAX_AGE <= now)
        {
            self.bytes -= weight(&oldest);
            self.forgotten.insert(oldest.resource().clone(), oldest.revision());
        }
        held - self.bytes
    }

    /// When everything now held will have expired.
    pub fn stale_at(&self) -> Option<Instant> {
        self.changes.back().map(|(at, _)| *at + MAX_AGE)
    }

    /// The oldest revision after which every change of `resource` is known.
    pub fn horizon(&self, resource: &Resource) -> Revision {
        self.forgotten.get(resource).copied().unwrap_or(self.start)
    }

    pub fn after(&self, revision: Revision) -> impl Iterator<Item = &Change> {
        let start = self.changes.partition_point(|(_, change)| change.revision() <= revision);
        self.changes.range(start..).map(|(_, change)| change)
    }
}
