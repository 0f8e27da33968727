//! Judges a history, one event at a time, in memory that grows only with the number of keys.
//!
//! It relies on no timing: a hold counts only over a span at whose end dlock still vouched for it. A slow
//! machine can hide a violation from it, but cannot make one up.

mod spans;
#[cfg(test)]
mod tests;

use dlock::Mode;

use self::spans::Spans;
use super::KEEP;
use super::history::{Event, Fact, Key, Nanos, Span, surely_within};
use super::report::{Totals, Violation};
use super::wipes::Wipes;

#[derive(Debug)]
pub struct Checker<'a> {
    pub totals: Totals,
    keys: Vec<KeyState>,
    wipes: &'a Wipes,
    now: Nanos,
}

#[derive(Clone, Debug, Default)]
struct KeyState {
    /// The spans in which a body may run. Nothing excuses a conflict among these.
    confirmed: Spans,
    /// Those and the spans in doubt, which may have a rival only if the store has lost data.
    leased: Spans,
    /// The exclusive hold with the highest fence.
    highest: Option<(u64, Event)>,
    /// Until when a minimum hold or a kept value keeps the key taken.
    reserved: Option<(Nanos, Event)>,
    /// The newest value that a `Once` has returned.
    value: Option<(Nanos, Event)>,
    /// The fence of the last token that was resumed.
    resumed: Option<(u64, Event)>,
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
            Fact::Held(span) => self.held(event, span)?,
            Fact::Reserved { key, until } => {
                self.totals.minimum_holds += 1;
                self.state(key).reserve(event, until);
            }
            Fact::Answered { key, value } => self.answered(event, key, value)?,
            Fact::Resumed { key, token } => self.resumed(event, key, token)?,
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

    fn held(&mut self, event: Event, span: Span) -> Result<(), Violation> {
        let overlap = |rivals| Violation::Overlap([rivals, vec![event]].concat());
        self.totals.grants += u64::from(span.first);
        self.totals.doubts += u64::from(span.in_doubt);
        let wipes = self.wipes;
        let state = self.state(span.key);

        let lease_rivals = state.leased.admit(event, span.mode, span.since);
        if !span.in_doubt {
            let rivals = state.confirmed.admit(event, span.mode, span.since);
            let higher = state.rank(event, span);
            if !rivals.is_empty() {
                return Err(overlap(rivals));
            }
            if let Some(other) = higher {
                return Err(Violation::Fence([other, event]));
            }
        }
        if let Some(first_end) = lease_rivals.iter().map(|rival| rival.at).min()
            && !wipes.any_between(first_end, first_end)
        {
            return Err(overlap(lease_rivals));
        }
        if let Some((until, promise)) = state.reserved
            && span.first
            && event.at < until
            && !wipes.any_between(promise.at.min(until.saturating_sub(nanos_kept())), event.at)
        {
            return Err(Violation::EarlyGrant([promise, event]));
        }
        Ok(())
    }

    /// A value is the time at which its body ended, so two that are close were kept at once.
    fn answered(&mut self, event: Event, key: Key, value: Nanos) -> Result<(), Violation> {
        self.totals.answers += 1;
        let wipes = self.wipes;
        let state = self.state(key);
        let known = state.value;
        if known.is_none_or(|(newest, _)| newest < value) {
            state.value = Some((value, event));
            state.reserve(event, value + nanos_kept());
        }
        match known {
            Some((other, answer))
                if (1..nanos_kept()).contains(&value.abs_diff(other))
                    && !wipes.any_between(value.min(other), event.at) =>
            {
                Err(Violation::TwoValues([answer, event]))
            }
            _ => Ok(()),
        }
    }

    fn resumed(&mut self, event: Event, key: Key, token: u64) -> Result<(), Violation> {
        self.totals.hand_overs += 1;
        match self.state(key).resumed.replace((token, event)) {
            Some((last, other)) if last == token && !self.wipes.any_between(other.at, event.at) => {
                Err(Violation::TokenReused([other, event]))
            }
            _ => Ok(()),
        }
    }

    fn state(&mut self, key: Key) -> &mut KeyState {
        let index = usize::from(key.0);
        if self.keys.len() <= index {
            self.keys.resize(index + 1, KeyState::default());
        }
        &mut self.keys[index]
    }
}

fn nanos_kept() -> Nanos {
    surely_within(KEEP)
}

impl KeyState {
    /// Records a span's fence, and returns the hold with a fence that it should have passed, if there is one.
    ///
    /// Later spans of a hold count too, or one that came back from doubt after a rival would go unseen.
    fn rank(&mut self, event: Event, span: Span) -> Option<Event> {
        let is_new_writer = span.first && span.mode == Mode::Exclusive;
        match self.highest {
            Some((highest, other))
                if span.fence < highest || is_new_writer && span.fence == highest =>
            {
                return Some(other);
            }
            _ if is_new_writer => self.highest = Some((span.fence, event)),
            _ => {}
        }
        None
    }

    fn reserve(&mut self, event: Event, until: Nanos) {
        if self.reserved.is_none_or(|(known, _)| known < until) {
            self.reserved = Some((until, event));
        }
    }
}
