//! Runs a job's ticks. The hosts meet on three kinds of key:
//!
//! | Key | Is a | So that |
//! |---|---|---|
//! | `schedule:NAME:TIME` | [`Once`] around the tick | one host runs it, and the others wait to take over |
//! | `schedule:NAME:TIME:attempt:N` | [`Once`] that is done before an attempt starts | a crash counts too |
//! | `schedule:NAME` | [`Mutex`] around each attempt | ticks do not overlap |

use std::fmt::Display;
use std::panic::AssertUnwindSafe;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use futures_util::FutureExt;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tokio::time::sleep;

use super::timetable::Timetable;
use crate::{Client, Error, Guard, Mutex, Once, limits};

/// How late an attempt may start, unless that is more than [`MAX_PERIODS_LATE`] periods.
const MAX_LATENESS: Duration = Duration::from_secs(24 * 60 * 60);
/// It bounds the number of records that a frequent job keeps in the store.
const MAX_PERIODS_LATE: u32 = 1_000;
/// A tick's records outlast its last chance to start by this much, for hosts whose clocks are behind.
const MAX_CLOCK_SKEW: Duration = Duration::from_secs(10 * 60);
/// A sleep does not notice when the clock is set, or the machine is suspended.
const CLOCK_CHECK_INTERVAL: Duration = Duration::from_secs(10);
const OUTAGE_RETRY_INTERVAL: Duration = Duration::from_secs(1);
const LABEL: &str = "schedule";

#[derive(Clone, Debug)]
pub(super) struct Job {
    pub key: String,
    pub timetable: Timetable,
    pub attempts: u32,
    pub retry_delay: Duration,
    pub lease: Option<Duration>,
    pub max_hold: Option<Duration>,
    pub client: Option<Client>,
}

/// One attempt at one of a [`Schedule`](crate::Schedule)'s times.
#[derive(Debug)]
#[non_exhaustive]
pub struct Tick {
    /// The scheduled time, which is the same on every host and in every attempt.
    pub time: SystemTime,
    /// The number of this attempt, from 1.
    pub attempt: u32,
    /// The job's lock, whose fence rises with every attempt at every tick.
    pub guard: Guard,
}

/// The value of a tick's `Once`.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum TickResult {
    Succeeded,
    GivenUp,
    Skipped,
}

/// Why a tick is not over yet.
enum AttemptError {
    Job,
    Lock(Error),
}

impl From<Error> for AttemptError {
    fn from(error: Error) -> Self {
        Self::Lock(error)
    }
}

impl Job {
    pub async fn run<E: Display>(
        &self,
        mut work: impl AsyncFnMut(Tick) -> Result<(), E>,
    ) -> Result<(), Error> {
        self.check()?;
        let start = Timestamp::now();
        let mut next = match self.timetable.latest_at(start) {
            Some(last) if self.was_begun(last).await? => Some(last),
            _ => self.timetable.next_after(start),
        };
        while let Some(due) = next {
            sleep_until(due).await;
            let time = self
                .timetable
                .latest_at(Timestamp::now())
                .unwrap_or(due)
                .max(due);
            self.see_through(time, &mut work).await?;
            next = self.timetable.next_after(time);
        }
        Ok(())
    }

    /// The first tick may be far off, and a mistake should not wait for it.
    fn check(&self) -> Result<(), Error> {
        let key = Some(self.key.as_str());
        if self.attempts == 0 {
            return Err(Error::config(key, "a schedule needs at least 1 attempt"));
        }
        if self.max_hold == Some(Duration::ZERO) {
            return Err(Error::config(key, "max_hold must be longer than zero"));
        }
        self.lease
            .map_or(Ok(()), |lease| limits::check_lease(key, lease))
    }

    async fn was_begun(&self, time: Timestamp) -> Result<bool, Error> {
        loop {
            match self.attempt_record(time, 1).get::<()>().await {
                Ok(record) => return Ok(record.is_some()),
                Err(error) => wait_out(error).await?,
            }
        }
    }

    /// Returns when the tick has succeeded or been given up, here or on another host.
    async fn see_through<E: Display>(
        &self,
        time: Timestamp,
        work: &mut impl AsyncFnMut(Tick) -> Result<(), E>,
    ) -> Result<(), Error> {
        let tick = self.once(self.tick_key(time), time);
        loop {
            let attempt = tick.run(|_guard| self.attempt(time, &mut *work));
            // Left to unwind, a panic would end the schedule on one host after another.
            match AssertUnwindSafe(attempt).catch_unwind().await {
                Ok(Ok(_)) => return Ok(()),
                Ok(Err(AttemptError::Job)) => {}
                Ok(Err(AttemptError::Lock(error))) => wait_out(error).await?,
                Err(_) => tracing::warn!(key = ?self.key, %time, "a scheduled job panicked"),
            }
        }
    }

    /// Makes the tick's next attempt, if it has one left. The caller holds the tick's key.
    async fn attempt<E: Display>(
        &self,
        time: Timestamp,
        work: &mut impl AsyncFnMut(Tick) -> Result<(), E>,
    ) -> Result<TickResult, AttemptError> {
        let Some(attempt) = self.next_attempt(time).await? else {
            tracing::error!(key = ?self.key, %time, "a tick was given up: every attempt failed");
            return Ok(TickResult::GivenUp);
        };
        if attempt > 1 {
            sleep(self.retry_delay).await;
        }
        let queued_at = Timestamp::now();
        let run = async move |guard| {
            // Any later, and the tick may have run so long ago that its records have expired.
            if time_between(time, Timestamp::now()) > self.max_lateness(time) {
                tracing::error!(key = ?self.key, %time, "a tick was given up: it is too late to start");
                return Ok(TickResult::GivenUp);
            }
            if self.is_superseded(time, attempt, queued_at).await? {
                return Ok(TickResult::Skipped);
            }
            let record = self.attempt_record(time, attempt);
            record.run(async |_guard| Ok::<_, Error>(())).await?;
            let tick = Tick {
                time: UNIX_EPOCH + time_between(Timestamp::UNIX_EPOCH, time),
                attempt,
                guard,
            };
            work(tick).await.map(|()| TickResult::Succeeded).map_err(|error| {
                tracing::warn!(key = ?self.key, %time, attempt, error = ?error.to_string(), "a scheduled job failed");
                AttemptError::Job
            })
        };
        self.job_lock().run(run).await
    }

    /// Whether a later tick has begun, so that this one would run out of order. If this one has not begun, it
    /// is enough that a later one came due while it waited for the job's lock.
    async fn is_superseded(
        &self,
        time: Timestamp,
        attempt: u32,
        queued_at: Timestamp,
    ) -> Result<bool, Error> {
        let (mut tick, now) = (time, Timestamp::now());
        while let Some(later) = self
            .timetable
            .next_after(tick)
            .filter(|later| *later <= now)
        {
            if (attempt == 1 && later > queued_at)
                || self.attempt_record(later, 1).get::<()>().await?.is_some()
            {
                return Ok(true);
            }
            tick = later;
        }
        Ok(false)
    }

    async fn next_attempt(&self, time: Timestamp) -> Result<Option<u32>, Error> {
        for attempt in 1..=self.attempts {
            if self
                .attempt_record(time, attempt)
                .get::<()>()
                .await?
                .is_none()
            {
                return Ok(Some(attempt));
            }
        }
        Ok(None)
    }

    fn max_lateness(&self, time: Timestamp) -> Duration {
        let next = self.timetable.next_after(time);
        let period = next.map_or(MAX_LATENESS, |next| time_between(time, next));
        MAX_LATENESS.min(period.saturating_mul(MAX_PERIODS_LATE))
    }

    fn tick_key(&self, time: Timestamp) -> String {
        format!("{}:{time}", self.key)
    }

    pub fn attempt_key(&self, time: Timestamp, attempt: u32) -> String {
        format!("{}:attempt:{attempt}", self.tick_key(time))
    }

    fn attempt_record(&self, time: Timestamp, attempt: u32) -> Once {
        self.once(self.attempt_key(time, attempt), time)
    }

    fn once(&self, key: String, time: Timestamp) -> Once {
        let keep = self.max_lateness(time) + MAX_CLOCK_SKEW;
        let mut once = Once::new(key).label(LABEL).wait_forever().keep(keep);
        if let Some(lease) = self.lease {
            once = once.lease(lease);
        }
        if let Some(client) = &self.client {
            once = once.client(client);
        }
        once
    }

    fn job_lock(&self) -> Mutex {
        let mut mutex = Mutex::new(&self.key).label(LABEL).wait_forever();
        if let Some(lease) = self.lease {
            mutex = mutex.lease(lease);
        }
        if let Some(max_hold) = self.max_hold {
            mutex = mutex.max_hold(max_hold);
        }
        if let Some(client) = &self.client {
            mutex = mutex.client(client);
        }
        mutex
    }
}

/// Pauses after an error that may pass, and returns any other.
async fn wait_out(error: Error) -> Result<(), Error> {
    if !matches!(error, Error::Unavailable { .. } | Error::Lost { .. }) {
        return Err(error);
    }
    tracing::warn!(%error, "a schedule was interrupted, and will go on");
    sleep(OUTAGE_RETRY_INTERVAL).await;
    Ok(())
}

async fn sleep_until(time: Timestamp) {
    loop {
        match time_between(Timestamp::now(), time) {
            Duration::ZERO => return,
            left => sleep(left.min(CLOCK_CHECK_INTERVAL)).await,
        }
    }
}

/// It is zero if `end` is before `start`.
fn time_between(start: Timestamp, end: Timestamp) -> Duration {
    end.duration_since(start).try_into().unwrap_or_default()
}
