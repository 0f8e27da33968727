//! Defaults for a client on a backend of the user's own.

use std::time::Duration;

use dlock::backend::{
    Backend, Batch, ForceUnlock, Forced, Page, Profile, Replies, StoreError, async_trait,
};
use dlock::{ClientBuilder, Finding, LockInfo};

use crate::support::assert_refusal;

/// Refuses each acquire, and says what lease it had.
struct Refusing;

#[async_trait]
impl Backend for Refusing {
    fn profile(&self) -> Profile {
        Profile::new(1, 1)
    }

    async fn execute(&self, batch: &Batch) -> Result<Replies, StoreError> {
        let lease = batch.acquires.first().map(|acquire| acquire.terms.lease);
        Err(StoreError::config(format!("asked for {lease:?}")))
    }

    async fn inspect(&self, _: &str) -> Result<LockInfo, StoreError> {
        unimplemented!()
    }

    async fn list(&self, _: &str, _: Option<&str>) -> Result<Page, StoreError> {
        unimplemented!()
    }

    async fn force_unlock(&self, _: &str, _: &ForceUnlock) -> Result<Forced, StoreError> {
        unimplemented!()
    }

    async fn ping(&self) -> Result<(), StoreError> {
        Ok(())
    }

    async fn check(&self) -> Result<Vec<Finding>, StoreError> {
        unimplemented!()
    }
}

#[tokio::test]
async fn a_custom_backend_is_given_the_clients_lease() {
    let builder = ClientBuilder::for_backend(|_| Ok(Refusing)).lease(Duration::from_secs(7));
    let client = builder.connect().await.unwrap();
    assert_refusal(client.mutex("order").lock().await, "asked for Some(7s)");
}
