//! How long a ZooKeeper session is sure to last.
//!
//! The leader expires sessions, and hears of a follower's clients only every half tick. A follower that
//! is cut off goes on answering reads and pings. So a heartbeat counts only once a write, sent at least
//! half a tick after the heartbeat's answer, has been committed: the news went up the same link before it.

use std::collections::VecDeque;
use std::time::Duration;

use crate::clock::Moment;

/// Half of a tick of ten seconds, which is five times the usual.
const LONGEST_LAG: Duration = Duration::from_secs(5);

pub(super) struct Validity {
    length: Duration,
    /// The leader has heard of the session since.
    heard: Moment,
    /// When each heartbeat that does not count yet was sent and answered.
    pending: VecDeque<(Moment, Moment)>,
}

impl Validity {
    /// For a session that was asked for at `sent`.
    pub fn new(length: Duration, sent: Moment) -> Self {
        Self {
            length,
            heard: sent,
            pending: VecDeque::new(),
        }
    }

    pub fn until(&self) -> Moment {
        self.heard + self.length
    }

    /// Notes a heartbeat, which is itself a committed write.
    pub fn beat(&mut self, sent: Moment, answered: Moment) {
        // Clients are not told the tick, but a session is at least two.
        let lag = LONGEST_LAG.min(self.length / 4);
        while let Some((earlier, _)) = self
            .pending
            .pop_front_if(|(_, answered)| *answered + lag <= sent)
        {
            self.heard = earlier;
        }
        self.pending.push_back((sent, answered));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_heartbeat_counts_only_after_a_later_one() {
        let at = |seconds| Moment::ZERO + Duration::from_secs(seconds);
        let mut validity = Validity::new(Duration::from_secs(12), at(0));
        validity.beat(at(1), at(2));
        validity.beat(at(4), at(4));
        assert_eq!(validity.until(), at(12));
        validity.beat(at(5), at(5));
        assert_eq!(validity.until(), at(13));
    }
}
