//! Judges a history, one event at a time, in memory that grows only with the number of keys.
//!
//! It relies on no timing: a hold counts only over a span at whose end `is_held` still said yes. A slow
//! machine can hide a violation from it, but cannot make one up.

#[cfg(test)]
mod tests;

use std::ops::RangeInclusive;
use std::sync::Mutex;

use dlock::Mode;

use super::LEASE;
use super::history::{Clock, Event, Fact, Nanos};
use super::report::{Totals, Violation};

/// The times at which a holder may not yet know that the store has forgotten it.
#[derive(Debug, Default)]
pub struct Wipes(Mutex<Vec<RangeInclusive<Nanos>>>);

impl Wipes {
    /// Runs a wipe. No hold from before it can be renewed, so none is valid a lease after it.
    pub fn during(&self, clock: Clock, wipe: impl FnOnce()) {
        let start = clock.now();
        self.0.lock().unwrap().push(start..=Nanos::MAX);
        wipe();
        let mut wipes = self.0.lock().unwrap();
        wipes.pop();
        wipes.push(start..=clock.now() + LEASE.as_nanos() as u64);
    }

    fn cover(&self, at: Nanos) -> bool {
        self.0.lock().unwrap().iter().any(|wipe| wipe.contains(&at))
    }
}

#[derive(Debug)]
pub struct Checker<'a> {
    pub totals: Totals,
    keys: Vec<KeyState>,
    wipes: &'a Wipes,
    now: Nanos,
}

/// Spans come in the order of their ends, so a new one overlaps an earlier one if it overlaps the latest.
#[derive(Clone, Debug, Default)]
struct KeyState {
    exclusive: Option<Event>,
    shared: Option<Event>,
    counted: Option<Event>,
    /// The latest span on each of a semaphore's permits.
    permits: Vec<Option<Event>>,
    /// The exclusive hold with the highest fence.
    highest: Option<(u64, Event)>,
}

impl<'a> Checker<'a> {
    pub fn new(wipes: &'a Wipes) -> Self {
        Self {
            totals: Totals::default(),
            keys: Vec::new(),
            wipes,
            now: 0,
        }
    }

    /// Takes the next event in the order of time.
    pub fn check(&mut self, event: Event) -> Result<(), Violation> {
        assert!(self.now <= event.at, "the history is out of order: {event}");
        self.now = event.at;
        match event.fact {
            Fact::Held {
                key,
                mode,
                fence,
                since,
                first,
            } => {
                let index = usize::from(key.0);
                if self.keys.len() <= index {
                    self.keys.resize(index + 1, KeyState::default());
                }
                let state = &mut self.keys[index];
                let rivals = state.admit(event, mode, since);
                let higher = first.then(|| state.rank(event, mode, fence)).flatten();
                self.totals.grants += u64::from(first);
                if let Some(first_end) = rivals.iter().map(|rival| rival.at).min() {
                    self.excuse(
                        first_end,
                        Violation::Overlap([rivals, vec![event]].concat()),
                    )?;
                }
                match higher {
                    // Not even a wipe may give two holders one fence.
                    Some((same, other)) if same == fence => {
                        return Err(Violation::Fence([other, event]));
                    }
                    Some((_, other)) => self.excuse(event.at, Violation::Fence([other, event]))?,
                    None => {}
                }
            }
            Fact::Reentered { fence, outer, .. } if fence != outer => {
                return Err(Violation::Reentry(event));
            }
            Fact::Reentered { .. } => self.totals.reentries += 1,
            Fact::Lapsed { denied: true, .. } => return Err(Violation::LapseDenied(event)),
            Fact::Lapsed { .. } => self.totals.lapses += 1,
            Fact::Cancelled => self.totals.cancellations += 1,
            Fact::Unavailable => self.totals.outages += 1,
            Fact::Tick => {}
        }
        Ok(())
    }

    fn excuse(&mut self, at: Nanos, violation: Violation) -> Result<(), Violation> {
        if !self.wipes.cover(at) {
            return Err(violation);
        }
        self.totals.excused += 1;
        Ok(())
    }
}

impl KeyState {
    /// Records a span, and returns those that it conflicts with.
    fn admit(&mut self, event: Event, mode: Mode, since: Nanos) -> Vec<Event> {
        let excluded = match mode {
            Mode::Exclusive => [self.exclusive.replace(event), self.shared, self.counted],
            Mode::Shared => [self.exclusive, self.counted, None],
            Mode::Counted { .. } => [self.exclusive, self.shared, None],
            other => unreachable!("the fault runs have no mode {other:?}"),
        };
        match mode {
            Mode::Shared => self.shared = Some(event),
            Mode::Counted { permits } => {
                self.counted = Some(event);
                if !self.take_permit(event, since, permits) {
                    return self.permits.iter().flatten().copied().collect();
                }
            }
            _ => {}
        }
        let overlaps = |other: &Event| other.at > since;
        excluded.into_iter().flatten().filter(overlaps).collect()
    }

    /// Takes the permit that came free last. That choice fits every set of spans that can be fitted at all.
    fn take_permit(&mut self, event: Event, since: Nanos, permits: u32) -> bool {
        self.permits.resize(permits as usize, None);
        let freed = |permit: &Option<Event>| permit.map_or(0, |last| last.at);
        let free = (self.permits.iter_mut()).filter(|permit| freed(permit) <= since);
        let best = free.max_by_key(|permit| freed(permit));
        best.map(|permit| *permit = Some(event)).is_some()
    }

    /// Records a grant's fence, and returns the earlier hold that it should have passed, if there is one.
    fn rank(&mut self, event: Event, mode: Mode, fence: u64) -> Option<(u64, Event)> {
        let exclusive = mode == Mode::Exclusive;
        let ahead =
            |(highest, _): &(u64, Event)| fence < *highest || exclusive && fence == *highest;
        let higher = self.highest.filter(ahead);
        if exclusive && higher.is_none() {
            self.highest = Some((fence, event));
        }
        higher
    }
}
