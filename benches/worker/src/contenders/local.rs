//! What a lock is measured against when it is not a peer: locks that ask no store, and no lock at all.

use anyhow::Result;
use protocol::{Connect, Mode};
use tokio::sync::{Mutex, Semaphore};

use super::{Claim, Contender, Key, Timed};

/// The ceiling for contended keys.
pub struct Local {
    mutexes: Vec<Mutex<()>>,
    permits: Semaphore,
}

impl Local {
    fn mutex(&self, key: Key<'_>) -> &Mutex<()> {
        &self.mutexes[key.number as usize % self.mutexes.len()]
    }
}

impl Contender for Local {
    async fn connect(connect: &Connect) -> Result<Self> {
        Ok(Self {
            mutexes: (0..connect.load.key_count)
                .map(|_| Mutex::new(()))
                .collect(),
            permits: Semaphore::new(connect.load.permits as usize),
        })
    }

    fn cycle(&self, claim: Claim<'_>, body: impl Timed) -> impl Timed {
        async move {
            match (claim.mode, claim.second_key) {
                (Mode::Exclusive, None) => {
                    let _guard = self.mutex(claim.key).lock().await;
                    body.await
                }
                (Mode::Exclusive, Some(to)) => {
                    let mut keys = [claim.key, to];
                    keys.sort_by_key(|key| key.number);
                    let _first = self.mutex(keys[0]).lock().await;
                    let _second = self.mutex(keys[1]).lock().await;
                    body.await
                }
                // No load has a writer beside its readers.
                (Mode::Read, _) => body.await,
                (Mode::Semaphore, _) => {
                    let _permit = self.permits.acquire().await?;
                    body.await
                }
            }
        }
    }
}

pub struct NoLock;

impl Contender for NoLock {
    async fn connect(_: &Connect) -> Result<Self> {
        Ok(Self)
    }

    fn cycle(&self, _: Claim<'_>, body: impl Timed) -> impl Timed {
        body
    }
}
