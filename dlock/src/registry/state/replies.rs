//! Acting on the store's replies, and backing off when there are none.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};

use super::arena::Id;
use super::records::{Entry, KeyQueue, Leaving, Phase, Refusal, Sending};
use super::{Outage, PATIENCE, Receipt, RegistryState};
use crate::backend::{
    Acquired, Batch, DEFAULT_GRACE, REQUEST_TIMEOUT, Released, Renewed, Replies, StoreError,
    StoreErrorKind,
};
use crate::clock::Moment;
use crate::observe::{Notice, StoreNotice};
use crate::registry::answer::Answer;
use crate::{Error, LossReason};

/// How many grace periods in a row a try waits out.
const GRACE_PERIODS: u32 = 5;

impl RegistryState {
    /// The wait after so many failures in a row: from 5 ms, doubling, to at most 250 ms with its jitter.
    pub(super) fn backoff(&mut self, failures: u8) -> Duration {
        let delays = ExponentialBuilder::new()
            .with_min_delay(Duration::from_millis(5))
            .with_max_delay(Duration::from_millis(125))
            .with_jitter()
            .with_jitter_seed(self.new_owner().serial())
            .without_max_times();
        let index = usize::from(failures.clamp(1, 8)) - 1;
        delays.build().nth(index).unwrap_or_default()
    }

    /// Applies the outcome of a batch. `Ok` holds one reply for each operation.
    pub fn settle(
        &mut self,
        batch: &Batch,
        receipt: Receipt,
        outcome: Result<Replies, StoreError>,
        now: Moment,
    ) {
        self.batches_in_flight -= 1;
        self.queues_in_flight -= receipt.queues.len();
        self.last_settled = now;
        let sent = receipt.sent;
        self.payload.learn(batch, &outcome);
        let replies = self.track_outage(batch, outcome, sent, now);
        for (entry, reply) in receipt.releases.into_iter().zip(replies.releases) {
            self.on_released(entry, reply, now);
        }
        for (entry, reply) in receipt.renewals.into_iter().zip(replies.renewals) {
            self.on_renewed(entry, reply, sent, now);
        }
        let asked = receipt.acquires.into_iter().zip(&batch.acquires);
        for ((entry, acquire), reply) in asked.zip(replies.acquires) {
            let leaves_nothing = match reply {
                Ok(Acquired::Busy { .. }) => !acquire.wait,
                Ok(Acquired::Done(_) | Acquired::Gone) => true,
                _ => false,
            };
            if leaves_nothing {
                self.tables.entries[entry].in_store = false;
            }
            self.on_acquired(entry, reply, sent, now);
        }
        for queue in receipt.queues {
            let record = &mut self.tables.queues[queue];
            if record.sending == Sending::InFlight {
                record.sending = Sending::Idle;
                record.failures = 0;
            }
            self.advance(queue, now);
        }
    }

    /// While whole batches fail, the client backs off as one, however many keys it has.
    fn track_outage(
        &mut self,
        batch: &Batch,
        outcome: Result<Replies, StoreError>,
        sent: Moment,
        now: Moment,
    ) -> Replies {
        let earlier = self.outage.take();
        let error = match outcome {
            Ok(replies) => {
                self.round_trip = Some(now - sent);
                let recovered = earlier.map(|_| StoreNotice::Recovered);
                self.effects.store_notices.extend(recovered);
                return replies;
            }
            Err(error) => error,
        };
        self.effects.store_notices.push(StoreNotice::Failed {
            error: error.clone(),
            is_first: earlier.is_none(),
        });
        let failures = earlier
            .as_ref()
            .map_or(1, |it| it.failures.saturating_add(1));
        self.outage = Some(Outage {
            error: error.clone(),
            failures,
            retry_at: now + self.backoff(failures),
            first_failed_at: earlier.as_ref().map_or(now, |it| it.first_failed_at),
            failed_at: now,
            is_lasting: earlier.is_some_and(|it| it.is_lasting || sent >= it.first_failed_at),
        });
        Replies {
            releases: vec![Err(error.clone()); batch.releases.len()],
            renewals: vec![Err(error.clone()); batch.renewals.len()],
            acquires: vec![Err(error); batch.acquires.len()],
        }
    }

    fn on_released(&mut self, entry: Id<Entry>, reply: Result<Released, StoreError>, now: Moment) {
        let record = &mut self.tables.entries[entry];
        let queue = record.queue;
        let key = &self.tables.queues[queue].key;
        let Phase::Retired(release) = &mut record.phase else {
            unreachable!("only a retired entry is released");
        };
        let how = release.unlocker.as_ref().map(|unlocker| &unlocker.how);
        let has_value = matches!(how, Some(Leaving::Complete { .. }));
        let caller = release
            .unlocker
            .as_mut()
            .map(|unlocker| &mut unlocker.caller);
        let error = match reply {
            Err(error) => error,
            Ok(released) => {
                // After a failure, the earlier attempt may be what removed the entry. A value would show that.
                let is_surprise = has_value || (!release.failed && now < release.expected_until);
                let answer = match released == Released::Absent && is_surprise {
                    true => Error::lost(key, LossReason::Removed).into(),
                    false => Answer::Yes,
                };
                if let Some(caller) = caller.and_then(Option::take) {
                    self.working -= usize::from(has_value);
                    self.effects.answer(caller, answer);
                }
                self.remove_entry(entry);
                return;
            }
        };

        let transient = error.kind() == StoreErrorKind::Unavailable;
        let lifetime = record.terms.lease.max(record.terms.min_hold) + REQUEST_TIMEOUT;
        let expired = self.profile.entries_expire && now >= release.since + lifetime;
        let failed_before = std::mem::replace(&mut release.failed, true);
        if let Some(holder) = release.holder.clone().filter(|_| !failed_before) {
            self.effects
                .notices
                .push((holder, Notice::ReleaseFailed(error.clone())));
        }
        // A result is worth waiting for as long as it could still be stored.
        let is_out_of_patience = match has_value {
            true => now >= release.expected_until,
            false => failed_before && now >= release.since + PATIENCE,
        };
        if let Some(caller) = caller.and_then(|it| it.take_if(|_| is_out_of_patience || !transient))
        {
            self.working -= usize::from(has_value);
            let error = match has_value && transient {
                true => Error::lost(key, LossReason::Expired),
                false => Error::from_store(Some(key), error),
            };
            self.effects.answer(caller, error);
        }
        // A store that refuses both an acquire and its release has stored neither.
        if expired || !(transient || release.holder.is_some()) {
            self.remove_entry(entry);
        } else {
            self.post(entry);
            self.back_off(queue, now);
        }
    }

    fn on_renewed(
        &mut self,
        entry: Id<Entry>,
        reply: Result<Renewed, StoreError>,
        sent: Moment,
        now: Moment,
    ) {
        let record = &mut self.tables.entries[entry];
        let Phase::Granted(hold) = &mut record.phase else {
            return;
        };
        // Unless another renewal is due, this one carried what the holder asked for.
        let extension = hold.extension.as_mut().filter(|_| !hold.renew_now);
        let caller = extension.and_then(|extension| extension.caller.take());
        let (queue, holder) = (record.queue, hold.holder.clone());
        let answer = match reply {
            Ok(Renewed::Held {
                valid_for,
                confirmation,
            }) => {
                self.confirm_hold(entry, confirmation, sent, now);
                self.prolong(entry, valid_for, sent, now);
                Answer::Yes
            }
            Ok(Renewed::Gone) => {
                self.lose(entry, LossReason::Removed, now);
                Error::lost(&holder.key, LossReason::Removed).into()
            }
            Err(error) => {
                self.back_off(queue, now);
                self.renew(entry);
                Error::from_store(Some(&holder.key), error).into()
            }
        };
        self.effects
            .answers
            .extend(caller.map(|caller| (caller, answer)));
    }

    fn on_acquired(
        &mut self,
        entry: Id<Entry>,
        reply: Result<Acquired, StoreError>,
        sent: Moment,
        now: Moment,
    ) {
        let record = &self.tables.entries[entry];
        let queue = record.queue;
        if !matches!(record.phase, Phase::Contending { .. }) {
            return;
        }
        let error = match reply {
            Ok(Acquired::Granted(grant)) if self.accept(entry, grant, sent, now) => return,
            Ok(Acquired::Granted(_)) => {
                StoreError::unavailable("the store took longer to answer than the lease lasts")
            }
            Ok(Acquired::Busy {
                holder,
                retry_in,
                free_in,
            }) => {
                let record = &mut self.tables.queues[queue];
                if let (None, Some(first)) = (&record.refusal, record.waiters.first) {
                    let waiter = &self.tables.waiters[first];
                    let notice = (!waiter.overdue)
                        .then(|| (waiter.status.clone(), Notice::Waiting(holder.clone())));
                    self.effects.notices.extend(notice);
                }
                let (asked_at, free_at) = (sent, free_in.map(|span| now + span));
                record.refusal = Some(Box::new(Refusal::Busy {
                    holder,
                    asked_at,
                    free_at,
                }));
                return self.set_entry_timer(entry, now + retry_in);
            }
            Ok(Acquired::InGrace { retry_in }) => {
                let refusal = &mut self.tables.queues[queue].refusal;
                if !matches!(refusal.as_deref(), Some(Refusal::InGrace { .. })) {
                    let give_up_at = now + retry_in.max(DEFAULT_GRACE) * GRACE_PERIODS;
                    *refusal = Some(Box::new(Refusal::InGrace { give_up_at }));
                }
                return self.set_entry_timer(entry, now + retry_in);
            }
            Ok(Acquired::Done(value)) => {
                self.retire(entry, now);
                return self.share_value(queue, &value, sent);
            }
            Ok(Acquired::Gone) => {
                let terms = self.tables.entries[entry].terms.clone();
                self.retire(entry, now);
                while let Some(first) = self.first_waiter_on(queue, &terms) {
                    let error = Error::lost(&self.tables.queues[queue].key, LossReason::Removed);
                    self.refuse(first, error);
                }
                return;
            }
            Err(error) => error,
        };
        if error.kind() == StoreErrorKind::Unavailable {
            self.tables.entries[entry].due = true;
            self.tables.queues[queue].refusal = Some(Box::new(Refusal::Failed(error)));
            self.back_off(queue, now);
        } else {
            let terms = self.tables.entries[entry].terms.clone();
            self.retire(entry, now);
            self.refuse_terms(queue, &terms, &error);
        }
    }

    /// Holds back a queue after a failure. Its failed entry stays, so the queue outlives the timer.
    fn back_off(&mut self, queue: Id<KeyQueue>, now: Moment) {
        let record = &mut self.tables.queues[queue];
        if record.sending == Sending::InFlight {
            record.sending = Sending::BackingOff;
            record.failures = record.failures.saturating_add(1);
            let failures = record.failures;
            let at = now + self.backoff(failures);
            self.set_retry_timer(queue, at);
        }
    }
}
