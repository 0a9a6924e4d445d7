//! The bound on connections, and each client address's share of it.

use std::collections::HashMap;
use std::net::Ipv4Addr;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// An address may hold this many times what is still free. Of 1,000 places one address gets 750, a second one 188
/// of the other 250, and so on: a crowd behind one NAT has most of the room, and never all of it.
const GREED: usize = 3;

/// For one connection, to a client or to a pod.
pub type Place = OwnedSemaphorePermit;

pub struct Room {
    places: Arc<Semaphore>,
    guests: Mutex<HashMap<Ipv4Addr, Weak<Guest>>>,
}

/// A client address. Each of its connections and HTTP/2 streams keeps one reference, and that is what it holds.
pub struct Guest {
    pub address: Ipv4Addr,
    room: Arc<Room>,
}

impl Room {
    pub fn new(places: usize) -> Arc<Self> {
        Arc::new(Self { places: Arc::new(Semaphore::new(places)), guests: Mutex::default() })
    }

    pub fn guest(self: &Arc<Self>, address: Ipv4Addr) -> Arc<Guest> {
        let mut guests = self.guests.lock();
        guests.get(&address).and_then(Weak::upgrade).unwrap_or_else(|| {
            let guest = Arc::new(Guest { address, room: self.clone() });
            guests.insert(address, Arc::downgrade(&guest));
            guest
        })
    }
}

impl Guest {
    pub fn take_place(self: &Arc<Self>) -> Option<Place> {
        let (others, places) = (Arc::strong_count(self) - 1, &self.room.places);
        (others < GREED * places.available_permits()).then(|| places.clone().try_acquire_owned().ok())?
    }
}

impl Drop for Guest {
    fn drop(&mut self) {
        let mut guests = self.room.guests.lock();
        // Another thread may have let the address in again.
        if guests.get(&self.address).is_some_and(|guest| guest.strong_count() == 0) {
            guests.remove(&self.address);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_worked_case_holds_and_an_address_that_left_is_forgotten() {
        let room = Room::new(1000);
        let grab = |last| {
            let connect = || Some(room.guest([192, 0, 2, last].into())).and_then(|it| Some((it.take_place()?, it)));
            Vec::from_iter(std::iter::from_fn(connect))
        };
        assert_eq!([1, 2, 1].map(grab).map(|held| held.len()), [750, 188, 0]);
        assert!(room.guests.lock().is_empty());
        assert_eq!(grab(2).len(), 750);
    }
}
