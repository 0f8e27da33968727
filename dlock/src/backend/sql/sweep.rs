//! Deletes rows that nobody holds or waits for.
//!
//! The floor row says when the next sweep is due, so a fleet sweeps no more often than one client.
//!
//! If the database's clock has jumped forward, a row may have expired under a holder that still runs.
//! So a sweep deletes only empty rows, and those that the sweep before it already found expired.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::{Instant, sleep_until, timeout, timeout_at};

use super::dialect::from_hex;
use super::driver::Driver;
use super::request::Access;
use super::table::{FLOOR, Row};
use crate::backend::rules::text::Stamp;
use crate::backend::rules::{Micros, duration, micros};
use crate::backend::{REQUEST_TIMEOUT, StoreError, locked};

pub const INTERVAL: Duration = Duration::from_secs(4);

/// How long after a sweep is due a client starts it, so that one of a fleet goes first and spares the
/// rest, and so that no sweep competes with the call that found it due.
const DELAY_MS: Range<u64> = 1000..2000;

/// A sweep this late shows that the table's clients exit before they get to it.
const NEGLECT: Duration = Duration::from_secs(5);

/// The longest that a client's first call waits for such a sweep.
const FIRST_CALL_PATIENCE: Duration = Duration::from_millis(250);

/// The rows looked at in one transaction.
const PAGE: usize = 2000;

/// What each page with nothing to delete adds to the interval, so that a large table of long holds is
/// not scanned all the time.
const PAUSE_PER_LIVE_PAGE: Duration = Duration::from_millis(100);

/// A sweep that is due later than this was scheduled by a clock that has since gone back.
const MAX_PAUSE: Duration = Duration::from_secs(600);

pub struct Sweeper {
    driver: Arc<Driver>,
    grace: Duration,
    used: Notify,
    sweeping: tokio::sync::Mutex<()>,
    schedule: Mutex<Schedule>,
}

#[derive(Default)]
struct Schedule {
    /// `None` until the table has been read.
    due: Option<Instant>,
    /// When the first row that our last sweep left expires.
    next_expiry: Option<Instant>,
    /// Whether the floor row was missing or long overdue.
    neglected: bool,
    /// Rows that a write of ours left empty, but with an `expires_at` that is still to come.
    emptied: BTreeMap<Vec<u8>, Stamp>,
}

impl Sweeper {
    pub fn new(driver: Arc<Driver>, grace: Duration) -> Self {
        Self {
            driver,
            grace,
            used: Notify::new(),
            sweeping: tokio::sync::Mutex::default(),
            schedule: Mutex::default(),
        }
    }

    /// Notes that the table was used, and what its floor row said.
    pub fn saw(&self, floor: Option<&Row>) {
        self.plan(floor);
        self.used.notify_one();
    }

    pub fn emptied(&self, name: &[u8], stamp: Stamp) {
        self.schedule().emptied.insert(name.into(), stamp);
    }

    /// Sweeps while the table is in use, and until the rows that it has seen are gone.
    pub async fn run(&self) {
        loop {
            let next_expiry = self.schedule().next_expiry;
            match next_expiry {
                Some(expiry) => drop(timeout_at(expiry, self.used.notified()).await),
                None => self.used.notified().await,
            }
            let due = self.schedule().due.unwrap_or_else(Instant::now);
            sleep_until(due + Duration::from_millis(fastrand::u64(DELAY_MS))).await;
            if let Err(error) = self.catch_up().await {
                tracing::debug!(%error, "could not sweep the lock table");
                tokio::time::sleep(INTERVAL).await;
            }
        }
    }

    /// Sweeps a neglected table at once, and waits for that for a small part of the caller's `lease`.
    ///
    /// A process that exits within a moment and never closes its client has no other chance.
    pub async fn make_up_for_neglect(self: &Arc<Self>, lease: Duration) {
        if self.schedule().neglected {
            let sweeper = self.clone();
            // If it fails, `run` tries again.
            let sweep = tokio::spawn(async move { sweeper.catch_up().await });
            let _ = timeout(FIRST_CALL_PATIENCE.min(lease / 4), sweep).await;
        }
    }

    /// Does what is owed by now. A process that lives only for a moment does so as it closes.
    pub async fn catch_up(&self) -> Result<(), StoreError> {
        let _alone = self.sweeping.lock().await;
        let table = &self.driver.table;
        let emptied = Vec::from_iter(std::mem::take(&mut self.schedule().emptied));
        for rows in emptied.chunks(128) {
            let expire = rows.iter().map(|(name, stamp)| table.expire(name, *stamp));
            let script: String = expire.collect();
            self.driver.run_aside(Access::Write, &script).await?;
        }
        if !self.is_due() {
            return Ok(());
        }
        // Another client may have swept since we last looked. It then sees to the rows that are left.
        let floor = self
            .driver
            .rows_aside(Access::Read, &table.select([]))
            .await?;
        self.plan(floor.first());
        self.schedule().next_expiry = None;
        if self.is_due() {
            self.sweep(floor.first()).await?;
        }
        Ok(())
    }

    async fn sweep(&self, floor: Option<&Row>) -> Result<(), StoreError> {
        let (driver, table) = (&self.driver, &self.driver.table);
        let (cutoff, swept_at) = self.cutoff(floor);
        let swept_at = swept_at.to_string();
        let (mut pause, mut first_expiry) = (INTERVAL, None);
        let mut next = Some(FLOOR.to_vec());
        while let Some(after) = next {
            let script = table.survey(&after, PAGE, cutoff);
            let survey = driver.run_aside(Access::Read, &script).await?.concat();
            let cell = |index: usize| survey.get(index)?.as_deref();
            next = cell(0).and_then(from_hex);
            let [fence, expiry] = [1, 2].map(|index| cell(index)?.parse::<i64>().ok());
            first_expiry = first_expiry.into_iter().chain(expiry).min();

            // In one transaction, so that whoever finds a row gone also finds the floor raised.
            let delete = |fence| table.delete_expired(&after, next.as_deref(), cutoff, fence);
            let (no_marker, changed) = (table.dialect.empty_text(), ["stamp", "expires_at"]);
            let script = fence.map(delete).unwrap_or_default()
                + &table.write_floor(fence.unwrap_or(0), pause, &swept_at, no_marker, &changed);
            if fence.is_none() {
                pause = (pause + PAUSE_PER_LIVE_PAGE).min(MAX_PAUSE);
            }
            driver.run_aside(Access::Write, &script).await?;
        }
        let now = floor.map_or(Micros::MAX, |floor| floor.now);
        let expires_in = first_expiry.map(|expiry: Micros| duration(expiry.saturating_sub(now)));
        let mut schedule = self.schedule();
        schedule.due = Some(Instant::now() + pause);
        schedule.next_expiry = expires_in.and_then(|left| Instant::now().checked_add(left));
        Ok(())
    }

    /// The time before which a row must have expired to be deleted, and the one to leave for the next sweep.
    fn cutoff(&self, floor: Option<&Row>) -> (Micros, Micros) {
        const ONLY_EMPTY_ROWS: Micros = 1;
        let (last, now) = floor.map_or((0, 0), |floor| (floor.stamp.0, floor.now));
        match now.saturating_sub(last) {
            _ if self.grace.is_zero() => (floor.map_or(Micros::MAX, |floor| floor.now), now),
            age if age >= micros(self.grace) => (last.max(ONLY_EMPTY_ROWS), now),
            _ => (ONLY_EMPTY_ROWS, last.min(now)),
        }
    }

    fn plan(&self, floor: Option<&Row>) {
        // A sweep in the future is from before the clock stepped back, and must not stay the cutoff.
        let floor =
            floor.filter(|row| duration(row.stamp.0.saturating_sub(row.now)) < REQUEST_TIMEOUT);
        let pause = floor.map(|row| duration(row.expires_at.saturating_sub(row.now)));
        let pause = pause.filter(|&pause| pause <= MAX_PAUSE);
        let late = |row: &Row| duration(row.now.saturating_sub(row.expires_at)) > NEGLECT;
        let mut schedule = self.schedule();
        schedule.due = Some(Instant::now() + pause.unwrap_or_default());
        schedule.neglected = pause.is_none() || floor.is_some_and(late);
    }

    fn is_due(&self) -> bool {
        self.schedule().due.is_some_and(|due| due <= Instant::now())
    }

    fn schedule(&self) -> MutexGuard<'_, Schedule> {
        locked(&self.schedule)
    }
}
