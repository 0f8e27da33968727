//! Locks on consensus stores, as queues.
//!
//! Each contender adds one entry to its key's queue, and the store orders the entries. Who holds is a
//! function of that order alone ([`turn`]), so all who read a queue agree. Entries only join at the back,
//! so one that has been admitted stays admitted until it is removed.
//!
//! An entry lives as long as its session, which all holds of one lease length share ([`sessions`]). A hold
//! is valid for as long as its session is known to be.

mod entry;
#[cfg(feature = "etcd")]
pub(super) mod etcd;
mod execute;
mod names;
mod places;
mod rounds;
mod sessions;
mod settings;
mod store;
mod turn;
#[cfg(feature = "zookeeper")]
pub(super) mod zookeeper;

use std::sync::Arc;
use std::time::Duration;

use self::entry::Entry;
use self::places::Places;
use self::sessions::Sessions;
use self::store::Store;
use super::{
    Backend, Batch, Context, ForceUnlock, Forced, Page, Profile, Replies, StoreError, async_trait,
    locked,
};
use crate::{Finding, LockInfo};

type Result<T, E = StoreError> = std::result::Result<T, E>;

/// The backend of any [`Store`].
struct Queues {
    context: Context,
    /// Whether the store has [`Session::pin`](store::Session::pin).
    can_pin: bool,
    sessions: Sessions,
    places: Arc<Places>,
}

impl Queues {
    fn backend(store: impl Store, context: Context) -> Arc<dyn Backend> {
        let places = Arc::new(Places::new(context.clone()));
        Arc::new(Self {
            context,
            can_pin: store.can_pin(),
            sessions: Sessions::new(Box::new(store), places.clone()),
            places,
        })
    }

    async fn queue(&self, key: &str) -> Result<Vec<Entry>> {
        let mut queues = self.sessions.any().await?.read(&[key.into()]).await?;
        Ok(queues.pop().unwrap_or_default())
    }
}

#[async_trait]
impl Backend for Queues {
    fn profile(&self) -> Profile {
        // An acquire is two of the 128 operations of an etcd transaction. With the longest keys, so
        // many also stay under ZooKeeper's megabyte.
        Profile {
            entries_expire: false,
            ..Profile::new(64, 4)
        }
    }

    async fn execute(&self, batch: &Batch) -> Result<Replies> {
        self.run(batch).await
    }

    async fn inspect(&self, key: &str) -> Result<LockInfo> {
        Ok(describe(key.into(), &self.queue(key).await?))
    }

    async fn list(&self, prefix: &str, cursor: Option<&str>) -> Result<Page> {
        let session = self.sessions.any().await?;
        let (keys, next) = session.keys(prefix, cursor).await?;
        let queues = session.read(&keys).await?;
        let held = (keys.into_iter().zip(queues)).filter(|(_, queue)| !queue.is_empty());
        let locks = held.map(|(key, queue)| describe(key, &queue)).collect();
        Ok(Page { locks, next })
    }

    async fn force_unlock(&self, key: &str, _: &ForceUnlock) -> Result<Forced> {
        let queue = self.queue(key).await?;
        let holders = turn::holders(&queue);
        if let Some(entry) = holders.iter().find(|entry| entry.permanent) {
            return Err(StoreError::config(format!(
                "it is blocked by the permanent entry {:?}, which may be someone's data; \
                 remove that with the store's own tools, or use another prefix",
                String::from_utf8_lossy(&entry.id.name)
            )));
        }
        if !holders.is_empty() {
            self.sessions.any().await?.remove(key, holders).await?;
        }
        Ok(Forced::new(!holders.is_empty(), Duration::ZERO))
    }

    async fn ping(&self) -> Result<()> {
        self.sessions.any().await?.probe().await
    }

    async fn check(&self) -> Result<Vec<Finding>> {
        let session = self.sessions.any().await?;
        session.probe().await?;
        session.check().await
    }

    async fn close(&self) {
        self.sessions.close().await;
    }
}

fn describe(key: String, queue: &[Entry]) -> LockInfo {
    let holders = turn::holders(queue);
    LockInfo {
        key,
        holders: holders.iter().map(Entry::to_holder).collect(),
        waiters: queue.len() - holders.len(),
    }
}

/// A task that is stopped when this is dropped.
struct Task(tokio::task::JoinHandle<()>);

impl Task {
    fn spawn(work: impl Future<Output = ()> + Send + 'static) -> Self {
        Self(tokio::spawn(work))
    }

    fn is_running(&self) -> bool {
        !self.0.is_finished()
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        self.0.abort();
    }
}
