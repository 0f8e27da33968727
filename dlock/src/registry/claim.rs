//! A caller's handle on its place in a queue, and then on its hold.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::sync::oneshot;

use super::Registry;
use super::state::{Caller, Obstacle};
use super::status::{Deadline, Status};
use crate::Error;
use crate::backend::{Key, Terms};
use crate::clock::Moment;
use crate::observe::{Notice, Probe};

/// How long a task waits for a hold that it took itself before it is warned.
const OWN_TASK_WARNING: Duration = Duration::from_secs(1);

/// Dropping a claim withdraws it or releases it, whichever applies, which makes every wait cancel-safe.
pub(crate) struct Claim {
    pub registry: Registry,
    pub status: Arc<Status>,
}

impl Registry {
    /// Waits for `key` until `wait_until`.
    pub async fn claim(
        &self,
        key: Key,
        terms: &Terms,
        label: &'static str,
        wait_until: Moment,
    ) -> Result<Claim, Error> {
        let claim = Claim {
            registry: self.clone(),
            status: Arc::new(Status::new(key, terms.mode, Probe::new(label))),
        };
        let status = &claim.status;
        let (caller, answer) = oneshot::channel();
        let mut since = Moment::ZERO;
        let obstacle = self.shared().update(|state| {
            since = Moment::now();
            state.join(status, caller, terms, wait_until, since)
        });
        if obstacle.is_some() {
            status.probe.notice(&status.key, Notice::Waiting(None));
        }
        let answer = answer.map(|answer| answer.unwrap_or_else(|_| Err(claim.closed())));
        let answer = match obstacle {
            Some(Obstacle::OwnTask) => Box::pin(self.warn_of_own_task(&status.key, answer)).await,
            _ => answer.await,
        };
        if let Err(error) = answer {
            status.probe.refused(&error);
            return Err(error);
        }
        status.probe.granted(&status.key, status.fence(), since);
        Ok(claim)
    }

    /// Runs a wait for a hold that this same task took, and warns if it does not end soon.
    pub async fn warn_of_own_task<T>(&self, key: &str, wait: impl Future<Output = T>) -> T {
        let mut wait = pin!(wait);
        tokio::select! {
            biased;
            outcome = &mut wait => return outcome,
            () = self.sleep(OWN_TASK_WARNING) => Probe::waiting_for_own_task(key),
        }
        wait.await
    }
}

impl Claim {
    /// Starts the minimum hold, and ends the hold at `limit`. Until then, leaving frees the key at once.
    pub fn limit(&self, limit: Deadline) {
        let shared = self.registry.shared();
        shared.update(|state| state.limit(&self.status, limit, Moment::now()));
    }

    /// Ends the hold without waiting for the store.
    pub fn release(&self) {
        self.leave(None);
    }

    /// Ends the hold now. The future only waits for the store's confirmation.
    pub fn unlock(self) -> impl Future<Output = Result<(), Error>> {
        let (unlocker, confirmation) = oneshot::channel();
        self.leave(Some(unlocker));
        async move { confirmation.await.unwrap_or_else(|_| Err(self.closed())) }
    }

    fn closed(&self) -> Error {
        let key = Some(self.status.key.to_string());
        Error::Closed { key }
    }

    fn leave(&self, unlocker: Option<Caller>) {
        let shared = self.registry.shared();
        shared.update(|state| state.leave(&self.status, unlocker, Moment::now()));
        self.status.notify();
        self.status.probe.dropped();
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.release();
    }
}
