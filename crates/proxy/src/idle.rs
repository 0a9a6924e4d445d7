//! The connections to pods that a thread keeps for further requests.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use tokio::task::spawn_local;
use tokio::time::sleep;

use crate::table::Table;
use crate::upstream::{Path, Upstream, unwatched};

/// An idle HTTP/1 connection is closed at its second sweep, before any common server would close it (gunicorn does
/// after 2 s). A request that crossed the server's close could not be proven unsent. HTTP/2 has no such race.
const SWEEP: Duration = Duration::from_millis(500);
const HTTP1_SWEEPS: u64 = 2;
const HTTP2_SWEEPS: u64 = 60;

/// Each with the sweep after which it was last used. The youngest is last.
#[derive(Default)]
pub struct Idle {
    connections: RefCell<BTreeMap<Path, Vec<(Upstream, u64)>>>,
    sweeps: Cell<u64>,
    is_sweeping: Cell<bool>,
}

impl Idle {
    pub fn take(&self, path: &Path) -> Option<Upstream> {
        let mut connections = self.connections.borrow_mut();
        let own = connections.get_mut(path)?;
        if !path.is_http2 {
            return own.pop().map(|(upstream, _)| upstream);
        }
        own.iter_mut().rev().find_map(|(upstream, used)| upstream.share().inspect(|_| *used = self.sweeps.get()))
    }

    pub fn forget(&self, path: &Path) {
        self.connections.borrow_mut().remove(path);
    }

    /// Keeps a connection if it can take another request and its backend is still wanted.
    pub fn keep(self: &Rc<Self>, path: Path, mut upstream: Upstream, table: &Table) {
        upstream.drive(&mut unwatched());
        let is_spent = matches!(&upstream, Upstream::Http1 { sender, connection, .. } if connection.is_none() || !sender.is_ready());
        if is_spent || !table.backends.contains_key(&path.backend) {
            return;
        }
        self.connections.borrow_mut().entry(path).or_default().push((upstream, self.sweeps.get()));
        if !self.is_sweeping.replace(true) {
            spawn_local(self.clone().sweep());
        }
    }

    pub fn keep_only(&self, table: &Table) {
        self.connections.borrow_mut().retain(|path, _| table.backends.contains_key(&path.backend));
    }

    async fn sweep(self: Rc<Self>) {
        while !self.connections.borrow().is_empty() {
            sleep(SWEEP).await;
            self.sweeps.update(|sweeps| sweeps + 1);
            self.connections.borrow_mut().retain(|path, own| {
                own.retain(|(_, used)| {
                    self.sweeps.get() - used < if path.is_http2 { HTTP2_SWEEPS } else { HTTP1_SWEEPS }
                });
                !own.is_empty()
            });
        }
        self.is_sweeping.set(false);
    }
}
