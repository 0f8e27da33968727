//! A table with one counter for each key in recent use: its creation and its purging.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use sqlx::Pool;

use super::database::{Statement, dialect_of, quote};
use super::{Database, Error};
use crate::backend::sql::dialect::Dialect;

/// How long an unused row is kept. No guard outlives its hold by more than one lease.
const RETENTION: Duration = crate::MAX_LEASE.saturating_mul(2);
const PURGE_INTERVAL: Duration = Duration::from_secs(600);
const PURGE_BATCH: u64 = 200;

#[derive(Debug)]
pub(super) struct Table<DB: Database> {
    pool: Pool<DB>,
    pub dialect: Dialect,
    /// Quoted.
    pub name: String,
    next_purge: Mutex<Instant>,
}

impl<DB: Database> Table<DB> {
    /// Creates the table if it is missing. That cannot wait for its first use, because DDL commits
    /// a MySQL transaction.
    pub async fn open(pool: &Pool<DB>, name: &str, counter: &str) -> Result<Arc<Self>, Error> {
        let (dialect, given_name) = (dialect_of(pool)?, name);
        let name = quote(dialect, given_name)?;
        let probe = format!("SELECT lock_key, {counter}, used_at FROM {name} WHERE 1 = 0");
        let statement = definition(dialect, &name, counter);
        let create = dialect.create_with_care(&name, &statement);

        let mut connection = pool.acquire().await?;
        // The first probe spares roles that may not create tables. The second finds the table of
        // someone who started at the same moment.
        if DB::script(&mut connection, probe.clone()).await.is_err()
            && let Err(source) = DB::script(&mut connection, create).await
            && DB::script(&mut connection, probe).await.is_err()
        {
            return Err(Error::CreateTable { statement, source });
        }
        if dialect == Dialect::MySql {
            let engine = Dialect::mysql_table_fact("1", given_name) + " AND ENGINE <> 'InnoDB'";
            let other_engine = Statement::<DB>::new(engine).number(&mut connection).await?;
            if other_engine.is_some() {
                return Err(Error::config(format!(
                    "{name} cannot lock rows; run ALTER TABLE {name} ENGINE = InnoDB"
                )));
            }
        }
        Ok(Arc::new(Self {
            pool: pool.clone(),
            dialect,
            name,
            next_purge: Mutex::new(Instant::now()),
        }))
    }

    /// Selects `column` from the row of `key`, with `clause` at the end.
    pub fn select(&self, column: &str, key: impl AsRef<[u8]>, clause: &str) -> Statement<DB> {
        let (name, [first, _]) = (&self.name, self.dialect.parameters());
        let sql = format!("SELECT {column} FROM {name} WHERE lock_key = {first} {clause}");
        Statement::new(sql).bind_key(key)
    }

    /// Purges in the background, unless that was done lately.
    pub fn purge_if_due(self: &Arc<Self>) {
        let mut next = crate::locked(&self.next_purge);
        if Instant::now() < *next {
            return;
        }
        *next = Instant::now() + PURGE_INTERVAL;
        let table = Arc::clone(self);
        tokio::spawn(async move {
            match table.purge().await {
                Ok(()) | Err(sqlx::Error::PoolClosed) => {}
                Err(error) => {
                    tracing::warn!(table = table.name, %error, "could not purge old rows")
                }
            }
        });
    }

    async fn purge(&self) -> sqlx::Result<()> {
        while self.purge_batch().await? == PURGE_BATCH {}
        Ok(())
    }

    /// Deletes by primary key and passes over locked rows, so that it waits for no transaction and
    /// locks nothing that is in use.
    async fn purge_batch(&self) -> sqlx::Result<u64> {
        let Self { name, dialect, .. } = self;
        let old = format!(
            "used_at < {} - {}",
            dialect.now_in_seconds(),
            RETENTION.as_secs()
        );
        let find = format!("SELECT lock_key FROM {name} WHERE {old} LIMIT {PURGE_BATCH}");
        // Under `autocommit = 0`, a bare read would leave its snapshot to the connection's next user.
        let mut reading = self.pool.begin().await?;
        let keys = DB::keys(&mut reading, Statement::new(find)).await?;
        reading.commit().await?;
        if keys.is_empty() {
            return Ok(0);
        }

        let still_old = format!("AND {old} {}", dialect.locking("FOR UPDATE SKIP LOCKED"));
        let delete = format!(
            "DELETE FROM {name} WHERE lock_key = {}",
            dialect.parameters()[0]
        );
        let mut tx = self.pool.begin_with(dialect.begin_write()).await?;
        let mut deleted = 0;
        for key in keys {
            let claim = self.select("used_at", &key, &still_old);
            if claim.number(&mut tx).await?.is_some() {
                let delete = Statement::<DB>::new(delete.clone()).bind_key(&key);
                deleted += delete.execute(&mut tx).await?;
            }
        }
        tx.commit().await?;
        Ok(deleted)
    }
}

/// The statements that create the table, with an index on `used_at`.
fn definition(dialect: Dialect, name: &str, counter: &str) -> String {
    let (key_type, end) = match dialect {
        Dialect::Postgres => ("BYTEA", format!("); CREATE INDEX ON {name} (used_at)")),
        Dialect::MySql => (
            "VARBINARY(1024)",
            ", INDEX (used_at)) ENGINE = InnoDB ROW_FORMAT = DYNAMIC".into(),
        ),
        // The one index that needs no name and no second statement.
        Dialect::Sqlite => ("BLOB", ", UNIQUE (used_at, lock_key)) WITHOUT ROWID".into()),
    };
    format!(
        "CREATE TABLE {name} (lock_key {key_type} NOT NULL PRIMARY KEY, {counter} BIGINT NOT NULL, \
         used_at BIGINT NOT NULL{end}"
    )
}
