//! Whether a release that nobody is known to wait for should wait to share the next call's request.
//!
//! That saves a request if a call does follow, and costs a timer's wake-up if none does.

use std::time::Duration;

use crate::clock::Moment;

/// Tokio's timers round up to whole milliseconds, so this wait lasts about [`SOON`].
const WAIT: Duration = Duration::from_micros(500);
const SOON: Duration = Duration::from_millis(1);

#[derive(Default)]
pub(super) struct Company {
    /// The first release since the last call.
    released_at: Option<Moment>,
    /// One bit for each of the last such releases, set if no call followed it soon.
    lonely: u16,
}

impl Company {
    /// Notes a release, and says until when it waits.
    pub fn wait_until(&mut self, now: Moment) -> Moment {
        self.released_at.get_or_insert(now);
        match self.lonely.count_ones() <= u16::BITS / 2 {
            true => now + WAIT,
            false => Moment::ZERO,
        }
    }

    pub fn note_call(&mut self, now: Moment) {
        if let Some(released_at) = self.released_at.take() {
            self.lonely = self.lonely << 1 | u16::from(now > released_at + SOON);
        }
    }
}
