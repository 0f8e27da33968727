//! What a caller and the registry share about one claim, readable without the registry's lock.

use std::hash::{BuildHasher, Hash};
use std::num::NonZeroU32;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};
use std::time::Duration;

use super::sync::{AtomicU32, AtomicU64, Notify, OnceBox, fence};
use crate::backend::Key;
use crate::clock::Moment;
use crate::observe::CallReporter;
use crate::{LossReason, Mode};

/// When a hold ends unless it is extended, and why. The reason is the moment's lowest bit, so that one
/// atomic word holds both.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Deadline(u64);

impl Deadline {
    pub const NEVER: Self = Self(u64::MAX);

    pub fn expiry(at: Moment) -> Self {
        Self(at.0.max(FIRST_DEADLINE) & !1)
    }

    pub fn max_hold(at: Moment) -> Self {
        Self(Self::expiry(at).0 | 1)
    }

    pub fn at(self) -> Moment {
        Moment(self.0)
    }

    pub fn reason(self) -> LossReason {
        match self.0 & 1 {
            0 => LossReason::Expired,
            _ => LossReason::MaxHold,
        }
    }
}

/// Tells tasks apart, or threads outside any task. It only ever words advice, so it may collide.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct TaskTag(pub NonZeroU32);

impl TaskTag {
    pub fn current() -> Self {
        thread_local! {
            static THREAD: TaskTag = TaskTag::of(("thread", std::thread::current().id()));
        }
        tokio::task::try_id().map_or_else(|| THREAD.with(|thread| *thread), Self::of)
    }

    fn of(identity: impl Hash) -> Self {
        let hash = foldhash::quality::FixedState::default().hash_one(identity);
        Self(NonZeroU32::new(hash as u32).unwrap_or(NonZeroU32::MAX))
    }
}

// A status word is `WAITING`, `FIRST_LOSS` plus an index into `LOSSES`, or a `Deadline`.
const WAITING: u64 = 0;
const FIRST_LOSS: u64 = 1;
const FIRST_DEADLINE: u64 = 8;
const LOSSES: [LossReason; 5] = [
    LossReason::Expired,
    LossReason::Removed,
    LossReason::MaxHold,
    LossReason::Released,
    LossReason::Closed,
];

/// One claim's progress: waiting, then held, then lost. It never moves back.
#[derive(Debug)]
pub(crate) struct ClaimStatus {
    pub key: Key,
    pub mode: Mode,
    pub(super) reporter: CallReporter,
    pub(super) task: TaskTag,
    /// Where the registry keeps this claim. It is used only under the registry's lock.
    pub(super) position: AtomicU32,
    word: AtomicU64,
    fence: AtomicU64,
    /// The last confirmation that was looked up. The registry may know of a later one.
    confirmed_until: AtomicU64,
    /// How many started bodies run under this hold, and the longest of their lock delays in milliseconds.
    bodies: AtomicU32,
    body_delay: AtomicU32,
    /// Made when first needed, so that a plain hold stays small.
    extras: OnceBox<Extras>,
}

#[derive(Debug, Default)]
struct Extras {
    changed: Notify,
    delayed_until: AtomicU64,
}

impl ClaimStatus {
    pub(super) fn new(key: Key, mode: Mode, reporter: CallReporter) -> Self {
        Self {
            key,
            mode,
            reporter,
            task: TaskTag::current(),
            position: AtomicU32::new(0),
            word: AtomicU64::new(WAITING),
            fence: AtomicU64::new(0),
            confirmed_until: AtomicU64::new(0),
            bodies: AtomicU32::new(0),
            body_delay: AtomicU32::new(0),
            extras: OnceBox::new(),
        }
    }

    pub fn fence(&self) -> u64 {
        self.fence.load(Relaxed)
    }

    /// Why a granted hold is lost, if it is.
    ///
    /// Whoever first sees the deadline pass records the loss, so a late renewal cannot undo what a caller
    /// has already been told.
    #[inline]
    pub fn loss(&self, now: Moment) -> Option<LossReason> {
        let lapse = |word| {
            let deadline = Deadline(word);
            (word >= FIRST_DEADLINE && deadline.at() <= now).then(|| loss_word(deadline.reason()))
        };
        match self.word.fetch_update(AcqRel, Acquire, lapse) {
            Ok(lapsed) => Some(Deadline(lapsed).reason()),
            Err(word @ FIRST_LOSS..FIRST_DEADLINE) => Some(LOSSES[(word - FIRST_LOSS) as usize]),
            Err(_) => None,
        }
    }

    /// Zero unless the hold is valid.
    pub fn time_left(&self, now: Moment) -> Duration {
        // Every word that is no deadline is a moment long past.
        Moment(self.word.load(Acquire)) - now
    }

    /// Resolves once `check` finds something. It is run again after each [`notify`](Self::notify).
    pub async fn until<T>(&self, check: impl Fn() -> Option<T>) -> T {
        let notify = &self.extras.get_or_init(Box::default).changed;
        // With the fence in `notify`: either it sees this watcher, or the check sees its change.
        fence(SeqCst);
        loop {
            let changed = notify.notified();
            if let Some(found) = check() {
                return found;
            }
            changed.await;
        }
    }

    pub fn notify(&self) {
        fence(SeqCst);
        if let Some(extras) = self.extras.get() {
            extras.changed.notify_waiters();
        }
    }

    /// Says that a body has started, whose interruption would delay the key by `delay`.
    #[inline]
    pub fn body_started(&self, delay: Duration) {
        let millis = u32::try_from(delay.as_millis()).unwrap_or(u32::MAX);
        if millis > self.body_delay.load(Relaxed) {
            self.body_delay.fetch_max(millis, Relaxed);
        }
        self.bodies.fetch_add(1, Release);
    }

    #[inline]
    pub fn body_ended(&self) {
        self.bodies.fetch_sub(1, Release);
    }

    /// The lock delay of the bodies that a loss would interrupt now.
    pub(super) fn body_delay(&self) -> Duration {
        match self.bodies.load(Acquire) {
            0 => Duration::ZERO,
            _ => Duration::from_millis(self.body_delay.load(Relaxed).into()),
        }
    }

    /// Extends the lock delay, and says whether there was none before.
    pub(super) fn delay_until(&self, until: Moment) -> bool {
        let extras = self.extras.get_or_init(Box::default);
        extras.delayed_until.fetch_max(until.0, AcqRel) == 0
    }

    pub(super) fn delayed_until(&self) -> Moment {
        let extras = self.extras.get();
        Moment(extras.map_or(0, |extras| extras.delayed_until.load(Acquire)))
    }

    /// Whether the hold was lost or interrupted, rather than simply released.
    pub(super) fn was_cut_short(&self, now: Moment) -> bool {
        let loss = self.loss(now);
        loss.is_some_and(|reason| reason != LossReason::Released)
            || self.delayed_until() != Moment::ZERO
    }

    #[inline]
    pub(super) fn confirmed_until(&self) -> Moment {
        Moment(self.confirmed_until.load(Acquire))
    }

    pub(super) fn confirm_until(&self, until: Moment) {
        self.confirmed_until.fetch_max(until.0, AcqRel);
    }

    pub(super) fn grant(&self, fence: u64, deadline: Deadline) {
        self.fence.store(fence, Relaxed);
        self.word.store(deadline.0, Release);
    }

    /// Moves the deadline of a hold that is still valid, or says why it is not.
    pub(super) fn move_deadline(&self, deadline: Deadline, now: Moment) -> Result<(), LossReason> {
        self.replace_deadline(deadline.0, now)
    }

    /// Ends a hold that is still valid, or says why it had already ended.
    pub(super) fn end(&self, reason: LossReason, now: Moment) -> Result<(), LossReason> {
        self.replace_deadline(loss_word(reason), now)
    }

    fn replace_deadline(&self, word: u64, now: Moment) -> Result<(), LossReason> {
        let if_valid = |old| (old >= FIRST_DEADLINE && Moment(old) > now).then_some(word);
        match self.word.fetch_update(AcqRel, Acquire, if_valid) {
            Ok(_) => Ok(()),
            Err(_) => Err(self.loss(now).unwrap_or(LossReason::Released)),
        }
    }
}

fn loss_word(reason: LossReason) -> u64 {
    let index = LOSSES.iter().position(|known| *known == reason);
    FIRST_LOSS + index.expect("every reason is listed") as u64
}
