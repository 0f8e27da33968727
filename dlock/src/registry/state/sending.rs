//! Gathering whatever is due into batches.

use std::hash::BuildHasher;
use std::time::Duration;

use super::RegistryState;
use super::arena::Id;
use super::payload::FULL_BATCH_BYTES;
use super::records::{Entry, KeyQueue, Leaving, PendingRelease, Phase, Sending};
use crate::backend::{Acquire, Batch, KeepAs, Owner, Release, Renewal};
use crate::clock::Moment;

/// A store that answers this soon spends most of that time on the batch itself, not on the network.
const NEARBY: Duration = Duration::from_micros(700);
/// So few keys are not worth two batches, nor worth waiting behind.
const LEAST_SHARE: usize = 8;

/// What the registry needs to make sense of a batch's replies.
pub(in crate::registry) struct Receipt {
    pub sent: Moment,
    pub(super) queues: Vec<Id<KeyQueue>>,
    pub(super) releases: Vec<Id<Entry>>,
    pub(super) renewals: Vec<Id<Entry>>,
    pub(super) acquires: Vec<Id<Entry>>,
}

impl RegistryState {
    /// When the driver next has something to do, unless a reply comes first.
    pub fn next_work(&self) -> Moment {
        if self.is_drained() {
            return Moment::ZERO;
        }
        self.next_timer()
            .min(self.next_send())
            .min(self.epochs.next_check())
    }

    /// Whether a request is under way, or something is overdue.
    pub fn is_busy(&self, now: Moment) -> bool {
        self.batches_in_flight > 0 || self.next_work() <= now
    }

    /// Since when requests have been under way with nothing sent or answered.
    pub fn waiting_since(&self) -> Moment {
        match self.batches_in_flight {
            0 => Moment::NEVER,
            _ => self.last_sent.max(self.last_settled),
        }
    }

    /// Takes what is due, up to its [`share`](Self::share). An idle store is never kept waiting for more.
    pub fn next_batch(&mut self, now: Moment) -> Option<(Batch, Receipt)> {
        if self.next_send() > now {
            return None;
        }
        let share = self.share();
        let expected = (self.queues_due() - self.tables.urgent.len()).min(share);
        let mut batch = Batch {
            releases: Vec::with_capacity(expected),
            renewals: Vec::new(),
            acquires: Vec::with_capacity(expected),
        };
        let mut receipt = Receipt {
            sent: now,
            queues: Vec::with_capacity(expected),
            releases: Vec::with_capacity(expected),
            renewals: Vec::new(),
            acquires: Vec::with_capacity(expected),
        };
        let mut bytes = 0;
        while batch.len() < self.profile.batch_size && receipt.queues.len() < share {
            let Some(queue) = self.pop_queued(bytes < FULL_BATCH_BYTES) else {
                break;
            };
            let (before, releases, acquires) =
                (batch.len(), batch.releases.len(), batch.acquires.len());
            self.add_outbox(queue, &mut batch, &mut receipt);
            self.add_contenders(queue, &mut batch, &mut receipt);
            bytes += self
                .payload
                .bytes_of(&batch.releases[releases..], &batch.acquires[acquires..]);
            if batch.len() > before {
                self.tables.queues[queue].sending = Sending::InFlight;
                receipt.queues.push(queue);
            } else {
                self.tables.queues[queue].sending = Sending::Idle;
                self.advance(queue, now);
            }
        }
        if self.queues_due() == 0 {
            self.send_at = Moment::NEVER;
        }
        if batch.is_empty() {
            return None;
        }
        self.batches_in_flight += 1;
        self.queues_in_flight += receipt.queues.len();
        self.last_sent = now;
        Some((batch, receipt))
    }

    /// Puts a granted or retired entry in its queue's outbox.
    pub(super) fn post(&mut self, entry: Id<Entry>) {
        let record = &mut self.tables.entries[entry];
        if !std::mem::replace(&mut record.due, true) {
            let queue = &mut self.tables.queues[record.queue];
            (self.tables.entries).transfer(entry, &mut queue.quiet, &mut queue.outbox);
        }
    }

    /// Takes an entry out of the outbox again.
    pub(super) fn unpost(&mut self, entry: Id<Entry>) {
        let record = &mut self.tables.entries[entry];
        if std::mem::take(&mut record.due) {
            let queue = &mut self.tables.queues[record.queue];
            (self.tables.entries).transfer(entry, &mut queue.outbox, &mut queue.quiet);
        }
    }

    pub(super) fn queue_to_send(&mut self, queue: Id<KeyQueue>) {
        let (entries, weak) = (&self.tables.entries, self.tables.queues.downgrade(queue));
        let record = &mut self.tables.queues[queue];
        let is_due = |entry| entries[entry].due;
        let has_work = || !record.outbox.is_empty() || entries.ids(&record.contenders).any(is_due);
        if !matches!(record.sending, Sending::Idle | Sending::Queued) || !has_work() {
            return;
        }
        self.send_at = Moment::ZERO;
        if std::mem::replace(&mut record.sending, Sending::Queued) == Sending::Idle {
            let firsts = [record.outbox.first, record.contenders.first];
            let is_once = firsts
                .into_iter()
                .flatten()
                .any(|entry| entries[entry].terms.once);
            match (record.urgent, is_once) {
                (true, _) => self.tables.urgent.push_back(weak),
                (false, true) => self.tables.results.push_back(weak),
                (false, false) => self.tables.ready.push_back(weak),
            }
        }
    }

    /// Puts a queue ahead of those that only acquire and release.
    pub(super) fn hurry(&mut self, queue: Id<KeyQueue>) {
        let weak = self.tables.queues.downgrade(queue);
        let record = &mut self.tables.queues[queue];
        let was_urgent = std::mem::replace(&mut record.urgent, true);
        if record.sending == Sending::Idle || (record.sending == Sending::Queued && !was_urgent) {
            record.sending = Sending::Queued;
            self.tables.urgent.push_back(weak);
            self.send_at = Moment::ZERO;
        }
    }

    pub(super) fn remove_entry(&mut self, entry: Id<Entry>) -> Entry {
        self.releasing -= 1;
        self.set_entry_timer(entry, Moment::NEVER);
        let hash = self.hasher.hash_one(self.tables.entries[entry].serial);
        if let Ok(slot) = (self.tables.by_serial).find_entry(hash, |&other| other == entry) {
            slot.remove();
        }
        let queue = &mut self.tables.queues[self.tables.entries[entry].queue];
        self.tables.entries.remove(&mut queue.quiet, entry)
    }

    /// The most keys for the next batch. If all busy keys were in one batch, the callers would be idle while
    /// the store worked, and the store while they did. So they are split in two. With a distant store they
    /// are split in three, since one batch is always on the network.
    fn share(&self) -> usize {
        let busy = self.queues_due() + self.queues_in_flight;
        let parts = if self.is_store_nearby() { 2 } else { 3 };
        let share = busy.div_ceil(self.profile.batches_in_flight.min(parts));
        share.max(LEAST_SHARE).min(self.profile.batch_size)
    }

    fn next_send(&self) -> Moment {
        if self.queues_due() == 0 || self.batches_in_flight >= self.profile.batches_in_flight {
            return Moment::NEVER;
        }
        let quarters = if self.is_store_nearby() { 3 } else { 1 };
        let worth_a_batch = (self.queues_in_flight * quarters / 4).min(self.profile.batch_size / 2);
        match &self.outage {
            Some(outage) => outage.retry_at,
            // While the store works on a much larger batch, a few keys wait for more to join them.
            None if self.queues_in_flight >= LEAST_SHARE && self.queues_due() < worth_a_batch => {
                self.last_sent + NEARBY
            }
            None => self.send_at,
        }
    }

    fn is_store_nearby(&self) -> bool {
        self.round_trip
            .is_some_and(|round_trip| round_trip < NEARBY)
    }

    fn queues_due(&self) -> usize {
        self.tables.urgent.len() + self.tables.ready.len() + self.tables.results.len()
    }

    /// Renewals go first. Results and other work then take turns, while the batch has room for results.
    fn pop_queued(&mut self, has_room: bool) -> Option<Id<KeyQueue>> {
        let tables = &mut self.tables;
        tables.is_turn_of_results ^= true;
        loop {
            let lists = match (has_room, tables.is_turn_of_results) {
                (false, _) => &mut [&mut tables.ready][..],
                (true, true) => &mut [&mut tables.urgent, &mut tables.results, &mut tables.ready],
                (true, false) => &mut [&mut tables.urgent, &mut tables.ready, &mut tables.results],
            };
            let queue = lists.iter_mut().find_map(|list| list.pop_front())?;
            let queue = tables.queues.upgrade(queue);
            if let Some(queue) = queue.filter(|&id| tables.queues[id].sending == Sending::Queued) {
                return Some(queue);
            }
        }
    }

    fn add_outbox(&mut self, queue: Id<KeyQueue>, batch: &mut Batch, receipt: &mut Receipt) {
        let now = receipt.sent;
        if let Some(vacant) = self.tables.queues[queue].vacant {
            self.retire(vacant, now);
        }
        while batch.len() < self.profile.batch_size {
            let record = &mut self.tables.queues[queue];
            let Some(id) = record.outbox.first else {
                record.urgent = false;
                return;
            };
            (self.tables.entries).transfer(id, &mut record.outbox, &mut record.quiet);
            let entry = &mut self.tables.entries[id];
            entry.due = false;
            let owner = Owner::new(self.client, entry.serial);
            match &mut entry.phase {
                Phase::Granted(hold) if hold.renew_now => {
                    hold.renew_now = false;
                    receipt.renewals.push(id);
                    batch.renewals.push(Renewal {
                        key: record.key.clone(),
                        owner,
                        terms: entry.terms.clone(),
                        keep: hold
                            .extension
                            .as_ref()
                            .map_or(Duration::ZERO, |it| it.keep_until - now),
                    });
                }
                Phase::Retired(release) if entry.in_store => {
                    let (keep, keep_as) = release.remainder(now);
                    receipt.releases.push(id);
                    batch.releases.push(Release {
                        key: record.key.clone(),
                        owner,
                        terms: entry.terms.clone(),
                        keep,
                        keep_as,
                    });
                }
                Phase::Retired(_) => drop(self.remove_entry(id)),
                Phase::Granted(_) | Phase::Contending { .. } => {}
            }
        }
    }

    /// Follows [`add_outbox`](Self::add_outbox), so an acquire never overtakes a release of its key.
    fn add_contenders(&mut self, queue: Id<KeyQueue>, batch: &mut Batch, receipt: &mut Receipt) {
        let record = &self.tables.queues[queue];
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

impl PendingRelease {
    /// How long the key stays taken after this release, and why.
    fn remainder(&self, now: Moment) -> (Duration, KeepAs) {
        if let Some(Leaving::Complete { value, keep }) = self.unlocker.as_ref().map(|it| &it.how) {
            return (*keep, KeepAs::Value(value.clone()));
        }
        let delay = self.holder.as_ref().map(|holder| holder.delayed_until());
        match delay.filter(|until| *until > self.min_hold_until) {
            Some(until) => (until - now, KeepAs::Delay),
            None => (self.min_hold_until - now, KeepAs::MinHold),
        }
    }
}
