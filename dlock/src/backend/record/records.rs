//! A store's records, with what this client last saw of each.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use foldhash::HashMap;

use super::observation::Observation;
use super::rate_limit::RateLimit;
use super::store::{Cleanup, Creation, Draft, Record, RecordStore, Version};
use crate::backend::rules::KeyState;
use crate::backend::rules::text::{self, Stamp};
use crate::backend::{Context, Key, StoreError};
use crate::clock::Moment;
use crate::locked;

/// How long an observation is remembered after it was last made.
const MEMORY: Duration = Duration::from_secs(600);

pub struct Records<S> {
    pub store: S,
    pub context: Context,
    pub cleanup: Cleanup,
    pub limit: RateLimit,
    observations: Mutex<HashMap<Key, Arc<Observation>>>,
}

impl<S: RecordStore> Records<S> {
    pub fn new(store: S, context: Context) -> Self {
        Self {
            cleanup: store.cleanup(),
            limit: RateLimit::new(store.rate_limit()),
            store,
            context,
            observations: Mutex::default(),
        }
    }

    pub fn last_seen(&self, key: &str) -> Option<Arc<Observation>> {
        locked(&self.observations).get(key).cloned()
    }

    /// Reads a record that is about to be changed.
    pub async fn read(&self, key: &str) -> Result<Option<Arc<Observation>>, StoreError> {
        self.limit.charge(1);
        let Some(record) = self.store.read(key).await? else {
            self.forget(key);
            return Ok(None);
        };
        let seen = self.observe(key, record)?;
        self.remember(key, &seen);
        Ok(Some(seen))
    }

    /// Reads a record that may yet be rolled back, so it is not remembered.
    pub async fn peek(&self, key: &str) -> Result<Option<Arc<Observation>>, StoreError> {
        let record = self.store.peek(key).await?;
        let earlier = self.last_seen(key);
        let parse = |record| Observation::parse(record, Moment::now(), earlier.as_deref());
        Ok(record.and_then(parse).map(Arc::new))
    }

    /// Takes in a record that has just been read. It is remembered if that is the only way to age it.
    pub fn observe(&self, key: &str, record: Record) -> Result<Arc<Observation>, StoreError> {
        let is_dated = !record.age.is_zero();
        let seen = Observation::parse(record, Moment::now(), self.last_seen(key).as_deref());
        let seen = Arc::new(seen.ok_or_else(|| {
            StoreError::config("the key's record was not written by dlock; use another prefix")
        })?);
        if !is_dated {
            self.remember(key, &seen);
        }
        Ok(seen)
    }

    /// Gives `None` if the record is no longer as it was `seen`.
    pub async fn swap(
        &self,
        key: &str,
        seen: Option<&Observation>,
        state: KeyState,
    ) -> Result<Option<Arc<Observation>>, StoreError> {
        let draft = self.draft(key, &state);
        let expected = seen.map(|seen| &seen.version);
        self.limit.charge(1);
        let version = self.store.swap(key, expected, &draft).await?;
        Ok(version.map(|version| self.note_write(key, version, state)))
    }

    /// Makes a record whose fences start from `floor`. Gives `None` if the key has one, or the floor has risen.
    pub async fn create_above(
        &self,
        key: &str,
        floor: Option<&Observation>,
        state: KeyState,
    ) -> Result<Option<Arc<Observation>>, StoreError> {
        // The floor can be checked only after the write. So the text has no fence of its own, which tells
        // anyone else who would write it next to read the floor first.
        let mut unchecked = state.clone();
        unchecked.fence = 0;
        let steps = Creation {
            draft: self.draft(key, &unchecked),
            floor: floor.map(|floor| &floor.version),
        };
        self.limit.charge(2);
        let version = self.store.create(key, &steps).await?;
        Ok(version.map(|version| self.note_write(key, version, state)))
    }

    fn draft<'a>(&self, key: &'a str, state: &'a KeyState) -> Draft<'a> {
        let text = text::snapshot(state, Stamp::random(self.context.client()));
        Draft { key, text, state }
    }

    fn note_write(&self, key: &str, version: Version, state: KeyState) -> Arc<Observation> {
        let (now, earlier) = (Moment::now(), self.last_seen(key));
        let written = Observation::new(version, state, Duration::ZERO, now, earlier.as_deref());
        let written = Arc::new(written);
        self.remember(key, &written);
        written
    }

    pub fn forget(&self, key: &str) {
        locked(&self.observations).remove(key);
    }

    pub fn remember(&self, key: &str, seen: &Arc<Observation>) {
        let mut observations = locked(&self.observations);
        if observations.len() == observations.capacity() {
            observations.retain(|_, old| old.seen_at + MEMORY > seen.seen_at);
            let room = observations.len();
            observations.reserve(room);
        }
        observations.insert(key.into(), seen.clone());
    }
}
