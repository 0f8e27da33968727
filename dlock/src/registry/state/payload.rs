//! Keeps batches small in bytes. Kept values can be large, and a batch that cannot cross the network within
//! a time-out would be sent again and again, with renewals waiting behind it.

use crate::backend::{Acquire, Acquired, Batch, Release, Replies, StoreError};
use crate::limits::MAX_RESULT_BYTES;

/// A batch takes no more results once it carries so much. Four of them take under 2 s at 20 Mbit/s.
pub(super) const FULL_BATCH_BYTES: usize = 512 << 10;

/// A guess at the size of the next kept value to be read. It starts high, and falls while values are small.
pub(super) struct Payload {
    expected_bytes: usize,
}

impl Default for Payload {
    fn default() -> Self {
        let expected_bytes = MAX_RESULT_BYTES;
        Self { expected_bytes }
    }
}

impl Payload {
    /// The bytes of kept values that these operations send, or may bring back.
    pub fn bytes_of(&self, releases: &[Release], acquires: &[Acquire]) -> usize {
        let sent = releases.iter().map(Release::value_bytes);
        let reads = acquires.iter().filter(|acquire| acquire.terms.once);
        sent.sum::<usize>() + reads.count() * self.expected_bytes
    }

    pub fn learn(&mut self, batch: &Batch, outcome: &Result<Replies, StoreError>) {
        if !batch.acquires.iter().any(|acquire| acquire.terms.once) {
            return;
        }
        // The size of the reply may be why it failed.
        let Ok(replies) = outcome else {
            return *self = Self::default();
        };
        let sizes = replies.acquires.iter().map(|reply| match reply {
            Ok(Acquired::Done(value)) => value.len(),
            _ => 0,
        });
        self.expected_bytes = sizes.fold(self.expected_bytes / 4, usize::max);
    }
}
