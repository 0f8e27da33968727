//! What a client remembers of a server's marker and clock from one call to the next.

use std::time::{Duration, Instant};

use crate::backend::redis::script::{Marker, Observed};

/// How long a verified marker is only compared. A proxy may keep a connection open while its server is
/// replaced, and a server's eviction policy can be changed as it runs.
const VERIFY_INTERVAL: Duration = Duration::from_secs(1);
/// How far the server's clock may gain on this machine's between two calls, besides a thousandth of the time.
const CLOCK_SLACK: Duration = Duration::from_millis(100);

#[derive(Default)]
pub(super) struct MarkerWatch {
    verified: Option<(Marker, Instant)>,
    clock: Option<ClockReading>,
}

struct ClockReading {
    server_millis: u64,
    /// The server read its clock after this.
    sent: Instant,
    marker: Marker,
}

impl MarkerWatch {
    /// The marker that a call may expect. With `None`, it has to verify it.
    pub fn expected(&self, now: Instant) -> Option<Marker> {
        let (marker, at) = self.verified.as_ref()?;
        (now < *at + VERIFY_INTERVAL).then(|| marker.clone())
    }

    /// Takes in a reply to a call that was sent at `sent` and ran under `marker`.
    pub fn observe(&mut self, observed: &Observed, marker: Option<&Marker>, sent: Instant) {
        if observed.marker.is_some() {
            let settled = marker.filter(|marker| !marker.is_in_grace);
            self.verified = settled.map(|marker| (marker.clone(), sent));
        }
        if let Some((server_millis, marker)) = observed.now.zip(marker) {
            self.clock = Some(ClockReading {
                server_millis,
                sent,
                marker: marker.clone(),
            });
        }
    }

    /// Whether the server's clock has gained on this machine's, with no new marker since. A slow reply
    /// cannot look like that, because it only adds to the time that has passed here.
    pub fn shows_jump(&self, observed: &Observed, marker: Option<&Marker>) -> bool {
        let (Some(last), Some(now), Some(marker)) = (&self.clock, observed.now, marker) else {
            return false;
        };
        let there = Duration::from_millis(now.saturating_sub(last.server_millis));
        let here = last.sent.elapsed();
        there > here + here / 1000 + CLOCK_SLACK && marker.began_with(&last.marker)
    }
}
