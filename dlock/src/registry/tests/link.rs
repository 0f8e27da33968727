//! A backend that delays, drops and holds back the batches of another.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use super::{millis, pass};
use crate::backend::memory::Memory;
use crate::backend::{
    Acquired, Backend, Batch, ForceUnlock, Forced, Page, Profile, REQUEST_TIMEOUT, Renewed,
    Replies, StoreError, async_trait,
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

#[derive(Default)]
pub struct Wire {
    fault: Mutex<Fault>,
    batches: AtomicUsize,
}

impl Wire {
    pub fn set(&self, fault: Fault) {
        *self.fault.lock().unwrap() = fault;
    }

    pub fn batches(&self) -> usize {
        self.batches.load(Relaxed)
    }
}

pub struct Link {
    store: Arc<Memory>,
    wire: Arc<Wire>,
}

impl Link {
    pub fn new(store: Memory, wire: Arc<Wire>) -> Self {
        let store = Arc::new(store);
        Self { store, wire }
    }
}

#[async_trait]
impl Backend for Link {
    fn profile(&self) -> Profile {
        // Small, so that a few keys fill a batch and several batches overlap.
        Profile::new(4, 2)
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
                let batch = Batch {
                    releases: batch.releases.clone(),
                    renewals: batch.renewals.clone(),
                    acquires: batch.acquires.clone(),
                };
                tokio::spawn(async move {
                    pass(delay).await;
                    store.execute(&batch).await
                });
            }
            Fault::Panics => panic!("a backend's own bug"),
        }
        Err(failure)
    }

    async fn inspect(&self, key: &str) -> Result<LockInfo, StoreError> {
        self.store.inspect(key).await
    }

    async fn list(&self, prefix: &str, cursor: Option<&str>) -> Result<Page, StoreError> {
        self.store.list(prefix, cursor).await
    }

    async fn force_unlock(&self, key: &str, how: &ForceUnlock) -> Result<Forced, StoreError> {
        self.store.force_unlock(key, how).await
    }

    async fn ping(&self) -> Result<(), StoreError> {
        self.store.ping().await
    }

    async fn check(&self) -> Result<Vec<Finding>, StoreError> {
        self.store.check().await
    }
}
