//! One connection, to whichever database.

use sqlx::{AssertSqlSafe, Connection as _, Row};

use super::target::Target;
use crate::backend::sql::dialect::{COMMIT_DURABLY, Dialect, TAG};
use crate::backend::sql::request::{Ability, Access, Cells, Request};

/// What a statement that stands alone needs of a PostgreSQL session.
#[cfg(feature = "postgres")]
const SESSION: [(&str, &str); 8] = [
    ("default_transaction_isolation", "read committed"),
    ("lock_timeout", "1000"),
    // A plan that is made while the table is empty must still suit it when it is large.
    ("plan_cache_mode", "force_generic_plan"),
    ("enable_seqscan", "off"),
    ("jit", "off"),
    // A connection that is cut within a request's last bytes leaves its rows locked until the server notices.
    ("tcp_keepalives_idle", "10"),
    ("tcp_keepalives_interval", "2"),
    ("tcp_keepalives_count", "5"),
];

/// Notes when the MySQL server started, which is too slow to ask in each request.
#[cfg(feature = "mysql")]
const SERVER_START: &str = "SET @dlock_server_start = \
    (SELECT UNIX_TIMESTAMP() - CAST(VARIABLE_VALUE AS SIGNED) \
    FROM /*M! information_schema.GLOBAL_STATUS */ /*!50700 performance_schema.global_status */ \
    WHERE VARIABLE_NAME = 'Uptime');";

pub struct Connection {
    pub ability: Ability,
    inner: AnyConnection,
    before_read: &'static str,
    before_write: String,
}

enum AnyConnection {
    #[cfg(feature = "postgres")]
    Postgres(sqlx::PgConnection),
    #[cfg(feature = "mysql")]
    MySql(sqlx::MySqlConnection),
    #[cfg(feature = "sqlite")]
    Sqlite(sqlx::SqliteConnection, super::file::OpenFile),
}

impl Connection {
    /// Waits for locks are cut short on the server, or each request that timed out behind someone's
    /// long transaction would leave a session there.
    ///
    /// With `own_session`, PostgreSQL is given settings as the session starts. A pooler may refuse or
    /// ignore those, but unlike a `SET` they never reach its other clients.
    #[cfg_attr(not(feature = "postgres"), allow(unused_variables))]
    pub async fn open(target: &Target, own_session: bool) -> sqlx::Result<Self> {
        let new = |inner, before_read: &'static str| Self {
            ability: Ability::Scripts,
            inner,
            before_read,
            before_write: begin_durable(target.dialect()),
        };
        match target {
            #[cfg(feature = "postgres")]
            Target::Postgres(server) => {
                let inner = server
                    .connect(if own_session { &SESSION } else { &[] })
                    .await?;
                let mut this = new(
                    AnyConnection::Postgres(inner),
                    "SET LOCAL lock_timeout = 1000;",
                );
                if own_session && this.answers("SHOW enable_seqscan", "off").await? {
                    this.ability = Ability::Prepared;
                }
                Ok(this)
            }
            #[cfg(feature = "mysql")]
            Target::MySql(server) => {
                let mut this = new(AnyConnection::MySql(server.connect().await?), "");
                let settings = "SET autocommit = 1, completion_type = 0, sql_safe_updates = 0, \
                    sql_select_limit = 1000000, innodb_lock_wait_timeout = 1, lock_wait_timeout = 1; \
                    SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED; SELECT 0 /*M!100600 + 1 */";
                let is_recent_mariadb =
                    match this.answers(&[SERVER_START, settings].concat(), "1").await {
                        // A server that only speaks MySQL's protocol may not tell.
                        Err(sqlx::Error::Database(_)) => this.answers(settings, "1").await,
                        answer => answer,
                    };
                if is_recent_mariadb? {
                    this.ability = Ability::Prepared;
                }
                Ok(this)
            }
            #[cfg(feature = "sqlite")]
            Target::Sqlite(options) => {
                let (inner, file) = super::file::open(options).await?;
                let mut this = new(AnyConnection::Sqlite(inner, file), "");
                this.ability = Ability::Prepared;
                Ok(this)
            }
        }
    }

    pub fn file_id(&self) -> u64 {
        #[cfg(feature = "sqlite")]
        #[allow(irrefutable_let_patterns, reason = "the others depend on features")]
        if let AnyConnection::Sqlite(_, file) = &self.inner {
            return file.id;
        }
        0
    }

    pub fn is_displaced(&self) -> bool {
        #[cfg(feature = "sqlite")]
        if matches!(&self.inner, AnyConnection::Sqlite(_, file) if file.is_displaced()) {
            return true;
        }
        false
    }

    /// Sends the request in one message.
    pub async fn run(&mut self, request: &Request<'_>) -> sqlx::Result<Vec<Cells>> {
        if !request.values.is_empty() {
            return self.fetch_prepared(request).await;
        }
        let sql = match request.access {
            Access::Read => [self.before_read, &request.sql].concat(),
            Access::Write | Access::Rehearse => {
                [&*self.before_write, &request.sql, "COMMIT"].concat()
            }
            Access::Alone => request.sql.to_string(),
        };
        self.fetch(sql).await
    }

    /// Ends the transaction that a failed script may have left. If the connection is broken, the next use
    /// will say so.
    pub async fn roll_back(&mut self) {
        let _ = self.fetch("ROLLBACK".into()).await;
    }

    pub async fn close(self) {
        let _ = match self.inner {
            #[cfg(feature = "postgres")]
            AnyConnection::Postgres(inner) => inner.close().await,
            #[cfg(feature = "mysql")]
            AnyConnection::MySql(inner) => inner.close().await,
            #[cfg(feature = "sqlite")]
            AnyConnection::Sqlite(inner, _) => inner.close().await,
        };
    }

    #[cfg(any(feature = "postgres", feature = "mysql"))]
    async fn answers(&mut self, question: &str, answer: &str) -> sqlx::Result<bool> {
        Ok(self.fetch(question.into()).await? == [[Some(answer.into())]])
    }

    async fn fetch(&mut self, sql: String) -> sqlx::Result<Vec<Cells>> {
        let sql = sqlx::raw_sql(AssertSqlSafe(sql));
        match &mut self.inner {
            #[cfg(feature = "postgres")]
            AnyConnection::Postgres(inner) => {
                to_cells(sql.fetch_all(inner).await?, |text: String| text)
            }
            #[cfg(feature = "mysql")]
            AnyConnection::MySql(inner) => to_cells(sql.fetch_all(inner).await?, lossy),
            #[cfg(feature = "sqlite")]
            AnyConnection::Sqlite(inner, _) => to_cells(sql.fetch_all(inner).await?, lossy),
        }
    }

    async fn fetch_prepared(&mut self, request: &Request<'_>) -> sqlx::Result<Vec<Cells>> {
        match &mut self.inner {
            #[cfg(feature = "postgres")]
            AnyConnection::Postgres(inner) => {
                use crate::backend::sql::request::Value;

                let query = request.bound::<sqlx::Postgres>(|query, array| match array {
                    Value::Names(names) => query.bind(names),
                    Value::Numbers(numbers) => query.bind(numbers),
                    Value::Texts(texts) => query.bind(texts),
                    _ => query,
                });
                to_cells(query.fetch_all(inner).await?, |text: String| text)
            }
            #[cfg(feature = "mysql")]
            AnyConnection::MySql(inner) => {
                let query = request.bound(|query, _| query);
                to_cells(query.fetch_all(inner).await?, lossy)
            }
            #[cfg(feature = "sqlite")]
            AnyConnection::Sqlite(inner, _) => {
                let query = request.bound(|query, _| query);
                to_cells(query.fetch_all(inner).await?, lossy)
            }
        }
    }
}

fn begin_durable(dialect: Dialect) -> String {
    let begin = dialect.begin_write();
    match dialect {
        Dialect::Postgres => {
            format!(
                "{TAG} {begin}; SET LOCAL lock_timeout = 1000; SELECT WHERE NOT {COMMIT_DURABLY};"
            )
        }
        Dialect::MySql | Dialect::Sqlite => format!("{begin};"),
    }
}

fn to_cells<R, T>(rows: Vec<R>, to_text: fn(T) -> String) -> sqlx::Result<Vec<Cells>>
where
    R: Row,
    T: for<'r> sqlx::Decode<'r, R::Database>,
    usize: sqlx::ColumnIndex<R>,
{
    let cell = |row: &R, column| {
        Ok(row
            .try_get_unchecked::<Option<T>, usize>(column)?
            .map(to_text))
    };
    rows.iter()
        .map(|row| (0..row.len()).map(|column| cell(row, column)).collect())
        .collect()
}

#[cfg(any(feature = "mysql", feature = "sqlite"))]
fn lossy(bytes: Vec<u8>) -> String {
    String::from_utf8(bytes)
        .unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into_owned())
}
