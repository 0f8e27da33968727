//! Sorts a batch's operations by row, into groups that each fit in one request.

use std::collections::BTreeMap;

use super::pace;
use super::row_cache::CachedRow;
use super::store::SqlStore;
use crate::backend::rules::Op;
use crate::backend::{Batch, Key};

/// The most bytes of kept values, or of snapshots, that start in one request. Escaped, that is well
/// within MySQL's smallest default `max_allowed_packet`, of 4 MiB.
pub const MAX_PAYLOAD: usize = 512 << 10;

/// A batch's operations on one key.
pub struct Job {
    pub key: Key,
    pub ops: Vec<Op>,
    /// Where each operation came from, and where its reply goes.
    pub slots: Vec<Slot>,
    pub cached: Option<CachedRow>,
    /// Whether the row is only read, to see if there is any point in writing.
    pub polling: bool,
}

#[derive(Clone, Copy)]
pub enum Slot {
    Release(usize),
    Renewal(usize),
    Acquire(usize),
    /// It has no reply.
    Rewind,
}

/// By the names of their rows, which is the order in which rows are locked.
pub type Jobs = BTreeMap<Vec<u8>, Job>;

impl Job {
    pub fn push(&mut self, op: Op, slot: Slot) {
        self.ops.push(op);
        self.slots.push(slot);
    }

    fn value_bytes(&self, batch: &Batch) -> usize {
        let bytes = |slot: &Slot| match *slot {
            Slot::Release(index) => batch.releases[index].value_bytes(),
            _ => 0,
        };
        self.slots.iter().map(bytes).sum()
    }
}

/// There is one group, unless the batch has large values to keep.
pub fn plan(store: &SqlStore, batch: &Batch, listening: bool) -> Vec<Jobs> {
    let mut jobs = Jobs::new();
    let mut add = |key: &Key, slot, op| {
        let name = store.driver.table.name_of(key);
        let job = jobs.entry(name).or_insert_with(|| Job {
            key: key.clone(),
            ops: Vec::new(),
            slots: Vec::new(),
            cached: store.rows.take(key),
            polling: false,
        });
        job.push(op, slot);
    };
    for (index, release) in batch.releases.iter().enumerate() {
        add(&release.key, Slot::Release(index), Op::release(release));
    }
    for (index, renewal) in batch.renewals.iter().enumerate() {
        add(&renewal.key, Slot::Renewal(index), Op::renewal(renewal));
    }
    for (index, acquire) in batch.acquires.iter().enumerate() {
        let op = Op::acquire(acquire, store.context.process());
        add(&acquire.key, Slot::Acquire(index), op);
    }

    let (mut groups, mut payload) = (vec![Jobs::new()], 0);
    for (name, mut job) in jobs {
        job.polling = match job.cached.as_ref().map(|row| &row.journal) {
            // A client that listens asks again only when it has reason to write.
            Some(Some(journal)) => !listening && pace::can_sit_still(&journal.state, &job.ops),
            Some(None) => job.ops.iter().all(|op| matches!(op, Op::Take { .. })),
            None => false,
        };
        // Renewals and the like go first, wherever their rows are.
        let bytes = job.value_bytes(batch);
        let group = if bytes == 0 { 0 } else { payload / MAX_PAYLOAD };
        payload += bytes;
        groups.resize_with(groups.len().max(group + 1), Jobs::new);
        groups[group].insert(name, job);
    }
    groups
}
