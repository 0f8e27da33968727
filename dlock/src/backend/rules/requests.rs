//! Translates between the backend contract and the rules: requests to operations, outcomes to replies.

use std::time::Duration;

use super::op::{Claimant, Hold, Micros, Op, Outcome, Reason, Stage, duration, micros};
use super::state::{KeyState, PLACE_LEASE, SPARE_FENCES};
use crate::backend::{
    Acquire, Acquired, ForceTarget, ForceUnlock, Forced, Grant, KeepAs, Owner, Release, Released,
    Renewal, Renewed, StoreError,
};
use crate::info::{HoldState, Holder, LockInfo, Mode, Process};

/// How long a holder may run on after its hold was taken away.
#[derive(Clone, Copy, Debug)]
pub enum ForceWait {
    /// It is told, or it pauses, within this grace period.
    Grace(Duration),
    /// It finds out only when it renews.
    Lease,
}

impl Op {
    pub fn release(release: &Release) -> Self {
        let reason = match &release.keep_as {
            _ if release.keep.is_zero() => Reason::MinHold,
            KeepAs::Delay => Reason::Delay,
            KeepAs::Value(value) if release.terms.mode == Mode::Exclusive => {
                Reason::Value(value.clone())
            }
            KeepAs::MinHold | KeepAs::Value(_) => Reason::MinHold,
        };
        Self::Free {
            owner: release.owner,
            keep: micros(release.keep),
            reason,
        }
    }

    /// Ends a hold or a wait, and keeps nothing.
    pub fn withdrawal(owner: Owner) -> Self {
        let (keep, reason) = (0, Reason::MinHold);
        Self::Free {
            owner,
            keep,
            reason,
        }
    }

    pub fn renewal(renewal: &Renewal) -> Self {
        let lease = renewal.terms.renew.then_some(renewal.terms.lease);
        Self::Renew {
            owner: renewal.owner,
            span: micros(lease.unwrap_or_default().max(renewal.keep)),
        }
    }

    pub fn acquire(acquire: &Acquire, process: &Process) -> Self {
        let terms = &*acquire.terms;
        let span = micros(terms.lease);
        let by = Claimant {
            owner: acquire.owner,
            mode: terms.mode,
            process: process.clone(),
            value: terms.value.clone(),
            note: terms.note.clone(),
            lease: (terms.min_hold > terms.lease).then_some(span),
        };
        match terms.replaces {
            Some(from) => Self::TakeOver { by, span, from },
            None => Self::Take {
                by,
                span,
                wait: acquire.wait,
                once: terms.once,
            },
        }
    }

    /// The longest that this can make a hold or a place in the queue last.
    pub fn reach(&self) -> Micros {
        match *self {
            Self::Take { span, wait, .. } => span.max(if wait { PLACE_LEASE } else { 0 }),
            Self::TakeOver { span, .. } | Self::Renew { span, .. } => span,
            Self::Free { keep, .. } => keep,
            _ => 0,
        }
    }
}

impl Outcome {
    pub fn released(&self) -> Released {
        match self {
            Self::Applied => Released::Freed,
            _ => Released::Absent,
        }
    }

    pub fn renewed(&self, renewal: &Renewal) -> Renewed {
        match self {
            Self::Applied => Renewed::held(renewal.terms.lease, None),
            _ => Renewed::Gone,
        }
    }

    pub fn evicted(&self) -> &[Owner] {
        match self {
            Self::Evicted(owners) => owners,
            _ => &[],
        }
    }
}

impl KeyState {
    /// The reply to an acquire that had this outcome in the last record.
    ///
    /// A refused owner asks again after `poll`, or when an entry ends if that is sooner.
    pub fn acquired(
        &self,
        acquire: &Acquire,
        outcome: &Outcome,
        poll: Duration,
    ) -> Result<Acquired, StoreError> {
        let terms = &*acquire.terms;
        let process = |hold: Option<&Hold>| hold.map(|hold| hold.by.process.clone());
        Ok(match outcome {
            Outcome::Granted { fence } => {
                let exclusive = terms.mode == Mode::Exclusive;
                let grant = Grant::new(fence.unsigned_abs(), terms.lease);
                Acquired::Granted(grant.with_spare_fences(if exclusive { SPARE_FENCES } else { 0 }))
            }
            Outcome::Reserved { until } => {
                let left = self.time_past(*until);
                if acquire.wait {
                    // Asking again keeps the reservation, and so the owner's turn.
                    let retry_in = left.min(terms.lease / 2);
                    Acquired::busy_for(process(self.expired.first()), retry_in, left)
                } else {
                    Acquired::InGrace { retry_in: left }
                }
            }
            Outcome::Disagreed { ours, theirs } => {
                return Err(StoreError::config(format!(
                    "the semaphore is in use with {theirs} permits, but this caller says {ours}"
                )));
            }
            Outcome::Value(value) => Acquired::Done(value.clone()),
            Outcome::Absent => Acquired::Gone,
            Outcome::Refused | Outcome::Applied | Outcome::Evicted(_) => {
                // Nobody announces that an entry has ended.
                let hold = self.holds.first_to_end();
                let ends = hold.map(|hold| hold.until).into_iter();
                let ends = ends.chain(self.queue.first().map(|waiter| waiter.until));
                Acquired::Busy {
                    holder: process(hold),
                    retry_in: ends.map(|end| self.time_past(end)).fold(poll, Ord::min),
                    free_in: self.free_in(terms.mode),
                }
            }
        })
    }

    /// The operations that carry out a forced unlock of the holds that the key has now.
    pub fn force(&self, how: &ForceUnlock, wait: ForceWait) -> Vec<Op> {
        let is_target = |hold: &&Hold| match &how.target {
            ForceTarget::All => true,
            ForceTarget::Holder(id) => hold.by.owner.to_hex() == id.as_bytes(),
            ForceTarget::Value => hold_state(hold) == HoldState::Done,
        };
        let evict = |hold: &Hold| {
            let owner = hold.by.owner;
            let left = hold.until - self.time;
            let keep = match wait {
                ForceWait::Grace(grace) => micros(grace),
                ForceWait::Lease => hold.by.lease.unwrap_or(left).min(left).max(1),
            };
            match hold_state(hold) {
                _ if how.immediate => Some(Op::Remove(owner)),
                HoldState::Grace => None,
                HoldState::Live => Some(Op::Free {
                    owner,
                    keep,
                    reason: Reason::Grace,
                }),
                _ => Some(Op::Remove(owner)),
            }
        };
        let mut ops = Vec::from_iter(self.needs_rewind().then_some(Op::Rewind));
        if how.immediate && how.target == ForceTarget::All {
            ops.push(Op::Unlock);
        } else {
            let holds = self.holds.iter().chain(&self.expired);
            ops.extend(holds.filter(is_target).filter_map(evict));
        }
        ops
    }

    /// The reply to a forced unlock that had these outcomes in the last record.
    pub fn forced(&self, outcomes: &[Outcome]) -> Forced {
        let removed = outcomes.iter().any(|it| !it.evicted().is_empty());
        let holds = self.holds.kept().chain(&self.expired);
        let stopping = holds.filter(|hold| hold_state(hold) == HoldState::Grace);
        let end = stopping.map(|hold| hold.until).max();
        Forced::new(
            removed,
            end.map_or(Duration::ZERO, |end| self.time_past(end)),
        )
    }

    /// What the key looks like at `now`, with no further record.
    pub fn describe(&self, key: &str, now: Micros) -> LockInfo {
        let holds = self.holds.iter().chain(&self.expired);
        let holders = holds.filter(|hold| hold.until >= now).map(|hold| Holder {
            id: Some(hold.by.owner.to_string()),
            state: hold_state(hold),
            mode: hold.by.mode,
            process: Some(hold.by.process.clone()),
            fence: Some(hold.fence.unsigned_abs()),
            age: Some(duration(now - hold.since)),
            lease_left: Some(duration(hold.until - now)),
            value: hold.by.value.as_deref().map(Into::into),
            note: hold.by.note.as_deref().map(Into::into),
        });
        let waiters = self.queue.iter().filter(|waiter| waiter.until >= now);
        LockInfo::new(key, holders.collect(), waiters.count())
    }

    /// When a holder of `mode` will fit, if the key has only holds that have ended.
    fn free_in(&self, mode: Mode) -> Option<Duration> {
        let only_kept = self.room(mode, self.holds.len()) == 0
            && self.holds.active() == 0
            && self.kept_value().is_none();
        let mut kept = self.holds.kept();
        let decisive = match self.holds.mode() == Some(mode) {
            true => kept.next(),
            false => kept.next_back(),
        };
        let decisive = decisive.filter(|_| only_kept)?;
        Some(duration(decisive.until - self.time))
    }

    /// How long it is until an entry that lasts through `until` is gone.
    fn time_past(&self, until: Micros) -> Duration {
        duration(until - self.time + 1)
    }
}

fn hold_state(hold: &Hold) -> HoldState {
    match &hold.stage {
        Stage::Reserved | Stage::Live => HoldState::Live,
        Stage::Kept { reason, .. } => match reason {
            Reason::MinHold => HoldState::MinHold,
            Reason::Delay => HoldState::Delay,
            Reason::Grace => HoldState::Grace,
            Reason::Value(_) => HoldState::Done,
        },
    }
}
