//! A backend that keeps no locks, for tests of what a client asks of its backend.

use dlock::backend::{
    Acquired, Backend, Batch, ForceUnlock, Forced, Grant, Page, Profile, Released, Renewed,
    Replies, StoreError, async_trait,
};
use dlock::{Finding, LockInfo};

/// Grants everything, after it has run a test's own code on the driver's thread.
pub struct Hooked<F>(pub F);

#[async_trait]
impl<F: Fn(&Batch) + Send + Sync + 'static> Backend for Hooked<F> {
    fn profile(&self) -> Profile {
        Profile::new(16, 1)
    }

    async fn execute(&self, batch: &Batch) -> Result<Replies, StoreError> {
        self.0(batch);
        let renewals = batch
            .renewals
            .iter()
            .map(|it| Renewed::held(it.terms.lease, None));
        let grants = batch
            .acquires
            .iter()
            .map(|it| Grant::new(1, it.terms.lease));
        Ok(Replies {
            releases: batch.releases.iter().map(|_| Ok(Released::Freed)).collect(),
            renewals: renewals.map(Ok).collect(),
            acquires: grants.map(Acquired::Granted).map(Ok).collect(),
        })
    }

    async fn inspect(&self, _: &str) -> Result<LockInfo, StoreError> {
        Ok(LockInfo::default())
    }

    async fn list(&self, _: &str, _: Option<&str>) -> Result<Page, StoreError> {
        Ok(Page::default())
    }

    async fn force_unlock(&self, _: &str, _: &ForceUnlock) -> Result<Forced, StoreError> {
        Err(StoreError::unsupported("it keeps no locks"))
    }

    async fn ping(&self) -> Result<(), StoreError> {
        Ok(())
    }

    async fn check(&self) -> Result<Vec<Finding>, StoreError> {
        Ok(Vec::new())
    }
}
