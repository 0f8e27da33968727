//! The contract between dlock and a store, for people who write a backend of their own.
//!
//! Local queues, re-entry, renewal deadlines, retries and loss are the same for every store and live
//! above this contract. A [`Backend`] only applies [`Batch`]es of operations and reports what happened.

mod batch;
mod context;
#[cfg(feature = "kubernetes")]
mod kubernetes;
#[cfg(any(
    feature = "redis",
    feature = "postgres",
    feature = "mysql",
    feature = "etcd",
    feature = "zookeeper",
    feature = "mongodb"
))]
mod login;
pub(crate) mod memory;
#[cfg(feature = "mongodb")]
mod mongodb;
#[cfg(feature = "object-store")]
mod object;
mod open;
mod owner;
#[cfg(any(feature = "etcd", feature = "zookeeper"))]
mod queue;
#[cfg(any(
    feature = "postgres",
    feature = "mysql",
    feature = "etcd",
    feature = "zookeeper"
))]
mod race;
pub mod record;
#[cfg(feature = "redis")]
mod redis;
mod replies;
mod rules;
#[cfg(any(feature = "postgres", feature = "mysql", feature = "sqlite"))]
pub(crate) mod sql;
#[cfg(any(
    feature = "redis",
    feature = "postgres",
    feature = "mysql",
    feature = "etcd",
    feature = "zookeeper",
    feature = "object-store"
))]
mod tls;
mod url;

use std::sync::Arc;
use std::time::Duration;

pub use async_trait::async_trait;

pub use self::batch::{
    Acquire, Batch, ForceTarget, ForceUnlock, KeepAs, Key, Release, Renewal, Terms,
};
pub use self::context::Context;
pub(crate) use self::context::{Event, Listener};
pub(crate) use self::open::open;
pub use self::owner::Owner;
pub use self::replies::{Acquired, Confirmation, Epoch, Forced, Grant, Released, Renewed, Replies};
pub(crate) use self::url::StoreUrl;
use crate::info::{Finding, LockInfo};
use crate::limits::MAX_RESULT_BYTES;
use crate::locked;
pub use crate::store_error::{StoreError, StoreErrorKind};

/// How long a backend waits for its store before it calls a request's outcome unknown.
pub const REQUEST_TIMEOUT: Duration = Duration::from_secs(2);

/// How long a key may pass between local callers before other processes get their turn.
pub(crate) const HAND_OFF_SLICE: Duration = Duration::from_millis(40);

/// How long a backend may take to connect and log in, which needs many round trips.
pub const CONNECT_TIMEOUT: Duration = Duration::from_secs(6);

/// How long a store grants nothing after it may have forgotten a hold, unless its URL has a `grace`.
pub const DEFAULT_GRACE: Duration = Duration::from_secs(2);

/// A store of locks.
///
/// A backend is built without I/O, connects when first used, and reconnects by itself. It is built and
/// called on the client's own single-threaded runtime, where it may spawn tasks; they end with the client.
///
/// Every method gives up on a silent store after about [`REQUEST_TIMEOUT`], and stops trusting that
/// connection. As a backstop, a call still pending after five times as long is dropped.
#[async_trait]
pub trait Backend: Send + Sync + 'static {
    /// How this backend wants to be driven. Read once.
    fn profile(&self) -> Profile;

    /// Applies the batch's releases, then its renewals, then its acquires, with one reply for each.
    ///
    /// That order matters only among operations on one key. A key is in at most one running batch, and
    /// an owner appears at most once in a batch. Any operation may be sent again after an error, or reach
    /// the store late, so each must be safe to repeat. No acquire follows a release of the same owner.
    ///
    /// The call never waits for a busy key. A fault of one key goes in that key's reply; `Err` is for
    /// faults that hit the whole batch.
    async fn execute(&self, batch: &Batch) -> Result<Replies, StoreError>;

    /// Confirms the present epoch of the shard that `epoch` is from, with one request.
    ///
    /// While any hold has `epoch` in its last [`Confirmation`], this is called four times in each grace
    /// period, beside the batches, and must not queue behind them for long. It counts only where a renewal
    /// would. If the epoch has changed, each of those holds is renewed, to learn whether it is still there.
    async fn confirm(&self, _epoch: Epoch) -> Result<Confirmation, StoreError> {
        Err(StoreError::unsupported("this store has no grace period"))
    }

    /// Reads the value that a [`KeepAs::Value`] left on `key`, if it is still kept.
    async fn kept_value(&self, _key: &str) -> Result<Option<Arc<str>>, StoreError> {
        Err(StoreError::unsupported("this store cannot keep a value"))
    }

    /// Reads who holds `key` and how many wait for it. A free key has no holders.
    async fn inspect(&self, key: &str) -> Result<LockInfo, StoreError>;

    /// Reads one page of the held keys that start with `prefix`, resuming from a [`Page::next`].
    async fn list(&self, prefix: &str, cursor: Option<&str>) -> Result<Page, StoreError>;

    /// Takes `key` from its holders. Waiters keep their places. Holders and waiters are told where the
    /// store can push.
    async fn force_unlock(&self, key: &str, how: &ForceUnlock) -> Result<Forced, StoreError>;

    /// Connects if need be, makes one round trip, and fails if locks could not work here.
    async fn ping(&self) -> Result<(), StoreError>;

    /// Reports what this deployment guarantees and what weakens it.
    async fn check(&self) -> Result<Vec<Finding>, StoreError>;

    /// Gives back what the backend shares between holds, such as a session. It is called once, last, and
    /// only after every hold has ended. Keys under a minimum hold must outlive it.
    async fn close(&self) {}
}

/// How a backend wants to be driven.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Profile {
    /// The most operations in one batch.
    pub batch_size: usize,
    /// The most batches running at once.
    pub batches_in_flight: usize,
    /// Whether an entry that nobody renews goes away with its lease.
    ///
    /// If not, a release is retried until it succeeds. To keep that bounded in an outage, the backend
    /// answers [`Released::Absent`] without I/O for an entry that it knows cannot exist.
    pub entries_expire: bool,
    /// Whether it has [`KeepAs::Value`], [`Terms::once`] and [`Backend::kept_value`].
    pub keeps_values: bool,
    /// The largest result that it keeps, as JSON: 256 KiB, or less. A value is up to 1 KiB longer.
    pub max_result_bytes: usize,
    /// Whether it has [`Terms::replaces`].
    pub hands_over: bool,
    /// Whether its requests may be polled on a caller's runtime, while its tasks run on the client's thread.
    /// They must then neither block nor call `yield_now`, whose wake-up a blocked runtime would keep.
    pub(crate) runs_anywhere: bool,
}

impl Profile {
    /// A store whose entries expire, and that has none of the optional abilities.
    pub fn new(batch_size: usize, batches_in_flight: usize) -> Self {
        Self {
            batch_size,
            batches_in_flight,
            entries_expire: true,
            keeps_values: false,
            max_result_bytes: MAX_RESULT_BYTES,
            hands_over: false,
            runs_anywhere: false,
        }
    }
}

/// One page of [`Backend::list`].
#[derive(Clone, Debug, Default)]
pub struct Page {
    /// Held keys, in any order. A page may be empty even though more follow.
    pub locks: Vec<LockInfo>,
    /// Where the next page starts, or `None` after the last.
    pub next: Option<String>,
}
