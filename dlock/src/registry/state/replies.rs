//! Acting on the store's replies, and backing off when there are none.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};

use super::arena::Id;
use super::records::{Entry, Line, Phase, Verdict, Wire};
use super::timers::Timer;
use super::{Outage, PATIENCE, Receipt, State};
use crate::backend::{
    Acquired, Batch, REQUEST_TIMEOUT, Released, Renewed, Replies, StoreError, StoreErrorKind,
};
use crate::clock::Moment;
use crate::observe::Notice;
use crate::{Error, LossReason};

/// The wait after so many failures in a row: from 5 ms, doubling, to at most 250 ms with its jitter.
fn backoff(failures: u8) -> Duration {
    let delays = ExponentialBuilder::new()
        .with_min_delay(Duration::from_millis(5))
        .with_max_delay(Duration::from_millis(125))
        .with_jitter()
        .without_max_times();
    let index = usize::from(failures.clamp(1, 8)) - 1;
    delays.build().nth(index).unwrap_or_default()
}

impl State {
    pub fn in_outage(&self) -> bool {
        self.outage.is_some()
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
        self.lines_in_flight -= receipt.lines.len();
        let replies = self.track_outage(batch, outcome, now);
        let sent = receipt.sent;
        self.round_trip = now - sent;
        for (entry, reply) in receipt.releases.into_iter().zip(replies.releases) {
            self.on_released(entry, reply, now);
        }
        for (entry, reply) in receipt.renewals.into_iter().zip(replies.renewals) {
            self.on_renewed(entry, reply, sent, now);
        }
        let asked = receipt.acquires.into_iter().zip(&batch.acquires);
        for ((entry, acquire), reply) in asked.zip(replies.acquires) {
            if !acquire.wait && matches!(reply, Ok(Acquired::Busy { .. })) {
                self.tables.entries[entry].in_store = false;
            }
            self.on_acquired(entry, reply, sent, now);
        }
        for line in receipt.lines {
            let record = &mut self.tables.lines[line];
            if record.wire == Wire::InFlight {
                record.wire = Wire::Idle;
                record.failures = 0;
            }
            self.advance(line, now);
        }
    }

    /// While whole batches fail, the client backs off as one, however many keys it has.
    fn track_outage(
        &mut self,
        batch: &Batch,
        outcome: Result<Replies, StoreError>,
        now: Moment,
    ) -> Replies {
        let earlier = self.outage.take().map_or(0, |outage| outage.failures);
        outcome.unwrap_or_else(|error| {
            let failures = earlier.saturating_add(1);
            self.outage = Some(Outage {
                error: error.clone(),
                failures,
                retry_at: now + backoff(failures),
            });
            Replies {
                releases: vec![Err(error.clone()); batch.releases.len()],
                renewals: vec![Err(error.clone()); batch.renewals.len()],
                acquires: vec![Err(error); batch.acquires.len()],
            }
        })
    }

    fn on_released(&mut self, entry: Id<Entry>, reply: Result<Released, StoreError>, now: Moment) {
        let record = &mut self.tables.entries[entry];
        let line = record.line;
        let key = &self.tables.lines[line].key;
        let Phase::Retired(cleanup) = &mut record.phase else {
            unreachable!("only a retired entry is released");
        };
        let error = match reply {
            Err(error) => error,
            Ok(released) => {
                // After a failure, the earlier attempt may be what removed the entry.
                let was_taken =
                    released == Released::Absent && !cleanup.failed && now < cleanup.expected_until;
                if let Some(unlocker) = cleanup.unlocker.take() {
                    let lost = was_taken.then(|| Error::lost(key, LossReason::Removed));
                    let outcome = lost.map_or(Ok(()), Err);
                    self.effects.answer(*unlocker, outcome);
                }
                self.remove_entry(entry);
                return;
            }
        };

        let transient = error.kind() == StoreErrorKind::Unavailable;
        let lifetime = record.terms.lease.max(record.terms.min_hold) + REQUEST_TIMEOUT;
        let expired = self.profile.entries_expire && now >= cleanup.since + lifetime;
        if !std::mem::replace(&mut cleanup.failed, true)
            && let Some(holder) = cleanup.holder.take()
        {
            let notice = Notice::CleanupFailed(error.clone());
            self.effects.notices.push((holder, notice));
        }
        let out_of_patience = !transient || now >= cleanup.since + PATIENCE;
        if let Some(unlocker) = cleanup.unlocker.take_if(|_| out_of_patience) {
            let outcome = Err(Error::from_store(Some(key), error));
            self.effects.answer(*unlocker, outcome);
        }
        // A store that refuses both an acquire and its release has stored neither.
        if expired || !(transient || cleanup.was_granted) {
            self.remove_entry(entry);
        } else {
            self.post(entry);
            self.rest(line, now);
        }
    }

    fn on_renewed(
        &mut self,
        entry: Id<Entry>,
        reply: Result<Renewed, StoreError>,
        sent: Moment,
        now: Moment,
    ) {
        let record = &self.tables.entries[entry];
        if !matches!(record.phase, Phase::Granted(_)) {
            return;
        }
        match reply {
            Ok(Renewed::Held { valid_for, .. }) => self.extend(entry, valid_for, sent, now),
            Ok(Renewed::Gone) => self.lose(entry, LossReason::Removed, now),
            Err(_) => {
                self.rest(record.line, now);
                self.renew(entry);
            }
        }
    }

    fn on_acquired(
        &mut self,
        entry: Id<Entry>,
        reply: Result<Acquired, StoreError>,
        sent: Moment,
        now: Moment,
    ) {
        let record = &self.tables.entries[entry];
        let line = record.line;
        if !matches!(record.phase, Phase::Contending { .. }) {
            return;
        }
        let error = match reply {
            Ok(Acquired::Granted(grant)) if self.accept(entry, grant, sent, now) => return,
            Ok(Acquired::Granted(_)) => {
                StoreError::unavailable("the store took longer to answer than the lease lasts")
            }
            Ok(Acquired::Busy {
                holder, retry_in, ..
            }) => {
                let record = &mut self.tables.lines[line];
                if let (None, Some(first)) = (&record.verdict, record.waiters.first) {
                    let waiter = &self.tables.waiters[first];
                    let notice = (!waiter.overdue)
                        .then(|| (waiter.status.clone(), Notice::Waiting(holder.clone())));
                    self.effects.notices.extend(notice);
                }
                let asked_at = sent;
                record.verdict = Some(Box::new(Verdict::Busy { holder, asked_at }));
                return self.set_entry_timer(entry, now + retry_in);
            }
            Ok(Acquired::InGrace { retry_in }) => {
                return self.set_entry_timer(entry, now + retry_in);
            }
            Ok(Acquired::Done(_) | Acquired::Gone) => {
                StoreError::unavailable("the store's reply does not match the request")
            }
            Err(error) => error,
        };
        if error.kind() == StoreErrorKind::Unavailable {
            self.tables.entries[entry].due = true;
            self.tables.lines[line].verdict = Some(Box::new(Verdict::Failed(error)));
            self.rest(line, now);
        } else {
            let terms = self.tables.entries[entry].terms.clone();
            self.retire(entry, now);
            self.refuse_terms(line, &terms, &error);
        }
    }

    /// Holds back a line after a failure. Its failed entry stays, so the line outlives the timer.
    fn rest(&mut self, line: Id<Line>, now: Moment) {
        let record = &mut self.tables.lines[line];
        if record.wire == Wire::InFlight {
            record.wire = Wire::Resting;
            record.failures = record.failures.saturating_add(1);
            let at = now + backoff(record.failures);
            self.tables.timers.set(Timer::Rested(line), at);
        }
    }
}
