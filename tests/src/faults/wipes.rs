//! When the store may have lost data.

use std::ops::RangeInclusive;
use std::sync::Mutex;

use super::LEASE;
use super::history::{Clock, Nanos};

/// The stretches of time in which the store may have forgotten something without its owner knowing yet.
#[derive(Debug, Default)]
pub struct Wipes(pub(super) Mutex<Vec<RangeInclusive<Nanos>>>);

impl Wipes {
    /// Runs a fault that loses data. No hold from before it can be renewed, so none lasts a lease longer.
    pub fn during(&self, clock: Clock, wipe: impl FnOnce()) {
        let start = clock.now();
        self.0.lock().unwrap().push(start..=Nanos::MAX);
        wipe();
        let mut wipes = self.0.lock().unwrap();
        wipes.pop();
        wipes.push(start..=clock.now() + LEASE.as_nanos() as u64);
    }

    pub fn any_between(&self, from: Nanos, to: Nanos) -> bool {
        let meets = |wipe: &RangeInclusive<Nanos>| *wipe.start() <= to && from <= *wipe.end();
        self.0.lock().unwrap().iter().any(meets)
    }
}
