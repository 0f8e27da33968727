//! Locks on etcd and ZooKeeper, as queues.
//!
//! Why it is correct:
//!
//! - Each contender adds one entry to its key's queue, and the store orders the entries. Who holds the key
//!   follows from that order alone ([`turn`]), so all who read a queue agree. Contenders join only at the
//!   back, so an entry that has been admitted stays admitted until it is removed.
//! - An entry lives as long as its session, which the holds of one lease length share ([`sessions`]). A
//!   hold is valid only for as long as its session is known to be.
//! - A store that may have been wiped or restored grants nothing for a grace period, and a forced key
//!   stays taken for as long ([`force`]). Holders confirm more often than that, so they stop first. Each
//!   store's `marker` module says how it tells.

mod acquire;
mod contenders;
mod entry;
#[cfg(feature = "etcd")]
pub(super) mod etcd;
mod execute;
mod force;
mod holding;
mod mirrors;
mod names;
mod record;
mod rounds;
mod sessions;
mod settings;
mod store;
mod turn;
#[cfg(feature = "zookeeper")]
pub(super) mod zookeeper;

use std::sync::Arc;
use std::time::Duration;

use tokio_util::task::AbortOnDropHandle;

use self::contenders::Contenders;
use self::entry::Entry;
use self::mirrors::Mirrors;
use self::sessions::Sessions;
use self::store::{Evidence, SessionFactory};
use super::{
    Backend, Batch, Confirmation, Context, Epoch, ForceUnlock, Forced, Page, Profile, Replies,
    StoreError, async_trait, locked,
};
use crate::clock::Moment;
use crate::{Finding, LockInfo};

type Result<T, E = StoreError> = std::result::Result<T, E>;

/// The backend of both stores.
struct Queues {
    context: Context,
    grace: Duration,
    /// Whether the store has [`Session::pin`](store::Session::pin).
    can_pin: bool,
    sessions: Sessions,
    contenders: Arc<Contenders>,
    mirrors: Arc<Mirrors>,
}

impl Queues {
    fn backend(store: impl SessionFactory, grace: Duration, context: Context) -> Arc<dyn Backend> {
        let mirrors = Arc::<Mirrors>::default();
        let contenders = Arc::new(Contenders::new(context.clone(), mirrors.clone()));
        let orphans = contenders.clone();
        Arc::new(Self {
            context,
            grace,
            can_pin: store.can_pin(),
            sessions: Sessions::new(Box::new(store), move |session| orphans.orphan(session)),
            contenders,
            mirrors,
        })
    }

    async fn queue(&self, key: &str) -> Result<Vec<Entry>> {
        let mut queues = self.sessions.any().await?.read(&[key.into()]).await?;
        Ok(queues.pop().unwrap_or_default())
    }

    /// What `evidence` is worth to a call that began at `start`.
    fn confirmation(&self, evidence: Evidence, start: Moment) -> Confirmation {
        Confirmation::new(
            evidence.epoch,
            evidence.as_of.min(start) + self.grace - start,
        )
    }
}

#[async_trait]
impl Backend for Queues {
    fn profile(&self) -> Profile {
        // An etcd transaction has room for 128 operations: two for each acquire, and one to read the
        // marker. With the longest keys, so many also stay under ZooKeeper's megabyte.
        Profile {
            entries_expire: false,
            keeps_values: self.can_pin,
            ..Profile::new(63, 4)
        }
    }

    async fn execute(&self, batch: &Batch) -> Result<Replies> {
        self.run(batch).await
    }

    async fn confirm(&self, epoch: Epoch) -> Result<Confirmation> {
        let start = Moment::now();
        let session = self.sessions.of_shard(epoch.shard).await?;
        Ok(self.confirmation(session.confirm().await?, start))
    }

    async fn kept_value(&self, key: &str) -> Result<Option<Arc<str>>> {
        let session = self.sessions.any().await?;
        Ok(turn::kept_value(&session.read_one(key).await?))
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

    async fn force_unlock(&self, key: &str, how: &ForceUnlock) -> Result<Forced> {
        self.force(key, how).await
    }

    async fn ping(&self) -> Result<()> {
        self.sessions.any().await?.probe().await
    }

    async fn check(&self) -> Result<Vec<Finding>> {
        let session = self.sessions.any().await?;
        session.probe().await?;
        let mut findings = session.check().await?;
        if self.grace.is_zero() {
            findings.push(Finding::weakness(
                "no-grace",
                "With grace=0s, a key can get a second holder after a forced unlock, a wipe or a \
                 restore; leave that option out.",
            ));
        }
        Ok(findings)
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

/// Runs `work` until the handle is dropped.
fn spawn(work: impl Future<Output = ()> + Send + 'static) -> AbortOnDropHandle<()> {
    AbortOnDropHandle::new(tokio::spawn(work))
}
