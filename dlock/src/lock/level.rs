//! One level of holding a key: the grant itself, or a re-entry into the level above.

use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU32};

use once_cell::race::OnceBox;
use tokio::sync::Semaphore;

use crate::clock::Moment;
use crate::registry::{Claim, Status, Taker};
use crate::{Error, LossReason, Mode, Process};

pub(super) struct Level {
    basis: Basis,
    /// Made on the first re-entry.
    turn: OnceBox<Turn>,
}

enum Basis {
    Granted(Claim),
    /// Boxed, so that the levels of long holds stay small.
    Reentered(Box<Reentry>),
}

struct Reentry {
    parent: Arc<Level>,
    /// The granted level, unless that is the parent, so that a check costs the same at any depth.
    root: Option<Arc<Level>>,
    has_turn: AtomicBool,
    /// Set when this level ends. It is shared with those who watch for that, and made when first needed.
    ended: OnceBox<Arc<AtomicBool>>,
}

/// Lets the code under one level re-enter it one at a time.
struct Turn {
    permit: Semaphore,
    taker: AtomicU32,
}

impl Level {
    pub fn granted(claim: Claim) -> Self {
        Self::new(Basis::Granted(claim))
    }

    fn new(basis: Basis) -> Self {
        let turn = OnceBox::new();
        Self { basis, turn }
    }

    pub fn claim(&self) -> &Claim {
        match &self.basis {
            Basis::Granted(claim) => claim,
            Basis::Reentered(reentry) => reentry.root().claim(),
        }
    }

    /// The claim, if this level is the one that took it.
    pub fn own_claim(&self) -> Option<&Claim> {
        match &self.basis {
            Basis::Granted(claim) => Some(claim),
            Basis::Reentered(_) => None,
        }
    }

    pub fn into_own_claim(self) -> Option<Claim> {
        match self.basis {
            Basis::Granted(claim) => Some(claim),
            Basis::Reentered(_) => None,
        }
    }

    pub fn status(&self) -> &Status {
        &self.claim().status
    }

    pub fn loss(&self, now: Moment) -> Option<LossReason> {
        match &self.basis {
            Basis::Reentered(reentry) if reentry.has_ended() => Some(LossReason::Released),
            _ => self.status().loss(now),
        }
    }

    pub fn check(&self, now: Moment) -> Result<(), Error> {
        match self.loss(now) {
            Some(reason) => Err(Error::lost(&self.status().key, reason)),
            None => Ok(()),
        }
    }

    /// Watches for loss without keeping the key held.
    pub fn lost(&self) -> impl Future<Output = LossReason> + Send + use<> {
        let status = self.claim().status.clone();
        let ended = match &self.basis {
            Basis::Granted(_) => None,
            Basis::Reentered(reentry) => Some(reentry.ended().clone()),
        };
        async move {
            let released = || ended.as_ref().is_some_and(|ended| ended.load(Acquire));
            let loss = || match released() {
                true => Some(LossReason::Released),
                false => status.loss(Moment::now()),
            };
            status.until(loss).await
        }
    }

    /// Makes a level under this one, with no I/O. Readers overlap; all others take turns.
    pub async fn reenter(
        self: Arc<Self>,
        mode: Mode,
        wait_until: Moment,
        now: Moment,
    ) -> Result<Self, Error> {
        self.allows(mode)?;
        self.check(now)?;
        let takes_turns = self.status().mode != Mode::Shared;
        if takes_turns {
            if !self.turn().try_take() {
                Box::pin(self.wait_for_turn(wait_until)).await?;
            }
            self.turn().taker.store(Taker::current().0, Relaxed);
        }
        let root = match &self.basis {
            Basis::Granted(_) => None,
            Basis::Reentered(reentry) => Some(reentry.root().clone()),
        };
        Ok(Self::new(Basis::Reentered(Box::new(Reentry {
            parent: self,
            root,
            has_turn: AtomicBool::new(takes_turns),
            ended: OnceBox::new(),
        }))))
    }

    /// Ends this level although guards of it are still about.
    pub fn end(&self) {
        match &self.basis {
            Basis::Granted(claim) => claim.release(),
            Basis::Reentered(reentry) => {
                reentry.ended().store(true, Release);
                // A level under this one keeps the turn until it is dropped.
                if self.turn().try_take() {
                    reentry.give_back_turn();
                }
                self.status().notify();
            }
        }
    }

    fn allows(&self, asked: Mode) -> Result<(), Error> {
        let Status { key, mode, .. } = self.status();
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
        Err(Error::Unsupported {
            key: Some(key.to_string()),
            message: message.into(),
        })
    }

    async fn wait_for_turn(&self, wait_until: Moment) -> Result<(), Error> {
        let Claim { registry, status } = self.claim();
        let turn = self.turn();
        let own_task = || turn.taker.load(Relaxed) == Taker::current().0;
        let timed_out = async {
            let left = wait_until - Moment::now();
            if !left.is_zero() {
                registry.sleep(left).await;
            }
        };
        let wait = async {
            tokio::select! {
                biased;
                reason = self.lost() => Err(Error::lost(&status.key, reason)),
                Ok(permit) = turn.permit.acquire() => {
                    permit.forget();
                    Ok(())
                }
                () = timed_out => Err(Error::Busy {
                    key: status.key.to_string(),
                    holder: Some(Process::current()),
                    own_task: own_task(),
                }),
            }
        };
        match own_task() {
            true => registry.warn_of_own_task(&status.key, wait).await,
            false => wait.await,
        }
    }

    fn turn(&self) -> &Turn {
        self.turn.get_or_init(|| {
            Box::new(Turn {
                permit: Semaphore::new(1),
                taker: AtomicU32::new(0),
            })
        })
    }
}

impl Turn {
    fn try_take(&self) -> bool {
        let permit = self.permit.try_acquire();
        permit.map(|permit| permit.forget()).is_ok()
    }
}

impl Reentry {
    fn root(&self) -> &Arc<Level> {
        self.root.as_ref().unwrap_or(&self.parent)
    }

    fn ended(&self) -> &Arc<AtomicBool> {
        self.ended.get_or_init(Box::default)
    }

    fn has_ended(&self) -> bool {
        self.ended.get().is_some_and(|ended| ended.load(Acquire))
    }

    fn give_back_turn(&self) {
        if self.has_turn.swap(false, AcqRel) {
            self.parent.turn().permit.add_permits(1);
        }
    }
}

impl Drop for Reentry {
    fn drop(&mut self) {
        if let Some(ended) = self
            .ended
            .get()
            .filter(|ended| Arc::strong_count(ended) > 1)
        {
            ended.store(true, Release);
            self.root().status().notify();
        }
        self.give_back_turn();
    }
}
