//! `memory://`: a store inside this process, for tests.
//!
//! `memory://` is private to its client. `memory://name` is shared by every client that names it, and
//! they treat each other as other processes.
//!
//! It is correct because one mutex puts all requests in order, and the [rules](super::rules) answer
//! them. It cannot forget and its clock cannot jump, so its holds need no confirmations.
//!
//! It is not a [record store](super::record), because it must keep exact time on a test's paused clock and
//! answer without ever yielding, and because the differential test checks that adapter against it.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::rules::{ForceWait, KeyState, Micros, Op, Outcome};
use super::{
    Backend, Batch, Context, DEFAULT_GRACE, ForceUnlock, Forced, Key, Owner, Page, Profile,
    Replies, StoreError, StoreUrl, async_trait, locked,
};
use crate::clock::Clock;
use crate::info::{Finding, LockInfo};

const PAGE_SIZE: usize = 256;

/// The longest that a waiter goes without asking again.
const POLL: Duration = Duration::from_secs(1);

static NAMED: Mutex<BTreeMap<String, Arc<Mutex<Store>>>> = Mutex::new(BTreeMap::new());

pub(super) fn open(mut url: StoreUrl, context: Context) -> Result<Arc<dyn Backend>, StoreError> {
    let prefix = url.take("prefix").unwrap_or_default();
    let grace = url.take_grace()?;
    url.finish()?;
    let store = match url.hosts.is_empty() && url.path.is_empty() {
        true => Arc::default(),
        false => {
            // Each paused runtime has a time of its own, and so a store of its own.
            let runtime = match context.clock() {
                Clock::System => None,
                Clock::Runtime(runtime) => Some(runtime.id()),
            };
            let name = format!("{:?}", (url.hosts, url.path, prefix, runtime));
            locked(&NAMED).entry(name).or_default().clone()
        }
    };
    let mut memory = Memory::new(store, context);
    memory.grace = grace;
    Ok(Arc::new(memory))
}

/// What the clients of one memory store share.
#[derive(Default)]
pub(crate) struct Store {
    keys: BTreeMap<Key, KeyState>,
    clients: BTreeMap<u64, Context>,
    /// No key has had a greater fence.
    last_fence: i64,
    /// How many keys the last sweep left.
    swept_to: usize,
}

impl Store {
    /// Loses every key, and tells nobody.
    #[cfg(test)]
    pub fn wipe(&mut self) {
        self.keys.clear();
    }

    /// Applies `ops`, lets `reply` see the result, and keeps the key only if something is left of it.
    fn apply<T>(
        &mut self,
        key: &Key,
        now: Micros,
        ops: impl IntoIterator<Item = Op>,
        reply: impl FnOnce(&KeyState, &[Outcome]) -> T,
    ) -> T {
        let state = self.keys.entry(key.clone()).or_default();
        let outcomes = state.apply_above(now, self.last_fence, ops);
        self.last_fence = self.last_fence.max(state.fence);
        let reply = reply(state, &outcomes);
        if state.is_empty() {
            self.keys.remove(key);
        }
        reply
    }

    /// The clients whose waiters should ask for `key` again.
    fn to_wake(&self, key: &str) -> impl Iterator<Item = Context> {
        let waiters = self.keys.get(key).into_iter().flat_map(KeyState::to_wake);
        let ids: BTreeSet<_> = waiters.map(|waiter| waiter.owner.client()).collect();
        let clients = ids.into_iter().filter_map(|id| self.clients.get(&id));
        clients.cloned()
    }

    /// Removes expired keys that nobody came back for, at a cost in proportion to the keys added.
    fn sweep(&mut self, now: Micros) {
        if self.keys.len() > 2 * self.swept_to {
            self.keys.retain(|_, state| {
                state.advance(now);
                !state.is_empty()
            });
            self.swept_to = self.keys.len();
        }
    }
}

/// One client's backend.
pub(crate) struct Memory {
    store: Arc<Mutex<Store>>,
    context: Context,
    /// How long a key that is forced open stays taken.
    grace: Duration,
}

impl Memory {
    pub fn new(store: Arc<Mutex<Store>>, context: Context) -> Self {
        let id = context.client();
        locked(&store).clients.insert(id, context.clone());
        Self {
            store,
            context,
            grace: DEFAULT_GRACE,
        }
    }

    /// The store's only source of time.
    fn now(&self) -> Micros {
        (self.context.clock().now().0 / 1000).cast_signed()
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        locked(&self.store).clients.remove(&self.context.client());
    }
}

#[async_trait]
impl Backend for Memory {
    fn profile(&self) -> Profile {
        Profile {
            keeps_values: true,
            hands_over: true,
            ..Profile::new(256, 1)
        }
    }

    async fn execute(&self, batch: &Batch) -> Result<Replies, StoreError> {
        let mut store = locked(&self.store);
        let now = self.now();
        let mut replies = Replies::default();
        let mut woken = Vec::new();
        for release in &batch.releases {
            let (key, op) = (&release.key, Op::release(release));
            let reply = store.apply(key, now, [op], |_, outcomes| outcomes[0].released());
            replies.releases.push(Ok(reply));
            woken.extend(store.to_wake(key).map(|client| (client, key)));
        }
        for renewal in &batch.renewals {
            let (key, op) = (&renewal.key, Op::renewal(renewal));
            let reply = store.apply(key, now, [op], |_, outcomes| outcomes[0].renewed(renewal));
            replies.renewals.push(Ok(reply));
        }
        for acquire in &batch.acquires {
            let op = Op::acquire(acquire, self.context.process());
            let reply = store.apply(&acquire.key, now, [op], |state, outcomes| {
                state.acquired(acquire, &outcomes[0], POLL)
            });
            replies.acquires.push(reply);
        }
        store.sweep(now);
        drop(store);
        for (client, key) in woken {
            client.wake(key);
        }
        Ok(replies)
    }

    async fn kept_value(&self, key: &str) -> Result<Option<Arc<str>>, StoreError> {
        let mut store = locked(&self.store);
        Ok(store.keys.get_mut(key).and_then(|state| {
            state.advance(self.now());
            state.kept_value().cloned()
        }))
    }

    async fn inspect(&self, key: &str) -> Result<LockInfo, StoreError> {
        Ok(match locked(&self.store).keys.get(key) {
            Some(state) => state.describe(key, self.now()),
            None => LockInfo::new(key, Vec::new(), 0),
        })
    }

    async fn list(&self, prefix: &str, cursor: Option<&str>) -> Result<Page, StoreError> {
        let store = locked(&self.store);
        let now = self.now();
        let start = cursor.map_or(Bound::Included(prefix), Bound::Excluded);
        let mut locks: Vec<_> = store
            .keys
            .range::<str, _>((start, Bound::Unbounded))
            .take_while(|(key, _)| key.starts_with(prefix))
            .take(PAGE_SIZE)
            .map(|(key, state)| state.describe(key, now))
            .collect();
        let next = locks.get(PAGE_SIZE - 1).map(|last| last.key.clone());
        locks.retain(|lock| !lock.holders.is_empty());
        Ok(Page { locks, next })
    }

    async fn force_unlock(&self, key: &str, how: &ForceUnlock) -> Result<Forced, StoreError> {
        let mut store = locked(&self.store);
        let state = store.keys.get(key);
        let ops = state.map(|state| state.force(how, ForceWait::Grace(self.grace)));
        let (forced, evicted) = store.apply(
            &key.into(),
            self.now(),
            ops.unwrap_or_default(),
            |state, outcomes| {
                let evicted = outcomes.iter().flat_map(Outcome::evicted);
                (state.forced(outcomes), Vec::from_iter(evicted.copied()))
            },
        );
        let holder = |owner: Owner| Some((store.clients.get(&owner.client())?.clone(), owner));
        let holders: Vec<_> = evicted.into_iter().filter_map(holder).collect();
        let waiters: Vec<_> = store.to_wake(key).collect();
        drop(store);
        for (client, owner) in holders {
            client.lost(key, owner);
        }
        for client in waiters {
            client.wake(key);
        }
        Ok(forced)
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
