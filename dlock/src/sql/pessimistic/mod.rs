//! Locks that the database itself releases when the transaction ends.

mod advisory;
mod file;
mod rows;
mod wait;

use std::sync::Arc;
use std::time::Duration;

use sqlx::{Pool, Transaction};

use super::database::dialect_of;
use super::table::Table;
use super::{Database, Error};
use crate::backend::sql::dialect::Dialect;
use rows::Rows;
use wait::Wait;

/// Locks keys until a transaction commits, rolls back or loses its connection.
///
/// There is no lease, so the lock cannot lapse while the transaction can still commit.
///
/// ```no_run
/// use dlock::sql::{Database, Error, Pessimistic};
///
/// async fn pay<DB: Database>(pool: &sqlx::Pool<DB>, locks: &Pessimistic<DB>) -> Result<(), Error> {
///     let mut tx = pool.begin().await?;
///     locks.lock_all(&mut tx, ["account:1", "account:2"]).await?;
///     // Read and write through `tx`.
///     Ok(tx.commit().await?)
/// }
/// ```
///
/// Take all of a transaction's keys in one call, before its first read. These locks are apart from
/// those of a [`Client`](crate::Client), even on the same database. SQLite has one writer at a time,
/// so there any key locks them all. Clones are cheap.
#[derive(Debug)]
pub struct Pessimistic<DB: Database> {
    mechanism: Arc<Mechanism<DB>>,
    wait: Option<Duration>,
}

#[derive(Debug)]
enum Mechanism<DB: Database> {
    Advisory,
    Rows(Rows<DB>),
    File(Arc<Table<DB>>),
}

/// What came of [`Pessimistic::try_lock`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use = "the lock may not have been taken"]
pub enum TryLock {
    /// The transaction holds the keys.
    Taken,
    /// Someone else holds one of them.
    Busy,
}

impl<DB: Database> Clone for Pessimistic<DB> {
    fn clone(&self) -> Self {
        Self {
            mechanism: Arc::clone(&self.mechanism),
            wait: self.wait,
        }
    }
}

impl<DB: Database> Pessimistic<DB> {
    /// Prepares to lock in transactions on `pool`'s database. Call it once, at start-up.
    ///
    /// On MySQL and SQLite it creates the table `dlock_transaction_locks` if that is missing.
    pub async fn open(pool: &Pool<DB>) -> Result<Self, Error> {
        Self::open_table(pool, "dlock_transaction_locks").await
    }

    /// Like [`open`](Self::open), with a table of another name. PostgreSQL needs none, and ignores it.
    pub async fn open_table(pool: &Pool<DB>, table: &str) -> Result<Self, Error> {
        let table = Table::open(pool, table, "turn");
        let mechanism = match dialect_of(pool)? {
            Dialect::Postgres => Mechanism::Advisory,
            Dialect::MySql => Mechanism::Rows(Rows::open(pool, table.await?).await?),
            Dialect::Sqlite => Mechanism::File(table.await?),
        };
        Ok(Self {
            mechanism: Arc::new(mechanism),
            wait: Some(Duration::from_secs(30)),
        })
    }

    /// How long a call waits, for all its keys together. The default is 30 seconds.
    #[must_use]
    pub fn wait(mut self, wait: Duration) -> Self {
        self.wait = Some(wait);
        self
    }

    /// Waits for as long as it takes.
    #[must_use]
    pub fn wait_forever(mut self) -> Self {
        self.wait = None;
        self
    }

    /// Locks `key` until `tx` ends. A transaction may lock a key that it already holds.
    ///
    /// # Errors
    ///
    /// [`Busy`](crate::Error::Busy) when the wait is over, which leaves the transaction usable and
    /// its settings as they were. [`Error::StaleSnapshot`] if its reads would miss the last holder's
    /// writes. [`Unsupported`](crate::Error::Unsupported) on PostgreSQL above `READ COMMITTED`, where
    /// they always could.
    ///
    /// # Cancel safety
    ///
    /// If the future is dropped, the key may or may not be held: roll back. The connection is free
    /// again within about two seconds.
    pub async fn lock(
        &self,
        tx: &mut Transaction<'_, DB>,
        key: impl AsRef<str>,
    ) -> Result<(), Error> {
        self.lock_all(tx, [key]).await
    }

    /// Like [`lock`](Self::lock), for several keys. They are taken in byte order, so that two calls
    /// never deadlock.
    ///
    /// MySQL cannot unlock a row early, so there the keys before a busy one stay locked until `tx` ends.
    pub async fn lock_all(
        &self,
        tx: &mut Transaction<'_, DB>,
        keys: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Result<(), Error> {
        let keys = sorted(keys)?;
        self.take(tx, &keys, Wait::new(self.wait)).await
    }

    /// Like [`lock`](Self::lock), without waiting.
    pub async fn try_lock(
        &self,
        tx: &mut Transaction<'_, DB>,
        key: impl AsRef<str>,
    ) -> Result<TryLock, Error> {
        self.try_lock_all(tx, [key]).await
    }

    /// Like [`lock_all`](Self::lock_all), without waiting.
    pub async fn try_lock_all(
        &self,
        tx: &mut Transaction<'_, DB>,
        keys: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Result<TryLock, Error> {
        let keys = sorted(keys)?;
        match self.take(tx, &keys, Wait::new(Some(Duration::ZERO))).await {
            Ok(()) => Ok(TryLock::Taken),
            Err(error) if error.is_busy() => Ok(TryLock::Busy),
            Err(error) => Err(error),
        }
    }

    async fn take(
        &self,
        connection: &mut DB::Connection,
        keys: &[String],
        wait: Wait,
    ) -> Result<(), Error> {
        match &*self.mechanism {
            Mechanism::Advisory => advisory::lock::<DB>(connection, keys, wait).await,
            Mechanism::Rows(rows) => rows.lock(connection, keys, wait).await,
            Mechanism::File(table) => file::lock(table, connection, &keys[0], wait).await,
        }
    }
}

fn sorted(keys: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Vec<String>, Error> {
    let mut keys: Vec<String> = keys.into_iter().map(|key| key.as_ref().into()).collect();
    keys.sort_unstable();
    keys.dedup();
    if keys.is_empty() {
        let (key, message) = (String::new(), "there is no key to lock".into());
        return Err(crate::Error::InvalidKey { key, message }.into());
    }
    crate::limits::check_keys(&keys)?;
    Ok(keys)
}
