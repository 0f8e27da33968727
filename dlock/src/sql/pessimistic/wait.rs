//! A wait, cut into slices.
//!
//! sqlx cannot cancel a running statement, so one long wait in the database would tie up the
//! connection of a caller that has gone.

use std::time::{Duration, Instant};

use crate::sql::Error;

/// Longer than PostgreSQL's default `deadlock_timeout`, so that it still finds deadlocks.
const LONGEST_SLICE_MS: u128 = 2048;

#[derive(Clone, Copy, Debug)]
pub(super) struct Wait {
    deadline: Option<Instant>,
}

impl Wait {
    pub fn new(limit: Option<Duration>) -> Self {
        Self {
            deadline: limit.and_then(|limit| Instant::now().checked_add(limit)),
        }
    }

    /// How many milliseconds the next statement may wait for `key`, or `Busy` if time is up.
    /// Slices are powers of two, so that few statements are ever prepared.
    pub fn slice(self, key: &str) -> Result<u32, Error> {
        let left = self.deadline.map_or(Duration::MAX, |deadline| {
            deadline.saturating_duration_since(Instant::now())
        });
        if left.is_zero() {
            return Err(Error::Lock(crate::Error::Busy {
                key: key.into(),
                holder: None,
                own_task: false,
                retry_after: None,
            }));
        }
        Ok(1 << left.as_millis().clamp(1, LONGEST_SLICE_MS).ilog2())
    }
}
