//! Jobs that run at set times, on one host of many.
//!
//! All the hosts work out the same `timetable`, and `job` runs each of its ticks as a [`Once`](crate::Once).

mod job;
mod timetable;

use std::fmt::Display;
use std::time::Duration;

use jiff::Timestamp;

use self::job::Job;
pub use self::job::Tick;
use self::timetable::{Invalid, Timetable};
use crate::{Client, Error, limits};

const DEFAULT_ATTEMPTS: u32 = 3;
const DEFAULT_RETRY_DELAY: Duration = Duration::from_secs(10);

/// A job that runs at set times, each time on one of the hosts that run its schedule.
///
/// ```no_run
/// # async fn send_report() -> std::io::Result<()> { Ok(()) }
/// # #[tokio::main] async fn main() -> Result<(), dlock::Error> {
/// dlock::Schedule::cron("report", "30 2 * * *")?
///     .time_zone("Europe/Berlin")?
///     .run(async |_tick| send_report().await)
///     .await
/// # }
/// ```
///
/// Each scheduled time is a *tick*. If its job fails, or its host dies, another attempt is made, on any
/// host. Ticks never overlap: of those that come due while the job is running, only the last is run.
///
/// A job that dies after its work but before its success is stored runs again, so its work should be safe
/// to repeat.
#[derive(Clone, Debug)]
#[must_use = "a Schedule does nothing until it is run"]
pub struct Schedule(Job);

impl Schedule {
    /// The job `name`, at the times of a cron expression, which are in UTC by default.
    ///
    /// The expression has five fields, or six with the seconds first, or is a nickname such as `@daily`.
    ///
    /// # Errors
    ///
    /// [`Error::Config`] if the expression is malformed, or matches no time from now on.
    pub fn cron(name: impl AsRef<str>, expression: &str) -> Result<Self, Error> {
        Self::new(name.as_ref(), Timetable::cron(expression))
    }

    /// The job `name`, at each multiple of `period` since the Unix epoch, so that all hosts agree.
    ///
    /// # Errors
    ///
    /// [`Error::Config`] unless the period is a whole number of milliseconds from 1 s to 366 days.
    pub fn every(name: impl AsRef<str>, period: Duration) -> Result<Self, Error> {
        Self::new(name.as_ref(), Timetable::every(period))
    }

    fn new(name: &str, timetable: Result<Timetable, Invalid>) -> Result<Self, Error> {
        limits::check_key(name)?;
        let key = format!("schedule:{name}");
        let job = Job {
            timetable: timetable.map_err(|why| Error::config(Some(&key), why.to_string()))?,
            key,
            attempts: DEFAULT_ATTEMPTS,
            retry_delay: DEFAULT_RETRY_DELAY,
            lease: None,
            max_hold: None,
            client: None,
        };
        limits::check_key(&job.attempt_key(Timestamp::MAX, u32::MAX))?;
        Ok(Self(job))
    }

    /// Reads the cron expression in this time zone, such as `"Europe/Berlin"`.
    ///
    /// When the clocks change, a job at a fixed time of day still runs once: at the end of an hour that is
    /// skipped, and on the first pass through one that is repeated.
    ///
    /// # Errors
    ///
    /// [`Error::Config`] if there is no such zone, or the schedule was made from a period.
    pub fn time_zone(mut self, name: &str) -> Result<Self, Error> {
        let timetable = self.0.timetable.in_time_zone(name);
        self.0.timetable =
            timetable.map_err(|why| Error::config(Some(&self.0.key), why.to_string()))?;
        Ok(self)
    }

    /// How often a tick may be started, on all hosts together. It is 3 by default, and 1 means at most once.
    pub fn attempts(mut self, attempts: u32) -> Self {
        self.0.attempts = attempts;
        self
    }

    /// The pause before each attempt but the first. It is 10 s by default.
    pub fn retry_delay(mut self, retry_delay: Duration) -> Self {
        self.0.retry_delay = retry_delay;
        self
    }

    /// How long after a host's death another takes over: 100 ms to 24 h, and 30 s by default.
    pub fn lease(mut self, lease: Duration) -> Self {
        self.0.lease = Some(lease);
        self
    }

    /// Stops an attempt after this long, and counts it as failed.
    pub fn max_hold(mut self, max_hold: Duration) -> Self {
        self.0.max_hold = Some(max_hold);
        self
    }

    /// Uses this client instead of the global one.
    pub fn client(mut self, client: &Client) -> Self {
        self.0.client = Some(client.clone());
        self
    }

    /// Takes part in the schedule until the future is dropped, or the schedule has no more ticks.
    ///
    /// It starts with the next tick, or with the last one if that was begun and is not over. A job's error or
    /// panic is logged, and counts as a failed attempt. An outage of the store is waited out, but no attempt
    /// starts more than 24 hours late, or 1,000 periods if that is less.
    ///
    /// # Errors
    ///
    /// A wrong setting, a store that cannot keep values, or a closed client.
    pub async fn run<E: Display>(
        self,
        job: impl AsyncFnMut(Tick) -> Result<(), E>,
    ) -> Result<(), Error> {
        self.0.run(job).await
    }
}
