//! One ordered set of timers for every wait, renewal, deadline and retry.

use std::collections::BTreeSet;

use super::State;
use super::arena::Id;
use super::records::{Entry, Line, Phase, Waiter, Wire};
use crate::clock::Moment;

/// The most timers fired under one hold of the registry's lock.
const FIRED_AT_ONCE: usize = 1024;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Timer {
    Waiter(Id<Waiter>),
    Entry(Id<Entry>),
    Rested(Id<Line>),
}

#[derive(Default)]
pub(super) struct Timers(BTreeSet<(Moment, Timer)>);

impl Timers {
    /// Moves a timer whose time is kept in `slot`. [`Moment::NEVER`] means that it is not set.
    pub fn reset(&mut self, timer: Timer, slot: &mut Moment, at: Moment) {
        let old = std::mem::replace(slot, at);
        if old != Moment::NEVER {
            self.0.remove(&(old, timer));
        }
        self.set(timer, at);
    }

    pub fn set(&mut self, timer: Timer, at: Moment) {
        if at != Moment::NEVER {
            self.0.insert((at, timer));
        }
    }

    pub fn next(&self) -> Moment {
        self.0.first().map_or(Moment::NEVER, |&(at, _)| at)
    }
}

impl State {
    pub fn fire_timers(&mut self, now: Moment) {
        for _ in 0..FIRED_AT_ONCE {
            if self.tables.timers.next() > now {
                return;
            }
            match self.tables.timers.0.pop_first() {
                Some((_, Timer::Waiter(waiter))) => self.on_waiter_timer(waiter, now),
                Some((_, Timer::Entry(entry))) => self.on_entry_timer(entry, now),
                Some((_, Timer::Rested(line))) => {
                    self.tables.lines[line].wire = Wire::Idle;
                    self.advance(line, now);
                }
                None => return,
            }
        }
    }

    pub(super) fn set_entry_timer(&mut self, entry: Id<Entry>, at: Moment) {
        let slot = &mut self.tables.entries[entry].timer;
        self.tables.timers.reset(Timer::Entry(entry), slot, at);
    }

    fn on_entry_timer(&mut self, entry: Id<Entry>, now: Moment) {
        let record = &mut self.tables.entries[entry];
        let line = record.line;
        record.timer = Moment::NEVER;
        match record.phase {
            // Together, so that many readers poll in one batch.
            Phase::Contending { .. } => self.ask_again(line),
            Phase::Granted(_) => self.on_hold_timer(entry, now),
            Phase::Retired(_) => {}
        }
        self.advance(line, now);
    }
}
