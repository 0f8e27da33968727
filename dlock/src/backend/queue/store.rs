//! What differs between consensus stores.

use std::time::Duration;

use foldhash::{HashMap, HashSet};
use futures_util::stream::BoxStream;

use super::Result;
use super::entry::{Entry, EntryId};
use super::record::Record;
use crate::backend::{Epoch, Key, Owner, REQUEST_TIMEOUT, StoreError, async_trait};
use crate::clock::Moment;
use crate::{Finding, Mode};

/// Opens sessions on a store that orders entries, and removes them when their session ends.
#[async_trait]
pub(super) trait SessionFactory: Send + Sync + 'static {
    /// Whether its sessions have [`Session::pin`].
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

    /// Whether stand-ins that it added would go with it.
    fn has_stand_ins(&self) -> bool {
        false
    }

    /// Shows a sign of life, which moves [`valid_until`](Self::valid_until).
    async fn beat(&self) -> Result<()>;

    /// The [`Epoch::shard`] of its evidence.
    fn shard(&self) -> u32;

    /// Nothing may be granted before this, since the store may have forgotten a holder.
    fn grace_ends(&self) -> Moment;

    /// Has a majority confirm the present epoch.
    async fn confirm(&self) -> Result<Evidence>;

    /// Gives the session up, with its entries. One that has stand-ins is left to expire instead.
    async fn end(&self) -> Result<()>;

    /// Removes, then adds, then reads. Entries added together may get the same fence.
    ///
    /// It may be repeated after an error. Once a [`Action::Leave`] has succeeded, no earlier request can
    /// bring that entry back.
    async fn apply(&self, steps: &[&Step]) -> Result<Applied>;

    /// Makes an entry expire no sooner than `span` from now, whatever becomes of the session, and says
    /// whether it was there. A late arrival never undoes a later call.
    ///
    /// With `ended`, the entry gets that record and is removed after `span`. No repeat changes it again.
    async fn pin(
        &self,
        _key: &str,
        _owner: Owner,
        _span: Duration,
        _ended: Option<&Record>,
    ) -> Result<bool> {
        Err(cannot_pin())
    }

    /// Notes that an owner's entry has ended in another way than by [`Action::Leave`].
    fn forget(&self, key: &Key, owner: Owner);

    /// Replaces an entry's record, if the entry is still live.
    async fn rewrite(&self, key: &str, entry: &EntryId, record: &Record) -> Result<()>;

    /// Waits until one of `entries` is gone, or with `or_done` has a kept value. That may be so already.
    async fn departure(&self, key: &str, entries: &[EntryId], or_done: bool) -> Result<()>;

    /// A queue, and its changes in order, from no later than that. The stream ends rather than skip one.
    async fn follow(&self, key: &str) -> Result<(Vec<Entry>, BoxStream<'static, Change>)>;

    /// An entry's record, on a store whose [`apply`](Self::apply) leaves records out.
    async fn fetch_record(&self, _key: &str, _entry: &EntryId) -> Option<Record> {
        None
    }

    /// The queue of `key` with its records, in one request, on a store that has [`pin`](Self::pin).
    async fn read_one(&self, _key: &str) -> Result<Vec<Entry>> {
        Err(StoreError::unsupported("ZooKeeper cannot keep a value"))
    }

    /// The queues of `keys`, with all that is known of their holders.
    async fn read(&self, keys: &[String]) -> Result<Vec<Vec<Entry>>>;

    /// One page of the keys that may have a queue, and the cursor of the next.
    async fn keys(
        &self,
        prefix: &str,
        cursor: Option<&str>,
    ) -> Result<(Vec<String>, Option<String>)>;

    /// Removes any session's entries, and says whether one was there. With `forced`, a new epoch begins.
    async fn remove(&self, key: &str, removals: &[Removal], forced: bool) -> Result<bool>;

    /// Fails unless this user could add an entry now.
    async fn probe(&self) -> Result<()>;

    async fn check(&self) -> Result<Vec<Finding>>;
}

pub(super) struct Step {
    pub key: Key,
    pub owner: Owner,
    pub action: Action,
}

impl Step {
    pub fn new(key: &Key, owner: Owner, action: Action) -> Self {
        let key = key.clone();
        Self { key, owner, action }
    }

    #[cfg(feature = "zookeeper")]
    pub fn spare_fences(&self) -> u32 {
        match self.action {
            Action::Join { spare_fences, .. } => spare_fences,
            _ => 0,
        }
    }
}

pub(super) enum Action {
    /// Removes the owner's entry.
    Leave {
        #[cfg_attr(not(feature = "etcd"), expect(dead_code))]
        pinned: bool,
    },
    /// Finds out whether the owner's entry is there.
    Confirm,
    /// Adds the owner's entry unless it is there, and reads the queue or only that entry.
    Join {
        record: Box<Record>,
        read_queue: bool,
        /// How many to reserve, if the store can.
        #[cfg_attr(not(feature = "zookeeper"), expect(dead_code))]
        spare_fences: u32,
    },
    /// Reads the queue.
    Look,
}

/// What [`Session::apply`] found.
#[derive(Default)]
pub(super) struct Applied {
    /// The owners whose entries were removed or confirmed.
    pub found: HashSet<Owner>,
    /// The queues that were read. The entries of those who asked have their fences.
    pub queues: HashMap<Key, Vec<Entry>>,
    /// The entries of those who joined without reading their queue.
    pub own_entries: HashMap<Owner, Entry>,
    /// For those who asked, how many numbers after their fence no other entry has or will have.
    pub spare_fences: HashMap<Owner, u32>,
    /// It is from no later than what was read. There is none without a grace period.
    pub evidence: Option<Evidence>,
}

/// A majority has confirmed that the store was in `epoch` at some time after `as_of`.
#[derive(Clone, Copy)]
pub(super) struct Evidence {
    pub epoch: Epoch,
    pub as_of: Moment,
}

pub(super) struct Removal {
    pub entry: EntryId,
    /// An entry that goes to the front of the queue for its record's span. It is added first, in the same
    /// transaction, so that nobody who follows the queue sees a gap.
    pub stand_in: Option<(Owner, Record)>,
}

pub(super) enum Change {
    Added(EntryId, Mode),
    /// The name of an entry.
    Removed(Vec<u8>),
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
