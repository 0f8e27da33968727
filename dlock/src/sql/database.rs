//! One way to run a statement on any of sqlx's drivers, so that no driver's bounds reach callers.

use futures_util::future::BoxFuture;
use sqlx::{Arguments, AssertSqlSafe, ConnectOptions, Encode, Executor, Pool, SqlStr, Type};
use sqlx::{SqlSafeStr, query_scalar_with, query_with, raw_sql};

use super::Error;
use crate::backend::sql::dialect::Dialect;

/// A sqlx driver that the helpers work with: `Postgres`, `MySql`, `Sqlite` or `Any`.
pub trait Database: Driver {}

type Reply<'c, T> = BoxFuture<'c, sqlx::Result<T>>;

/// The sealed half of [`Database`].
pub trait Driver: sqlx::Database {
    /// The URL scheme that names the pool's database.
    fn scheme(pool: &Pool<Self>) -> String {
        match Self::URL_SCHEMES.first() {
            Some(scheme) => (*scheme).into(),
            None => pool.connect_options().to_url_lossy().scheme().into(),
        }
    }

    fn bind_bytes(statement: Statement<Self>, bytes: &[u8]) -> Statement<Self>;

    fn bind_number(statement: Statement<Self>, number: i64) -> Statement<Self>;

    /// Runs SQL that has no parameters, without preparing it.
    fn script(connection: &mut Self::Connection, sql: String) -> Reply<'_, ()>;

    fn execute(connection: &mut Self::Connection, statement: Statement<Self>) -> Reply<'_, u64>;

    fn numbers(connection: &mut Self::Connection, query: Statement<Self>) -> Reply<'_, Vec<i64>>;

    fn keys(connection: &mut Self::Connection, query: Statement<Self>) -> Reply<'_, Vec<Vec<u8>>>;
}

pub(super) fn dialect_of<DB: Database>(pool: &Pool<DB>) -> Result<Dialect, Error> {
    Dialect::for_scheme(&DB::scheme(pool))
        .ok_or_else(|| Error::unsupported(None, "the pool is not for PostgreSQL, MySQL or SQLite"))
}

pub(super) fn quote(dialect: Dialect, name: &str) -> Result<String, Error> {
    let quoted = dialect.quote(name);
    quoted.map_err(|reason| Error::config(format!("cannot use the name {name:?}: {reason}")))
}

/// SQL and its bound values.
pub struct Statement<DB: sqlx::Database> {
    sql: SqlStr,
    arguments: sqlx::Result<DB::Arguments>,
}

impl<DB: Driver> Statement<DB> {
    /// `sql` must be made of constants, numbers and quoted identifiers alone.
    pub(super) fn new(sql: String) -> Self {
        Self {
            sql: AssertSqlSafe(sql).into_sql_str(),
            arguments: Ok(DB::Arguments::default()),
        }
    }

    pub(super) fn bind<'v>(mut self, value: impl Encode<'v, DB> + Type<DB>) -> Self {
        if let Ok(arguments) = &mut self.arguments
            && let Err(error) = arguments.add(value)
        {
            self.arguments = Err(sqlx::Error::Encode(error));
        }
        self
    }

    /// Keys are bound as bytes, which no collation folds and in which NUL is allowed.
    pub(super) fn bind_key(self, key: impl AsRef<[u8]>) -> Self {
        DB::bind_bytes(self, key.as_ref())
    }

    pub(super) fn bind_number(self, number: i64) -> Self {
        DB::bind_number(self, number)
    }

    /// Returns how many rows were affected.
    pub(super) fn execute(self, connection: &mut DB::Connection) -> Reply<'_, u64> {
        DB::execute(connection, self)
    }

    /// Returns the first column of the first row.
    pub(super) async fn number(self, connection: &mut DB::Connection) -> sqlx::Result<Option<i64>> {
        Ok(DB::numbers(connection, self).await?.first().copied())
    }
}

macro_rules! impl_database {
    ($driver:ty) => {
        impl Database for $driver {}

        impl Driver for $driver {
            fn bind_bytes(statement: Statement<Self>, bytes: &[u8]) -> Statement<Self> {
                statement.bind(bytes.to_vec())
            }

            fn bind_number(statement: Statement<Self>, number: i64) -> Statement<Self> {
                statement.bind(number)
            }

            fn script(connection: &mut Self::Connection, sql: String) -> Reply<'_, ()> {
                let done = connection.execute(raw_sql(AssertSqlSafe(sql)));
                Box::pin(async move { done.await.map(drop) })
            }

            fn execute(
                connection: &mut Self::Connection,
                Statement { sql, arguments }: Statement<Self>,
            ) -> Reply<'_, u64> {
                Box::pin(async move {
                    let done = query_with(sql, arguments?).execute(connection).await?;
                    Ok(done.rows_affected())
                })
            }

            fn numbers(
                connection: &mut Self::Connection,
                Statement { sql, arguments }: Statement<Self>,
            ) -> Reply<'_, Vec<i64>> {
                Box::pin(async move {
                    query_scalar_with(sql, arguments?)
                        .fetch_all(connection)
                        .await
                })
            }

            fn keys(
                connection: &mut Self::Connection,
                Statement { sql, arguments }: Statement<Self>,
            ) -> Reply<'_, Vec<Vec<u8>>> {
                Box::pin(async move {
                    query_scalar_with(sql, arguments?)
                        .fetch_all(connection)
                        .await
                })
            }
        }
    };
}

impl_database!(sqlx_core::any::Any);
#[cfg(feature = "mysql")]
impl_database!(sqlx::MySql);
#[cfg(feature = "postgres")]
impl_database!(sqlx::Postgres);
#[cfg(feature = "sqlite")]
impl_database!(sqlx::Sqlite);
