//! The end of a claim: a hand-off to the next local waiter, or a release to send.

use std::time::Duration;

use super::RegistryState;
use super::arena::Id;
use super::records::{Entry, KeyQueue, Leaving, PendingRelease, Phase, Position, Unlocker, Waiter};
use crate::backend::{HAND_OFF_SLICE, Owner};
use crate::clock::Moment;
use crate::registry::answer::{Answer, Caller};
use crate::registry::status::ClaimStatus;
use crate::{Error, LossReason};

/// A short turn lasts so many round trips, of which a change of processes costs two, and at least so long.
const SHORT_TURN_ROUND_TRIPS: u32 = 4;
const SHORTEST_TURN: Duration = Duration::from_millis(5);

impl RegistryState {
    /// Takes a caller out of the queue, or ends its hold. `caller` hears when the store has confirmed that.
    pub fn leave(
        &mut self,
        status: &ClaimStatus,
        how: Leaving,
        caller: Option<Caller>,
        now: Moment,
    ) {
        let reason = match Position::of(status) {
            Position::Waiting(waiter) => {
                let queue = self.tables.waiters[waiter].queue;
                self.refuse(waiter, Error::Closed { key: None });
                return self.advance(queue, now);
            }
            Position::Nowhere => status.loss(now).unwrap_or(LossReason::Released),
            Position::Holding(entry) => match status.end(LossReason::Released, now) {
                Ok(()) => return self.give_up(entry, how, caller, now),
                Err(reason) => {
                    self.lose(entry, reason, now);
                    self.advance(self.tables.entries[entry].queue, now);
                    reason
                }
            },
        };
        if let Some(caller) = caller {
            self.effects
                .answer(caller, Error::lost(&status.key, reason));
        }
    }

    /// Forgets a hold without releasing it, so that another process can take its place.
    pub fn detach(
        &mut self,
        status: &ClaimStatus,
        now: Moment,
    ) -> Result<(Owner, Duration), Error> {
        let lost = |reason| Error::lost(&status.key, reason);
        let Position::Holding(entry) = Position::of(status) else {
            return Err(lost(status.loss(now).unwrap_or(LossReason::Released)));
        };
        let extension = &self.tables.entries[entry].hold_mut().extension;
        let min_hold = extension.as_ref().map_or(Moment::ZERO, |it| it.keep_until);
        if min_hold.max(status.delayed_until()) > now {
            let message = "it cannot be handed over during its minimum hold or a lock delay";
            return Err(Error::unsupported(&status.key, message));
        }
        status.end(LossReason::Released, now).map_err(lost)?;
        self.retire(entry, now);
        let record = &mut self.tables.entries[entry];
        record.in_store = false;
        let (owner, queue) = (Owner::new(self.client, record.serial), record.queue);
        let lease = record.terms.lease;
        self.advance(queue, now);
        Ok((owner, lease))
    }

    /// Passes a vacant grant to the first waiter, or else sends it back to the store.
    ///
    /// With nobody waiting it stays vacant until its release is sent, which lets a caller that comes
    /// straight back have it.
    pub(super) fn fill_vacancy(&mut self, queue: Id<KeyQueue>, now: Moment) {
        let Some(entry) = self.tables.queues[queue].vacant else {
            return;
        };
        if self.tables.queues[queue].waiters.first.is_none() {
            return self.post(entry);
        }
        match self.successor(entry, now) {
            Some(successor) => {
                self.tables.queues[queue].vacant = None;
                self.releasing -= 1;
                self.unpost(entry);
                self.hand_off(entry, successor, now);
            }
            None => self.retire(entry, now),
        }
    }

    /// Ends an entry for good. All that follows under its owner id is a release.
    pub(super) fn retire(&mut self, entry: Id<Entry>, now: Moment) {
        self.retire_at(entry, now, now);
    }

    /// As [`retire`](Self::retire), but the release is not sent before `send_at`.
    pub(super) fn retire_at(&mut self, entry: Id<Entry>, send_at: Moment, now: Moment) {
        let mut release = PendingRelease {
            holder: None,
            since: now,
            min_hold_until: Moment::ZERO,
            expected_until: Moment::ZERO,
            failed: false,
            unlocker: None,
        };
        let record = &mut self.tables.entries[entry];
        let queue = &mut self.tables.queues[record.queue];
        if queue.vacant.take_if(|vacant| *vacant == entry).is_none() {
            self.releasing += 1;
        }
        match &mut record.phase {
            Phase::Contending { .. } => self.stop_contending(entry),
            Phase::Granted(hold) => {
                let min_hold = hold.extension.take().filter(|it| it.is_binding);
                release.min_hold_until = min_hold.map_or(Moment::ZERO, |it| it.keep_until);
                release.expected_until = hold.deadline().at();
                release.holder = Some(hold.holder.clone());
                self.remove_holder(entry);
                self.leave_epoch(entry);
            }
            Phase::Retired(_) => unreachable!("an entry is retired once"),
        }
        self.tables.entries[entry].phase = Phase::Retired(release);
        if send_at > now {
            self.unpost(entry);
            self.set_entry_timer(entry, send_at);
        } else {
            self.set_entry_timer(entry, Moment::NEVER);
            self.post(entry);
        }
    }

    pub(super) fn stop_contending(&mut self, entry: Id<Entry>) {
        let entries = &mut self.tables.entries;
        entries[entry].due = false;
        let queue = &mut self.tables.queues[entries[entry].queue];
        entries.transfer(entry, &mut queue.contenders, &mut queue.quiet);
        queue.contender_count -= 1;
    }

    /// A holder has left while its hold was still valid.
    fn give_up(&mut self, entry: Id<Entry>, how: Leaving, caller: Option<Caller>, now: Moment) {
        let queue = self.tables.entries[entry].queue;
        let is_unwanted = caller.is_none() && self.tables.queues[queue].waiters.is_empty();
        let hold = self.tables.entries[entry].hold_mut();
        // After a longer hold, or one that had to wait, another process may well be waiting.
        let can_wait = is_unwanted && !hold.was_contended && now < hold.granted_at + HAND_OFF_SLICE;
        if let Some(successor) = self.successor(entry, now) {
            self.remove_holder(entry);
            self.hand_off(entry, successor, now);
            self.effects
                .answers
                .extend(caller.map(|caller| (caller, Answer::Yes)));
        } else if is_unwanted && self.may_come_back(entry, now) {
            self.remove_holder(entry);
            self.tables.queues[queue].vacant = Some(entry);
            self.releasing += 1;
        } else {
            self.retire(entry, now);
            if let (Phase::Retired(release), Some(caller)) =
                (&mut self.tables.entries[entry].phase, caller)
            {
                // A drain waits for a result as it does for the work that made it.
                self.working += usize::from(matches!(how, Leaving::Complete { .. }));
                let caller = Some(caller);
                release.unlocker = Some(Box::new(Unlocker { caller, how }));
            }
        }
        let send_at = self.send_at;
        self.advance(queue, now);
        if can_wait {
            self.send_at = send_at.min(self.company.wait_until(now));
        }
    }

    /// Whether a grant that nobody here waits for is kept for a caller that comes straight back.
    ///
    /// That caller goes ahead of all who have waited elsewhere. So unless there are none, its turn is short.
    fn may_come_back(&mut self, entry: Id<Entry>, now: Moment) -> bool {
        let short_turn = self.round_trip.unwrap_or_default() * SHORT_TURN_ROUND_TRIPS;
        let hold = self.tables.entries[entry].hold_mut();
        let has_time = hold.is_undisputed || now < hold.granted_at + short_turn.max(SHORTEST_TURN);
        has_time && self.can_hand_off(entry, now)
    }

    fn can_hand_off(&mut self, entry: Id<Entry>, now: Moment) -> bool {
        let hold = self.tables.entries[entry].hold_mut();
        let until = (hold.granted_at + HAND_OFF_SLICE).min(hold.valid_until);
        // `renew_now` means that the store is behind on this hold, or has cast doubt on it.
        hold.spare_fences > 0
            && !hold.renew_now
            && now < until.min(hold.holder.confirmed_until())
            && hold.holder.delayed_until() <= now
    }

    fn successor(&mut self, entry: Id<Entry>, now: Moment) -> Option<Id<Waiter>> {
        let Entry { queue, terms, .. } = &self.tables.entries[entry];
        let first = self.first_waiter_on(*queue, terms);
        first.filter(|_| self.can_hand_off(entry, now))
    }

    /// The successor keeps the owner id and the lease, and takes the next spare fence.
    fn hand_off(&mut self, entry: Id<Entry>, successor: Id<Waiter>, now: Moment) {
        let hold = self.tables.entries[entry].hold_mut();
        let fence = hold.holder.fence() + 1;
        hold.spare_fences -= 1;
        self.set_holder(entry, successor, fence, now);
    }
}
