//! The roles that rely on a key staying taken after its body, or that are built on a lock.

use std::time::Duration;

use dlock::Error;
use fastrand::Rng;
use tokio::sync::oneshot;
use tokio::time::{sleep, timeout};

use super::recorder::Witness;
use super::roles::{WAIT, Worker, millis};
use crate::faults::counter::{self, Delivery, NO_FENCE};
use crate::faults::history::{Fact, Key, surely_within};
use crate::faults::{KEEP, LEASE};

/// Several times as long as a late write takes to land.
const LOCK_DELAY: Duration = Duration::from_millis(400);

impl Worker {
    /// Increments a counter that has no fence. Now and then the call is dropped with its write on the way.
    pub(super) async fn write_late(&self, key: Key, rng: &mut Rng) -> Result<(), Error> {
        let (lag, hangs_up) = (millis(rng, 10..80), rng.u8(..3) == 0);
        let (sending, is_sent) = oneshot::channel();
        let mutex = self.mutex(key).on_cancel(self.on_cancel);
        let call = mutex.lock_delay(LOCK_DELAY).run(async |guard| {
            let send = async {
                let now = self.recorder.clock.now();
                let covered = guard.confirmed_for().min(LOCK_DELAY);
                self.witness(&guard, key).look(&guard);
                let _ = sending.send(());
                let deadline = now + surely_within(covered);
                Delivery { lag, deadline }
            };
            let written = counter::increment(&self.counters, key, NO_FENCE, send).await;
            written.expect("the counters answer");
            Ok(())
        });
        tokio::select! {
            outcome = call => outcome,
            Ok(()) = is_sent, if hangs_up => {
                self.recorder.record(Fact::Cancelled);
                Ok(())
            }
        }
    }

    pub(super) async fn tick(&self, key: Key) -> Result<(), Error> {
        let until = self.recorder.clock.now() + surely_within(KEEP);
        let mutex = self.mutex(key).min_hold(KEEP);
        if let Some(guard) = mutex.try_lock().await?
            && self.witness(&guard, key).look(&guard)
        {
            self.recorder.record(Fact::Reserved { key, until });
        }
        sleep(KEEP / 20).await;
        Ok(())
    }

    /// Leads for a while, or gives up the campaign or the lead midway.
    pub(super) async fn lead(&self, key: Key, rng: &mut Rng) -> Result<(), Error> {
        let term = LEASE.mul_f64(rng.f64());
        let election = self.client.election(key.to_string()).lease(LEASE);
        let call = election.lead("a worker", |guard| self.work_while_polled(guard, key, term));
        match timeout(WAIT, self.recorder.time_polls(call)).await {
            Ok(outcome) => outcome.map(Witness::succeeded),
            Err(_) => {
                self.recorder.record(Fact::Cancelled);
                Ok(())
            }
        }
    }
}
