//! Changing queues.

use std::sync::{Arc, Mutex};

use etcd_client::{
    Compare, CompareOp, DeleteOptions, GetOptions, PutOptions, Txn, TxnOp, TxnOpResponse,
};

use super::cluster::Cluster;
use super::error::unless_lease_gone;
use super::lease::{Generation, Lease};
use super::{layout, marker};
use crate::backend::queue::entry::EntryId;
use crate::backend::queue::record::{ENDED_TAG, Record};
use crate::backend::queue::store::{Action, Applied, Removal, Step};
use crate::backend::queue::{Result, locked};
use crate::backend::{Key, Owner, REQUEST_TIMEOUT, StoreError, StoreErrorKind};
use crate::clock::Moment;

/// Counts a transaction as unanswered when dropped, unless the answer has come.
struct Unanswered<'a>(Option<&'a Mutex<Generation>>);

impl Drop for Unanswered<'_> {
    fn drop(&mut self) {
        if let Some(generation) = self.0 {
            locked(generation).unanswered += 1;
        }
    }
}

/// What one operation of a transaction is for.
enum Purpose<'a> {
    Find(Owner),
    Add,
    ReadQueue(&'a Key),
    ReadEntry(&'a Key, Owner),
    ReadMarker,
}

impl Lease {
    pub async fn transact(&self, steps: &[&Step]) -> Result<Applied> {
        self.fence_off_late_requests().await?;
        let (lease, sent) = (self.id(), Moment::now());
        let (purposes, operations): (Vec<_>, Vec<_>) =
            self.operations(steps, lease).into_iter().unzip();
        let adds = purposes
            .iter()
            .any(|purpose| matches!(purpose, Purpose::Add));
        let txn = match adds {
            true => {
                let (key, version) = (
                    self.generation_key.clone(),
                    locked(&self.generation).version,
                );
                Txn::new()
                    .when([Compare::version(key.clone(), CompareOp::Equal, version)])
                    .and_then(operations)
                    .or_else([TxnOp::get(key, None)])
            }
            false => Txn::new().and_then(operations),
        };

        let mut unanswered = Unanswered(adds.then_some(&self.generation));
        let reply = self.cluster.call(|connection| async move {
            Ok((
                unless_lease_gone(connection.kv.clone().txn(txn).await)?,
                connection,
            ))
        });
        let reply = reply.await;
        if !matches!(&reply, Err(error) if error.kind() == StoreErrorKind::Unavailable) {
            unanswered.0 = None;
        }
        let (reply, connection) = reply?;
        let reply = reply.ok_or_else(|| self.gone(lease))?;
        if adds && lease != self.id() {
            // The new entries may have missed the move to the new lease. A repeat puts them there.
            return Err(StoreError::unavailable("etcd has a new leader"));
        }
        let responses = reply.op_responses();
        if !reply.succeeded() {
            if let Some(TxnOpResponse::Get(generation)) = responses.first() {
                let version = generation
                    .kvs()
                    .first()
                    .map_or(0, |stored| stored.version());
                locked(&self.generation).version = version;
            }
            return Err(StoreError::unavailable(
                "an earlier request to etcd got in the way",
            ));
        }

        for step in steps
            .iter()
            .filter(|step| matches!(step.action, Action::Leave { .. }))
        {
            locked(&self.owners).remove(&step.owner);
        }
        let mut applied = Applied::default();
        for (purpose, response) in purposes.into_iter().zip(responses) {
            match (purpose, response) {
                (Purpose::Find(owner), TxnOpResponse::Get(got)) if got.count() > 0 => {
                    applied.found.insert(owner);
                }
                (Purpose::Find(owner), TxnOpResponse::Delete(gone)) if gone.deleted() > 0 => {
                    applied.found.insert(owner);
                    gone.prev_kvs()
                        .iter()
                        .for_each(|stored| self.discard(stored.lease()));
                }
                (Purpose::ReadMarker, TxnOpResponse::Get(got)) => {
                    applied.evidence = Some(connection.evidence(got.kvs().first(), sent)?);
                }
                (Purpose::ReadEntry(key, owner), TxnOpResponse::Get(got)) => {
                    let queue = self.cluster.layout.queue(key);
                    let own = got
                        .kvs()
                        .iter()
                        .map(|stored| (owner, layout::entry(&queue, stored)));
                    applied.own_entries.extend(own);
                }
                (Purpose::ReadQueue(key), TxnOpResponse::Get(got)) => {
                    let queue = self.cluster.layout.entries(key, got.kvs());
                    applied.queues.insert(key.clone(), queue);
                }
                _ => {}
            }
        }
        Ok(applied)
    }

    /// A put that is repeated keeps its key's create revision, and so its place.
    fn operations<'a>(&self, steps: &[&'a Step], lease: i64) -> Vec<(Purpose<'a>, TxnOp)> {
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
                Action::Join {
                    record, read_queue, ..
                } => {
                    locked(&self.owners).insert(*owner, key.clone());
                    let options = PutOptions::new().with_lease(lease);
                    operations.push((
                        Purpose::Add,
                        TxnOp::put(name(), record.to_bytes(), Some(options)),
                    ));
                    match read_queue {
                        true => queues.push(key),
                        false => operations
                            .push((Purpose::ReadEntry(key, *owner), TxnOp::get(name(), None))),
                    }
                }
                Action::Look => queues.push(key),
            }
        }
        queues.sort_unstable();
        queues.dedup();
        operations.extend(
            queues
                .into_iter()
                .map(|key| (Purpose::ReadQueue(key), self.cluster.read_queue(key))),
        );
        let only_leaves = (steps.iter()).all(|step| matches!(step.action, Action::Leave { .. }));
        if !only_leaves && !self.cluster.grace.is_zero() {
            operations.push((Purpose::ReadMarker, TxnOp::get(marker::name(layout), None)));
        }
        operations
    }

    async fn fence_off_late_requests(&self) -> Result<()> {
        let Generation {
            unanswered,
            fenced_off,
            ..
        } = *locked(&self.generation);
        if fenced_off >= unanswered {
            return Ok(());
        }
        let lease = self.id();
        let written = self.cluster.call(|connection| async move {
            let options = PutOptions::new().with_lease(lease).with_prev_key();
            unless_lease_gone(
                connection
                    .kv
                    .clone()
                    .put(self.generation_key.clone(), [], Some(options))
                    .await,
            )
        });
        // Without the lease, no late transaction can add anything.
        let written = written.await?;
        let before = written.as_ref().and_then(|written| written.prev_key());
        let mut generation = locked(&self.generation);
        generation.version = generation
            .version
            .max(before.map_or(0, |stored| stored.version()) + 1);
        generation.fenced_off = generation.fenced_off.max(unanswered);
        if written.is_none() {
            self.gone(lease);
        }
        Ok(())
    }
}

impl Cluster {
    pub async fn rewrite(&self, key: &str, entry: &EntryId, record: &Record) -> Result<()> {
        let name = self.layout.entry(key, &entry.name);
        let put = TxnOp::put(
            name.clone(),
            record.to_bytes(),
            Some(PutOptions::new().with_ignore_lease()),
        );
        let is_live = Compare::value(name, CompareOp::Less, ENDED_TAG);
        let txn = Txn::new().when([self.is_present(key, entry), is_live]);
        self.txn(txn.and_then([put])).await.map(drop)
    }

    pub async fn remove(
        self: &Arc<Self>,
        key: &str,
        removals: &[Removal],
        forced: bool,
    ) -> Result<bool> {
        let stand_ins = removals
            .iter()
            .filter_map(|removal| removal.stand_in.as_ref());
        let span = stand_ins.map(|(_, record)| record.span).max();
        // The lease starts before the transaction, and the span must count from after it.
        let lease = match span {
            Some(span) => self.grant(span + REQUEST_TIMEOUT).await?.0,
            None => 0,
        };
        let remove = |Removal { entry, stand_in }: &Removal| {
            let put = stand_in.iter().map(|(owner, record)| {
                let name = self.layout.entry(key, &owner.to_hex());
                TxnOp::put(
                    name,
                    record.to_bytes(),
                    Some(PutOptions::new().with_lease(lease)),
                )
            });
            let delete = TxnOp::delete(self.layout.entry(key, &entry.name), None);
            let operations: Vec<_> = put.chain([delete]).collect();
            // Go clients use one name again and again, so the name alone may be a later entry's.
            TxnOp::txn(
                Txn::new()
                    .when([self.is_present(key, entry)])
                    .and_then(operations),
            )
        };
        let mut operations: Vec<_> = removals.iter().map(remove).collect();
        operations.extend(forced.then(|| marker::touch(&self.layout)));
        let responses = self
            .txn(Txn::new().and_then(operations))
            .await?
            .op_responses();
        if let Some(span) = span {
            self.revoke_after(lease, span);
        }
        let removed = |response: &_| matches!(response, TxnOpResponse::Txn(txn) if txn.succeeded());
        Ok(responses.iter().take(removals.len()).any(removed))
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

    fn is_present(&self, key: &str, entry: &EntryId) -> Compare {
        let name = self.layout.entry(key, &entry.name);
        Compare::create_revision(name, CompareOp::Equal, entry.rank.abs())
    }
}
