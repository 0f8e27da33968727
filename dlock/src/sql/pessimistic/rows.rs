//! MySQL: an InnoDB lock on the key's own row.
//!
//! The row is committed beforehand, on another connection. If the caller's transaction inserted it,
//! a rollback would leave its waiters with locks on the gap, which block other keys and deadlock.
//!
//! Each holder raises the row's `turn`. A transaction whose snapshot shows an earlier turn than the
//! locked row would not see the last holder's writes either, and is refused.

use std::sync::Arc;

use sqlx::Pool;

use super::wait::Wait;
use crate::backend::sql::dialect::Clash;
use crate::sql::database::Statement;
use crate::sql::table::Table;
use crate::sql::{Database, Error};

const SIDE_CONNECTIONS: u32 = 4;

#[derive(Debug)]
pub(super) struct Rows<DB: Database> {
    table: Arc<Table<DB>>,
    callers: Pool<DB>,
    /// Creates rows. Every connection of the callers' pool may be in a transaction that needs one.
    side: Pool<DB>,
}

impl<DB: Database> Rows<DB> {
    pub async fn open(pool: &Pool<DB>, table: Arc<Table<DB>>) -> Result<Self, Error> {
        let setting = "SELECT CAST(@@innodb_rollback_on_timeout AS SIGNED)";
        let setting = Statement::<DB>::new(setting.into());
        if setting.number(&mut *pool.acquire().await?).await? != Some(0) {
            return Err(Error::unsupported(
                None,
                "with innodb_rollback_on_timeout, a busy key would silently end the transaction",
            ));
        }
        let options = pool.options().clone();
        let options = options.min_connections(0).max_connections(SIDE_CONNECTIONS);
        Ok(Self {
            table,
            callers: pool.clone(),
            side: options.connect_lazy_with((*pool.connect_options()).clone()),
        })
    }

    pub async fn lock(
        &self,
        connection: &mut DB::Connection,
        keys: &[String],
        wait: Wait,
    ) -> Result<(), Error> {
        self.table.purge_if_due();
        self.create(keys).await?;
        let mut turns = Vec::with_capacity(keys.len());
        for key in keys {
            turns.push(self.lock_row(connection, key, wait).await?);
        }

        // Only now, since the first plain read is what fixes the snapshot.
        let (name, now) = (&self.table.name, self.table.dialect.now_in_seconds());
        for (key, turn) in keys.iter().zip(turns) {
            let seen = self
                .table
                .select("turn", key, "")
                .number(connection)
                .await?;
            if seen.unwrap_or(0) != turn {
                return Err(Error::stale_snapshot(key));
            }
            let raise = Statement::<DB>::new(format!(
                "UPDATE {name} SET turn = turn + 1, used_at = {now} WHERE lock_key = ?"
            ));
            raise.bind_key(key).execute(connection).await?;
        }
        Ok(())
    }

    /// Returns the row's latest turn.
    async fn lock_row(
        &self,
        connection: &mut DB::Connection,
        key: &str,
        wait: Wait,
    ) -> Result<i64, Error> {
        let mut select = self.table.select("turn", key, "FOR UPDATE NOWAIT");
        loop {
            select = match select.number(connection).await {
                Ok(Some(turn)) => return Ok(turn),
                // Purged a moment ago. This transaction now locks the gap, so only it can insert.
                Ok(None) => {
                    insert(&self.table, key).execute(connection).await?;
                    self.table.select("turn", key, "FOR UPDATE")
                }
                Err(error) => match self.table.dialect.clash(&error) {
                    Some(Clash::Busy) => self.select_within(key, wait.slice(key)?),
                    Some(Clash::Stale) => return Err(Error::stale_snapshot(key)),
                    _ => return Err(error.into()),
                },
            };
        }
    }

    /// MariaDB reads the first comment and MySQL the second. Neither changes the session.
    fn select_within(&self, key: &str, milliseconds: u32) -> Statement<DB> {
        let (name, seconds) = (&self.table.name, f64::from(milliseconds) / 1000.0);
        Statement::new(format!(
            "/*M! SET STATEMENT max_statement_time = {seconds} FOR */ \
             SELECT /*+ MAX_EXECUTION_TIME({milliseconds}) */ turn FROM {name} \
             WHERE lock_key = ? FOR UPDATE"
        ))
        .bind_key(key)
    }

    /// Commits the rows that are missing.
    async fn create(&self, keys: &[String]) -> sqlx::Result<()> {
        let (table, side, keys) = (Arc::clone(&self.table), self.side.clone(), keys.to_vec());
        // The password may have been rotated.
        side.set_connect_options((*self.callers.connect_options()).clone());
        // A task of its own, so that a cancelled caller leaves no named lock behind.
        let task = tokio::spawn(async move {
            let mut connection = side.acquire().await?;
            for key in &keys {
                if let Err(error) = create_row(&table, &mut connection, key).await {
                    connection.close_on_drop();
                    return Err(error);
                }
            }
            Ok(())
        });
        task.await.map_err(|_| sqlx::Error::WorkerCrashed)?
    }
}

async fn create_row<DB: Database>(
    table: &Table<DB>,
    connection: &mut DB::Connection,
    key: &str,
) -> sqlx::Result<()> {
    // Without autocommit, a new row would stay uncommitted, and locked against the caller.
    let find = || table.select("turn", key, "AND @@autocommit = 1");
    if find().number(connection).await?.is_some() {
        return Ok(());
    }
    // Creators take turns, or the slower one's insert would wait out the faster one's whole hold.
    let named_lock = |sql: &str| Statement::<DB>::new(sql.into()).bind_key(key);
    let enter = named_lock("SET autocommit = 1, @dlock_entered = GET_LOCK(SHA2(?, 256), 5)");
    enter.execute(connection).await?;
    if find().number(connection).await?.is_none() {
        insert(table, key).execute(connection).await?;
    }
    let leave = named_lock("DO RELEASE_LOCK(SHA2(?, 256))");
    leave.execute(connection).await.map(drop)
}

fn insert<DB: Database>(table: &Table<DB>, key: &str) -> Statement<DB> {
    let (name, now) = (&table.name, table.dialect.now_in_seconds());
    Statement::new(format!(
        "INSERT INTO {name} (lock_key, turn, used_at) VALUES (?, 0, {now}) \
         ON DUPLICATE KEY UPDATE turn = turn"
    ))
    .bind_key(key)
}
