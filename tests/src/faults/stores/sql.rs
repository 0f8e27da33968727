//! The SQL databases.

use std::fs;

use sqlx::{AssertSqlSafe, Connection};

use super::{Blow, Links, Store, StoreFault, crash, freeze, pick};
use crate::block_on;
use crate::process::wait_until;
use crate::servers::sql::{Engine, SqlServer};

impl Store for SqlServer {
    fn ports(&self) -> Vec<u16> {
        Vec::from_iter((self.engine() != Engine::Sqlite).then(|| self.port()))
    }

    fn url(&self, ports: &[u16]) -> String {
        (ports.first()).map_or_else(|| self.url(), |&port| self.url_through(port))
    }

    fn faults(&self) -> Vec<StoreFault> {
        match self.engine() {
            Engine::Sqlite => vec![StoreFault::Freeze, StoreFault::Wipe],
            _ => vec![StoreFault::Crash, StoreFault::Freeze, StoreFault::Wipe],
        }
    }

    fn strike(&self, blow: Blow<StoreFault>, _: &Links) {
        if blow.fault == StoreFault::Wipe {
            return wipe(self, blow);
        }
        if self.engine() == Engine::Sqlite {
            // A file is frozen by a stranger's long transaction, if that can get in.
            return block_on(async {
                let mut connection = self.connect().await;
                let _ = sqlx::raw_sql("BEGIN IMMEDIATE")
                    .execute(&mut connection)
                    .await;
                tokio::time::sleep(blow.length).await;
                let _ = connection.close().await;
            });
        }
        let pooler = *pick(&[None, self.pooler()], blow);
        let victim = pooler.unwrap_or(self.process());
        if blow.fault == StoreFault::Freeze {
            return freeze(victim, blow.length);
        }
        crash(victim, blow.length);
        match pooler {
            Some(pooler) => {
                pooler.restart();
                pooler.wait_for_port(self.port());
            }
            None => self.restart(),
        }
    }

    fn names(&self) -> Vec<String> {
        block_on(self.query("SELECT name FROM dlock_locks")).concat()
    }
}

fn wipe(server: &SqlServer, blow: Blow<StoreFault>) {
    let statements: &[&str] = match server.engine() {
        Engine::Sqlite if blow.target % 3 != 0 => {
            for suffix in ["", "-wal", "-shm"] {
                let _ = fs::remove_file(server.process().dir().join(format!("dlock.db{suffix}")));
            }
            return;
        }
        Engine::Sqlite => &["DELETE FROM", "DROP TABLE"],
        _ => &["DELETE FROM", "DROP TABLE", "TRUNCATE TABLE"],
    };
    let statement = format!("{} dlock_locks", pick(statements, blow));
    // It can deadlock with a worker, or come before any worker has made the table.
    wait_until("the table to be wiped", || {
        block_on(async {
            let mut connection = server.connect().await;
            let wipe = sqlx::raw_sql(AssertSqlSafe(statement.clone()));
            wipe.execute(&mut connection).await.is_ok()
        })
    });
}
