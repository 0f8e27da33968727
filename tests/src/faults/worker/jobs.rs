//! The roles that rely on a key staying taken after its body, or that are built on a lock.

use std::time::Duration;
use std::{fs, process};

use dlock::{Error, Guard, Once};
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
        let call = mutex.lock_delay(LOCK_DELAY).run(async |guard: Guard| {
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

    /// The result is the time at which its body ended. One body in four fails, with `None`.
    pub(super) async fn run_once(&self, key: Key, rng: &mut Rng) -> Result<(), Error> {
        let (work, fails) = (millis(rng, 0..200), rng.u8(..4) == 0);
        let once = Once::new(key.to_string()).client(&self.client).keep(KEEP);
        let call = once.lease(LEASE).wait(WAIT).run(async |guard: Guard| {
            self.work_while_polled(guard, key, work).await?;
            (!fails).then(|| self.recorder.clock.now()).ok_or(None)
        });
        match self.recorder.time_polls(call).await {
            Ok(value) => self.recorder.record(Fact::Answered { key, value }),
            Err(Some(error)) => return Err(error),
            Err(None) => {}
        }
        sleep(millis(rng, 0..100)).await;
        Ok(())
    }

    /// Tokens pass through a file that every worker reads, so most of them are tried many times.
    pub(super) async fn hand_over(&self, key: Key, rng: &mut Rng) -> Result<(), Error> {
        sleep(millis(rng, 0..100)).await;
        let mailbox = self.counters.with_file_name(key.to_string());
        let letter = fs::read_to_string(&mailbox).unwrap_or_default();
        let resumed = match letter.split_once(' ') {
            Some((fence, token)) => match self.client.resume(token).await {
                Ok(guard) => {
                    let token = fence.parse().expect("a fence");
                    self.recorder.record(Fact::Resumed { key, token });
                    Some(guard)
                }
                Err(error) if error.is_lost() => None,
                Err(error) => return Err(error),
            },
            None => None,
        };
        let guard = match resumed {
            Some(guard) => guard,
            None => self.mutex(key).wait(Duration::ZERO).lock().await?,
        };
        self.witness(&guard, key).look(&guard);
        if rng.u8(..4) > 0 {
            let (fence, token) = (guard.fence(), guard.into_token().await?);
            let letter = format!("{fence} {token}");
            // A reader must never see half of it.
            let draft = mailbox.with_extension(process::id().to_string());
            let posted = fs::write(&draft, letter).and_then(|()| fs::rename(draft, mailbox));
            posted.expect("write beside the counters' socket");
        }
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
