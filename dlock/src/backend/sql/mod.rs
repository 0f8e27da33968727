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
//!
//! The floor's row also has the [`marker`], which every request reads. It changes when the database may
//! have forgotten a hold, and nothing is granted until that hold's body has stopped.

mod append;
mod check;
pub(crate) mod dialect;
mod driver;
mod execute;
mod inspect;
mod journal;
#[cfg(feature = "postgres")]
mod listen;
mod marker;
mod news;
mod pace;
mod plan;
mod request;
mod row_cache;
mod shortcut;
mod store;
mod sweep;
mod table;

use std::sync::{Arc, Once};

use self::dialect::Dialect;
use self::driver::Driver;
pub(crate) use self::driver::Target;
use self::request::Access;
use self::store::SqlStore;
use self::table::Table;
use super::{
    Backend, Batch, Confirmation, Context, Epoch, ForceUnlock, Forced, Page, Profile,
    REQUEST_TIMEOUT, Replies, StoreError, StoreUrl, async_trait,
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
    let store = SqlStore::new(context, Driver::new(table, target), grace);
    Ok(Arc::new(SqlBackend {
        store: Arc::new(store),
        started: Once::new(),
    }))
}

struct SqlBackend {
    store: Arc<SqlStore>,
    started: Once,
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
            // Each request to SQLite looks at its files, which can block.
            runs_anywhere: !is_file,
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

    async fn confirm(&self, _: Epoch) -> Result<Confirmation, StoreError> {
        let reading = self.store.establish_marker(Access::Read, "").await?;
        (reading.confirmation).ok_or_else(|| StoreError::unsupported("the grace period is off"))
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
        let table = &self.store.driver.table;
        let (access, script) = match table.dialect {
            // It would queue behind every writer, and opening the file has checked its permissions.
            Dialect::Sqlite => (Access::Read, String::new()),
            Dialect::Postgres | Dialect::MySql => (Access::Rehearse, table.rehearse()),
        };
        self.store.establish_marker(access, &script).await.map(drop)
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
