//! Deletes rows that nobody holds or waits for.
//!
//! The floor row says when the next sweep is due, so a fleet sweeps no more often than one client.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::{Instant, sleep_until, timeout};

use super::dialect::from_hex;
use super::driver::{Access, Driver};
use super::table::{FLOOR, Row};
use crate::backend::rules::text::Stamp;
use crate::backend::rules::{duration, micros};
use crate::backend::{StoreError, locked};

const INTERVAL: Duration = Duration::from_secs(4);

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
    used: Notify,
    sweeping: tokio::sync::Mutex<()>,
    notes: Mutex<Notes>,
}

#[derive(Default)]
struct Notes {
    /// `None` until the table has been read.
    due: Option<Instant>,
    /// Whether the floor row was missing or long overdue.
    neglected: bool,
    /// Rows that a write of ours left empty, but with an `expires_at` that is still to come.
    emptied: BTreeMap<Vec<u8>, Stamp>,
}

impl Sweeper {
    pub fn new(driver: Arc<Driver>) -> Self {
        Self {
            driver,
            used: Notify::new(),
            sweeping: tokio::sync::Mutex::default(),
            notes: Mutex::default(),
        }
    }

    /// Notes that the table was used, and what its floor row said.
    pub fn saw(&self, floor: Option<&Row>) {
        self.schedule(floor);
        self.used.notify_one();
    }

    pub fn emptied(&self, name: &[u8], stamp: Stamp) {
        self.notes().emptied.insert(name.into(), stamp);
    }

    /// Sweeps while the table is in use, and once after. An idle client sends nothing.
    pub async fn run(&self) {
        loop {
            self.used.notified().await;
            let due = self.notes().due.unwrap_or_else(Instant::now);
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
        if self.notes().neglected {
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
        let emptied = Vec::from_iter(std::mem::take(&mut self.notes().emptied));
        for rows in emptied.chunks(128) {
            let expire = rows.iter().map(|(name, stamp)| table.expire(name, *stamp));
            let script: String = expire.collect();
            self.driver.run_aside(Access::Write, &script).await?;
        }
        if self.is_due() {
            // Another client may have swept since we last looked.
            let script = table.select([]);
            let floor = self.driver.rows_aside(Access::Read, &script).await?;
            self.schedule(floor.first());
        }
        if self.is_due() {
            self.sweep().await?;
        }
        Ok(())
    }

    async fn sweep(&self) -> Result<(), StoreError> {
        let (driver, table) = (&self.driver, &self.driver.table);
        let mut pause = INTERVAL;
        let mut next = Some(FLOOR.to_vec());
        while let Some(after) = next {
            let script = table.survey(&after, PAGE);
            let survey = driver.run_aside(Access::Read, &script).await?.concat();
            let cell = |index: usize| survey.get(index)?.as_deref();
            next = cell(0).and_then(from_hex);
            let fence = cell(1).and_then(|fence| fence.parse().ok());

            // In one transaction, so that whoever finds a row gone also finds the floor raised.
            let delete = |fence| table.delete_expired(&after, next.as_deref(), fence);
            let script = fence.map(delete).unwrap_or_default()
                + &table.raise_floor(fence.unwrap_or(0), micros(pause));
            if fence.is_none() {
                pause = (pause + PAUSE_PER_LIVE_PAGE).min(MAX_PAUSE);
            }
            driver.run_aside(Access::Write, &script).await?;
        }
        self.notes().due = Some(Instant::now() + pause);
        Ok(())
    }

    fn schedule(&self, floor: Option<&Row>) {
        let pause = floor.map(|row| duration(row.expires_at.saturating_sub(row.now)));
        let pause = pause.filter(|&pause| pause <= MAX_PAUSE);
        let late = |row: &Row| duration(row.now.saturating_sub(row.expires_at)) > NEGLECT;
        let mut notes = self.notes();
        notes.due = Some(Instant::now() + pause.unwrap_or_default());
        notes.neglected = pause.is_none() || floor.is_some_and(late);
    }

    fn is_due(&self) -> bool {
        self.notes().due.is_some_and(|due| due <= Instant::now())
    }

    fn notes(&self) -> MutexGuard<'_, Notes> {
        locked(&self.notes)
    }
}
