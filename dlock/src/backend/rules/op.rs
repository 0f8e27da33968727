//! The entries of a key, the operations on them, and what comes of each.

use std::sync::Arc;
use std::time::Duration;

use crate::backend::Owner;
use crate::info::{Mode, Process};

/// Microseconds on the store's clock: a length of time, or a moment.
pub type Micros = i64;

/// Rounds up, so that no lease is stored shorter than it was asked for.
pub fn micros(duration: Duration) -> Micros {
    Micros::try_from(duration.as_nanos().div_ceil(1000)).unwrap_or(Micros::MAX)
}

/// A negative length counts as zero.
pub fn duration(micros: Micros) -> Duration {
    Duration::from_micros(micros.try_into().unwrap_or(0))
}

/// Who asks for a key, and what is shown of them.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Claimant {
    pub owner: Owner,
    pub mode: Mode,
    pub process: Process,
    pub value: Option<Arc<str>>,
    pub note: Option<Arc<str>>,
    /// Set only if a minimum hold can make the hold last longer than this.
    pub lease: Option<Micros>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Hold {
    pub by: Claimant,
    pub fence: i64,
    pub since: Micros,
    pub until: Micros,
    pub stage: Stage,
}

impl Hold {
    pub fn is_kept(&self) -> bool {
        matches!(self.stage, Stage::Kept { .. })
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Stage {
    /// The key is the owner's, but it has not been told so: an expired holder may still be running.
    Reserved,
    Live,
    /// The hold ended `at` that time. It keeps the key taken, and its owner can no longer touch it.
    Kept {
        reason: Reason,
        at: Micros,
    },
}

/// Why a key stays taken after its hold has ended.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Reason {
    MinHold,
    Delay,
    /// The hold was taken away, and its owner needs time to find out.
    Grace,
    Value(Arc<str>),
}

/// A place in the queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Waiter {
    pub owner: Owner,
    pub mode: Mode,
    pub until: Micros,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Op {
    /// Takes the key for `span`.
    Take {
        by: Claimant,
        span: Micros,
        /// Whether a refused owner joins the queue.
        wait: bool,
        /// Whether a kept value will do.
        once: bool,
    },
    /// Takes the key for `span` from its exclusive holder, ahead of the queue.
    TakeOver {
        by: Claimant,
        span: Micros,
        from: Owner,
    },
    /// Makes a hold last for at least `span`.
    Renew { owner: Owner, span: Micros },
    /// Ends a hold, or leaves the queue. A held key stays taken for `keep`.
    Free {
        owner: Owner,
        keep: Micros,
        reason: Reason,
    },
    /// Removes one hold, at any stage. No `Take` may follow it in its record.
    Remove(Owner),
    /// Removes every hold.
    Unlock,
    /// Mends what a step back of the clock has left dated in the future.
    Rewind,
    /// Part of a snapshot.
    Held(Hold),
    /// Part of a snapshot.
    Expired(Hold),
    /// Part of a snapshot.
    Queued(Waiter),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    Granted {
        fence: i64,
    },
    /// The key is [reserved](Stage::Reserved). Asking again after `until` gets it.
    Reserved {
        until: Micros,
    },
    Refused,
    /// Others count `theirs` permits, where the caller counts `ours`.
    Disagreed {
        ours: u32,
        theirs: u32,
    },
    /// The key has this kept value.
    Value(Arc<str>),
    /// The hold was renewed or freed.
    Applied,
    /// There was no such hold.
    Absent,
    /// These owners' holds were taken away.
    Evicted(Vec<Owner>),
}
