//! Confirming that the store has forgotten nothing.
//!
//! Each grant names the store's epoch. While any hold is from an epoch, one request confirms that epoch,
//! four times in each grace period, and so confirms all of those holds. A hold that nothing has confirmed
//! for a grace period is in doubt.

use std::sync::Arc;
use std::time::Duration;

use super::arena::{Arena, Id, List, WeakId};
use super::records::{Entry, EpochRecord, Phase, Position};
use super::{RegistryState, trusted_until};
use crate::backend::{Confirmation, Epoch, StoreError};
use crate::clock::Moment;
use crate::observe::StoreNotice;
use crate::registry::status::ClaimStatus;

/// The shortest pause between two checks of one epoch, however little a confirmation is worth.
const LEAST_PAUSE: Duration = Duration::from_millis(20);

#[derive(Default)]
pub(super) struct Epochs {
    records: Arena<EpochRecord>,
    all: List<EpochRecord>,
    /// How many holds were last reported to be in doubt.
    in_doubt: usize,
}

/// A request to confirm an epoch.
pub(in crate::registry) struct EpochCheck {
    pub epoch: Epoch,
    record: WeakId<EpochRecord>,
    sent: Moment,
}

impl Epochs {
    fn in_use(&self) -> impl Iterator<Item = (Id<EpochRecord>, &EpochRecord)> {
        let all = self
            .records
            .ids(&self.all)
            .map(|id| (id, &self.records[id]));
        all.filter(|(_, record)| record.holds > 0)
    }

    pub fn next_check(&self) -> Moment {
        let idle = self.in_use().filter(|(_, record)| !record.is_being_checked);
        let times = idle.map(|(_, record)| record.next_check);
        times.min().unwrap_or(Moment::NEVER)
    }

    /// When the number of holds in doubt may next change.
    pub fn next_lapse(&self) -> Moment {
        let confirmed = self.in_use().filter(|(_, record)| !record.has_lapsed);
        let times = confirmed.map(|(_, record)| record.confirmed_until);
        times.min().unwrap_or(Moment::NEVER)
    }

    fn find(&self, epoch: Epoch) -> Option<Id<EpochRecord>> {
        let mut all = self.records.ids(&self.all);
        all.find(|&id| self.records[id].epoch == epoch)
    }

    /// A record outlives its last hold until its shard has another epoch, so a busy client makes none.
    fn add(&mut self, epoch: Epoch) -> Id<EpochRecord> {
        let is_over =
            |&id: &_| self.records[id].holds == 0 && self.records[id].epoch.shard == epoch.shard;
        let over: Vec<_> = self.records.ids(&self.all).filter(is_over).collect();
        for id in over {
            self.records.remove(&mut self.all, id);
        }
        let record = EpochRecord {
            epoch,
            holds: 0,
            confirmed_until: Moment::ZERO,
            next_check: Moment::ZERO,
            is_being_checked: false,
            failures: 0,
            has_lapsed: false,
            paused: Vec::new(),
        };
        self.records.push(&mut self.all, record)
    }
}

impl RegistryState {
    /// Until when a hold is confirmed. If that is not after `now`, its holder is told of the next confirmation.
    pub fn confirmed_until(&mut self, status: &Arc<ClaimStatus>, now: Moment) -> Moment {
        let Position::Holding(entry) = Position::of(status) else {
            return Moment::ZERO;
        };
        let hold = self.tables.entries[entry].hold_mut();
        if let Some(epoch) = hold.epoch {
            let record = &mut self.epochs.records[epoch];
            status.confirm_until(record.confirmed_until);
            if status.confirmed_until() <= now && !std::mem::replace(&mut hold.is_paused, true) {
                record.paused.push(status.clone());
            }
        }
        status.confirmed_until()
    }

    pub fn next_epoch_check(&mut self, now: Moment) -> Option<EpochCheck> {
        let is_due = |record: &EpochRecord| !record.is_being_checked && record.next_check <= now;
        let (id, _) = self.epochs.in_use().find(|(_, record)| is_due(record))?;
        self.epochs.records[id].is_being_checked = true;
        Some(EpochCheck {
            epoch: self.epochs.records[id].epoch,
            record: self.epochs.records.downgrade(id),
            sent: now,
        })
    }

    pub fn settle_epoch_check(
        &mut self,
        check: EpochCheck,
        outcome: Result<Confirmation, StoreError>,
        now: Moment,
    ) {
        let Some(id) = self.epochs.records.upgrade(check.record) else {
            return;
        };
        let failures = self.epochs.records[id].failures.saturating_add(1);
        let pause = match &outcome {
            Ok(confirmation) if confirmation.epoch == check.epoch => LEAST_PAUSE,
            Ok(confirmation) => LEAST_PAUSE.max(confirmation.valid_for / 4),
            Err(_) => self.backoff(failures),
        };
        let record = &mut self.epochs.records[id];
        record.is_being_checked = false;
        record.failures = if outcome.is_ok() { 0 } else { failures };
        record.next_check = record.next_check.max(now + pause);
        match outcome {
            Ok(confirmation) if confirmation.epoch == check.epoch => {
                self.confirm_epoch(id, confirmation, check.sent, now);
            }
            Ok(_) => self.renew_holds_of(id, now),
            Err(error) => {
                let is_first = failures == 1 && self.outage.is_none();
                (self.effects.store_notices).push(StoreNotice::Failed { error, is_first });
            }
        }
    }

    /// Applies the confirmation that came with a hold's grant or renewal.
    pub(super) fn confirm_hold(
        &mut self,
        entry: Id<Entry>,
        confirmation: Option<Confirmation>,
        sent: Moment,
        now: Moment,
    ) {
        self.leave_epoch(entry);
        let mut until = Moment::NEVER;
        if let Some(confirmation) = confirmation {
            let known = self.epochs.find(confirmation.epoch);
            let id = known.unwrap_or_else(|| self.epochs.add(confirmation.epoch));
            self.confirm_epoch(id, confirmation, sent, now);
            self.epochs.records[id].holds += 1;
            self.tables.entries[entry].hold_mut().epoch = Some(id);
            until = self.epochs.records[id].confirmed_until;
        }
        let hold = self.tables.entries[entry].hold_mut();
        hold.holder.confirm_until(until);
        if std::mem::take(&mut hold.is_paused) {
            self.effects.changed.push(hold.holder.clone());
        }
    }

    pub(super) fn leave_epoch(&mut self, entry: Id<Entry>) {
        if let Some(id) = self.tables.entries[entry].hold_mut().epoch.take() {
            let record = &mut self.epochs.records[id];
            record.holds -= 1;
            if record.holds == 0 {
                record.paused.clear();
                self.count_doubt();
            }
        }
    }

    pub(super) fn note_lapsed_epochs(&mut self, now: Moment) {
        while self.epochs.next_lapse() <= now {
            let lapses = |record: &EpochRecord| !record.has_lapsed && record.confirmed_until <= now;
            let lapsed = self.epochs.in_use().find(|(_, record)| lapses(record));
            let (id, _) = lapsed.expect("one has lapsed");
            self.epochs.records[id].has_lapsed = true;
            self.count_doubt();
        }
    }

    fn confirm_epoch(
        &mut self,
        id: Id<EpochRecord>,
        confirmation: Confirmation,
        sent: Moment,
        now: Moment,
    ) {
        let record = &mut self.epochs.records[id];
        let until = trusted_until(sent, confirmation.valid_for);
        if until <= record.confirmed_until {
            return;
        }
        record.confirmed_until = until;
        record.next_check = (sent + confirmation.valid_for / 4).max(now + LEAST_PAUSE);
        if until <= now {
            return;
        }
        for holder in record.paused.drain(..) {
            if let Position::Holding(entry) = Position::of(&holder) {
                self.tables.entries[entry].hold_mut().is_paused = false;
                self.effects.changed.push(holder);
            }
        }
        if std::mem::take(&mut record.has_lapsed) {
            self.count_doubt();
        }
    }

    /// The store may have forgotten these holds. A renewal finds out, and moves each to the new epoch.
    fn renew_holds_of(&mut self, epoch: Id<EpochRecord>, now: Moment) {
        for queue in self.queue_ids() {
            for entry in self.entry_ids(queue) {
                if matches!(&self.tables.entries[entry].phase, Phase::Granted(hold) if hold.epoch == Some(epoch))
                {
                    self.renew(entry);
                }
            }
            self.advance(queue, now);
        }
    }

    fn count_doubt(&mut self) {
        let lapsed = self.epochs.in_use().filter(|(_, record)| record.has_lapsed);
        let after = lapsed.map(|(_, record)| record.holds).sum();
        let before = std::mem::replace(&mut self.epochs.in_doubt, after);
        if before != after {
            (self.effects.store_notices).push(StoreNotice::Doubt { before, after });
        }
    }
}
