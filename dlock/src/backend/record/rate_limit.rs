//! Keeps a client's requests to an average rate.
//!
//! Work waits before it starts, and is charged for each request as it goes. So none is held up halfway, where
//! the wait would count against its time-out and let other writers in.

use std::num::NonZeroU32;
use std::sync::Mutex;
use std::time::Duration;

use crate::clock::Moment;
use crate::locked;

/// How far a client may run ahead of its rate.
const BURST: Duration = Duration::from_secs(2);

/// Renewals can run up any debt. Other work pays off no more than this.
const LARGEST_DEBT: Duration = Duration::from_secs(10);

pub struct RateLimit {
    /// The time that one request uses up.
    interval: Duration,
    /// When the requests so far will have been paid for.
    paid_at: Mutex<Moment>,
    turn: tokio::sync::Mutex<()>,
}

impl RateLimit {
    pub fn new(per_second: Option<NonZeroU32>) -> Self {
        Self {
            interval: per_second.map_or(Duration::ZERO, |rate| Duration::from_secs(1) / rate.get()),
            paid_at: Mutex::new(Moment::ZERO),
            turn: tokio::sync::Mutex::default(),
        }
    }

    /// Waits, in order of arrival, until the client is within its rate. Then charges for `requests`.
    pub async fn admit(&self, requests: usize) {
        let _turn = self.turn.lock().await;
        let debt = *locked(&self.paid_at) - Moment::now();
        if debt > BURST {
            tokio::time::sleep(debt - BURST).await;
        }
        self.charge(requests);
    }

    pub fn charge(&self, requests: usize) {
        let (now, mut paid_at) = (Moment::now(), locked(&self.paid_at));
        let cost = self.interval * u32::try_from(requests).unwrap_or(u32::MAX);
        *paid_at = (now.max(*paid_at) + cost).min(now + LARGEST_DEBT);
    }
}
