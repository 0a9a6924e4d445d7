//! The pods that have a link on this node.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{Ipv4Addr, SocketAddrV4};
use std::sync::Arc;
use std::time::SystemTime;

use ipnet::Ipv4Net;
use muster_model::{Ref, State, Text, Time};
use muster_services::addresses::GATEWAY;
use muster_services::{Standing, listen_deadline};
use parking_lot::Mutex;

use crate::sockets::Sockets;

pub type SharedSockets = Arc<Mutex<Sockets>>;

/// By uid, for other threads to read. A pod of an earlier run has no sockets until it is attached again.
pub type Directory = Arc<Mutex<BTreeMap<Text, (Ipv4Addr, Option<SharedSockets>)>>>;

pub struct Pod {
    pub object: Ref,
    pub link: u32,
    pub is_leaving: bool,
    /// The ports that need no further look before they get traffic.
    admitted: BTreeSet<u16>,
}

#[derive(Default)]
pub struct Attached {
    /// This node's share of the pods' range.
    pub share: Ipv4Net,
    pub pods: BTreeMap<Ipv4Addr, Pod>,
    pub directory: Directory,
    /// The pods with an endpoint that waits for its port.
    pub held_back: BTreeSet<Ipv4Addr>,
}

/// The pod's version in `state`, unless it is gone from there.
pub fn current<'a>(state: &'a State, pod: &'a Ref) -> &'a Ref {
    state.get(&pod.key).filter(|stored| stored.meta.uid == pod.meta.uid).unwrap_or(pod)
}

impl Attached {
    pub fn insert(&mut self, object: Ref, address: Ipv4Addr, link: u32, sockets: Option<Sockets>) {
        self.directory.lock().insert(object.meta.uid.clone(), (address, sockets.map(|own| Arc::new(Mutex::new(own)))));
        self.pods.insert(address, Pod { object, link, is_leaving: false, admitted: BTreeSet::new() });
    }

    pub fn find(&mut self, uid: &str) -> Option<(Ipv4Addr, &mut Pod)> {
        let address = self.directory.lock().get(uid)?.0;
        Some((address, self.pods.get_mut(&address)?))
    }

    pub fn remove(&mut self, uid: &str) -> Option<(Ipv4Addr, Pod)> {
        let (address, _) = self.directory.lock().remove(uid)?;
        Some((address, self.pods.remove(&address)?))
    }

    /// With `needs_listener`, a young pod's port is held back until something listens on it.
    pub fn standing(&mut self, state: &State, backend: SocketAddrV4, needs_listener: bool) -> Standing {
        let address = *backend.ip();
        if address == GATEWAY || !self.share.contains(&address) {
            return Standing::Listed;
        }
        let Some(pod) = self.pods.get_mut(&address) else { return Standing::Absent };
        if pod.is_leaving {
            return Standing::Leaving;
        }
        if needs_listener && !pod.admitted.contains(&backend.port()) {
            let is_young =
                listen_deadline(current(state, &pod.object)).is_some_and(|end| Time::from(SystemTime::now()) < end);
            let sockets = self.directory.lock().get(&pod.object.meta.uid).and_then(|entry| entry.1.clone());
            let listening = sockets.filter(|_| is_young).and_then(|sockets| sockets.lock().listening().ok());
            if listening.is_some_and(|ports| !ports.contains(&backend.port())) {
                self.held_back.insert(address);
                return Standing::Absent;
            }
            pod.admitted.insert(backend.port());
        }
        Standing::Listed
    }
}
