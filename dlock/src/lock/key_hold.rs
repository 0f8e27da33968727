//! One guard's hold on one key: the store's grant itself, or a re-entry into another such hold.
//!
//! The holds of a key form a tree, with the grant at its root. Each keeps its parent alive, so the key is
//! released when the last of them is dropped. The children of one hold take turns, as the callers of a
//! read-write lock do.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use std::time::Duration;

use once_cell::race::OnceBox;
use smallvec::SmallVec;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::clock::Moment;
use crate::registry::{Claim, ClaimStatus, Deadline, TaskTag};
use crate::{Error, LossReason, Mode, Process};

/// A writer's turn takes all of these permits, and a reader's takes one.
const ALL_PERMITS: u32 = 1 << 28;

pub(super) struct KeyHold {
    origin: Origin,
    /// Made on the first re-entry.
    children: OnceBox<Turns>,
}

enum Origin {
    Granted(Claim),
    /// Boxed, so that a granted hold stays small.
    Reentered(Box<Reentry>),
}

struct Reentry {
    /// Given back before the parent is let go.
    _turn: Turn,
    parent: Arc<KeyHold>,
    /// The granted hold, unless that is the parent, so that a check costs the same at any depth.
    root: Option<Arc<KeyHold>>,
    depth: u32,
    only_reads: bool,
    /// Its own `max_hold`, or an earlier one above it.
    limit: Deadline,
    /// Set when this hold is dropped. It is shared with those who watch for that, and made when first needed.
    ended: OnceBox<Arc<AtomicBool>>,
}

struct Turns {
    permits: Arc<Semaphore>,
    /// The task that last took a turn.
    last_task: AtomicU32,
    /// The end of the lock delay of a child that was interrupted.
    delayed_until: AtomicU64,
}

/// The right to be a child of some hold.
#[derive(Default)]
pub(super) struct Turn(SmallVec<[OwnedSemaphorePermit; 1]>);

impl KeyHold {
    pub fn granted(claim: Claim) -> Arc<Self> {
        Self::new(Origin::Granted(claim))
    }

    #[inline]
    pub fn reentered(parent: Arc<Self>, turn: Turn, mode: Mode, limit: Deadline) -> Arc<Self> {
        Self::new(Origin::Reentered(Box::new(Reentry {
            _turn: turn,
            root: parent.reentry().map(|reentry| reentry.root().clone()),
            depth: parent.depth() + 1,
            only_reads: mode == Mode::Shared,
            limit: limit.min(parent.limit()),
            parent,
            ended: OnceBox::new(),
        })))
    }

    #[inline]
    fn new(origin: Origin) -> Arc<Self> {
        let children = OnceBox::new();
        Arc::new(Self { origin, children })
    }

    #[inline]
    pub fn claim(&self) -> &Claim {
        match &self.origin {
            Origin::Granted(claim) => claim,
            Origin::Reentered(reentry) => reentry.root().claim(),
        }
    }

    /// The claim, if this hold is the one that took it.
    pub fn own_claim(&self) -> Option<&Claim> {
        match &self.origin {
            Origin::Granted(claim) => Some(claim),
            Origin::Reentered(_) => None,
        }
    }

    /// Drops a hold, and gives its claim if nothing else holds the key.
    pub fn into_last_claim(mut self: Arc<Self>) -> Option<Claim> {
        if let Some(root) = self.reentry().map(|reentry| reentry.root().clone()) {
            self = root;
        }
        match Arc::into_inner(self)?.origin {
            Origin::Granted(claim) => Some(claim),
            Origin::Reentered(_) => None,
        }
    }

    #[inline]
    pub fn status(&self) -> &ClaimStatus {
        &self.claim().status
    }

    /// Whether this is a re-entry into `other`, however deep.
    pub fn descends_from(&self, other: &Self) -> bool {
        let mut ancestors = std::iter::successors(self.parent(), |hold| hold.parent());
        self.depth() > other.depth() && ancestors.any(|hold| std::ptr::eq(hold, other))
    }

    #[inline]
    pub fn limit(&self) -> Deadline {
        self.reentry().map_or(Deadline::NEVER, |it| it.limit)
    }

    #[inline]
    pub fn loss(&self, now: Moment) -> Option<LossReason> {
        let limit = self.limit();
        let over = || (limit.at() <= now).then(|| limit.reason());
        self.claim().loss(now).or_else(over)
    }

    #[inline]
    pub fn check(&self, now: Moment) -> Result<(), Error> {
        match self.loss(now) {
            Some(reason) => Err(Error::lost(&self.status().key, reason)),
            None => Ok(()),
        }
    }

    /// Watches for loss without keeping the key held.
    pub fn lost(&self) -> impl Future<Output = LossReason> + Send + use<> {
        let claim = self.claim();
        let lost = claim.lost();
        let reentry = self.reentry().map(|reentry| {
            let (registry, status) = (claim.registry.clone(), claim.status.clone());
            let (ended, limit) = (reentry.ended.get_or_init(Box::default).clone(), reentry.limit);
            Box::pin(async move {
                tokio::select! {
                    biased;
                    () = status.until(|| ended.load(Acquire).then_some(())) => LossReason::Released,
                    true = registry.sleep(limit.at() - registry.now()), if limit != Deadline::NEVER => {
                        limit.reason()
                    }
                }
            })
        });
        async move {
            let Some(own_end) = reentry else {
                return lost.await;
            };
            tokio::select! {
                biased;
                reason = lost => reason,
                reason = own_end => reason,
            }
        }
    }

    /// Takes the turn to re-enter this hold, unless that needs waiting.
    #[inline]
    pub fn try_turn(&self, mode: Mode, now: Moment) -> Result<Option<Turn>, Error> {
        self.allows(mode)?;
        self.check(now)?;
        let mut turn = Turn::default();
        for (index, (turns, count)) in self.permits_needed(mode).enumerate() {
            match turns.permits.clone().try_acquire_many_owned(count) {
                Ok(permit) => turn.add(permit, turns),
                Err(_) if index == 0 => return Ok(None),
                Err(_) => {
                    let message = "this call chain holds it for reading beside other calls, and \
                                   they could wait for each other; take the write lock first";
                    return Err(Error::unsupported(&self.status().key, message));
                }
            }
        }
        Ok((self.delayed_until() <= now).then_some(turn))
    }

    pub async fn wait_for_turn(&self, mode: Mode, wait_until: Moment) -> Result<Turn, Error> {
        let claim = self.claim();
        let (registry, key) = (&claim.registry, &claim.status.key);
        let own_task = self.turns().last_task.load(Acquire) == TaskTag::current().0.get();
        let take = async {
            let mut turn = Turn::default();
            for (turns, count) in self.permits_needed(mode) {
                let permit = turns.permits.clone().acquire_many_owned(count).await;
                turn.add(permit.expect("it is never closed"), turns);
            }
            let delay = self.delayed_until() - registry.now();
            if !delay.is_zero() && !registry.sleep(delay).await {
                // The client is closed, so the hold is about to be lost.
                std::future::pending::<()>().await;
            }
            turn
        };
        let timed_out = async {
            let left = wait_until - registry.now();
            left.is_zero() || registry.sleep(left).await
        };
        let wait = async {
            tokio::select! {
                biased;
                reason = self.lost() => Err(Error::lost(key, reason)),
                turn = take => Ok(turn),
                true = timed_out => Err(Error::Busy {
                    key: key.to_string(),
                    holder: Some(Process::current()),
                    own_task,
                    retry_after: Some(self.delayed_until() - registry.now()).filter(|it| !it.is_zero()),
                }),
            }
        };
        // Calls that are joined inside one permit wait for each other as a matter of course.
        match own_task && !matches!(mode, Mode::Counted { .. }) {
            true => claim.warn_of_own_task(wait).await,
            false => wait.await,
        }
    }

    /// Keeps the key for `delay` from everyone else, the other calls of this call chain included.
    pub fn interrupt(&self, delay: Duration) {
        let claim = self.claim();
        claim.delay(delay);
        let until = claim.registry.now() + delay;
        for ancestor in std::iter::successors(self.parent(), |hold| hold.parent()) {
            ancestor.turns().delayed_until.fetch_max(until.0, Release);
        }
    }

    #[inline]
    fn delayed_until(&self) -> Moment {
        Moment(
            self.children
                .get()
                .map_or(0, |turns| turns.delayed_until.load(Acquire)),
        )
    }

    /// Whose permits a child needs, and how many of each.
    ///
    /// A write inside a read inside a write must also keep out the readers beside that read.
    #[inline]
    fn permits_needed(&self, mode: Mode) -> impl Iterator<Item = (&Turns, u32)> {
        let reads = mode == Mode::Shared;
        let own = (self.status().mode != Mode::Shared).then(|| {
            let count = if reads { 1 } else { ALL_PERMITS };
            (self.turns(), count)
        });
        let ancestors = std::iter::successors(self.reentry(), |it| it.parent.reentry());
        let beside = ancestors.take_while(move |reentry| !reads && reentry.only_reads);
        own.into_iter()
            .chain(beside.map(|reentry| (reentry.parent.turns(), ALL_PERMITS - 1)))
    }

    #[inline]
    fn allows(&self, asked: Mode) -> Result<(), Error> {
        let ClaimStatus { key, mode, .. } = self.status();
        let message = match (*mode, asked) {
            (Mode::Exclusive, _) => return Ok(()),
            (held, _) if held == asked => return Ok(()),
            (Mode::Counted { permits: held }, Mode::Counted { permits }) => {
                let message = format!("it is held with {held} permits, not {permits}");
                return Err(Error::config(Some(key), message));
            }
            (Mode::Shared, _) => {
                "this call chain holds it only for reading, and would wait for itself; \
                 take the write lock first"
            }
            (Mode::Counted { .. }, _) => {
                "this call chain holds one of its permits, and would wait for itself"
            }
        };
        Err(Error::unsupported(key, message))
    }

    #[inline]
    fn reentry(&self) -> Option<&Reentry> {
        match &self.origin {
            Origin::Granted(_) => None,
            Origin::Reentered(reentry) => Some(reentry),
        }
    }

    fn parent(&self) -> Option<&Self> {
        self.reentry().map(|reentry| &*reentry.parent)
    }

    #[inline]
    fn depth(&self) -> u32 {
        self.reentry().map_or(0, |reentry| reentry.depth)
    }

    #[inline]
    fn turns(&self) -> &Turns {
        self.children.get_or_init(|| {
            Box::new(Turns {
                permits: Arc::new(Semaphore::new(ALL_PERMITS as usize)),
                last_task: 0.into(),
                delayed_until: 0.into(),
            })
        })
    }
}

impl Turn {
    #[inline]
    fn add(&mut self, permit: OwnedSemaphorePermit, turns: &Turns) {
        turns.last_task.store(TaskTag::current().0.get(), Release);
        self.0.push(permit);
    }
}

impl Reentry {
    #[inline]
    fn root(&self) -> &Arc<KeyHold> {
        self.root.as_ref().unwrap_or(&self.parent)
    }
}

impl Drop for Reentry {
    #[inline]
    fn drop(&mut self) {
        if let Some(ended) = self.ended.get().filter(|it| Arc::strong_count(it) > 1) {
            ended.store(true, Release);
            self.root().status().notify();
        }
    }
}
