//! The node's own chores: its Node and Lease, pressure, unused images and the folders of deleted volumes.

use std::sync::Arc;

use muster_node::heartbeat::{self, PERIOD, Pressure};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{MissedTickBehavior, interval};

use crate::host::{Host, now};
use crate::{folders, pressure, registration};

/// The chores run side by side, so that a slow disk never delays the heartbeat.
pub async fn run(host: Arc<Host>) {
    let (pressure, folders_due) = (Mutex::new(Pressure::default()), Notify::new());
    let report = |new| {
        if std::mem::replace(&mut *pressure.lock(), new) != new {
            host.needs_upkeep.notify_one();
        }
    };
    let heartbeat = async {
        let mut ticks = interval(PERIOD);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            let renews = tokio::select! {
                _ = ticks.tick() => true,
                () = host.needs_upkeep.notified() => false,
            };
            folders_due.notify_one();
            let current = *pressure.lock();
            let mut written = registration::register(&host, current).await;
            if let Some(node) = registration::stored(&host).filter(|_| renews) {
                let renewal = heartbeat::renew_lease(&node, &host.control.state(), now());
                written = host.control.submit(renewal).await.and(written);
            }
            // Whoever keeps the link to the servers says when that is down.
            if let Some(error) = written.err().filter(|error| error.code != 503) {
                tracing::warn!("cannot report on the node: {error}");
            }
        }
    };
    let reclaim = async {
        loop {
            folders_due.notified().await;
            folders::reclaim(&host).await;
        }
    };
    tokio::join!(heartbeat, reclaim, pressure::watch(&host, report));
}
