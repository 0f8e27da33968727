//! The state of one key, and what each operation does to it.

use std::sync::Arc;

use super::holds::Holds;
use super::op::{Claimant, Hold, Micros, Op, Outcome, Reason, Stage, Waiter};
use crate::backend::Owner;
use crate::info::Mode;

/// How long a place in the queue outlives its owner's last request.
pub const PLACE_LEASE: Micros = 3_000_000;

/// The fences that come with an exclusive grant. A record uses at most these and one more.
pub const SPARE_FENCES: u32 = 255;

/// A record can wait for its row after its time was read. Only an entry that was written later than
/// this after it shows that the clock has stepped back.
const CLOCK_SLACK: Micros = 3_000_000;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct KeyState {
    /// When the last record was written.
    pub time: Micros,
    /// No fence granted for this key is greater.
    pub fence: i64,
    pub holds: Holds,
    pub queue: Vec<Waiter>,
    /// Live holds that ran out less than one grace ago. If the clock jumped, their owners still run.
    ///
    /// dlock 0.1.0 knows nothing of these, so they never refuse anyone. They only make a grant wait.
    pub expired: Vec<Hold>,
    grace: Micros,
}

impl KeyState {
    /// A free key, on which a hold that expires is given `grace` to stop, from when that is first seen.
    pub fn new(grace: Micros) -> Self {
        Self {
            grace,
            ..Self::default()
        }
    }

    /// Applies one record of a journal. Its grants get fences above `floor` and above `time`.
    pub fn apply(
        &mut self,
        time: Micros,
        floor: i64,
        ops: impl IntoIterator<Item = Op>,
    ) -> Vec<Outcome> {
        self.fence = self.fence.max(floor);
        self.apply_above(time, time, ops)
    }

    /// Applies one record, all of whose grants get fences above `least`.
    pub fn apply_above(
        &mut self,
        time: Micros,
        least: i64,
        ops: impl IntoIterator<Item = Op>,
    ) -> Vec<Outcome> {
        self.advance(time);
        let fence = self.fence.max(least) + 1;
        ops.into_iter().map(|op| self.step(op, fence)).collect()
    }

    /// Drops what has expired. An entry lasts through its last tick, for the sake of coarse clocks.
    pub fn advance(&mut self, time: Micros) {
        self.time = time;
        self.queue.retain(|waiter| waiter.until >= time);
        self.expired.retain(|hold| hold.until >= time);
        while let Some(mut hold) = self.holds.pop_ended(time) {
            if hold.stage == Stage::Live && self.grace > 0 {
                self.keep(&mut hold, self.grace, Reason::Grace);
                self.expired.push(hold);
            }
        }
    }

    /// The operations that rebuild this state.
    pub fn snapshot(&self) -> Vec<Op> {
        let holds = self.holds.iter().cloned().map(Op::Held);
        let queue = self.queue.iter().copied().map(Op::Queued);
        let expired = self.expired.iter().cloned().map(Op::Expired);
        holds.chain(queue).chain(expired).collect()
    }

    pub fn is_empty(&self) -> bool {
        self.holds.is_empty() && self.queue.is_empty() && self.expired.is_empty()
    }

    pub fn position(&self, owner: Owner) -> Option<usize> {
        self.queue.iter().position(|waiter| waiter.owner == owner)
    }

    /// When each entry ends, with its owner if that can still act on it.
    pub fn entries(&self) -> impl Iterator<Item = (Option<Owner>, Micros)> {
        let holds = self.holds.iter().chain(&self.expired);
        let holds = holds.map(|hold| ((!hold.is_kept()).then_some(hold.by.owner), hold.until));
        let queue = self.queue.iter();
        holds.chain(queue.map(|waiter| (Some(waiter.owner), waiter.until)))
    }

    pub fn kept_value(&self) -> Option<&Arc<str>> {
        match &self.holds.kept().next()?.stage {
            Stage::Kept {
                reason: Reason::Value(value),
                ..
            } => Some(value),
            _ => None,
        }
    }

    /// The waiters that would get an answer if they asked now. They are a prefix of the queue.
    pub fn ready(&self) -> &[Waiter] {
        self.admitted_beside(self.holds.len())
    }

    /// The waiters to wake after a release: those that are ready, and those that only kept holds stop.
    /// The latter have to learn when those end.
    pub fn to_wake(&self) -> &[Waiter] {
        self.admitted_beside(self.holds.active())
    }

    /// Whether the clock has stepped back and left entries in its future, which [`Op::Rewind`] mends.
    pub fn needs_rewind(&self) -> bool {
        let mut ended = self.holds.kept().chain(&self.expired);
        ended.any(|hold| self.rewound(hold).is_some())
            || self.queue.iter().any(|waiter| self.is_postdated(waiter))
    }

    /// How many more holders of `mode` fit beside `holders` of the present ones.
    pub(super) fn room(&self, mode: Mode, holders: usize) -> usize {
        if holders > 0 && self.holds.mode() != Some(mode) {
            return 0;
        }
        capacity(mode).saturating_sub(holders)
    }

    fn admitted_beside(&self, holders: usize) -> &[Waiter] {
        let Some(first) = self.queue.first().filter(|_| self.kept_value().is_none()) else {
            return &self.queue;
        };
        let fitting = self.queue.iter().take(self.room(first.mode, holders));
        let alike = fitting.take_while(|waiter| waiter.mode == first.mode);
        &self.queue[..alike.count()]
    }

    fn step(&mut self, op: Op, fence: i64) -> Outcome {
        match op {
            Op::Take { by, once: true, .. } if self.kept_value().is_some() => {
                self.leave_queue(by.owner);
                let value = self.kept_value().cloned();
                return value.map_or(Outcome::Refused, Outcome::Value);
            }
            Op::Take { by, span, wait, .. } => return self.take(by, span, wait, fence),
            Op::TakeOver { by, span, from } => return self.take_over(by, span, from, fence),
            Op::Renew { owner, span } => return self.renew(owner, span),
            Op::Free {
                owner,
                keep,
                reason,
            } => return self.free(owner, keep, reason),
            Op::Remove(owner) => {
                self.forget_expired(owner);
                return Outcome::Evicted(Vec::from_iter(self.holds.remove(owner).map(|_| owner)));
            }
            Op::Unlock => {
                self.expired.clear();
                let holds = std::mem::take(&mut self.holds);
                return Outcome::Evicted(holds.iter().map(|hold| hold.by.owner).collect());
            }
            Op::Rewind => self.rewind(),
            Op::Held(hold) => self.holds.insert(hold),
            Op::Expired(hold) => self.expired.push(hold),
            Op::Queued(waiter) => self.queue.push(waiter),
        }
        Outcome::Applied
    }

    fn take(&mut self, by: Claimant, span: Micros, wait: bool, fence: i64) -> Outcome {
        let Claimant { owner, mode, .. } = by;
        if let Some(disagreed) = self.disagreement(mode) {
            return disagreed;
        }
        let position = self.position(owner);
        let ahead = &self.queue[..position.unwrap_or(self.queue.len())];
        let admitted = match self.holds.get(owner) {
            Some(hold) if hold.is_kept() => return Outcome::Refused,
            Some(_) => true,
            None => {
                ahead.len() < self.room(mode, self.holds.len())
                    && ahead.iter().all(|waiter| waiter.mode == mode)
            }
        };
        let until = self.time + PLACE_LEASE;
        match position {
            Some(position) if admitted => drop(self.queue.remove(position)),
            _ if admitted || !wait => {}
            Some(position) => self.queue[position].until = until,
            None => self.queue.push(Waiter { owner, mode, until }),
        }
        if admitted {
            self.grant(by, span, fence)
        } else {
            Outcome::Refused
        }
    }

    fn take_over(&mut self, by: Claimant, span: Micros, from: Owner, fence: i64) -> Outcome {
        let holds_it = |owner| {
            let hold = self.holds.get(owner);
            hold.is_some_and(|hold| hold.stage == Stage::Live && hold.by.mode == Mode::Exclusive)
        };
        if holds_it(from) {
            self.holds.remove(from);
        } else if !holds_it(by.owner) {
            return Outcome::Absent;
        }
        self.grant(by, span, fence)
    }

    fn grant(&mut self, by: Claimant, span: Micros, fence: i64) -> Outcome {
        let spare = match by.mode {
            Mode::Exclusive => SPARE_FENCES,
            _ => 0,
        };
        self.fence = self.fence.max(fence + i64::from(spare));
        self.forget_expired(by.owner);
        let earlier = self.holds.remove(by.owner);
        let was_live = earlier.as_ref().is_some_and(|it| it.stage == Stage::Live);
        let (stage, outcome) = match self.end_of_grace(by.mode) {
            Some(until) if !was_live => (Stage::Reserved, Outcome::Reserved { until }),
            _ => (Stage::Live, Outcome::Granted { fence }),
        };
        // A request that arrives late may carry an earlier time than the one that its owner counts on.
        let promised = earlier.map_or(0, |hold| hold.until);
        self.holds.insert(Hold {
            by,
            fence,
            since: self.time,
            until: promised.max(self.time + span),
            stage,
        });
        outcome
    }

    /// When the first expired hold ends, if they leave no room for another holder of `mode`.
    fn end_of_grace(&self, mode: Mode) -> Option<Micros> {
        let is_full = self.holds.len() + self.expired.len() >= capacity(mode);
        let expired = self.expired.iter();
        let in_the_way = expired.filter(|hold| is_full || hold.by.mode != mode);
        in_the_way.map(|hold| hold.until).min()
    }

    fn disagreement(&self, mode: Mode) -> Option<Outcome> {
        let Mode::Counted { permits: ours } = mode else {
            return None;
        };
        let queued = self.queue.iter().map(|waiter| waiter.mode);
        let mut others = self.holds.mode().into_iter().chain(queued);
        others.find_map(|other| match other {
            Mode::Counted { permits: theirs } if theirs != ours => {
                Some(Outcome::Disagreed { ours, theirs })
            }
            _ => None,
        })
    }

    fn renew(&mut self, owner: Owner, span: Micros) -> Outcome {
        let Some(mut hold) = self.holds.remove_active(owner) else {
            return Outcome::Absent;
        };
        hold.until = hold.until.max(self.time + span);
        // dlock 0.1.0 takes a reservation for a grant.
        hold.stage = Stage::Live;
        self.holds.insert(hold);
        Outcome::Applied
    }

    fn free(&mut self, owner: Owner, keep: Micros, reason: Reason) -> Outcome {
        self.leave_queue(owner);
        if keep == 0 {
            self.forget_expired(owner);
        }
        let stores_value = matches!(reason, Reason::Value(_));
        let Some(mut hold) = self.holds.remove_active(owner) else {
            let is_repeat =
                stores_value && self.kept_value().is_some() && self.holds.get(owner).is_some();
            return match is_repeat {
                true => Outcome::Applied,
                false => Outcome::Absent,
            };
        };
        let outcome = match reason {
            Reason::Grace => Outcome::Evicted(vec![owner]),
            _ => Outcome::Applied,
        };
        if keep > 0 {
            self.keep(&mut hold, keep, reason);
            self.holds.insert(hold);
        }
        outcome
    }

    fn keep(&self, hold: &mut Hold, span: Micros, reason: Reason) {
        let at = self.time;
        hold.stage = Stage::Kept { reason, at };
        hold.until = at + span;
    }

    /// A waiter that is alive joins again with its next request.
    fn rewind(&mut self) {
        let queue = self.queue.iter().copied();
        self.queue = queue.filter(|waiter| !self.is_postdated(waiter)).collect();
        let expired = self.expired.iter();
        let expired = expired.map(|hold| self.rewound(hold).unwrap_or_else(|| hold.clone()));
        self.expired = expired.collect();
        let kept = self.holds.kept().filter_map(|hold| self.rewound(hold));
        for hold in Vec::from_iter(kept) {
            self.holds.insert(hold);
        }
    }

    fn is_postdated(&self, waiter: &Waiter) -> bool {
        waiter.until - PLACE_LEASE > self.time + CLOCK_SLACK
    }

    /// A delay or a grace that starts in the future, started again now.
    fn rewound(&self, hold: &Hold) -> Option<Hold> {
        match &hold.stage {
            Stage::Kept {
                reason: reason @ (Reason::Delay | Reason::Grace),
                at,
            } if *at > self.time + CLOCK_SLACK => {
                let mut rewound = hold.clone();
                self.keep(&mut rewound, (hold.until - at).max(0), reason.clone());
                Some(rewound)
            }
            _ => None,
        }
    }

    fn leave_queue(&mut self, owner: Owner) {
        self.queue.retain(|waiter| waiter.owner != owner);
    }

    fn forget_expired(&mut self, owner: Owner) {
        self.expired.retain(|hold| hold.by.owner != owner);
    }
}

fn capacity(mode: Mode) -> usize {
    match mode {
        Mode::Exclusive => 1,
        Mode::Shared => usize::MAX,
        Mode::Counted { permits } => permits as usize,
    }
}
