use bytes::Bytes;
use muster_model::{Change, Revision, State};
use muster_store::{Backend, StoreError, Tenure};
use prost::Message;
use tokio::runtime::Handle;
use tokio::sync::watch;
use tokio::time::Instant;

use crate::layout::{self, FORMAT, LEADER, OBJECTS, PARTS, REVISION, Unit};
use crate::messages::{Compare, Operation, Range, Transaction};
use crate::shared::founding;
use crate::{Error, Etcd, Term};

/// etcd keeps every old value until told otherwise. After this much has been written, the history before the last such
/// point is dropped; what stays lets a backup finish its read.
const COMPACT_AFTER_BYTES: usize = 32 << 20;

/// Writes for one term. Each transaction holds only if the term still lasts and nothing else has written.
pub struct EtcdBackend {
    etcd: Etcd,
    lease: i64,
    sure_until: watch::Sender<Option<Instant>>,
    runtime: Handle,
    revision: Revision,
    written: usize,
    /// etcd's own revision at the last compaction.
    mark: i64,
}

impl Term {
    /// Its calls block, so they belong on a thread outside the current runtime.
    pub fn backend(&self) -> EtcdBackend {
        let (etcd, sure_until) = (self.etcd.clone(), self.sure_until.clone());
        EtcdBackend {
            etcd,
            lease: self.lease,
            sure_until,
            runtime: Handle::current(),
            revision: 0,
            written: 0,
            mark: 0,
        }
    }

    /// Founds a cluster with this content. Until the last transaction there is none, so a failure leaves none.
    /// Returns false if there is one already.
    pub async fn restore(&self, state: &State, credentials: Bytes) -> Result<bool, Error> {
        let conditions = vec![Compare::held_by(LEADER, self.lease), Compare::absent(FORMAT)];
        for folder in [OBJECTS, PARTS] {
            if !self.etcd.clear(Range::under(folder), &conditions).await? {
                return self.etcd.credentials().await?.map(|_| false).ok_or(Error::Deposed);
            }
        }
        let changes: Vec<_> = state.everything().cloned().map(Change::added).collect();
        let objects = layout::units(&changes).into_iter().map(|unit| unit.operations);
        for then in objects.chain([founding(credentials, state.revision())]) {
            let conditions = conditions.clone();
            let verdict = self
                .etcd
                .transact(Transaction { conditions, then, otherwise: vec![Operation::read(REVISION)] })
                .await?;
            match verdict.entry(0) {
                _ if verdict.succeeded => {}
                // It is this restore's own if the last transaction was sent twice.
                Some(counter) => return Ok(counter.value == state.revision().to_string()),
                None => return Err(Error::Deposed),
            }
        }
        Ok(true)
    }
}

impl Etcd {
    /// Deletes what earlier terms left in a range, and tells whether the conditions held. A copy of the request that
    /// lands late deletes nothing: by then the range may hold what this term has written.
    async fn clear(&self, range: Range, conditions: &[Compare]) -> Result<bool, Error> {
        let now_at = self.read(Range::key(LEADER)).await?.header.revision;
        let conditions = [conditions, &[Compare::unwritten_since(range.clone(), now_at)]].concat();
        let transaction = Transaction { conditions, then: vec![Operation::delete(range)], otherwise: Vec::new() };
        Ok(self.transact(transaction).await?.succeeded)
    }
}

impl EtcdBackend {
    fn fence(&self) -> Vec<Compare> {
        vec![Compare::held_by(LEADER, self.lease), Compare::is(REVISION, self.revision.to_string())]
    }

    async fn write(&mut self, unit: Unit) -> Result<(), Error> {
        let after = unit.revision.unwrap_or(self.revision);
        let mut then = unit.operations;
        then.extend(unit.revision.map(|revision| Operation::put(REVISION, revision.to_string())));
        let transaction =
            Transaction { conditions: self.fence(), then, otherwise: [LEADER, REVISION].map(Operation::read).into() };
        self.written += transaction.encoded_len();
        let verdict = self.etcd.transact(transaction).await?;
        // A transaction that was sent twice fails the second time, because the first moved the counter.
        let went_through = verdict.entry(0).is_some_and(|leader| leader.lease == self.lease)
            && verdict.entry(1).is_some_and(|counter| counter.value == after.to_string());
        if !verdict.succeeded && !went_through {
            return Err(Error::Deposed);
        }
        self.revision = after;
        self.compact(verdict.header.revision);
        Ok(())
    }

    fn compact(&mut self, now_at: i64) {
        if self.mark == 0 {
            self.mark = now_at;
        } else if self.written > COMPACT_AFTER_BYTES {
            let (etcd, mark) = (self.etcd.clone(), std::mem::replace(&mut self.mark, now_at));
            self.written = 0;
            // It is refused if someone else has compacted further, which serves as well.
            self.runtime.spawn(async move { etcd.compact(mark).await });
        }
    }

    /// Runs `work` for as long as the term lasts. A failure ends the term: a request that got no answer may still
    /// land, and only the next term's lease shuts it out.
    fn within_term<T>(&mut self, work: impl AsyncFnOnce(&mut Self) -> Result<T, Error>) -> Result<T, StoreError> {
        let (tenure, runtime) = (self.tenure(), self.runtime.clone());
        let result = runtime.block_on(async {
            tokio::select! {
                biased;
                () = tenure.ended() => Err(Error::Deposed),
                result = work(self) => result,
            }
        });
        result.map_err(|error| {
            self.sure_until.send_replace(None);
            StoreError::Remote(error.to_string())
        })
    }
}

impl Backend for EtcdBackend {
    fn load(&mut self) -> Result<State, StoreError> {
        self.within_term(async |this| {
            let state = this.etcd.snapshot().await?;
            this.revision = state.revision();
            // An earlier term may have staged parts and never published them.
            let unpublished = Range { key: layout::parts_folder(this.revision + 1), ..Range::under(PARTS) };
            if this.etcd.clear(unpublished, &this.fence()).await? { Ok(state) } else { Err(Error::Deposed) }
        })
    }

    fn commit(&mut self, changes: &[Change]) -> Result<(), StoreError> {
        self.within_term(async |this| {
            for unit in layout::units(changes) {
                this.write(unit).await?;
            }
            Ok(())
        })
    }

    fn tenure(&self) -> Tenure {
        Tenure::leased(self.sure_until.subscribe())
    }
}
