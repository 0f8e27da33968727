//! Changing queues.

use std::sync::Mutex;
use std::time::Duration;

use etcd_client::{
    Compare, CompareOp, DeleteOptions, GetOptions, PutOptions, Txn, TxnOp, TxnOpResponse,
};

use super::cluster::Cluster;
use super::error::unless_lease_gone;
use super::lease::Lease;
use crate::backend::queue::entry::{Entry, EntryId, Record};
use crate::backend::queue::store::{Action, Outcome, Step};
use crate::backend::queue::{Result, locked};
use crate::backend::{Key, Owner, StoreError, StoreErrorKind};

/// Stops a transaction that timed out from adding an entry after that entry's removal. The shared lease
/// would keep it alive, and its key blocked, for as long as this client runs.
///
/// Entries are added on the condition that the lease's epoch key has a certain version, at first none.
/// After a time-out that key is written before anything else is.
#[derive(Default)]
pub(super) struct Epoch {
    version: i64,
    /// How many transactions have had no answer, and how many of those can no longer apply.
    doubts: u64,
    settled: u64,
}

/// Counts a doubt when dropped, unless the answer has come.
struct Unanswered<'a>(Option<&'a Mutex<Epoch>>);

impl Drop for Unanswered<'_> {
    fn drop(&mut self) {
        if let Some(epoch) = self.0 {
            locked(epoch).doubts += 1;
        }
    }
}

/// What one operation of a transaction is for.
enum Purpose<'a> {
    Find(Owner),
    Add,
    Read(&'a Key),
}

impl Lease {
    pub async fn transact(&self, steps: &[&Step]) -> Result<Outcome> {
        self.settle_doubts().await?;
        let (purposes, operations): (Vec<_>, Vec<_>) = self.operations(steps).into_iter().unzip();
        let adds = purposes
            .iter()
            .any(|purpose| matches!(purpose, Purpose::Add));
        let txn = match adds {
            true => {
                let (key, version) = (self.epoch_key(), locked(&self.epoch).version);
                Txn::new()
                    .when([Compare::version(key.clone(), CompareOp::Equal, version)])
                    .and_then(operations)
                    .or_else([TxnOp::get(key, None)])
            }
            false => Txn::new().and_then(operations),
        };

        let mut unanswered = Unanswered(adds.then_some(&self.epoch));
        let reply = self.cluster.call(|connection| async move {
            unless_lease_gone(connection.kv.clone().txn(txn).await)
        });
        let reply = reply.await;
        if !matches!(&reply, Err(error) if error.kind() == StoreErrorKind::Unavailable) {
            unanswered.0 = None;
        }
        let reply = reply?.ok_or_else(|| self.gone())?;
        let responses = reply.op_responses();
        if !reply.succeeded() {
            if let Some(TxnOpResponse::Get(epoch)) = responses.first() {
                let version = epoch.kvs().first().map_or(0, |stored| stored.version());
                locked(&self.epoch).version = version;
            }
            return Err(StoreError::unavailable(
                "an earlier request to etcd got in the way",
            ));
        }

        let mut outcome = Outcome::default();
        for (purpose, response) in purposes.into_iter().zip(responses) {
            match (purpose, response) {
                (Purpose::Find(owner), TxnOpResponse::Get(got)) if got.count() > 0 => {
                    outcome.found.insert(owner);
                }
                (Purpose::Find(owner), TxnOpResponse::Delete(gone)) if gone.deleted() > 0 => {
                    outcome.found.insert(owner);
                    gone.prev_kvs()
                        .iter()
                        .for_each(|stored| self.discard(stored.lease()));
                }
                (Purpose::Read(key), TxnOpResponse::Get(got)) => {
                    let queue = self.cluster.layout.entries(key, got.kvs());
                    outcome.queues.insert(key.clone(), queue);
                }
                _ => {}
            }
        }
        Ok(outcome)
    }

    pub async fn move_to_own_lease(&self, key: &str, owner: Owner, span: Duration) -> Result<bool> {
        let name = self.cluster.layout.entry(key, &owner.to_hex());
        let Some(stored) = self
            .cluster
            .get(name.clone(), GetOptions::new())
            .await?
            .take_kvs()
            .pop()
        else {
            return Ok(false);
        };
        let (lease, _) = self.cluster.grant(span).await?;
        let unchanged =
            Compare::mod_revision(name.clone(), CompareOp::Equal, stored.mod_revision());
        let options = PutOptions::new().with_lease(lease).with_ignore_value();
        let txn = Txn::new()
            .when([unchanged])
            .and_then([TxnOp::put(name, [], Some(options))]);
        if !self.cluster.txn(txn).await?.succeeded() {
            self.discard(lease);
            return Err(StoreError::unavailable(
                "the entry changed while its lease was being set",
            ));
        }
        self.discard(stored.lease());
        Ok(true)
    }

    /// A put that is repeated keeps its key's create revision, and so its place.
    fn operations<'a>(&self, steps: &[&'a Step]) -> Vec<(Purpose<'a>, TxnOp)> {
        let layout = &self.cluster.layout;
        let mut operations = Vec::with_capacity(2 * steps.len());
        let mut queues = Vec::new();
        for Step { key, owner, action } in steps {
            let name = || layout.entry(key, &owner.to_hex());
            match action {
                Action::Leave { pinned } => {
                    let options = pinned.then(|| DeleteOptions::new().with_prev_key());
                    operations.push((Purpose::Find(*owner), TxnOp::delete(name(), options)));
                }
                Action::Confirm => {
                    let options = GetOptions::new().with_count_only();
                    operations.push((Purpose::Find(*owner), TxnOp::get(name(), Some(options))));
                }
                Action::Join(record) => {
                    let options = PutOptions::new().with_lease(self.id);
                    operations.push((
                        Purpose::Add,
                        TxnOp::put(name(), record.to_bytes(), Some(options)),
                    ));
                    queues.push(key);
                }
                Action::Look => queues.push(key),
            }
        }
        queues.sort_unstable();
        queues.dedup();
        operations.extend(
            queues
                .into_iter()
                .map(|key| (Purpose::Read(key), self.cluster.read_queue(key))),
        );
        operations
    }

    async fn settle_doubts(&self) -> Result<()> {
        let Epoch {
            doubts, settled, ..
        } = *locked(&self.epoch);
        if settled >= doubts {
            return Ok(());
        }
        let written = self.cluster.call(|connection| async move {
            let options = PutOptions::new().with_lease(self.id).with_prev_key();
            unless_lease_gone(
                connection
                    .kv
                    .clone()
                    .put(self.epoch_key(), [], Some(options))
                    .await,
            )
        });
        // Without the lease, no late transaction can add anything.
        let written = written.await?;
        let before = written.as_ref().and_then(|written| written.prev_key());
        let mut epoch = locked(&self.epoch);
        epoch.version = epoch
            .version
            .max(before.map_or(0, |stored| stored.version()) + 1);
        epoch.settled = epoch.settled.max(doubts);
        if written.is_none() {
            self.gone();
        }
        Ok(())
    }

    fn epoch_key(&self) -> Vec<u8> {
        self.cluster.layout.private(&format!("lease-{:x}", self.id))
    }

    /// Revokes a lease that one entry had to itself. If that fails, it expires.
    fn discard(&self, lease: i64) {
        if lease != self.id && lease != 0 {
            let cluster = self.cluster.clone();
            tokio::spawn(async move { cluster.revoke(lease).await });
        }
    }
}

impl Cluster {
    pub async fn rewrite(&self, key: &str, entry: &EntryId, record: &Record) -> Result<()> {
        let name = self.layout.entry(key, &entry.name);
        let put = TxnOp::put(
            name,
            record.to_bytes(),
            Some(PutOptions::new().with_ignore_lease()),
        );
        self.txn(self.if_present(key, entry).and_then([put]))
            .await
            .map(drop)
    }

    pub async fn remove(&self, key: &str, entries: &[Entry]) -> Result<()> {
        for entries in entries.chunks(64) {
            // Go clients use one name again and again, so the name alone may be a later entry's.
            let delete = |Entry { id, .. }: &Entry| {
                let delete = TxnOp::delete(self.layout.entry(key, &id.name), None);
                TxnOp::txn(self.if_present(key, id).and_then([delete]))
            };
            let deletes: Vec<_> = entries.iter().map(delete).collect();
            self.txn(Txn::new().and_then(deletes)).await?;
        }
        Ok(())
    }

    /// etcd checks the permissions and the space for a put even if its condition is false.
    pub async fn probe(&self) -> Result<()> {
        let name = self.layout.private("probe");
        let never = Compare::version(name.clone(), CompareOp::Less, 0);
        let txn = Txn::new()
            .when([never])
            .and_then([TxnOp::put(name, [], None)]);
        self.txn(txn).await.map(drop)
    }

    fn if_present(&self, key: &str, entry: &EntryId) -> Txn {
        let name = self.layout.entry(key, &entry.name);
        Txn::new().when([Compare::create_revision(name, CompareOp::Equal, entry.rank)])
    }
}
