//! SQLite: the database's one write lock, whatever the key.

use std::time::Duration;

use futures_util::FutureExt;

use super::wait::Wait;
use crate::backend::sql::dialect::Clash;
use crate::sql::database::Statement;
use crate::sql::table::Table;
use crate::sql::{Database, Error};

/// SQLite polls ever more slowly within one statement, which would favour newcomers.
const LONGEST_SLICE_MS: u32 = 16;

pub(super) async fn lock<DB: Database>(
    table: &Table<DB>,
    connection: &mut DB::Connection,
    key: &str,
    wait: Wait,
) -> Result<(), Error> {
    let usual = Statement::<DB>::new("PRAGMA busy_timeout".into());
    let usual = usual.number(connection).await?.unwrap_or_default();
    let borrowed = BorrowedTimeout::<DB> { connection, usual };
    let mut slice = 0;
    loop {
        let write_nothing = format!(
            "PRAGMA busy_timeout = {slice}; DELETE FROM {} WHERE 0",
            table.name
        );
        let Err(error) = DB::script(borrowed.connection, write_nothing).await else {
            return Ok(());
        };
        match table.dialect.clash(&error) {
            Some(Clash::Busy) => slice = wait.slice(key)?.min(LONGEST_SLICE_MS),
            Some(Clash::Stale) => return Err(Error::stale_snapshot(key)),
            _ => return Err(error.into()),
        }
        // SQLite does not wait at all in a transaction that has read.
        tokio::time::sleep(Duration::from_millis(1)).await;
    }
}

/// Gives the connection its `busy_timeout` back, even if the call is cancelled.
struct BorrowedTimeout<'c, DB: Database> {
    connection: &'c mut DB::Connection,
    usual: i64,
}

impl<DB: Database> Drop for BorrowedTimeout<'_, DB> {
    fn drop(&mut self) {
        // One poll queues it for the connection's thread, which runs it ahead of anything later.
        let restore = format!("PRAGMA busy_timeout = {}", self.usual);
        DB::script(self.connection, restore).now_or_never();
    }
}
