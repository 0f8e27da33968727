//! Finds spans of holds on one key that exclude each other and overlap.

use dlock::Mode;

use crate::faults::history::{Event, Nanos};

/// Spans come in the order of their ends, so a new one overlaps an earlier one if it overlaps the latest.
#[derive(Clone, Debug, Default)]
pub struct Spans {
    exclusive: Option<Event>,
    shared: Option<Event>,
    counted: Option<Event>,
    /// The latest span on each of a semaphore's permits.
    permits: Vec<Option<Event>>,
}

impl Spans {
    /// Records a span, and returns those that it conflicts with.
    pub fn admit(&mut self, event: Event, mode: Mode, since: Nanos) -> Vec<Event> {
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
}
