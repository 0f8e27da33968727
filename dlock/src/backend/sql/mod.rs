//! Locks in a table of PostgreSQL, MySQL or SQLite.
//!
//! Each key in use has a row, and the row has a journal. A batch is one transaction, sent as one
//! message: it appends the batch's requests to their keys' journals, with the database's time, and
//! reads the journals back. Replaying a journal tells what came of each request.
//!
//! This is correct because the row's lock puts all records in one order, and every client replays them
//! by the same rules. An append cannot lose a race, so a busy process cannot starve another's renewal.
//! No row stays locked while the database waits for a client, so a frozen one holds up nobody.
//!
//! A fence is above all in the journal before it. A row is deleted only along with raising a floor to
//! its fence, and a grant counts only if it is above the floor as read after its row was locked.

mod append;
mod check;
pub(crate) mod dialect;
mod driver;
mod execute;
mod inspect;
mod journal;
#[cfg(feature = "postgres")]
mod listen;
mod news;
mod pace;
mod shortcut;
mod sweep;
mod table;

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, Once};
use std::time::Duration;

use self::dialect::Dialect;
pub(crate) use self::driver::Target;
use self::driver::{Access, Driver};
use self::execute::Sightings;
use self::sweep::Sweeper;
use self::table::Table;
use super::{
    Backend, Batch, Context, ForceUnlock, Forced, Page, Profile, REQUEST_TIMEOUT, Replies,
    StoreError, StoreUrl, async_trait,
};
use crate::info::{Finding, LockInfo};

/// Builds the backend for the database that `target` reads from the URL.
pub(crate) fn open(
    mut url: StoreUrl,
    context: Context,
    target: fn(&mut StoreUrl) -> Result<Target, StoreError>,
) -> Result<Arc<dyn Backend>, StoreError> {
    let name = url.take("table").unwrap_or_else(|| "dlock_locks".into());
    let prefix = url.take("prefix").unwrap_or_else(|| "lock:".into());
    let grace = url.take_grace()?;
    let target = target(&mut url)?;
    url.finish()?;
    let table = Table::new(target.dialect(), &name, prefix)?;
    let driver = Arc::new(Driver::new(table, target));
    let store = Store {
        context,
        grace,
        sweeper: Arc::new(Sweeper::new(driver.clone())),
        driver,
        sightings: Sightings::default(),
        floor: Mutex::default(),
        listening: AtomicBool::new(false),
    };
    Ok(Arc::new(SqlBackend {
        store: Arc::new(store),
        started: Once::new(),
    }))
}

struct SqlBackend {
    store: Arc<Store>,
    started: Once,
}

/// What the backend shares with its tasks.
struct Store {
    context: Context,
    grace: Duration,
    driver: Arc<Driver>,
    sweeper: Arc<Sweeper>,
    sightings: Sightings,
    /// The floor, if the last request read one.
    floor: Mutex<Option<i64>>,
    /// Whether other clients can wake this one.
    listening: AtomicBool,
}

impl Store {
    #[cfg(feature = "postgres")]
    fn postgres(&self) -> Option<&driver::Postgres> {
        match &self.driver.target {
            Target::Postgres(server) => Some(server),
            #[allow(unreachable_patterns, reason = "the others depend on features")]
            _ => None,
        }
    }
}

impl SqlBackend {
    fn start_tasks(&self) {
        let store = self.store.clone();
        #[cfg(feature = "postgres")]
        tokio::spawn(listen::run(store.clone()));
        tokio::spawn(async move { store.sweeper.run().await });
    }
}

#[async_trait]
impl Backend for SqlBackend {
    fn profile(&self) -> Profile {
        // All that queues up during a commit shares the next one. A second batch keeps the server busy
        // while the first is replayed, but SQLite has one writer.
        let is_file = self.store.driver.table.dialect == Dialect::Sqlite;
        Profile {
            keeps_values: true,
            hands_over: true,
            ..Profile::new(256, if is_file { 1 } else { 2 })
        }
    }

    async fn execute(&self, batch: &Batch) -> Result<Replies, StoreError> {
        let replies = execute::execute(&self.store, batch).await?;
        if !self.started.is_completed() {
            self.started.call_once(|| self.start_tasks());
            let leases = batch.acquires.iter().map(|acquire| acquire.terms.lease);
            let lease = leases.min().unwrap_or_default();
            self.store.sweeper.make_up_for_neglect(lease).await;
        }
        Ok(replies)
    }

    async fn kept_value(&self, key: &str) -> Result<Option<Arc<str>>, StoreError> {
        inspect::kept_value(&self.store, key).await
    }

    async fn inspect(&self, key: &str) -> Result<LockInfo, StoreError> {
        inspect::inspect(&self.store, key).await
    }

    async fn list(&self, prefix: &str, cursor: Option<&str>) -> Result<Page, StoreError> {
        inspect::list(&self.store, prefix, cursor).await
    }

    async fn force_unlock(&self, key: &str, how: &ForceUnlock) -> Result<Forced, StoreError> {
        inspect::force_unlock(&self.store, key, how).await
    }

    async fn ping(&self) -> Result<(), StoreError> {
        let driver = &self.store.driver;
        let script = driver.table.rehearse();
        driver.run_aside(Access::Rehearse, &script).await.map(drop)
    }

    async fn check(&self) -> Result<Vec<Finding>, StoreError> {
        self.ping().await?;
        check::check(&self.store).await
    }

    async fn close(&self) {
        let store = &self.store;
        let tidy = async {
            let _ = store.sweeper.catch_up().await;
            store.driver.close().await;
        };
        let _ = tokio::time::timeout(REQUEST_TIMEOUT, tidy).await;
    }
}
