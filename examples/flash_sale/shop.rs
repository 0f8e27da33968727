//! The stock, in a SQLite file that both servers open.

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
        let create = query("CREATE TABLE IF NOT EXISTS stock (item TEXT PRIMARY KEY, units INT)");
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
}

fn broken(error: sqlx::Error) -> Refusal {
    (StatusCode::INTERNAL_SERVER_ERROR, format!("{error}\n"))
}
