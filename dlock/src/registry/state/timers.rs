//! One ordered set of timers for every wait, renewal, deadline and retry.

use std::collections::BTreeSet;

use super::RegistryState;
use super::arena::{Id, WeakId};
use super::records::{Entry, KeyQueue, Phase, Sending, Waiter};
use crate::Error;
use crate::clock::Moment;
use crate::registry::answer::{Answer, Caller};

/// The most timers fired under one hold of the registry's lock.
const FIRED_AT_ONCE: usize = 1024;
/// How many timers may go unsorted.
const MOST_RECENT: usize = 4096;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Timer {
    Waiter(Id<Waiter>),
    Entry(Id<Entry>),
    Retry(Id<KeyQueue>),
}

/// A [`Timer`] whose record may be gone.
#[derive(Clone, Copy)]
enum RecentTimer {
    Waiter(WeakId<Waiter>),
    Entry(WeakId<Entry>),
}

pub(super) struct Timers {
    sorted: BTreeSet<(Moment, Timer)>,
    /// Most timers are cancelled within a round trip, so they wait here before they are worth sorting.
    /// One counts only while its record still has that time.
    recent: Vec<(Moment, RecentTimer)>,
    /// None of the recent ones is earlier.
    earliest_recent: Moment,
}

impl Default for Timers {
    fn default() -> Self {
        Self {
            sorted: BTreeSet::new(),
            recent: Vec::new(),
            earliest_recent: Moment::NEVER,
        }
    }
}

impl Timers {
    /// Moves a timer whose time is kept in `slot`. [`Moment::NEVER`] means that it is not set.
    fn reset(&mut self, timer: Timer, recent: RecentTimer, slot: &mut Moment, at: Moment) {
        let old = std::mem::replace(slot, at);
        if old == at {
            return;
        }
        if old != Moment::NEVER {
            self.sorted.remove(&(old, timer));
        }
        if at != Moment::NEVER {
            self.recent.push((at, recent));
            self.earliest_recent = self.earliest_recent.min(at);
        }
    }

    /// No timer is due before this.
    fn next(&self) -> Moment {
        if self.recent.len() >= MOST_RECENT {
            return Moment::ZERO;
        }
        let sorted = self.sorted.first().map_or(Moment::NEVER, |&(at, _)| at);
        sorted.min(self.earliest_recent)
    }
}

impl RegistryState {
    pub fn next_timer(&self) -> Moment {
        let sleeper = self.sleepers.first_key_value();
        let sleeper = sleeper.map_or(Moment::NEVER, |(&(at, _), _)| at);
        self.tables
            .timers
            .next()
            .min(sleeper)
            .min(self.epochs.next_lapse())
    }

    /// Has `sleeper` answered at `at`, and gives the id by which to cancel that.
    pub fn start_sleep(&mut self, sleeper: Caller, at: Moment) -> (Moment, u64) {
        let id = (at, self.new_owner().serial());
        match self.closed {
            true => self.effects.answer(sleeper, Error::closed(None)),
            false => drop(self.sleepers.insert(id, sleeper)),
        }
        id
    }

    pub fn cancel_sleep(&mut self, id: (Moment, u64)) {
        self.sleepers.remove(&id);
    }

    pub fn fire_timers(&mut self, now: Moment) {
        while let Some(sleeper) = self.sleepers.first_entry().filter(|it| it.key().0 <= now) {
            self.effects.answer(sleeper.remove(), Answer::Yes);
        }
        self.note_lapsed_epochs(now);
        for _ in 0..FIRED_AT_ONCE {
            let timers = &self.tables.timers;
            if timers.earliest_recent <= now || timers.recent.len() >= MOST_RECENT {
                self.sort_recent_timers();
            }
            if self.tables.timers.next() > now {
                return;
            }
            match self.tables.timers.sorted.pop_first() {
                Some((_, Timer::Waiter(waiter))) => {
                    self.tables.waiters[waiter].timer = Moment::NEVER;
                    self.on_waiter_timer(waiter, now);
                }
                Some((_, Timer::Entry(entry))) => self.on_entry_timer(entry, now),
                Some((_, Timer::Retry(queue))) => {
                    self.tables.queues[queue].sending = Sending::Idle;
                    self.advance(queue, now);
                }
                None => return,
            }
        }
    }

    pub(super) fn set_entry_timer(&mut self, entry: Id<Entry>, at: Moment) {
        let recent = RecentTimer::Entry(self.tables.entries.downgrade(entry));
        let slot = &mut self.tables.entries[entry].timer;
        self.tables
            .timers
            .reset(Timer::Entry(entry), recent, slot, at);
    }

    pub(super) fn set_waiter_timer(&mut self, waiter: Id<Waiter>, at: Moment) {
        let recent = RecentTimer::Waiter(self.tables.waiters.downgrade(waiter));
        let slot = &mut self.tables.waiters[waiter].timer;
        self.tables
            .timers
            .reset(Timer::Waiter(waiter), recent, slot, at);
    }

    /// The queue must outlive this timer.
    pub(super) fn set_retry_timer(&mut self, queue: Id<KeyQueue>, at: Moment) {
        self.tables.timers.sorted.insert((at, Timer::Retry(queue)));
    }

    fn sort_recent_timers(&mut self) {
        let tables = &mut self.tables;
        let if_set = |(at, timer)| match timer {
            RecentTimer::Waiter(weak) => {
                let id = tables.waiters.upgrade(weak)?;
                (tables.waiters[id].timer == at).then_some((at, Timer::Waiter(id)))
            }
            RecentTimer::Entry(weak) => {
                let id = tables.entries.upgrade(weak)?;
                (tables.entries[id].timer == at).then_some((at, Timer::Entry(id)))
            }
        };
        let timers = &mut tables.timers;
        timers
            .sorted
            .extend(timers.recent.drain(..).filter_map(if_set));
        timers.earliest_recent = Moment::NEVER;
    }

    fn on_entry_timer(&mut self, entry: Id<Entry>, now: Moment) {
        let record = &mut self.tables.entries[entry];
        let queue = record.queue;
        record.timer = Moment::NEVER;
        match record.phase {
            // Together, so that many readers poll in one batch.
            Phase::Contending { .. } => self.ask_again(queue),
            Phase::Granted(_) => self.on_hold_timer(entry, now),
            Phase::Retired(_) => self.post(entry),
        }
        self.advance(queue, now);
    }
}
