//! How a pod joins and leaves the traffic, as far as that takes the kernel's view of its sockets.

use std::collections::BTreeSet;
use std::time::Duration;

use muster_model::Time;
use muster_network::{Connection, Withdrawal};
use muster_node::{Outcome, RunId};
use tokio::time::sleep;

use super::Pod;
use crate::host::now;

/// With no probe and no port to go by, a container is ready once it has lived this long. One that exits at once must
/// not be ready for an instant, or a rollout would trade a good pod for it.
const PROOF_OF_LIFE: Duration = Duration::from_millis(25);
const PROOF_OF_LIFE_AFTER_RESTART: Duration = Duration::from_secs(1);
/// A connection on which the pod spoke last, longer ago than this, is not waited for.
const IDLE: Duration = Duration::from_secs(5);
/// The kernel announces no end of a connection.
const DRAIN_CHECK: Duration = Duration::from_millis(25);

impl Pod {
    pub(super) async fn is_listening(&self, run: RunId) -> bool {
        let (spec, object) = (self.spec(), self.object());
        let awaited = spec.containers[run.container].awaited_ports(&object, &self.host.services.lock());
        if awaited.is_empty() {
            let started = self.notes.lock().launched.get(&run.container).map_or(Time::EPOCH, |own| own.started);
            let proof = if run.attempt == 0 { PROOF_OF_LIFE } else { PROOF_OF_LIFE_AFTER_RESTART };
            sleep(proof.saturating_sub(now().since(started))).await;
            return !self.notes.lock().exits.contains_key(&run);
        }
        self.host.network.listening(&self.uid).is_ok_and(|open| awaited.iter().all(|port| open.contains(port)))
    }

    pub(super) async fn withdraw(&self) -> Outcome {
        // This node comes last, so that it also looks out for the packets that the others sent last.
        self.host.control.withdraw_elsewhere(self.object()).await;
        let withdrawal = self.host.network.withdraw(&self.object()).await;
        self.notes.lock().last_endpoint = withdrawal == Withdrawal::LastEndpoint;
        Outcome::Withdrawn
    }

    /// The last endpoint of a Service keeps getting connections, and waits only for those that it had at first.
    pub(super) async fn drain(&self, until: Time) -> Option<Outcome> {
        let last_endpoint = self.notes.lock().last_endpoint;
        let mut first: Option<BTreeSet<_>> = None;
        let id = |connection: &Connection| (connection.peer, connection.port);
        while now() < until {
            // While the sockets cannot be read, the safe guess is that some are open.
            if let Ok(open) = self.host.network.connections(&self.uid).await {
                let first = first.get_or_insert_with(|| open.iter().map(id).collect());
                let mut awaited = open.iter().filter(|connection| !last_endpoint || first.contains(&id(connection)));
                if awaited.all(|connection| connection.idle.is_some_and(|idle| idle > IDLE)) {
                    return Some(Outcome::Drained);
                }
            }
            sleep(DRAIN_CHECK).await;
        }
        None
    }
}
