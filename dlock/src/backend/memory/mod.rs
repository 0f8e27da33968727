//! `memory://`: a store inside this process, for tests.
//!
//! `memory://` is private to its client. `memory://name` is shared by every client that names it, and
//! they treat each other as other processes.

mod lock;

use std::collections::BTreeMap;
use std::ops::Bound;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use self::lock::Lock;
use super::{
    Backend, Batch, Context, ForceUnlock, Forced, Key, Page, Profile, Replies, StoreError,
    StoreUrl, async_trait, locked,
};
use crate::clock::Moment;
use crate::{Finding, LockInfo};

const PAGE_SIZE: usize = 256;
const SPARE_FENCES: u32 = 1023;

static NAMED: Mutex<BTreeMap<String, Arc<Mutex<Store>>>> = Mutex::new(BTreeMap::new());

pub(super) fn open(mut url: StoreUrl, context: Context) -> Result<Arc<dyn Backend>, StoreError> {
    let prefix = url.take("prefix").unwrap_or_default();
    url.finish()?;
    let store = match url.hosts.is_empty() && url.path.is_empty() {
        true => Arc::default(),
        false => {
            let name = format!("{:?}", (url.hosts, url.path, prefix));
            locked(&NAMED).entry(name).or_default().clone()
        }
    };
    Ok(Arc::new(Memory::new(store, context)))
}

#[derive(Default)]
pub(crate) struct Store {
    locks: BTreeMap<Key, Lock>,
    last_fence: u64,
    /// How many locks the last sweep left.
    swept_to: usize,
}

impl Store {
    /// Changes a lock with its expired entries gone, and keeps it only if something is left.
    fn edit<T>(&mut self, key: &Key, now: Moment, edit: impl FnOnce(&mut Lock) -> T) -> T {
        let lock = self.locks.entry(key.clone()).or_default();
        lock.expire(now);
        let result = edit(lock);
        if lock.is_empty() {
            self.locks.remove(key);
        }
        result
    }

    /// Removes expired keys that nobody came back for, at a cost in proportion to the keys added.
    fn sweep(&mut self, now: Moment) {
        if self.locks.len() > 2 * self.swept_to {
            self.locks.retain(|_, lock| {
                lock.expire(now);
                !lock.is_empty()
            });
            self.swept_to = self.locks.len();
        }
    }
}

pub(crate) struct Memory {
    store: Arc<Mutex<Store>>,
    context: Context,
}

impl Memory {
    pub fn new(store: Arc<Mutex<Store>>, context: Context) -> Self {
        Self { store, context }
    }
}

#[async_trait]
impl Backend for Memory {
    fn profile(&self) -> Profile {
        Profile::new(256, 1)
    }

    async fn execute(&self, batch: &Batch) -> Result<Replies, StoreError> {
        let mut store = locked(&self.store);
        let now = Moment::now();
        let mut replies = Replies::default();
        let mut woken = Vec::new();
        for release in &batch.releases {
            store.edit(&release.key, now, |lock| {
                replies.releases.push(Ok(lock.release(release, now)));
                woken.extend(lock.admissible().map(|client| (client, &release.key)));
            });
        }
        for renewal in &batch.renewals {
            let reply = store.edit(&renewal.key, now, |lock| lock.renew(renewal, now));
            replies.renewals.push(Ok(reply));
        }
        let fence = store.last_fence + 1;
        store.last_fence = fence + u64::from(SPARE_FENCES);
        for acquire in &batch.acquires {
            let take = |lock: &mut Lock| lock.acquire(acquire, &self.context, fence, now);
            replies.acquires.push(store.edit(&acquire.key, now, take));
        }
        store.sweep(now);
        drop(store);
        for (client, key) in woken {
            client.wake(key);
        }
        Ok(replies)
    }

    async fn inspect(&self, key: &str) -> Result<LockInfo, StoreError> {
        let now = Moment::now();
        Ok(locked(&self.store).edit(&key.into(), now, |lock| lock.describe(key, now)))
    }

    async fn list(&self, prefix: &str, cursor: Option<&str>) -> Result<Page, StoreError> {
        let now = Moment::now();
        let start = cursor.map_or(Bound::Included(prefix), Bound::Excluded);
        let mut locks: Vec<_> = locked(&self.store)
            .locks
            .range_mut::<str, _>((start, Bound::Unbounded))
            .take_while(|(key, _)| key.starts_with(prefix))
            .take(PAGE_SIZE)
            .map(|(key, lock)| {
                lock.expire(now);
                lock.describe(key, now)
            })
            .collect();
        let next = locks.get(PAGE_SIZE - 1).map(|last| last.key.clone());
        locks.retain(|lock| !lock.holders.is_empty());
        Ok(Page { locks, next })
    }

    async fn force_unlock(&self, key: &str, _: &ForceUnlock) -> Result<Forced, StoreError> {
        let (evicted, woken) = locked(&self.store).edit(&key.into(), Moment::now(), |lock| {
            (lock.evict(), lock.admissible().collect::<Vec<_>>())
        });
        for (owner, client) in &evicted {
            client.lost(key, *owner);
        }
        for client in woken {
            client.wake(key);
        }
        Ok(Forced::new(!evicted.is_empty(), Duration::ZERO))
    }

    async fn ping(&self) -> Result<(), StoreError> {
        Ok(())
    }

    async fn check(&self) -> Result<Vec<Finding>, StoreError> {
        Ok(vec![Finding::weakness(
            "in-process",
            "This store is inside one process and excludes no other; use it only in tests.",
        )])
    }
}
