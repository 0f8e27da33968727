//! The keys behind one guard, and the lock delay that follows if that guard's work is interrupted.

use std::cell::Cell;
use std::sync::Arc;

use futures_util::future::{Either, select_all};

use super::key_hold::KeyHold;
use super::key_holds::KeyHolds;
use super::policy::Policy;
use crate::clock::Moment;
use crate::{Error, LossReason};

thread_local! {
    static IS_INTERRUPTING: Cell<bool> = const { Cell::new(false) };
}

/// Runs `drop_work`, which drops unfinished work. Each guard that goes with it delays its keys.
pub(super) fn interrupting(drop_work: impl FnOnce()) {
    struct Restore(bool);

    impl Drop for Restore {
        fn drop(&mut self) {
            IS_INTERRUPTING.set(self.0);
        }
    }

    let _restore = Restore(IS_INTERRUPTING.replace(true));
    drop_work();
}

#[derive(Clone, Default)]
pub(super) struct Holds {
    pub keys: KeyHolds,
    pub policy: Policy,
}

impl Holds {
    #[inline]
    pub fn take(&mut self) -> Self {
        let (keys, policy) = (std::mem::take(&mut self.keys), self.policy);
        Self { keys, policy }
    }

    pub fn drain_keys(&mut self) -> impl Iterator<Item = Arc<KeyHold>> + use<> {
        std::mem::take(&mut self.keys).into_each()
    }

    #[inline]
    pub fn get(&self, key: &str) -> Option<&Arc<KeyHold>> {
        let found = self
            .keys
            .binary_search_by(|hold| (*hold.status().key).cmp(key));
        found.ok().map(|index| &self.keys[index])
    }

    /// The time on the clock of the client that holds the keys.
    #[inline]
    pub fn now(&self) -> Moment {
        let first = self.keys.first();
        first.map_or(Moment::ZERO, |hold| hold.claim().registry.now())
    }

    #[inline]
    pub fn check(&self, now: Moment) -> Result<(), Error> {
        self.keys.iter().try_for_each(|hold| hold.check(now))
    }

    #[inline]
    pub fn body_started(&self) {
        for hold in self.keys.iter() {
            hold.status().body_started(self.policy.delay());
        }
    }

    #[inline]
    pub fn body_ended(&self) {
        for hold in self.keys.iter() {
            hold.status().body_ended();
        }
    }

    /// Has the keys stay taken for the lock delay from now.
    pub fn interrupt(&self) {
        for hold in self.keys.iter().filter(|_| !self.policy.delay().is_zero()) {
            hold.interrupt(self.policy.delay());
        }
    }

    /// A key that the store has not confirmed lately.
    #[inline]
    pub fn in_doubt(&self, now: Moment) -> Option<&Arc<KeyHold>> {
        let is_in_doubt = |hold: &&Arc<KeyHold>| hold.claim().confirmed_until(now) <= now;
        self.keys.iter().find(is_in_doubt)
    }

    /// Resolves once no key is in doubt, or fails once one is lost.
    pub async fn confirmed(&self) -> Result<(), Error> {
        loop {
            let now = self.now();
            self.check(now)?;
            let Some(hold) = self.in_doubt(now) else {
                return Ok(());
            };
            let claim = hold.claim();
            let is_confirmed = || {
                let now = claim.registry.now();
                (claim.confirmed_until(now) > now).then_some(())
            };
            tokio::select! {
                biased;
                _ = self.lost() => {}
                () = claim.status.until(is_confirmed) => {}
            }
        }
    }

    /// Resolves when any of the keys is lost or released. The future does not keep them held.
    pub fn lost(&self) -> impl Future<Output = LossReason> + Send + use<> {
        if let [only] = &self.keys[..] {
            return Either::Left(only.lost());
        }
        let losses: Vec<_> = self.keys.iter().map(|hold| Box::pin(hold.lost())).collect();
        Either::Right(async move {
            match losses.is_empty() {
                true => std::future::pending().await,
                false => select_all(losses).await.0,
            }
        })
    }
}

impl Drop for Holds {
    #[inline]
    fn drop(&mut self) {
        if !self.keys.is_empty() && (IS_INTERRUPTING.get() || std::thread::panicking()) {
            self.interrupt();
        }
    }
}
