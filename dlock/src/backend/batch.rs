//! The operations that a backend applies.

use std::sync::Arc;
use std::time::Duration;

use super::Owner;
use crate::info::Mode;

/// A user's key, without the store's prefix: 1 to 1,024 bytes of any UTF-8.
pub type Key = Arc<str>;

/// What a caller asks of the store. An owner's terms never change.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Terms {
    /// With whom the key may be shared.
    pub mode: Mode,
    /// How long the entry outlives its last grant or renewal: 100 ms to 24 h.
    pub lease: Duration,
    /// Whether renewals extend the lease. If not, they only confirm that the entry is still there.
    pub renew: bool,
    /// The minimum hold that a [`Renewal::keep`] will ask for once the key is granted. Usually zero.
    ///
    /// The grant itself lasts only one lease. A store that cannot keep the minimum refuses the acquire.
    pub min_hold: Duration,
    /// A leader's value, of at most 1,024 bytes, to be shown as [`Holder::value`](crate::Holder::value).
    pub value: Option<Arc<str>>,
    /// Any text of at most 256 bytes, to be shown as [`Holder::note`](crate::Holder::note).
    pub note: Option<Arc<str>>,
    /// Whether a kept value answers the acquire, as [`Acquired::Done`](super::Acquired::Done). To
    /// everyone else, a key with a kept value is busy. It needs [`Profile::keeps_values`](super::Profile).
    pub once: bool,
    /// The exclusive holder whose place this owner takes, in one step, ahead of the queue and with a
    /// greater fence. If that is not the holder, the reply is [`Acquired::Gone`](super::Acquired::Gone).
    /// It needs [`Profile::hands_over`](super::Profile).
    pub replaces: Option<Owner>,
}

impl Terms {
    /// The terms of a hold that is renewed, and asks for nothing else.
    pub fn new(mode: Mode, lease: Duration) -> Self {
        Self {
            mode,
            lease,
            renew: true,
            min_hold: Duration::ZERO,
            value: None,
            note: None,
            once: false,
            replaces: None,
        }
    }

    /// Whether a grant on these terms can pass from one local caller to the next.
    pub(crate) fn passes_on(&self) -> bool {
        self.mode == Mode::Exclusive
            && self.renew
            && self.min_hold.is_zero()
            && self.value.is_none()
            && self.replaces.is_none()
            && !self.once
    }
}

/// Operations to apply together: releases, then renewals, then acquires.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Batch {
    /// Entries to remove.
    pub releases: Vec<Release>,
    /// Holds to extend.
    pub renewals: Vec<Renewal>,
    /// Keys to take.
    pub acquires: Vec<Acquire>,
}

impl Batch {
    /// A batch of these operations.
    pub fn new(releases: Vec<Release>, renewals: Vec<Renewal>, acquires: Vec<Acquire>) -> Self {
        Self {
            releases,
            renewals,
            acquires,
        }
    }

    /// The number of operations.
    pub fn len(&self) -> usize {
        self.releases.len() + self.renewals.len() + self.acquires.len()
    }

    /// Whether there is nothing to do.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }
}

/// Takes a key for an owner, for one lease.
///
/// It is repeated, with the same owner, until it is granted or a [`Release`] withdraws it. If the owner
/// already holds the key, an earlier reply was lost: the store starts the lease again and grants it.
///
/// Modes exclude each other, and a waiting exclusive owner holds back later shared ones. Counted owners
/// that disagree about the number of permits get a [`StoreError::config`](super::StoreError::config) that
/// names both numbers.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Acquire {
    /// The key to take.
    pub key: Key,
    /// Who takes it.
    pub owner: Owner,
    /// On which terms.
    pub terms: Arc<Terms>,
    /// Whether a refused owner joins the key's queue, so that processes take turns. A [`Release`]
    /// follows if it gives up. A refused owner that never asked to wait must leave nothing in the store.
    pub wait: bool,
}

impl Acquire {
    /// An acquire with these parts.
    pub fn new(key: Key, owner: Owner, terms: Arc<Terms>, wait: bool) -> Self {
        Self {
            key,
            owner,
            terms,
            wait,
        }
    }
}

/// Extends a hold, if the owner still has it. It never retakes a key, and never shortens a hold.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Renewal {
    /// The held key.
    pub key: Key,
    /// Its holder.
    pub owner: Owner,
    /// The terms of the grant. With [`Terms::renew`], the hold lasts at least a new lease.
    pub terms: Arc<Terms>,
    /// What is left of the minimum hold. The key stays taken for at least so long, even if the lease is
    /// fixed or the holder dies.
    pub keep: Duration,
}

impl Renewal {
    /// A renewal with these parts.
    pub fn new(key: Key, owner: Owner, terms: Arc<Terms>, keep: Duration) -> Self {
        Self {
            key,
            owner,
            terms,
            keep,
        }
    }
}

/// Removes whatever an owner has on a key: a hold, a reservation, a place in the queue, or nothing.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Release {
    /// The key to give up.
    pub key: Key,
    /// Who gives it up.
    pub owner: Owner,
    /// The terms that it asked for.
    pub terms: Arc<Terms>,
    /// Unless this is zero, a held key stays taken for so long, in a form that no late renewal can extend
    /// and no repeat of this release can remove. It can follow a grant on any terms. Waiters must get the
    /// key when that time is up, which may be sooner than they were told to ask again.
    pub keep: Duration,
    /// Why the key stays taken. It means nothing if `keep` is zero.
    pub keep_as: KeepAs,
}

impl Release {
    /// The length of the value that it stores, if it has one.
    pub(crate) fn value_bytes(&self) -> usize {
        match &self.keep_as {
            KeepAs::Value(value) => value.len(),
            _ => 0,
        }
    }

    /// A release with these parts, whose `keep` is what is left of a minimum hold.
    pub fn new(key: Key, owner: Owner, terms: Arc<Terms>, keep: Duration) -> Self {
        Self {
            key,
            owner,
            terms,
            keep,
            keep_as: KeepAs::MinHold,
        }
    }
}

/// Why a released key stays taken.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum KeepAs {
    /// Its minimum hold has not ended.
    MinHold,
    /// Its body was interrupted, and what that had started may still land.
    Delay,
    /// Its work is done, with this result, of up to 257 KiB. The store keeps the value in the same step,
    /// only if the owner still holds the key, and wakes every waiter.
    ///
    /// [`Released::Freed`](super::Released::Freed) then says that this owner's value is as durable as a
    /// grant, and is the reply to a repeat too.
    Value(Arc<str>),
}

/// What [`Backend::force_unlock`](super::Backend::force_unlock) removes, and how.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct ForceUnlock {
    /// What to remove.
    pub target: ForceTarget,
    /// Whether the key is free at once. Otherwise it stays taken until every live holder that was removed
    /// must have stopped.
    pub immediate: bool,
}

impl ForceUnlock {
    /// Removes only the hold with this [`Holder::id`](crate::Holder::id).
    pub fn holder(mut self, id: impl Into<String>) -> Self {
        self.target = ForceTarget::Holder(id.into());
        self
    }

    /// Frees the key at once. Its holders overlap with the next one until they find out.
    pub fn immediate(mut self) -> Self {
        self.immediate = true;
        self
    }
}

/// The part of a key that a [`ForceUnlock`] removes.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum ForceTarget {
    /// Every hold, and a minimum hold, a delay or a kept value too.
    #[default]
    All,
    /// The hold with this [`Holder::id`](crate::Holder::id).
    Holder(String),
    /// A kept value, but no hold.
    Value,
}
