//! A caller's handle on its place in a queue, and then on its hold.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::sync::oneshot;

use super::answer::Answer;
use super::handle::Registry;
use super::state::{Ask, Leaving, Obstacle, RegistryState};
use super::status::{ClaimStatus, Deadline};
use crate::backend::{Key, Owner};
use crate::clock::Moment;
use crate::observe::{self, CallObserver, Notice};
use crate::{Error, LossReason};

/// How long a task waits for a hold that it took itself before it is warned.
const OWN_TASK_WARNING: Duration = Duration::from_secs(1);

/// Dropping a claim withdraws it or releases it, whichever applies, which makes every wait cancel-safe.
pub(crate) struct Claim {
    pub registry: Registry,
    pub status: Arc<ClaimStatus>,
    observer: CallObserver,
}

/// What a wait for a key ends in, unless it fails.
pub(crate) enum Claimed<T = Claim> {
    Held(T),
    /// The key has this kept value.
    Done(Arc<str>),
}

impl Registry {
    /// Waits for `key`, and moves `now` on to the time of the answer.
    pub async fn claim(&self, key: &Key, ask: &Ask, now: &mut Moment) -> Result<Claimed, Error> {
        self.refuse_if_inherited(Some(key))?;
        let (shared, since) = (self.shared(), *now);
        let observer = CallObserver::new(ask.label, since);
        let mut claim = Claim {
            registry: self.clone(),
            status: Arc::new(ClaimStatus::new(
                key.clone(),
                ask.terms.mode,
                observer.reporter(),
            )),
            observer,
        };
        let (caller, answer) = oneshot::channel();
        let obstacle = shared.update(|state| state.join(&claim.status, caller, ask, since));
        if obstacle == Some(Obstacle::Store) {
            self.note_call(since);
        }
        if let Some(obstacle) = obstacle {
            claim.observer.waiting(key, obstacle != Obstacle::Store);
        }
        let answer = match obstacle {
            Some(Obstacle::OwnTask) => Box::pin(claim.warn_of_own_task(answer)).await,
            _ => answer.await,
        };
        shared.relay.help();
        match answer.unwrap_or_else(|_| Error::closed(Some(key)).into()) {
            Answer::Yes => {}
            Answer::Done(value) => {
                claim.observer.not_granted(None);
                return Ok(Claimed::Done(value));
            }
            Answer::Failed(error) => {
                claim.observer.not_granted(Some(&error));
                return Err(*error);
            }
        }
        if cfg!(feature = "metrics") && shared.round_trip.load(Relaxed) > 0 {
            match shared.round_trip.swap(0, Relaxed) {
                0 => {}
                nanos => observe::round_trip(Duration::from_nanos(nanos)),
            }
        }
        let fence = claim.status.fence();
        claim.observer.granted(key, fence, since, self.now());
        // Last, since a log or a recorder may block.
        *now = self.now();
        Ok(Claimed::Held(claim))
    }
}

impl Claim {
    /// Runs a wait for this key, which the same task holds, and warns if it does not end soon.
    pub async fn warn_of_own_task<T>(&self, wait: impl Future<Output = T>) -> T {
        let mut wait = pin!(wait);
        tokio::select! {
            biased;
            outcome = &mut wait => return outcome,
            true = self.registry.sleep(OWN_TASK_WARNING) => self.report(Notice::WaitingForOwnTask),
        }
        wait.await
    }

    /// Why the hold is lost, if it is.
    #[inline]
    pub fn loss(&self, now: Moment) -> Option<LossReason> {
        match self.registry.is_inherited() {
            true => Some(LossReason::Closed),
            false => self.status.loss(now),
        }
    }

    /// Until when the hold is known to have no rival, whatever the store may have forgotten. If that is
    /// not after `now`, the status is notified once it is.
    #[inline]
    pub fn confirmed_until(&self, now: Moment) -> Moment {
        match self.status.confirmed_until() {
            until if until > now => until,
            _ => self.latest_confirmation(now),
        }
    }

    /// As [`confirmed_until`](Self::confirmed_until), but takes the registry's lock to be up to date.
    pub fn latest_confirmation(&self, now: Moment) -> Moment {
        let latest = self.update(|state| state.confirmed_until(&self.status, now));
        latest.unwrap_or(Moment::ZERO)
    }

    /// Watches for loss without keeping the key held, or the client open.
    pub fn lost(&self) -> impl Future<Output = LossReason> + Send + use<> {
        let (status, clock) = (self.status.clone(), self.registry.shared().clock.clone());
        async move { status.until(|| status.loss(clock.now())).await }
    }

    /// Ends the hold at `limit`, however often it is renewed.
    pub fn set_limit(&self, limit: Deadline, now: Moment) {
        self.update(|state| state.set_limit(&self.status, limit, now));
    }

    /// Renews the hold now, to last until `keep_until` at least. The future waits for the first reply or
    /// failure. A release still frees the key at once, until [`start_min_hold`](Self::start_min_hold).
    pub fn extend(&self, keep_until: Moment) -> impl Future<Output = Result<(), Error>> + use<> {
        let (caller, answer) = oneshot::channel();
        let now = self.registry.now();
        self.update(|state| state.extend(&self.status, keep_until, caller, now));
        outcome(self.status.key.clone(), answer)
    }

    /// Has the key stay taken after its release, until the time that was given to [`extend`](Self::extend).
    pub fn start_min_hold(&self) {
        self.update(|state| state.start_min_hold(&self.status));
    }

    /// Keeps the key from everyone else until `delay` from now, even if it is released sooner.
    pub fn delay(&self, delay: Duration) {
        if !self.registry.is_inherited() && self.status.delay_until(self.registry.now() + delay) {
            self.report(Notice::Delayed);
        }
    }

    /// Ends the hold now. The future only waits for the store's confirmation.
    pub fn unlock(self) -> impl Future<Output = Result<(), Error>> {
        self.leave(Leaving::Release)
    }

    /// Ends the hold, and has the store keep `value` for `keep`.
    #[cfg(feature = "once")]
    pub fn complete(
        &self,
        value: Arc<str>,
        keep: Duration,
    ) -> impl Future<Output = Result<(), Error>> + use<> {
        self.leave(Leaving::Complete { value, keep })
    }

    /// Stops renewing the hold, but leaves it in the store under the owner id and lease that this returns.
    pub fn detach(self) -> Result<(Owner, Duration), Error> {
        let now = self.registry.now();
        let detached = self.update(|state| state.detach(&self.status, now));
        detached.unwrap_or_else(|| Err(Error::closed(Some(&self.status.key))))
    }

    fn leave(&self, how: Leaving) -> impl Future<Output = Result<(), Error>> + use<> {
        let now = self.registry.now();
        let (caller, answer) = oneshot::channel();
        self.update(|state| state.leave(&self.status, how, Some(caller), now));
        self.registry.note_call(now);
        let confirmation = outcome(self.status.key.clone(), answer);
        self.status.notify();
        // The client must not stop, as it does with its last handle, before it has an answer.
        let registry = self.registry.clone();
        async move {
            let _registry = registry;
            confirmation.await
        }
    }

    /// A forked child leaves its parent's holds alone.
    fn update<T>(&self, change: impl FnOnce(&mut RegistryState) -> T) -> Option<T> {
        let shared = self.registry.shared();
        (!shared.is_inherited()).then(|| shared.update(change))
    }

    fn report(&self, notice: Notice) {
        self.status.reporter.report(&self.status.key, notice);
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        let now = self.registry.now();
        let leave =
            |state: &mut RegistryState| state.leave(&self.status, Leaving::Release, None, now);
        if self.update(leave).is_some() {
            self.status.notify();
            self.observer.ended(now, self.status.was_cut_short(now));
        }
    }
}

async fn outcome(key: Key, answer: oneshot::Receiver<Answer>) -> Result<(), Error> {
    match answer.await {
        Ok(Answer::Failed(error)) => Err(*error),
        Ok(_) => Ok(()),
        Err(_) => Err(Error::closed(Some(&key))),
    }
}
