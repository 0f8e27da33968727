//! PostgreSQL: a transaction-level advisory lock on 64 bits of the key's SHA-256.

use std::time::{Duration, Instant};

use sqlx::Connection;

use super::wait::Wait;
use crate::backend::sql::dialect::{Clash, Dialect, error_code};
use crate::sql::database::Statement;
use crate::sql::{Database, Error};

const LOCK_ID: &str = "('x' || left(encode(sha256($1), 'hex'), 16))::bit(64)::bigint";

pub(super) async fn lock<DB: Database>(
    connection: &mut DB::Connection,
    keys: &[String],
    wait: Wait,
) -> Result<(), Error> {
    // Rolling back to a savepoint frees the keys taken since, and forgives a failed statement.
    let mut savepoint = connection.begin().await?;
    for key in keys {
        if let Err(error) = lock_key::<DB>(&mut savepoint, key, wait).await {
            savepoint.rollback().await?;
            return Err(error);
        }
    }
    Ok(savepoint.commit().await?)
}

async fn lock_key<DB: Database>(
    connection: &mut DB::Connection,
    key: &str,
    wait: Wait,
) -> Result<(), Error> {
    match try_lock::<DB>(key).number(connection).await? {
        Some(0) => {}
        Some(_) => return Ok(()),
        None => {
            return Err(Error::unsupported(
                Some(key),
                "a pessimistic lock needs READ COMMITTED on PostgreSQL: at higher levels the \
                 snapshot is taken before the lock, and can miss the last holder's writes",
            ));
        }
    }
    loop {
        let statement = lock_within::<DB>(key, wait.slice(key)?);
        let mut savepoint = connection.begin().await?;
        let start = Instant::now();
        let Err(error) = statement.execute(&mut savepoint).await else {
            return Ok(savepoint.commit().await?);
        };
        let waited = start.elapsed();
        savepoint.rollback().await?;
        if Dialect::Postgres.clash(&error) != Some(Clash::Busy)
            && !is_statement_timeout::<DB>(connection, &error, waited).await?
        {
            return Err(error.into());
        }
    }
}

/// A cancel request has the same code, and should end the wait, so the time tells the two apart.
async fn is_statement_timeout<DB: Database>(
    connection: &mut DB::Connection,
    error: &sqlx::Error,
    waited: Duration,
) -> sqlx::Result<bool> {
    if error.as_database_error().map(error_code).as_deref() != Some("57014") {
        return Ok(false);
    }
    let limit = "SELECT (date_part('epoch', current_setting('statement_timeout')::interval) * 1000)::bigint";
    let limit = Statement::<DB>::new(limit.into())
        .number(connection)
        .await?;
    Ok(limit.is_some_and(|ms| ms > 0 && waited.as_millis() >= ms.unsigned_abs().into()))
}

/// Gives 1 if it took the lock, 0 if that is busy, and no row if the transaction has one snapshot.
fn try_lock<DB: Database>(key: &str) -> Statement<DB> {
    Statement::new(format!(
        "SELECT pg_try_advisory_xact_lock({LOCK_ID})::int::bigint \
         WHERE current_setting('transaction_isolation') IN ('read committed', 'read uncommitted')"
    ))
    .bind_key(key)
}

/// Sets `lock_timeout`, locks, and sets it back. Each step reads the one before, which orders them.
fn lock_within<DB: Database>(key: &str, milliseconds: u32) -> Statement<DB> {
    Statement::new(format!(
        "WITH saved AS MATERIALIZED (SELECT current_setting('lock_timeout') AS timeout), \
         limited AS MATERIALIZED \
           (SELECT timeout, set_config('lock_timeout', $2::bigint::text, true) FROM saved), \
         locked AS MATERIALIZED (SELECT timeout, pg_advisory_xact_lock({LOCK_ID}) FROM limited) \
         SELECT set_config('lock_timeout', timeout, true) FROM locked"
    ))
    .bind_key(key)
    .bind_number(milliseconds.into())
}
