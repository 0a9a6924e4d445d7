//! What any server may read or write, active or not.

use std::collections::HashMap;
use std::net::SocketAddr;

use bytes::Bytes;
use muster_model::{Object, Revision, State};

use crate::layout::{self, CREDENTIALS, FORMAT, OBJECTS, PARTS, REVISION, SERVERS};
use crate::messages::{Compare, Operation, Range, Transaction};
use crate::{Error, Etcd};

const KNOWN_FORMAT: &str = "1";

impl Etcd {
    /// The cluster's keys, if a cluster has been founded in this etcd.
    pub async fn credentials(&self) -> Result<Option<Bytes>, Error> {
        let reads = [FORMAT, CREDENTIALS].map(Operation::read).into();
        let found = self.transact(Transaction { then: reads, ..Transaction::default() }).await?;
        match found.entry(0) {
            Some(format) if format.value != KNOWN_FORMAT => {
                Err(Error::Format { found: format.value.escape_ascii().to_string(), known: KNOWN_FORMAT })
            }
            _ => Ok(found.entry(1).map(|entry| entry.value.clone())),
        }
    }

    /// Founds a cluster with these keys, unless another server was first. Returns the keys that count.
    pub async fn found(&self, credentials: Bytes) -> Result<Bytes, Error> {
        // A restore that was cut short has left part of its objects.
        let leftovers = [OBJECTS, PARTS].map(|folder| Operation::delete(Range::under(folder)));
        let then = [leftovers.into(), founding(credentials, 0)].concat();
        self.transact(Transaction { conditions: vec![Compare::absent(FORMAT)], then, otherwise: vec![] }).await?;
        self.credentials().await?.ok_or_else(|| Error::Damaged(CREDENTIALS.into()))
    }

    /// Makes a server known, so that nodes can turn to it.
    pub async fn announce(&self, server: SocketAddr) -> Result<(), Error> {
        let put = Operation::put(format!("{SERVERS}{server}"), "");
        self.transact(Transaction { then: vec![put], ..Transaction::default() }).await.map(drop)
    }

    /// Every server that has announced itself, and a wait for that to change.
    pub async fn servers(&self) -> Result<(Vec<SocketAddr>, impl Future<Output = ()>), Error> {
        let found = self.read(Range::under(SERVERS)).await?;
        let servers = found.entries.iter().filter_map(|entry| entry.key.strip_prefix(SERVERS)?.parse().ok()).collect();
        Ok((servers, self.changed(Range::under(SERVERS), found.header.revision)))
    }

    /// The state at one moment.
    pub async fn snapshot(&self) -> Result<State, Error> {
        let counter = self.read(Range::key(REVISION)).await?;
        let revision = counter.entries.first().and_then(|entry| str::from_utf8(&entry.value).ok()?.parse().ok());
        let revision = revision.ok_or_else(|| Error::Damaged(REVISION.into()))?;

        let mut parts = HashMap::new();
        self.scan(PARTS, counter.header.revision, |entry| _ = parts.insert(entry.key, entry.value)).await?;
        let (mut objects, mut damaged) = (Vec::new(), None);
        self.scan(OBJECTS, counter.header.revision, |entry| {
            let json = match layout::parts_of(&entry.value) {
                Some(keys) => keys.iter().filter_map(|key| parts.remove(key)).collect::<Vec<_>>().concat().into(),
                None => entry.value,
            };
            match layout::resource_of(&entry.key).map(|resource| Object::decode(resource, &json)) {
                Some(Ok(object)) => objects.push(object),
                _ => damaged = Some(entry.key),
            }
        })
        .await?;
        damaged.map_or_else(|| Ok(State::restore(revision, objects)), |key| Err(Error::Damaged(key)))
    }
}

/// The writes that make what is in etcd a cluster.
pub(crate) fn founding(credentials: Bytes, revision: Revision) -> Vec<Operation> {
    vec![
        Operation::put(FORMAT, KNOWN_FORMAT),
        Operation::put(CREDENTIALS, credentials),
        Operation::put(REVISION, revision.to_string()),
    ]
}
