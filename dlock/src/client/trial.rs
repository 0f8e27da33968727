//! The real lock that [`Client::check`](super::Client::check) takes, contends for and releases.

use std::sync::Arc;
use std::time::Duration;

use crate::backend::{
    Acquire, Acquired, Backend, Batch, Owner, Release, Released, Replies, StoreError, Terms,
};
use crate::registry::Registry;
use crate::{Error, Finding, Mode};

const KEY: &str = "dlock:check";
const LEASE: Duration = Duration::from_secs(5);
/// Long enough for a grace period, or for the lease of another check that died.
const PATIENCE: Duration = Duration::from_secs(15);
const RETRY: Duration = Duration::from_millis(100);

/// It talks to the backend itself, since the registry would turn the rival away without asking the store.
pub(super) async fn run(registry: &Registry) -> Result<Finding, Error> {
    let trial = Trial {
        registry,
        terms: Arc::new(Terms::new(Mode::Exclusive, LEASE)),
    };
    let (holder, rival) = (registry.spare_owner()?, registry.spare_owner()?);
    let contest = trial.contest(holder, rival).await;
    let released = [trial.release(rival).await, trial.release(holder).await];
    contest?;
    match released {
        [Err(error), _] | [_, Err(error)] => Err(error),
        [_, Ok(Released::Freed)] => Ok(Finding::guarantee(
            "lock-works",
            "A real lock was taken, kept from a rival and released.",
        )),
        _ => Err(failed(
            "the store did not have a lock that it had just granted",
        )),
    }
}

struct Trial<'a> {
    registry: &'a Registry,
    terms: Arc<Terms>,
}

impl Trial<'_> {
    async fn contest(&self, holder: Owner, rival: Owner) -> Result<(), Error> {
        let give_up = self.registry.now() + PATIENCE;
        while !matches!(self.acquire(holder).await?, Acquired::Granted(_)) {
            if self.registry.now() > give_up {
                let error = StoreError::unavailable("it did not grant the key that `check` uses");
                return Err(Error::from_store(Some(KEY), error));
            }
            self.registry.sleep(RETRY).await;
        }
        match self.acquire(rival).await? {
            Acquired::Granted(_) => Err(failed("the store granted one key to two holders")),
            _ => Ok(()),
        }
    }

    async fn acquire(&self, owner: Owner) -> Result<Acquired, Error> {
        let mut batch = Batch::default();
        (batch.acquires).push(Acquire::new(KEY.into(), owner, self.terms.clone(), false));
        self.execute(batch, |replies| replies.acquires).await
    }

    async fn release(&self, owner: Owner) -> Result<Released, Error> {
        let mut batch = Batch::default();
        (batch.releases).push(Release::new(
            KEY.into(),
            owner,
            self.terms.clone(),
            Duration::ZERO,
        ));
        self.execute(batch, |replies| replies.releases).await
    }

    async fn execute<T: Send + 'static>(
        &self,
        batch: Batch,
        pick: fn(Replies) -> Vec<Result<T, StoreError>>,
    ) -> Result<T, Error> {
        let execute = move |backend: Arc<dyn Backend>| async move {
            let reply = pick(backend.execute(&batch).await?).pop();
            reply.unwrap_or_else(|| Err(StoreError::unavailable("the backend gave no reply")))
        };
        self.registry.call(Some(KEY), execute).await
    }
}

fn failed(message: &str) -> Error {
    Error::unsupported(KEY, format!("{message}, so locks are not safe here"))
}
