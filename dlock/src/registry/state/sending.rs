//! Gathering whatever is due into batches.

use std::hash::BuildHasher;
use std::time::Duration;

use super::State;
use super::arena::Id;
use super::records::{Entry, Line, Phase, Wire};
use crate::backend::{Acquire, Batch, KeepAs, Owner, Release, Renewal};
use crate::clock::Moment;

/// A store that answers this soon spends most of that time on the batch itself, not on the network.
const NEARBY: Duration = Duration::from_micros(700);
/// So few keys are not worth two batches.
const LEAST_SHARE: usize = 4;

/// What the registry needs to make sense of a batch's replies.
pub(in crate::registry) struct Receipt {
    pub(super) sent: Moment,
    pub(super) lines: Vec<Id<Line>>,
    pub(super) releases: Vec<Id<Entry>>,
    pub(super) renewals: Vec<Id<Entry>>,
    pub(super) acquires: Vec<Id<Entry>>,
}

impl State {
    /// When the driver next has something to do, unless a reply comes first.
    pub fn next_work(&self) -> Moment {
        self.tables.timers.next().min(self.next_send())
    }

    /// Takes what is due, up to its [`share`](Self::share). An idle store is never kept waiting for more.
    pub fn next_batch(&mut self, now: Moment) -> Option<(Batch, Receipt)> {
        if self.next_send() > now {
            return None;
        }
        let share = self.share();
        let expected = self.tables.queued.len().min(share);
        let mut batch = Batch {
            releases: Vec::with_capacity(expected),
            renewals: Vec::new(),
            acquires: Vec::with_capacity(expected),
        };
        let mut receipt = Receipt {
            sent: now,
            lines: Vec::with_capacity(expected),
            releases: Vec::with_capacity(expected),
            renewals: Vec::new(),
            acquires: Vec::with_capacity(expected),
        };
        while batch.len() < self.profile.batch_size && receipt.lines.len() < share {
            let Some(line) = self.pop_queued() else { break };
            let before = batch.len();
            self.add_outbox(line, &mut batch, &mut receipt);
            self.add_contenders(line, &mut batch, &mut receipt);
            if batch.len() > before {
                self.tables.lines[line].wire = Wire::InFlight;
                receipt.lines.push(line);
            } else {
                self.tables.lines[line].wire = Wire::Idle;
                self.advance(line, now);
            }
        }
        if batch.is_empty() {
            return None;
        }
        self.batches_in_flight += 1;
        self.lines_in_flight += receipt.lines.len();
        self.last_sent = now;
        Some((batch, receipt))
    }

    /// Puts a granted or retired entry in its line's outbox.
    pub(super) fn post(&mut self, entry: Id<Entry>) {
        let record = &mut self.tables.entries[entry];
        if !std::mem::replace(&mut record.due, true) {
            let line = &mut self.tables.lines[record.line];
            (self.tables.entries).transfer(entry, &mut line.quiet, &mut line.outbox);
        }
    }

    pub(super) fn queue_to_send(&mut self, line: Id<Line>) {
        let entries = &self.tables.entries;
        let record = &mut self.tables.lines[line];
        if record.wire != Wire::Idle {
            return;
        }
        let is_due = |entry| entries[entry].due;
        if !record.outbox.is_empty() || entries.ids(&record.contenders).any(is_due) {
            record.wire = Wire::Queued;
            match record.urgent {
                true => self.tables.urgent.push_back(line),
                false => self.tables.queued.push_back(line),
            }
        }
    }

    /// Puts a line ahead of those that only acquire and release.
    pub(super) fn hurry(&mut self, line: Id<Line>) {
        let record = &mut self.tables.lines[line];
        let was_urgent = std::mem::replace(&mut record.urgent, true);
        if record.wire == Wire::Idle || (record.wire == Wire::Queued && !was_urgent) {
            record.wire = Wire::Queued;
            self.tables.urgent.push_back(line);
        }
    }

    pub(super) fn remove_entry(&mut self, entry: Id<Entry>) -> Entry {
        self.releasing -= 1;
        let hash = self.hasher.hash_one(self.tables.entries[entry].serial);
        if let Ok(slot) = (self.tables.by_serial).find_entry(hash, |&other| other == entry) {
            slot.remove();
        }
        let line = &mut self.tables.lines[self.tables.entries[entry].line];
        self.tables.entries.remove(&mut line.quiet, entry)
    }

    /// The most keys for the next batch. With all busy keys in one, the store and the callers would each
    /// wait for the other. So each has a part to work on, and a long way between them has a third.
    fn share(&self) -> usize {
        let busy = self.lines_due() + self.lines_in_flight;
        let parts = if self.round_trip < NEARBY { 2 } else { 3 };
        let share = busy.div_ceil(self.profile.batches_in_flight.min(parts));
        share.max(LEAST_SHARE).min(self.profile.batch_size)
    }

    fn next_send(&self) -> Moment {
        if self.lines_due() == 0 || self.batches_in_flight >= self.profile.batches_in_flight {
            return Moment::NEVER;
        }
        let quarters = if self.round_trip < NEARBY { 3 } else { 1 };
        let worth_a_batch = (self.lines_in_flight * quarters / 4).min(self.profile.batch_size / 2);
        match &self.outage {
            Some(outage) => outage.retry_at,
            // Far fewer than the store is working on, they gather for a moment or until it has answered.
            None if self.lines_due() < worth_a_batch => self.last_sent + NEARBY,
            None => Moment::ZERO,
        }
    }

    fn lines_due(&self) -> usize {
        self.tables.urgent.len() + self.tables.queued.len()
    }

    fn pop_queued(&mut self) -> Option<Id<Line>> {
        let tables = &mut self.tables;
        loop {
            let line = tables.urgent.pop_front();
            let line = line.or_else(|| tables.queued.pop_front())?;
            let record = tables.lines.get(line);
            if record.is_some_and(|record| record.wire == Wire::Queued) {
                return Some(line);
            }
        }
    }

    fn add_outbox(&mut self, line: Id<Line>, batch: &mut Batch, receipt: &mut Receipt) {
        let now = receipt.sent;
        if let Some(vacant) = self.tables.lines[line].vacant {
            self.retire(vacant, now);
        }
        while batch.len() < self.profile.batch_size {
            let record = &mut self.tables.lines[line];
            let Some(id) = record.outbox.first else {
                record.urgent = false;
                return;
            };
            (self.tables.entries).transfer(id, &mut record.outbox, &mut record.quiet);
            let entry = &mut self.tables.entries[id];
            entry.due = false;
            let owner = Owner::new(self.client, entry.serial);
            match &mut entry.phase {
                Phase::Granted(tenure) if tenure.renew_now => {
                    tenure.renew_now = false;
                    receipt.renewals.push(id);
                    batch.renewals.push(Renewal {
                        key: record.key.clone(),
                        owner,
                        terms: entry.terms.clone(),
                        keep: tenure.keep_until - now,
                    });
                }
                Phase::Retired(cleanup) if entry.in_store => {
                    receipt.releases.push(id);
                    batch.releases.push(Release {
                        key: record.key.clone(),
                        owner,
                        terms: entry.terms.clone(),
                        keep: cleanup.keep_until - now,
                        keep_as: KeepAs::MinHold,
                    });
                }
                Phase::Retired(_) => drop(self.remove_entry(id)),
                // It was vacant, and has a new holder.
                Phase::Granted(_) | Phase::Contending { .. } => {}
            }
        }
    }

    /// Follows [`add_outbox`](Self::add_outbox), so an acquire never overtakes a release of its key.
    fn add_contenders(&mut self, line: Id<Line>, batch: &mut Batch, receipt: &mut Receipt) {
        let record = &self.tables.lines[line];
        let first = record.waiters.first;
        let will_wait = first.is_some_and(|first| !self.tables.waiters[first].overdue);
        let mut next = record.contenders.first;
        while let Some(id) = next {
            next = self.tables.entries.next(id);
            let entry = &mut self.tables.entries[id];
            if let Phase::Contending { in_queue } = &mut entry.phase
                && entry.due
                && batch.len() < self.profile.batch_size
            {
                *in_queue |= will_wait;
                entry.due = false;
                entry.in_store = true;
                receipt.acquires.push(id);
                batch.acquires.push(Acquire {
                    key: record.key.clone(),
                    owner: Owner::new(self.client, entry.serial),
                    terms: entry.terms.clone(),
                    wait: *in_queue,
                });
            }
        }
    }
}
