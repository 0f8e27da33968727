//! What a backend answers.

use std::sync::Arc;
use std::time::Duration;

use super::StoreError;
use crate::info::Process;

/// The replies to a [`Batch`](super::Batch), in the order of its operations.
#[derive(Debug, Default)]
pub struct Replies {
    /// One for each release.
    pub releases: Vec<Result<Released, StoreError>>,
    /// One for each renewal.
    pub renewals: Vec<Result<Renewed, StoreError>>,
    /// One for each acquire.
    pub acquires: Vec<Result<Acquired, StoreError>>,
}

/// The reply to an [`Acquire`](super::Acquire).
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Acquired {
    /// The owner holds the key.
    Granted(Grant),
    /// Someone else has the key, or is ahead in its queue.
    #[non_exhaustive]
    Busy {
        /// One of its holders, where the store says.
        holder: Option<Process>,
        /// When to ask again, unless [`Context::wake`](super::Context::wake) comes first. It bounds the
        /// cost of a missed message, and must be soon enough to keep the owner's place in the queue.
        retry_in: Duration,
        /// When the key will be free, if only a minimum hold, a delay or a grace period keeps it.
        free_in: Option<Duration>,
    },
    /// The store may have forgotten a holder, and grants nothing until its grace period is over.
    ///
    /// The key is not known to be busy, so even a try asks again. A release follows if it gives up.
    InGrace {
        /// What is left of the grace period.
        retry_in: Duration,
    },
    /// The key has this kept value, and [`Terms::once`](super::Terms::once) asked for it. The owner has
    /// nothing left in the store. The value is as durable as a grant.
    Done(Arc<str>),
    /// The owner in [`Terms::replaces`](super::Terms::replaces) does not hold the key, and nor does this
    /// one. Nothing is left in the store.
    Gone,
}

impl Acquired {
    /// [`Busy`](Self::Busy), for a time that is not known.
    pub fn busy(holder: Option<Process>, retry_in: Duration) -> Self {
        Self::Busy {
            holder,
            retry_in,
            free_in: None,
        }
    }

    /// [`Busy`](Self::Busy), for a key that will be free in `free_in`.
    pub fn busy_for(holder: Option<Process>, retry_in: Duration, free_in: Duration) -> Self {
        Self::Busy {
            holder,
            retry_in,
            free_in: Some(free_in),
        }
    }
}

/// A hold that the store has granted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Grant {
    /// For an exclusive hold, greater than every fence, spare ones too, granted for this key before.
    /// For the others, no less than the last exclusive hold's.
    pub fence: u64,
    /// How many numbers after `fence` are reserved with it. The key can pass between this many more
    /// local callers without I/O.
    pub spare_fences: u32,
    /// How long nobody else can be granted the key, counted from the start of the call to
    /// [`execute`](super::Backend::execute). Usually the lease. The caller subtracts a drift margin.
    pub valid_for: Duration,
    /// `None` on a store that cannot forget, or has no grace period. Such a hold is never in doubt.
    pub confirmation: Option<Confirmation>,
}

impl Grant {
    /// A grant with no spare fences and no confirmation.
    pub fn new(fence: u64, valid_for: Duration) -> Self {
        Self {
            fence,
            spare_fences: 0,
            valid_for,
            confirmation: None,
        }
    }

    /// Sets [`spare_fences`](Self::spare_fences).
    pub fn with_spare_fences(mut self, spare_fences: u32) -> Self {
        self.spare_fences = spare_fences;
        self
    }

    /// Sets [`confirmation`](Self::confirmation).
    pub fn with_confirmation(mut self, confirmation: Option<Confirmation>) -> Self {
        self.confirmation = confirmation;
        self
    }
}

/// The reply to a [`Renewal`](super::Renewal).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Renewed {
    /// The owner still holds the key.
    #[non_exhaustive]
    Held {
        /// As [`Grant::valid_for`]. The next renewal comes after a third of it, or sooner if it is less
        /// than the lease. A fixed lease may report its whole length, since the caller ends it on time.
        valid_for: Duration,
        /// As [`Grant::confirmation`].
        confirmation: Option<Confirmation>,
    },
    /// The owner no longer holds the key.
    Gone,
}

impl Renewed {
    /// [`Held`](Self::Held), with these parts.
    pub fn held(valid_for: Duration, confirmation: Option<Confirmation>) -> Self {
        Self::Held {
            valid_for,
            confirmation,
        }
    }
}

/// The reply to a [`Release`](super::Release).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Released {
    /// The owner held the key until now.
    Freed,
    /// The owner did not hold the key.
    Absent,
}

/// A stretch of a store's life in which it has taken no hold away before its time.
///
/// A wipe, a failover, a forced unlock or a jump of the store's clock starts a new one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Epoch {
    /// The part of the store that can forget by itself, such as one primary of a cluster. Usually zero.
    pub shard: u32,
    /// Differs from that of every other epoch of the shard.
    pub id: u64,
}

/// Evidence that a store was still in one [`Epoch`].
///
/// A store that may have forgotten a hold grants nothing for one grace period. So a holder that has
/// seen its own epoch within the last grace period knows that it has no rival.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Confirmation {
    /// The epoch. In a grant or a renewal, it is read in the same atomic step.
    pub epoch: Epoch,
    /// How long no hold of that epoch can have a rival, whatever the store forgets, counted from the start
    /// of the call. It is the grace period, less the age of the oldest evidence used. The caller subtracts
    /// a drift margin.
    pub valid_for: Duration,
}

impl Confirmation {
    /// A confirmation with these parts.
    pub fn new(epoch: Epoch, valid_for: Duration) -> Self {
        Self { epoch, valid_for }
    }
}

/// The reply to a [`ForceUnlock`](super::ForceUnlock).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Forced {
    /// Whether there was anything to remove.
    pub removed: bool,
    /// How much longer the key stays taken for the sake of the holders that were removed.
    pub free_in: Duration,
}

impl Forced {
    /// A reply with these parts.
    pub fn new(removed: bool, free_in: Duration) -> Self {
        Self { removed, free_in }
    }
}
