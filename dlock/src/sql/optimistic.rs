//! Updates that take no lock while they read.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use sqlx::{Encode, Pool, Transaction, Type};

use super::database::{Statement, dialect_of, quote};
use super::{Database, Error};
use crate::backend::sql::dialect::Dialect;

/// Updates rows that have a version column: reads with no lock, and reads again if they changed.
///
/// ```no_run
/// use dlock::sql::{Error, Optimistic};
/// use sqlx::{AnyPool, query, query_scalar};
///
/// async fn add_interest(pool: &AnyPool, id: i64) -> Result<(), Error> {
///     let read = || async {
///         let balance = query_scalar("SELECT balance FROM accounts WHERE id = $1").bind(id);
///         Ok::<i64, Error>(balance.fetch_one(pool).await?)
///     };
///     let (mut tx, balance) = Optimistic::new("accounts").update(pool, id, read).await?;
///     query("UPDATE accounts SET balance = $1 WHERE id = $2")
///         .bind(balance + balance / 100)
///         .bind(id)
///         .execute(&mut *tx)
///         .await?;
///     Ok(tx.commit().await?)
/// }
/// ```
///
/// Every other writer of those rows must raise their version too.
#[derive(Clone, Debug)]
pub struct Optimistic {
    table: String,
    id_column: String,
    version_column: String,
    attempts: u32,
}

impl Optimistic {
    /// For `table` or `schema.table`, whose rows have a unique `id` and an integer `version`.
    /// Names are quoted, so their case counts. A bad one fails the update.
    pub fn new(table: impl Into<String>) -> Self {
        Self {
            table: table.into(),
            id_column: "id".into(),
            version_column: "version".into(),
            attempts: 20,
        }
    }

    /// The unique column that identifies a row. The default is `id`.
    #[must_use]
    pub fn id_column(mut self, name: impl Into<String>) -> Self {
        self.id_column = name.into();
        self
    }

    /// The integer column that every write raises. The default is `version`.
    #[must_use]
    pub fn version_column(mut self, name: impl Into<String>) -> Self {
        self.version_column = name.into();
        self
    }

    /// How often to read before giving up. The default is 20. The pause between attempts is
    /// jittered, and doubles from 2 ms to 250 ms.
    #[must_use]
    pub fn attempts(mut self, attempts: u32) -> Self {
        self.attempts = attempts;
        self
    }

    /// Runs `read` until the row is unchanged from before it, and returns its result with a new
    /// transaction to write in. That has raised the row's version, and keeps the row locked.
    ///
    /// `read` must query the same primary database afresh each time.
    ///
    /// # Errors
    ///
    /// [`Error::Conflict`] once the attempts are used up, and [`Error::MissingRow`] if there is no
    /// such row. An error from `read` is returned unless the row changed under it, in which case
    /// it may rest on a torn read, and counts as a conflict.
    pub async fn update<DB, Id, Read, Fut, T, E>(
        &self,
        pool: &Pool<DB>,
        id: Id,
        read: Read,
    ) -> Result<(Transaction<'static, DB>, T), E>
    where
        DB: Database,
        Id: for<'q> Encode<'q, DB> + Type<DB> + Ord,
        Read: FnMut() -> Fut,
        Fut: Future<Output = Result<T, E>>,
        E: From<Error>,
    {
        self.update_all(pool, [id], read).await
    }

    /// Like [`update`](Self::update), for several rows. They are claimed in the order of their ids,
    /// so that two updates never deadlock.
    pub async fn update_all<DB, Id, Read, Fut, T, E>(
        &self,
        pool: &Pool<DB>,
        ids: impl IntoIterator<Item = Id>,
        mut read: Read,
    ) -> Result<(Transaction<'static, DB>, T), E>
    where
        DB: Database,
        Id: for<'q> Encode<'q, DB> + Type<DB> + Ord,
        Read: FnMut() -> Fut,
        Fut: Future<Output = Result<T, E>>,
        E: From<Error>,
    {
        let rows = Rows::new(self, pool, ids.into_iter().collect())?;
        let mut pauses = ExponentialBuilder::new()
            .with_min_delay(Duration::from_millis(2))
            .with_max_delay(Duration::from_millis(250))
            .with_max_times(self.attempts as usize - 1)
            .with_jitter()
            .build();
        loop {
            let versions = rows.versions().await?;
            match read().await {
                Ok(value) => match rows.claim(&versions).await {
                    Ok(Some(tx)) => return Ok((tx, value)),
                    Err(error) if rows.dialect.clash(&error).is_none() => {
                        return Err(Error::from(error).into());
                    }
                    Ok(None) | Err(_) => {}
                },
                Err(error) => {
                    if !rows.versions().await.is_ok_and(|now| now != versions) {
                        return Err(error);
                    }
                }
            }
            let Some(pause) = pauses.next() else {
                let (table, attempts) = (rows.table, self.attempts);
                return Err(Error::Conflict { table, attempts }.into());
            };
            tokio::time::sleep(pause).await;
        }
    }
}

/// Outside strict mode, a version at its column's limit would stay there, and no conflict would show.
/// MariaDB reads the first comment and MySQL the second. Neither changes the session.
const STRICT_UPDATE: &str = "/*M! SET STATEMENT sql_mode = 'STRICT_ALL_TABLES' FOR */ \
    UPDATE /*+ SET_VAR(sql_mode = 'STRICT_ALL_TABLES') */";

async fn autocommits<DB: Database>(connection: &mut DB::Connection) -> sqlx::Result<bool> {
    let setting = Statement::<DB>::new("SELECT CAST(@@autocommit AS SIGNED)".into());
    Ok(setting.number(connection).await? == Some(1))
}

/// The rows of one update.
struct Rows<'p, DB: Database, Id> {
    pool: &'p Pool<DB>,
    dialect: Dialect,
    ids: Vec<Id>,
    table: String,
    select_version: String,
    raise_version: String,
}

impl<'p, DB, Id> Rows<'p, DB, Id>
where
    DB: Database,
    Id: for<'q> Encode<'q, DB> + Type<DB> + Ord,
{
    fn new(options: &Optimistic, pool: &'p Pool<DB>, mut ids: Vec<Id>) -> Result<Self, Error> {
        if options.attempts == 0 {
            return Err(Error::config("attempts must be at least 1"));
        }
        if ids.is_empty() {
            return Err(Error::config("an optimistic update needs at least one id"));
        }
        ids.sort_unstable();
        ids.dedup();

        let dialect = dialect_of(pool)?;
        let table = quote(dialect, &options.table)?;
        let id = quote(dialect, &options.id_column)?;
        let version = quote(dialect, &options.version_column)?;
        let ([first, second], bigint) = (dialect.parameters(), dialect.bigint());
        let (is_fresh, update) = match dialect {
            Dialect::MySql => ("AND @@autocommit = 1", STRICT_UPDATE),
            Dialect::Postgres | Dialect::Sqlite => ("", "UPDATE"),
        };
        // Columns are qualified, or SQLite would take a misspelled one for a string.
        let select_version = format!(
            "SELECT CAST({table}.{version} AS {bigint}) FROM {table} \
             WHERE {table}.{id} = {first} {is_fresh} LIMIT 2"
        );
        let raise_version = format!(
            "{update} {table} SET {version} = {table}.{version} + 1 \
             WHERE {table}.{id} = {first} AND {table}.{version} = {second}"
        );
        Ok(Self {
            pool,
            dialect,
            ids,
            table,
            select_version,
            raise_version,
        })
    }

    async fn versions(&self) -> Result<Vec<i64>, Error> {
        let mut connection = self.pool.acquire().await?;
        let mut versions = Vec::with_capacity(self.ids.len());
        for id in &self.ids {
            let select = Statement::new(self.select_version.clone()).bind(id);
            let table = &self.table;
            match DB::numbers(&mut connection, select).await?[..] {
                [version] => versions.push(version),
                [] if self.dialect == Dialect::MySql
                    && !autocommits::<DB>(&mut connection).await? =>
                {
                    return Err(Error::unsupported(
                        None,
                        "an optimistic update needs autocommit = 1: without it, a pooled connection \
                         reads from an old snapshot, and a stale value can pass for a current one",
                    ));
                }
                [] => {
                    return Err(Error::MissingRow {
                        table: table.clone(),
                    });
                }
                _ => return Err(Error::config(format!("{table} has two rows with one id"))),
            }
        }
        Ok(versions)
    }

    /// Begins a transaction that has raised every version, unless one has moved.
    async fn claim(&self, versions: &[i64]) -> sqlx::Result<Option<Transaction<'static, DB>>> {
        let mut tx = self.pool.begin().await?;
        for (index, &version) in versions.iter().enumerate() {
            let raise = Statement::<DB>::new(self.raise_version.clone());
            let raise = raise.bind(&self.ids[index]).bind_number(version);
            if raise.execute(&mut tx).await? == 0 {
                tx.rollback().await?;
                return Ok(None);
            }
        }
        Ok(Some(tx))
    }
}
