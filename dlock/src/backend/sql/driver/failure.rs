//! Sorts the databases' errors by what to do about them.

use std::io::ErrorKind;

use sqlx::error::DatabaseError;

use super::target::Target;
use crate::backend::sql::dialect::{Dialect, error_code};
use crate::backend::{StoreError, StoreErrorKind};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    /// A deadlock or a busy row. Nothing was committed.
    Contention,
    MissingTable,
    /// Another schema has the table, so creating it is no remedy.
    OtherTable,
    /// The session lacks a prepared statement, has it already, or may have no more. Nothing was committed.
    Preparation,
    /// The SQLite file was deleted or replaced.
    Displaced,
    /// The server takes no more connections.
    Full,
    /// A setting, a password or a permission.
    Config,
    Outage,
}

#[derive(Debug)]
pub struct Failure {
    pub cause: Cause,
    pub error: StoreError,
}

impl Failure {
    pub fn new(target: &Target, error: sqlx::Error) -> Self {
        let dialect = target.dialect();
        let cause = match &error {
            _ if dialect.clash(&error).is_some() => Cause::Contention,
            sqlx::Error::Database(error) => match dialect {
                Dialect::Postgres => postgres_cause(&**error),
                Dialect::MySql => mysql_cause(&**error),
                Dialect::Sqlite => sqlite_cause(&**error),
            },
            sqlx::Error::Configuration(_) | sqlx::Error::Tls(_) => Cause::Config,
            // How a certificate that either side refuses is reported.
            sqlx::Error::Io(error) if error.kind() == ErrorKind::InvalidData => Cause::Config,
            _ => Cause::Outage,
        };
        let kind = match cause {
            Cause::Config | Cause::MissingTable | Cause::OtherTable => StoreErrorKind::Config,
            _ => StoreErrorKind::Unavailable,
        };
        let message = match &error {
            sqlx::Error::Database(error) => format!("the database said: {}", error.message()),
            error => error.to_string(),
        };
        let message = match target {
            #[cfg(feature = "sqlite")]
            Target::Sqlite(options) => format!("{:?}: {message}", options.get_filename()),
            #[allow(unreachable_patterns, reason = "the others depend on features")]
            _ => message,
        };
        let error = match cause {
            Cause::Full | Cause::Contention => StoreError::overload(message, error),
            _ => StoreError::with_source(kind, message, error),
        };
        Self { cause, error }
    }

    pub fn displaced() -> Self {
        Self {
            cause: Cause::Displaced,
            error: StoreError::unavailable("the SQLite file was deleted or replaced"),
        }
    }

    pub fn timed_out() -> Self {
        Self {
            cause: Cause::Outage,
            error: StoreError::timed_out(),
        }
    }
}

fn postgres_cause(error: &dyn DatabaseError) -> Cause {
    // PgBouncer has one code for everything.
    let refused = ["authentication failed", "no such database", "no such user"];
    match &*error.code().unwrap_or_default() {
        "42P01" => Cause::MissingTable,
        "42P06" => Cause::OtherTable,
        "53300" => Cause::Full,
        "08P01" if error.message().contains("max_client_conn") => Cause::Full,
        "26000" | "42P05" => Cause::Preparation,
        // Two clients are making the table at once.
        "23505" | "42P07" | "42710" => Cause::Contention,
        "08P01" if refused.iter().any(|text| error.message().contains(text)) => Cause::Config,
        state => standard_cause(state),
    }
}

fn mysql_cause(error: &dyn DatabaseError) -> Cause {
    match &*error_code(error) {
        "1146" => Cause::MissingTable,
        // The table was replaced during the transaction.
        "1412" => Cause::Contention,
        // The server has no room for a prepared statement, or a proxy does not carry them.
        "1047" | "1243" | "1295" | "1461" => Cause::Preparation,
        "1040" | "1203" | "1226" => Cause::Full,
        // The host, the table's columns, the binary log's format, or the lack of TLS is refused.
        "1130" | "1364" | "1665" | "3159" => Cause::Config,
        _ => standard_cause(&error.code().unwrap_or_default()),
    }
}

/// By the class of a SQLSTATE: data, constraints, authorization, database, schema, and access.
fn standard_cause(state: &str) -> Cause {
    match state.get(..2) {
        Some("22" | "23" | "28" | "3D" | "3F" | "42") => Cause::Config,
        _ => Cause::Outage,
    }
}

fn sqlite_cause(error: &dyn DatabaseError) -> Cause {
    let extended: u32 = error_code(error).parse().unwrap_or(0);
    match extended & 0xFF {
        1 if error.message().starts_with("no such table") => Cause::MissingTable,
        // BUSY, LOCKED, PROTOCOL
        5 | 6 | 15 => Cause::Contention,
        // ERROR, PERM, READONLY, CANTOPEN, CONSTRAINT, MISMATCH, NOTADB
        1 | 3 | 8 | 14 | 19 | 20 | 26 => Cause::Config,
        _ => Cause::Outage,
    }
}
