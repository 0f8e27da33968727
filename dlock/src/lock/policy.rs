//! What becomes of a body when its hold is lost or in doubt, and of its key when the body is interrupted.

use std::time::Duration;

/// What becomes of a body whose hold is lost. Either way, the call fails with [`Error::Lost`](crate::Error::Lost).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum OnLost {
    /// It is dropped at its current `await`.
    #[default]
    Cancel,
    /// It runs to its end, without the lock. For work that is worse to interrupt than to overlap.
    Finish,
}

/// What becomes of a body while the store has not confirmed its hold for a grace period.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum OnDoubt {
    /// It is not polled until the hold is confirmed. If the store has lost its data, the body has stopped
    /// before anyone else is granted the key.
    #[default]
    Pause,
    /// It goes on until the hold is known to be lost. Only a fence then keeps it from a second holder.
    Continue,
}

/// What becomes of a key whose body is dropped before its end, or panics.
///
/// To have the body run on instead, wrap the call in [`finish`](crate::finish).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OnCancel {
    /// It stays taken for the lock delay, so that what the body had started, such as a `COMMIT`, lands
    /// before the next holder reads. The default, except for read locks.
    Delay,
    /// It is free at once. The default for read locks.
    Release,
}

/// A lock's choices among those, in one word, so that a guard stays small and is quick to move.
///
/// The default stops and pauses a body, and has no lock delay.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Policy(u32);

const FINISHES_ON_LOSS: u32 = 1 << 31;
const CONTINUES_IN_DOUBT: u32 = 1 << 30;
/// The longest lock delay, a day, fits.
const DELAY_MILLIS: u32 = CONTINUES_IN_DOUBT - 1;

impl Policy {
    /// With a `delay` of zero, an interrupted body's keys are released at once.
    #[inline]
    pub fn new(on_lost: OnLost, on_doubt: OnDoubt, delay: Duration) -> Self {
        let flags = match (on_lost, on_doubt) {
            (OnLost::Cancel, OnDoubt::Pause) => 0,
            (OnLost::Cancel, OnDoubt::Continue) => CONTINUES_IN_DOUBT,
            (OnLost::Finish, _) => FINISHES_ON_LOSS | CONTINUES_IN_DOUBT,
        };
        Self(flags | delay.as_millis().min(DELAY_MILLIS.into()) as u32)
    }

    #[inline]
    pub fn delay(self) -> Duration {
        Duration::from_millis((self.0 & DELAY_MILLIS).into())
    }

    #[inline]
    pub fn stops_on_loss(self) -> bool {
        self.0 & FINISHES_ON_LOSS == 0
    }

    #[inline]
    pub fn pauses_in_doubt(self) -> bool {
        self.0 & CONTINUES_IN_DOUBT == 0
    }
}
