//! The server whose lease holds the leader key is the active one.

use std::net::SocketAddr;
use std::time::Duration;

use muster_store::Tenure;
use tokio::sync::watch;
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep_until, timeout, timeout_at};

use crate::layout::LEADER;
use crate::messages::{Compare, Operation, Range, Transaction};
use crate::{Error, Etcd};

/// The shortest that etcd grants with its default election timeout. It is most of the time that a failover takes.
const LEASE_SECONDS: i64 = 2;
const RENEWAL: Duration = Duration::from_millis(400);
/// Allows for clocks that run at different rates.
const MARGIN: Duration = Duration::from_millis(200);
/// A lease outlasts an election among etcd's members, so a server that cannot renew it waits this long, answering
/// nothing, before it gives up.
const DOUBT: Duration = Duration::from_millis(1500);

pub enum Role {
    Active(Term),
    Standby(Leader),
}

/// The active server, as a standby sees it.
pub struct Leader {
    pub address: SocketAddr,
    etcd: Etcd,
    seen_at: i64,
}

/// One spell as the active server. The lease is renewed for as long as the value lives.
pub struct Term {
    pub(crate) etcd: Etcd,
    pub(crate) lease: i64,
    pub(crate) sure_until: watch::Sender<Option<Instant>>,
    renewal: JoinHandle<()>,
}

impl Etcd {
    /// Becomes the active server, unless there is one.
    pub async fn elect(&self, own: SocketAddr) -> Result<Role, Error> {
        loop {
            let found = self.read(Range::key(LEADER)).await?;
            if let Some(leader) = found.entries.first() {
                let address = str::from_utf8(&leader.value).ok().and_then(|address| address.parse().ok());
                let address = address.ok_or_else(|| Error::Damaged(LEADER.into()))?;
                return Ok(Role::Standby(Leader { address, etcd: self.clone(), seen_at: found.header.revision }));
            }
            let lease = self.grant(LEASE_SECONDS).await?.id;
            let claim = Operation::leased(LEADER, own.to_string(), lease);
            self.transact(Transaction {
                conditions: vec![Compare::absent(LEADER)],
                then: vec![claim],
                otherwise: vec![],
            })
            .await?;
            if let Ok(Some(until)) = self.confirm(lease).await {
                let sure_until = watch::Sender::new(Some(until));
                let renewal = tokio::spawn(self.clone().keep(lease, until, sure_until.clone()));
                return Ok(Role::Active(Term { etcd: self.clone(), lease, sure_until, renewal }));
            }
        }
    }

    /// Renews the lease, and tells until when no other server can be active; `None` if this round proves nothing.
    async fn confirm(&self, lease: i64) -> Result<Option<Instant>, Error> {
        let asked = Instant::now();
        let renewed = self.renew(lease).await?;
        // A renewal does not go through Raft, so a member that has been cut off still grants it. A read does.
        let found = self.read(Range::key(LEADER)).await?;
        if renewed.seconds <= 0 || found.entries.first().is_none_or(|leader| leader.lease != lease) {
            return Err(Error::Deposed);
        }
        let length = Duration::from_secs(renewed.seconds.unsigned_abs());
        Ok((renewed.header.raft_term == found.header.raft_term).then(|| asked + length - MARGIN))
    }

    async fn keep(self, lease: i64, mut until: Instant, sure_until: watch::Sender<Option<Instant>>) {
        let mut due = Instant::now();
        let cause = loop {
            sleep_until(due + RENEWAL).await;
            due = Instant::now();
            match timeout_at(until + DOUBT, self.confirm(lease)).await {
                Ok(Ok(confirmed)) => until = confirmed.unwrap_or(until),
                Ok(Err(error)) => break error.to_string(),
                Err(_) => break "etcd does not answer".into(),
            }
            sure_until.send_modify(|sure| *sure = sure.and(Some(until)));
        };
        tracing::warn!("stepping down: {cause}");
        sure_until.send_replace(None);
    }
}

impl Leader {
    /// Returns when it is time for another election.
    pub async fn gone(&self) {
        self.etcd.changed(Range::key(LEADER), self.seen_at).await;
    }
}

impl Term {
    pub fn tenure(&self) -> Tenure {
        Tenure::leased(self.sure_until.subscribe())
    }

    /// Gives the lease back, so that another server need not wait for it to run out.
    pub async fn resign(self) {
        self.renewal.abort();
        self.sure_until.send_replace(None);
        _ = timeout(RENEWAL * 2, self.etcd.revoke(self.lease)).await;
    }
}

impl Drop for Term {
    fn drop(&mut self) {
        self.renewal.abort();
        self.sure_until.send_replace(None);
    }
}
