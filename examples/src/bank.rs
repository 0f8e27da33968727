//! Accounts 1 and 2, with 1000 each, in a SQL table.

use anyhow::Result;
use sqlx::{AnyConnection, AnyPool, query, query_scalar, raw_sql};
use tempfile::TempDir;

const DROP_TABLES: &str = "DROP TABLE IF EXISTS dlock_example_accounts;
    DROP TABLE IF EXISTS dlock_example_fences;
    DROP TABLE IF EXISTS dlock_example_locks";

/// A database with the table `dlock_example_accounts`.
pub struct Bank {
    /// Its connections.
    pub pool: AnyPool,
    _folder: TempDir,
}

impl Bank {
    /// Opens the accounts at `url` if that is a database server, or else in a temporary SQLite file.
    pub async fn open(url: &str) -> Result<Self> {
        let folder = tempfile::tempdir()?;
        let file = format!("sqlite://{}/bank.db?mode=rwc", folder.path().display());
        let is_server = matches!(
            &*crate::scheme(url),
            "postgres" | "postgresql" | "mysql" | "mariadb"
        );
        sqlx::any::install_default_drivers();
        let pool = AnyPool::connect(if is_server { url } else { &file }).await?;

        raw_sql(DROP_TABLES).execute(&pool).await?;
        raw_sql(
            "CREATE TABLE dlock_example_accounts
                 (id BIGINT PRIMARY KEY, balance BIGINT NOT NULL, version BIGINT NOT NULL);
             INSERT INTO dlock_example_accounts VALUES (1, 1000, 0), (2, 1000, 0)",
        )
        .execute(&pool)
        .await?;
        Ok(Self {
            pool,
            _folder: folder,
        })
    }

    /// An account's committed balance.
    pub async fn balance(&self, id: i64) -> Result<i64> {
        balance(&mut *self.pool.acquire().await?, id).await
    }

    /// Drops the examples' tables.
    pub async fn close(self) -> Result<()> {
        raw_sql(DROP_TABLES).execute(&self.pool).await?;
        self.pool.close().await;
        Ok(())
    }
}

/// Reads a balance, and locks nothing.
pub async fn balance(db: &mut AnyConnection, id: i64) -> Result<i64> {
    let sql = match db.backend_name() {
        "PostgreSQL" => "SELECT balance FROM dlock_example_accounts WHERE id = $1",
        _ => "SELECT balance FROM dlock_example_accounts WHERE id = ?",
    };
    Ok(query_scalar(sql).bind(id).fetch_one(db).await?)
}

/// Overwrites a balance, whatever it has become since it was read.
pub async fn set_balance(db: &mut AnyConnection, id: i64, balance: i64) -> Result<()> {
    let sql = match db.backend_name() {
        "PostgreSQL" => "UPDATE dlock_example_accounts SET balance = $1 WHERE id = $2",
        _ => "UPDATE dlock_example_accounts SET balance = ? WHERE id = ?",
    };
    query(sql).bind(balance).bind(id).execute(db).await?;
    Ok(())
}
