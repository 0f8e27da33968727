//! A key's journal: the requests that reached its row, in order, each with the database's time.
//!
//! Replaying it gives the key's state and the outcome of each request. Its start is now and then
//! replaced by a snapshot, which changes neither.

mod state;
#[cfg(test)]
mod tests;
mod text;

pub use self::state::{Claimant, Micros, Op, Outcome, PLACE_LEASE, SPARE_FENCES, State};
pub use self::text::{Stamp, VERSION, after_time};

/// A journal that has been replayed.
#[derive(Debug)]
pub struct Journal {
    /// As of the last record.
    pub state: State,
    /// The last record's stamp.
    pub stamp: Stamp,
    /// The outcomes of the last record's operations.
    pub outcomes: Vec<Outcome>,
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
    /// Gives `None` for text that this version of dlock did not write.
    pub fn replay(text: &str) -> Option<Self> {
        let mut journal = Self {
            state: State::default(),
            stamp: Stamp::SNAPSHOT,
            outcomes: Vec::new(),
            snapshot_len: 0,
            last_offset: 0,
            last_header: String::new(),
            len: 0,
        };
        for line in text.split_inclusive('\n') {
            let record = text::parse(line)?;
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

    /// A compaction that is worth a request of its own, because earlier writers have left it undone.
    pub fn overdue_compaction(&self) -> Option<Compaction> {
        (self.last_offset > 4096 + 2 * self.snapshot_len).then(|| self.compaction())
    }

    fn compaction(&self) -> Compaction {
        let State { time, fence, .. } = self.state;
        let rest = after_time(Stamp::SNAPSHOT, fence, &self.state.snapshot());
        Compaction {
            snapshot: format!("{VERSION}{time}{rest}"),
            len: self.len,
            marker: self.last_header.clone(),
            offset: self.last_offset,
        }
    }
}
