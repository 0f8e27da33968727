//! The rows in which this client has an entry, as last read. They only save work.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use foldhash::HashMap;

use super::journal::Journal;
use crate::backend::rules::text::Stamp;
use crate::backend::{Key, locked};

#[derive(Default)]
pub struct RowCache(Mutex<HashMap<Key, CachedRow>>);

pub struct CachedRow {
    pub stamp: Stamp,
    /// `None` if it could not be read.
    pub journal: Option<Journal>,
    useless_after: Instant,
}

impl CachedRow {
    pub fn new(stamp: Stamp, journal: Option<Journal>, useful_for: Duration) -> Self {
        Self {
            stamp,
            journal,
            useless_after: Instant::now() + useful_for,
        }
    }
}

impl RowCache {
    pub fn take(&self, key: &str) -> Option<CachedRow> {
        locked(&self.0).remove(key)
    }

    pub fn put(&self, key: Key, row: CachedRow) {
        let mut rows = locked(&self.0);
        // An entry that is left to expire is never asked about again.
        if rows.len() == rows.capacity() {
            let now = Instant::now();
            rows.retain(|_, row| row.useless_after > now);
            let room = rows.len();
            rows.reserve(room);
        }
        rows.insert(key, row);
    }
}
