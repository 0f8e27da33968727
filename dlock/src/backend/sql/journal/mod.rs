//! A key's journal: the requests that reached its row, in order, each with the database's time.
//!
//! Replaying it by the [rules](crate::backend::rules) gives the key's state and the outcome of each
//! request. Its start is now and then replaced by a snapshot, which changes neither.

#[cfg(test)]
mod tests;

use std::time::Duration;

use crate::backend::rules::text::{self, Stamp};
use crate::backend::rules::{KeyState, Outcome, micros};

/// A journal that has been replayed.
#[derive(Debug)]
pub struct Journal {
    /// As of the last record.
    pub state: KeyState,
    /// The last record's stamp.
    pub stamp: Stamp,
    /// The outcomes of the last record's operations.
    pub outcomes: Vec<Outcome>,
    /// Whether it has an operation that dlock 0.1.0 cannot read.
    shuts_out_0_1: bool,
    snapshot_len: usize,
    last_offset: usize,
    last_header: String,
    len: usize,
}

/// Replaces a journal's first `len` bytes, provided that `marker` is still at `offset`.
///
/// The marker holds a random stamp, so it proves that nobody has compacted those bytes meanwhile.
/// What was appended meanwhile stays.
#[derive(Debug)]
pub struct Compaction {
    pub snapshot: String,
    pub len: usize,
    pub marker: String,
    pub offset: usize,
}

impl Journal {
    /// Gives `None` for text that dlock did not write. A hold that expires gets `grace` to stop.
    ///
    /// If `text` continues an `earlier` replay, only its new records are read.
    pub fn replay(text: &str, grace: Duration, earlier: Option<Self>) -> Option<Self> {
        let earlier = earlier.filter(|earlier| earlier.is_continued_by(text));
        let mut journal = earlier.unwrap_or_else(|| Self {
            state: KeyState::new(micros(grace)),
            stamp: Stamp::SNAPSHOT,
            outcomes: Vec::new(),
            shuts_out_0_1: false,
            snapshot_len: 0,
            last_offset: 0,
            last_header: String::new(),
            len: 0,
        });
        for line in text.get(journal.len..)?.split_inclusive('\n') {
            let record = text::parse(line)?;
            journal.shuts_out_0_1 |= !record.ops.iter().all(text::is_readable_by_0_1);
            journal.outcomes = journal.state.apply(record.time, record.floor, record.ops);
            journal.stamp = record.stamp;
            record.header.clone_into(&mut journal.last_header);
            journal.last_offset = journal.len;
            journal.len += line.len();
            if record.stamp == Stamp::SNAPSHOT {
                journal.snapshot_len = journal.len;
            }
        }
        (journal.len > 0).then_some(journal)
    }

    /// A compaction that is worth adding to a write that happens anyway.
    pub fn cheap_compaction(&self) -> Option<Compaction> {
        (self.len - self.snapshot_len > 512 + self.snapshot_len / 8).then(|| self.compaction())
    }

    /// A compaction that is worth a request of its own: earlier writers have left it undone, or it lets
    /// dlock 0.1.0 read the row again.
    pub fn overdue_compaction(&self) -> Option<Compaction> {
        let is_long = self.last_offset > 4096 + 2 * self.snapshot_len;
        let lets_0_1_in = self.shuts_out_0_1 && self.state.kept_value().is_none();
        (is_long || lets_0_1_in).then(|| self.compaction())
    }

    /// A compaction would have moved or removed the last record, which its random stamp identifies.
    fn is_continued_by(&self, text: &str) -> bool {
        let last = text.get(self.last_offset..self.len);
        self.stamp != Stamp::SNAPSHOT
            && last.is_some_and(|last| last.starts_with(&self.last_header))
    }

    fn compaction(&self) -> Compaction {
        Compaction {
            snapshot: text::snapshot(&self.state, Stamp::SNAPSHOT),
            len: self.len,
            marker: self.last_header.clone(),
            offset: self.last_offset,
        }
    }
}
