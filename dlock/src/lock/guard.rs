//! The proof of a hold.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use smallvec::SmallVec;

use super::chain;
use super::holds::Holds;
use super::key_hold::KeyHold;
use super::policy::Policy;
use super::scope::{Ending, Scope, run_blocking};
use crate::registry::Claim;
use crate::{Error, LossReason, OnDoubt, OnLost};

/// A hold on one or several keys. Dropping it releases them, from anywhere and without blocking.
///
/// A guard cannot stop the code that owns it. Work that must end when the hold does belongs in
/// [`scope`](Self::scope), or in [`Mutex::run`](crate::Mutex::run).
///
/// ```
/// # #[tokio::main] async fn main() -> Result<(), dlock::Error> {
/// # let client = dlock::Client::connect("memory://").await?;
/// let mutex = client.mutex("report");
///
/// let _ = mutex.lock().await?; // Wrong: `_` drops the guard at once.
/// assert!(mutex.try_lock().await?.is_some());
///
/// let _guard = mutex.lock().await?; // Right: held to the end of the block.
/// assert!(mutex.try_lock().await?.is_none());
/// # Ok(()) }
/// ```
#[must_use = "the lock is released as soon as its guard is dropped"]
pub struct Guard {
    holds: Holds,
    /// Whether it was given to the body of a `run`, which has a guard of its own.
    is_for_body: bool,
}

impl Guard {
    #[inline]
    pub(super) fn new(holds: Holds) -> Self {
        let is_for_body = false;
        Self { holds, is_for_body }
    }

    /// The held key. Of several, the first in byte order, and of none, the empty string.
    pub fn key(&self) -> &str {
        self.fences().next().unwrap_or_default().0
    }

    /// The fencing token of [`key`](Self::key): greater than that of every earlier exclusive hold.
    ///
    /// Pass it to whatever the lock protects, which can then refuse a holder that has been overtaken.
    pub fn fence(&self) -> u64 {
        self.fences().next().unwrap_or_default().1
    }

    /// The fencing token of one of the held keys.
    pub fn fence_of(&self, key: impl AsRef<str>) -> Option<u64> {
        self.holds
            .get(key.as_ref())
            .map(|hold| hold.status().fence())
    }

    /// Each held key with its fencing token, in byte order.
    pub fn fences(&self) -> impl Iterator<Item = (&str, u64)> {
        let statuses = self.holds.keys.iter().map(|hold| hold.status());
        statuses.map(|status| (&*status.key, status.fence()))
    }

    /// Whether every key is still held. It does no I/O, and once false it stays false.
    pub fn is_held(&self) -> bool {
        let now = self.holds.now();
        self.holds.keys.iter().all(|hold| hold.loss(now).is_none())
    }

    /// As [`is_held`](Self::is_held), but with the [`Error::Lost`] that says which key and why.
    #[inline]
    pub fn check(&self) -> Result<(), Error> {
        self.holds.check(self.holds.now())
    }

    /// How long every key stays held if no more renewals succeed, or zero once one is lost. It does no I/O.
    pub fn time_left(&self) -> Duration {
        let now = self.holds.now();
        let left = self.holds.keys.iter().map(|hold| match hold.loss(now) {
            None => hold.status().time_left(now).min(hold.limit().at() - now),
            Some(_) => Duration::ZERO,
        });
        left.min().unwrap_or(Duration::MAX)
    }

    /// Waits until the hold is not in doubt. Usually it is not, and this returns at once.
    ///
    /// A hold is in doubt when the store has not confirmed it for a grace period, and so may have forgotten
    /// it. A body under `run` or [`scope`](Self::scope) is paused then. With a bare guard, call this before
    /// each step that must not overlap with another holder's.
    ///
    /// # Errors
    ///
    /// [`Error::Lost`] if the hold ends first.
    pub async fn confirmed(&self) -> Result<(), Error> {
        self.holds.confirmed().await
    }

    /// How long there can be no other holder, even if the store loses its data now. It is at most
    /// [`time_left`](Self::time_left), and zero while the hold is in doubt. It does no I/O.
    pub fn confirmed_for(&self) -> Duration {
        let now = self.holds.now();
        let claims = self.holds.keys.iter().map(|hold| hold.claim());
        let spans = claims.map(|claim| claim.latest_confirmation(now) - now);
        spans.fold(self.time_left(), Duration::min)
    }

    /// Resolves when any of the keys is lost, or is released. The future does not keep them held.
    pub fn lost(&self) -> impl Future<Output = LossReason> + Send + use<> {
        self.holds.lost()
    }

    /// Runs `body` as the holder. Locks inside it re-enter these keys. It is paused while the hold is in
    /// doubt, and dropped if the hold is lost.
    ///
    /// The hold lasts at least as long as the returned future. If that is dropped after the body has
    /// started, the keys get their lock delay.
    ///
    /// # Errors
    ///
    /// [`Error::Lost`] if the hold ended before the body did. The body may have run in part or in whole.
    pub fn scope<F: Future>(
        &self,
        body: F,
    ) -> impl Future<Output = Result<F::Output, Error>> + use<F> {
        Scope::new(self.for_scope(), body).map(Ending::if_held)
    }

    /// Runs `work` on Tokio's blocking threads, as the holder, and keeps the keys until it returns.
    ///
    /// Blocking work goes on when its caller is dropped, so with Tokio's own `spawn_blocking` it would
    /// outlive the lock. This keeps the other locks of the call chain too. It starts at once, whether or not
    /// the future is awaited, and nothing can pause or stop it after that.
    ///
    /// # Errors
    ///
    /// [`Error::Lost`] if the hold ended before the work did, and [`Error::Closed`] if the runtime shut
    /// down before it began. A panic of the work is passed on.
    pub fn spawn_blocking<W, T>(
        &self,
        work: W,
    ) -> impl Future<Output = Result<T, Error>> + use<W, T>
    where
        W: FnOnce() -> T + Send + 'static,
        T: Send + 'static,
    {
        fn run<T>(mut nesting: Vec<Holds>, work: impl FnOnce() -> T) -> Result<T, Error> {
            match nesting.pop() {
                Some(holds) => run_blocking(holds, || run(nesting, work)).if_held()?,
                None => Ok(work()),
            }
        }

        let mut nesting = vec![self.for_scope()];
        chain::inspect(|chain| nesting.extend(chain.cloned()));
        let task = tokio::task::spawn_blocking(move || run(nesting, work));
        task.map(
            |joined| match joined.map_err(|error| error.try_into_panic()) {
                Ok(outcome) => outcome,
                Err(Ok(panic)) => std::panic::resume_unwind(panic),
                Err(Err(_)) => Err(Error::closed(None)),
            },
        )
    }

    /// A second guard of the same hold, to hand to other code. The keys are released with the last one.
    pub fn reenter(&self) -> Self {
        Self::new(self.holds.clone())
    }

    /// Releases the keys at once. The future waits until the store has confirmed it, or until a waiting
    /// task of this process has taken over.
    ///
    /// If the hold has other guards, from [`reenter`](Self::reenter) or a re-entry, only this one is given up.
    ///
    /// # Errors
    ///
    /// [`Error::Lost`] if the hold had already ended. [`Error::Unavailable`] if the store did not confirm
    /// the release, which is still retried for as long as the lease could last. [`Error::Unsupported`] for
    /// the guard that `run` gives its body, while that body runs: return from it instead.
    pub fn unlock(mut self) -> impl Future<Output = Result<(), Error>> + Send {
        let mut outcome = self.check();
        let has_other_guards = |hold: &&Arc<KeyHold>| Arc::strong_count(hold) > 1;
        if let Some(hold) = self
            .holds
            .keys
            .iter()
            .find(has_other_guards)
            .filter(|_| self.is_for_body)
        {
            let message = "it is held until the body that `run` gave this guard to returns; to \
                           release it sooner, take it with `lock`";
            outcome = outcome.and(Err(Error::unsupported(&hold.status().key, message)));
        }
        let claims = self.holds.drain_keys().filter_map(KeyHold::into_last_claim);
        let confirmations: SmallVec<[_; 1]> = claims.map(Claim::unlock).collect();
        async move {
            for confirmation in confirmations {
                outcome = outcome.and(confirmation.await);
            }
            outcome
        }
    }

    /// The guard that `run` gives to its body.
    pub(super) fn for_body(&self) -> Self {
        Self {
            holds: self.holds.clone(),
            is_for_body: true,
        }
    }

    #[cfg(feature = "once")]
    pub(super) fn holds(&self) -> &Holds {
        &self.holds
    }

    #[inline]
    pub(super) fn into_holds(self) -> Holds {
        self.holds
    }

    fn for_scope(&self) -> Holds {
        let on_doubt = match self.holds.policy.pauses_in_doubt() {
            true => OnDoubt::Pause,
            false => OnDoubt::Continue,
        };
        let policy = Policy::new(OnLost::Cancel, on_doubt, self.holds.policy.delay());
        let keys = self.holds.keys.iter().map(chain::deepest).collect();
        Holds { keys, policy }
    }
}

impl fmt::Debug for Guard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Guard")
            .field("fences", &self.fences().collect::<Vec<_>>())
            .field("is_held", &self.is_held())
            .finish()
    }
}
