//! What a store of versioned records must do.

use std::fmt;
use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;

use crate::backend::StoreError;
use crate::backend::rules::KeyState;
use crate::backend::rules::text::{self, Stamp};
use crate::info::{Finding, LockInfo};
use crate::limits::MAX_RESULT_BYTES;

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

    /// The most operations in one batch. Their calls are made side by side, so a store that can gather
    /// them into one request gains from a large number.
    fn batch_size(&self) -> usize {
        32
    }

    /// How often a waiter reads its record while there is no watch, or sooner behind a hold that has just
    /// begun. More than a second counts as one second.
    fn poll_interval(&self) -> Duration {
        Duration::from_millis(250)
    }

    /// Under [`Cleanup::Never`], a number that every new fence is to exceed.
    ///
    /// Give the store's time in microseconds, and fences still rise if someone removes an old record.
    fn least_fence(&self) -> i64 {
        0
    }

    /// The most requests that a client should send in a second, on average. Read once.
    ///
    /// Other work waits its turn, but renewals never do.
    fn rate_limit(&self) -> Option<NonZeroU32> {
        None
    }

    /// The [`Profile::max_result_bytes`](crate::backend::Profile). A record may be three times as large.
    fn max_result_bytes(&self) -> usize {
        MAX_RESULT_BYTES
    }

    /// Connects, unless that is done. It is called before each piece of work, and has
    /// [`CONNECT_TIMEOUT`](crate::backend::CONNECT_TIMEOUT).
    async fn connect(&self) -> Result<(), StoreError> {
        Ok(())
    }

    /// Reads a record. It must show every write that was acknowledged before the call, and none that
    /// could still be rolled back.
    async fn read(&self, key: &str) -> Result<Option<Record>, StoreError>;

    /// Reads a record sooner than [`read`](Self::read) could, with none of its promises. `None` leaves it
    /// to `read`.
    ///
    /// After a failed swap, this is the basis of the next. Implement it if `read` waits for replicas: that
    /// wait can make a client lose every race with one that keeps writing.
    async fn peek(&self, _key: &str) -> Result<Option<Record>, StoreError> {
        Ok(None)
    }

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

    /// Makes a record under [`Cleanup::FloorRecord`], and then reads the floor. Gives `None` if the key had
    /// a record, or if the floor is not as expected. In that case the new record may stay.
    ///
    /// Replace this only to send the same steps, in the same order, in one request.
    async fn create(&self, key: &str, steps: &Creation<'_>) -> Result<Option<Version>, StoreError> {
        let Some(version) = self.swap(key, None, &steps.draft).await? else {
            return Ok(None);
        };
        // While the record exists, the floor covers all of the key's earlier records.
        let floor = self.read(FLOOR_KEY).await?;
        Ok((floor.as_ref().map(|floor| &floor.version) == steps.floor).then_some(version))
    }

    /// Deletes a record if it still has this version, and otherwise does nothing.
    ///
    /// It is not called with [`Cleanup::Never`].
    async fn delete(&self, key: &str, version: &Version) -> Result<(), StoreError>;

    /// Reads one page of the records whose keys start with `prefix`, resuming from a [`RecordPage::next`].
    async fn list(&self, prefix: &str, cursor: Option<&str>) -> Result<RecordPage, StoreError>;

    /// Reports every write to any record, until the store stops telling of them. It is called whenever
    /// the client has a waiter and no watch.
    ///
    /// This only saves time. Without it, waiters [poll](Self::poll_interval).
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
}

/// Tells one state of a record from all others that its key has ever had.
///
/// No two writes have the same text, so a hash of the text will do.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Version {
    /// Whatever the store needs in order to make a write conditional, such as an ETag.
    pub tag: String,
}

impl Version {
    /// The version with this tag.
    pub fn new(tag: impl Into<String>) -> Self {
        Self { tag: tag.into() }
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
    /// The name and the lease of a holder that is not dlock.
    pub(super) foreign_holder: Option<(String, Duration)>,
}

impl Record {
    /// A record of unknown age.
    pub fn new(text: impl Into<String>, version: Version) -> Self {
        Self {
            text: text.into(),
            version,
            age: Duration::ZERO,
            foreign_holder: None,
        }
    }

    /// A record that another library has made, and that dlock may use but has not yet written.
    pub fn blank(version: Version) -> Self {
        Self::new(
            text::snapshot(&KeyState::default(), Stamp::SNAPSHOT),
            version,
        )
    }

    /// Says that another library has taken the key since the text was written, and holds it alone until
    /// this version is one `lease` old. dlock's waiters write nothing meanwhile.
    pub fn with_foreign_holder(mut self, name: impl Into<String>, lease: Duration) -> Self {
        self.foreign_holder = Some((name.into(), lease));
        self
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
    pub draft: Draft<'a>,
    /// The version that the record with the empty key must then have, or `None` if it must be missing.
    pub floor: Option<&'a Version>,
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
    fn written(&self, key: &str, record: Record);
}

impl Changes {
    /// Says that `key` has been given this record.
    pub fn written(&self, key: &str, record: Record) {
        self.0.written(key, record);
    }
}

impl fmt::Debug for Changes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Changes").finish_non_exhaustive()
    }
}
