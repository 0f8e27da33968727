//! One connection, to whichever database.

use sqlx::{AssertSqlSafe, ConnectOptions, Connection as _, Row};

use super::Target;

/// A row of a result, as text.
pub type Cells = Vec<Option<String>>;

/// How to run a script.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// As it is. It changes no row, and is safe to repeat.
    Read,
    /// As one durable transaction, each statement of which sees all that was committed before it.
    Write,
    /// As a write, with the statements that [`Prepared`](crate::backend::sql::prepared::Prepared) defines.
    Prepared,
    /// As a write, but it changes no row, and is safe to repeat.
    Rehearse,
}

pub struct Connection {
    pub is_prepared: bool,
    link: Link,
    before_read: &'static str,
    before_write: &'static str,
}

enum Link {
    #[cfg(feature = "postgres")]
    Postgres(sqlx::PgConnection),
    #[cfg(feature = "mysql")]
    MySql(sqlx::MySqlConnection),
    #[cfg(feature = "sqlite")]
    Sqlite(sqlx::SqliteConnection),
}

impl Connection {
    /// Waits for locks are cut short on the server, or each request that timed out behind someone's
    /// long transaction would leave a session there.
    pub async fn open(target: &Target) -> sqlx::Result<Self> {
        let new = |link, before_read, before_write| Self {
            is_prepared: false,
            link,
            before_read,
            before_write,
        };
        match target {
            #[cfg(feature = "postgres")]
            Target::Postgres(options) => {
                // Nothing is set for the session, which behind a pooler is shared.
                let mut this = new(
                    Link::Postgres(options.connect().await?),
                    "SET LOCAL lock_timeout = 1000;",
                    "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL lock_timeout = 1000;",
                );
                if this.answers("SHOW synchronous_commit", "off").await? {
                    this.before_write = "BEGIN ISOLATION LEVEL READ COMMITTED; \
                        SET LOCAL lock_timeout = 1000; SET LOCAL synchronous_commit = on;";
                }
                Ok(this)
            }
            #[cfg(feature = "mysql")]
            Target::MySql(options) => {
                let mut this = new(
                    Link::MySql(options.connect().await?),
                    "",
                    "START TRANSACTION;",
                );
                let settings = "SET autocommit = 1, completion_type = 0, sql_safe_updates = 0, \
                    sql_select_limit = 1000000, innodb_lock_wait_timeout = 1, lock_wait_timeout = 1; \
                    SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED";
                this.fetch(settings.into()).await?;
                Ok(this)
            }
            #[cfg(feature = "sqlite")]
            Target::Sqlite(options) => {
                let mut this = new(
                    Link::Sqlite(options.connect().await?),
                    "",
                    "BEGIN IMMEDIATE;",
                );
                // The mode stays with the file, so one that is already in use is left as it is.
                if this.answers("PRAGMA page_count", "0").await? {
                    this.fetch("PRAGMA journal_mode = WAL".into()).await?;
                }
                Ok(this)
            }
        }
    }

    /// Sends the script in one message. Each of its statements ends with a semicolon.
    pub async fn run(&mut self, access: Access, script: &str) -> sqlx::Result<Vec<Cells>> {
        let sql = match access {
            Access::Read => [self.before_read, script].concat(),
            Access::Write | Access::Prepared | Access::Rehearse => {
                [self.before_write, script, "COMMIT"].concat()
            }
        };
        self.fetch(sql).await
    }

    /// Ends the transaction that a failed script may have left. If the link is broken, the next use
    /// will say so.
    pub async fn roll_back(&mut self) {
        let _ = self.fetch("ROLLBACK".into()).await;
    }

    pub async fn close(self) {
        let _ = match self.link {
            #[cfg(feature = "postgres")]
            Link::Postgres(link) => link.close().await,
            #[cfg(feature = "mysql")]
            Link::MySql(link) => link.close().await,
            #[cfg(feature = "sqlite")]
            Link::Sqlite(link) => link.close().await,
        };
    }

    #[cfg(any(feature = "postgres", feature = "sqlite"))]
    async fn answers(&mut self, question: &str, answer: &str) -> sqlx::Result<bool> {
        Ok(self.fetch(question.into()).await? == [[Some(answer.into())]])
    }

    async fn fetch(&mut self, sql: String) -> sqlx::Result<Vec<Cells>> {
        let sql = sqlx::raw_sql(AssertSqlSafe(sql));
        match &mut self.link {
            #[cfg(feature = "postgres")]
            Link::Postgres(link) => to_cells(sql.fetch_all(link).await?, |text: String| text),
            #[cfg(feature = "mysql")]
            Link::MySql(link) => to_cells(sql.fetch_all(link).await?, lossy),
            #[cfg(feature = "sqlite")]
            Link::Sqlite(link) => to_cells(sql.fetch_all(link).await?, lossy),
        }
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
    String::from_utf8_lossy(&bytes).into_owned()
}
