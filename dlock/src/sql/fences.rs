//! The database as the last line of defence against a holder that has lost its lock.

use std::sync::Arc;

use sqlx::{Pool, Transaction};

use super::database::Statement;
use super::table::Table;
use super::{Database, Error};
use crate::Guard;

/// Refuses the transaction of a holder whose lock has passed on, with a guard from any backend.
///
/// ```no_run
/// use dlock::sql::{Database, Error, Fences};
///
/// async fn publish<DB: Database>(pool: &sqlx::Pool<DB>, fences: &Fences<DB>) -> Result<(), Error> {
///     let guard = dlock::Mutex::new("report").lock().await?;
///     let tx = fences.check(pool.begin().await?, &guard).await?;
///     // Read and write through `tx`.
///     Ok(tx.commit().await?)
/// }
/// ```
///
/// A table keeps the highest fence that has written under each key. A row is purged two days after
/// its last write, by which time every earlier guard knows that it is lost. Clones are cheap.
#[derive(Debug)]
pub struct Fences<DB: Database> {
    table: Arc<Table<DB>>,
}

impl<DB: Database> Clone for Fences<DB> {
    fn clone(&self) -> Self {
        Self {
            table: Arc::clone(&self.table),
        }
    }
}

impl<DB: Database> Fences<DB> {
    /// Uses the table `dlock_fences`, and creates it if it is missing. Call it once, at start-up.
    pub async fn open(pool: &Pool<DB>) -> Result<Self, Error> {
        Self::open_table(pool, "dlock_fences").await
    }

    /// Like [`open`](Self::open), with a table of another name.
    pub async fn open_table(pool: &Pool<DB>, table: &str) -> Result<Self, Error> {
        let table = Table::open(pool, table, "fence").await?;
        Ok(Self { table })
    }

    /// Hands `tx` back if `guard` still holds its keys and no later holder of any has written.
    /// Later holders' checks then wait until `tx` ends.
    ///
    /// Call it before the transaction's first read, with the guard of an exclusive hold: a mutex, a
    /// writer or a leader.
    ///
    /// # Errors
    ///
    /// [`Error::StaleFence`] if a later holder has written, and otherwise
    /// [`Lost`](crate::Error::Lost) if the guard is lost. After any error, and if the future is
    /// dropped, the transaction is rolled back, so nothing is left to commit by mistake.
    pub async fn check<'c>(
        &self,
        mut tx: Transaction<'c, DB>,
        guard: &Guard,
    ) -> Result<Transaction<'c, DB>, Error> {
        self.table.purge_if_due();
        match self.admit(&mut tx, guard).await {
            Ok(()) => Ok(tx),
            Err(refusal) => {
                // A drop would only queue this, and keep the rows locked meanwhile. If it fails,
                // the connection is gone and the transaction with it.
                let _ = tx.rollback().await;
                Err(refusal)
            }
        }
    }

    async fn admit(&self, connection: &mut DB::Connection, guard: &Guard) -> Result<(), Error> {
        let mut fences: Vec<_> = guard.fences().collect();
        fences.sort_unstable();
        for (key, fence) in fences {
            let offered = i64::try_from(fence).map_err(|_| {
                Error::unsupported(Some(key), "its fence does not fit a signed 64-bit column")
            })?;
            let latest = self.raise(connection, key, offered).await?;
            if latest > offered {
                return Err(Error::StaleFence {
                    key: key.into(),
                    fence,
                    latest: latest.unsigned_abs(),
                });
            }
        }
        // Last, with the rows locked: this is what refuses a holder whose successor's row is purged.
        Ok(guard.check()?)
    }

    /// Locks the key's row, raises its fence to at least `fence`, and returns what it then is.
    async fn raise(
        &self,
        connection: &mut DB::Connection,
        key: &str,
        fence: i64,
    ) -> sqlx::Result<i64> {
        let (name, dialect) = (&self.table.name, self.table.dialect);
        let ([first, second], now) = (dialect.parameters(), dialect.now_in_seconds());
        let (old, offered) = dialect.old_and_new("fence");
        let greatest = format!("{}({old}, {offered})", dialect.greatest());
        let upsert = Statement::<DB>::new(dialect.upsert(
            name,
            &["lock_key", "fence", "used_at"],
            &format!("VALUES ({first}, {second}, {now})"),
            &[("fence", greatest), ("used_at", now.into())],
            "true",
        ));
        let upsert = upsert.bind_key(key).bind_number(fence);
        upsert.execute(connection).await?;
        let latest = self
            .table
            .select("fence", key, dialect.locking("FOR UPDATE"));
        (latest.number(connection).await?).ok_or(sqlx::Error::RowNotFound)
    }
}
