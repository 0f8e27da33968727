//! How the databases differ.

use sqlx::Pool;

use super::{Database, Error};
use crate::backend::sql::identifier;

/// The SQL and the error codes of one database.
#[derive(Debug)]
pub(super) struct Dialect {
    /// The URL schemes that it goes by.
    schemes: &'static [&'static str],
    quote: char,
    pub locking: Locking,
    /// The placeholders of the first and second bound values.
    pub parameters: [&'static str; 2],
    /// What `CAST` calls a 64-bit integer.
    pub bigint: &'static str,
    /// The column type of a key.
    pub key_type: &'static str,
    /// The end of a `CREATE TABLE`, which indexes `used_at`. `{table}` stands for the quoted name.
    pub table_end: &'static str,
    /// Seconds since 1970 on the database's clock.
    pub now: &'static str,
    /// Turns an `INSERT` of a key that exists into an update of the columns that follow.
    pub on_duplicate: &'static str,
    /// The fence of the row that such an `INSERT` offered.
    pub offered_fence: &'static str,
    /// The function that gives the larger of two numbers.
    pub greatest: &'static str,
    /// Makes a `SELECT` read the latest rows and lock them.
    pub for_update: &'static str,
    /// The same, passing over rows that are locked.
    pub skip_locked: &'static str,
    /// Begins a transaction that reads and then writes.
    pub begin_write: &'static str,
    /// The codes of a lock that was not granted in time.
    busy: &'static [&'static str],
    /// The codes of a write to what has changed since the transaction's snapshot.
    stale: &'static [&'static str],
    deadlock: &'static [&'static str],
}

/// What a transaction can lock so that its end unlocks it.
#[derive(Clone, Copy, Debug)]
pub(super) enum Locking {
    Advisory,
    Rows,
    File,
}

/// How a statement lost to another transaction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Clash {
    Busy,
    Stale,
    Deadlock,
}

const ON_CONFLICT: &str = "ON CONFLICT (lock_key) DO UPDATE SET";

static DIALECTS: [Dialect; 3] = [
    Dialect {
        schemes: &["postgres", "postgresql"],
        quote: '"',
        locking: Locking::Advisory,
        parameters: ["$1", "$2"],
        bigint: "BIGINT",
        key_type: "BYTEA",
        table_end: "); CREATE INDEX ON {table} (used_at)",
        now: "CAST(EXTRACT(EPOCH FROM statement_timestamp()) AS BIGINT)",
        on_duplicate: ON_CONFLICT,
        offered_fence: "excluded.fence",
        greatest: "GREATEST",
        for_update: "FOR UPDATE",
        skip_locked: "FOR UPDATE SKIP LOCKED",
        begin_write: "BEGIN ISOLATION LEVEL READ COMMITTED",
        busy: &["55P03"],
        stale: &["40001"],
        deadlock: &["40P01"],
    },
    Dialect {
        schemes: &["mysql", "mariadb"],
        quote: '`',
        locking: Locking::Rows,
        parameters: ["?", "?"],
        bigint: "SIGNED",
        key_type: "VARBINARY(1024)",
        table_end: ", INDEX (used_at)) ENGINE = InnoDB ROW_FORMAT = DYNAMIC",
        now: "UNIX_TIMESTAMP()",
        on_duplicate: "ON DUPLICATE KEY UPDATE",
        offered_fence: "VALUES(fence)",
        greatest: "GREATEST",
        for_update: "FOR UPDATE",
        skip_locked: "FOR UPDATE SKIP LOCKED",
        begin_write: "BEGIN",
        // A lock time-out, MariaDB's statement time-out, and MySQL's statement time-out and NOWAIT.
        busy: &["1205", "1969", "3024", "3572"],
        stale: &["1020"],
        deadlock: &["1213"],
    },
    Dialect {
        schemes: &["sqlite"],
        quote: '"',
        locking: Locking::File,
        parameters: ["$1", "$2"],
        bigint: "INTEGER",
        key_type: "BLOB",
        // The one index that needs no name and no second statement.
        table_end: ", UNIQUE (used_at, lock_key)) WITHOUT ROWID",
        now: "CAST(strftime('%s', 'now') AS INTEGER)",
        on_duplicate: ON_CONFLICT,
        offered_fence: "excluded.fence",
        greatest: "MAX",
        for_update: "",
        skip_locked: "",
        begin_write: "BEGIN IMMEDIATE",
        // SQLITE_BUSY and SQLITE_BUSY_RECOVERY.
        busy: &["5", "261"],
        // SQLITE_BUSY_SNAPSHOT.
        stale: &["517"],
        deadlock: &[],
    },
];

impl Dialect {
    pub fn of<DB: Database>(pool: &Pool<DB>) -> Result<&'static Self, Error> {
        let scheme = DB::scheme(pool);
        DIALECTS
            .iter()
            .find(|dialect| dialect.schemes.contains(&scheme.as_str()))
            .ok_or_else(|| {
                Error::unsupported(None, "the pool is not for PostgreSQL, MySQL or SQLite")
            })
    }

    pub fn quote(&self, name: &str) -> Result<String, Error> {
        identifier::quote(name, self.quote)
            .map_err(|reason| Error::config(format!("cannot use the name {name:?}: {reason}")))
    }

    /// How `error` lost to another transaction, if that is what happened.
    pub fn clash(&self, error: &sqlx::Error) -> Option<Clash> {
        let code = code(error.as_database_error()?)?;
        [
            (self.busy, Clash::Busy),
            (self.stale, Clash::Stale),
            (self.deadlock, Clash::Deadlock),
        ]
        .into_iter()
        .find_map(|(codes, clash)| codes.contains(&code.as_str()).then_some(clash))
    }
}

fn code(error: &dyn sqlx::error::DatabaseError) -> Option<String> {
    // MySQL's SQLSTATE is HY000 for nearly everything.
    #[cfg(feature = "mysql")]
    if let Some(error) = error.try_downcast_ref::<sqlx::mysql::MySqlDatabaseError>() {
        return Some(error.number().to_string());
    }
    error.code().map(Into::into)
}
