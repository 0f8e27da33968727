//! The memory store, made able to forget, behind a link that delays, drops and holds back batches.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::time::Instant;

use super::{millis, pass};
use crate::backend::memory::{Memory, Store};
use crate::backend::{
    Acquired, Backend, Batch, Confirmation, Context, DEFAULT_GRACE, Epoch, ForceUnlock, Forced,
    Page, Profile, REQUEST_TIMEOUT, Renewed, Replies, StoreError, async_trait,
};
use crate::{Finding, LockInfo};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Fault {
    #[default]
    None,
    /// Each way takes this many milliseconds.
    Slow(u64),
    /// The store vouches for only this many milliseconds of each lease.
    Vouches(u64),
    Refused,
    Silent,
    ReplyLost,
    /// The batch is applied, and each of its operations is reported to have failed.
    EachFails,
    /// The call fails, and the batch reaches the store this many milliseconds later.
    Late(u64),
    Panics,
}

/// What the clients of a fleet share.
#[derive(Default)]
pub struct Server {
    store: Arc<Mutex<Store>>,
    /// How often it has been wiped, and when the last grace period ends.
    wipes: Mutex<(u64, Option<Instant>)>,
}

impl Server {
    pub fn wipe(&self) {
        self.store.lock().unwrap().wipe();
        let mut wipes = self.wipes.lock().unwrap();
        *wipes = (wipes.0 + 1, Some(Instant::now() + DEFAULT_GRACE));
    }

    fn confirmation(&self) -> Confirmation {
        let id = self.wipes.lock().unwrap().0;
        Confirmation::new(Epoch { shard: 0, id }, DEFAULT_GRACE)
    }

    fn grace_left(&self) -> Duration {
        let end = self.wipes.lock().unwrap().1;
        end.map_or(Duration::ZERO, |end| end - Instant::now())
    }
}

struct Forgetful {
    server: Arc<Server>,
    memory: Memory,
}

impl Forgetful {
    async fn execute(&self, batch: &Batch) -> Result<Replies, StoreError> {
        let (mut allowed, retry_in) = (batch.clone(), self.server.grace_left());
        if !retry_in.is_zero() {
            allowed.acquires.clear();
        }
        let mut replies = self.memory.execute(&allowed).await?;
        (replies.acquires).resize(batch.acquires.len(), Ok(Acquired::InGrace { retry_in }));
        for reply in &mut replies.acquires {
            if let Ok(Acquired::Granted(grant)) = reply {
                grant.confirmation = Some(self.server.confirmation());
            }
        }
        for reply in &mut replies.renewals {
            if let Ok(Renewed::Held { confirmation, .. }) = reply {
                *confirmation = Some(self.server.confirmation());
            }
        }
        Ok(replies)
    }
}

#[derive(Default)]
pub struct Wire {
    fault: Mutex<Fault>,
    batches: AtomicUsize,
    confirmations: AtomicUsize,
}

impl Wire {
    pub fn set(&self, fault: Fault) {
        *self.fault.lock().unwrap() = fault;
    }

    pub fn confirmations(&self) -> usize {
        self.confirmations.load(Relaxed)
    }

    pub fn batches(&self) -> usize {
        self.batches.load(Relaxed)
    }
}

pub struct FaultyBackend {
    store: Arc<Forgetful>,
    wire: Arc<Wire>,
}

impl FaultyBackend {
    pub fn new(server: Arc<Server>, context: Context, wire: Arc<Wire>) -> Self {
        let memory = Memory::new(server.store.clone(), context);
        let store = Arc::new(Forgetful { server, memory });
        Self { store, wire }
    }
}

#[async_trait]
impl Backend for FaultyBackend {
    fn profile(&self) -> Profile {
        // Small, so that a few keys fill a batch and several batches overlap.
        Profile {
            keeps_values: true,
            hands_over: true,
            ..Profile::new(4, 2)
        }
    }

    async fn execute(&self, batch: &Batch) -> Result<Replies, StoreError> {
        self.wire.batches.fetch_add(1, Relaxed);
        let fault = *self.wire.fault.lock().unwrap();
        let failure = StoreError::unavailable("the link is down");
        match fault {
            Fault::None => return self.store.execute(batch).await,
            Fault::Slow(delay) => {
                pass(delay).await;
                let replies = self.store.execute(batch).await;
                pass(delay).await;
                return replies;
            }
            Fault::Vouches(span) => {
                let (mut replies, span) = (self.store.execute(batch).await?, millis(span));
                for reply in &mut replies.acquires {
                    if let Ok(Acquired::Granted(grant)) = reply {
                        grant.valid_for = span;
                    }
                }
                for reply in &mut replies.renewals {
                    if let Ok(Renewed::Held { valid_for, .. }) = reply {
                        *valid_for = span;
                    }
                }
                return Ok(replies);
            }
            Fault::EachFails => {
                self.store.execute(batch).await?;
                return Ok(Replies {
                    releases: vec![Err(failure.clone()); batch.releases.len()],
                    renewals: vec![Err(failure.clone()); batch.renewals.len()],
                    acquires: vec![Err(failure); batch.acquires.len()],
                });
            }
            Fault::Refused => {}
            Fault::Silent => tokio::time::sleep(REQUEST_TIMEOUT).await,
            Fault::ReplyLost => drop(self.store.execute(batch).await),
            Fault::Late(delay) => {
                let store = self.store.clone();
                let batch = batch.clone();
                tokio::spawn(async move {
                    pass(delay).await;
                    store.execute(&batch).await
                });
            }
            Fault::Panics => panic!("a backend's own bug"),
        }
        Err(failure)
    }

    async fn confirm(&self, _: Epoch) -> Result<Confirmation, StoreError> {
        self.wire.confirmations.fetch_add(1, Relaxed);
        let fault = *self.wire.fault.lock().unwrap();
        match fault {
            Fault::None | Fault::Vouches(_) => return Ok(self.store.server.confirmation()),
            Fault::Slow(delay) => {
                pass(delay).await;
                let confirmation = self.store.server.confirmation();
                pass(delay).await;
                return Ok(confirmation);
            }
            Fault::Silent => tokio::time::sleep(REQUEST_TIMEOUT).await,
            _ => {}
        }
        Err(StoreError::unavailable("the link is down"))
    }

    async fn kept_value(&self, key: &str) -> Result<Option<Arc<str>>, StoreError> {
        self.store.memory.kept_value(key).await
    }

    async fn inspect(&self, key: &str) -> Result<LockInfo, StoreError> {
        self.store.memory.inspect(key).await
    }

    async fn list(&self, prefix: &str, cursor: Option<&str>) -> Result<Page, StoreError> {
        self.store.memory.list(prefix, cursor).await
    }

    async fn force_unlock(&self, key: &str, how: &ForceUnlock) -> Result<Forced, StoreError> {
        self.store.memory.force_unlock(key, how).await
    }

    async fn ping(&self) -> Result<(), StoreError> {
        self.store.memory.ping().await
    }

    async fn check(&self) -> Result<Vec<Finding>, StoreError> {
        self.store.memory.check().await
    }
}
