//! The life of a grant: its holder, its limits, renewal and loss.

use std::time::Duration;

use super::arena::Id;
use super::records::{Entry, Extension, Hold, Phase, Position, Waiter};
use super::{RegistryState, trusted_until};
use crate::backend::Grant;
use crate::clock::Moment;
use crate::observe::Notice;
use crate::registry::answer::{Answer, Caller};
use crate::registry::status::{ClaimStatus, Deadline};
use crate::{Error, LossReason};

/// How long a release after `max_hold` waits for the body to be dropped, from which the lock delay counts.
const DROP_WAIT: Duration = Duration::from_millis(250);

impl RegistryState {
    /// Gives a contender's grant to the first waiter, and says whether it came in time to be of use.
    pub(super) fn accept(
        &mut self,
        entry: Id<Entry>,
        grant: Grant,
        sent: Moment,
        now: Moment,
    ) -> bool {
        let Entry { queue, terms, .. } = &self.tables.entries[entry];
        let queue = *queue;
        let Some(waiter) = self.first_waiter_on(queue, terms) else {
            self.retire(entry, now);
            return true;
        };
        let passes_on = terms.passes_on();
        let mut valid_until = trusted_until(sent, grant.valid_for);
        let fixed_end = trusted_until(sent, terms.lease);
        if !terms.renew {
            valid_until = valid_until.min(fixed_end);
        }
        if valid_until <= now {
            return false;
        }
        let record = &mut self.tables.queues[queue];
        let was_contended = record.refusal.take().is_some();
        let is_undisputed = std::mem::replace(&mut record.has_had_turn, true) && !was_contended;
        let hold = Hold {
            holder: self.tables.waiters[waiter].status.clone(),
            is_held: false,
            valid_until,
            lease_limit: if terms.renew {
                Moment::NEVER
            } else {
                fixed_end
            },
            limit: Deadline::NEVER,
            renew_at: self.renewal_time(sent, grant.valid_for, terms.lease),
            renew_now: false,
            extension: None,
            spare_fences: if passes_on { grant.spare_fences } else { 0 },
            granted_at: now,
            was_contended,
            is_undisputed,
            epoch: None,
            is_paused: false,
        };
        self.stop_contending(entry);
        self.tables.entries[entry].phase = Phase::Granted(hold);
        self.confirm_hold(entry, grant.confirmation, sent, now);
        self.set_holder(entry, waiter, grant.fence, now);
        true
    }

    /// Replaces the limit that a hold got with its grant, now that its caller has all of its keys.
    pub fn set_limit(&mut self, status: &ClaimStatus, limit: Deadline, now: Moment) {
        if let Position::Holding(entry) = Position::of(status) {
            self.tables.entries[entry].hold_mut().limit = limit;
            self.update_deadline(entry, now);
            self.advance(self.tables.entries[entry].queue, now);
        }
    }

    /// Renews a hold now, to last until `keep_until` at least. `caller` hears of the first reply or failure.
    pub fn extend(
        &mut self,
        status: &ClaimStatus,
        keep_until: Moment,
        caller: Caller,
        now: Moment,
    ) {
        let Position::Holding(entry) = Position::of(status) else {
            let reason = status.loss(now).unwrap_or(LossReason::Released);
            return self
                .effects
                .answer(caller, Error::lost(&status.key, reason));
        };
        let hold = self.tables.entries[entry].hold_mut();
        let earlier = hold.extension.take();
        hold.extension = Some(Box::new(Extension {
            keep_until: keep_until.max(earlier.as_ref().map_or(Moment::ZERO, |it| it.keep_until)),
            is_binding: earlier.is_some_and(|it| it.is_binding),
            caller: Some(caller),
        }));
        self.renew(entry);
        self.advance(self.tables.entries[entry].queue, now);
    }

    pub fn start_min_hold(&mut self, status: &ClaimStatus) {
        if let Position::Holding(entry) = Position::of(status)
            && let Some(extension) = &mut self.tables.entries[entry].hold_mut().extension
        {
            extension.is_binding = true;
        }
    }

    /// Applies a renewal that the store has confirmed.
    pub(super) fn prolong(
        &mut self,
        entry: Id<Entry>,
        valid_for: Duration,
        sent: Moment,
        now: Moment,
    ) {
        let renew_at = self.renewal_time(sent, valid_for, self.tables.entries[entry].terms.lease);
        let hold = self.tables.entries[entry].hold_mut();
        if hold.deadline().at() > now {
            let valid_until = trusted_until(sent, valid_for).min(hold.lease_limit);
            hold.valid_until = hold.valid_until.max(valid_until);
            hold.renew_at = renew_at;
        }
        self.update_deadline(entry, now);
    }

    /// A hold's timer fires when it should be renewed, and again when it runs out.
    pub(super) fn on_hold_timer(&mut self, entry: Id<Entry>, now: Moment) {
        let hold = self.tables.entries[entry].hold_mut();
        if hold.renew_at <= now {
            hold.renew_at = Moment::NEVER;
            if hold.valid_until < hold.lease_limit {
                self.renew(entry);
            }
        }
        self.update_deadline(entry, now);
    }

    pub(super) fn renew(&mut self, entry: Id<Entry>) {
        self.tables.entries[entry].hold_mut().renew_now = true;
        self.post(entry);
        self.hurry(self.tables.entries[entry].queue);
    }

    /// Ends a grant against its holder's will. A deadline that has already passed overrides `reason`.
    pub(super) fn lose(&mut self, entry: Id<Entry>, reason: LossReason, now: Moment) {
        let hold = self.tables.entries[entry].hold_mut();
        let Some(holder) = hold.current_holder().cloned() else {
            return self.retire(entry, now);
        };
        let reason = holder.end(reason, now).err().unwrap_or(reason);
        let (delay, lease_left) = (holder.body_delay(), hold.valid_until - now);
        if let Some(caller) = hold.extension.as_mut().and_then(|it| it.caller.take()) {
            self.effects
                .answer(caller, Error::lost(&holder.key, reason));
        }
        self.effects
            .notices
            .push((holder.clone(), Notice::Lost(reason)));
        self.effects.changed.push(holder.clone());
        // A body is about to be interrupted, and the release may be sent before it is.
        let interrupts = !delay.is_zero() && reason != LossReason::Removed;
        if interrupts && holder.delay_until(now + delay) {
            self.effects.notices.push((holder, Notice::Delayed));
        }
        let wait = match reason {
            LossReason::MaxHold => DROP_WAIT.min(delay / 2).min(lease_left / 2),
            _ => Duration::ZERO,
        };
        self.retire_at(entry, now + wait, now);
    }

    /// Makes the first waiter the holder of a grant.
    pub(super) fn set_holder(
        &mut self,
        entry: Id<Entry>,
        waiter: Id<Waiter>,
        fence: u64,
        now: Moment,
    ) {
        let limit = self.tables.waiters[waiter].unclaimed_limit;
        let status = self.answer(waiter, Answer::Yes);
        let record = &mut self.tables.entries[entry];
        let queue = &mut self.tables.queues[record.queue];
        queue.holders += 1;
        queue.held_as = status.mode;
        self.working += usize::from(record.terms.value.is_none());
        Position::Holding(entry).assign(&status);
        let hold = record.hold_mut();
        hold.limit = limit.map_or(Deadline::NEVER, |limit| limit.from(now));
        status.confirm_until(hold.holder.confirmed_until());
        status.grant(fence, hold.deadline());
        (hold.holder, hold.is_held, hold.is_paused) = (status, true, false);
        let timer = hold.next_timer();
        self.set_entry_timer(entry, timer);
    }

    pub(super) fn remove_holder(&mut self, entry: Id<Entry>) {
        let record = &mut self.tables.entries[entry];
        let (queue, is_leader) = (record.queue, record.terms.value.is_some());
        let hold = record.hold_mut();
        if std::mem::take(&mut hold.is_held) {
            Position::Nowhere.assign(&hold.holder);
            self.working -= usize::from(!is_leader);
            self.tables.queues[queue].holders -= 1;
            // A writer that queued in the store behind these readers need not wait to be told.
            if self.tables.queues[queue].holders == 0 {
                self.ask_again(queue);
            }
        }
    }

    /// A third of the way. If the store vouches for less than the lease it is sooner, to leave two thirds of
    /// the lease for an outage. It is rounded down so that holds taken about the same time share a batch.
    fn renewal_time(&self, sent: Moment, valid_for: Duration, lease: Duration) -> Moment {
        let shortfall = lease.saturating_sub(valid_for);
        let usual = valid_for.max(lease) / 3;
        let pause = usual.saturating_sub(shortfall).max(valid_for / 8);
        let grain = (Moment::ZERO + valid_for / 64).0.max(1);
        let due = (sent + pause).0;
        Moment(due - (due - self.started.0) % grain)
    }

    /// Tells a hold's holder and its timer of a new deadline, or ends the hold if that has passed.
    fn update_deadline(&mut self, entry: Id<Entry>, now: Moment) {
        let hold = self.tables.entries[entry].hold_mut();
        let (deadline, timer) = (hold.deadline(), hold.next_timer());
        let moved = match hold.current_holder() {
            Some(holder) => holder.move_deadline(deadline, now),
            None => Ok(()),
        };
        match moved {
            Ok(()) if deadline.at() > now => self.set_entry_timer(entry, timer),
            Ok(()) => self.lose(entry, deadline.reason(), now),
            Err(reason) => self.lose(entry, reason, now),
        }
    }
}
