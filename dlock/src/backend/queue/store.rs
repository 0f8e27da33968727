//! What differs between consensus stores.

use std::time::Duration;

use foldhash::{HashMap, HashSet};

use super::Result;
use super::entry::{Entry, EntryId, Record};
use crate::backend::{Key, Owner, REQUEST_TIMEOUT, StoreError, async_trait};
use crate::clock::Moment;
use crate::{Finding, Process};

/// A store that orders entries, and removes them when their session ends.
#[async_trait]
pub(super) trait Store: Send + Sync + 'static {
    fn can_pin(&self) -> bool;

    /// Starts a session. The store may pick another length.
    async fn open(&self, length: Duration) -> Result<Box<dyn Session>>;
}

/// An etcd lease or a ZooKeeper session. Queues come back in the order of [`Entry::sort`].
#[async_trait]
pub(super) trait Session: Send + Sync {
    /// How long the store lets it go without a sign of life.
    fn length(&self) -> Duration;

    /// The store will not let it expire before this. It is in the past once the store has ended it.
    fn valid_until(&self) -> Moment;

    fn beat_interval(&self) -> Duration;

    /// The bytes that an entry of `key` adds to the record of the session's end, if the store has one.
    fn weight(&self, _key: &str) -> usize {
        0
    }

    /// Whether `owner` may have an entry even though [`apply`](Self::apply) was refused, as it can
    /// where that is several requests.
    fn may_have_added(&self, _owner: Owner) -> bool {
        false
    }

    /// Shows a sign of life, which moves [`valid_until`](Self::valid_until).
    async fn beat(&self) -> Result<()>;

    /// Gives the session up, with its entries.
    async fn end(&self) -> Result<()>;

    /// Removes, then adds, then reads. Entries added together may get the same fence.
    ///
    /// It may be repeated after an error. Once a [`Action::Leave`] has succeeded, no earlier request can
    /// bring that entry back.
    async fn apply(&self, steps: &[&Step]) -> Result<Outcome>;

    /// Makes an entry expire no sooner than `span` from now, whatever becomes of the session, and says
    /// whether it was there. A late arrival never undoes a later call.
    async fn pin(&self, _key: &str, _owner: Owner, _span: Duration) -> Result<bool> {
        Err(cannot_pin())
    }

    /// Replaces an entry's record, if the entry is still there.
    async fn rewrite(&self, key: &str, entry: &EntryId, record: &Record) -> Result<()>;

    /// Waits until one of `entries` is gone, which may be so already.
    async fn departure(&self, key: &str, entries: &[EntryId]) -> Result<()>;

    /// The process behind an entry from [`apply`](Self::apply).
    async fn process_of(&self, key: &str, entry: &Entry) -> Option<Process>;

    /// The queues of `keys`, with all that is known of their holders.
    async fn read(&self, keys: &[String]) -> Result<Vec<Vec<Entry>>>;

    /// One page of the keys that may have a queue, and the cursor of the next.
    async fn keys(
        &self,
        prefix: &str,
        cursor: Option<&str>,
    ) -> Result<(Vec<String>, Option<String>)>;

    async fn remove(&self, key: &str, entries: &[Entry]) -> Result<()>;

    /// Fails unless this user could add an entry now.
    async fn probe(&self) -> Result<()>;

    async fn check(&self) -> Result<Vec<Finding>>;
}

pub(super) struct Step {
    pub key: Key,
    pub owner: Owner,
    pub action: Action,
}

pub(super) enum Action {
    /// Removes the owner's entry.
    Leave {
        #[cfg_attr(not(feature = "etcd"), expect(dead_code))]
        pinned: bool,
    },
    /// Finds out whether the owner's entry is there.
    Confirm,
    /// Adds the owner's entry unless it is there, and reads the queue.
    Join(Record),
    /// Reads the queue.
    Look,
}

#[derive(Default)]
pub(super) struct Outcome {
    /// The owners whose entries were removed or confirmed.
    pub found: HashSet<Owner>,
    /// The queues that were read. The entries of those who asked have their fences.
    pub queues: HashMap<Key, Vec<Entry>>,
}

pub(super) fn cannot_pin() -> StoreError {
    StoreError::unsupported("ZooKeeper cannot keep a lock after its session, so it has no min_hold")
}

/// Gives up on a silent store.
pub(super) async fn bounded<T>(request: impl Future<Output = Result<T>>) -> Result<T> {
    let answer = tokio::time::timeout(REQUEST_TIMEOUT, request).await;
    answer.unwrap_or_else(|_| Err(StoreError::timed_out()))
}

/// What the number of voting members means for locks.
pub(super) fn quorum_finding(store: &str, voters: usize) -> Finding {
    match voters {
        0..3 => Finding::weakness(
            "few-members",
            format!(
                "{store} has fewer than three voting members, so no lock works while one is down; \
             run three or five."
            ),
        ),
        _ => Finding::guarantee(
            "majority",
            format!(
                "A grant is stored by a majority of {store}'s {voters} voting members, and survives \
             the loss of {}.",
                (voters - 1) / 2
            ),
        ),
    }
}

/// Rounds up, as both stores' sessions are asked for.
pub(super) fn whole_seconds(span: Duration) -> Duration {
    Duration::from_secs(span.as_secs() + u64::from(span.subsec_nanos() > 0))
}
