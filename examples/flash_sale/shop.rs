//! The stock and the sales, in a SQLite file that both servers open.

use std::path::Path;

use axum::http::StatusCode;
use sqlx::sqlite::{SqliteConnectOptions, SqliteJournalMode, SqliteSynchronous};
use sqlx::{SqlitePool, query, query_scalar};

/// A reply other than a sale. A `dlock::Error` converts to it.
pub type Refusal = (StatusCode, String);

#[derive(Clone)]
pub struct Shop(SqlitePool);

impl Shop {
    pub async fn open(file: &Path) -> sqlx::Result<Self> {
        let options = SqliteConnectOptions::new()
            .filename(file)
            .create_if_missing(true)
            .journal_mode(SqliteJournalMode::Wal)
            .synchronous(SqliteSynchronous::Off);
        let pool = SqlitePool::connect_with(options).await?;
        let create = query(
            "CREATE TABLE IF NOT EXISTS stock (item TEXT PRIMARY KEY, units INT);
             CREATE TABLE IF NOT EXISTS sales (item TEXT)",
        );
        create.execute(&pool).await?;
        Ok(Self(pool))
    }

    pub async fn stock(&self, item: &str) -> Result<u32, Refusal> {
        let select = query_scalar("SELECT units FROM stock WHERE item = ?").bind(item);
        let units = select.fetch_optional(&self.0).await.map_err(broken)?;
        units.ok_or_else(|| (StatusCode::NOT_FOUND, "no such item\n".into()))
    }

    pub async fn set_stock(&self, item: &str, units: u32) -> Result<(), Refusal> {
        let replace = query("REPLACE INTO stock VALUES (?, ?)")
            .bind(item)
            .bind(units);
        replace.execute(&self.0).await.map(drop).map_err(broken)
    }

    pub async fn record_sale(&self, item: &str) -> Result<(), Refusal> {
        let insert = query("INSERT INTO sales VALUES (?)").bind(item);
        insert.execute(&self.0).await.map(drop).map_err(broken)
    }

    /// Empties the list of sales, and returns how many there were.
    pub async fn take_sales(&self) -> sqlx::Result<u32> {
        let deleted = query("DELETE FROM sales").execute(&self.0).await?;
        Ok(deleted.rows_affected() as u32)
    }
}

fn broken(error: sqlx::Error) -> Refusal {
    (StatusCode::INTERNAL_SERVER_ERROR, format!("{error}\n"))
}
