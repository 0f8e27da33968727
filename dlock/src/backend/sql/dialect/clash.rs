//! The error codes of a statement that lost to another transaction.

use sqlx::error::DatabaseError;

use super::Dialect;

/// How a statement lost to another transaction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Clash {
    /// A lock was not granted in time.
    Busy,
    /// What it would write has changed since its snapshot.
    Stale,
    Deadlock,
}

impl Dialect {
    /// How `error` lost to another transaction, if that is what happened.
    pub fn clash(self, error: &sqlx::Error) -> Option<Clash> {
        match (self, &*error_code(error.as_database_error()?)) {
            (Self::Postgres, "55P03") => Some(Clash::Busy),
            (Self::Postgres, "40001") => Some(Clash::Stale),
            (Self::Postgres, "40P01") => Some(Clash::Deadlock),
            // A lock time-out, MariaDB's statement time-out, and MySQL's statement time-out and NOWAIT.
            (Self::MySql, "1205" | "1969" | "3024" | "3572") => Some(Clash::Busy),
            (Self::MySql, "1020") => Some(Clash::Stale),
            (Self::MySql, "1213") => Some(Clash::Deadlock),
            // SQLITE_BUSY and SQLITE_BUSY_RECOVERY.
            (Self::Sqlite, "5" | "261") => Some(Clash::Busy),
            // SQLITE_BUSY_SNAPSHOT.
            (Self::Sqlite, "517") => Some(Clash::Stale),
            _ => None,
        }
    }
}

/// PostgreSQL's SQLSTATE, MySQL's error number or SQLite's extended code.
pub fn error_code(error: &dyn DatabaseError) -> String {
    // MySQL's SQLSTATE is HY000 for nearly everything.
    #[cfg(feature = "mysql")]
    if let Some(error) = error.try_downcast_ref::<sqlx::mysql::MySqlDatabaseError>() {
        return error.number().to_string();
    }
    error.code().unwrap_or_default().into()
}
