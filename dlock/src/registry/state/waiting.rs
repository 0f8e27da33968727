//! The local queue of each key: who waits, who asks the store for them, and when they give up.

use std::hash::BuildHasher;
use std::sync::Arc;
use std::time::Duration;

use super::arena::Id;
use super::records::{Entry, KeyQueue, Limit, Phase, Position, Refusal, Sending, Waiter};
use super::{PATIENCE, RegistryState};
use crate::backend::{REQUEST_TIMEOUT, StoreError, Terms};
use crate::clock::Moment;
use crate::registry::answer::{Answer, Caller};
use crate::registry::status::{ClaimStatus, TaskTag};
use crate::{Error, Mode, Process};

/// The most readers or permit seekers that ask the store at once.
const MAX_CONTENDERS: usize = 128;
/// How often an overdue waiter with no answer looks for an outage.
const RECHECK: Duration = Duration::from_millis(250);
/// How many of a key's entries are searched for a hold that the waiting task took.
const SEARCHED_FOR_OWN: usize = 64;

/// The least time that a call gives the store to answer, however short its wait.
const LEAST_PATIENCE: Duration = Duration::from_millis(100);
/// How long after the end of a wait the answer to a last request may come, at least.
const LEAST_OVERTIME: Duration = Duration::from_millis(20);
/// A wait that ends this soon after its key came free ends as busy, and not as an outage.
const JUST_FREED: Duration = Duration::from_millis(500);
/// With no batch ending for so long, the driver must be stuck, since it drops a backend's call sooner.
const DRIVER_STUCK: Duration = REQUEST_TIMEOUT.saturating_mul(6);

/// What a caller asks of the registry for each of its keys.
pub(crate) struct Ask {
    pub terms: Terms,
    pub label: &'static str,
    /// `None` for a try, which waits for no holder but gives the store its time.
    pub wait_until: Option<Moment>,
    /// Ends the hold if the caller is granted it and then is never polled again.
    pub unclaimed_limit: Option<Limit>,
    /// Whether the caller is part of a holder's work, which a drain lets finish.
    pub is_nested: bool,
}

/// What a new waiter is known to be waiting for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::registry) enum Obstacle {
    Store,
    Holder,
    OwnTask,
}

impl RegistryState {
    /// Puts a caller at the back of its key's queue. It may be answered at once.
    pub fn join(
        &mut self,
        status: &Arc<ClaimStatus>,
        caller: Caller,
        ask: &Ask,
        now: Moment,
    ) -> Option<Obstacle> {
        if self.closed || (self.draining && !ask.is_nested) {
            self.effects
                .answer(caller, Error::closed(Some(&status.key)));
            return None;
        }
        self.company.note_call(now);
        let queue = self.queue_for(&status.key);
        let overtime = LEAST_OVERTIME.max(2 * self.round_trip.unwrap_or_default());
        let give_up_at = |until: Moment| (until + overtime).max(now + LEAST_PATIENCE);
        let record = Waiter {
            queue,
            status: status.clone(),
            caller,
            terms: self.intern(&ask.terms),
            since: now,
            timer: Moment::NEVER,
            overdue: false,
            give_up_at: ask.wait_until.map_or(Moment::NEVER, give_up_at),
            blocked_until: Moment::ZERO,
            is_nested: ask.is_nested,
            unclaimed_limit: ask.unclaimed_limit,
        };
        let waiters = &mut self.tables.queues[queue].waiters;
        let waiter = self.tables.waiters.push(waiters, record);
        // It takes over the hold that the others are waiting for.
        if ask.terms.replaces.is_some() {
            self.tables.waiters.move_to_front(waiters, waiter);
        }
        Position::Waiting(waiter).assign(status);
        let wait_until = ask.wait_until.filter(|until| *until > now);
        if wait_until.is_none() {
            self.mark_overdue(waiter, now);
        }
        self.advance(queue, now);

        let Position::Waiting(_) = Position::of(status) else {
            return None;
        };
        if let Some(until) = wait_until {
            self.set_waiter_timer(waiter, until);
        }
        if !self.is_blocked(queue) {
            return Some(Obstacle::Store);
        }
        self.tables.waiters[waiter].blocked_until = Moment::NEVER;
        match self.is_held_by(queue, status.task) {
            true => Some(Obstacle::OwnTask),
            false => Some(Obstacle::Holder),
        }
    }

    /// Matches a queue's contenders to its waiters, and turns away those that are overdue and blocked.
    pub(super) fn serve_waiters(&mut self, queue: Id<KeyQueue>, now: Moment) {
        loop {
            self.match_contenders(queue, now);
            let record = &self.tables.queues[queue];
            let Some(first) = record.waiters.first else {
                return;
            };
            let is_blocked = self.is_blocked(queue);
            let waiter = &mut self.tables.waiters[first];
            if !is_blocked {
                waiter.blocked_until = waiter.blocked_until.min(now);
                return;
            }
            waiter.blocked_until = Moment::NEVER;
            if !waiter.overdue {
                self.refuse_overdue_behind_first(queue, now);
                return self.join_store_queue(queue);
            }
            match record.refusal.as_deref() {
                // That answer is older than this call, so the key may have been free all through it.
                Some(Refusal::Busy { asked_at, .. }) if *asked_at < waiter.since => {
                    return self.ask_unless_in_flight(queue);
                }
                _ => self.refuse_as_busy(first, now),
            }
        }
    }

    pub(super) fn on_waiter_timer(&mut self, waiter: Id<Waiter>, now: Moment) {
        self.mark_overdue(waiter, now);
        let record = &self.tables.waiters[waiter];
        let (queue, is_out_of_time) = (record.queue, now >= record.give_up_at);
        let first = self.tables.queues[queue].waiters.first;
        let first = &self.tables.waiters[first.unwrap_or(waiter)];
        if self.is_blocked(queue) {
            // Turning it away here saves a search of the queue.
            if !first.overdue || is_out_of_time {
                self.refuse_as_busy(waiter, now);
            }
        } else if is_out_of_time {
            match self.last_failure(queue) {
                Some(error) => self.refuse_with(waiter, error),
                // The key has only just come free.
                None if now < first.blocked_until + JUST_FREED => self.refuse_as_busy(waiter, now),
                None => self.refuse_with(waiter, StoreError::timed_out()),
            }
        } else if record.give_up_at == Moment::NEVER && self.has_tried_enough(record, now) {
            let error = self
                .last_failure(queue)
                .unwrap_or_else(StoreError::timed_out);
            self.refuse_with(waiter, error);
        }
        self.advance(queue, now);
    }

    /// Gives a kept value to each waiter that asks for one, and had done so when it was read.
    pub(super) fn share_value(&mut self, queue: Id<KeyQueue>, value: &Arc<str>, read_at: Moment) {
        let mut next = self.tables.queues[queue].waiters.first;
        while let Some(waiter) = next {
            next = self.tables.waiters.next(waiter);
            let record = &self.tables.waiters[waiter];
            if record.terms.once && record.since <= read_at {
                self.answer(waiter, Answer::Done(value.clone()));
            }
        }
    }

    /// Fails the first waiters, as far as they ask on `terms`.
    pub(super) fn refuse_terms(
        &mut self,
        queue: Id<KeyQueue>,
        terms: &Arc<Terms>,
        error: &StoreError,
    ) {
        while let Some(first) = self.first_waiter_on(queue, terms) {
            self.refuse_with(first, error.clone());
        }
    }

    pub(super) fn first_waiter_on(
        &self,
        queue: Id<KeyQueue>,
        terms: &Arc<Terms>,
    ) -> Option<Id<Waiter>> {
        let first = self.tables.queues[queue].waiters.first;
        first.filter(|&first| self.tables.waiters[first].terms == *terms)
    }

    pub(super) fn refuse(&mut self, waiter: Id<Waiter>, error: Error) {
        self.answer(waiter, error.into());
    }

    /// Takes a waiter out of its queue. It hears the outcome once the registry's lock is free.
    pub(super) fn answer(&mut self, waiter: Id<Waiter>, outcome: Answer) -> Arc<ClaimStatus> {
        self.set_waiter_timer(waiter, Moment::NEVER);
        let queue = &mut self.tables.queues[self.tables.waiters[waiter].queue];
        let record = self.tables.waiters.remove(&mut queue.waiters, waiter);
        queue.overdue -= u32::from(record.overdue);
        Position::Nowhere.assign(&record.status);
        self.effects.answer(record.caller, outcome);
        record.status
    }

    /// Has every contender of a queue ask the store again.
    pub(super) fn ask_again(&mut self, queue: Id<KeyQueue>) {
        let mut next = self.tables.queues[queue].contenders.first;
        while let Some(contender) = next {
            self.tables.entries[contender].due = true;
            next = self.tables.entries.next(contender);
        }
    }

    fn match_contenders(&mut self, queue: Id<KeyQueue>, now: Moment) {
        let wanted = self.contenders_wanted(queue);
        while let Some(newest) = self.tables.queues[queue].contenders.last {
            let terms = &self.tables.entries[newest].terms;
            let surplus = usize::from(self.tables.queues[queue].contender_count) > wanted;
            if !surplus && self.first_waiter_on(queue, terms).is_some() {
                break;
            }
            self.retire(newest, now);
        }
        let record = &mut self.tables.queues[queue];
        if record.contenders.is_empty() {
            record.refusal = None;
        }
        let Some(first) = record.waiters.first else {
            return;
        };
        while usize::from(record.contender_count) < wanted {
            self.next_serial = self.next_serial.wrapping_add(1);
            let contender = Entry {
                queue,
                serial: self.next_serial,
                terms: self.tables.waiters[first].terms.clone(),
                timer: Moment::NEVER,
                due: true,
                in_store: false,
                phase: Phase::Contending { in_queue: false },
            };
            let contender = self.tables.entries.push(&mut record.contenders, contender);
            record.contender_count += 1;
            let hash = |&entry: &_| self.hasher.hash_one(self.tables.entries[entry].serial);
            (self.tables.by_serial).insert_unique(hash(&contender), contender, hash);
        }
    }

    fn contenders_wanted(&self, queue: Id<KeyQueue>) -> usize {
        let record = &self.tables.queues[queue];
        let waiters = &self.tables.waiters;
        let Some(first) = record.waiters.first else {
            return 0;
        };
        let terms = &waiters[first].terms;
        // A writer behind this client's readers takes a place in the store, to hold back later readers.
        let room = match record.room(terms.mode) {
            0 if record.held_as != Mode::Exclusive && terms.mode == Mode::Exclusive => {
                usize::from(!waiters[first].overdue)
            }
            room => room,
        };
        // While the store says no, one contender waits there for all. Readers can share a turn, though.
        let window = match (record.refusal.as_deref(), terms.mode) {
            (None, _) | (Some(Refusal::Busy { .. }), Mode::Shared) => MAX_CONTENDERS,
            _ => 1,
        };
        waiters
            .ids(&record.waiters)
            .take(window.min(room))
            .take_while(|&waiter| waiters[waiter].terms == *terms)
            .count()
    }

    /// Whether a queue's first waiter is known to be kept out by a holder, here or elsewhere.
    fn is_blocked(&self, queue: Id<KeyQueue>) -> bool {
        let record = &self.tables.queues[queue];
        let first = record
            .waiters
            .first
            .map(|first| &self.tables.waiters[first]);
        first.is_none_or(|first| record.room(first.terms.mode) == 0)
            || matches!(record.refusal.as_deref(), Some(Refusal::Busy { .. }))
    }

    /// Why the store has not answered for a key, if that is known.
    fn last_failure(&self, queue: Id<KeyQueue>) -> Option<StoreError> {
        match self.tables.queues[queue].refusal.as_deref() {
            Some(Refusal::Failed(error)) => Some(error.clone()),
            Some(Refusal::InGrace { .. }) => Some(StoreError::unavailable(
                "the store is new or has lost data, and grants nothing until its grace period is over",
            )),
            _ => self.outage.as_ref().map(|outage| outage.error.clone()),
        }
    }

    /// Whether a try may fail. One failure is not enough, as it may only be that of a stale connection.
    fn has_tried_enough(&self, waiter: &Waiter, now: Moment) -> bool {
        let queue = &self.tables.queues[waiter.queue];
        let keeps_failing = match (queue.refusal.as_deref(), &self.outage) {
            (Some(Refusal::InGrace { give_up_at }), None) => now >= *give_up_at,
            (Some(Refusal::Failed(_)), None) => queue.failures >= 2,
            (_, Some(outage)) => outage.is_lasting && outage.failed_at >= waiter.since,
            (_, None) => false,
        };
        let is_stuck = self.batches_in_flight > 0 || queue.sending == Sending::Queued;
        (keeps_failing && now >= waiter.since + PATIENCE)
            || (is_stuck && now >= waiter.since.max(self.last_settled) + DRIVER_STUCK)
    }

    /// A contender that asked for a caller who would not wait may now serve one who will.
    fn join_store_queue(&mut self, queue: Id<KeyQueue>) {
        let contender = self.tables.queues[queue].contenders.first;
        let phase = contender.map(|contender| &self.tables.entries[contender].phase);
        if matches!(phase, Some(Phase::Contending { in_queue: false })) {
            self.ask_unless_in_flight(queue);
        }
    }

    fn ask_unless_in_flight(&mut self, queue: Id<KeyQueue>) {
        if self.tables.queues[queue].sending != Sending::InFlight {
            self.ask_again(queue);
        }
    }

    fn mark_overdue(&mut self, waiter: Id<Waiter>, now: Moment) {
        let record = &mut self.tables.waiters[waiter];
        self.tables.queues[record.queue].overdue += u32::from(!record.overdue);
        record.overdue = true;
        let next = (now + RECHECK).min(record.give_up_at);
        self.set_waiter_timer(waiter, next);
    }

    fn refuse_overdue_behind_first(&mut self, queue: Id<KeyQueue>, now: Moment) {
        // From the back, where a try that has just arrived is.
        let mut next = self.tables.queues[queue].waiters.last;
        while let Some(waiter) = next.filter(|_| self.tables.queues[queue].overdue > 0) {
            next = self.tables.waiters.previous(waiter);
            if self.tables.waiters[waiter].overdue {
                self.refuse_as_busy(waiter, now);
            }
        }
    }

    fn refuse_as_busy(&mut self, waiter: Id<Waiter>, now: Moment) {
        let Waiter { queue, status, .. } = &self.tables.waiters[waiter];
        let (holder, free_at) = match self.tables.queues[*queue].refusal.as_deref() {
            Some(Refusal::Busy {
                holder, free_at, ..
            }) => (holder.clone(), *free_at),
            _ => (Some(Process::current()), None),
        };
        let error = Error::Busy {
            key: status.key.to_string(),
            holder,
            own_task: self.is_held_by(*queue, status.task),
            retry_after: free_at.map(|at| at - now),
        };
        self.refuse(waiter, error);
    }

    fn refuse_with(&mut self, waiter: Id<Waiter>, error: StoreError) {
        let key = &self.tables.waiters[waiter].status.key;
        self.refuse(waiter, Error::from_store(Some(key), error));
    }

    fn is_held_by(&self, queue: Id<KeyQueue>, task: TaskTag) -> bool {
        let entries = &self.tables.entries;
        let searched = self.tables.queues[queue].entries(entries);
        searched.take(SEARCHED_FOR_OWN).any(|entry| {
            matches!(&entries[entry].phase, Phase::Granted(hold)
                if hold.current_holder().is_some_and(|holder| holder.task == task))
        })
    }
}
