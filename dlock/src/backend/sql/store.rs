//! What the backend's calls and tasks share.

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::driver::Driver;
use super::marker::{Marker, Reading};
use super::request::Access;
use super::row_cache::RowCache;
use super::sweep::{self, Sweeper};
use super::table::Row;
use crate::backend::{Context, StoreError};
use crate::clock::Moment;

pub struct SqlStore {
    pub context: Context,
    pub grace: Duration,
    pub driver: Arc<Driver>,
    pub sweeper: Arc<Sweeper>,
    pub marker: Marker,
    pub rows: RowCache,
    /// The floor, if the last request read one.
    pub floor: Mutex<Option<i64>>,
    /// Whether other clients can wake this one.
    pub listening: AtomicBool,
}

impl SqlStore {
    pub fn new(context: Context, driver: Driver, grace: Duration) -> Self {
        let driver = Arc::new(driver);
        Self {
            marker: Marker::new(context.client(), grace),
            sweeper: Arc::new(Sweeper::new(driver.clone(), grace)),
            context,
            driver,
            grace,
            rows: RowCache::default(),
            floor: Mutex::default(),
            listening: AtomicBool::new(false),
        }
    }

    pub fn read_marker(
        &self,
        floor: Option<&Row>,
        sent: Moment,
    ) -> Result<Option<Reading>, StoreError> {
        if self.driver.take_displacement() {
            self.marker.start_epoch();
        }
        self.marker.read(floor, self.driver.file_id(), sent)
    }

    pub fn rewrite_marker(&self) -> String {
        let driver = &self.driver;
        (self.marker).rewrite(&driver.table, driver.file_id(), sweep::INTERVAL)
    }

    /// Runs `script` and reads the marker, and writes a new one if need be.
    pub async fn establish_marker(
        &self,
        access: Access,
        script: &str,
    ) -> Result<Reading, StoreError> {
        let read = async |access, script: &str| {
            let (script, sent) = (
                script.to_owned() + &self.driver.table.select([]),
                Moment::now(),
            );
            let rows = Row::parse_all(self.driver.run_urgently(access, &script).await?)?;
            self.read_marker(rows.first(), sent)
        };
        let reading = match read(access, script).await? {
            None => read(Access::Write, &self.rewrite_marker()).await?,
            sound => sound,
        };
        reading.ok_or_else(|| StoreError::unavailable("the lock table changed as it was marked"))
    }

    #[cfg(feature = "postgres")]
    pub fn postgres(&self) -> Option<&super::driver::Postgres> {
        match &*self.driver.target {
            super::driver::Target::Postgres(server) => Some(server),
            #[allow(unreachable_patterns, reason = "the others depend on features")]
            _ => None,
        }
    }
}
