//! The records that the registry keeps: a queue for each key in use, with its waiters and its entries.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::arena::{Arena, Id, List};
use crate::backend::{Epoch, Key, StoreError, Terms};
use crate::clock::Moment;
use crate::registry::answer::Caller;
use crate::registry::status::{ClaimStatus, Deadline};
use crate::{Mode, Process};

/// All that this client has to do with one key. It exists while it has a waiter or an entry.
pub(super) struct KeyQueue {
    pub key: Key,
    /// Local callers, in order of arrival.
    pub waiters: List<Waiter>,
    /// How many of them are [`Waiter::overdue`].
    pub overdue: u32,
    /// The entries that ask the store on behalf of the first waiters, all on the first waiter's terms.
    pub contenders: List<Entry>,
    pub contender_count: u8,
    /// The entries that may have a renewal or a release to send.
    pub outbox: List<Entry>,
    /// The rest of its entries.
    pub quiet: List<Entry>,
    /// How many callers hold the key, and in which mode.
    pub holders: u32,
    pub held_as: Mode,
    /// A granted entry whose holder has left, and whose release is not yet sent.
    pub vacant: Option<Id<Entry>>,
    /// Why the contenders have not been granted the key.
    pub refusal: Option<Box<Refusal>>,
    pub sending: Sending,
    /// Whether a renewal may be in the outbox.
    pub urgent: bool,
    /// How many batches in a row have failed for this key.
    pub failures: u8,
    /// Whether the store has granted the key since this queue was made.
    pub has_had_turn: bool,
}

impl KeyQueue {
    pub fn new(key: Key) -> Self {
        Self {
            key,
            waiters: List::default(),
            overdue: 0,
            contenders: List::default(),
            contender_count: 0,
            outbox: List::default(),
            quiet: List::default(),
            holders: 0,
            held_as: Mode::Exclusive,
            vacant: None,
            refusal: None,
            sending: Sending::Idle,
            urgent: false,
            failures: 0,
            has_had_turn: false,
        }
    }

    pub fn is_unused(&self) -> bool {
        let entries = [&self.contenders, &self.outbox, &self.quiet];
        self.waiters.is_empty() && entries.into_iter().all(List::is_empty)
    }

    pub fn entries(&self, arena: &Arena<Entry>) -> impl Iterator<Item = Id<Entry>> {
        let entries = [&self.quiet, &self.outbox, &self.contenders];
        entries.into_iter().flat_map(|list| arena.ids(list))
    }

    /// How many more callers could hold the key in `mode`, given its local holders.
    pub fn room(&self, mode: Mode) -> usize {
        let held_as = (self.holders > 0).then_some(self.held_as);
        match (mode, held_as) {
            (Mode::Exclusive, None) => 1,
            (Mode::Shared, None | Some(Mode::Shared)) => usize::MAX,
            (Mode::Counted { permits }, _) if held_as.is_none_or(|held| held == mode) => {
                permits.saturating_sub(self.holders) as usize
            }
            // The store reports the disagreement, as it would to another process.
            (Mode::Counted { .. }, Some(Mode::Counted { .. })) => 1,
            _ => 0,
        }
    }
}

pub(super) enum Refusal {
    Busy {
        holder: Option<Process>,
        asked_at: Moment,
        free_at: Option<Moment>,
    },
    /// The store grants nothing until its grace period is over.
    InGrace {
        /// When a try stops waiting for that, should one grace period follow another.
        give_up_at: Moment,
    },
    Failed(StoreError),
}

/// Where a queue's requests are. A queue is in one batch at a time, which keeps its operations in order.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Sending {
    Idle,
    Queued,
    InFlight,
    /// Backing off after a failure.
    BackingOff,
}

/// A caller that has not been answered.
pub(super) struct Waiter {
    pub queue: Id<KeyQueue>,
    pub status: Arc<ClaimStatus>,
    pub caller: Caller,
    pub terms: Arc<Terms>,
    pub since: Moment,
    pub timer: Moment,
    /// Its wait is over, or was zero. It stays only until the key is known to be busy or out of reach.
    pub overdue: bool,
    /// When it leaves even so. A try has no such time, and gives the store as long as a request may take.
    pub give_up_at: Moment,
    /// Until when a holder has kept it out: zero if none has, and never while one does.
    pub blocked_until: Moment,
    pub is_nested: bool,
    pub unclaimed_limit: Option<Limit>,
}

/// A time after which a hold ends, however often it is renewed.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Limit {
    MaxHold(Duration),
    FixedLease(Duration),
}

impl Limit {
    pub fn longer_by(self, more: Duration) -> Self {
        match self {
            Self::MaxHold(span) => Self::MaxHold(span.saturating_add(more)),
            Self::FixedLease(span) => Self::FixedLease(span.saturating_add(more)),
        }
    }

    pub fn from(self, start: Moment) -> Deadline {
        match self {
            Self::MaxHold(span) => Deadline::max_hold(start + span),
            Self::FixedLease(span) => Deadline::expiry(start + span),
        }
    }
}

/// One owner id, from its first request to the store until its release is confirmed.
pub(super) struct Entry {
    pub queue: Id<KeyQueue>,
    pub serial: u64,
    pub terms: Arc<Terms>,
    pub timer: Moment,
    /// A contender has a request to send; any other entry is in its queue's outbox.
    pub due: bool,
    /// Whether the store may have anything under this owner.
    pub in_store: bool,
    pub phase: Phase,
}

impl Entry {
    pub fn hold_mut(&mut self) -> &mut Hold {
        match &mut self.phase {
            Phase::Granted(hold) => hold,
            _ => unreachable!("only a granted entry has a hold"),
        }
    }
}

pub(super) enum Phase {
    Contending { in_queue: bool },
    Granted(Hold),
    Retired(PendingRelease),
}

/// A grant from the store, which may pass from one local holder to the next.
pub(super) struct Hold {
    /// If the grant is vacant, its last holder, whose fence the next one follows.
    pub holder: Arc<ClaimStatus>,
    pub is_held: bool,
    /// When the lease ends, unless it is renewed.
    pub valid_until: Moment,
    /// The end of a fixed lease.
    pub lease_limit: Moment,
    /// When its present holder loses it, however often it is renewed.
    pub limit: Deadline,
    pub renew_at: Moment,
    pub renew_now: bool,
    pub extension: Option<Box<Extension>>,
    pub spare_fences: u32,
    pub granted_at: Moment,
    /// Whether the store refused it at first.
    pub was_contended: bool,
    /// Whether this client gave the key up just before, and nobody else wanted it.
    pub is_undisputed: bool,
    /// `None` on a store that cannot forget.
    pub epoch: Option<Id<EpochRecord>>,
    /// Whether its holder waits for a confirmation.
    pub is_paused: bool,
}

impl Hold {
    pub fn current_holder(&self) -> Option<&Arc<ClaimStatus>> {
        self.is_held.then_some(&self.holder)
    }

    pub fn deadline(&self) -> Deadline {
        Deadline::expiry(self.valid_until).min(self.limit)
    }

    pub fn next_timer(&self) -> Moment {
        self.renew_at.min(self.deadline().at())
    }
}

/// A renewal that a holder has asked for, usually to make its hold last a minimum time.
pub(super) struct Extension {
    pub keep_until: Moment,
    /// Whether the work has started, so that a release must keep the key until then.
    pub is_binding: bool,
    pub caller: Option<Caller>,
}

pub(super) struct PendingRelease {
    /// The last holder, if the entry was granted.
    pub holder: Option<Arc<ClaimStatus>>,
    pub since: Moment,
    pub min_hold_until: Moment,
    /// Until when finding the entry gone means that it was taken away.
    pub expected_until: Moment,
    pub failed: bool,
    /// Boxed, so that this takes no more room than a hold.
    pub unlocker: Option<Box<Unlocker>>,
}

/// A holder that waits for its release to reach the store.
pub(super) struct Unlocker {
    pub caller: Option<Caller>,
    pub how: Leaving,
}

/// How a holder leaves.
pub(in crate::registry) enum Leaving {
    Release,
    /// The store is to keep this value, for so long.
    #[cfg_attr(not(feature = "once"), expect(dead_code))]
    Complete {
        value: Arc<str>,
        keep: Duration,
    },
}

/// An epoch of the store that some holds are from.
pub(super) struct EpochRecord {
    pub epoch: Epoch,
    pub holds: usize,
    pub confirmed_until: Moment,
    pub next_check: Moment,
    pub is_being_checked: bool,
    pub failures: u8,
    /// Whether its holds are counted as in doubt.
    pub has_lapsed: bool,
    /// The holders that wait for the next confirmation.
    pub paused: Vec<Arc<ClaimStatus>>,
}

/// Where a claim is.
#[derive(Clone, Copy)]
pub(super) enum Position {
    Nowhere,
    Waiting(Id<Waiter>),
    Holding(Id<Entry>),
}

const HOLDING: u32 = 1 << 31;

impl Position {
    pub fn of(status: &ClaimStatus) -> Self {
        let bits = status.position.load(Relaxed);
        let position = match bits & HOLDING {
            0 => Id::from_bits(bits).map(Self::Waiting),
            _ => Id::from_bits(bits ^ HOLDING).map(Self::Holding),
        };
        position.unwrap_or(Self::Nowhere)
    }

    pub fn assign(self, status: &ClaimStatus) {
        let bits = match self {
            Self::Nowhere => 0,
            Self::Waiting(waiter) => waiter.bits(),
            Self::Holding(entry) => entry.bits() | HOLDING,
        };
        status.position.store(bits, Relaxed);
    }
}
