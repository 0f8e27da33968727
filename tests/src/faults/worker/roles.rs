//! What a worker's tasks do.

use std::iter;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use dlock::{Client, Error, Guard, Mode, Mutex, OnCancel, OnLost};
use fastrand::Rng;
use futures_util::FutureExt;
use tokio::task::yield_now;
use tokio::time::{sleep, timeout};

use super::recorder::{Recorder, Witness};
use crate::faults::counter::Delivery;
use crate::faults::history::{Fact, Key};
use crate::faults::{Backend, LEASE, counter};
use crate::process::PATIENCE;

const HOT: Range<u16> = 0..3;
const MIXED: Range<u16> = 3..7;
const READ_WRITE: Range<u16> = 7..9;
const SEMAPHORE: Range<u16> = 9..10;
const COUNTERS: Range<u16> = 10..12;
const LONG: Range<u16> = 12..17;
const UNFENCED_COUNTERS: Range<u16> = 17..19;
const TICKS: Range<u16> = 19..21;
const ELECTIONS: Range<u16> = 21..22;
const ONCE: Range<u16> = 22..24;
const HANDED_OVER: Range<u16> = 24..25;
/// So many that they are seldom contended.
const SPREAD: Range<u16> = 25..1000;

/// The time between two looks at a hold.
const STEP: Duration = Duration::from_millis(10);
const PERMITS: u32 = 3;
const COUNTED: Mode = Mode::Counted { permits: PERMITS };
/// Short, or the calls that are dropped on purpose would keep their keys idle most of the time.
const LOCK_DELAY: Duration = Duration::from_millis(20);
pub(super) const WAIT: Duration = LEASE.saturating_mul(2);

#[derive(Clone, Copy, Debug)]
pub enum Role {
    /// Takes one key again and again, so that it passes between tasks and between processes.
    Hot(Key),
    Spread,
    Several,
    ReadWrite,
    Semaphore,
    Nested,
    Impatient,
    Counter,
    /// Holds through renewals, and so through faults.
    Long,
    /// Works on past a fixed lease or a `max_hold`.
    Overrunning,
    /// Is dropped while its write is on the way.
    LateWriter,
    /// Takes a key with a minimum hold, as a cron job does.
    Tick,
    Leader,
    /// Asks for the result of a job that runs once.
    Once,
    /// Hands a lock to whichever worker first resumes its token.
    Courier,
}

impl Role {
    /// Whether a store may refuse it.
    fn is_optional(self) -> bool {
        matches!(self, Self::Tick | Self::Once | Self::Courier)
    }

    /// The tasks of one worker.
    pub fn cast() -> impl Iterator<Item = Self> {
        let others = [
            (Self::Spread, 8),
            (Self::Several, 1),
            (Self::ReadWrite, 2),
            (Self::Semaphore, 2),
            (Self::Nested, 1),
            (Self::Impatient, 2),
            (Self::Counter, 1),
            (Self::Long, 2),
            (Self::Overrunning, 1),
            (Self::LateWriter, 1),
            (Self::Tick, 1),
            (Self::Leader, 1),
            (Self::Once, 2),
            (Self::Courier, 1),
        ];
        let hot = HOT.map(|key| (Self::Hot(Key(key)), 3));
        (hot.chain(others)).flat_map(|(role, count)| iter::repeat_n(role, count))
    }
}

#[derive(Debug)]
pub struct Worker {
    pub client: Client,
    pub backend: Backend,
    pub recorder: Recorder,
    pub counters: PathBuf,
    pub on_cancel: OnCancel,
    pub calm: AtomicBool,
}

impl Worker {
    /// Plays a role until the faults end.
    pub async fn play(self: Arc<Self>, role: Role, mut rng: Rng) {
        let rng = &mut rng;
        while !self.calm.load(Relaxed) {
            let outcome = match role {
                Role::Hot(key) => self.briefly(key).await,
                Role::Spread => self.briefly(pick(rng, SPREAD)).await,
                Role::Several => self.several(rng).await,
                Role::ReadWrite if rng.u8(..4) == 0 => {
                    self.in_mode(rng, READ_WRITE, Mode::Exclusive).await
                }
                Role::ReadWrite => self.in_mode(rng, READ_WRITE, Mode::Shared).await,
                Role::Semaphore => self.in_mode(rng, SEMAPHORE, COUNTED).await,
                Role::Nested => self.nested(rng).await,
                Role::Impatient => self.impatient(rng).await,
                Role::Counter => self.count(rng).await,
                Role::Long => self.long(rng).await,
                Role::Overrunning => self.overrun(rng).await,
                // The recipe keeps no key beyond its release.
                Role::Tick | Role::LateWriter if self.backend.is_recipe() => return,
                Role::Tick => self.tick(pick(rng, TICKS)).await,
                Role::LateWriter => self.write_late(pick(rng, UNFENCED_COUNTERS), rng).await,
                Role::Once => self.run_once(pick(rng, ONCE), rng).await,
                Role::Courier => self.hand_over(pick(rng, HANDED_OVER), rng).await,
                Role::Leader => self.lead(pick(rng, ELECTIONS), rng).await,
            };
            match outcome {
                Ok(()) => continue,
                Err(Error::Busy { .. } | Error::Lost { .. }) => {}
                Err(Error::Unavailable { .. }) => self.recorder.record(Fact::Unavailable),
                Err(Error::Unsupported { .. }) if role.is_optional() => return,
                Err(error) => panic!("no fault explains this, in the role {role:?}: {error}"),
            }
            sleep(millis(rng, 1..20)).await;
        }
    }

    /// Shows that the faults have left no key stuck, and this worker's client in working order.
    pub async fn take_every_contended_key(&self) {
        for key in (0..SPREAD.start).map(Key) {
            match self.mutex(key).wait(PATIENCE / 2).lock().await {
                Ok(guard) => self.witness(&guard, key).look(&guard),
                Err(error) => panic!("no progress after the faults: {error}"),
            };
        }
    }

    async fn briefly(&self, key: Key) -> Result<(), Error> {
        let guard = self.mutex(key).lock().await?;
        let mut witness = self.witness(&guard, key);
        yield_now().await;
        witness.look(&guard);
        Ok(())
    }

    async fn several(&self, rng: &mut Rng) -> Result<(), Error> {
        // Seldom with the readers' keys, since waiting for those holds up the rest.
        let end = if rng.u8(..16) == 0 {
            READ_WRITE.end
        } else {
            MIXED.end
        };
        let count = rng.usize(2..=3);
        let mut keys = rng.choose_multiple((MIXED.start..end).map(Key), count);
        rng.shuffle(&mut keys);
        let mutex = self.client.mutex_all(keys.iter().map(Key::to_string));
        let guard = mutex.lease(LEASE).wait(WAIT).lock().await?;
        let mut witness = self.recorder.witness(&guard, &keys, Mode::Exclusive);
        linger(&mut witness, &guard, millis(rng, 0..5)).await;
        guard.unlock().await.map(|()| witness.succeeded())
    }

    async fn in_mode(&self, rng: &mut Rng, keys: Range<u16>, mode: Mode) -> Result<(), Error> {
        let key = pick(rng, keys);
        let mode = Some(mode).filter(|&mode| self.backend.supports(mode));
        let mode = mode.unwrap_or(Mode::Exclusive);
        let guard = match mode {
            Mode::Exclusive => self.mutex(key).lock().await?,
            Mode::Shared => {
                let lock = self.client.rwlock(key.to_string());
                lock.lease(LEASE).wait(WAIT).read().await?
            }
            Mode::Counted { permits } => {
                let semaphore = self.client.semaphore(key.to_string(), permits);
                semaphore.lease(LEASE).wait(WAIT).acquire().await?
            }
            other => unreachable!("the fault runs have no mode {other:?}"),
        };
        let mut witness = self.recorder.witness(&guard, &[key], mode);
        linger(&mut witness, &guard, mostly_short(rng)).await;
        Ok(())
    }

    async fn nested(&self, rng: &mut Rng) -> Result<(), Error> {
        let key = pick(rng, MIXED);
        let reenter = |outer| {
            self.mutex(key).run(async move |inner| {
                let fence = inner.fence();
                self.recorder.record(Fact::Reentered { key, fence, outer });
                yield_now().await;
                Ok::<_, Error>(())
            })
        };
        let body = async |guard: Guard| {
            let mut witness = self.witness(&guard, key);
            tokio::try_join!(reenter(guard.fence()), reenter(guard.fence()))?;
            witness.look(&guard);
            Ok(witness)
        };
        self.mutex(key).run(body).await.map(Witness::succeeded)
    }

    /// Tries, waits for moments, and drops the call wherever it happens to be.
    async fn impatient(&self, rng: &mut Rng) -> Result<(), Error> {
        let keys = if rng.bool() { MIXED } else { SPREAD };
        let key = pick(rng, keys);
        let wait = [Duration::ZERO, millis(rng, 1..10), WAIT][rng.usize(..3)];
        // Calls take from under a millisecond to hundreds, by store and load.
        let scale = [3, 30, 300][rng.usize(..3)];
        let (work, patience) = (millis(rng, 0..5), millis(rng, 0..scale));
        let call = async {
            let guard = self.mutex(key).wait(wait).lock().await?;
            let mut witness = self.witness(&guard, key);
            guard.scope(linger(&mut witness, &guard, work)).await?;
            guard.unlock().await.map(|()| witness.succeeded())
        };
        let outcome = timeout(patience, call).await;
        sleep(millis(rng, 0..60)).await;
        outcome.unwrap_or_else(|_| {
            self.recorder.record(Fact::Cancelled);
            Ok(())
        })
    }

    /// Writes whether or not the lock is still held, so that only the fence protects the counter.
    async fn count(&self, rng: &mut Rng) -> Result<(), Error> {
        let key = pick(rng, COUNTERS);
        let guard = self.mutex(key).lock().await?;
        let mut witness = self.witness(&guard, key);
        let pause = linger(&mut witness, &guard, mostly_short(rng));
        let pause = pause.map(|()| Delivery::PROMPT);
        let _refused = counter::increment(&self.counters, key, guard.fence(), pause).await;
        witness.look(&guard);
        Ok(())
    }

    async fn long(&self, rng: &mut Rng) -> Result<(), Error> {
        let key = pick(rng, LONG);
        let (mutex, work) = (self.mutex(key), LEASE.mul_f64(1.5 * rng.f64()));
        if rng.u8(..3) == 0 {
            return self.run_for(mutex.on_lost(OnLost::Finish), key, work).await;
        }
        let call = mutex.run(|guard| self.work_while_polled(guard, key, work));
        self.recorder.time_polls(call).await.map(Witness::succeeded)
    }

    async fn overrun(&self, rng: &mut Rng) -> Result<(), Error> {
        let key = pick(rng, LONG);
        let (mutex, limit) = (self.mutex(key).on_lost(OnLost::Finish), LEASE / 4);
        let mutex = match rng.bool() {
            true => mutex.lease(limit).renew(false),
            false => mutex.max_hold(limit),
        };
        self.run_for(mutex, key, limit.mul_f64(2.0 * rng.f64()))
            .await
    }

    async fn run_for(&self, mutex: Mutex, key: Key, work: Duration) -> Result<(), Error> {
        let body = async |guard: Guard| {
            let mut witness = self.witness(&guard, key);
            linger(&mut witness, &guard, work).await;
            Ok(witness)
        };
        mutex.run(body).await.map(Witness::succeeded)
    }

    /// A body that, like a user's, never asks about its lock, and relies on being paused and dropped.
    pub(super) async fn work_while_polled(
        &self,
        guard: Guard,
        key: Key,
        work: Duration,
    ) -> Result<Witness<'_>, Error> {
        let mut witness = self.witness(&guard, key);
        for _ in 0..=work.as_millis() / STEP.as_millis() {
            sleep(STEP).await;
            witness.was_polled();
        }
        Ok(witness)
    }

    pub(super) fn mutex(&self, key: Key) -> Mutex {
        let mutex = self.client.mutex(key.to_string()).lease(LEASE).wait(WAIT);
        mutex.lock_delay(LOCK_DELAY)
    }

    pub(super) fn witness(&self, guard: &Guard, key: Key) -> Witness<'_> {
        self.recorder.witness(guard, &[key], Mode::Exclusive)
    }
}

/// Works for a while, whatever becomes of the hold, and keeps looking at it.
async fn linger(witness: &mut Witness<'_>, guard: &Guard, mut work: Duration) {
    witness.look(guard);
    while !work.is_zero() {
        let step = work.min(STEP);
        sleep(step).await;
        witness.look(guard);
        work -= step;
    }
}

fn pick(rng: &mut Rng, keys: Range<u16>) -> Key {
    Key(rng.u16(keys))
}

pub(super) fn millis(rng: &mut Rng, range: Range<u64>) -> Duration {
    Duration::from_millis(rng.u64(range))
}

/// Now and then long enough to need a renewal.
fn mostly_short(rng: &mut Rng) -> Duration {
    match rng.u8(..150) {
        0 => LEASE / 2,
        _ => millis(rng, 0..20),
    }
}
