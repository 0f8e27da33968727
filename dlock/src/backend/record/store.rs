//! What a store of versioned records must do.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;

use crate::backend::StoreError;
use crate::backend::rules::KeyState;
use crate::info::{Finding, LockInfo};

/// The key that no lock can have.
pub const FLOOR_KEY: &str = "";

/// A store that keeps one piece of text for each key, and can replace it on the condition that it has not
/// changed. [`RecordBackend`](super::RecordBackend) builds every kind of lock on that.
///
/// The store needs no clock, and expires nothing. It must never lose or roll back a write that it has
/// acknowledged. A key is up to 1,024 bytes of any UTF-8, and different keys must be different records.
///
/// Any call may be dropped, as it is after [`REQUEST_TIMEOUT`](crate::backend::REQUEST_TIMEOUT). If the
/// outcome of a write is unknown, return an error.
#[async_trait]
pub trait RecordStore: Send + Sync + 'static {
    /// Whether records may be deleted, and what keeps fences rising if they are. Read once.
    fn cleanup(&self) -> Cleanup;

    /// Connects, unless that is done. It is called before each piece of work, and has
    /// [`CONNECT_TIMEOUT`](crate::backend::CONNECT_TIMEOUT).
    async fn connect(&self) -> Result<(), StoreError> {
        Ok(())
    }

    /// Reads a record. It must show every write that was acknowledged before the call, and none that
    /// could still be rolled back.
    async fn read(&self, key: &str) -> Result<Option<Record>, StoreError>;

    /// Writes `draft`, if the record still has the `expected` version, or is still missing where none is
    /// expected. A record that has been deleted has no version.
    ///
    /// Gives the new version, or `None` if the condition failed.
    async fn swap(
        &self,
        key: &str,
        expected: Option<&Version>,
        draft: &Draft<'_>,
    ) -> Result<Option<Version>, StoreError>;

    /// Makes a record under [`Cleanup::FloorRecord`], or gives `None` at the first step that fails.
    ///
    /// Replace this only to send the same steps, in the same order, in one request.
    async fn create(&self, key: &str, steps: &Creation<'_>) -> Result<Option<Version>, StoreError> {
        let Some(empty) = self.swap(key, None, &steps.empty).await? else {
            return Ok(None);
        };
        // While the record exists, the floor covers all of the key's earlier records.
        let floor = self.read(FLOOR_KEY).await?;
        if floor.as_ref().map(|floor| &floor.version) != steps.floor {
            return Ok(None);
        }
        self.swap(key, Some(&empty), &steps.draft).await
    }

    /// Deletes a record if it still has this version, and otherwise does nothing.
    ///
    /// It is not called with [`Cleanup::Never`].
    async fn delete(&self, key: &str, version: &Version) -> Result<(), StoreError>;

    /// Reads one page of the records whose keys start with `prefix`, resuming from a [`RecordPage::next`].
    async fn list(&self, prefix: &str, cursor: Option<&str>) -> Result<RecordPage, StoreError>;

    /// Reports every write to any record, until the store stops telling of them. It is then called again.
    ///
    /// This only saves time. Without it, waiters read their records four times a second.
    async fn watch(&self, _changes: &Changes) -> Result<(), StoreError> {
        Err(StoreError::unsupported("this store cannot be watched"))
    }

    /// Reports what this deployment guarantees and what weakens it.
    async fn check(&self) -> Result<Vec<Finding>, StoreError> {
        Ok(Vec::new())
    }
}

/// How the records of unused keys are removed. A record remembers its key's last fence, so something
/// else must do that once it is gone.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Cleanup {
    /// They stay. Choose this if the store cannot make a delete conditional.
    Never,
    /// They are deleted, and the record with the empty key keeps the greatest of their fences.
    FloorRecord,
    /// They are deleted, and a new record's fences start from its [`Version::revision`].
    Revision,
}

/// Tells one state of a record from all others that its key has ever had.
///
/// No two writes have the same text, so a hash of the text will do.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Version {
    /// Whatever the store needs in order to make a write conditional, such as an ETag.
    pub tag: String,
    /// A number below 2^45 that rises with each write to any record. [`Cleanup::Revision`] needs it.
    pub revision: Option<u64>,
}

impl Version {
    /// A version with no revision.
    pub fn new(tag: impl Into<String>) -> Self {
        Self {
            tag: tag.into(),
            revision: None,
        }
    }

    /// Sets [`revision`](Self::revision).
    pub fn with_revision(mut self, revision: u64) -> Self {
        self.revision = Some(revision);
        self
    }
}

/// A record as it was read.
#[derive(Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Record {
    /// The [`Draft::text`] that was written.
    pub text: String,
    /// Its version.
    pub version: Version,
    /// How long ago this version was written, at the least. Zero is always safe.
    ///
    /// A client counts an entry's time from when it first sees it, less this. So without an age, a process
    /// that tries once and exits never gets past a holder that has died. Take it from two readings of the
    /// store's own clock, and subtract their uncertainty.
    pub age: Duration,
}

impl Record {
    /// A record of unknown age.
    pub fn new(text: impl Into<String>, version: Version) -> Self {
        Self {
            text: text.into(),
            version,
            age: Duration::ZERO,
        }
    }

    /// Sets [`age`](Self::age).
    pub fn with_age(mut self, age: Duration) -> Self {
        self.age = age;
        self
    }
}

/// The text may hold a kept value, so it is left out.
impl fmt::Debug for Record {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Record")
            .field("version", &self.version)
            .field("age", &self.age)
            .finish_non_exhaustive()
    }
}

/// A record that is about to be written.
pub struct Draft<'a> {
    pub(super) key: &'a str,
    pub(super) text: String,
    pub(super) state: &'a KeyState,
}

impl Draft<'_> {
    /// What to store: one line of ASCII. It has about 100 bytes for each holder or waiter, and up to three
    /// for each byte of a kept value.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// Who holds the key according to that text, for a store that shows this to its own tools.
    pub fn describe(&self) -> LockInfo {
        self.state.describe(self.key, self.state.time)
    }
}

impl fmt::Debug for Draft<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Draft").field(&self.describe()).finish()
    }
}

/// The steps of [`RecordStore::create`].
#[derive(Debug)]
#[non_exhaustive]
pub struct Creation<'a> {
    /// What to write if the key has no record.
    pub empty: Draft<'a>,
    /// The version that the record with the empty key must then have, or `None` if it must be missing.
    pub floor: Option<&'a Version>,
    /// What to swap the empty record for.
    pub draft: Draft<'a>,
}

/// One page of [`RecordStore::list`].
#[derive(Clone, Debug, Default)]
pub struct RecordPage {
    /// Records with their keys, in any order. A page may be empty even though more follow.
    pub records: Vec<(String, Record)>,
    /// Where the next page starts, or `None` after the last.
    pub next: Option<String>,
}

/// Where [`RecordStore::watch`] reports to.
#[derive(Clone)]
pub struct Changes(pub(super) Arc<dyn ChangeListener>);

pub(super) trait ChangeListener: Send + Sync {
    fn written(&self, key: &str, text: &str);
}

impl Changes {
    /// Says that `text` has been written to the record of `key`.
    pub fn written(&self, key: &str, text: &str) {
        self.0.written(key, text);
    }
}

impl fmt::Debug for Changes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Changes").finish_non_exhaustive()
    }
}
