//! Bounds what one client may hold at a time, so that its flood costs only itself.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::Arc;

use parking_lot::Mutex;

/// Every holder has the same number of seats. A holder of none takes no memory.
pub(crate) struct Seats<K> {
    each: usize,
    taken: Arc<Mutex<HashMap<K, usize>>>,
}

/// Gives its seats back when dropped.
pub(crate) struct Seat<K: Eq + Hash> {
    holder: K,
    count: usize,
    taken: Arc<Mutex<HashMap<K, usize>>>,
}

impl<K: Clone + Eq + Hash> Seats<K> {
    pub fn new(each: usize) -> Self {
        Self { each, taken: Arc::default() }
    }

    /// `count` is at least one, and no more than a holder has.
    pub fn take(&self, holder: &K, count: usize) -> Option<Seat<K>> {
        let mut taken = self.taken.lock();
        let held = taken.entry(holder.clone()).or_default();
        (*held + count <= self.each).then(|| {
            *held += count;
            Seat { holder: holder.clone(), count, taken: self.taken.clone() }
        })
    }

    pub fn total_taken(&self) -> usize {
        self.taken.lock().values().sum()
    }
}

impl<K: Eq + Hash> Drop for Seat<K> {
    fn drop(&mut self) {
        let mut taken = self.taken.lock();
        match taken.get_mut(&self.holder) {
            Some(held) if *held > self.count => *held -= self.count,
            _ => drop(taken.remove(&self.holder)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_holder_running_out_leaves_the_others_their_seats() {
        let seats = Seats::new(3);
        let (large, small) = (seats.take(&"flood", 2).unwrap(), seats.take(&"flood", 1).unwrap());
        assert!(seats.take(&"flood", 1).is_none());
        assert!(seats.take(&"calm", 3).is_some());
        drop(large);
        assert!(seats.take(&"flood", 3).is_none() && seats.take(&"flood", 2).is_some());
        drop(small);
        assert!(seats.taken.lock().is_empty());
    }
}
